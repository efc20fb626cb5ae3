"""Estimation of the point at which the stem leaves the soil: the origin of the output."""

import numpy as np

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms

MIN_SOIL_NORMAL_Z, MIN_SOIL_POINTS = 0.7, 30  # Soil faces upward, unlike the wall of a pot.
# In scene units: the greatest distance of a stem's end from its soil, the radius within which the
# soil's level is averaged, and the length of stem that gives the position.
MAX_SOIL_DISTANCE, SOIL_RADIUS, STEM_RADIUS = 0.3, 0.035, 0.012
# A leaf may touch the rim or the floor too, so the distance from the plant's axis has this weight.
AXIS_WEIGHT, SAMPLE_COUNT = 0.4, 5000
HORIZONTAL_WEIGHT = 2  # Soil is below the plant, while the rim of a deep pot is beside it.
# Without soil, the stem base is estimated from this lowest fraction of the height, among this
# fraction of the points nearest to their median. Drooping leaves are farther out.
BASE_HEIGHT_FRACTION, CENTRAL_FRACTION = 0.15, 0.1


def select_soil(support: np.ndarray, support_normals: np.ndarray) -> np.ndarray:
    """Return the points of `support` (N, 3) that face upward."""
    return support[support_normals[:, 2] > MIN_SOIL_NORMAL_Z]


def estimate_stem_base(
    plant: np.ndarray, support: np.ndarray, support_normals: np.ndarray
) -> np.ndarray:
    """Return the (3,) base of the z-up `plant` (N, 3), on the soil in `support` (M, 3) if any."""
    soil = select_soil(support, support_normals)
    if len(soil) < MIN_SOIL_POINTS:
        return _estimate_lower_end(plant)
    # The distance to the last of several neighbours ignores stray soil points.
    samples, stretch = (
        plant[:: len(plant) // SAMPLE_COUNT + 1],
        (HORIZONTAL_WEIGHT, HORIZONTAL_WEIGHT, 1),
    )
    neighbors = KDTree(soil * stretch).query(MIN_SOIL_POINTS, samples * stretch)
    distances = neighbors.distance[:, -1]
    if distances.min() > MAX_SOIL_DISTANCE:
        return _estimate_lower_end(plant)
    axis = np.median(samples[:, :2], axis=0)
    best = (distances + AXIS_WEIGHT * compute_norms(samples[:, :2] - axis)).argmin()
    position = np.median(plant[compute_norms(plant - samples[best]) < STEM_RADIUS, :2], axis=0)
    nearest_soil = np.median(soil[neighbors.index[best]], axis=0)
    is_near = compute_norms(soil - nearest_soil) < SOIL_RADIUS
    return np.append(position, np.median(soil[is_near, 2]) if is_near.any() else nearest_soil[2])


def _estimate_lower_end(points: np.ndarray) -> np.ndarray:
    """Return the (3,) lower end of the stem in `points` (N, 3)."""
    low_points = points[
        points[:, 2] <= points[:, 2].min() + BASE_HEIGHT_FRACTION * np.ptp(points[:, 2])
    ]
    center = np.median(low_points[:, :2], axis=0)
    distances = compute_norms(low_points[:, :2] - center)
    # A leaning stem's lower end is off-centre by up to a quarter of this section's height.
    is_central = distances <= max(
        np.quantile(distances, CENTRAL_FRACTION), np.ptp(low_points[:, 2]) / 4
    )
    return np.append(center, np.quantile(low_points[is_central, 2], 0.01))
