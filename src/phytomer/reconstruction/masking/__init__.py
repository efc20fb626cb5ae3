"""Stage 3: segment the plant in each view, and align the views by their silhouettes.

`pipeline.compute_masks` takes a `NormalizedScene` and returns `MaskedViews`, which is plain data
that any other segmenter can produce.
"""
