"""Trait measurement on labelled point clouds, and the schema of the output tables."""
