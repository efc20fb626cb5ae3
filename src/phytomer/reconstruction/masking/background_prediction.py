"""Foreground evidence from parallax: how badly neighbouring views predict each pixel.

Warped by the background's depth, a neighbour reproduces the background. It cannot reproduce the
plant, which is nearer, whatever its colour.
"""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.reconstruction.capture.exposure import match_exposure
from phytomer.reconstruction.masking.coarse_depth import compute_pixel_grid
from phytomer.reconstruction.masking.pixel_prediction import (
    BLOCK_SIZE,
    MATCH_DISTANCE,
    UNKNOWN,
    predict_pixels,
)
from phytomer.reconstruction.masking.scene_layers import SceneLayers, fill_holes
from phytomer.reconstruction.sfm.undistortion import UndistortedViews, remap_image

# In degrees, on either side. The wider pairs see behind what hides the background in the narrower.
SOURCE_ANGLES = (12, 6, 18)
# The residual at which plant and background are equally likely: this many grey levels, plus this
# multiple of the background's local mean residual, which wind and depth errors raise.
NEUTRAL_RESIDUAL, NOISE_FACTOR, MAX_NOISE_RESIDUAL = 4.0, 3.0, 20
# Natural log-odds of plant: the bound on the residual's evidence, and that of a depth on the plant.
MAX_EVIDENCE, DEPTH_EVIDENCE = 2.5, 1.5
LOG_ODDS_SCALE, ZERO_LOG_ODDS = 16, 128  # The uint8 encoding of log-odds.


class Evidence(NamedTuple):
    """What the other views say about the pixels of one box in a view, as uint8 arrays."""

    log_odds: np.ndarray
    """(H, W) encoded log-odds of plant."""
    background: np.ndarray
    """(H, W, 3) predicted RGB without the plant."""
    residuals: np.ndarray
    """(H, W) RMS distance from `background` beyond its tolerance, or `UNKNOWN`."""
    is_exact: bool
    """Whether `background` is from a static camera, and so needs no alignment."""


def compute_evidence(
    views: UndistortedViews,
    images: np.ndarray,
    layers: SceneLayers,
    static_background: np.ndarray | None,
    view: int,
    box: np.ndarray,
) -> Evidence:
    """Predict the background of `view` within `box` (left, top, right, bottom).

    `images` (V, H, W, 3) are those of the uncropped `views`, and `layers` has the same cameras at a
    lower resolution. `static_background` is the distorted image of a static camera's background.
    """
    coarse, sources = layers.depth.views, views.select_neighbors(view, SOURCE_ANGLES).T.ravel()
    scales = coarse.intrinsics[:, 0, 0] / views.intrinsics[:, 0, 0]
    is_plant = np.array(
        [
            cv2.dilate(layers.is_plant[index].view(np.uint8), np.ones((3, 3)))
            for index in (view, *sources)
        ]
    )
    region = np.s_[box[1] : box[3], box[0] : box[2]]
    box_to_coarse = np.column_stack(
        [scales[view] * np.eye(2), scales[view] * (box[:2] + 0.5) - 0.5]
    )

    def upsample(image: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(
            *(image, box_to_coarse, (box[2:] - box[:2]).tolist()),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )

    background = images[view][region].copy()
    residuals, errors = distances = np.full((2, *background.shape[:2]), UNKNOWN, np.uint8)
    predict = partial(
        predict_pixels,
        *(images, views.sizes, view, sources),
        views.compute_transfers(view, views.projections[sources]).astype(np.float32),
        upsample(layers.background_inverse_depths[view]),
        np.array([_estimate_offsets(layers, view, source) for source in sources]),
        *(is_plant[1:], box, scales.astype(np.float32), background, distances),
    )
    # A quarter of the pixels stand for their 2 x 2 blocks. The others matter only near a mismatch.
    is_sample = np.zeros(residuals.shape, np.uint8)
    is_sample[::4, ::2] = is_sample[2::4, 1::2] = 1
    predict(is_sample, 2)
    is_mismatch = (residuals >= int(MATCH_DISTANCE)).view(np.uint8)
    predict(cv2.dilate(is_mismatch, np.ones((5, 5), np.uint8)), 1)
    if static_background is not None:
        rgb = images[view, : views.sizes[view, 1], : views.sizes[view, 0]]
        static = match_exposure(views.undistort_image(view, static_background), rgb)[region]
        difference = cv2.transform(cv2.absdiff(rgb[region], static), np.full((1, 3), 1 / 3))
        # What has a depth turns with the plant, so only there are the neighbours a prediction.
        is_turning = cv2.dilate(layers.occluder_inverse_depths[view], np.ones((5, 5)))
        is_static = (upsample(is_turning) == 0) | (difference < residuals)
        cv2.copyTo(static, is_static.view(np.uint8), background)
        cv2.copyTo(np.minimum(difference, UNKNOWN - 1), is_static.view(np.uint8), residuals)
        errors = residuals
    samples = cv2.warpAffine(
        *(errors, box_to_coarse, is_plant.shape[:0:-1]),
        flags=cv2.INTER_NEAREST,
        borderValue=(UNKNOWN,),
    )
    is_noise = (layers.occluder_inverse_depths[view] > 0) | (layers.depth.inverse_depths[view] == 0)
    is_noise &= (samples != UNKNOWN) & (is_plant[0] == 0)
    noise = _estimate_noise(np.minimum(samples, MAX_NOISE_RESIDUAL), is_noise)
    neutral = upsample(NEUTRAL_RESIDUAL + NOISE_FACTOR * noise)
    coverage = upsample(layers.is_plant[view].astype(np.float32))
    log_odds = _encode_log_odds(residuals, neutral, coverage)
    return Evidence(log_odds, background, residuals, static_background is not None)


def resize_image(image: np.ndarray, factor: float, shape: tuple[int, ...]) -> np.ndarray:
    """Resize `image` by exactly `factor`, and crop or pad it to `shape` (height, width)."""
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
    resized = cv2.resize(image, None, fx=factor, fy=factor, interpolation=interpolation)[
        : shape[0], : shape[1]
    ]
    return cv2.copyMakeBorder(
        resized, 0, shape[0] - len(resized), 0, shape[1] - resized.shape[1], cv2.BORDER_REPLICATE
    )


def _estimate_noise(residuals: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
    """Return the local mean of `residuals` (h, w) at `is_sample`, without thin organs' outliers."""
    window = (2 * BLOCK_SIZE + 1,) * 2
    median = cv2.medianBlur(fill_holes(residuals, is_sample).astype(np.uint8), window[0])
    clipped = np.minimum(residuals, NEUTRAL_RESIDUAL + NOISE_FACTOR * median)
    return cv2.blur(fill_holes(clipped, is_sample), window)


def _estimate_offsets(layers: SceneLayers, view: int, source: int) -> np.ndarray:
    """Return the (h, w, 3) RGB offset of the background in `view` from `source`, per block."""
    coarse, colors = layers.depth.views, layers.depth.colors
    transfer, block_centers = (
        coarse.compute_transfers(view, coarse.projections[source]),
        np.s_[::BLOCK_SIZE, ::BLOCK_SIZE],
    )
    inverse_depth = layers.background_inverse_depths[view][block_centers]
    grid = compute_pixel_grid(*inverse_depth.shape) * (BLOCK_SIZE, BLOCK_SIZE, 1)
    projected = np.dstack([grid, inverse_depth]) @ transfer.T
    pixels = (projected[..., :2] / np.maximum(projected[..., 2:], 1e-3)).astype(np.float32)
    is_known = ((pixels >= 0) & (pixels < coarse.sizes[source])).all(axis=2)
    is_known &= ~layers.is_plant[view][block_centers] & (
        remap_image(layers.is_plant[source].view(np.uint8), pixels) == 0
    )
    differences = colors[view][block_centers].astype(np.int16) - remap_image(colors[source], pixels)
    return cv2.blur(cv2.medianBlur(fill_holes(differences, is_known), 5), (5, 5))


@compile_kernel
def _encode_log_odds(
    residuals: np.ndarray, neutral: np.ndarray, coverage: np.ndarray
) -> np.ndarray:
    """Return the log-odds from the ratio of `residuals` to `neutral`, and from `coverage`."""
    encoded = np.empty_like(residuals)
    for y in range(residuals.shape[0]):
        for x in range(residuals.shape[1]):
            ratio = (
                1.0
                if residuals[y, x] == UNKNOWN
                else min(np.float32(residuals[y, x]) / neutral[y, x], 2)
            )
            log_odds = MAX_EVIDENCE * (ratio - 1) + DEPTH_EVIDENCE * coverage[y, x]
            encoded[y, x] = ZERO_LOG_ODDS + LOG_ODDS_SCALE * log_odds
    return encoded
