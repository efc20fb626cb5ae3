"""Euclidean cluster extraction, by union-find over the cells of a grid."""

import numpy as np

from phytomer.geometry.clusters import compact_labels, create_disjoint_sets, find_root, flatten_sets
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_squared_distance

# Cell size over `distance`: just under 1 / sqrt(3), so a cell's points are all connected.
CELL_SIZE_RATIO = 0.577


def extract_euclidean_clusters(points: np.ndarray, distance: float) -> np.ndarray:
    """Label the exact connected components of `points` (N, 3), linked within `distance`."""
    cells = ((points - points.min(axis=0)) / (CELL_SIZE_RATIO * distance)).astype(np.int64) + 2
    _, y_size, z_size = (int(column.max()) + 3 for column in cells.T)
    keys = (cells[:, 0] * y_size + cells[:, 1]) * z_size + cells[:, 2]
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
    sorted_points = np.ascontiguousarray(points.take(order, axis=0), np.float64)
    roots = _merge_cells(sorted_points, keys[starts[:-1]], starts, y_size, z_size, distance**2)
    labels = np.empty(len(points), np.int32)
    labels[order] = np.repeat(compact_labels(roots), np.diff(starts))
    return labels


@compile_kernel
def _merge_cells(
    points: np.ndarray,
    keys: np.ndarray,
    starts: np.ndarray,
    y_size: int,
    z_size: int,
    max_squared_distance: float,
) -> np.ndarray:
    """Return each cell's root, after merging the cells that have a pair of points in range.

    `keys` are the sorted linear cell indices; cell i holds `points[starts[i] : starts[i + 1]]`.
    """
    parent = create_disjoint_sets(len(keys))
    # Adjacent cells first: most farther pairs are then already merged, and are skipped.
    for cell_radius in (1, 2):
        for x in range(cell_radius + 1):
            for y in range(-cell_radius if x else 0, cell_radius + 1):
                offset, cursor = (x * y_size + y) * z_size, 0
                for a in range(len(keys)):
                    while cursor < len(keys) and keys[cursor] < keys[a] + offset - cell_radius:
                        cursor += 1
                    b = max(cursor, a + 1)
                    while b < len(keys) and keys[b] <= keys[a] + offset + cell_radius:
                        first, second = find_root(parent, a), find_root(parent, b)
                        if first != second and _has_close_pair(
                            points, starts, a, b, max_squared_distance
                        ):
                            parent[max(first, second)] = min(first, second)
                        b += 1
    return flatten_sets(parent)


@compile_kernel
def _has_close_pair(
    points: np.ndarray, starts: np.ndarray, a: int, b: int, max_squared_distance: float
) -> bool:
    """Return whether any point of cell `a` is in range of a point of cell `b`."""
    for i in range(starts[a], starts[a + 1]):
        for j in range(starts[b], starts[b + 1]):
            if compute_squared_distance(points, i, j) <= max_squared_distance:
                return True
    return False
