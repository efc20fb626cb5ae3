"""Connected components of a dense cloud."""

import numpy as np

from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize

# Voxels are adjacent if their centroids are within this many voxel sizes, and among the nearest.
ADJACENCY_DISTANCE, NEIGHBOR_COUNT = 1.8, 12


def label_components(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the (N,) connected component of each of `points`, on voxels of `voxel_size`."""
    voxels = voxelize(points, voxel_size)
    neighbors = KDTree(voxels.centroids).query(min(NEIGHBOR_COUNT, len(voxels.counts)))
    sources, slot = np.nonzero(neighbors.distance < ADJACENCY_DISTANCE * voxel_size)
    edges = np.column_stack([sources, neighbors.index[sources, slot]])
    return label_connected_components(len(voxels.counts), edges)[voxels.voxel_index]


def compute_bounds(points: np.ndarray, component: np.ndarray) -> np.ndarray:
    """Return the (2, C, 3) minimum and maximum corner of each `component` of `points`."""
    order = np.argsort(component, kind="stable")
    starts = np.unique(component[order], return_index=True)[1]
    return np.array([bound.reduceat(points[order], starts) for bound in (np.minimum, np.maximum)])
