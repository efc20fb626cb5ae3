"""What a review changes in an output directory: labels, tracks and acceptance."""
