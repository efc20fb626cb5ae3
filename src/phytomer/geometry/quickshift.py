"""Quickshift++ clustering on a positive scalar field: cluster cores, then hill climbing."""

import numpy as np

from phytomer.geometry.clusters import create_disjoint_sets, find_root
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.neighbors import Neighbors
from phytomer.geometry.transforms import compute_squared_distance

NO_CORE = -1


def find_cores(
    field: np.ndarray, neighbors: Neighbors, ratio: float, mask: np.ndarray
) -> np.ndarray:
    """Label the cluster cores among the points in `mask` (N,), in descending order of peak.

    Mutual `neighbors` are linked in descending order of `field` (N,). A component becomes a core
    when the level falls below `ratio` times its peak, unless it already contains one. Other points
    get `NO_CORE`.
    """
    return _sweep_level_sets(
        field,
        _sort_descending(field, mask),
        neighbors.index,
        neighbors.distance,
        np.ascontiguousarray(neighbors.distance[:, -1]),
        ratio,
    )


def assign_to_cores(
    points: np.ndarray, field: np.ndarray, neighbors: Neighbors, cores: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Label the `points` (N, 3) in `mask` (N,) with one of `cores` (N,), by hill climbing.

    Each step goes to the nearest point of higher `field` (N,), among `neighbors` if there is one.
    """
    return _climb_to_cores(points, _sort_descending(field, mask), neighbors.index, cores.copy())


def _sort_descending(field: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the indices in `mask`, in descending order of `field`."""
    index = np.flatnonzero(mask)
    return index[np.argsort(-field[index])].astype(np.int32)


@compile_kernel
def _sweep_level_sets(
    field: np.ndarray,
    order: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
    knn_distance: np.ndarray,
    ratio: float,
) -> np.ndarray:
    """Return the core labels, adding the points to a union-find structure in `order`."""
    n = len(field)
    parent = create_disjoint_sets(n)
    next_member = create_disjoint_sets(n)  # A circular linked list per component.
    added, has_core = np.zeros(n, np.bool_), np.zeros(n, np.bool_)
    cores = np.full(n, NO_CORE, np.int32)
    core_count = peak_rank = 0
    for i in order:
        root = find_root(parent, i)
        for slot in range(index.shape[1]):
            j = np.uint32(index[i, slot])  # Unsigned, so that indexing has no sign to check.
            if added[j] and parent[j] != root and distance[i, slot] <= knn_distance[j]:
                other_root = find_root(parent, parent[j])
                if other_root != root:
                    parent[root] = other_root
                    has_core[other_root] |= has_core[root]
                    next_member[root], next_member[other_root] = (
                        next_member[other_root],
                        next_member[root],
                    )
                    root = other_root
        added[i] = True
        while field[i] < ratio * field[order[peak_rank]]:
            member = find_root(parent, order[peak_rank])
            if not has_core[member]:
                has_core[member] = True
                while cores[member] == NO_CORE:
                    cores[member] = core_count
                    member = next_member[member]
                core_count += 1
            peak_rank += 1
    return cores


@compile_kernel
def _climb_to_cores(
    points: np.ndarray, order: np.ndarray, index: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Give each unlabelled point the label of the nearest point before it in `order`."""
    visited = np.zeros(len(points), np.bool_)
    for rank, i in enumerate(order):
        if labels[i] == NO_CORE:
            target = -1
            for j in index[i]:
                if visited[j]:
                    target = j
                    break
            if target < 0:
                min_squared = np.inf
                for j in order[:rank]:
                    squared = compute_squared_distance(points, i, j)
                    if squared < min_squared:
                        min_squared, target = squared, j
            labels[i] = labels[target] if target >= 0 else 0
        visited[i] = True
    return labels
