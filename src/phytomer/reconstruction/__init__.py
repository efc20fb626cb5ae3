"""Photogrammetry: from a video or photos to a dense, upright, scaled point cloud of one plant.

`pipeline` chains five stages, each a package: `capture`, `sfm`, `masking`, `mvs` and `scene`.
"""
