"""Geometry kernels on point clouds and graphs, independent of plants and file formats."""
