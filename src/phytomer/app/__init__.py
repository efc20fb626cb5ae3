"""`phytomer app`: a local server, and a page that runs, reviews and corrects an experiment."""
