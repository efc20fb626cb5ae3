"""Completion of a pot's wall from its occluding contours, where it is too plain for stereo.

The wall is taken to be the rim's outline, scaled by a factor that depends on the height. The right
factor puts the wall's left and right limit on an image edge in all views.
"""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from phytomer.geometry.clusters import group_indices
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.mvs.postprocessing import MIN_POINTS, DenseCloud
from phytomer.reconstruction.parallel import imap_parallel, map_parallel
from phytomer.reconstruction.scene.foreground_filter import find_large_patches
from phytomer.reconstruction.scene.stem_tracing import find_best_path
from phytomer.reconstruction.sfm.normalization import NormalizedScene
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

UP = np.array([0.0, 0, 1])
# Lengths are in radii of the rim. Its outline has this quantile of each sector's radii.
SECTOR_COUNT, OUTLINE_QUANTILE, RIM_DEPTH = 72, 0.9, 0.25
MAX_RELIEF = 0.2  # Of the soil and the rim, above the higher of their levels.
MIN_SQUARENESS = 0.035  # The fourth harmonic of a square outline is 0.07 of the mean radius.
MIN_WALL_HEIGHT, LEVEL_SPACING, POINT_SPACING = 0.5, 0.05, 0.025
SCALE_STEP, CLEAR_STEPS = 0.01, (4, 7, 10)
SCALES = np.arange(0.45, 1.2, SCALE_STEP)
LEANS = 0.03 * (np.indices((13, 13)).reshape(2, -1).T - 6)  # Offsets of the bottom from the rim.
VIEW_COUNT, VIEW_PIXELS, EDGE_OFFSET = 20, 300_000, 0.025
# An edge counts as full at this many grey levels, so that a dark wall before a shadow outweighs a
# few leaves. The contour must exceed the edges `CLEAR_STEPS` outside it by `MIN_EDGE_EXCESS`.
FULL_EDGE, MIN_EDGE_EXCESS, PATH_WEIGHT = 20, 0.15, 4
# A stereo point within this distance is on the wall, and one farther away is a mismatch.
WALL_TOLERANCE = 0.07
MIN_FACING_COSINE = 0.5  # A view shows the part of the wall that faces it to within 60 degrees.


def complete_pot_wall(pot: DenseCloud, base: np.ndarray, scene: NormalizedScene) -> DenseCloud:
    """Return `pot` with the holes in its wall filled, and the mismatches round it removed.

    `base` (3,) is on the soil. All of this needs the whole rim, and the wall also needs its
    contours in `scene`.
    """
    if len(pot.points) < MIN_POINTS or (rim := _fit_rim(pot.points)) is None:
        return pot
    center, outline = rim
    radius = float(np.median(compute_norms(outline)))
    # Stereo spreads the soil up the stem, and over a plain background behind the rim.
    pot = pot.select_rows(pot.points[:, 2] < max(center[2], base[2]) + MAX_RELIEF * radius)
    support = pot.points
    bottom = scene.ground.height if scene.ground.is_observed else support[:, 2].min()
    depths = np.arange(RIM_DEPTH * radius, center[2] - bottom, LEVEL_SPACING * radius)
    if len(depths) * LEVEL_SPACING < MIN_WALL_HEIGHT:
        return pot
    views = UndistortedViews.from_scene(scene, VIEW_PIXELS, VIEW_COUNT)
    images, axis = map_parallel(views.read_rgb, range(len(views))), center - np.outer(depths, UP)
    measured = map_parallel(
        lambda view: _measure_edges(views, view, images[view], axis, outline), range(len(views))
    )
    edges, directions = map(np.concatenate, zip(*measured, strict=True))
    if (fit := fit_wall(edges, directions)) is None:
        return pot

    scales, lean = fit
    levels = np.arange(0, depths[-1], POINT_SPACING * radius)
    steps = np.arange(0, SECTOR_COUNT, POINT_SPACING * SECTOR_COUNT / (2 * np.pi))
    ring = np.column_stack(
        [np.interp(steps, range(SECTOR_COUNT), part, period=SECTOR_COUNT) for part in outline.T]
    )
    level_scales = np.interp(levels, np.append(0, depths), np.append(1, scales))
    wall = center + level_scales[:, None, None] * ring
    shifts = np.interp(levels, depths[[0, -1]], (0, radius))
    offsets = np.outer(shifts, np.append(lean, 0)) - np.outer(levels, UP)
    wall = (wall + offsets[:, None]).reshape(-1, 3)
    normals = np.tile(normalize_vectors(ring), (len(levels), 1))
    is_low = support[:, 2] < min(center[2] - depths[0], base[2] - RIM_DEPTH * radius)
    is_outside = _is_beyond_outline(support - center, outline)
    distances = KDTree(wall).query(1, support).distance[:, 0]
    is_mismatch = (is_low | is_outside) & (distances > WALL_TOLERANCE * radius)
    gaps = KDTree(support[~is_mismatch]).query(1, wall).distance[:, 0]
    wall, normals = (values[gaps > POINT_SPACING * radius] for values in (wall, normals))
    colors = _sample_colors(views, images, wall, normals, is_green(pot.colors).mean() > 0.5)
    is_seen = np.isfinite(colors[:, 0])
    pot = pot.select_rows(~is_mismatch).append_points(
        wall[is_seen], colors[is_seen], normals[is_seen], is_support=True
    )
    return pot.select_rows(find_large_patches(pot.points))


def fit_wall(edges: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the wall's (L,) scales and its bottom's (2,) offset, or None if it has no contour.

    `edges` (K, len(SCALES), L) is the edge strength in K profiles, and NaN out of the image. The
    profiles run outward along the horizontal unit `directions` (K, 2).
    """
    profile_count, scale_count, level_count = edges.shape
    # The contour is the outermost edge: soil and rim give others within it.
    beyond = np.minimum(np.add.outer(range(scale_count), CLEAR_STEPS), scale_count - 1)
    contrasts = np.nan_to_num(edges - edges[:, beyond].mean(axis=2))
    counts = np.maximum(np.isfinite(edges).sum(axis=0), profile_count / 2)

    def compute_scores(lean: np.ndarray) -> np.ndarray:
        shifts = np.outer(directions @ lean, np.linspace(0, 1, level_count)) / SCALE_STEP
        rows = np.arange(scale_count)[:, None] + shifts.round().astype(int)[:, None]
        return np.take_along_axis(contrasts, rows.clip(0, scale_count - 1), 1).sum(axis=0) / counts

    totals = imap_parallel(lambda lean: compute_scores(lean).max(axis=0).sum(), LEANS)
    lean = LEANS[np.argmax(list(totals))]
    scores = compute_scores(lean)
    rows, _, levels = find_best_path(PATH_WEIGHT * scores[:, None], np.ones((scale_count, 1), bool))
    if np.median(scores[rows, levels]) < MIN_EDGE_EXCESS:
        return None
    return gaussian_filter1d(SCALES[rows], 1, mode="nearest"), lean


def _fit_rim(support: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (3,) centre of the rim of `support` (N, 3), and its outline about that centre.

    The outline is (`SECTOR_COUNT`, 3) and level. None if a sector has no points.
    """
    low, high = np.quantile(support, (0.01, 0.99), axis=0)
    points = support[support[:, 2] > high[2] - RIM_DEPTH * (high - low)[:2].mean()]
    center, angles = (low + high)[:2] / 2, np.linspace(0, 2 * np.pi, SECTOR_COUNT, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    for _ in range(3):
        x, y = (points[:, :2] - center).T
        sectors = _index_sectors(x, y)
        if len(np.unique(sectors)) < SECTOR_COUNT:
            return None
        sector_radii = [
            np.quantile(np.hypot(x[i], y[i]), OUTLINE_QUANTILE) for i in group_indices(sectors)
        ]
        # Stereo's fringe makes the outline ragged, so only the harmonics of a square are kept.
        harmonics = np.fft.rfft(median_filter(sector_radii, 9, mode="wrap"))
        center = center + 2 / SECTOR_COUNT * np.array([harmonics[1].real, -harmonics[1].imag])
    is_square = abs(harmonics[4]) > MIN_SQUARENESS * abs(harmonics[0])
    harmonics[1:] *= is_square & np.isin(np.arange(1, len(harmonics)), (4, 8))
    radii = np.fft.irfft(harmonics)
    outline = radii[:, None] * directions
    is_outer = np.hypot(x, y) > 0.9 * radii[sectors]
    return np.append(center, np.quantile(points[is_outer, 2], 0.75)), outline


def _index_sectors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (np.arctan2(y, x) * SECTOR_COUNT / (2 * np.pi)).round().astype(int) % SECTOR_COUNT


def _is_beyond_outline(offsets: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Test which `offsets` (N, 3) from the rim's centre are, from above, outside its `outline`."""
    x, y, _ = offsets.T
    return np.hypot(x, y) > compute_norms(outline)[_index_sectors(x, y)]


def _measure_edges(
    views: UndistortedViews, view: int, rgb: np.ndarray, axis: np.ndarray, outline: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, len(SCALES), L) edge strength in `rgb` at the limits of each scaled `outline`.

    `axis` (L, 3) holds the centre of each level. Also returns the (2, 2) directions of the limits.
    """
    forward = (axis[0] - views.centers[view]) * (1, 1, 0)
    rays = forward + SCALES[:, None, None] * outline
    bearings = np.cross(forward, rays)[..., 2] / (rays @ forward)
    limits = outline[[bearings.argmin(axis=1), bearings.argmax(axis=1)]]
    smoothed = cv2.blur(rgb, (3, 3))
    inner, outer = (
        _sample_image(
            views, view, smoothed, ((SCALES + offset)[:, None] * limits)[:, :, None] + axis
        )
        for offset in (-EDGE_OFFSET, EDGE_OFFSET)
    )
    edges = np.tanh(np.abs(inner - outer).max(axis=-1) / FULL_EDGE)
    return edges, normalize_vectors(limits.mean(axis=1))[:, :2]


def _sample_colors(
    views: UndistortedViews,
    images: list[np.ndarray],
    points: np.ndarray,
    normals: np.ndarray,
    is_pot_green: bool,
) -> np.ndarray:
    """Return the median RGB of `points` (N, 3) in the `images` that face them; NaN if none does."""
    samples = np.array([_sample_image(views, view, rgb, points) for view, rgb in enumerate(images)])
    directions = normalize_vectors((views.centers[:, None] - points) * (1, 1, 0))
    samples[(directions * normals).sum(axis=2) < MIN_FACING_COSINE] = np.nan
    is_seen = np.isfinite(samples[..., 0]).any(axis=0)
    if not is_pot_green:
        samples[is_green(samples)] = np.nan  # A leaf that hangs before the wall.
    colors = np.ma.median(np.ma.masked_invalid(samples), axis=0)
    colors = np.ma.where(np.ma.getmaskarray(colors), np.ma.median(colors, axis=0), colors)
    return np.where(is_seen[:, None], colors.filled(np.nan), np.nan)


def _sample_image(
    views: UndistortedViews, view: int, rgb: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return the (..., 3) colours of `points` (..., 3) in `rgb`; NaN out of the image."""
    pixels, is_inside = views.project_points(view, points.reshape(-1, 3))
    colors = np.full((len(pixels), 3), np.nan)
    columns, rows = pixels[is_inside].round().astype(int).T
    colors[is_inside] = rgb[rows, columns]
    return colors.reshape(points.shape)
