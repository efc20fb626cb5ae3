"""Silhouette tomography: the voxel densities whose projections best reproduce the masks.

A hull's score is an unfiltered back-projection. Between close organs it is nearly as high as in
them, since some organ covers that space in most views. Here a pixel supports a voxel only as far as
no other voxel on its ray explains it, so that space is emptied.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.reconstruction.masking.visual_hull import BRICK_SIZE, MIN_SCORE, OCTANTS, VisualHull
from phytomer.reconstruction.parallel import imap_parallel
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

# Each iteration uses another subset of about `SUBSET_VIEWS` views, in `TASK_COUNT` tasks.
ITERATION_COUNT, SUBSET_VIEWS, TASK_COUNT = 8, 21, 7
# Densities are optical depths per voxel, up to 1. A voxel below `MIN_DENSITY` is dropped.
INITIAL_DENSITY, MIN_DENSITY = 0.1, 0.002
# Voxels are estimated within this distance of a stereo point, in voxels, if their score exceeds the
# mean of the surrounding bricks by this much. That leaves out the bulk of broad leaves.
STEREO_DISTANCE, MIN_RIDGE_HEIGHT = 5, 10
MIN_CORE_SCORE = 230  # Of the other voxels, those with this score and no penalty are solid.
# The miss rate is the fraction of views in which the best voxel nearby is not in the mask. These
# are interpolated over `MISS_RATES`, from clean masks to those before foliage.
MISS_RATES = (0.0, 0.1)
EXCUSED_FRACTIONS = (0.03, 0.11)  # A voxel may be missed in this many more views without penalty.
BACKGROUND_DEPTHS = (0.15, 0.4)  # The optical depth that accounts for false positives.
SMOOTHING_WEIGHTS = (0.3, 0.7)  # Of the mean of a voxel's six neighbours, after each iteration.
# One iteration multiplies a density by at most these factors; `DAMPING` is in fractions of views.
UPDATE_RANGE, DAMPING = (0.15, 3.0), 0.02
FINAL_SMOOTHING = (0.75, 0.75)  # Two more passes, for an isosurface without steps.
TABLE_STEPS, MAX_DEPTH = 32, 8  # The odds of a clear ray are tabulated by optical depth.
AXES = np.vstack([np.eye(3, dtype=np.int32), -np.eye(3, dtype=np.int32)])


def estimate_densities(
    views: UndistortedViews, alpha_masks: np.ndarray, hull: VisualHull, stereo_points: np.ndarray
) -> np.ndarray:
    """Return uint8 densities that explain `alpha_masks` (V, H, W), laid out as `hull.scores`.

    `stereo_points` (N, 3) are in voxel coordinates.
    The likelihood is Bernoulli in each ray's opacity, and is maximized by multiplicative updates.
    """
    peaks = np.append(1, _filter_bricks(maximum_filter, hull.scores.max((1, 2, 3)), hull) / 255)
    excused = np.interp(1 - peaks, MISS_RATES, EXCUSED_FRACTIONS)
    miss_rates, thresholds = np.array([1 - peaks, peaks - excused], np.float32)
    core_scores = np.maximum(255 * thresholds, MIN_CORE_SCORE)
    volume = (hull.scores >= core_scores[:, None, None, None]).astype(np.float32)
    indices = _select_voxels(hull, stereo_points)
    if not len(indices):
        return np.zeros_like(hull.scores)
    rows, *offsets = np.unravel_index(indices, hull.scores.shape)
    voxels = (BRICK_SIZE * hull.bricks[rows - 1].T + offsets).astype(np.int16)
    scores = hull.scores.take(indices) / np.float32(255)
    shortfalls, miss_rate = thresholds[rows] - scores, np.median(miss_rates[rows])
    densities = INITIAL_DENSITY * ((scores - 0.5) / (0.5 - miss_rates[rows])) ** 3
    projections = hull.convert_projections(views.projections).astype(np.float32)
    depths = np.arange(TABLE_STEPS * MAX_DEPTH + 1) / TABLE_STEPS
    depths += np.interp(miss_rate, MISS_RATES, BACKGROUND_DEPTHS)
    odds = (1 / np.expm1(depths) / 255).astype(np.float32)
    subset_count = max(round(len(views) / SUBSET_VIEWS), 1)

    def smooth_densities(weight: float) -> np.ndarray:
        volume.put(indices, densities)
        smoothed = np.empty_like(densities)
        run_in_parallel(_smooth_voxels, len(indices), smoothed, voxels, hull.grid, volume, weight)
        return smoothed

    for iteration in range(ITERATION_COUNT):
        subset = np.arange(iteration % subset_count, len(views), subset_count)
        sum_support = partial(_sum_support, voxels, densities, projections, alpha_masks, odds)
        support = sum(imap_parallel(sum_support, np.array_split(subset, TASK_COUNT))) / len(subset)
        factors = (support + np.maximum(-shortfalls, 0) + DAMPING) / (
            np.maximum(shortfalls, 0) + DAMPING
        )
        densities = np.minimum(densities * factors.clip(*UPDATE_RANGE), 1)
        densities = smooth_densities(float(np.interp(miss_rate, MISS_RATES, SMOOTHING_WEIGHTS)))
        is_active = densities > MIN_DENSITY
        volume.put(indices[~is_active], 0)
        indices, densities, shortfalls = (
            values[is_active] for values in (indices, densities, shortfalls)
        )
        voxels = voxels.compress(is_active, axis=1)
    for weight in FINAL_SMOOTHING:
        densities = smooth_densities(weight)
    volume.put(indices, densities)
    volume *= 255
    return volume.astype(np.uint8)


def _filter_bricks(
    filter_grid: Callable[[np.ndarray, int], np.ndarray], values: np.ndarray, hull: VisualHull
) -> np.ndarray:
    """Apply `filter_grid` over 3 x 3 x 3 bricks to `values` (B + 1,). Return the (B,) results."""
    return filter_grid(values[hull.grid], 3)[*hull.bricks.T]


def _select_voxels(hull: VisualHull, stereo_points: np.ndarray) -> np.ndarray:
    """Return the flat indices into `hull.scores` of the ridges near `stereo_points` (N, 3)."""
    is_near = np.zeros(len(hull.scores), np.bool_)
    for offset in STEREO_DISTANCE * (2 * OCTANTS - 1):
        cells = ((stereo_points + offset) / BRICK_SIZE).astype(int)
        is_near[hull.grid[*cells.clip(0, np.array(hull.grid.shape) - 1).T]] = True
    means = _filter_bricks(uniform_filter, hull.scores.mean((1, 2, 3), np.float32), hull)
    min_scores = np.where(is_near[1:], (means + MIN_RIDGE_HEIGHT).clip(MIN_SCORE), 256)
    return np.flatnonzero(hull.scores >= np.append(256, min_scores)[:, None, None, None])


@compile_kernel
def _sum_support(
    voxels: np.ndarray,
    densities: np.ndarray,
    projections: np.ndarray,
    alpha_masks: np.ndarray,
    odds: np.ndarray,
    subset: np.ndarray,
) -> np.ndarray:
    """Sum over the views `subset` the alpha at `voxels` (3, N) times its ray's `odds`."""
    support, pixels = np.zeros_like(densities), np.empty(len(densities), np.uint32)
    height, width = np.int32(alpha_masks.shape[1]), np.int32(alpha_masks.shape[2])
    depths, half = np.zeros(height * width, np.float32), np.float32(0.5)
    xs, ys, zs = voxels[0], voxels[1], voxels[2]
    for view in subset:
        alpha_mask = alpha_masks[view].reshape(-1)
        (ux, uy, uz, u0), (vx, vy, vz, v0), (wx, wy, wz, w0) = projections[view]
        for i in range(len(pixels)):
            x, y, z = np.float32(xs[i]), np.float32(ys[i]), np.float32(zs[i])
            w = np.float32(1) / (wx * x + wy * y + wz * z + w0)
            column = np.int32((ux * x + uy * y + uz * z + u0) * w + half)
            row = np.int32((vx * x + vy * y + vz * z + v0) * w + half)
            inside = (column > 0) & (column < width) & (row > 0) & (row < height)
            pixels[i] = row * width + column if inside else 0
        for i in range(len(pixels)):
            depths[pixels[i]] += densities[i]
        depths[0] = MAX_DEPTH  # The pixel of the voxels that are out of the image.
        for i in range(len(pixels)):
            step = np.uint32(
                min(depths[pixels[i]], np.float32(MAX_DEPTH)) * np.float32(TABLE_STEPS)
            )
            support[i] += np.float32(alpha_mask[pixels[i]]) * odds[step]
        for i in range(len(pixels)):
            depths[pixels[i]] = 0
    return support


@compile_kernel
def _smooth_voxels(
    start: int,
    stop: int,
    out: np.ndarray,
    voxels: np.ndarray,
    grid: np.ndarray,
    volume: np.ndarray,
    weight: float,
) -> None:
    """Write to `out` the `volume` at `voxels` (3, N), blended by `weight` with the neighbours."""
    for i in range(start, stop):
        x, y, z, total = voxels[0, i], voxels[1, i], voxels[2, i], 0.0
        for k in range(6):
            total += _get_density(grid, volume, x + AXES[k, 0], y + AXES[k, 1], z + AXES[k, 2])
        out[i] = (1 - weight) * _get_density(grid, volume, x, y, z) + weight / 6 * total


@compile_kernel
def _get_density(grid: np.ndarray, volume: np.ndarray, x: int, y: int, z: int) -> float:
    i, j, k = np.uint32(x), np.uint32(y), np.uint32(z)
    row = np.uint32(grid[i // BRICK_SIZE, j // BRICK_SIZE, k // BRICK_SIZE])
    return float(volume[row, i % BRICK_SIZE, j % BRICK_SIZE, k % BRICK_SIZE])
