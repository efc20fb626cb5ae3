"""One module for each file format. `phytomer.io` selects among them by suffix."""
