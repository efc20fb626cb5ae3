"""The tree of axes of a branched plant, and the siliques on each axis."""
