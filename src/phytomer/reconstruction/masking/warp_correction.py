"""Non-rigid alignment of the views, so that their silhouettes agree on the thin organs.

The plant sways, and a phone's stabilizer and rolling shutter warp its frames. Two pixels of either
would erase a stem that is two pixels wide.
"""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from phytomer.errors import CloudError
from phytomer.geometry.jit import compile_kernel
from phytomer.reconstruction.masking.visual_hull import Occluders, carve_hull
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.sfm.undistortion import WARP_NODES, UndistortedViews

# In pixels: the misalignment that each iteration tolerates, and the width of a thin organ.
TOLERANCES, MAX_THIN_WIDTH = (4, 2, 0), 9
# Voxels with this score are the alignment targets.
CONSENSUS_SCORE, SAMPLE_COUNT, MIN_SAMPLES = 210, 12_000, 200
MIN_THIN_FRACTION = 0.002  # Of the hull's volume. Noisy masks of broad leaves give less by chance.
VOTING_VIEWS = 28  # Enough to find those voxels, at a third of the cost of all views.
SMOOTHING_SIGMA = 1.5  # In nodes of the warp field.
# The penalty at the edge of the search window, as a fraction of the best score. It stops a straight
# stem from sliding along itself (the aperture problem).
SHIFT_PENALTY, DAMPING, PEAK_DEPTH = 0.12, 0.02, 0.25
# Warp fields add their own error, so they must multiply the consensus voxel count by this much.
MIN_GAIN = 1.1


def estimate_warp_fields(
    views: UndistortedViews,
    alpha_masks: np.ndarray,
    occluders: Occluders,
    progress: ProgressCallback,
) -> np.ndarray:
    """Return the `warp_fields` that align the `alpha_masks` (V, H, W) of `views`."""
    voting = np.arange(0, len(views), max(round(len(views) / VOTING_VIEWS), 1))
    voting_views, occluders = views.select_views(voting), occluders.select_views(voting)
    thin_masks = map_parallel(_extract_thin_parts, list(alpha_masks[voting]))
    warped, masks, targets = voting_views, thin_masks, []
    for iteration, tolerance in enumerate(TOLERANCES):
        progress("sway", iteration, len(TOLERANCES))
        points = _find_consensus(voting_views, masks, occluders, tolerance)[0]
        if len(points) < MIN_SAMPLES:
            break
        targets.append((points, tolerance))
        warped, masks = _align_views(warped, thin_masks, masks, points, tolerance)
    after, before = (
        _find_consensus(voting_views, compared, occluders, 0)[1] if targets else 0
        for compared in (masks, thin_masks)
    )
    if after - MIN_SAMPLES > MIN_GAIN * before:
        masks = thin_masks = map_parallel(_extract_thin_parts, list(alpha_masks))
        for points, tolerance in targets:
            views, masks = _align_views(views, thin_masks, masks, points, tolerance)
    progress("sway", len(TOLERANCES), len(TOLERANCES))
    return views.warp_fields


def _align_views(
    views: UndistortedViews,
    thin_masks: list[np.ndarray],
    warped_masks: list[np.ndarray],
    points: np.ndarray,
    tolerance: int,
) -> tuple[UndistortedViews, list[np.ndarray]]:
    """Return `views` with warp fields that align `warped_masks` to `points` (N, 3), and new masks.

    `warped_masks` are `thin_masks` under the current fields.
    """
    indices = range(len(views))
    shifts = map_parallel(
        partial(_estimate_shifts, views, warped_masks, points, tolerance), indices
    )
    views = replace(views, warp_fields=views.warp_fields + np.array(shifts))
    return views, map_parallel(lambda view: views.warp_image(view, thin_masks[view]), indices)


def has_thin_organs(
    views: UndistortedViews, alpha_masks: np.ndarray, occluders: Occluders, hull_volume: float
) -> bool:
    """Test whether thin organs in `alpha_masks` (V, H, W) fill enough of `hull_volume`."""
    thin_masks, tolerance = map_parallel(_extract_thin_parts, list(alpha_masks)), TOLERANCES[1]
    voxel_count = _find_consensus(views, thin_masks, occluders, tolerance)[1]
    return voxel_count * (tolerance * views.pixel_size) ** 3 > MIN_THIN_FRACTION * hull_volume


def _extract_thin_parts(alpha_mask: np.ndarray) -> np.ndarray:
    kernel = np.ones((MAX_THIN_WIDTH, MAX_THIN_WIDTH), np.uint8)
    return cv2.morphologyEx(alpha_mask, cv2.MORPH_TOPHAT, kernel)


def _find_consensus(
    views: UndistortedViews, masks: list[np.ndarray], occluders: Occluders, tolerance: int
) -> tuple[np.ndarray, int]:
    """Return samples, and the count, of the voxels within `tolerance` of nearly all `masks`."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * tolerance + 1,) * 2)
    dilated = np.array(map_parallel(lambda mask: cv2.dilate(mask, disk), masks))
    try:
        hull = carve_hull(views, dilated, max(tolerance, 1.5) * views.pixel_size, occluders)
    except CloudError:
        return np.empty((0, 3)), 0
    count = int(np.count_nonzero(hull.scores >= CONSENSUS_SCORE))
    return hull.sample_voxels(CONSENSUS_SCORE, SAMPLE_COUNT), count


def _estimate_shifts(
    views: UndistortedViews,
    thin_masks: list[np.ndarray],
    points: np.ndarray,
    tolerance: int,
    view: int,
) -> np.ndarray:
    """Return the shift at each node, in focal lengths, that best aligns `points` to the mask."""
    # Subtract the local mean, so that points are not attracted to dense groups of organs.
    smoothed = cv2.GaussianBlur(thin_masks[view], (0, 0), 1 + tolerance / 4)
    ridges = cv2.subtract(
        smoothed, cv2.blur(smoothed, (2 * MAX_THIN_WIDTH + 1,) * 2), dtype=cv2.CV_16S
    )
    pixels, inside = views.project_points(view, points)
    nodes = (
        views.compute_warp_coordinates(view, pixels[inside])
        .round()
        .astype(np.int64)
        .clip(0, WARP_NODES - 1)
    )
    scores = _correlate_shifts(ridges, pixels[inside], nodes, radius := max(tolerance, 1) + 1)
    scores = gaussian_filter(scores, (SMOOTHING_SIGMA, SMOOTHING_SIGMA, 0, 0)).reshape(
        WARP_NODES**2, -1
    )
    offsets = np.indices((2 * radius + 1,) * 2).reshape(2, -1).T[:, ::-1] - radius
    # At nodes with few points, the penalty outweighs the score, and the shift is zero.
    scores /= np.abs(scores).max(axis=1, keepdims=True) + DAMPING * np.abs(scores).max() + 1e-9
    scores -= SHIFT_PENALTY * np.square(offsets / radius).sum(axis=1)
    # The centroid of the top of the peak gives a subpixel shift.
    weights = np.maximum(scores - scores.max(axis=1, keepdims=True) + PEAK_DEPTH, 0) ** 2
    shifts = weights @ offsets / weights.sum(axis=1, keepdims=True)
    return shifts.reshape(WARP_NODES, WARP_NODES, 2) / views.intrinsics[view, 0, 0]


@compile_kernel
def _correlate_shifts(
    ridges: np.ndarray, pixels: np.ndarray, nodes: np.ndarray, radius: int
) -> np.ndarray:
    """Sum `ridges` at each node's `pixels`, for every integer shift within `radius`."""
    side = 2 * radius + 1
    scores = np.zeros((WARP_NODES, WARP_NODES, side, side), np.float32)
    for i in range(len(pixels)):
        x, y = int(pixels[i, 0] + 0.5) - radius, int(pixels[i, 1] + 0.5) - radius
        if 0 <= x <= ridges.shape[1] - side and 0 <= y <= ridges.shape[0] - side:
            for v in range(side):
                for u in range(side):
                    scores[nodes[i, 1], nodes[i, 0], v, u] += ridges[y + v, x + u]
    return scores
