"""The k-nearest-neighbour graph of a downsampled cloud, with normals and outlier tests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytomer.geometry.jit import run_in_blocks
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.simd_neighbors import find_neighbors
from phytomer.geometry.transforms import compute_norms

NEIGHBOR_COUNT = 12
# An outlier's k-NN distance exceeds this multiple of the median. Unlike sparse ground, it also has
# a plane residual or a centroid offset above these fractions of that distance.
OUTLIER_DISTANCE_RATIO, OUTLIER_ROUGHNESS, OUTLIER_CENTROID_OFFSET = 2.5, 0.15, 0.55
# An isolated node's `isolation_distance` exceeds this multiple of the median.
ISOLATION_RATIO = 3.0


@dataclass(frozen=True)
class KNNGraph:
    """Arrays with a row per node. `neighbors` (N, k) excludes the node itself."""

    points: np.ndarray
    neighbors: np.ndarray
    normals: np.ndarray
    knn_distance: np.ndarray
    """The distance to the k-th neighbour."""
    isolation_distance: np.ndarray
    """The distance to the third neighbour, which is small even on a thin, sparse stem."""
    off_surface: np.ndarray
    """Whether the node is off the local plane of its neighbours, or far from their centroid."""

    @cached_property
    def tree(self) -> KDTree:
        """The k-d tree over `points`."""
        return KDTree(self.points)

    @cached_property
    def spacing(self) -> float:
        """The median node spacing, as the pitch of a square grid of equal density."""
        return float(np.median(self.knn_distance) * np.sqrt(np.pi / NEIGHBOR_COUNT))

    @property
    def outliers(self) -> np.ndarray:
        """The mask of sparse nodes that lie on no surface: dust, insects and scanner noise."""
        return self.off_surface & (
            self.knn_distance > OUTLIER_DISTANCE_RATIO * np.median(self.knn_distance)
        )

    def find_isolated_nodes(self, min_distance: float = 0) -> np.ndarray:
        """Mask the nodes whose `isolation_distance` exceeds two bounds.

        They are `min_distance`, and `ISOLATION_RATIO` times the median over all nodes.
        """
        return self.isolation_distance > max(
            ISOLATION_RATIO * float(np.median(self.isolation_distance)), min_distance
        )


def build_knn_graph(points: np.ndarray) -> KNNGraph:
    """Build the k-NN graph of float32 `points` (N, 3), with normals from local PCA."""
    index, distance = find_neighbors(points, NEIGHBOR_COUNT + 1)
    normals, off_surface = np.empty((len(index), 3), np.float32), np.empty(len(index), np.bool_)
    knn_distance, isolation_distance = distance[:, -1].copy(), distance[:, :4][:, -1].copy()

    def fit_planes(rows: slice) -> None:
        pca = compute_local_pca(points, index[rows])
        offsets = points.take(index[rows, 0], axis=0) - pca.centroid
        plane_distance = np.einsum("ij,ij->i", offsets, pca.normal)
        residual = np.sqrt(pca.eigenvalues[:, 2] + plane_distance**2)
        normals[rows] = pca.normal
        off_surface[rows] = (residual > OUTLIER_ROUGHNESS * knn_distance[rows]) | (
            compute_norms(offsets) > OUTLIER_CENTROID_OFFSET * knn_distance[rows]
        )

    run_in_blocks(fit_planes, len(index))
    neighbors = index[:, 1:].copy()
    return KNNGraph(points, neighbors, normals, knn_distance, isolation_distance, off_surface)
