"""The diameter of each axis, near its base."""

import numpy as np

from phytomer.geometry.curves import evaluate_curve
from phytomer.geometry.neighbors import KDTree
from phytomer.traits.branching.axes import Axis
from phytomer.traits.diameter import measure_diameters

# Fractions of the axis's length: clear of the junction, and mostly below the raceme.
DIAMETER_INTERVAL = (0.1, 0.25)
SAMPLE_COUNT, MAX_FIT_POINTS = 40, 600
# A scan from one side puts the centreline near the surface, so the far edge is this many radii off.
SEARCH_RADII = 2.2


def measure_axis_diameters(axes: list[Axis], stem_points: np.ndarray) -> list[float]:
    """Fit the cross-section of each of `axes` to `stem_points` (N, 3) in `DIAMETER_INTERVAL`.

    Where the points form no tube, the diameter is twice their mean distance from the centreline.
    """
    parameters = np.linspace(*DIAMETER_INTERVAL, SAMPLE_COUNT)
    curves = [evaluate_curve(axis.curve, parameters) for axis in axes]
    nearest = KDTree(np.concatenate(curves)).query(1, stem_points)
    axis_index, sample_index = np.divmod(nearest.index[:, 0], SAMPLE_COUNT)
    radii = np.array([evaluate_curve(axis.radii[:, None], parameters).mean() for axis in axes])
    is_inside = (sample_index > 0) & (sample_index < SAMPLE_COUNT - 1)
    is_inside &= nearest.distance[:, 0] < SEARCH_RADII * radii[axis_index]
    diameters = []
    for index, curve in enumerate(curves):
        points = stem_points[is_inside & (axis_index == index)].astype(np.float64)
        fit = measure_diameters(points[:: len(points) // MAX_FIT_POINTS + 1], curve[[0, -1]])
        diameters.append(fit.mean if fit else 2 * float(radii[index]))
    return diameters
