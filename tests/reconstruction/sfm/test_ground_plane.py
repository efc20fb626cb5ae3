"""Ground plane detection."""

import numpy as np
import pytest

from phytomer.reconstruction.sfm.ground_plane import find_ground_plane


def test_ground_plane_is_the_table_not_soil_or_canopy():
    rng = np.random.default_rng(0)
    table = rng.normal((0, 0, -0.6), (0.3, 0.3, 0.003), (100, 3))
    soil = rng.normal((0, 0, -0.45), (0.05, 0.05, 0.002), (3000, 3))
    canopy = rng.normal((0, 0, -0.1), (0.2, 0.2, 0.08), (3000, 3))
    assert find_ground_plane(np.vstack([table, soil, canopy])).height == pytest.approx(
        -0.6, abs=0.005
    )
    assert find_ground_plane(np.vstack([soil, canopy])) is None
