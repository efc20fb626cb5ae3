"""Exposure compensation between images of one scene, by a global gain."""

import cv2
import numpy as np

PIXEL_STRIDE = 16  # The gain is estimated on a subsampled pixel grid.


def estimate_gain(levels: np.ndarray, reference_levels: np.ndarray) -> float:
    """Return the median ratio of `reference_levels` to `levels`, two arrays of equal shape."""
    return float(np.median((reference_levels + 1.0) / (levels + 1.0))) if levels.size else 1.0


def match_exposure(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Scale the uint8 `image` to the exposure of `reference`, which has the same shape."""
    gain = estimate_gain(
        image[::PIXEL_STRIDE, ::PIXEL_STRIDE], reference[::PIXEL_STRIDE, ::PIXEL_STRIDE]
    )
    return cv2.convertScaleAbs(image, alpha=gain)
