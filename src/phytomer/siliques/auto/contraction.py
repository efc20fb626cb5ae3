"""Learned point cloud contraction: a network moves each voxel of a tube onto its axis.

Lengths are in voxel sizes, each about a silique's radius. The input features are rotation
invariant, and the offsets are equivariant: weighted sums of vectors that rotate with the cloud.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel, run_in_blocks, run_in_parallel
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.sampling import Voxels, quantize_voxel_size, voxelize
from phytomer.geometry.simd_neighbors import find_neighbors
from phytomer.geometry.transforms import compute_norms
from phytomer.networks.layers import Architecture, GraphLevel
from phytomer.networks.operations import EDGE_FEATURE_COUNT, Tensor
from phytomer.siliques.auto.blocked_network import BlockedGraphNetwork
from phytomer.siliques.resolution import estimate_scales

NEIGHBOR_COUNT, CLOSE_NEIGHBOR_COUNT = 14, 6
NODE_FEATURE_COUNT, BASIS_VECTOR_COUNT = 14, EDGE_FEATURE_COUNT + 3
TUBE, PLANAR, OUTLIER = range(3)
VOXEL_RADII = 1.15
# The voxel size is corrected if it is off by more than this factor, at most this many times.
SIZE_TOLERANCE, MAX_RESIZE_COUNT = 1.2, 2
# The limit on the upper quartile of the offset lengths. In finer voxels a silique is too thick to
# be recognized as one tube, and the network then requests finer ones to fit the pedicels.
MAX_OFFSET_QUARTILE = 0.8
# This bounds memory use, at about 1 kB per voxel.
MAX_VOXELS = 1_500_000
type Vector = tuple[float, float, float]


class ContractionOutput(NamedTuple):
    """The per-voxel output of `ContractionNetwork`.

    `offsets` (N, 3) lead to the tube's axis, `class_logits` (N, 3) are over `TUBE`, `PLANAR` and
    `OUTLIER`, and `log_scale` (N,) is the log of the factor that corrects the voxel size.
    """

    offsets: Tensor
    class_logits: Tensor
    log_scale: Tensor


class ContractedCloud(NamedTuple):
    """A cloud's `voxels` and the network's `output` for them, in units of `voxel_size`."""

    voxel_size: float
    voxels: Voxels
    output: ContractionOutput


class ContractionNetwork(BlockedGraphNetwork):
    """A single-level graph network with a small receptive field."""

    ARCHITECTURES: ClassVar = {"tubes": Architecture((32,), (4,), ())}

    def __call__(self, centroids: np.ndarray, point_counts: np.ndarray) -> ContractionOutput:
        """Run on voxel `centroids` (N, 3) and their `point_counts` (N,)."""
        level, basis_vectors = _build_input_level(centroids, point_counts)
        hidden = self._run_unet([level])
        vector_weights = self._apply_affine("step.residual", hidden, BASIS_VECTOR_COUNT)
        logits = self._apply_affine("output", hidden, 4)
        return ContractionOutput(
            self.ops.sum_weighted_vectors(vector_weights, basis_vectors),
            logits[:, :3],
            logits[:, 3],
        )


def build_unit_voxels(points: np.ndarray, voxel_size: float) -> Voxels:
    """Voxelize `points` (N, 3); centroids are in units of `voxel_size`, in Morton order."""
    return voxelize(points / np.float32(voxel_size), 1.0).sort_by_morton_code()


def contract_cloud(network: ContractionNetwork, points: np.ndarray) -> ContractedCloud:
    """Select the voxel size for `points` (N, 3) iteratively, and run `network` on the voxels."""
    min_voxel_size, tube_radius = estimate_scales(points)
    voxel_size = quantize_voxel_size(max(VOXEL_RADII * tube_radius, min_voxel_size))
    for remaining_resizes in range(MAX_RESIZE_COUNT, -1, -1):
        while len((voxels := build_unit_voxels(points, voxel_size)).counts) > MAX_VOXELS:
            min_voxel_size = voxel_size = voxel_size * SIZE_TOLERANCE
        output = network(voxels.centroids, voxels.counts)
        corrected_size = quantize_voxel_size(
            max(voxel_size * _compute_resize_factor(output), min_voxel_size)
        )
        if (
            not remaining_resizes
            or 1 / SIZE_TOLERANCE < corrected_size / voxel_size < SIZE_TOLERANCE
        ):
            break
        voxel_size = corrected_size
    return ContractedCloud(voxel_size, voxels, output)


def _compute_resize_factor(output: ContractionOutput) -> float:
    """Return the predicted voxel size factor, raised to respect `MAX_OFFSET_QUARTILE`."""
    is_tube = output.class_logits.argmax(axis=1) == TUBE
    if not is_tube.any():
        return 1.0
    min_factor = (
        float(np.quantile(compute_norms(output.offsets[is_tube]), 0.75)) / MAX_OFFSET_QUARTILE
    )
    return max(math.exp(np.median(output.log_scale[is_tube])), min_factor)


def _build_input_level(
    points: np.ndarray, point_counts: np.ndarray
) -> tuple[GraphLevel, np.ndarray]:
    """Return the k-NN graph of `points` (N, 3) and the offset basis (N, V, 3) of each node."""
    index = find_neighbors(points, NEIGHBOR_COUNT + 1).index
    covariance = np.empty((len(points), 3, 3), np.float32)
    vectors = np.empty((5, len(points), 3), np.float32)

    def describe_neighborhoods(rows: slice) -> None:
        wide = compute_local_pca(points, index[rows])
        close = compute_local_pca(points, index[rows, : CLOSE_NEIGHBOR_COUNT + 1])
        offset, close_offset = wide.centroid - points[rows], close.centroid - points[rows]
        is_outward = np.einsum("ij,ij->i", close.normal, offset)[:, None] < 0
        normal = np.where(is_outward, -close.normal, close.normal)
        covariance[rows] = wide.covariance
        vectors[:, rows] = wide.eigenvalues, close.eigenvalues, close_offset, offset, normal

    run_in_blocks(describe_neighborhoods, len(points))
    log_counts = np.log(point_counts, dtype=np.float32)
    typical_log_count = np.float32(
        np.log(np.square(point_counts, dtype=np.float64).sum() / point_counts.sum())
    )
    neighbors = np.ascontiguousarray(index[:, 1:])
    node_features = np.empty((len(points), NODE_FEATURE_COUNT), np.float32)
    edge_features = np.empty((*neighbors.shape, EDGE_FEATURE_COUNT), np.float32)
    basis_vectors = np.empty((len(points), BASIS_VECTOR_COUNT, 3), np.float32)
    run_in_parallel(
        _fill_features,
        len(points),
        points,
        neighbors,
        log_counts,
        typical_log_count,
        covariance,
        *vectors,
        node_features,
        edge_features,
        basis_vectors,
    )
    return GraphLevel(neighbors, node_features, edge_features, np.empty(0, np.int32)), basis_vectors


@compile_kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compile_kernel
def _evaluate_quadratic_form(diagonal: Vector, off_diagonal: Vector, vector: Vector) -> float:
    """Evaluate a symmetric matrix, whose `off_diagonal` is (xy, xz, yz), at `vector`."""
    x, y, z = vector
    return _dot(diagonal, (x * x, y * y, z * z)) + 2 * _dot(off_diagonal, (x * y, x * z, y * z))


@compile_kernel
def _clip(value: float) -> float:
    return max(-3.0, min(3.0, value))


@compile_kernel
def _fill_features(
    start: int,
    stop: int,
    points: np.ndarray,
    neighbors: np.ndarray,
    log_counts: np.ndarray,
    typical_log_count: float,
    covariance: np.ndarray,
    eigenvalues: np.ndarray,
    close_eigenvalues: np.ndarray,
    close_offset: np.ndarray,
    centroid_offset: np.ndarray,
    normal: np.ndarray,
    node_features: np.ndarray,
    edge_features: np.ndarray,
    basis_vectors: np.ndarray,
) -> None:
    """Fill rows `start` to `stop` of `node_features`, `edge_features` and `basis_vectors`."""
    # Vectors are tuples: passing an array to another kernel updates its reference count.
    k, steps = neighbors.shape[1], np.empty((3, neighbors.shape[1]), np.float32)
    for i in range(start, stop):
        own_normal = normal[i, 0], normal[i, 1], normal[i, 2]
        own_offset = centroid_offset[i, 0], centroid_offset[i, 1], centroid_offset[i, 2]
        own_diagonal = covariance[i, 0, 0], covariance[i, 1, 1], covariance[i, 2, 2]
        own_off_diagonal = covariance[i, 0, 1], covariance[i, 0, 2], covariance[i, 1, 2]
        own_scale, mean_log_count, length = 3 / (eigenvalues[i, 0] + 1e-6), 0.0, 0.0
        for slot in range(k):
            j = np.uint32(neighbors[i, slot])
            x, y = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
            z = points[j, 2] - points[i, 2]
            length = math.sqrt(x * x + y * y + z * z) + 1e-6
            if slot == 0:
                node_features[i, 0] = min(length, 4.0) * 3 - 2
            inverse_length, clipped_length = 1 / length, min(length, 4.0)
            unit = x * inverse_length, y * inverse_length, z * inverse_length
            other_normal = normal[j, 0], normal[j, 1], normal[j, 2]
            offset = centroid_offset[j, 0], centroid_offset[j, 1], centroid_offset[j, 2]
            diagonal = covariance[j, 0, 0], covariance[j, 1, 1], covariance[j, 2, 2]
            off_diagonal = covariance[j, 0, 1], covariance[j, 0, 2], covariance[j, 1, 2]
            scale, rise = 3 / (eigenvalues[j, 0] + 1e-6), _dot(own_normal, unit)
            mean_log_count += log_counts[j] * (1 / k)
            edge_features[i, slot, 0] = 1.5 * clipped_length - 2
            edge_features[i, slot, 1] = 2 * rise
            edge_features[i, slot, 2] = 2 * _dot(other_normal, unit)
            edge_features[i, slot, 3] = 1.5 * _dot(other_normal, own_normal)
            edge_features[i, slot, 4] = _clip(2.5 * _dot(own_offset, unit))
            edge_features[i, slot, 5] = _clip(2.5 * _dot(offset, unit))
            edge_features[i, slot, 6] = _clip(3 * _dot(offset, own_offset))
            edge_features[i, slot, 7] = (
                own_scale * _evaluate_quadratic_form(own_diagonal, own_off_diagonal, unit) - 2
            )
            edge_features[i, slot, 8] = (
                scale * _evaluate_quadratic_form(diagonal, off_diagonal, unit) - 2
            )
            edge_features[i, slot, 9] = (
                scale * _evaluate_quadratic_form(diagonal, off_diagonal, own_normal) - 1
            )
            edge_features[i, slot, 10] = _clip(log_counts[j] - typical_log_count) + 0.5
            edge_features[i, slot, 11] = 1 - 2 * min(length, 2.0) * abs(rise)
            weight = clipped_length * (1 / k)
            steps[0, slot], steps[1, slot] = weight * unit[0], weight * unit[1]
            steps[2, slot] = weight * unit[2]
        for f in range(EDGE_FEATURE_COUNT):
            x = y = z = np.float32(0)
            for slot in range(k):
                x += edge_features[i, slot, f] * steps[0, slot]
                y += edge_features[i, slot, f] * steps[1, slot]
                z += edge_features[i, slot, f] * steps[2, slot]
            basis_vectors[i, f, 0], basis_vectors[i, f, 1], basis_vectors[i, f, 2] = x, y, z
        for axis in range(3):
            basis_vectors[i, EDGE_FEATURE_COUNT, axis] = normal[i, axis]
            basis_vectors[i, EDGE_FEATURE_COUNT + 1, axis] = _clip(2 * centroid_offset[i, axis])
            basis_vectors[i, EDGE_FEATURE_COUNT + 2, axis] = _clip(2 * close_offset[i, axis])
            node_features[i, 1 + axis] = (
                min(math.sqrt(eigenvalues[i, axis]), 2.5) * 4 - 3 + axis * 0.7
            )
            node_features[i, 4 + axis] = (
                min(math.sqrt(close_eigenvalues[i, axis]), 2.0) * 6 - 3.5 + axis * 1.2
            )
        node_features[i, 7] = min(3 * math.log(length) - 2, 4.0)
        node_features[i, 8] = min(4 * math.sqrt(_dot(own_offset, own_offset)), 6.0) - 2
        node_features[i, 9] = min(4 * _dot(own_offset, own_normal), 6.0) - 1.5
        offset = close_offset[i, 0], close_offset[i, 1], close_offset[i, 2]
        node_features[i, 10] = _clip(6 * _dot(offset, own_normal))
        node_features[i, 11] = max(-4.0, min(3.0, log_counts[i] - typical_log_count)) + 0.5
        node_features[i, 12] = max(-4.0, min(4.0, 2 * (mean_log_count - typical_log_count) + 1))
        node_features[i, 13] = min(typical_log_count, 3.0) - 1.8
