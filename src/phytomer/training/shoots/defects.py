"""Scans that lack a large part of the plant, which the `label` network learns to report."""

import numpy as np

from phytomer.cloud import NOT_PLANT
from phytomer.geometry.transforms import normalize_vectors
from phytomer.shoots.auto.network import DEFECTS
from phytomer.simulate import scan_artifacts
from phytomer.simulate.surfaces import UP, LabelledPoints
from phytomer.training.augmentation import estimate_sample_spacing

DEFECT_PROBABILITY, MIN_PLANT_POINTS = 0.07, 400
# The fraction of the plant's points that a cut removes. Users crop less from a whole plant.
CUT_FRACTION_RANGE = (0.27, 0.62)
# In RMS radii: if no point of the plant remains this near the origin, the plant has a new base.
MAX_BASE_DISTANCE = 0.1


def sample_defect(
    cloud: LabelledPoints, rng: np.random.Generator
) -> tuple[LabelledPoints, np.ndarray]:
    """Return `cloud`, perhaps with a random one of `DEFECTS`, and the mask of that one."""
    flags = np.arange(len(DEFECTS)) == int(rng.random() / DEFECT_PROBABILITY)
    if not flags.any():
        return cloud, flags
    apply_defect = {"cut": _cut_by_plane, "one_sided": _keep_one_view}[DEFECTS[flags.argmax()]]
    defective = apply_defect(cloud, rng)
    points = defective.points[defective.instance != NOT_PLANT]
    if len(points) < MIN_PLANT_POINTS:
        return cloud, np.zeros_like(flags)
    if np.linalg.norm(points, axis=1).min() > MAX_BASE_DISTANCE:
        base = points[(points[:, 2] + 2 * np.hypot(*points[:, :2].T)).argmin()]
        defective = defective._replace(points=defective.points - base)
    return defective, flags


def _cut_by_plane(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Remove one side of a horizontal or a vertical plane, which may be tilted a little."""
    normal = UP * rng.choice([-1, 1]) if rng.random() < 0.5 else rng.normal(size=3) * (1 - UP)
    distances = cloud.points @ (normalize_vectors(normal) + rng.normal(0, 0.1, 3))
    limit = np.quantile(distances[cloud.instance != NOT_PLANT], rng.uniform(*CUT_FRACTION_RANGE))
    return cloud.select_points(distances > limit)


def _keep_one_view(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Keep what one camera sees, with a random pixel size and depth tolerance."""
    spacing = estimate_sample_spacing(cloud.points) * rng.uniform(0.8, 1.6)
    return scan_artifacts.keep_visible_points(cloud, 1, spacing, rng, rng.uniform(0.5, 2.5))
