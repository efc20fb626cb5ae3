"""Isosurface extraction for tubes."""

import numpy as np

from phytomer.reconstruction.masking.visual_hull import BRICK_SIZE
from phytomer.reconstruction.mvs.tube_surface import extract_tube_surface
from tests.reconstruction.helpers import build_hull


def test_dense_line_is_a_tube_only_on_a_ridge_of_the_hull():
    _, y, z = np.indices((6 * BRICK_SIZE,) * 3) - 3 * BRICK_SIZE
    densities = build_hull(np.interp(np.hypot(y, z), (3, 5), (255, 0))).scores
    ridge = build_hull(np.interp(np.hypot(y, z), (3, 5, 11, 16), (255, 195, 160, 100)))

    surface = extract_tube_surface(ridge, densities)

    radii = np.hypot(*(surface.points[:, 1:] - 4 * BRICK_SIZE).T)
    assert len(radii) > 500 and abs(np.median(radii) - 4) < 0.3
    assert radii.max() < 5.5
    assert not len(extract_tube_surface(build_hull(np.full(y.shape, 250)), densities).points)
