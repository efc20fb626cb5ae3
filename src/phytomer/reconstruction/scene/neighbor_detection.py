"""Detection of a neighbour that stays in the foreground because its leaves or its pot touch."""

import cv2
import numpy as np

from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.mvs.components import compute_bounds, label_components
from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.scene.foreground_filter import MIN_SHOOT_HEIGHT, Foreground, is_on_soil
from phytomer.reconstruction.scene.stem_base import MIN_SOIL_POINTS

VOXEL_SIZE = 0.004  # Of the components, in scene units.
# Stems are sought in the slab of `MIN_SHOOT_HEIGHT` above the soil, and span this fraction of it.
MIN_SLAB_SPAN = 0.6
# Shoots in one pot are nearer to the plant's base than this fraction of the pot's width.
MAX_SHOOT_DISTANCE = 0.7
NEIGHBOR_MESSAGE = "a neighbour seems to be in the cloud: move it away, or crop it with a box"


def find_neighbor_bases(dense: DenseCloud, foreground: Foreground) -> np.ndarray:
    """Return the ends (K, 3) of the stems in `foreground` that stand on soil outside its pot."""
    offsets = dense.points[foreground.plant] - foreground.base
    slab = offsets[np.abs(offsets[:, 2] - MIN_SHOOT_HEIGHT / 2) < MIN_SHOOT_HEIGHT / 2]
    if min(len(slab), len(foreground.support)) < MIN_SOIL_POINTS:
        return slab[:0]
    component = label_components(slab, VOXEL_SIZE)
    low, high = compute_bounds(slab, component)
    is_stem = (high - low)[:, 2] > MIN_SLAB_SPAN * MIN_SHOOT_HEIGHT
    stem_ends = slab[is_stem[component] & (slab[:, 2] == low[component, 2])]
    pot_width = min(cv2.minAreaRect(dense.points[foreground.support, :2].astype(np.float32))[1])
    is_outside = compute_norms(stem_ends[:, :2]) > MAX_SHOOT_DISTANCE * pot_width
    stem_ends = stem_ends[is_outside] + foreground.base
    return stem_ends[is_on_soil(stem_ends, dense)]
