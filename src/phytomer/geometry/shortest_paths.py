"""Geodesic distances on k-NN graphs: Dijkstra's algorithm, connecting edges and path flow."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.heap import create_heap, pop_heap, push_heap
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_norms, compute_squared_distance


class ShortestPaths(NamedTuple):
    """A shortest-path tree: each node's `distance` and `predecessor` (itself at a source).

    `order` lists the reachable nodes in ascending distance.
    """

    distance: np.ndarray
    predecessor: np.ndarray
    order: np.ndarray


def build_knn_edges(index: np.ndarray) -> np.ndarray:
    """Convert the k-NN table `index` (N, k) to (node, neighbour) edges (N * k, 2)."""
    edges = np.empty((*index.shape, 2), np.int32)
    edges[..., 0], edges[..., 1] = np.arange(len(index))[:, None], index
    return edges.reshape(-1, 2)


def compute_edge_lengths(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute the Euclidean length of each of `edges` (E, 2) between `points` (N, 3)."""
    return compute_norms(points.take(edges[:, 0], axis=0) - points.take(edges[:, 1], axis=0))


def find_connecting_edges(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Find the shortest extra edges that connect the graph of `points` (N, 3) and `edges`.

    The time is quadratic in N, so this suits a few thousand nodes.
    """
    component = label_connected_components(len(points), edges)
    is_outside, connecting_edges = component != np.bincount(component).argmax(), []
    nearest_inside, min_squared = np.zeros(len(points), np.int32), np.full(len(points), np.inf)
    # Prim's algorithm over whole components; only nodes outside the tree are compared.
    is_added = ~is_outside
    while len(outside := np.flatnonzero(is_outside)):
        _update_nearest(points, np.flatnonzero(is_added), outside, min_squared, nearest_inside)
        nearest = outside[min_squared[outside].argmin()]
        connecting_edges.append((nearest_inside[nearest], nearest))
        is_outside &= ~(is_added := component == component[nearest])
    return np.array(connecting_edges, np.int32).reshape(-1, 2)


def compute_shortest_paths(
    count: int, edges: np.ndarray, costs: np.ndarray, sources: np.ndarray
) -> ShortestPaths:
    """Run Dijkstra's algorithm from the nodes `sources` on an undirected graph.

    The graph has `count` nodes and `edges` (E, 2) with non-negative `costs` (E,).
    """
    edges, costs = np.ascontiguousarray(edges, np.int32), np.ascontiguousarray(costs, np.float32)
    return ShortestPaths(*_run_dijkstra(count, edges, costs, np.array(sources, np.int32)))


def compute_path_flow(points: np.ndarray, paths: ShortestPaths) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's Euclidean path length over `points`, and its subtree size in `paths`."""
    edge_lengths = np.linalg.norm(points - points[paths.predecessor], axis=1).astype(np.float32)
    return _accumulate_lengths(edge_lengths, *paths[1:]), count_subtree_nodes(*paths[1:])


def find_local_maxima(field: np.ndarray, neighbors: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the local maximum of `field` (N,) that each node reaches by steepest ascent.

    `neighbors` (N, k) is the k-NN table, and `costs` (N, k) are its edge lengths.
    """
    # Slopes along shortest paths are equal; the offset breaks ties in favour of the longer edge.
    slopes = (field[neighbors] - field[:, None]) / (costs + 0.02 * costs.mean() + 1e-9)
    nodes = np.arange(len(field), dtype=np.int32)
    steepest = slopes.argmax(axis=1)
    successor = np.where(slopes[nodes, steepest] > 0, neighbors[nodes, steepest], nodes)
    while not np.array_equal(jumped := successor[successor], successor):
        successor = jumped
    return successor


@compile_kernel
def _update_nearest(
    points: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    min_squared: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Update `min_squared` and `nearest` (N,) of each of `targets` from `sources`."""
    for source in sources:
        for target in targets:
            squared = compute_squared_distance(points, source, target)
            if squared < min_squared[target]:
                min_squared[target], nearest[target] = squared, source


@compile_kernel
def _run_dijkstra(
    count: int, edges: np.ndarray, costs: np.ndarray, sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `ShortestPaths`."""
    # Adjacency as linked lists: `head[node]`, then `next_edge[half_edge]`, both offset by one.
    head, next_edge = np.zeros(count, np.int32), np.empty(2 * len(edges), np.int32)
    for half_edge in range(2 * len(edges)):
        node = edges[half_edge >> 1, half_edge & 1]
        next_edge[half_edge], head[node] = head[node], half_edge + 1
    distance, predecessor = np.full(count, np.inf, np.float32), np.arange(count, dtype=np.int32)
    heap, size = create_heap(count), 0
    for node in sources:
        distance[node] = 0
        size = push_heap(heap, size, node, distance[node])
    order, visited_count = np.empty(count, np.int32), 0
    while size:
        node = order[visited_count] = pop_heap(heap, size)
        visited_count, size = visited_count + 1, size - 1
        half_edge = head[node] - 1
        while half_edge >= 0:
            neighbor = edges[half_edge >> 1, 1 - (half_edge & 1)]
            total = np.float32(distance[node] + costs[half_edge >> 1])
            if total < distance[neighbor]:
                distance[neighbor], predecessor[neighbor] = total, node
                size = push_heap(heap, size, neighbor, distance[neighbor])
            half_edge = next_edge[half_edge] - 1
    return distance, predecessor, order[:visited_count]


@compile_kernel
def _accumulate_lengths(
    edge_lengths: np.ndarray, predecessor: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Accumulate the `edge_lengths` (N,) down the shortest-path tree."""
    lengths = np.zeros(len(edge_lengths), np.float32)
    for node in order:
        lengths[node] = lengths[predecessor[node]] + edge_lengths[node]
    return lengths


@compile_kernel
def count_subtree_nodes(predecessor: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return each node's subtree size, for the fields of `ShortestPaths`."""
    sizes = np.ones(len(predecessor), np.int32)
    for node in order[::-1]:
        sizes[predecessor[node]] += sizes[node] * (predecessor[node] != node)
    return sizes
