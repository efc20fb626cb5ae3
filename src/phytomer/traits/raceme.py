"""The direction of growth of a plant in pod."""

import numpy as np

from phytomer.geometry.clusters import group_indices
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.silique import SiliqueModel

AXIS_POINT_COUNT, AXIS_CANDIDATE_COUNT, RADIAL_BIN_COUNT = 4000, 300, 20
# In radians, seen from the base: how far a main stem may deviate from its axis, and from the
# plant's centroid.
AXIS_ANGLE_TOLERANCE, CENTROID_ANGLE_TOLERANCE = 0.1, 1.0


def estimate_raceme_direction(stem_points: np.ndarray, siliques: list[SiliqueModel]) -> np.ndarray:
    """Estimate the up vector (3,): `siliques` point upward, above most of `stem_points` (N, 3)."""
    endpoints = np.array([silique.axis[[0, -1]] for silique in siliques])
    distances = KDTree(stem_points).query(1, endpoints.reshape(-1, 3)).distance.reshape(-1, 2)
    chords = normalize_vectors(endpoints[:, 1] - endpoints[:, 0])
    tip_directions = chords * np.sign(np.diff(distances))
    centroid_offset = endpoints.mean(axis=(0, 1)) - stem_points.mean(axis=0)
    return normalize_vectors(
        tip_directions.mean(axis=0) + 3 * centroid_offset / np.ptp(stem_points, axis=0).max()
    )


def estimate_main_axis(stem_points: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return the main stem's direction (3,): the ray from `base` best supported at all distances.

    The centroid of `stem_points` (N, 3) is no substitute: branches on one side displace it.
    """
    offsets = stem_points[:: len(stem_points) // AXIS_POINT_COUNT + 1] - base
    rays, distances = normalize_vectors(offsets), compute_norms(offsets)
    radial_bins = group_indices(
        (distances / (distances.max() + 1e-12) * RADIAL_BIN_COUNT).astype(np.int32) - 1
    )
    radial_bins = [rays[indices] for indices in radial_bins if len(indices)]
    if not radial_bins:
        return normalize_vectors(offsets.sum(axis=0) + 1e-12)
    candidates = rays[:: len(rays) // AXIS_CANDIDATE_COUNT + 1]
    nearest_rays = np.array(
        [bin_rays[(candidates @ bin_rays.T).argmax(axis=1)] for bin_rays in radial_bins]
    )
    support = np.exp(-np.square(compute_norms(nearest_rays - candidates) / AXIS_ANGLE_TOLERANCE))
    centrality = np.exp(
        -np.square(
            compute_norms(candidates - normalize_vectors(offsets.mean(axis=0)))
            / CENTROID_ANGLE_TOLERANCE
        )
    )
    best_index = (support.sum(axis=0) * centrality).argmax()
    return normalize_vectors(
        (np.arange(1, len(radial_bins) + 1) * (support[:, best_index] + 1e-9))
        @ nearest_rays[:, best_index]
    )
