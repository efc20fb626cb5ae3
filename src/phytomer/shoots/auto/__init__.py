"""The default shoot method: two-pass graph network segmentation. Start at `pipeline`."""
