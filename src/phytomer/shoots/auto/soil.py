"""Estimation of the soil level around the stem base."""

import numpy as np

from phytomer.cloud import NOT_PLANT, STEM

# In RMS radii of the plant: the height range of the stem section that gives its axis and radius,
# and the largest height of soil points above or below the base.
LOWER_STEM_RANGE, SOIL_SEARCH_HEIGHT = (0.1, 0.35), 0.25
# The soil level is measured in the annulus between these many stem radii from the axis.
RING_RADII, MIN_POINTS = (1.8, 5.0), 15
# Clods lie above this quantile of the annulus's heights; hollows and the pot lie below it.
LEVEL_QUANTILE = 0.7


def find_subsoil_stem(points: np.ndarray, instance: np.ndarray) -> np.ndarray:
    """Return the mask (N,) of stem points below the soil. `points` are in the plant's frame.

    Graph nodes are sparse on a pot, so the predicted stem extends a node or two into the soil.
    """
    height, is_stem = points[:, 2], instance == STEM
    lower_stem = points[
        is_stem & (height > LOWER_STEM_RANGE[0]) & (height < LOWER_STEM_RANGE[1]), :2
    ]
    # Soil that was mislabelled as stem is still in the annulus, so both labels count.
    is_near_base = (instance <= STEM) & (np.abs(height) < SOIL_SEARCH_HEIGHT)
    base_points, is_soil = points[is_near_base], instance[is_near_base] == NOT_PLANT
    if min(len(lower_stem), int(is_soil.sum())) >= MIN_POINTS:
        center = np.median(lower_stem, axis=0)
        radii = np.hypot(*(base_points[:, :2] - center).T) / np.median(
            np.hypot(*(lower_stem - center).T)
        )
        in_annulus = (radii > RING_RADII[0]) & (radii < RING_RADII[1])
        if np.count_nonzero(in_annulus & is_soil) >= max(MIN_POINTS, int(in_annulus.sum()) // 2):
            return is_stem & (
                height
                < min(np.quantile(base_points[in_annulus, 2], LEVEL_QUANTILE), LOWER_STEM_RANGE[0])
            )
    return np.zeros(len(points), np.bool_)
