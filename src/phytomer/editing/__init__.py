"""Corrections of a plant's labels and of a series' tracks. It knows nothing of files."""
