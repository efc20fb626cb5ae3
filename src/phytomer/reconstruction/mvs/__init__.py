"""Stage 4: multi-view stereo within the visual hull of the masks.

`pipeline.compute_dense_cloud` takes `MaskedViews` and returns a `DenseCloud`.
"""
