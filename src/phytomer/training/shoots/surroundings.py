"""Augmentation with non-plant points: real soil, supports, tags, walls and neighbours' leaves.

The plant's base is the origin, z is up, and lengths are in the plant's RMS radii.
"""

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import rotate_about_z
from phytomer.simulate import pot_and_ground
from phytomer.simulate.surfaces import (
    UP,
    LabelledPoints,
    Surface,
    sample_surfaces,
    spherical_to_cartesian,
)
from phytomer.training.augmentation import estimate_sample_spacing

# More background points would only be removed by the downsampling.
MAX_BACKGROUND_POINTS = 20_000


def add_real_soil(
    cloud: LabelledPoints, soil_points: np.ndarray, rng: np.random.Generator
) -> LabelledPoints:
    """Put `soil_points` (M, 3), the background of another scan, under the plant in `cloud`."""
    central_rows = np.argsort(np.hypot(*soil_points[:, :2].T))[:30]
    points = soil_points - np.quantile(soil_points[central_rows, 2], 0.8) * UP
    points = rotate_about_z(points, rng.uniform(0, 2 * np.pi)) * np.exp(rng.uniform(-0.6, 0.6))
    points[:, 2] *= rng.uniform(0.7, 1.6)
    density_ratio = (estimate_sample_spacing(points) / estimate_sample_spacing(cloud.points)) ** 2
    point_count = min(len(points) * density_ratio * rng.uniform(0.4, 1.2), MAX_BACKGROUND_POINTS)
    # Random convex combinations of neighbours resample the surface at any density.
    seeds = points[rng.integers(len(points), size=int(point_count) + 50)]
    neighborhoods = points[KDTree(points).query(5, seeds).index]
    weights = rng.dirichlet(np.full(5, 0.4), len(seeds))
    return _append_background(cloud, np.einsum("nk,nkd->nd", weights, neighborhoods))


def add_stake(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Add a support stake beside the stem, from half as tall as the plant to half again as tall."""
    stem_points = cloud.points[cloud.instance == STEM]
    lower_stem = stem_points[stem_points[:, 2] <= np.quantile(stem_points[:, 2], 0.2), :2]
    stem_radius = np.median(np.hypot(*(lower_stem - lower_stem.mean(axis=0)).T))
    radius = np.exp(rng.uniform(np.log(0.004), np.log(0.05)))
    distance = stem_radius + radius + np.exp(rng.uniform(np.log(0.01), np.log(0.55)))
    height = cloud.points[cloud.instance != NOT_PLANT, 2].max() * rng.uniform(0.5, 1.5)
    base = distance * spherical_to_cartesian(np.pi / 2, rng.uniform(0, 2 * np.pi))
    base[2] = rng.normal(0, 0.03)
    surface = pot_and_ground.sample_stake(rng, base, height, radius)
    return _add_surfaces(cloud, [surface], np.exp(rng.uniform(-0.6, 1.2)), rng)


def add_tag(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Add a plant tag that stands in the soil near the stem."""
    base = rng.uniform(0.12, 0.6) * spherical_to_cartesian(np.pi / 2, rng.uniform(0, 2 * np.pi))
    surfaces = pot_and_ground.sample_tag(rng, base, rng.uniform(0.15, 0.8))
    return _add_surfaces(cloud, surfaces, rng.uniform(0.6, 1.5), rng)


def add_wall(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Add a part of a wall just beyond the leaves."""
    azimuth = rng.uniform(0, 2 * np.pi)
    normal = spherical_to_cartesian(np.pi / 2, azimuth)
    base = ((cloud.points @ normal).max() + rng.uniform(0, 0.5)) * normal
    base[2] = cloud.points[:, 2].min()
    height = np.ptp(cloud.points[:, 2]) * rng.uniform(0.4, 1.3)
    surface = pot_and_ground.build_panel(base, height * UP, rng.uniform(1, 4), azimuth)
    return _add_surfaces(cloud, [surface], rng.uniform(0.15, 0.8), rng)


def add_clods(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Add clods on the background points of `cloud` that are level with the base."""
    is_soil = (cloud.instance == NOT_PLANT) & (np.abs(cloud.points[:, 2]) < 0.1)
    if not is_soil.any():
        return cloud
    centers = rng.choice(cloud.points[is_soil], int(rng.integers(2, 20)))
    radii = rng.uniform(0.03, 0.12) * rng.uniform(0.3, 1, len(centers))
    surfaces = [
        pot_and_ground.sample_clod(rng, center, radius)
        for center, radius in zip(centers, radii, strict=True)
    ]
    return _add_surfaces(cloud, surfaces, 1, rng)


def add_neighbor_leaves(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Add the leaves of a displaced copy of the plant, as far as they enter a crop cylinder."""
    leaf_points = cloud.points[cloud.instance >= FIRST_ORGAN]
    if not len(leaf_points):
        return cloud
    crop_radius = np.hypot(*leaf_points[:, :2].T).max() * rng.uniform(1, 1.15)
    offset = spherical_to_cartesian(np.pi / 2, rng.uniform(0, 2 * np.pi)) * rng.uniform(1.1, 1.5)
    points = rotate_about_z(leaf_points, rng.uniform(0, 2 * np.pi)) * rng.uniform(0.85, 1.2)
    points += crop_radius * offset
    return _append_background(cloud, points[np.hypot(*points[:, :2].T) < crop_radius])


def _add_surfaces(
    cloud: LabelledPoints, surfaces: list[Surface], density: float, rng: np.random.Generator
) -> LabelledPoints:
    """Append points on `surfaces`, at `density` times the point density of `cloud`."""
    area = sum(surface.compute_patch_areas().sum() for surface in surfaces)
    point_count = density * area / estimate_sample_spacing(cloud.points) ** 2
    point_count = min(point_count, MAX_BACKGROUND_POINTS, len(cloud.points))
    return cloud.concatenate(sample_surfaces(surfaces, int(point_count) + 30, rng))


def _append_background(cloud: LabelledPoints, points: np.ndarray) -> LabelledPoints:
    labels = np.zeros(len(points), np.uint8), np.zeros(len(points), np.int32)
    return cloud.concatenate(LabelledPoints(points, *labels))
