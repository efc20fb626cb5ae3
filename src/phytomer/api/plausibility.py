"""Checks that a segmented shoot can be a plant of its crop, from the labelled points alone."""

import numpy as np

from phytomer.api.plant import Plant
from phytomer.cloud import NOT_PLANT, STEM
from phytomer.geometry.transforms import compute_principal_axes
from phytomer.settings.base import CM_PER_UNIT
from phytomer.settings.shoots import OTHER_CROP
from phytomer.traits.shoot import MIN_ORGAN_POINTS

MAX_SAMPLE_POINTS = 5000
# The range of a plant's longest dimension in cm, from the smallest seedling that has two leaves to
# a very large plant.
SIZE_RANGES = {
    "maize": (5, 500),
    "sorghum": (2, 600),
    "wheat": (3, 220),
    "tobacco": (0.5, 350),
    "tomato": (1, 400),
    OTHER_CROP: (0.5, 1000),
}


def check_shoot(plant: Plant, crop: str) -> tuple[str, ...]:
    """Return a message for each property of `plant` that no plant of `crop` has."""
    messages = []
    if np.count_nonzero(plant.instance == STEM) < MIN_ORGAN_POINTS:
        messages.append("no stem was found")
    if units := plant.settings.units:
        indices = np.flatnonzero(plant.instance != NOT_PLANT)
        points = plant.cloud.points[indices[:: len(indices) // MAX_SAMPLE_POINTS + 1]]
        offsets = (points - points[0]) @ compute_principal_axes(points - points[0]).T
        size = np.ptp(np.quantile(offsets, [0.002, 0.998], axis=0), axis=0).max()
        size_cm, (min_size, max_size) = size * CM_PER_UNIT[units], SIZE_RANGES[crop]
        if not min_size <= size_cm <= max_size:
            species = "a plant" if crop == OTHER_CROP else crop
            messages.append(
                f"the plant's size is {float(f'{size_cm:.3g}'):g} cm with units {units}, but "
                f"{species} measures {min_size} to {max_size} cm; check --units and --crop"
            )
    return tuple(messages)
