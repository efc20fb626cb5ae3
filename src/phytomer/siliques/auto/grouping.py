"""Clustering of skeleton nodes into siliques: average linkage, then learned merging."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import (
    cluster_by_average_linkage,
    compact_labels,
    find_best_edges,
    label_connected_components,
)
from phytomer.geometry.jit import run_in_parallel
from phytomer.geometry.neighbors import KDTree
from phytomer.networks.layers import apply_sigmoid, select_level_edges
from phytomer.networks.weights import build_numpy_network, load_weights
from phytomer.siliques.auto.cluster_scoring import ClusterSet, NodeGraph, Perceptron
from phytomer.siliques.auto.skeleton_network import (
    LINKED_LEVEL_COUNT,
    SkeletonGraph,
    SkeletonNetwork,
    SkeletonOutput,
)
from phytomer.siliques.auto.skeleton_nodes import (
    RADIUS_FEATURE_INDEX,
    RADIUS_GAIN,
    RADIUS_OFFSET,
    SkeletonNodes,
)

WEIGHTS_PATH = Path(__file__).with_name("grouping.npz")
# Nodes above this silique probability are clustered.
MIN_NODE_PROBABILITY = 0.5
# A cluster's completeness is the number of siliques that its nodes sum to. Below the minimum it is
# always rejected, and above the maximum it is probably two siliques.
MIN_COMPLETENESS, MAX_COMPLETENESS = 0.15, 1.6
# A cluster counts above this probability of being the main part of a silique. It is below a half
# because some siliques have no cluster of their own.
MIN_ACCEPTANCE = 0.28
# Length over width. A flower bud is stouter than this; even a stunted silique is not.
MIN_SLENDERNESS = 3.5
# The mean link probability that joins two clusters: in general, and within an oversized cluster.
LINK_THRESHOLD, SPLIT_THRESHOLD = 0.8, 0.9
# In each round, the pairs that are each other's best candidates merge above this probability.
MERGE_THRESHOLDS = (0.8, 0.6, 0.4, 0.25)


class SiliqueInstances(NamedTuple):
    """Each node's silique (N,) or -1, and the probability (S,) that each silique is right."""

    node_labels: np.ndarray
    confidences: np.ndarray


def load_perceptron(name: str) -> Perceptron:
    """Load the packaged perceptron `name`: `merge`, `acceptance` or `confidence`."""
    return build_numpy_network(Perceptron, name, load_weights(WEIGHTS_PATH, "train")[name])


def find_siliques(
    network: SkeletonNetwork,
    graph: SkeletonGraph,
    nodes: SkeletonNodes,
    output: SkeletonOutput,
    probability: np.ndarray,
) -> SiliqueInstances:
    """Cluster the `nodes`, in graph order, whose silique `probability` (N,) is high enough.

    Fragments and mislabelled pieces of stem are dropped.
    """
    is_silique = probability > MIN_NODE_PROBABILITY
    node_labels = np.full(len(probability), -1, np.int32)
    if not is_silique.any():
        return SiliqueInstances(node_labels, np.empty(0))
    node_graph = build_node_graph(network, graph, nodes, output, probability)
    clusters = cluster_nodes(node_graph, load_perceptron("merge"))
    is_accepted = accept_clusters(clusters, load_perceptron("acceptance"))
    node_labels[is_silique] = np.where(is_accepted, is_accepted.cumsum() - 1, -1)[clusters.labels]
    logits = load_perceptron("confidence")(clusters.describe_clusters()[is_accepted])
    return SiliqueInstances(node_labels, apply_sigmoid(logits))


def build_node_graph(
    network: SkeletonNetwork,
    graph: SkeletonGraph,
    nodes: SkeletonNodes,
    output: SkeletonOutput,
    probability: np.ndarray,
) -> NodeGraph:
    """Score the links between those of `nodes` whose silique `probability` (N,) is high enough."""
    is_silique = probability > MIN_NODE_PROBABILITY
    links = [select_level_edges(level, is_silique) for level in graph.levels[:LINKED_LEVEL_COUNT]]
    logits = [
        _score_links(network, depth, output.hidden, *link) for depth, link in enumerate(links)
    ]
    points, others = nodes.points[is_silique], nodes.points[~is_silique]
    return NodeGraph(
        points,
        nodes.features[is_silique, RADIUS_FEATURE_INDEX],
        probability[is_silique],
        np.exp(-output.log_node_count[is_silique]),
        KDTree(others).query(1, points).distance[:, 0] if len(others) else points[:, 0] + np.inf,
        (is_silique.cumsum(dtype=np.int32) - 1)[np.concatenate([edges for edges, _ in links])],
        apply_sigmoid(np.concatenate(logits)),
    )


def _score_links(
    network: SkeletonNetwork,
    depth: int,
    hidden: np.ndarray,
    edges: np.ndarray,
    features: np.ndarray,
) -> np.ndarray:
    """Return `network.score_edges` (E,), computed on all cores."""
    logits = np.empty(len(edges), np.float32)
    hidden = hidden[: edges.max(initial=0) + 1]  # A level's nodes are the first of the graph.

    def score_rows(start: int, stop: int) -> None:
        rows = slice(start, stop)
        logits[rows] = network.score_edges(depth, hidden, edges[rows], features[rows])

    run_in_parallel(score_rows, len(edges))
    return logits


def cluster_nodes(graph: NodeGraph, perceptron: Perceptron) -> ClusterSet:
    """Oversegment the nodes of `graph`, and merge the pairs that `perceptron` accepts."""
    clusters = oversegment_nodes(graph)
    for threshold in MERGE_THRESHOLDS:
        pairs, features = clusters.describe_pairs()
        clusters = merge_best_pairs(clusters, pairs, apply_sigmoid(perceptron(features)), threshold)
    return clusters


def accept_clusters(clusters: ClusterSet, perceptron: Perceptron) -> np.ndarray:
    """Return the mask (M,) of the `clusters` that `perceptron` counts as siliques."""
    probabilities = apply_sigmoid(perceptron(clusters.describe_clusters()))
    widths = 2 * (clusters.radii + RADIUS_OFFSET) / RADIUS_GAIN
    is_slender = clusters.fits.length > MIN_SLENDERNESS * widths
    return (
        is_slender & (clusters.completeness > MIN_COMPLETENESS) & (probabilities > MIN_ACCEPTANCE)
    )


def oversegment_nodes(graph: NodeGraph) -> ClusterSet:
    """Cluster the nodes of `graph` by average linkage, and split the oversized clusters."""

    def cluster_edges(edge_selection: np.ndarray | slice, threshold: float) -> np.ndarray:
        return cluster_by_average_linkage(
            len(graph.points),
            graph.edges[edge_selection],
            graph.link_probabilities[edge_selection],
            lambda sizes: np.full(len(sizes), threshold),
        )

    labels = cluster_edges(slice(None), LINK_THRESHOLD)
    is_oversized = np.bincount(labels, graph.fractions)[labels] > MAX_COMPLETENESS
    is_inner = np.diff(labels[graph.edges])[:, 0] == 0
    parts = cluster_edges(is_oversized[graph.edges[:, 0]] & is_inner, SPLIT_THRESHOLD)
    return ClusterSet(graph, compact_labels(np.where(is_oversized, parts + len(labels), labels)))


def merge_best_pairs(
    clusters: ClusterSet, pairs: np.ndarray, probabilities: np.ndarray, threshold: float
) -> ClusterSet:
    """Merge the mutually best of `pairs` (P, 2) whose `probabilities` (P,) exceed `threshold`."""
    count = len(clusters.sizes)
    is_merged = find_best_edges(count, pairs, probabilities).all(axis=1) & (
        probabilities > threshold
    )
    merged = label_connected_components(count, pairs[is_merged])
    return ClusterSet(clusters.graph, compact_labels(merged[clusters.labels]))
