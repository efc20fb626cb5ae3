"""The exact k-NN table of a cloud, by SIMD search in a bounding volume hierarchy.

Each leaf is a block of points in Morton order, whose points are queried together. For k up to about
16 this is several times faster than a k-d tree, whose branches mispredict.
"""

import numpy as np

from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.geometry.neighbors import Neighbors
from phytomer.geometry.sampling import compute_block_bounds, compute_morton_order
from phytomer.geometry.simd import (
    LANE_COUNT,
    broadcast_scalar,
    is_any_less,
    load_vector,
    select_less,
    store_vector,
)

MAX_DEPTH = 32  # Of the hierarchy, for up to 2**31 points.


def find_neighbors(points: np.ndarray, k: int) -> Neighbors:
    """Return `KDTree(points).query(k)` of `points` (N, 3) as float32; ties may differ."""
    order, shape = compute_morton_order(points), (len(points), min(k, len(points)))
    columns = np.ascontiguousarray(points.take(order, axis=0).T, np.float32)
    neighbors = Neighbors(np.empty(shape, np.int32), np.empty(shape, np.float32))
    boxes = _build_hierarchy(columns, 1 << (len(points) // LANE_COUNT).bit_length())
    run_in_parallel(_fill_neighbors, len(points), columns, order, boxes, *neighbors)
    return neighbors


@compile_kernel
def _build_hierarchy(columns: np.ndarray, leaf_count: int) -> np.ndarray:
    """Return the lower and upper corners (2 * `leaf_count`, 2, 3) of a binary tree's nodes.

    The children of node n are 2n and 2n + 1, and the leaves bound the blocks of `columns` (3, N).
    """
    boxes = np.empty((2 * leaf_count, 2, 3), np.float32)
    low, high = compute_block_bounds(columns, LANE_COUNT, leaf_count)
    for node in range(2 * leaf_count - 1, 0, -1):
        for axis in range(3):
            if node < leaf_count:
                lower = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
                upper = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])
            else:
                lower, upper = low[axis, node - leaf_count], high[axis, node - leaf_count]
            boxes[node, 0, axis], boxes[node, 1, axis] = lower, upper
    return boxes


@compile_kernel
def _fill_neighbors(
    start: int,
    stop: int,
    columns: np.ndarray,
    order: np.ndarray,
    boxes: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    """Fill `index` and `distance` (N, k) for the blocks that begin between `start` and `stop`.

    `columns` (3, N) are the points in `order`, and `boxes` is their hierarchy.
    """
    (point_count, k), leaf_count = index.shape, len(boxes) // 2
    queries, stack = np.empty((3, LANE_COUNT), np.float32), np.empty(MAX_DEPTH, np.int64)
    # For each rank and query: a squared distance, and the bits of its point's index.
    best = np.zeros((k, 2, LANE_COUNT), np.float32)
    for block in range(-(-start // LANE_COUNT), -(-stop // LANE_COUNT)):
        first = block * LANE_COUNT
        for lane in range(LANE_COUNT):
            for axis in range(3):
                queries[axis, lane] = columns[axis, min(first + lane, point_count - 1)]
            for rank in range(k):
                best[rank, 0, lane] = np.inf
        # The block's own leaf comes first, then the sibling of each of its ancestors.
        ancestor = stack[0] = leaf_count + block
        stack_size = 1
        while stack_size or ancestor > 1:
            if not stack_size:
                stack[0], stack_size, ancestor = ancestor ^ 1, 1, ancestor >> 1
            node, stack_size = stack[stack_size - 1], stack_size - 1
            if not _is_box_near(queries, boxes, node, best):
                continue
            if node >= leaf_count:
                _insert_block(queries, columns, node - leaf_count, best)
            else:
                stack[stack_size], stack[stack_size + 1] = 2 * node, 2 * node + 1
                stack_size += 2
        for lane in range(min(LANE_COUNT, point_count - first)):
            for rank in range(k):
                point = np.float32(best[rank, 1, lane]).view(np.int32)
                index[order[first + lane], rank] = order[point]
                distance[order[first + lane], rank] = np.sqrt(best[rank, 0, lane])


@compile_kernel
def _is_box_near(queries: np.ndarray, boxes: np.ndarray, node: int, best: np.ndarray) -> bool:
    """Return whether the box of `node` is nearer to any of `queries` than its last `best`."""
    squared = broadcast_scalar(0)
    for axis in range(3):
        query = load_vector(queries, axis * LANE_COUNT)
        lower, upper = (
            broadcast_scalar(boxes[node, 0, axis]),
            broadcast_scalar(boxes[node, 1, axis]),
        )
        gap = query - select_less(query, lower, lower, select_less(query, upper, query, upper))
        squared = squared + gap * gap
    return is_any_less(squared, load_vector(best, best.size - 2 * LANE_COUNT))


@compile_kernel
def _insert_block(queries: np.ndarray, columns: np.ndarray, block: int, best: np.ndarray) -> None:
    """Insert the points of `block` into the sorted lists `best` of all `queries`."""
    for point in range(block * LANE_COUNT, min((block + 1) * LANE_COUNT, columns.shape[1])):
        squared, index = broadcast_scalar(0), broadcast_scalar(np.int32(point).view(np.float32))
        for axis in range(3):
            gap = load_vector(queries, axis * LANE_COUNT) - broadcast_scalar(columns[axis, point])
            squared = squared + gap * gap
        if is_any_less(squared, load_vector(best, best.size - 2 * LANE_COUNT)):
            # Each rank takes the previous rank's entry, the new one or its own.
            previous_squared = previous_index = broadcast_scalar(0)
            for offset in range(0, best.size, 2 * LANE_COUNT):
                own_squared = load_vector(best, offset)
                own_index = load_vector(best, offset + LANE_COUNT)
                new_squared = select_less(squared, own_squared, squared, own_squared)
                new_squared = select_less(
                    new_squared, previous_squared, previous_squared, new_squared
                )
                new_index = select_less(squared, own_squared, index, own_index)
                new_index = select_less(squared, previous_squared, previous_index, new_index)
                store_vector(best, offset, new_squared)
                store_vector(best, offset + LANE_COUNT, new_index)
                previous_squared, previous_index = own_squared, own_index
