"""DGCNN for semantic segmentation (Wang et al. 2019), with rotation-invariant inputs.

On raw coordinates a network must learn each shape in each orientation, which takes far more
training than a CPU allows. Distances and angles in units of the point spacing replace both the
coordinates and the input transform.
"""

import math

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree, select_feature_neighbors
from phytomer.geometry.transforms import compute_norms
from phytomer.networks.layers import GraphLevel, GraphNetwork
from phytomer.networks.operations import EDGE_FEATURE_COUNT, Tensor

NEIGHBOR_COUNT, WIDTH = 12, 48
# The neighbourhood sizes of the local PCA features: from a tube's section to a part of a silique.
PCA_SIZES = (7, 18, 48)
# Each EdgeConv links the points that are nearest in feature space among this many nearest in space.
# A search of the whole cloud would link similar points of unrelated organs, which adds no context.
CANDIDATE_COUNTS = (12, 12, 36, 72, 36, 12)


class DGCNN(GraphNetwork):
    """Residual EdgeConv layers on dynamic graphs, a global feature and a per-point head."""

    def __call__(self, points: np.ndarray) -> Tensor:
        """Return stem and silique logits (N, 2) for the evenly spaced `points` (N, 3)."""
        ops = self.ops
        nearest = KDTree(points).query(max(CANDIDATE_COUNTS) + 1)
        points = points / (np.median(nearest.distance[:, 1]) + np.float32(1e-9))
        pcas = [compute_local_pca(points, nearest.index[:, :size].copy()) for size in PCA_SIZES]
        deviations = np.sqrt(np.stack([pca.eigenvalues for pca in pcas], axis=1).clip(0)) + 0.05
        offsets = np.stack([pca.centroid - points for pca in pcas], axis=1) / deviations[..., :1]
        covariances = np.stack([pca.covariance for pca in pcas], axis=1)
        covariances /= np.square(deviations[..., :1, None])
        features = np.hstack(
            [1.5 * np.log(deviations).reshape(len(points), -1), 2 * compute_norms(offsets) - 1],
            dtype=np.float32,
        )
        x = self._apply_affine("input", ops.to_tensor(features), WIDTH)
        for layer, candidate_count in enumerate(CANDIDATE_COUNTS):
            neighbors = select_feature_neighbors(
                ops.to_numpy(x), nearest.index[:, 1 : candidate_count + 1].copy(), NEIGHBOR_COUNT
            )
            edge_features = _compute_edge_features(points, covariances, offsets, neighbors)
            level = GraphLevel(neighbors, features, edge_features, neighbors[:0, 0])
            x = self._apply_graph_conv(f"conv{layer}", x, level)
            if layer == len(CANDIDATE_COUNTS) // 2:
                pooled = ops.apply_relu(self._apply_affine("pool", ops.normalize_rms(x), WIDTH))
                x = x + self._apply_linear("pool.residual", pooled.mean(0)[None], WIDTH)
        return self._apply_affine("classes", ops.normalize_rms(x), 2)


@compile_kernel
def _compute_edge_features(
    points: np.ndarray, covariances: np.ndarray, offsets: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Return the features (N, K, F) of the edges to `neighbors` (N, K).

    `covariances` (N, 3, 3, 3) and centroid `offsets` (N, 3, 3) are given for each of `PCA_SIZES`.
    """
    features = np.empty((neighbors.shape[0], neighbors.shape[1], EDGE_FEATURE_COUNT), np.float32)
    for i in range(len(neighbors)):
        for slot in range(neighbors.shape[1]):
            j = neighbors[i, slot]
            x, y = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
            z = points[j, 2] - points[i, 2]
            length = math.sqrt(x * x + y * y + z * z) + 1e-6
            x, y, z = x / length, y / length, z / length
            for size in range(3):
                for side in range(2):
                    n = j if side else i
                    squares = (
                        covariances[n, size, 0, 0] * x * x + covariances[n, size, 1, 1] * y * y
                    )
                    squares += covariances[n, size, 2, 2] * z * z
                    products = (covariances[n, size, 0, 1] * y + covariances[n, size, 0, 2] * z) * x
                    products += covariances[n, size, 1, 2] * y * z
                    features[i, slot, 2 * size + side] = 3 * (squares + 2 * products) - 2
                    if size + side < 3:
                        along = offsets[n, size, 0] * x + offsets[n, size, 1] * y
                        features[i, slot, 6 + 2 * size + side] = 2 * (
                            along + offsets[n, size, 2] * z
                        )
            features[i, slot, 11] = min(2 * math.log(length + 0.1) - 1.5, 4.0)
    return features
