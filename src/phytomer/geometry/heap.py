"""An indexed binary min-heap with decrease-key, for use inside Numba kernels."""

import numpy as np

from phytomer.geometry.jit import compile_kernel

ABSENT = -1
# The item in each slot, the cost in each slot, and the slot of each item.
type Heap = tuple[np.ndarray, np.ndarray, np.ndarray]


@compile_kernel
def create_heap(count: int) -> Heap:
    """Allocate an empty heap for the items 0 to `count` - 1. The caller tracks its size."""
    # Costs are float64, which is exact for float32 distances and for integer keys below 2**53.
    return np.empty(count, np.int32), np.empty(count, np.float64), np.full(count, ABSENT, np.int32)


@compile_kernel
def push_heap(heap: Heap, size: int, item: int, cost: float) -> int:
    """Insert `item`, or decrease its cost to `cost`, in a heap of `size`. Return the new size."""
    items, costs, slots = heap
    slot = slots[item]
    if slot == ABSENT:
        slot, size = size, size + 1
    while slot and costs[(slot - 1) >> 1] > cost:
        parent = (slot - 1) >> 1
        items[slot], costs[slot], slots[items[parent]] = items[parent], costs[parent], slot
        slot = parent
    items[slot], costs[slot], slots[item] = item, cost, slot
    return size


@compile_kernel
def pop_heap(heap: Heap, size: int) -> int:
    """Remove and return the item of lowest cost from a heap of `size` items."""
    items, costs, slots = heap
    minimum, last, cost, slot = items[0], items[size - 1], costs[size - 1], 0
    while 2 * slot + 2 < size:
        child = 2 * slot + 1
        child += costs[child + 1] < costs[child]
        if costs[child] >= cost:
            break
        items[slot], costs[slot], slots[items[child]] = items[child], costs[child], slot
        slot = child
    items[slot], costs[slot], slots[last] = last, cost, slot
    slots[minimum] = ABSENT
    return int(minimum)
