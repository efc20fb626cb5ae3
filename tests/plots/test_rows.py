import numpy as np
import pytest

from phytomer.plots.rows import assign_rows, estimate_row_direction


@pytest.mark.parametrize(
    ("row_offsets", "count", "spacing"),
    [([0, 60, 120], 40, 25), (range(0, 700, 70), 3, 30), ([0], 9, 20), ([0, 30, 105, 135], 12, 18)],
)
def test_long_short_single_and_twin_rows_are_detected(row_offsets, count, spacing):
    rng = np.random.default_rng(0)
    bases = np.array(
        [(spacing * position, y) for y in row_offsets for position in range(count)], float
    )
    bases += rng.normal(0, 2, bases.shape)
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    assert abs(estimate_row_direction(bases @ rotation) @ rotation[0]) > 0.999
    rows, positions = assign_rows(bases)
    assert (count * (rows - 1) + positions - 1).tolist() == list(range(len(bases)))
