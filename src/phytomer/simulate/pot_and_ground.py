"""Background surfaces: a pot, ground, clods, stakes, tags and walls. The soil is at z = 0."""

import numpy as np

from phytomer.cloud import NOT_PLANT, Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.simulate.surfaces import UP, Surface, spherical_to_cartesian

CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 41)


def sample_pot(rng: np.random.Generator, radius: float) -> list[Surface]:
    """Sample a round or square pot of `radius`.

    Its soil and its bottom may be absent, as if occluded.
    """
    depth, rim_height = radius * rng.uniform(0.6, 2.2), radius * rng.uniform(0, 0.3)
    bottom_radius, rim_radius = radius * rng.uniform(0.6, 1), radius * rng.uniform(1.01, 1.15)
    profile = [
        (radius, 0),
        (radius, rim_height),
        (rim_radius, rim_height),
        (radius, -0.1 * depth),
        (bottom_radius, -depth),
    ]
    if rng.random() < 0.3:
        profile.append((0, -depth))
    exponent = 2 if rng.random() < 0.7 else rng.uniform(4, 12)
    superellipse_radii = (
        np.abs(np.cos(CIRCLE_ANGLES)) ** exponent + np.abs(np.sin(CIRCLE_ANGLES)) ** exponent
    ) ** (-1 / exponent)
    boundary = (
        spherical_to_cartesian(np.pi / 2, CIRCLE_ANGLES + rng.uniform(0, np.pi))
        * superellipse_radii[:, None]
    )
    center_offset = np.append(rng.normal(0, 0.12 * radius, 2), 0)
    grids = [
        np.array([profile_radius * boundary + height * UP for profile_radius, height in profile])
    ]
    if rng.random() < 0.85:
        grids.append(
            _build_rough_disk(rng, radius * boundary, roughness=radius * rng.uniform(0, 0.04))
        )
    return [Surface(grid + center_offset, Organ.NOT_PLANT, NOT_PLANT) for grid in grids]


def sample_ground(rng: np.random.Generator, radius: float, height: float = 0) -> Surface:
    """Sample a patch of soil or table at `height`, with an irregular boundary of about `radius`."""
    radius_factors = 1 + rng.uniform(0, 0.3) * np.sin(
        rng.integers(1, 5) * CIRCLE_ANGLES + rng.uniform(0, 6)
    )
    boundary = radius * radius_factors[:, None] * spherical_to_cartesian(np.pi / 2, CIRCLE_ANGLES)
    grid = _build_rough_disk(rng, boundary, roughness=radius * rng.uniform(0, 0.015))
    return Surface(grid + height * UP, Organ.NOT_PLANT, NOT_PLANT)


def sample_stake(
    rng: np.random.Generator, base: np.ndarray, height: float, radius: float
) -> Surface:
    """Sample a nearly vertical rod of `height` and `radius` that stands at `base` (3,)."""
    direction = UP + np.append(rng.normal(0, rng.choice([0.015, 0.07]), 2), 0)
    axis = base + np.linspace(0, height, 3)[:, None] * direction
    reference_direction = spherical_to_cartesian(np.pi / 2, rng.uniform(0, np.pi))
    axis_ratio = 1 if rng.random() < 0.85 else rng.uniform(0.3, 1)
    grid = build_tube_grid(axis, np.full(len(axis), radius), reference_direction, axis_ratio)
    return Surface(grid, Organ.NOT_PLANT, NOT_PLANT)


def sample_tag(rng: np.random.Generator, base: np.ndarray, height: float) -> list[Surface]:
    """Sample a plant tag of `height` at `base` (3,): a strip, or a card on a narrow post."""
    azimuth = rng.uniform(0, 2 * np.pi)
    extent = height * spherical_to_cartesian(rng.uniform(0, 0.35), azimuth)
    if rng.random() < 0.5:
        return [build_panel(base, extent, height * rng.uniform(0.12, 0.35), azimuth)]
    return [
        build_panel(base, 0.6 * extent, height * rng.uniform(0.03, 0.1), azimuth),
        build_panel(base + 0.6 * extent, 0.4 * extent, height * rng.uniform(0.4, 0.8), azimuth),
    ]


def build_panel(base: np.ndarray, extent: np.ndarray, width: float, azimuth: float) -> Surface:
    """Return the rectangle from `base` along `extent` (3,) that faces `azimuth`, with `width`."""
    half_width = width / 2 * spherical_to_cartesian(np.pi / 2, azimuth + np.pi / 2)
    lower_edge = np.array([base - half_width, base + half_width])
    return Surface(np.array([lower_edge, lower_edge + extent]), Organ.NOT_PLANT, NOT_PLANT)


def sample_clod(rng: np.random.Generator, center: np.ndarray, radius: float) -> Surface:
    """Sample an irregular dome of about `radius` around `center` (3,)."""
    dome = spherical_to_cartesian(np.linspace(0, 1.8, 5)[:, None], CIRCLE_ANGLES[::5])
    dome = dome * rng.uniform(0.6, 1.3, 3) * rng.uniform(0.85, 1.15, (*dome.shape[:2], 1))
    return Surface(center + radius * dome, Organ.NOT_PLANT, NOT_PLANT)


def _build_rough_disk(
    rng: np.random.Generator, boundary: np.ndarray, roughness: float
) -> np.ndarray:
    """Return a grid from the origin to `boundary` (K, 3), with `roughness` as height noise."""
    radial_fractions = np.linspace(0, 1, 12)[:, None, None]
    height_noise = rng.normal(0, roughness, (len(radial_fractions), len(boundary), 1)) * np.sqrt(
        radial_fractions
    )
    return radial_fractions * boundary + height_noise * UP
