"""Thumbnails, the interactive 3D view and the offline HTML report."""
