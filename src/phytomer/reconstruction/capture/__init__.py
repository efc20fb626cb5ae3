"""Stage 1: decode a video or photos, and select the keyframes.

`frames.load_frames` takes a path and returns `Frames`.
"""
