"""Alpha matting before a textured background, from that background's prediction.

A pixel's alpha is its relative position between the predicted background and the local colour of
the plant, so an organ has the same width whatever its contrast.
"""

import cv2
import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.reconstruction.masking.background_prediction import Evidence
from phytomer.reconstruction.masking.pixel_prediction import UNKNOWN
from phytomer.reconstruction.masking.scene_layers import fill_holes

# A background is not described by its mean colour if its standard deviation in grey levels, over
# this window of blocks of pixels, exceeds this.
MAX_PLAIN_DEVIATION, DEVIATION_WINDOW, BLOCK_SIZE = 9.0, (9, 9), 4
BLEED_KERNEL = np.ones((7, 7), np.uint8)  # Covers the blur and the chroma bleeding round the mask.
# Chroma is stored at half the resolution, so its edges are less exact than those of luma.
CHROMA_WEIGHT = 0.3
# In grey levels: the variation of the plant's colour near an edge, and in the interior of a leaf.
EDGE_VARIATION, INTERIOR_VARIATION, INTERIOR_KERNEL = 3.0, 15.0, np.ones((13, 13), np.uint8)
DEVIATION_TOLERANCE = 0.7  # This fraction of its local standard deviation is added.
# Where plant and background have one colour, to within about `PRIOR_DISTANCE` grey levels, a pixel
# near the mask has `PRIOR_ALPHA`, which leaves the decision to the other views.
PRIOR_DISTANCE, PRIOR_ALPHA, CAMOUFLAGE_KERNEL = 2.0, 0.55, np.ones((13, 13), np.uint8)
CAMOUFLAGE_DISTANCE = 10.0  # Outside the mask, a pixel farther from the plant's colour is clear.
# The plant's colour is averaged over these windows of blocks of pixels.
COLOR_WINDOW, WIDE_WINDOW, COLOR_BLOCK = (3, 3), (11, 11), 4
# Errors of the prediction are speckles. A region of the plant has this many certain pixels.
MIN_CERTAIN_PIXELS, MIN_VISIBLE_ALPHA = 40, 80
MAX_COLOR_WEIGHT = 30  # A larger residual makes a pixel no more certain to be plant.


def compute_difference_matte(
    rgb: np.ndarray,
    mask: np.ndarray,
    evidence: Evidence,
    is_valid: np.ndarray,
    is_certain: np.ndarray,
) -> np.ndarray:
    """Return (H, W, 2) uint8: the linear alpha round `mask` (H, W), and 255 where it applies.

    It applies where the background of `rgb` (H, W, 3) is textured, and `evidence` has a prediction
    that `is_valid`. Regions with few pixels of `is_certain` are removed.
    """
    is_textured = is_valid & (evidence.residuals != UNKNOWN)
    if not evidence.is_exact:
        is_textured &= _find_textured_pixels(rgb, mask)
    band, alpha = cv2.dilate(mask, CAMOUFLAGE_KERNEL) & is_textured, np.zeros_like(mask)
    if band.any():
        # Pixels at an organ's edge are mixtures, and differ less from the background.
        residuals = cv2.copyTo(evidence.residuals, band)
        peaks = cv2.dilate(residuals, np.ones((3, 3), np.uint8))
        sums = _sum_plant_colors(rgb, mask, residuals, peaks)
        sums = cv2.blur(sums, WIDE_WINDOW) + cv2.blur(sums, COLOR_WINDOW)
        interior = cv2.erode(mask, INTERIOR_KERNEL)
        alpha = _unmix_colors(rgb, evidence.background, sums, band, mask, interior)
        label_count, labels = cv2.connectedComponents((alpha > MIN_VISIBLE_ALPHA).view(np.uint8))
        _remove_speckles(alpha, is_certain, labels, label_count)
    return cv2.merge([alpha, 255 * is_textured.view(np.uint8)])


@compile_kernel
def _remove_speckles(
    alpha: np.ndarray, is_certain: np.ndarray, labels: np.ndarray, label_count: int
) -> None:
    """Clear the regions `labels` of `alpha` (H, W) with few opaque pixels of `is_certain`."""
    counts = np.zeros(label_count, np.int32)
    for y in range(alpha.shape[0]):
        for x in range(alpha.shape[1]):
            if alpha[y, x] >= 128 and is_certain[y, x]:
                counts[labels[y, x]] += 1
    for y in range(alpha.shape[0]):
        for x in range(alpha.shape[1]):
            if alpha[y, x] and counts[labels[y, x]] < MIN_CERTAIN_PIXELS:
                alpha[y, x] = 0


def _find_textured_pixels(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Test where the background of `rgb` varies, judged by the nearest pixels outside `mask`."""
    blocks = np.s_[::BLOCK_SIZE, ::BLOCK_SIZE]
    weights = (cv2.dilate(mask, BLEED_KERNEL)[blocks] == 0).astype(np.float32)
    colors = cv2.copyTo(rgb[blocks].astype(np.float32), weights.astype(np.uint8))
    counts, sums, squares = (
        cv2.blur(image, DEVIATION_WINDOW) for image in (weights, colors, colors**2)
    )
    safe_counts, channel_mean = np.maximum(counts, 1e-3), np.full((1, 3), 1 / 3)
    variance = (
        cv2.transform(squares, channel_mean) - cv2.transform(sums**2, channel_mean) / safe_counts
    ) / safe_counts
    is_textured = fill_holes(variance > MAX_PLAIN_DEVIATION**2, counts > 0.2) > 0.5
    upsampled = is_textured.repeat(BLOCK_SIZE, axis=1).repeat(BLOCK_SIZE, axis=0)
    return upsampled[: len(mask), : mask.shape[1]]


@compile_kernel
def _sum_plant_colors(
    rgb: np.ndarray, mask: np.ndarray, residuals: np.ndarray, peaks: np.ndarray
) -> np.ndarray:
    """Return each block's weighted sums of RGB, 1 and squared green, within `mask`."""
    sums = np.zeros(
        (mask.shape[0] // COLOR_BLOCK + 1, mask.shape[1] // COLOR_BLOCK + 1, 5), np.float32
    )
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            if mask[y, x] and residuals[y, x]:
                weight = (residuals[y, x] / peaks[y, x]) ** 4
                weight *= min(residuals[y, x], MAX_COLOR_WEIGHT) ** 2
                sums[y // COLOR_BLOCK, x // COLOR_BLOCK, 3] += weight
                sums[y // COLOR_BLOCK, x // COLOR_BLOCK, 4] += weight * (1.0 * rgb[y, x, 1]) ** 2
                for k in range(3):
                    sums[y // COLOR_BLOCK, x // COLOR_BLOCK, k] += weight * rgb[y, x, k]
    return sums


@compile_kernel
def _unmix_colors(
    rgb: np.ndarray,
    background: np.ndarray,
    sums: np.ndarray,
    band: np.ndarray,
    mask: np.ndarray,
    interior: np.ndarray,
) -> np.ndarray:
    """Return the alpha of the `band` pixels, from their distances to background and plant."""
    alpha = np.zeros_like(mask)
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            if not band[y, x]:
                continue
            red, green, blue = 1.0 * rgb[y, x, 0], 1.0 * rgb[y, x, 1], 1.0 * rgb[y, x, 2]
            row, column = y // COLOR_BLOCK, x // COLOR_BLOCK
            weight = sums[row, column, 3]
            if weight < 1e-3:
                alpha[y, x] = 255 * mask[y, x]
                continue
            to_background = _compute_color_distance(
                red - background[y, x, 0], green - background[y, x, 1], blue - background[y, x, 2]
            )
            to_plant = _compute_color_distance(
                red - sums[row, column, 0] / weight,
                green - sums[row, column, 1] / weight,
                blue - sums[row, column, 2] / weight,
            )
            variance = sums[row, column, 4] / weight - (sums[row, column, 1] / weight) ** 2
            tolerance = DEVIATION_TOLERANCE * np.sqrt(max(variance, 0))
            tolerance += INTERIOR_VARIATION if interior[y, x] else EDGE_VARIATION
            max_alpha = 1.0 if mask[y, x] else PRIOR_ALPHA * (to_plant < CAMOUFLAGE_DISTANCE)
            to_plant = max(to_plant - tolerance, 0)
            to_background = max(to_background - EDGE_VARIATION, 0)
            fraction = (to_background + PRIOR_ALPHA * PRIOR_DISTANCE) / (
                to_background + to_plant + PRIOR_DISTANCE
            )
            alpha[y, x] = 255 * min(fraction, max_alpha)
    return alpha


@compile_kernel
def _compute_color_distance(red: float, green: float, blue: float) -> float:
    """Return the norm of an RGB difference in luma and weighted chroma."""
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    chroma = (0.713 * (red - luma)) ** 2 + (0.564 * (blue - luma)) ** 2
    return float(np.sqrt(luma**2 + CHROMA_WEIGHT * chroma))
