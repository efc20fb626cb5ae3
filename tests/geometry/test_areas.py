import numpy as np
import pytest

from phytomer.geometry import areas


def test_overlapping_projections_count_once():
    square = np.array([[[0, 0, 0], [0, 2, 0]], [[2, 0, 1], [2, 2, 1]]], float)
    assert areas.compute_projected_area([square, square + 1]) == pytest.approx(7, 0.005)
