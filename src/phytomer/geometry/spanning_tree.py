"""Minimum spanning forests, rooted at their centroids by leaf pruning."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import create_disjoint_sets, find_root
from phytomer.geometry.heap import create_heap, pop_heap, push_heap
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_squared_distance


class SpanningForest(NamedTuple):
    """Per node: its `parent`, toward the centroid of its tree, and measures of its subtree."""

    parent: np.ndarray
    subtree_size: np.ndarray
    """The number of nodes, including this one."""
    subtree_length: np.ndarray
    """The Euclidean length of the longest path down from this node."""
    subtree_tip: np.ndarray
    """The leaf node at the end of that path."""


def build_spanning_forest(
    points: np.ndarray, edges: np.ndarray, costs: np.ndarray
) -> SpanningForest:
    """Build the minimum spanning forest of `edges` (E, 2) with `costs` (E,) on `points` (N, 3)."""
    return SpanningForest(
        *_prune_leaves(points, np.ascontiguousarray(edges, np.int32), np.argsort(costs))
    )


@compile_kernel
def _prune_leaves(
    points: np.ndarray, edges: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Run Kruskal's algorithm on the edges in `order`, then prune the smallest subtree first."""
    count = len(points)
    sets, degree = create_disjoint_sets(count), np.zeros(count, np.int32)
    neighbor_xor = np.zeros(count, np.int32)  # At a leaf, this is its only neighbour.
    for edge in order:
        a, b = edges[edge, 0], edges[edge, 1]
        first, second = find_root(sets, a), find_root(sets, b)
        if first != second:
            sets[first] = second
            degree[a], degree[b] = degree[a] + 1, degree[b] + 1
            neighbor_xor[a], neighbor_xor[b] = neighbor_xor[a] ^ b, neighbor_xor[b] ^ a
    parent, tip = create_disjoint_sets(count), create_disjoint_sets(count)
    subtree_size, subtree_length = np.ones(count, np.int32), np.zeros(count, np.float32)
    # A leaf's cost is `subtree_size * count + node`, which breaks ties by index.
    heap, size = create_heap(count), 0
    for node in range(count):
        if degree[node] == 1:
            size = push_heap(heap, size, node, count + node)
    while size:
        node, size = pop_heap(heap, size), size - 1
        if degree[node]:
            neighbor = parent[node] = neighbor_xor[node]
            neighbor_xor[neighbor] ^= node
            degree[neighbor] -= 1
            subtree_size[neighbor] += subtree_size[node]
            length = subtree_length[node] + compute_squared_distance(points, node, neighbor) ** 0.5
            if length > subtree_length[neighbor]:
                subtree_length[neighbor], tip[neighbor] = length, tip[node]
            if degree[neighbor] == 1:
                cost = np.int64(subtree_size[neighbor]) * count + neighbor
                size = push_heap(heap, size, neighbor, cost)
    return parent, subtree_size, subtree_length, tip
