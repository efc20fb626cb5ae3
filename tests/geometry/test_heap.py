import numpy as np

from phytomer.geometry.heap import create_heap, pop_heap, push_heap


def test_heap_pops_in_cost_order_after_decrease_key():
    costs = np.random.default_rng(0).random((2, 50), np.float32).cumsum(axis=0)[::-1]
    heap, size = create_heap(50), 0
    for (_, item), cost in np.ndenumerate(costs):
        size = push_heap(heap, size, item, cost)
    assert [pop_heap(heap, remaining) for remaining in range(size, 0, -1)] == np.argsort(
        costs[1]
    ).tolist()


def test_heap_orders_integer_costs_beyond_float32_precision():
    heap, size = create_heap(5), 0
    for item, offset in enumerate([3, 1, 4, 0, 2]):
        size = push_heap(heap, size, item, 2**40 + offset)
    assert [pop_heap(heap, remaining) for remaining in range(size, 0, -1)] == [3, 1, 4, 0, 2]
