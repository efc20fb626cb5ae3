"""Stage 2: structure from motion, or supplied COLMAP poses, normalized to the scene frame.

`pipeline.estimate_poses` takes `Frames` and returns a `NormalizedScene`. Later stages read its
images through `undistortion`.
"""
