"""Voxel downsampling, density equalization and k-NN outlier removal."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import Neighbors
from phytomer.geometry.sampling import compute_morton_order, voxelize, voxelize_to_count
from phytomer.geometry.simd_neighbors import find_neighbors

# About eight points per node of the finest graph: more would add time and no detail.
WORKING_POINTS = 20_000
NEIGHBOR_COUNT = 8
# In median k-NN distances: the k-NN distance above which a point is an outlier, and the distance
# from the working cloud above which an input point is one.
OUTLIER_SPACINGS, MARGIN_SPACINGS = 4.5, 2.0
# Many outliers with planar neighbourhoods are a sparsely scanned surface, so the denser parts are
# downsampled to match. The ratio is the smallest PCA eigenvalue over the largest; uniform noise has
# about 0.19.
MIN_SPARSE_FRACTION, MIN_SPARSE_POINTS, MAX_SURFACE_VARIANCE_RATIO, MAX_EQUALIZATIONS = (
    0.02,
    100,
    0.12,
    2,
)


class WorkingCloud(NamedTuple):
    """Downsampled `points` (N, 3) in Morton order, and their k nearest `neighbors`.

    An input point farther than `outlier_distance` from all of `points` is an outlier.
    """

    points: np.ndarray
    neighbors: Neighbors
    outlier_distance: float


def build_working_cloud(points: np.ndarray) -> WorkingCloud:
    """Downsample `points` (N, 3) to about `WORKING_POINTS`, equalize density and drop outliers."""
    point_counts = np.ones(len(points), np.int32)
    if len(points) > 1.25 * WORKING_POINTS:
        points, point_counts, _ = voxelize_to_count(points, WORKING_POINTS)
    for remaining_passes in range(MAX_EQUALIZATIONS, -1, -1):
        order = compute_morton_order(points)
        points, point_counts = points.take(order, axis=0), point_counts[order]
        neighbors = find_neighbors(points, NEIGHBOR_COUNT)
        knn_distance = neighbors.distance[:, -1]
        # Weight the median by `point_counts`: each outlier occupies its own voxel.
        distance_order = np.argsort(knn_distance)
        median_distance = float(
            knn_distance[
                distance_order[
                    point_counts[distance_order].cumsum().searchsorted(point_counts.sum() / 2)
                ]
            ]
        )
        is_inlier = knn_distance <= OUTLIER_SPACINGS * median_distance
        if not remaining_passes or not _is_sparse_surface(points, neighbors.index[~is_inlier]):
            break
        points = voxelize(points, float(np.median(knn_distance[~is_inlier])) / 2.5).centroids
        point_counts = np.ones(len(points), np.int32)
    if not is_inlier.all():
        self_index = np.arange(len(points), dtype=np.int32)[:, None]
        index = np.where(is_inlier.take(neighbors.index), neighbors.index, self_index)
        index = (is_inlier.cumsum(dtype=np.int32) - 1).take(index)
        points, index, distance = (
            values.compress(is_inlier, axis=0) for values in (points, index, neighbors.distance)
        )
        neighbors = Neighbors(index, distance)
    return WorkingCloud(points, neighbors, MARGIN_SPACINGS * median_distance)


def _is_sparse_surface(points: np.ndarray, neighborhoods: np.ndarray) -> bool:
    """Return whether the outliers' `neighborhoods` (M, K) are numerous and mostly planar."""
    if len(neighborhoods) < max(MIN_SPARSE_FRACTION * len(points), MIN_SPARSE_POINTS):
        return False
    eigenvalues = compute_local_pca(points, neighborhoods).eigenvalues
    return bool(np.median(eigenvalues[:, 2] / eigenvalues[:, 0]) < MAX_SURFACE_VARIANCE_RATIO)
