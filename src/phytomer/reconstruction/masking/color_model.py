"""Colour as additional evidence: a histogram classifier that is trained on the geometric masks.

The plant may be green, ripe or red. Where it has the background's colour, the classifier abstains.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, label

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking import color_masks
from phytomer.reconstruction.masking.background_prediction import (
    LOG_ODDS_SCALE,
    MAX_EVIDENCE,
    ZERO_LOG_ODDS,
    Evidence,
)
from phytomer.reconstruction.masking.difference_matte import compute_difference_matte
from phytomer.reconstruction.masking.visual_hull import MIN_SCORE, Occluders, VisualHull, carve_hull
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

VOXEL_PIXELS, SAMPLE_COUNT = 2.0, 100_000
# Hull scores, of 255: for training the classifier, and for bounding the plant.
FOREGROUND_SCORE, EXTENT_SCORE = 200, 175
# The background within this distance of the plant, in scene units, has a histogram of its own: a
# colour that occurs only there is rare in the image, but is no sign of the plant.
MARGIN = 0.02
CLUSTER_GAP, CENTRAL_RADIUS = 0.05, 0.2  # In scene units: a lost stalk, and the error of the aim.
MIN_CELL_POINTS = 10  # In a cube of `CLUSTER_GAP`. Fewer are chance agreements of noisy masks.
SAMPLE_GAP_KERNEL = np.ones((7, 7), np.uint8)  # Closes the gaps between the samples of the hull.
UNIFORM_PRIOR = 0.05  # The weight of a uniform density in each class: rare colours are neutral.
HISTOGRAM_SIGMA = (0.6, 0.5, 0.5)  # In bins.
# Bounds on the log-odds. A large residual outweighs any colour, as on a brown stem. A colour that
# only the plant has outweighs a small one, as on a leaf that hides the background in every view.
LOG_ODDS_RANGE = (-1.0, 4.0)
CERTAIN_LOG_ODDS = ZERO_LOG_ODDS + LOG_ODDS_SCALE  # Errors of the prediction seldom reach it.
CLOSING_KERNEL, MIN_REGION_PIXELS = np.ones((3, 3), np.uint8), 16
CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class ColorModel(NamedTuple):
    """The colour classifier, and the plant's approximate extent."""

    lookup_table: np.ndarray
    """The log-odds of plant for each bin of `color_masks`, times `LOG_ODDS_SCALE`."""
    plant_points: np.ndarray
    """(N, 3) samples of the visual hull."""
    volume: float
    """The hull's volume, in cubic scene units."""
    alpha_masks: np.ndarray
    """(S, H, W) masks of the whole of the views that it was fitted to."""


class Matte(NamedTuple):
    """The plant's pixels in one view."""

    alpha_mask: np.ndarray
    """(H, W) uint8."""
    cues: np.ndarray
    """(H, W, 3) uint8: the two channels of the difference matte, and the geometric log-odds."""


def fit_color_model(
    views: UndistortedViews,
    images: np.ndarray,
    evidence: list[Evidence],
    occluders: Occluders,
    selected: np.ndarray,
    progress: ProgressCallback,
) -> ColorModel:
    """Fit the classifier to the `images` (V, H, W, 3) of the `views` at the indices `selected`.

    `evidence` covers the whole of each selected view.
    """
    views, occluders = views.select_views(selected), occluders.select_views(selected)
    indices, alpha_masks = range(len(views)), views.allocate_images(np.uint8)
    colors = [
        images[i, :height, :width] for i, (width, height) in zip(selected, views.sizes, strict=True)
    ]

    def carve_masks(masks: list[np.ndarray]) -> VisualHull:
        for padded, mask in zip(alpha_masks, masks, strict=True):
            padded[: len(mask), : mask.shape[1]] = mask
        # Dilate by one pixel, since the views have no warp correction yet.
        dilated = np.array([cv2.dilate(mask, CROSS_KERNEL) for mask in alpha_masks])
        return carve_hull(views, dilated, VOXEL_PIXELS * views.pixel_size, occluders)

    def count_bins(view: int) -> list[np.ndarray]:
        bins, on_hull = (
            color_masks.quantize_colors(colors[view]),
            np.zeros_like(masks[view]),
        )
        pixels, inside = views.project_points(view, points)
        on_hull[tuple(pixels[inside].round().astype(int).T[::-1])] = 1
        side = 2 * round(MARGIN / views.pixel_size) + 1
        is_far = cv2.dilate(on_hull, np.ones((side, side), np.uint8)) == 0
        is_near = ~is_far & (cv2.dilate(on_hull | masks[view], SAMPLE_GAP_KERNEL) == 0)
        parts = bins[(on_hull & masks[view]) > 0], bins[::2, ::2][is_far[::2, ::2]], bins[is_near]
        return [color_masks.compute_histogram(part) for part in parts]

    progress("colours", 0, 2)
    masks = map_parallel(
        lambda view: 255 * _clean_mask(evidence[view].log_odds > ZERO_LOG_ODDS), indices
    )
    hull = carve_masks(masks)
    points = hull.sample_voxels(min(FOREGROUND_SCORE, hull.scores.max()), SAMPLE_COUNT)
    points = points[views.scene.is_in_plant_region(points)]
    lookup_table = build_lookup_table(*np.sum(map_parallel(count_bins, indices), axis=0))
    progress("colours", 1, 2)
    hull = carve_masks(
        map_parallel(
            lambda view: compute_matte(colors[view], evidence[view], lookup_table).alpha_mask,
            indices,
        )
    )
    progress("colours", 2, 2)
    volume = np.count_nonzero(hull.scores >= MIN_SCORE) * hull.voxel_size**3
    points = hull.sample_voxels(min(EXTENT_SCORE, hull.scores.max()), SAMPLE_COUNT)
    return ColorModel(lookup_table, _select_central_points(points), volume, alpha_masks)


def _select_central_points(points: np.ndarray) -> np.ndarray:
    """Return the clusters of `points` (N, 3) near the axis, which leaves out neighbours."""
    cells = tuple(((points - points.min(axis=0)) / CLUSTER_GAP).astype(int).T)
    counts = np.zeros(np.max(cells, axis=1) + 1, np.int32)
    np.add.at(counts, cells, 1)
    cluster = label(counts >= min(MIN_CELL_POINTS, counts.max()), np.ones((3, 3, 3)))[0][cells]
    points, cluster = points[cluster > 0], cluster[cluster > 0]
    radii = compute_norms(points[:, :2]) / CENTRAL_RADIUS
    is_central = np.bincount(cluster, radii < 1) > 0
    is_central[np.bincount(cluster, np.exp(-2 * radii)).argmax()] = True
    return points[is_central[cluster]]


def build_lookup_table(plant_counts: np.ndarray, *background_counts: np.ndarray) -> np.ndarray:
    """Return the int16 `ColorModel.lookup_table` from histograms; the densest background counts."""
    plant, *backgrounds = (
        gaussian_filter(
            counts.reshape(color_masks.BIN_SHAPE) / max(counts.sum(), 1), HISTOGRAM_SIGMA
        ).ravel()
        + UNIFORM_PRIOR / len(counts)
        for counts in (plant_counts, *background_counts)
    )
    log_odds = np.log(plant / np.max(backgrounds, axis=0))
    return (LOG_ODDS_SCALE * log_odds.clip(*LOG_ODDS_RANGE)).astype(np.int16)


def compute_matte(rgb: np.ndarray, evidence: Evidence, lookup_table: np.ndarray) -> Matte:
    """Return the alpha of `rgb` (H, W, 3), from its geometric `evidence` and its colours."""
    mask = _classify_pixels(rgb, evidence.log_odds, lookup_table)
    # An organ close to its background has no parallax, and is predicted as if it were part of it.
    # So is a stem on a turntable's axis. There the classifier also learns the background in the
    # plant's gaps, which never changes, so only green counts.
    is_plant_predicted, is_certain = (
        (lookup_table > MAX_EVIDENCE * LOG_ODDS_SCALE).take(color_masks.quantize_colors(image))
        & (color_masks.is_green(image) if evidence.is_exact else True)
        for image in (evidence.background, rgb)
    )
    difference = compute_difference_matte(
        rgb,
        mask,
        evidence,
        ~is_plant_predicted,
        is_certain | (evidence.log_odds >= CERTAIN_LOG_ODDS),
    )
    return Matte(
        color_masks.estimate_alpha(rgb, mask, difference),
        cv2.merge([difference, evidence.log_odds]),
    )


def recompute_alpha_mask(rgb: np.ndarray, cues: np.ndarray, lookup_table: np.ndarray) -> np.ndarray:
    """Return the alpha of a resampled `rgb`, from `Matte.cues` that were resampled with it."""
    mask = _classify_pixels(rgb, cues[..., 2], lookup_table)
    return color_masks.estimate_alpha(rgb, mask, cues[..., :2])


def _classify_pixels(rgb: np.ndarray, log_odds: np.ndarray, lookup_table: np.ndarray) -> np.ndarray:
    """Return the uint8 mask in which the geometric `log_odds` and the colour favour the plant."""
    bins = color_masks.quantize_colors(rgb)
    return _clean_mask(_threshold_log_odds(bins, log_odds, lookup_table))


@compile_kernel
def _threshold_log_odds(
    bins: np.ndarray, log_odds: np.ndarray, lookup_table: np.ndarray
) -> np.ndarray:
    mask = np.empty(bins.shape, np.bool_)
    for y in range(bins.shape[0]):
        for x in range(bins.shape[1]):
            mask[y, x] = lookup_table[bins[y, x]] + log_odds[y, x] > ZERO_LOG_ODDS
    return mask


def _clean_mask(mask: np.ndarray) -> np.ndarray:
    """Return the boolean `mask` (H, W) as uint8, with pinholes closed and speckles removed."""
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, CLOSING_KERNEL)
    rows = closed.view(np.bool_)
    labels = np.asarray(cv2.connectedComponents(closed)[1], np.int32)[rows]
    closed[rows] = np.bincount(labels)[labels] >= MIN_REGION_PIXELS
    return closed
