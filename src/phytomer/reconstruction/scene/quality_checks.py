"""Quality warnings for a reconstruction. Each tells the user what to film differently."""

from collections.abc import Iterator

import numpy as np

from phytomer.reconstruction.capture.decoding import RECOPY_ADVICE
from phytomer.reconstruction.masking.masked_views import Silhouettes
from phytomer.reconstruction.scene.completeness import check_completeness
from phytomer.reconstruction.sfm.colmap_io import get_camera
from phytomer.reconstruction.sfm.normalization import FULL_ORBIT_ADVICE, NormalizedScene

MIN_REGISTERED_FRACTION = 0.8
MIN_VIEWS = 36  # One every ten degrees: with fewer, stereo loses thin organs.
MAX_AZIMUTH_GAP = 45  # In degrees.
# The plant is cropped if its top is within this fraction of the image from the border in this
# fraction of the views.
BORDER_FRACTION, MAX_CROPPED_FRACTION = 0.004, 0.6
# Messenger apps send 1 to 3 Mbit/s at 30 frames a second, and phones record HD at over 10. Such
# compression breaks and blurs organs below this mean width in pixels.
MIN_BITS_PER_FRAME, MIN_COMPRESSED_WIDTH = 120_000, 7


def check_quality(
    scene: NormalizedScene,
    points: np.ndarray,
    base: np.ndarray,
    silhouettes: Silhouettes,
    rim: np.ndarray,
) -> Iterator[str]:
    """Yield the warnings for `scene`, and the plant's `points` (N, 3), `base` and `rim` in it."""
    frames, registered_count = scene.frames, len(scene.images)
    if frames.is_damaged:
        yield f"part of the footage is damaged: {RECOPY_ADVICE}"
    if scene.max_azimuth_gap > MAX_AZIMUTH_GAP:
        yield f"the views cover only {360 - scene.max_azimuth_gap:.0f} degrees: {FULL_ORBIT_ADVICE}"
    if registered_count < MIN_REGISTERED_FRACTION * len(frames):
        yield (
            f"only {registered_count} of {len(frames)} views were registered: move slowly, in good "
            "light, with the marker or a newspaper under the pot"
        )
    elif registered_count < MIN_VIEWS:
        yield (
            f"there are only {registered_count} sharp views: "
            "move slowly, or take a photo every 5 degrees"
        )
    yield from check_compression(frames.bits_per_frame, float(silhouettes.organ_width))
    yield from check_completeness(points, base, silhouettes, rim)
    top, cropped_count = points[points[:, 2].argmax()], 0
    for image in scene.images:
        pixel, size = image.project_point(top), (get_camera(image).width, get_camera(image).height)
        cropped_count += pixel is None or np.abs(pixel / size - 0.5).max() > 0.5 - BORDER_FRACTION
    if cropped_count > MAX_CROPPED_FRACTION * registered_count:
        yield "the top of the plant is out of the image: step back until all of it fits"


def check_compression(bits_per_frame: float, organ_width: float) -> Iterator[str]:
    """Yield a warning if `bits_per_frame` is too few for organs of `organ_width` pixels."""
    if bits_per_frame < MIN_BITS_PER_FRAME and organ_width < MIN_COMPRESSED_WIDTH:
        yield (
            "the video is too compressed for organs this thin: "
            "copy the original from the phone, not through a messenger app"
        )
