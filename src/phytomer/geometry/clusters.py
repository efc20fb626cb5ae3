"""Union-find, connected components, label arrays and average-linkage clustering on graphs."""

from collections.abc import Callable

import numpy as np

from phytomer.geometry.jit import compile_kernel


@compile_kernel
def create_disjoint_sets(count: int) -> np.ndarray:
    """Create the union-find parent array of `count` singleton sets."""
    return np.arange(count, dtype=np.int32)


@compile_kernel
def find_root(parent: np.ndarray, member: int) -> int:
    """Return the root of `member`'s set, halving its path in `parent` in place."""
    while parent[member] != member:
        parent[member] = parent[parent[member]]
        member = parent[member]
    return member


@compile_kernel
def merge_sets(parent: np.ndarray, first: int, second: int) -> None:
    """Merge the sets of `first` and `second` in `parent`, in place, under the lower root."""
    a, b = find_root(parent, first), find_root(parent, second)
    parent[max(a, b)] = min(a, b)


@compile_kernel
def flatten_sets(parent: np.ndarray) -> np.ndarray:
    """Point each member of the union-find array `parent` at its root, in place; return it."""
    for member in range(len(parent)):
        parent[member] = find_root(parent, member)
    return parent


def compact_labels(labels: np.ndarray) -> np.ndarray:
    """Renumber non-negative `labels` (N,) as 0, 1, 2, ..., preserving their order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


def group_indices(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each label 0, 1, 2, ... in `labels` (N,), skipping negative labels."""
    keys = (
        labels.astype(np.int16) if labels.max(initial=0) < 2**15 else labels
    )  # Enables radix sort.
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.cumsum(np.bincount(np.maximum(labels, -1) + 1)))[1:-1]


def compute_majority_labels(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the most frequent of the non-negative `labels` (N,) in each of `groups` (N,)."""
    label_count = int(labels.max()) + 1
    keys, counts = np.unique(groups.astype(np.int64) * label_count + labels, return_counts=True)
    keys = keys[np.argsort(counts, kind="stable")]
    majority = np.zeros(groups.max() + 1, np.int32)
    majority[keys // label_count] = keys % label_count  # The last write, the highest count, wins.
    return majority


def compute_iou_matrix(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the IoU of each label of `first` (N,) with each of `second` (N,), as `shape`."""
    pair_counts = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1])
    intersections = pair_counts.reshape(shape)
    unions = intersections.sum(axis=0) + intersections.sum(axis=1)[:, None] - intersections
    return intersections / np.maximum(unions, 1)


def compute_majority_mask(groups: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return, for each of `groups` (N,), whether `mask` (N,) is true for over half its members."""
    return np.bincount(groups, mask) > np.bincount(groups) / 2


def label_connected_components(count: int, edges: np.ndarray) -> np.ndarray:
    """Label the connected components of the graph of `count` nodes and `edges` (E, 2)."""
    return compact_labels(_compute_component_roots(count, np.ascontiguousarray(edges, np.int32)))


def find_best_edges(count: int, edges: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return an (E, 2) mask of the endpoints at which each edge has the highest score.

    The graph has `count` nodes and `edges` (E, 2) with non-negative `scores` (E,). Ties all count.
    """
    edges, scores = np.ascontiguousarray(edges, np.int64), scores.astype(np.float64)
    return _compute_max_scores(count, edges, scores)[edges] == scores[:, None]


def merge_parallel_edges(
    count: int, edges: np.ndarray, weight_sums: np.ndarray, edge_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the duplicates in undirected `edges` (E, 2) on `count` nodes, and drop self-loops.

    Return the unique edges, and `weight_sums` (E,) and `edge_counts` (E,) summed over each.
    """
    return _merge_parallel_edges(
        count,
        np.ascontiguousarray(edges, np.int64),
        weight_sums.astype(np.float64),
        edge_counts.astype(np.float64),
    )


def cluster_by_average_linkage(
    count: int,
    edges: np.ndarray,
    probabilities: np.ndarray,
    get_threshold: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Label `count` nodes by average-linkage agglomerative clustering.

    `probabilities` (E,) are the affinities of `edges` (E, 2). Two clusters merge, highest affinity
    first, while the mean over the edges between them exceeds `get_threshold(smaller_size)`.
    """
    thresholds = get_threshold(np.arange(count + 1)).astype(np.float64)
    edges = np.ascontiguousarray(edges, np.int64)
    return compact_labels(_agglomerate(count, edges, probabilities.astype(np.float64), thresholds))


@compile_kernel
def _agglomerate(
    count: int, edges: np.ndarray, weight_sums: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Return each node's root under average linkage; `thresholds` are indexed by cluster size."""
    parent, edge_counts, has_merged = create_disjoint_sets(count), np.ones(len(edges)), True
    while has_merged:
        edges, weight_sums, edge_counts = _merge_parallel_edges(
            count, edges, weight_sums, edge_counts
        )
        sizes = np.zeros(count, np.int32)
        for root in parent:
            sizes[root] += 1
        means, has_merged = np.zeros(len(edges)), False
        for edge in range(len(edges)):
            a, b, mean = edges[edge, 0], edges[edge, 1], weight_sums[edge] / edge_counts[edge]
            if mean > thresholds[min(sizes[a], sizes[b])]:
                means[edge] = mean
        best_means = _compute_max_scores(count, edges, means)
        # Exact linkage merges only mutual best pairs, which takes many iterations. Here an edge
        # need only be the best of the smaller cluster.
        for edge in range(len(edges)):
            a, b = edges[edge, 0], edges[edge, 1]
            if 0 < means[edge] == best_means[a if sizes[a] <= sizes[b] else b]:
                merge_sets(parent, a, b)
                has_merged = True
        flatten_sets(parent)
        for edge in range(len(edges)):
            edges[edge, 0], edges[edge, 1] = parent[edges[edge, 0]], parent[edges[edge, 1]]
    return parent


@compile_kernel
def _compute_max_scores(count: int, edges: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the highest of `scores` (E,) among the `edges` (E, 2) at each of `count` nodes."""
    max_scores = np.zeros(count)
    for edge in range(len(edges)):
        for node in (edges[edge, 0], edges[edge, 1]):
            max_scores[node] = max(max_scores[node], scores[edge])
    return max_scores


@compile_kernel
def _merge_parallel_edges(
    count: int, edges: np.ndarray, weight_sums: np.ndarray, edge_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `merge_parallel_edges`, by linked lists of the edges at each lower node."""
    head, next_edge = np.full(count, -1, np.int32), np.empty(len(edges), np.int32)
    for edge in range(len(edges) - 1, -1, -1):
        if edges[edge, 0] != edges[edge, 1]:
            lower = min(edges[edge, 0], edges[edge, 1])
            next_edge[edge], head[lower] = head[lower], edge
    merged, sums, counts = np.empty_like(edges), np.zeros(len(edges)), np.zeros(len(edges))
    latest_row, row_count = np.full(count, -1, np.int32), 0
    for lower in range(count):
        edge, first_row = head[lower], row_count
        while edge >= 0:
            upper = max(edges[edge, 0], edges[edge, 1])
            if latest_row[upper] < first_row:
                merged[row_count, 0], merged[row_count, 1] = lower, upper
                latest_row[upper], row_count = row_count, row_count + 1
            sums[latest_row[upper]] += weight_sums[edge]
            counts[latest_row[upper]] += edge_counts[edge]
            edge = next_edge[edge]
    return merged[:row_count], sums[:row_count], counts[:row_count]


@compile_kernel
def _compute_component_roots(count: int, edges: np.ndarray) -> np.ndarray:
    """Return the lowest node index in each node's connected component."""
    parent = create_disjoint_sets(count)
    for edge in range(len(edges)):
        merge_sets(parent, edges[edge, 0], edges[edge, 1])
    return flatten_sets(parent)
