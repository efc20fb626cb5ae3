"""k-nearest-neighbour (k-NN) search: a k-d tree, and brute force for feature vectors."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel, get_thread_count, run_in_parallel
from phytomer.geometry.sampling import quantize_voxel_size, voxelize

# `query_dense` voxelizes the queries from this many queries per point, at this multiple of the
# point spacing. The minimum size keeps a cloud in its canonical frame within the voxel grid.
DENSE_QUERY_RATIO, VOXEL_SIZE_RATIO, MIN_VOXEL_SIZE = 25, 0.6, 1e-4
# The macOS wheels of pykdtree, pycolmap and PyTorch each bundle OpenMP, and two copies in one
# process abort it. SciPy's tree is slower, but uses plain threads.
USE_SCIPY_TREE = sys.platform == "darwin"
CHUNK_SIZE = 250_000
BLOCK_ROWS = 64  # Rows per matrix product, so that the result stays in the CPU cache.


class Neighbors(NamedTuple):
    """`index` and `distance` (Q, k), nearest first. A point of the tree is its own nearest."""

    index: np.ndarray  # type: ignore[assignment]
    distance: np.ndarray


class KDTree:
    """A k-d tree over `points` (N, D) that computes distances in their dtype."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = np.ascontiguousarray(points)
        self._query_tree = _build_tree_query(self.points)

    def query(self, k: int, queries: np.ndarray | None = None) -> Neighbors:
        """Find the `k` nearest points (at most N) to `queries` (Q, D), by default `points`."""
        queries = self.points if queries is None else queries
        k = min(k, len(self.points))
        if not len(queries):
            return Neighbors(np.empty((0, k), np.int32), np.empty((0, k), self.points.dtype))
        distance, index = self._query_tree(np.ascontiguousarray(queries, self.points.dtype), k=k)
        index = index.astype(np.uint32, copy=False).view(np.int32)
        distance = distance.astype(self.points.dtype, copy=False)
        return Neighbors(index.reshape(-1, k), distance.reshape(-1, k))

    def query_within(self, queries: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the index (Q,) of the nearest point to each of `queries` (Q, D), or -1.

        Only points within `max_distance` count, which shortens the search.
        """
        if not len(queries):
            return np.empty(0, np.int32)
        queries = np.ascontiguousarray(queries, self.points.dtype)
        distance, index = self._query_tree(queries, distance_upper_bound=max_distance)
        return np.where(distance < max_distance, index.astype(np.int32), -1)

    def iterate_neighbors(self, k: int) -> Iterator[Neighbors]:
        """Yield `query(k)` for consecutive chunks of `points`, which bounds the memory."""
        for start in range(0, len(self.points), CHUNK_SIZE):
            yield self.query(k, self.points[start : start + CHUNK_SIZE])

    def query_dense(self, queries: np.ndarray) -> Neighbors:
        """Approximate `query(1, queries)`, to transfer labels to a cloud that may be far denser.

        Dense `queries` (Q, 3) are grouped into voxels smaller than the point spacing, and each
        voxel is queried once.
        """
        if len(queries) < DENSE_QUERY_RATIO * len(self.points):
            return self.query(1, queries)
        spacing = np.median(self.query(2, self.points[::16]).distance[:, -1])
        voxels = voxelize(
            queries, quantize_voxel_size(max(VOXEL_SIZE_RATIO * spacing, MIN_VOXEL_SIZE))
        )
        return Neighbors(
            *(values[voxels.voxel_index] for values in self.query(1, voxels.centroids))
        )

    def query_nearest_index(self, queries: np.ndarray) -> np.ndarray:
        """Return the index (Q,) of the nearest point to each of `queries` (Q, D)."""
        return self.query(1, queries).index[:, 0]


def _build_tree_query(points: np.ndarray) -> Any:
    """Index `points`; return the function from queries and `k` to distances and indices."""
    if USE_SCIPY_TREE:
        from scipy.spatial import cKDTree

        return partial(cKDTree(points, balanced_tree=False).query, workers=get_thread_count())
    from pykdtree import kdtree

    return kdtree.KDTree(points).query


def restrict_neighbors(points: np.ndarray, neighbors: Neighbors, mask: np.ndarray) -> None:
    """Update `neighbors` in place, so that the `points` in `mask` (N,) list only each other.

    Only the rows that list an excluded point are queried again.
    """
    selected, k = np.flatnonzero(mask), neighbors.index.shape[1]
    if len(selected) >= k:
        stale = np.flatnonzero(mask & ~mask.take(neighbors.index).all(axis=1))
        updated = KDTree(points.take(selected, axis=0)).query(k, points[stale])
        neighbors.index[stale], neighbors.distance[stale] = (
            selected[updated.index],
            updated.distance,
        )


def find_feature_neighbors(features: np.ndarray, k: int) -> np.ndarray:
    """Return the indices (N, k) of the `k` nearest rows to each row of `features` (N, D).

    A row is its own neighbour. The search is brute force, since D is too large for a k-d tree.
    """
    half_squared_norms = np.einsum("ij,ij->i", features, features) / 2
    nearest = np.empty((len(features), min(k, len(features))), np.int32)

    def search_rows(start: int, stop: int) -> None:
        for first in range(start, stop, BLOCK_ROWS):
            rows = slice(first, min(first + BLOCK_ROWS, stop))
            _select_nearest(features[rows] @ features.T, half_squared_norms, nearest[rows])

    run_in_parallel(search_rows, len(features))
    return nearest


@compile_kernel
def _select_nearest(
    products: np.ndarray, half_squared_norms: np.ndarray, nearest: np.ndarray
) -> None:
    """Fill `nearest` (B, k) by insertion sort, from the dot `products` (B, N) of B rows."""
    k = nearest.shape[1]
    distances = np.empty(k, np.float32)
    for row in range(len(products)):
        distances[:], nearest[row], kth_distance = np.inf, 0, np.float32(np.inf)
        for j in range(len(half_squared_norms)):
            distance = half_squared_norms[j] - products[row, j]
            if distance < kth_distance:
                _insert_neighbor(nearest[row], distances, j, distance)
                kth_distance = distances[k - 1]


@compile_kernel
def select_feature_neighbors(features: np.ndarray, candidates: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` of each row's `candidates` (N, M) that are nearest in `features` (N, D)."""
    k = min(k, candidates.shape[1])
    nearest, distances = np.zeros((len(candidates), k), np.int32), np.empty(k, np.float32)
    for i in range(len(candidates)):
        distances[:] = np.inf
        for j in candidates[i]:
            distance = np.float32(0)
            for channel in range(features.shape[1]):
                distance += (features[i, channel] - features[np.uint32(j), channel]) ** 2
            if distance < distances[k - 1]:
                _insert_neighbor(nearest[i], distances, j, distance)
    return nearest


@compile_kernel
def _insert_neighbor(
    indices: np.ndarray, distances: np.ndarray, index: int, distance: np.float32
) -> None:
    """Insert `index` into `indices` (k,), sorted by `distances` (k,); the last entry is dropped."""
    slot = len(indices) - 1
    while slot and distances[slot - 1] > distance:
        distances[slot], indices[slot] = distances[slot - 1], indices[slot - 1]
        slot -= 1
    distances[slot], indices[slot] = distance, index
