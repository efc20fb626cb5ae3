"""Pass-through filtering and statistical outlier removal, as masks."""

import numpy as np

from phytomer.geometry.neighbors import KDTree


def is_inside_box(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the mask of `points` (N, 3) in the axis-aligned box from `low` to `high`."""
    return np.all((points >= low) & (points <= high), axis=1)


def find_statistical_inliers(points: np.ndarray, k: int, std_ratio: float) -> np.ndarray:
    """Return the inlier mask of `points` (N, 3) under statistical outlier removal.

    An inlier's mean distance to its `k` nearest neighbours is at most `std_ratio` standard
    deviations above the mean of the cloud.
    """
    chunks = KDTree(points).iterate_neighbors(k + 1)
    mean_distance = np.concatenate([chunk.distance[:, 1:].mean(axis=1) for chunk in chunks])
    return mean_distance <= mean_distance.mean() + std_ratio * mean_distance.std()
