import numpy as np
import pytest

from phytomer.traits.color import measure_leaf_colors
from phytomer.traits.table import Missing

GREEN, BLUISH_GREEN, YELLOW, BROWN = (60, 120, 40), (40, 90, 95), (200, 205, 60), (120, 80, 40)


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_yellow_and_brown_points_are_senescent_and_shadows_do_not_count(dtype, scale):
    colors = np.array([GREEN, BLUISH_GREEN, YELLOW, BROWN, (5, 5, 0), (9, 8, 8)], dtype) * scale
    rows = measure_leaf_colors(colors, np.array([2, 2, 2, 2, 2, 3]), [2, 3])
    assert rows[2] == pytest.approx(
        {"red": 85, "green": 100, "blue": 47, "senescent_fraction": 0.5}
    )
    assert isinstance(rows[3]["senescent_fraction"], Missing)


def test_a_uniform_color_is_no_color():
    assert measure_leaf_colors(np.full((4, 3), 200, np.uint8), np.full(4, 2), [2]) == {}
