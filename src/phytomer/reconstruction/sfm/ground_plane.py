"""RANSAC detection of the ground plane (the table or the floor) in the sparse points."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.sampling import voxelize
from phytomer.geometry.transforms import (
    compute_cross_product,
    compute_norms,
    compute_principal_axes,
    fit_plane,
    normalize_vectors,
)

# Lengths are in scene units. Points are voxel-downsampled, so that a wide, plain table outweighs a
# small area of richly textured soil.
VOXEL_SIZE, INLIER_DISTANCE, MIN_THICKNESS = 0.025, 0.015, 0.004
MAX_TILT = np.radians(12)
# The ground has this many voxels, is wider than a pot, and has few voxels below it.
MIN_VOXELS, MIN_MINOR_DEVIATION, MAX_FRACTION_BELOW = 20, 0.12, 0.2
MAX_PLANES, RANSAC_TRIALS, MAX_HORIZONTAL_TRIALS = 4, 100_000, 3000


class GroundPlane(NamedTuple):
    """The plane `points @ normal == height`, in scene units."""

    normal: np.ndarray
    height: float
    thickness: float
    """The distance from the plane within which its points lie."""
    is_observed: bool = True


def find_ground_plane(points: np.ndarray) -> GroundPlane | None:
    """Return the highest wide, horizontal plane of `points` (N, 3) with little below it, if any."""
    rng, candidates = np.random.default_rng(0), []
    remaining = centroids = voxelize(points, VOXEL_SIZE).centroids.astype(np.float64)
    for _ in range(MAX_PLANES):
        is_inlier = _find_horizontal_inliers(remaining, rng)
        if is_inlier.sum() < MIN_VOXELS:
            break
        inliers, remaining = remaining[is_inlier], remaining[~is_inlier]
        ground, center = _fit_trimmed_plane(inliers), np.median(inliers, axis=0)
        # Robust statistics, since a few outliers are always level with the soil.
        minor_deviation = (
            np.median(np.abs((inliers - center) @ compute_principal_axes(inliers)[1])) / 0.675
        )
        footprint_radius = np.quantile(compute_norms(inliers[:, :2] - center[:2]), 0.75)
        is_below = centroids @ ground.normal < ground.height - 3 * INLIER_DISTANCE
        is_below &= compute_norms(centroids[:, :2] - center[:2]) < footprint_radius
        if minor_deviation > MIN_MINOR_DEVIATION and is_below.sum() < MAX_FRACTION_BELOW * len(
            inliers
        ):
            candidates.append(ground)
    return max(candidates, key=lambda ground: ground.height, default=None)


def fit_marker_plane(marker_corners: np.ndarray, points: np.ndarray) -> GroundPlane | None:
    """Return the plane of `marker_corners` (M, 3) if it is horizontal with few `points` below."""
    ground = _fit_trimmed_plane(marker_corners)
    is_below = points @ ground.normal < ground.height - INLIER_DISTANCE
    is_ground = ground.normal[2] > np.cos(
        MAX_TILT
    ) and is_below.sum() < MAX_FRACTION_BELOW / 4 * len(points)
    return ground if is_ground else None


def _fit_trimmed_plane(points: np.ndarray) -> GroundPlane:
    """Fit a plane to `points` (N, 3) by trimmed least squares, rejecting the farthest third."""
    inliers = points
    for _ in range(3):
        _, normal = fit_plane(inliers)
        normal = normal * (1 if normal[2] > 0 else -1)
        height = float(np.median(inliers @ normal))
        residuals = np.abs(points @ normal - height)
        inliers = points[residuals <= np.quantile(residuals, 2 / 3)]
    return GroundPlane(normal, height, max(4 * float(np.median(residuals)), MIN_THICKNESS))


def _find_horizontal_inliers(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the inlier mask of the best horizontal RANSAC plane of `points` (N, 3).

    Points just above and below a plane lower its score, which rejects slices of a canopy.
    """
    best_inliers, best_score = np.zeros(len(points), np.bool_), 0.0
    if len(points) >= MIN_VOXELS:
        a, b, c = points[rng.integers(len(points), size=(3, RANSAC_TRIALS))]
        normals = normalize_vectors(compute_cross_product(b - a, c - a))
        horizontal = np.flatnonzero(np.abs(normals[:, 2]) > np.cos(MAX_TILT))[
            :MAX_HORIZONTAL_TRIALS
        ]
        for normal, origin in zip(normals[horizontal], a[horizontal], strict=True):
            residuals = np.abs(points @ normal - origin @ normal) / INLIER_DISTANCE
            score = np.count_nonzero(residuals < 1) - np.count_nonzero(np.abs(residuals - 3) < 1)
            if score > best_score:
                best_inliers, best_score = residuals < 1, float(score)
    return best_inliers
