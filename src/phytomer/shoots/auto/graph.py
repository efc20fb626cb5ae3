"""A three-level k-NN graph hierarchy over a shoot, with cylindrical and geodesic features.

Every feature is invariant to rotation about the plant's axis and to mirroring, so the network does
not have to learn either symmetry.
"""

import math
from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import group_indices, label_connected_components
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import LocalPCA, compute_local_pca
from phytomer.geometry.neighbors import KDTree, Neighbors
from phytomer.geometry.sampling import sample_farthest_points
from phytomer.geometry.shortest_paths import (
    build_knn_edges,
    compute_edge_lengths,
    compute_path_flow,
    compute_shortest_paths,
    find_connecting_edges,
    find_local_maxima,
)
from phytomer.geometry.simd import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    select_less,
    store_vector,
)
from phytomer.geometry.simd_neighbors import find_neighbors
from phytomer.geometry.transforms import Frame
from phytomer.networks.layers import GraphLevel
from phytomer.networks.operations import EDGE_FEATURE_COUNT
from phytomer.settings.shoots import CROPS
from phytomer.shoots.auto.downsampling import WorkingCloud

LEVEL_COUNT, DOWNSAMPLING_FACTOR, NEIGHBOR_COUNT = 3, 4, 10
SHAPE_FEATURE_COUNT = 12
GAP_FEATURE_INDEX = 8  # This edge feature is positive where the nodes' patches do not touch.
# An edge across a gap costs this many times one along the surface.
GAP_COST = 4.0
# The node count is at most this fraction of the point count, so each node represents a patch.
MAX_NODE_FRACTION = 0.6


class ShootGraph(NamedTuple):
    """`nodes` (N,) index the working cloud; `points` (N, 3) are those in the plant frame."""

    nodes: np.ndarray
    points: np.ndarray
    levels: list[GraphLevel]
    path_graph: PathGraph


class PathGraph(NamedTuple):
    """The finest level's `edges` (E, 2), connected across gaps, with their `costs` (E,).

    `source_node` is the node nearest to the frame's origin.
    """

    edges: np.ndarray
    costs: np.ndarray
    source_node: int

    def compute_distances(self, costs: np.ndarray) -> np.ndarray:
        """Return each node's geodesic distance from `source_node`, under the edge `costs`."""
        return compute_shortest_paths(
            self.edges.max() + 1, self.edges, costs, np.array([self.source_node])
        )[0]


def build_shoot_graph(
    cloud: WorkingCloud, frame: Frame, node_count: int, crop: str, density: np.ndarray | None = None
) -> ShootGraph:
    """Sample up to `node_count` nodes from `cloud` and compute their features in `frame`.

    Sampling is farthest-point, weighted by the optional per-point `density`. `crop` is one-hot
    encoded in the node features.
    """
    node_count = min(node_count, int(MAX_NODE_FRACTION * len(cloud.points)))
    nodes, point_nodes = sample_farthest_points(cloud.points, node_count, density)
    local_points = frame.to_local(cloud.points)
    points = local_points[nodes]
    levels: list[GraphLevel] = []
    for depth in range(LEVEL_COUNT):
        level_points = points[: max(len(points) // DOWNSAMPLING_FACTOR**depth, 2)]
        self_and_neighbors = find_neighbors(level_points, NEIGHBOR_COUNT + 1)
        neighbors = Neighbors(
            self_and_neighbors.index[:, 1:].copy(), self_and_neighbors.distance[:, 1:].copy()
        )
        spacing = neighbors.distance.mean(axis=1) + np.float32(1e-6)
        parent_index = (
            _find_parents(levels[-1], points, len(level_points)) if levels else point_nodes
        )
        point_nodes = parent_index[point_nodes] if levels else point_nodes
        contact_counts = _count_contacts(point_nodes, cloud.neighbors.index, neighbors.index)
        node_pca = compute_local_pca(level_points, self_and_neighbors.index)
        features = [_compute_shape_features(level_points, spacing, *node_pca)]
        if depth == 0:
            path_graph = _build_path_graph(points, neighbors, contact_counts)
            geodesic_distance, tip_index, position_features = _compute_position_features(
                points, neighbors, contact_counts, path_graph, crop
            )
            point_pca: LocalPCA = compute_local_pca(local_points, cloud.neighbors.index[nodes])
            patch_size = np.bincount(point_nodes, minlength=len(nodes)) * (
                len(nodes) / len(point_nodes)
            )
            features += [
                _compute_shape_features(points, spacing, *point_pca),
                np.log(patch_size + 0.1)[:, None],
            ]
        features += [position_features[: len(spacing)], np.log(10 * spacing)[:, None]]
        edge_features = _compute_edge_features(
            points,
            neighbors.index,
            spacing,
            node_pca.normal,
            contact_counts,
            geodesic_distance,
            tip_index,
        )
        levels.append(
            GraphLevel(
                neighbors.index, np.hstack(features, dtype=np.float32), edge_features, parent_index
            )
        )
    return ShootGraph(nodes, points, levels, path_graph)


def find_node_components(graph: ShootGraph, node_mask: np.ndarray) -> list[np.ndarray]:
    """Return the node indices of each connected component of `node_mask` (N,), lowest first."""
    if not node_mask.any():
        return []
    nodes = np.flatnonzero(node_mask)
    neighbors = graph.levels[0].neighbors[nodes]
    edges = build_knn_edges((node_mask.cumsum(dtype=np.int32) - 1).take(neighbors))
    edges = edges.compress(node_mask.take(neighbors).ravel(), axis=0)
    groups = group_indices(label_connected_components(len(nodes), edges))
    components = [nodes[group] for group in groups if len(group)]
    return sorted(components, key=lambda nodes: graph.points[nodes, 2].min())


def _find_parents(finer: GraphLevel, points: np.ndarray, parent_count: int) -> np.ndarray:
    """Return the nearest of the first `parent_count` of `points` to each node of `finer`."""
    nodes = np.arange(len(finer.neighbors), dtype=np.int32)
    candidates = np.column_stack([nodes, finer.neighbors])
    parents = candidates[nodes, (candidates < parent_count).argmax(axis=1)]
    if len(orphans := np.flatnonzero(parents >= parent_count)):
        parents[orphans] = KDTree(points[:parent_count]).query_nearest_index(points[orphans])
    return parents


def _build_path_graph(
    points: np.ndarray, neighbors: Neighbors, contact_counts: np.ndarray
) -> PathGraph:
    edges = build_knn_edges(neighbors.index)
    connecting_edges = find_connecting_edges(points, edges)
    costs = neighbors.distance * np.where(contact_counts > 0, np.float32(1), np.float32(GAP_COST))
    costs = np.concatenate([costs.ravel(), compute_edge_lengths(points, connecting_edges)])
    return PathGraph(
        np.vstack([edges, connecting_edges]), costs, int(np.square(points).sum(axis=1).argmin())
    )


def _compute_position_features(
    points: np.ndarray,
    neighbors: Neighbors,
    contact_counts: np.ndarray,
    path_graph: PathGraph,
    crop: str,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's geodesic distance from the base, its tip node and its features (N, F)."""
    paths = compute_shortest_paths(
        len(points), path_graph.edges, path_graph.costs, np.array([path_graph.source_node])
    )
    # The gap costs select the paths; their lengths are measured without the penalty.
    geodesic_distance, flow = compute_path_flow(points, paths)
    tip_index = find_local_maxima(
        geodesic_distance,
        neighbors.index,
        neighbors.distance * np.where(contact_counts > 0, 1, np.float32(GAP_COST)),
    )
    x, y, z = points.T
    radius = np.hypot(x, y) + 1e-6
    path_direction = points - points[paths.predecessor[paths.predecessor]]
    path_direction /= np.linalg.norm(path_direction, axis=1, keepdims=True) + 1e-6
    tip_distance, log_flow = (
        geodesic_distance[tip_index] - geodesic_distance,
        np.log(flow / len(points)),
    )
    columns = [
        z - 1,
        2 * z / np.abs(z).max() - 1,
        z.max() - z - 1,
        radius,
        np.log(radius + 0.02) / 2 + 1,
        geodesic_distance / 2 - 1,
        2 * geodesic_distance / geodesic_distance.max() - 1,
        geodesic_distance - np.hypot(radius, z),
        np.minimum(paths.distance - geodesic_distance, 2),
        tip_distance,
        np.log(tip_distance + 0.02) / 2 + 1,
        z[tip_index] - z,
        radius[tip_index] - radius,
        log_flow / 3 + 2,
        log_flow[neighbors.index].max(axis=1) / 3 + 1,
        path_direction[:, 2],
        (path_direction[:, 0] * x + path_direction[:, 1] * y) / radius,
        (contact_counts > 0).mean(axis=1),
        *(np.full(len(points), name == crop) for name in CROPS),
    ]
    return geodesic_distance, tip_index, np.clip(np.array(columns, np.float32).T, -6, 6)


def _count_contacts(
    point_nodes: np.ndarray, point_neighbors: np.ndarray, neighbors: np.ndarray
) -> np.ndarray:
    """Count, for each of `neighbors` (N, K), the point-level edges between the nodes' patches."""
    candidates, counts = np.zeros((2, len(neighbors), LANE_COUNT), np.float32)
    candidates[:, : neighbors.shape[1]] = neighbors
    _add_contacts(point_nodes, point_neighbors, candidates, counts)
    return counts[:, : neighbors.shape[1]].copy()


@compile_kernel
def _add_contacts(
    point_nodes: np.ndarray, point_neighbors: np.ndarray, candidates: np.ndarray, counts: np.ndarray
) -> None:
    """Add to `counts` the edges from each node's patch to its `candidates` (N, `LANE_COUNT`)."""
    zero, one = broadcast_scalar(0), broadcast_scalar(1)
    for point in range(len(point_nodes)):
        offset = point_nodes[point] * LANE_COUNT
        targets, total = load_vector(candidates, offset), zero
        for slot in range(1, point_neighbors.shape[1]):
            neighbor = np.uint32(point_neighbors[point, slot])  # Unsigned indices are faster.
            difference = targets - broadcast_scalar(point_nodes[neighbor])
            total = total + select_less(difference * difference, one, one, zero)
        store_vector(counts, offset, load_vector(counts, offset) + total)


@compile_kernel
def _compute_shape_features(
    points: np.ndarray,
    spacing: np.ndarray,
    center: np.ndarray,
    covariance: np.ndarray,
    eigenvalues: np.ndarray,
    normal: np.ndarray,
) -> np.ndarray:
    """Express each node's local PCA in cylindrical coordinates, as (N, `SHAPE_FEATURE_COUNT`)."""
    features = np.empty((len(points), SHAPE_FEATURE_COUNT), np.float32)
    for i in range(len(points)):
        radius = math.hypot(points[i, 0], points[i, 1]) + 1e-9
        rx, ry = points[i, 0] / radius, points[i, 1] / radius
        c, total_variance = (
            covariance[i],
            eigenvalues[i, 0] + eigenvalues[i, 1] + eigenvalues[i, 2] + 1e-14,
        )
        size = math.sqrt(total_variance)
        x, y, z = (
            center[i, 0] - points[i, 0],
            center[i, 1] - points[i, 1],
            center[i, 2] - points[i, 2],
        )
        radial_normal = normal[i, 0] * rx + normal[i, 1] * ry
        features[i, 0] = 5 * math.sqrt(eigenvalues[i, 1] / total_variance) - 2.5
        features[i, 1] = 6 * math.sqrt(eigenvalues[i, 2] / total_variance) - 1
        features[i, 2] = max(math.log(size / spacing[i]) + 0.5, -3.0)
        features[i, 3] = 2 * abs(normal[i, 2]) - 1
        features[i, 4] = 2 * abs(radial_normal) - 1
        features[i, 5] = 3 * normal[i, 2] * radial_normal
        features[i, 6] = 3 * c[2, 2] / total_variance - 1
        features[i, 7] = (
            3 * (c[0, 0] * rx * rx + 2 * c[0, 1] * rx * ry + c[1, 1] * ry * ry) / total_variance - 1
        )
        features[i, 8] = 4 * (c[0, 2] * rx + c[1, 2] * ry) / total_variance
        features[i, 9] = 2 * z / size
        features[i, 10] = 2 * (x * rx + y * ry) / size
        features[i, 11] = 2 * abs(y * rx - x * ry) / size
    return features


@compile_kernel
def _compute_edge_features(
    points: np.ndarray,
    neighbors: np.ndarray,
    spacing: np.ndarray,
    normal: np.ndarray,
    contact_counts: np.ndarray,
    geodesic_distance: np.ndarray,
    tip_index: np.ndarray,
) -> np.ndarray:
    """Return the features (N, K, `EDGE_FEATURE_COUNT`) of the edges to `neighbors` (N, K)."""
    node_count, k = neighbors.shape
    features = np.empty((node_count, k, EDGE_FEATURE_COUNT), np.float32)
    radius = np.empty(node_count, np.float32)
    for i in range(node_count):
        radius[i] = math.hypot(points[i, 0], points[i, 1]) + 1e-9
    for i in range(node_count):
        rx, ry, inverse_spacing = points[i, 0] / radius[i], points[i, 1] / radius[i], 1 / spacing[i]
        for slot in range(k):
            j = neighbors[i, slot]
            squared_length = source_offset = target_offset = normal_cosine = (
                squared_tip_distance
            ) = np.float32(0)
            for axis in range(3):
                step = (points[j, axis] - points[i, axis]) * inverse_spacing
                squared_length += step * step
                source_offset += step * normal[i, axis]
                target_offset += step * normal[j, axis]
                normal_cosine += normal[i, axis] * normal[j, axis]
                squared_tip_distance += (
                    points[tip_index[i], axis] - points[tip_index[j], axis]
                ) ** 2
            features[i, slot, 0] = (points[j, 2] - points[i, 2]) * inverse_spacing
            features[i, slot, 1] = (radius[j] - radius[i]) * inverse_spacing
            features[i, slot, 2] = (
                2 * abs(points[j, 1] * rx - points[j, 0] * ry) * inverse_spacing - 1
            )
            features[i, slot, 3] = 2 * math.sqrt(squared_length) - 2
            features[i, slot, 4] = 3 * abs(source_offset) - 0.5
            features[i, slot, 5] = 3 * abs(target_offset) - 0.5
            features[i, slot, 6] = 2 - 2.5 * abs(normal_cosine)
            features[i, slot, 7] = max(
                -3.0, min(3.0, (geodesic_distance[j] - geodesic_distance[i]) * inverse_spacing)
            )
            features[i, slot, GAP_FEATURE_INDEX] = 1.0 if contact_counts[i, slot] == 0 else -0.5
            features[i, slot, 9] = min(math.sqrt(contact_counts[i, slot]), 6.0) / 2 - 0.5
            features[i, slot, 10] = min(2 * math.sqrt(math.sqrt(squared_tip_distance)), 2.5)
            features[i, slot, 11] = 1 - (points[j, 0] * rx + points[j, 1] * ry) / radius[j]
    return features
