"""A graph U-Net that classifies skeleton nodes and links those of one silique."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import sample_poisson_disk
from phytomer.geometry.shortest_paths import build_knn_edges
from phytomer.geometry.simd_neighbors import find_neighbors
from phytomer.geometry.spanning_tree import SpanningForest, build_spanning_forest
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.networks.layers import Architecture, GraphLevel
from phytomer.networks.operations import EDGE_FEATURE_COUNT, Tensor
from phytomer.siliques.auto.blocked_network import BlockedGraphNetwork
from phytomer.siliques.auto.skeleton_nodes import RADIUS_FEATURE_INDEX, SkeletonNodes

CLASSES = (Organ.NOT_PLANT, Organ.STEM, Organ.LEAF, Organ.SILIQUE)
# The minimum node spacing of each level, in voxel sizes. A silique is about 25 long.
LEVEL_SPACINGS = (1.25, 3.2, 8.0, 20.0)
NEIGHBOR_COUNT, LINKED_LEVEL_COUNT = 10, 3
# In the spanning tree, an edge normal to both tangents costs this many times one along them.
TRANSVERSE_COST = 2.5


class SkeletonGraph(NamedTuple):
    """The graph `levels`, and `node_order` (N,): the skeleton node at each graph index."""

    node_order: np.ndarray
    levels: list[GraphLevel]


class SkeletonOutput(NamedTuple):
    """Per node: logits (N, 4) of `CLASSES`, its silique's log node count, and the hidden state."""

    class_logits: Tensor
    log_node_count: Tensor
    hidden: Tensor


class SkeletonNetwork(BlockedGraphNetwork):
    """A four-level U-Net whose receptive field covers the surrounding siliques."""

    ARCHITECTURES: ClassVar = {"skeleton": Architecture((48, 64, 96, 64), (2, 2, 2, 2), (2, 2, 2))}

    def __call__(self, levels: list[GraphLevel]) -> SkeletonOutput:
        """Return the output for the nodes of the finest of `levels`."""
        hidden = self._run_unet(levels)
        logits = self._apply_affine("output", hidden, len(CLASSES) + 1)
        return SkeletonOutput(logits[:, :-1], logits[:, -1] + 2.5, hidden)


def build_skeleton_graph(nodes: SkeletonNodes) -> SkeletonGraph:
    """Subsample `nodes` into a k-NN graph hierarchy and compute node and edge features."""
    level_indices, level_neighbors = [np.arange(len(nodes.points))], []
    for spacing in (*LEVEL_SPACINGS[1:], None):
        neighbors = find_neighbors(nodes.points[level_indices[-1]], NEIGHBOR_COUNT + 1)
        level_neighbors.append(neighbors)
        if spacing:
            radius_order = np.argsort(
                -nodes.features[level_indices[-1], RADIUS_FEATURE_INDEX], kind="stable"
            )
            level_indices.append(
                level_indices[-1][
                    sample_poisson_disk(neighbors.index, neighbors.distance, spacing, radius_order)
                ]
            )
    tree = _build_skeleton_tree(nodes, level_neighbors[0].index[:, 1:])
    distal_offsets = nodes.points - nodes.points[tree.parent[tree.parent]]
    alignment = np.einsum("ij,ij->i", nodes.tangents, distal_offsets)
    tangents = nodes.tangents * np.where(alignment < 0, np.float32(-1), np.float32(1))[:, None]
    base_features = np.column_stack(
        [nodes.features, *_compute_branching_features(nodes.points, tangents, tree)]
    )

    depth = np.zeros(len(nodes.points), np.int8)
    for indices in level_indices:
        depth[indices] += 1
    order = np.argsort(-depth, kind="stable")
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    levels: list[GraphLevel] = []
    for spacing, indices, neighbors in zip(
        LEVEL_SPACINGS, level_indices, level_neighbors, strict=True
    ):
        rows = np.argsort(rank[indices])
        node_index, neighbor_index = indices[rows], indices[neighbors.index[rows]]
        # The only node of a level is its own neighbour.
        neighbor_index = neighbor_index[:, 1:] if neighbor_index.shape[1] > 1 else neighbor_index
        shape_features = _compute_shape_features(
            nodes.points, tangents, node_index, neighbor_index, spacing
        )
        radii = nodes.features[:, RADIUS_FEATURE_INDEX].copy()
        edge_features = _compute_edge_features(
            nodes.points,
            tangents,
            radii,
            tree.subtree_length,
            tree.subtree_tip,
            node_index,
            neighbor_index,
            spacing,
        )
        finer_indices = order[: len(levels[-1].neighbors)] if levels else node_index[:0]
        parent_index = KDTree(nodes.points[node_index]).query_nearest_index(
            nodes.points[finer_indices]
        )
        features = np.hstack([base_features[node_index], shape_features], dtype=np.float32)
        levels.append(GraphLevel(rank[neighbor_index], features, edge_features, parent_index))
    return SkeletonGraph(order, levels)


def _build_skeleton_tree(nodes: SkeletonNodes, neighbors: np.ndarray) -> SpanningForest:
    """Build a minimum spanning forest over `neighbors` (N, K) that prefers tangential edges."""
    edges = build_knn_edges(neighbors)
    offsets = nodes.points[neighbors] - nodes.points[:, None]
    distance = compute_norms(offsets) + np.float32(1e-6)
    source_axial = np.abs(np.einsum("nkj,nj->nk", offsets, nodes.tangents))
    target_axial = np.abs(np.einsum("nkj,nkj->nk", offsets, nodes.tangents[neighbors]))
    costs = TRANSVERSE_COST * distance - (TRANSVERSE_COST - 1) * (source_axial + target_axial) / 2
    return build_spanning_forest(nodes.points, edges, costs.ravel())


def _compute_branching_features(
    points: np.ndarray, tangents: np.ndarray, tree: SpanningForest
) -> list[np.ndarray]:
    """Return subtree feature columns (N,): a silique is terminal and has no side branches."""
    tip_offsets, parent_distance = (
        points[tree.subtree_tip] - points,
        compute_norms(points - points[tree.parent]),
    )
    return [
        np.minimum(np.log(tree.subtree_size), 7) / 1.5 - 1.7,
        np.minimum(np.log1p(tree.subtree_length), 6) - 2.7,
        np.minimum(tree.subtree_length / 15, 4) - 1.5,
        np.minimum(np.log(1.7 * tree.subtree_size / (tree.subtree_length + 1.7)), 2.5) * 1.5,
        3 * (compute_norms(tip_offsets) + 1) / (tree.subtree_length + 1) - 2.5,
        np.einsum("ij,ij->i", normalize_vectors(tip_offsets), tangents) * 2 - 1,
        np.minimum(parent_distance, 6) - 1.7,
        np.minimum(np.log(tree.subtree_size[tree.parent] / tree.subtree_size), 3),
    ]


def _compute_shape_features(
    points: np.ndarray,
    tangents: np.ndarray,
    node_index: np.ndarray,
    neighbor_index: np.ndarray,
    spacing: float,
) -> np.ndarray:
    """Return the local PCA features of the nodes `node_index`, at two neighbourhood sizes."""
    columns = []
    for neighbor_count in (3, NEIGHBOR_COUNT):
        pca = compute_local_pca(
            points, np.column_stack([node_index, neighbor_index[:, :neighbor_count]])
        )
        size = np.sqrt(pca.eigenvalues.sum(axis=1)) + 1e-3
        offset = (pca.centroid - points[node_index]) / size[:, None]
        columns += [
            np.clip(2 * np.log(size / spacing) - 1.5, -3, 3),
            4 * np.sqrt(pca.eigenvalues[:, 1]) / size - 1,
            4 * np.sqrt(pca.eigenvalues[:, 2]) / size - 0.5,
            2 * np.einsum("ij,ij->i", offset, tangents[node_index]),
            2 * compute_norms(offset) - 1,
        ]
    return np.column_stack(columns)


@compile_kernel
def _compute_edge_features(
    points: np.ndarray,
    tangents: np.ndarray,
    radii: np.ndarray,
    subtree_length: np.ndarray,
    subtree_tip: np.ndarray,
    node_index: np.ndarray,
    neighbor_index: np.ndarray,
    spacing: float,
) -> np.ndarray:
    """Return the rotation-invariant features (N, K, F) of the edges to `neighbor_index` (N, K)."""
    features = np.empty(
        (neighbor_index.shape[0], neighbor_index.shape[1], EDGE_FEATURE_COUNT), np.float32
    )
    for row in range(len(node_index)):
        i = node_index[row]
        for slot in range(neighbor_index.shape[1]):
            j = neighbor_index[row, slot]
            squared_length = source_cosine = target_cosine = tangent_cosine = 0.0
            for axis in range(3):
                step = points[j, axis] - points[i, axis]
                squared_length += step * step
                source_cosine += step * tangents[i, axis]
                target_cosine += step * tangents[j, axis]
                tangent_cosine += tangents[i, axis] * tangents[j, axis]
            length = math.sqrt(squared_length) + 1e-3
            source_cosine, target_cosine = source_cosine / length, target_cosine / length
            source_sine = math.sqrt(max(1 - source_cosine * source_cosine, 0.0))
            target_sine = math.sqrt(max(1 - target_cosine * target_cosine, 0.0))
            # On a circular arc, each tangent is the reflection of the other about the chord.
            arc_deviation = math.sqrt(
                max(1 - (2 * source_cosine * target_cosine - tangent_cosine) ** 2, 0.0)
            )
            features[row, slot, 0] = min(2 * math.log(length / spacing + 0.1) - 1.8, 3.0)
            features[row, slot, 1] = 1.3 * source_cosine
            features[row, slot, 2] = 1.3 * target_cosine
            features[row, slot, 3] = (
                3 * math.sqrt(max(1 - tangent_cosine * tangent_cosine, 0.0)) - 1.2
            )
            features[row, slot, 4] = 1.3 * math.log(min(length * source_sine, 30.0) + 0.4) - 0.8
            features[row, slot, 5] = 1.3 * math.log(min(length * target_sine, 30.0) + 0.4) - 0.8
            features[row, slot, 6] = 3 * arc_deviation - 1.2
            features[row, slot, 7] = 1.0 if subtree_tip[i] == subtree_tip[j] else -1.0
            features[row, slot, 8] = max(
                -2.0, min(2.0, (subtree_length[j] - subtree_length[i]) / length)
            )
            features[row, slot, 9] = radii[j] - radii[i]
            features[row, slot, 10] = 3 * source_sine - 1.3
            features[row, slot, 11] = 3 * target_sine - 1.3
    return features
