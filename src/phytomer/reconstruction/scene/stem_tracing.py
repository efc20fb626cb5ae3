"""Tracing of a lower stem that has no silhouette, because the soil is just behind it.

A point on the stem has one colour in all views, while a point beside it shows different soil in
each. The stem is the best path through this photo-consistency volume from the plant to the soil.
"""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.parallel import map_parallel
from phytomer.reconstruction.scene.foreground_filter import Foreground
from phytomer.reconstruction.sfm.normalization import NormalizedScene
from phytomer.reconstruction.sfm.undistortion import UndistortedViews, remap_image

# Lengths are in scene units. A gap in this range between the plant and the soil is traced.
GAP_RANGE = (0.02, 0.3)
MIN_BREAK = 0.01  # A layer of this height without points breaks the stem.
# The volume has this many cells a side, and its slices overlap the plant by `OVERLAP`.
CELL_COUNT, CELL_SIZE, SLICE_SPACING, OVERLAP = 80, 0.002, 0.005, 0.05
VIEW_COUNT, VIEW_PIXELS, MIN_VIEWS = 40, 1920 * 1080, 4
# A cell is hidden if it is this far behind the cloud, in a depth buffer of these blocks of pixels.
OCCLUSION_MARGIN, BLOCK_SIZE = 0.04, 4
# The centre and the surround of a stem, in cells. Before plain soil, only the mean colour differs.
CENTER_SIGMA, SURROUND_SIGMA, COLOR_WEIGHT = (1, 1, 1), (4, 4, 1), 0.4
# Scores are in standard deviations of their slice. A path steps at most `MAX_STEP` cells a slice.
MAX_STEP, STEP_PENALTY, MAX_SCORE = 3, 0.12, 5.0
MIN_MEDIAN_SCORE = 2.8  # The best path through noise scores about 2.
PROFILE_RADIUS = 6  # In cells: bounds the stem's radius.


def trace_stem(dense: DenseCloud, foreground: Foreground, scene: NormalizedScene) -> DenseCloud:
    """Return `dense` with a tube over a gap between plant and soil, if `scene` shows one."""
    plant, base = dense.points[foreground.plant], foreground.base
    gap = compute_norms(plant[plant[:, 2] >= find_gap_top(plant, base)] - base).min()
    if not GAP_RANGE[0] < gap < GAP_RANGE[1]:
        return dense
    offsets = CELL_SIZE * (np.arange(CELL_COUNT) - CELL_COUNT / 2)
    heights = np.arange(0, gap + OVERLAP, SLICE_SPACING)
    cells = base + np.stack(np.meshgrid(offsets, offsets, heights, indexing="ij"), axis=-1)
    views = UndistortedViews.from_scene(scene, VIEW_PIXELS, VIEW_COUNT).crop_to_points(
        cells[::8, ::8].reshape(-1, 3), OVERLAP
    )
    mean_colors, deviations = _measure_consistency(cells, dense.points[::3], views)
    scores = _score_cells(mean_colors, deviations)
    tree = KDTree(plant)
    top_distances = tree.query(1, cells[:, :, -1].reshape(-1, 3)).distance.reshape(CELL_COUNT, -1)
    path = find_best_path(
        np.minimum(scores, MAX_SCORE), top_distances <= top_distances.min() + 2 * CELL_SIZE
    )
    if np.median(scores[path]) < MIN_MEDIAN_SCORE:
        return dense

    spacing, radius = float(dense.spacing), _estimate_radius(scores, path)
    levels, angles = (
        np.arange(0, heights[-1], spacing),
        np.arange(0, 2 * np.pi, min(spacing / radius, 1)),
    )
    samples = gaussian_filter1d(
        np.hstack([cells[path], mean_colors[path]]), 1.5, axis=0, mode="nearest"
    )
    samples[:, 2] = cells[path][:, 2]
    axis, colors = np.hsplit(
        np.column_stack([np.interp(levels, heights, column) for column in samples.T]), 2
    )
    normals = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    points = (axis[:, None] + radius * normals).reshape(-1, 3)
    is_missing = tree.query(1, points).distance[:, 0] > spacing
    tube = points, colors.repeat(len(angles), axis=0), np.tile(normals, (len(axis), 1))
    return dense.append_points(*(values[is_missing] for values in tube), is_support=False)


def find_gap_top(plant: np.ndarray, base: np.ndarray) -> float:
    """Return the height above the highest break of `plant` (N, 3) near `base`, or its lowest."""
    heights = np.sort(plant[:, 2])
    is_break = (np.diff(heights) > MIN_BREAK) & (heights[1:] < base[2] + GAP_RANGE[1])
    return float(heights[1:][is_break].max(initial=heights[0]))


def find_best_path(scores: np.ndarray, is_end: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the indices of the path through the slices of `scores` (X, Y, Z) with the best sum.

    It ends in the last slice at a cell of `is_end` (X, Y). Solved by dynamic programming.
    """
    steps = np.indices((2 * MAX_STEP + 1,) * 2).reshape(2, -1).T - MAX_STEP
    penalties, (size_x, size_y, slice_count) = (
        STEP_PENALTY * np.square(steps).sum(axis=1),
        scores.shape,
    )
    totals, choices = scores[..., 0], []
    for level in range(1, slice_count):
        padded = np.pad(totals, MAX_STEP, constant_values=-np.inf)
        candidates = np.array([padded[x : x + size_x, y : y + size_y] for x, y in steps + MAX_STEP])
        candidates -= penalties[:, None, None]
        choices.append(candidates.argmax(axis=0))
        totals = candidates.max(axis=0) + scores[..., level]
    path = [np.array(np.unravel_index(np.where(is_end, totals, -np.inf).argmax(), totals.shape))]
    for choice in reversed(choices):
        path.append(path[-1] + steps[choice[*path[-1]]])
    return *np.transpose(path[::-1]), np.arange(slice_count)


def _measure_consistency(
    cells: np.ndarray, occluders: np.ndarray, views: UndistortedViews
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean RGB and its deviation at `cells` (X, Y, Z, 3), in the views that see each."""
    points, projections = cells.reshape(-1, 3), views.projections

    def sample_view(view: int) -> tuple[np.ndarray, np.ndarray]:
        width, height = views.sizes[view]
        depth_buffer = np.full(
            (height // BLOCK_SIZE + 1, width // BLOCK_SIZE + 1), np.inf, np.float32
        )
        pixels, inside = views.project_points(view, occluders)
        columns, rows = (pixels[inside] / BLOCK_SIZE).astype(int).T
        depth_row = projections[view, 2]
        np.minimum.at(
            depth_buffer,
            (rows, columns),
            (occluders[inside] @ depth_row[:3] + depth_row[3]).astype(np.float32),
        )
        pixels, is_visible = views.project_points(view, points)
        columns, rows = (pixels[is_visible] / BLOCK_SIZE).astype(int).T
        depths = points[is_visible] @ depth_row[:3] + depth_row[3]
        is_visible[is_visible] = (
            cv2.erode(depth_buffer, np.ones((3, 3)))[rows, columns] > depths - OCCLUSION_MARGIN
        )
        colors = remap_image(
            views.read_rgb(view), pixels.astype(np.float32).reshape(len(cells), -1, 2)
        )
        return colors.reshape(-1, 3), is_visible[:, None]

    samples = map_parallel(sample_view, range(len(views)))
    counts = np.maximum(np.sum([is_visible for _, is_visible in samples], axis=0), 1)
    means = sum(colors * is_visible / counts for colors, is_visible in samples)
    deviations = np.sum(
        [(np.abs(colors - means) * is_visible).sum(axis=1) for colors, is_visible in samples],
        axis=0,
    ) / (3 * counts[:, 0])
    deviations[counts[:, 0] < MIN_VIEWS] = np.median(deviations)
    return np.reshape(means, cells.shape), deviations.reshape(cells.shape[:3])


def _score_cells(mean_colors: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return each cell's centre-surround contrast, in standard deviations of its slice."""

    def filter_blobs(volume: np.ndarray) -> np.ndarray:
        return gaussian_filter(volume, CENTER_SIGMA) - gaussian_filter(volume, SURROUND_SIGMA)

    contrast = np.sqrt(np.mean([filter_blobs(mean_colors[..., k]) ** 2 for k in range(3)], axis=0))
    scores = COLOR_WEIGHT * contrast - filter_blobs(deviations)
    scores -= np.median(scores, axis=(0, 1))
    return scores / (1.48 * np.median(np.abs(scores), axis=(0, 1)) + 1e-6)


def _estimate_radius(scores: np.ndarray, path: tuple[np.ndarray, ...]) -> float:
    """Return the radius at half maximum of the mean cross-section of `scores` along `path`."""
    padded, side = np.pad(scores, [(PROFILE_RADIUS,) * 2] * 2 + [(0, 0)]), 2 * PROFILE_RADIUS + 1
    profile = np.mean(
        [padded[x : x + side, y : y + side, z] for x, y, z in zip(*path, strict=True)], axis=0
    )
    squared_radius = np.count_nonzero(profile > profile.max() / 2) / np.pi
    # Smoothing by `CENTER_SIGMA` has widened it by the Gaussian's own half width.
    return CELL_SIZE * float(np.sqrt(max(squared_radius - (1.18 * CENTER_SIGMA[0]) ** 2, 0.25)))
