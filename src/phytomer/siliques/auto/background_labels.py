"""Classification of the non-silique skeleton nodes as stem, leaf, or pot and soil."""

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.shortest_paths import build_knn_edges

# Planar nodes' scores are averaged with their neighbours': locally, a pot resembles a leaf.
SMOOTHING_ITERATIONS = 30
# A smaller component is a bract or a flower, not a leaf. Among planar nodes it is a rim or a
# crease, not a stem.
MIN_COMPONENT_NODES = 25


def label_background(
    neighbors: np.ndarray, probabilities: np.ndarray, is_silique: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's non-silique `Organ` (N,) and its connected component of that organ.

    `neighbors` is (N, K), and `probabilities` (N, 4) are over `skeleton_network.CLASSES`.
    """
    pot, stem, leaf, silique = probabilities.T
    is_planar = (pot + leaf > stem + silique) & ~is_silique
    component = _label_class_components(neighbors, is_planar)
    planar_fraction = np.bincount(component, is_planar[neighbors].mean(axis=1)) / np.bincount(
        component
    )
    is_planar |= ((np.bincount(component) < MIN_COMPONENT_NODES) & (planar_fraction > 0.3))[
        component
    ] & ~is_silique

    rows = np.flatnonzero(is_planar)
    planar_neighbors = np.where(is_planar[neighbors[rows]], neighbors[rows], rows[:, None])
    pot_score = pot - leaf
    for _ in range(SMOOTHING_ITERATIONS):
        pot_score[rows] = pot_score[planar_neighbors].mean(axis=1)
    organ = np.where(is_planar, np.where(pot_score > 0, Organ.NOT_PLANT, Organ.LEAF), Organ.STEM)
    component = _label_class_components(neighbors, organ)
    is_small_leaf = (organ == Organ.LEAF) & (
        np.bincount(component)[component] < MIN_COMPONENT_NODES
    )
    pot_contacts = np.bincount(component, (organ[neighbors] == Organ.NOT_PLANT).sum(axis=1))
    stem_contacts = np.bincount(component, (organ[neighbors] == Organ.STEM).sum(axis=1))
    organ[is_small_leaf] = np.where(stem_contacts > pot_contacts, Organ.STEM, Organ.NOT_PLANT)[
        component[is_small_leaf]
    ]
    return organ, component


def _label_class_components(neighbors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Label the connected components (N,) of neighbouring nodes with equal `classes` (N,)."""
    edges = build_knn_edges(neighbors)
    return label_connected_components(
        len(classes), edges[classes[edges[:, 0]] == classes[edges[:, 1]]]
    )
