"""Collar-to-tip parameterization of a leaf by geodesic distances on a k-NN graph."""

import numpy as np

from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import sample_farthest_points
from phytomer.geometry.shortest_paths import (
    build_knn_edges,
    compute_edge_lengths,
    compute_shortest_paths,
    find_connecting_edges,
)

NODE_COUNT, NEIGHBOR_COUNT = 200, 9
# An edge longer than this many median edge lengths crosses a gap or a fold.
MAX_EDGE_LENGTH_RATIO = 2.0
# A component is mislabelled if it has less than this fraction of the points and lies further from
# the rest than this fraction of the leaf's size.
OUTLIER_FRACTION, OUTLIER_DISTANCE = 0.05, 0.15
# An end of the longest geodesic is the collar only within this distance of the stem, as a fraction
# of that geodesic's length: on a round leaf it may run from side to side.
MAX_COLLAR_DISTANCE = 0.2


def compute_arc_parameters(points: np.ndarray, stem_tree: KDTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the inliers (M, 3) of a leaf's `points` (N, 3), and their arc parameters (M,).

    The parameters are approximate, from 0 (collar) to 1 (tip). `stem_tree` indexes the stem's
    points.
    """
    points, nodes, node_index, edges = _build_leaf_graph(points)
    edges = np.vstack([edges, find_connecting_edges(nodes, edges)])
    edge_lengths = compute_edge_lengths(nodes, edges)

    def compute_geodesics(source_node: np.intp) -> np.ndarray:
        return compute_shortest_paths(
            len(nodes), edges, edge_lengths, np.array([source_node])
        ).distance

    stem_distances = stem_tree.query(1, nodes).distance[:, 0]
    contact_geodesics = compute_geodesics(stem_distances.argmin())
    distal_geodesics = compute_geodesics(contact_geodesics.argmax())
    proximal_geodesics = compute_geodesics(distal_geodesics.argmax())
    length = distal_geodesics.max()

    def score_collar(end_geodesics: np.ndarray) -> float:
        """Score an end of the leaf: a collar is close to the stem, and broader than a tip."""
        end_mask = end_geodesics < 0.1 * length
        return float(0.5 * end_mask.mean() - stem_distances[end_mask].min() / length)

    tip_geodesics, collar_geodesics = sorted(
        (distal_geodesics, proximal_geodesics), key=score_collar
    )
    if (
        stem_distances[collar_geodesics < 0.1 * length].min() - stem_distances.min()
        > MAX_COLLAR_DISTANCE * length
    ):
        tip_geodesics = distal_geodesics
    # Measure from the tip: far from their source, isolines run straight across the blade.
    return points, (1 - tip_geodesics / tip_geodesics.max())[node_index].astype(np.float64)


def _build_leaf_graph(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Build a k-NN graph on a farthest-point sample of `points` (N, 3), without outliers.

    Returns the inliers (M, 3), the nodes (K, 3), each inlier's node index (M,) and the edges
    (E, 2).
    """
    sample_indices, node_index = sample_farthest_points(points, NODE_COUNT)
    nodes = points[sample_indices]
    neighbors = KDTree(nodes).query(NEIGHBOR_COUNT)
    edges = build_knn_edges(neighbors.index)
    edges = edges[
        neighbors.distance.ravel() <= MAX_EDGE_LENGTH_RATIO * np.median(neighbors.distance[:, 1:])
    ]
    components = label_connected_components(len(nodes), edges)
    component_sizes = np.bincount(components[node_index])
    is_large = (component_sizes >= min(OUTLIER_FRACTION * len(points), int(component_sizes.max())))[
        components
    ]
    if not is_large.all():
        leaf_size = np.linalg.norm(np.ptp(nodes[is_large], axis=0))
        is_inlier = (
            KDTree(nodes[is_large]).query(1, nodes).distance[:, 0] <= OUTLIER_DISTANCE * leaf_size
        )
        if not is_inlier.all() and is_inlier.sum() > NEIGHBOR_COUNT:
            return _build_leaf_graph(points[is_inlier[node_index]])
    return points, nodes, node_index, edges
