"""Detection of a static camera (a tripod and a turntable), and of its motion mask."""

import cv2
import numpy as np

from phytomer.reconstruction.capture.decoding import downscale_image
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.capture.keyframes import FEATURE_SIDE, find_static_pixels
from phytomer.reconstruction.parallel import map_parallel

SAMPLE_COUNT = 11
# The camera is static if the texture is unchanged in this fraction of the image, or of its Canny
# edges. `EDGE_THRESHOLD` is in grey levels.
MIN_STATIC_FRACTION, EDGE_THRESHOLD = 0.3, 40
# Window sizes are in pixels.
HIGH_PASS_WINDOW, CORRELATION_WINDOW, MIN_CORRELATION = (15, 15), (32, 32), 0.5


def compute_motion_mask(frames: Frames) -> np.ndarray | None:
    """Return a low-resolution uint8 mask of the pixels that change; None if the camera moves."""
    if len(np.unique(frames.sizes, axis=0)) > 1 or frames.upright_names:
        return None

    def read_thumbnail(index: int) -> np.ndarray:
        gray = frames.read_gray(index, FEATURE_SIDE**2)
        return cv2.blur(downscale_image(gray, FEATURE_SIDE / max(gray.shape)), (3, 3))

    images = map_parallel(read_thumbnail, sample_indices(frames))
    if not is_camera_static(images):
        return None
    static, _ = find_static_pixels(images)
    return cv2.dilate(255 * (~static).astype(np.uint8), np.ones((15, 15), np.uint8))


def is_camera_static(images: list[np.ndarray]) -> bool:
    """Test whether the greyscale `images` share a viewpoint, by local high-pass correlation.

    Grey levels alone cannot decide, since a cloth looks the same from all sides.
    """
    high_passes = [image - cv2.boxFilter(image, cv2.CV_32F, HIGH_PASS_WINDOW) for image in images]
    power = [cv2.blur(high_pass**2, CORRELATION_WINDOW) for high_pass in high_passes]
    pairs = [(a, a - len(images) // 3) for a in range(len(images))]
    correlations = [
        cv2.blur(high_passes[a] * high_passes[b], CORRELATION_WINDOW)
        / np.sqrt(power[a] * power[b] + 1e-3)
        for a, b in pairs
    ]
    is_static = np.median(correlations, axis=0) > MIN_CORRELATION
    edges = cv2.Canny(images[0], EDGE_THRESHOLD, EDGE_THRESHOLD) > 0
    return bool(
        is_static.mean() > MIN_STATIC_FRACTION
        or is_static[edges].sum() > MIN_STATIC_FRACTION * edges.sum()
    )


def sample_indices(frames: Frames, count: int = SAMPLE_COUNT) -> list[int]:
    """Return `count` evenly spaced indices into `frames`."""
    return [index * len(frames) // count for index in range(count)]
