"""Colour quantization, and alpha matting of binary masks."""

import cv2
import numpy as np

from phytomer.geometry.jit import compile_kernel

BIN_SHAPE = (20, 25, 25)  # The histogram's axes: luma, Cr and Cb.
_LEVELS = np.arange(256)
_BRIGHTNESS = ((_LEVELS / 256) ** 0.7 * BIN_SHAPE[0]).astype(np.uint16)
# Chroma bins are finest near grey, where dark leaves differ from dark cloth.
_CHROMA = np.round(12 + 4.4 * np.arcsinh((_LEVELS - 128) / 10)).clip(0, 24).astype(np.uint16)
# In pixels: the extent of chroma bleeding, and the blocks in which the background is averaged.
CHROMA_BLEED, BLOCK_SIZE = 6, 4
# An organ's distance from the background colour is at least this fraction of the local maximum, and
# at least `NOISE_LEVEL` grey levels.
MIN_RELATIVE_CONTRAST, NOISE_LEVEL = 0.3, 10.0
# Steeper than linear unmixing, so that a stem's shaded side is opaque.
ALPHA_SLOPE = 2
_STEEPER_ALPHA = (ALPHA_SLOPE * (_LEVELS - 127.5) + 127.5).clip(0, 255).astype(np.uint8)


def quantize_colors(rgb: np.ndarray) -> np.ndarray:
    """Return the flat (H, W) index into `BIN_SHAPE` of each pixel of `rgb` (H, W, 3)."""
    return _assign_bins(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), _BRIGHTNESS, _CHROMA)


def is_green(rgb: np.ndarray) -> np.ndarray:
    """Return the mask of the colours in `rgb` (..., 3) that are green or yellow-green."""
    red, green, blue = np.moveaxis(rgb.astype(np.float32), -1, 0)
    return (green > 1.05 * red) & (green > 1.15 * blue) | (green > 0.98 * red) & (
        green > 1.3 * blue
    )


def compute_histogram(bins: np.ndarray) -> np.ndarray:
    """Count the pixels in each colour bin."""
    return np.bincount(bins.ravel(), minlength=np.prod(BIN_SHAPE))


def estimate_alpha(rgb: np.ndarray, mask: np.ndarray, matte: np.ndarray) -> np.ndarray:
    """Refine the binary `mask` (H, W) of `rgb` into a uint8 alpha mask.

    Compression bleeds colour far beyond a thin stem, so `mask` is too wide. The true edge is where
    a pixel's distance from the background's local mean is half the local maximum. Where the
    difference `matte` (H, W, 2) applies, its alpha is used instead.
    """
    band = cv2.dilate(mask, _make_square_kernel(3))
    sums = _sum_background(rgb, band)
    narrow_sums, wide_sums = (cv2.blur(sums, (side, side)) for side in (3, 9))
    distance = _compute_background_distance(rgb, band, narrow_sums + wide_sums / 20)
    maxima = (cv2.dilate(distance, _make_square_kernel(side)) for side in (3, 5, 15))
    interior = cv2.erode(mask, _make_square_kernel(2 * CHROMA_BLEED + 1))
    alpha_mask = _unmix_alpha(distance, next(maxima), next(maxima), next(maxima), mask, interior)
    difference_alpha, is_textured = cv2.split(matte)
    steepened = cv2.LUT(difference_alpha, _STEEPER_ALPHA)
    return cv2.copyTo(steepened, (is_textured > 127).view(np.uint8), alpha_mask)


def _make_square_kernel(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


@compile_kernel
def _assign_bins(image: np.ndarray, brightness: np.ndarray, chroma: np.ndarray) -> np.ndarray:
    bins = np.empty(image.shape[:2], np.uint16)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            index = brightness[image[y, x, 0]] * BIN_SHAPE[1] + chroma[image[y, x, 1]]
            bins[y, x] = index * BIN_SHAPE[2] + chroma[image[y, x, 2]]
    return bins


@compile_kernel
def _sum_background(rgb: np.ndarray, band: np.ndarray) -> np.ndarray:
    """Return each block's RGB sums and count, over the pixels outside `band`."""
    sums = np.zeros(
        (band.shape[0] // BLOCK_SIZE + 1, band.shape[1] // BLOCK_SIZE + 1, 4), np.float32
    )
    for y in range(0, band.shape[0], 2):
        for x in range(0, band.shape[1], 2):
            if not band[y, x]:
                sums[y // BLOCK_SIZE, x // BLOCK_SIZE, 3] += 1
                for channel in range(3):
                    sums[y // BLOCK_SIZE, x // BLOCK_SIZE, channel] += rgb[y, x, channel]
    return sums


@compile_kernel
def _compute_background_distance(rgb: np.ndarray, band: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the RMS distance of `band` pixels from the background; 0 if there is none nearby."""
    distance = np.zeros_like(band)
    for y in range(band.shape[0]):
        for x in range(band.shape[1]):
            row, column = y // BLOCK_SIZE, x // BLOCK_SIZE
            count = sums[row, column, 3]
            if band[y, x] and count > 1e-4:
                total = 0.0
                for k in range(3):
                    total += (rgb[y, x, k] - sums[row, column, k] / count) ** 2
                distance[y, x] = min(max(np.sqrt(total / 3) + 0.5, 1), 255)
    return distance


@compile_kernel
def _unmix_alpha(
    distance: np.ndarray,
    max_3x3: np.ndarray,
    max_5x5: np.ndarray,
    max_15x15: np.ndarray,
    mask: np.ndarray,
    interior: np.ndarray,
) -> np.ndarray:
    """Return alpha from each pixel's `distance` relative to its maxima over three windows."""
    alpha_mask = np.zeros_like(mask)
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            if mask[y, x] and not distance[y, x]:
                alpha_mask[y, x] = 255
            elif distance[y, x]:
                # In the mask's interior, a pixel darker than its neighbour is shading, not an edge.
                opaque_distance = (
                    0.0 if interior[y, x] else 0.5 * max_3x3[y, x] + 0.5 * max_5x5[y, x]
                )
                opaque_distance = max(
                    opaque_distance, MIN_RELATIVE_CONTRAST * max_15x15[y, x], NOISE_LEVEL
                )
                alpha = min(
                    max(ALPHA_SLOPE * (distance[y, x] / opaque_distance - 0.5) + 0.5, 0.0),
                    1.0 if mask[y, x] else 0.49,
                )
                alpha_mask[y, x] = 255 * alpha
    return alpha_mask
