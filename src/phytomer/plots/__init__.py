"""Plot segmentation: separate the scan of a plot into ground and individual plants."""
