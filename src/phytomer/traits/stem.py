"""Stem model: base, up axis, robustly fitted axis curve and cross-section."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import evaluate_curve, fit_curve, resample_by_arc_length
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_principal_axes, normalize_vectors
from phytomer.traits.diameter import Diameters, measure_diameters

VERTEX_COUNT = 33
# The axis's smoothing bandwidth is this fraction of its length, and at least this many radii.
SMOOTHING, SMOOTHING_RADII = 0.07, 2.5
RADIUS_SMOOTHING = 0.25
# The diameter is measured between these fractions of the stem's length: above the soil and the
# brace roots, below the ear and the whorl.
DIAMETER_INTERVAL = (0.05, 0.35)
# The top is irregular, so it is extrapolated from height quantiles this fraction apart.
TOP_FRACTION = 0.06


class StemModel(NamedTuple):
    """A fitted stem.

    `axis` (V, 3) is evenly spaced from base to top, and `up_axis` (3,) is its direction. `radii`
    (V,) are approximate, but unlike `diameters` always available.
    """

    axis: np.ndarray
    up_axis: np.ndarray
    radii: np.ndarray
    diameters: Diameters | None


def find_collars(stem_points: np.ndarray, leaves: list[np.ndarray]) -> list[np.ndarray]:
    """Return the point (3,) of each of `leaves` that is nearest to `stem_points` (N, 3)."""
    tree = KDTree(stem_points)
    return [leaf[tree.query(1, leaf).distance.argmin()] for leaf in leaves]


def estimate_up_axis(stem_points: np.ndarray, leaves: list[np.ndarray]) -> np.ndarray:
    """Estimate the unit up vector (3,) from `stem_points` (N, 3) and the points of `leaves`.

    Leaves point upward at their collars, and attach to the upper part of the stem.
    """
    axis = compute_principal_axes(stem_points)[0]
    if not leaves:
        return axis
    collars, basal_directions = find_collars(stem_points, leaves), []
    for collar, leaf in zip(collars, leaves, strict=True):
        distances = np.linalg.norm(leaf - collar, axis=1)
        basal_directions.append(
            normalize_vectors(leaf[distances <= np.quantile(distances, 0.2)].mean(axis=0) - collar)
        )
    collar_offset = (np.mean(collars, axis=0) - stem_points.mean(axis=0)) / np.ptp(
        stem_points @ axis
    )
    return normalize_vectors(np.mean(basal_directions, axis=0) + 3 * collar_offset)


def estimate_stem_pose(
    stem_points: np.ndarray, initial_up: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the base (3,) of `stem_points` (N, 3), and the direction (3,) to their centroid.

    The approximate up vector `initial_up` (3,) determines which end is the base.
    """
    axis = compute_principal_axes(stem_points)[0]
    up_axis = (
        initial_up if _is_branched(stem_points) else axis * (1 if axis @ initial_up >= 0 else -1)
    )
    for _ in range(2):
        heights = stem_points @ up_axis
        base = stem_points[heights <= heights.min() + 0.03 * np.ptp(heights)].mean(axis=0)
        up_axis = normalize_vectors(stem_points.mean(axis=0) - base)
    return base, up_axis


def fit_stem(points: np.ndarray, initial_up: np.ndarray) -> StemModel:
    """Fit the axis to the stem's `points` (N, 3), downweighting outliers, then the cross-section.

    The approximate up vector `initial_up` (3,) determines which end is the base.
    """
    base, up_axis = estimate_stem_pose(points, initial_up)
    weights, radius = np.ones(len(points)), 0.0
    for _ in range(4):
        heights = points @ up_axis
        inlier_heights = heights[weights > 0.1]
        lower_quantile, upper_quantile, max_height = np.quantile(
            inlier_heights, [1 - 2 * TOP_FRACTION, 1 - TOP_FRACTION, 1]
        )
        length = (min(2 * upper_quantile - lower_quantile, max_height) - inlier_heights.min()) or 1
        arc_parameters = (heights - inlier_heights.min()) / length
        smoothing = np.clip(SMOOTHING_RADII * radius / length, SMOOTHING, 1)
        axis = fit_curve(arc_parameters, points, VERTEX_COUNT, smoothing, weights)
        distances = np.linalg.norm(points - evaluate_curve(axis, arc_parameters), axis=1)
        radius = float(np.median(distances)) + 1e-9
        weights = 1 / (1 + (distances / (2.2 * radius)) ** 6)
        up_axis = normalize_vectors(np.linspace(-1, 1, VERTEX_COUNT) @ axis)
    # The fitted curve runs between the branches, so anchor it at the base.
    if _is_branched(points):
        axis += (base - axis[0]) * np.linspace(1, 0, VERTEX_COUNT)[:, None] ** 2
    in_diameter_interval = (
        (arc_parameters > DIAMETER_INTERVAL[0])
        & (arc_parameters < DIAMETER_INTERVAL[1])
        & (weights > 0.1)
    )
    diameters = measure_diameters(
        points[in_diameter_interval], evaluate_curve(axis, np.array(DIAMETER_INTERVAL))
    )
    radii = fit_curve(
        arc_parameters, np.minimum(distances, 1.5 * radius)[:, None], VERTEX_COUNT, RADIUS_SMOOTHING
    )
    return StemModel(resample_by_arc_length(axis), up_axis, radii[:, 0].clip(radius / 4), diameters)


def _is_branched(stem_points: np.ndarray) -> bool:
    """Return whether the second principal extent is at least half the first."""
    length, width = (np.ptp(stem_points @ axis) for axis in compute_principal_axes(stem_points)[:2])
    return bool(width >= length / 2)
