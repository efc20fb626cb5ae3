"""Geometric detection of a pot that the masks took for foliage because of its colour."""

import numpy as np

from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.scene.pot import (
    OUTLINE_QUANTILE,
    SOIL_RADIUS,
    estimate_soil_center,
    find_rim,
    fit_contour,
)

# Lengths are in rim widths. Unlike a rosette or a whorl, a pot still has a closed wall of
# `MIN_WALL_WIDTH` between these depths below its rim.
WALL_DEPTHS, MIN_WALL_WIDTH = (0.25, 0.4), 0.6
# The rim and stereo's fringe reach this far outside, and above, the contour that `find_rim` fits.
RADIAL_MARGIN, VERTICAL_MARGIN = 0.05, 0.17


def mark_green_pot(dense: DenseCloud, plant_rows: np.ndarray) -> DenseCloud:
    """Return `dense` with any pot among its `plant_rows` marked as support, with its soil."""
    plant_points = dense.points[plant_rows]
    if (rim := find_rim(plant_points, np.ones(len(plant_points), np.bool_))) is None:
        return dense
    depths = (rim.center[2] - plant_points[:, 2]) / rim.width
    wall_points = plant_points[(depths > WALL_DEPTHS[0]) & (depths < WALL_DEPTHS[1])]
    wall = fit_contour(wall_points, OUTLINE_QUANTILE)
    if wall is None or wall.width < MIN_WALL_WIDTH * rim.width:
        return dense
    offsets = (dense.points - rim.center) / rim.width
    radii = compute_norms(offsets[:, :2])
    is_pot = (radii < rim.max_radius / rim.width + RADIAL_MARGIN) & (
        offsets[:, 2] < VERTICAL_MARGIN
    )
    is_above_soil = dense.points[:, 2] > estimate_soil_center(dense.points, rim)[2]
    is_pot &= ~(is_above_soil & (radii < SOIL_RADIUS) & (is_green(dense.colors) | dense.is_tube))
    return dense._replace(is_support=dense.is_support | is_pot, is_tube=dense.is_tube & ~is_pot)
