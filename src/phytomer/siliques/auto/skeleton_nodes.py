"""Skeleton nodes: Poisson-disk samples of the contracted cloud, with tangents and features."""

import math
from typing import NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import sample_poisson_disk, voxelize
from phytomer.geometry.simd_neighbors import find_neighbors
from phytomer.networks.operations import Operations
from phytomer.siliques.auto.contraction import OUTLIER, PLANAR, ContractedCloud

# In voxel sizes. The axes of two touching siliques are nearly 2 apart and must not share nodes.
NODE_SPACING, POOLING_VOXEL_SIZE = 1.25, 0.6
NEIGHBOR_COUNT = 14
# A node's tangent is fitted to the contracted voxels within about this distance.
TANGENT_RADIUS = 1.8
RADIUS_FEATURE_INDEX, NODE_FEATURE_COUNT = 0, 9
# That feature is the radius in voxels times the gain, less the offset.
RADIUS_GAIN, RADIUS_OFFSET = 3, 1.8


class SkeletonNodes(NamedTuple):
    """Node `points` (N, 3), unit `tangents` (N, 3) of arbitrary sign, and `features` (N, F)."""

    points: np.ndarray
    tangents: np.ndarray
    features: np.ndarray


def sample_skeleton_nodes(contracted: ContractedCloud) -> tuple[SkeletonNodes, np.ndarray]:
    """Return the skeleton nodes of `contracted`, and each voxel's node (-1 for an outlier)."""
    probabilities = Operations().apply_softmax(contracted.output.class_logits)
    is_inlier = probabilities[:, OUTLIER] < 0.5
    if np.count_nonzero(is_inlier) <= NEIGHBOR_COUNT:
        is_inlier[:] = True
    offsets, point_counts = (
        contracted.output.offsets[is_inlier],
        contracted.voxels.counts[is_inlier],
    )
    axis_points = contracted.voxels.centroids[is_inlier] + offsets
    pooled = voxelize(axis_points, POOLING_VOXEL_SIZE)
    neighbors = find_neighbors(pooled.centroids, NEIGHBOR_COUNT)
    density = (
        pooled.counts[neighbors.index] * np.exp(-np.square(neighbors.distance / POOLING_VOXEL_SIZE))
    ).sum(1)
    seeds = sample_poisson_disk(
        neighbors.index, neighbors.distance, NODE_SPACING, np.argsort(-density, kind="stable")
    )
    node_index = KDTree(pooled.centroids[seeds]).query_nearest_index(pooled.centroids)[
        pooled.voxel_index
    ]
    typical_count = np.square(point_counts, dtype=np.float64).sum() / point_counts.sum()
    weights = (point_counts / typical_count).astype(np.float32)
    centers, features, offset_scatter = _aggregate_voxels(
        len(seeds), node_index, axis_points, offsets, weights, probabilities[is_inlier]
    )
    tangents = _estimate_tangents(
        centers, offset_scatter, pooled.centroids, pooled.counts, neighbors.index[seeds]
    )
    voxel_nodes = np.full(len(is_inlier), -1, np.int32)
    voxel_nodes[is_inlier] = node_index
    return SkeletonNodes(centers, tangents, features), voxel_nodes


@compile_kernel
def _aggregate_voxels(
    node_count: int,
    node_index: np.ndarray,
    axis_points: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's centre, features and offset scatter matrix, pooled over its voxels."""
    centers, offset_sums = (
        np.zeros((node_count, 3), np.float32),
        np.zeros((node_count, 3), np.float32),
    )
    scatter, sums = np.zeros((node_count, 3, 3), np.float32), np.zeros((node_count, 7), np.float32)
    for voxel in range(len(node_index)):
        node, w = node_index[voxel], weights[voxel]
        squared_length = offsets[voxel, 0] ** 2 + offsets[voxel, 1] ** 2 + offsets[voxel, 2] ** 2
        sums[node, 0] += w
        sums[node, 1] += 1
        sums[node, 2] += w * math.sqrt(squared_length)
        sums[node, 3] += w * squared_length
        sums[node, 4] += w * probabilities[voxel, PLANAR]
        sums[node, 5] += w * probabilities[voxel, OUTLIER]
        for a in range(3):
            centers[node, a] += w * axis_points[voxel, a]
            offset_sums[node, a] += w * offsets[voxel, a]
            for other in range(3):
                scatter[node, a, other] += w * offsets[voxel, a] * offsets[voxel, other]
    for node in range(node_count):
        for a in range(3):
            centers[node, a] /= sums[node, 0]
    for voxel in range(len(node_index)):
        for a in range(3):
            sums[node_index[voxel], 6] += (
                weights[voxel] * (axis_points[voxel, a] - centers[node_index[voxel], a]) ** 2
            )
    features = np.empty((node_count, NODE_FEATURE_COUNT), np.float32)
    for node in range(node_count):
        total_weight = sums[node, 0]
        radius = sums[node, 2] / total_weight
        features[node, RADIUS_FEATURE_INDEX] = min(radius, 2.5) * RADIUS_GAIN - RADIUS_OFFSET
        features[node, 1] = math.log(radius + 0.05) + 0.7
        features[node, 2] = math.log(total_weight + 0.05) - 1.2
        features[node, 3] = math.log(sums[node, 1]) - 1.7
        features[node, 4] = 6 * math.sqrt(max(sums[node, 3] / total_weight - radius**2, 0.0)) - 1
        resultant_length = math.sqrt(
            offset_sums[node, 0] ** 2 + offset_sums[node, 1] ** 2 + offset_sums[node, 2] ** 2
        )
        features[node, 5] = 3 * resultant_length / (sums[node, 2] + 1e-6) - 1
        features[node, 6] = 2 * sums[node, 4] / total_weight - 0.5
        features[node, 7] = 6 * sums[node, 5] / total_weight
        features[node, 8] = 5 * math.sqrt(sums[node, 6] / total_weight) - 2.5
        for a in range(3):
            for other in range(3):
                scatter[node, a, other] /= sums[node, 3] + 0.3 * total_weight
    return centers, features, scatter


@compile_kernel
def _estimate_tangents(
    centers: np.ndarray,
    offset_scatter: np.ndarray,
    points: np.ndarray,
    point_counts: np.ndarray,
    neighbors: np.ndarray,
) -> np.ndarray:
    """Return unit tangents (N, 3) along the nearby `points` and normal to `offset_scatter`."""
    tangents = np.empty((len(centers), 3), np.float32)
    matrix, squared = np.empty((3, 3)), np.empty((3, 3))
    for node in range(len(centers)):
        matrix[:], total = 0, 1e-9
        for j in neighbors[node]:
            squared_distance = 0.0
            for a in range(3):
                squared_distance += (points[j, a] - centers[node, a]) ** 2
            weight = point_counts[j] * math.exp(-squared_distance / TANGENT_RADIUS**2)
            total += weight * squared_distance
            for a in range(3):
                for c in range(3):
                    matrix[a, c] += (
                        weight
                        * (points[j, a] - centers[node, a])
                        * (points[j, c] - centers[node, c])
                    )
        for a in range(3):
            for c in range(3):
                matrix[a, c] = (
                    matrix[a, c] / total - offset_scatter[node, a, c] + (1.0 if a == c else 0.0)
                )
        # Repeated squaring leaves only the dominant eigenvector, in every column.
        for _ in range(6):
            for a in range(3):
                for c in range(3):
                    squared[a, c] = (
                        matrix[a, 0] * matrix[0, c]
                        + matrix[a, 1] * matrix[1, c]
                        + matrix[a, 2] * matrix[2, c]
                    )
            trace = squared[0, 0] + squared[1, 1] + squared[2, 2]
            for a in range(3):
                for c in range(3):
                    matrix[a, c] = squared[a, c] / trace
        column = (
            0
            if matrix[0, 0] >= max(matrix[1, 1], matrix[2, 2])
            else 1
            if matrix[1, 1] >= matrix[2, 2]
            else 2
        )
        length = math.sqrt(matrix[0, column] ** 2 + matrix[1, column] ** 2 + matrix[2, column] ** 2)
        for a in range(3):
            tangents[node, a] = matrix[a, column] / length
    return tangents
