"""Photometric normalization of the masked images that stereo compares."""

from typing import NamedTuple

import cv2
import numpy as np

from phytomer.geometry.jit import compile_kernel


class TextureFilter(NamedTuple):
    """A high-pass boost: the local mean is attenuated, and the residual is amplified."""

    window: int
    """The side of the local mean's window, in pixels."""
    shading_gain: float
    detail_gain: float
    margin: int
    """The width in pixels of the mask's border that has no detail, since it is part background."""


# A thin organ is matched by its outline. In a broad leaf the faint texture must outweigh the
# outline, which would pull the blade onto the chord between its edges.
THIN_ORGAN_FILTER, BROAD_LEAF_FILTER = (
    TextureFilter(15, 0.4, 2.0, 0),
    TextureFilter(9, 0.1, 10.0, 1),
)


def compute_texture(
    rgb: np.ndarray, alpha_mask: np.ndarray, texture_filter: TextureFilter
) -> np.ndarray:
    """Return the green channel of `rgb` after `texture_filter`, times `alpha_mask` (H, W).

    Attenuating the local mean compensates for exposure and specular sheen, which vary by view.
    """
    window, shading_gain, detail_gain, margin = texture_filter
    interior = cv2.erode(alpha_mask, np.ones((2 * margin + 1,) * 2, np.uint8))
    foreground = np.asarray(cv2.threshold(interior, 127, 255, cv2.THRESH_BINARY)[1], np.uint8)
    green = cv2.extractChannel(rgb, 1)
    sums, counts = (
        cv2.boxFilter(image, cv2.CV_16U, (window, window), normalize=False)
        for image in (cv2.bitwise_and(green, foreground), foreground)
    )
    has_detail = foreground if margin else alpha_mask
    return _normalize_shading(
        green, alpha_mask, has_detail, sums, counts, shading_gain, detail_gain
    )


@compile_kernel
def _normalize_shading(
    green: np.ndarray,
    alpha_mask: np.ndarray,
    has_detail: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    shading_gain: float,
    detail_gain: float,
) -> np.ndarray:
    """Apply the two gains, with the foreground's local mean from the box `sums` and `counts`."""
    texture = np.zeros_like(green)
    for y in range(green.shape[0]):
        for x in range(green.shape[1]):
            if not alpha_mask[y, x]:
                continue
            level = 0.0
            if not has_detail[y, x]:
                level = 128.0
            elif counts[y, x]:
                mean = 255.0 * sums[y, x] / counts[y, x]
                level = 128 + shading_gain * (mean - 128) + detail_gain * (green[y, x] - mean)
            texture[y, x] = min(max(level, 0.0), 255.0) * alpha_mask[y, x] / 255
    return texture
