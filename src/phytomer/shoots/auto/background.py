"""Corrections of the border between plant and background, from what supports what.

The network judges by shape, so it can take a thin stem or a rolled leaf for a stake, and a clod for
a leaf. Lengths are in the plant's RMS radii.
"""

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.shortest_paths import build_knn_edges
from phytomer.shoots.auto.graph import GAP_FEATURE_INDEX, ShootGraph, find_node_components

# Soil and its clods are below this height above the stem's base.
SOIL_HEIGHT = 0.15
# A background component with more of the nodes can be the top of a stake, or a neighbour's leaf.
MAX_SUSPENDED_FRACTION = 0.015
# A stem connects at least this fraction of the leaf nodes to the base.
MIN_SUPPORTED_FRACTION = 0.5
# From the stem. A real leaf that touches the pot starts closer, even with gaps.
DEBRIS_DISTANCE = 0.5
# Wider than most gaps in a scanned leaf.
DETACHED_PART_GAP = 0.2


def find_false_background(graph: ShootGraph, organ: np.ndarray) -> np.ndarray:
    """Return the mask (N,) of the nodes that `organ` (N,) calls not plant, but that must be plant.

    They are small parts that only the plant holds up, and a part that itself holds up the leaves.
    """
    is_background, is_elevated = organ == Organ.NOT_PLANT, graph.points[:, 2] > SOIL_HEIGHT
    is_false = np.zeros(len(organ), np.bool_)
    if not (is_background & is_elevated).any():
        return is_false
    level = graph.levels[0]
    is_contact = level.edge_features[..., GAP_FEATURE_INDEX] < 0
    touches_plant = (is_contact & ~is_background[level.neighbors]).any(axis=1)
    for nodes in find_node_components(graph, is_background):
        is_small = len(nodes) < MAX_SUSPENDED_FRACTION * len(organ)
        is_false[nodes] = is_small and is_elevated[nodes].all() and touches_plant[nodes].any()

    edges, is_leaf = build_knn_edges(level.neighbors), organ == Organ.LEAF

    def find_supported_nodes(is_used: np.ndarray) -> np.ndarray:
        component = label_connected_components(len(organ), edges[is_used[edges].all(axis=1)])
        return np.isin(component, component[~is_elevated])

    min_leaf_count = MIN_SUPPORTED_FRACTION * np.count_nonzero(is_leaf)
    is_used = ~is_background | is_false | ~is_elevated
    if np.count_nonzero(find_supported_nodes(is_used) & is_leaf) < min_leaf_count:
        is_supported = find_supported_nodes(np.ones(len(organ), np.bool_))
        if np.count_nonzero(is_supported & is_leaf) >= min_leaf_count:
            is_false |= is_background & is_elevated & is_supported
    return is_false


def find_debris(graph: ShootGraph, organ: np.ndarray, leaves: list[np.ndarray]) -> np.ndarray:
    """Return the mask (N,) of leaf components that lie on the background, away from the plant.

    A whole leaf is debris only if it is far from the stem, and a part of one if it is not the
    largest part and is far from the rest of the plant.
    """
    points, is_debris = graph.points, np.zeros(len(organ), np.bool_)
    if not (organ == Organ.NOT_PLANT).any() or not (organ == Organ.STEM).any():
        return is_debris
    stem_distance, background_distance = (
        KDTree(points[organ == organ_type]).query(1, points).distance[:, 0]
        for organ_type in (Organ.STEM, Organ.NOT_PLANT)
    )

    def is_on_background(nodes: np.ndarray, min_gap: float) -> bool:
        if (distance := background_distance[nodes].min()) > stem_distance[nodes].min():
            return False
        is_other = organ != Organ.NOT_PLANT
        is_other[nodes] = False
        gap = KDTree(points[is_other]).query(1, points[nodes]).distance.min()
        return bool(gap > max(distance, min_gap))

    for leaf in leaves:
        if stem_distance[leaf].min() > DEBRIS_DISTANCE and is_on_background(leaf, 0):
            is_debris[leaf] = True
        elif background_distance[leaf].min() < DETACHED_PART_GAP / 2:
            parts = find_node_components(graph, np.bincount(leaf, minlength=len(organ)) > 0)
            for part in sorted(parts, key=len)[:-1]:
                is_near = background_distance[part].min() < DETACHED_PART_GAP / 2
                is_debris[part] = is_near and is_on_background(part, DETACHED_PART_GAP)
    return is_debris
