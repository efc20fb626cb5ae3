"""Parametric crucifer leaves: broad with a petiole, or withered and rolled."""

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.geometry.transforms import normalize_vectors
from phytomer.simulate.surfaces import (
    Surface,
    integrate_tangents,
    spherical_to_cartesian,
)

ROW_COUNT, COLUMN_COUNT = 31, 9


def build_broad_leaf(
    rng: np.random.Generator, start: np.ndarray, length: float, instance: int
) -> list[Surface]:
    """Sample the surfaces of a blade and its petiole, together `length` long, from `start` (3,)."""
    arc_parameters, lateral_parameters = (
        np.linspace(0, 1, ROW_COUNT),
        np.linspace(-1, 1, COLUMN_COUNT),
    )
    azimuth = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3) * arc_parameters
    polar = rng.uniform(0.4, 1.5) + rng.uniform(-0.2, 1.6) * arc_parameters**1.5
    tangent, normal = (
        spherical_to_cartesian(polar, azimuth),
        spherical_to_cartesian(polar - np.pi / 2, azimuth),
    )
    midrib, lateral = integrate_tangents(start, tangent, length), np.cross(normal, tangent)
    roll = (rng.normal(0, 0.9) * arc_parameters)[:, None]
    normal, lateral = (
        normal * np.cos(roll) + lateral * np.sin(roll),
        lateral * np.cos(roll) - normal * np.sin(roll),
    )
    petiole_fraction = rng.uniform(0, 0.55)
    blade_parameters = ((arc_parameters - petiole_fraction) / (1 - petiole_fraction)).clip(
        0, 1
    ) ** rng.uniform(0.7, 1.4)
    lobes = 1 + rng.uniform(0, 0.2) * np.sin(rng.uniform(10, 40) * arc_parameters)
    half_width = (
        length
        * (1 - petiole_fraction)
        * rng.uniform(0.06, 0.5)
        * np.sqrt(4 * blade_parameters * (1 - blade_parameters))
        * lobes
    )
    half_width = (half_width + length * rng.uniform(0.002, 0.02))[:, None]
    curl = rng.normal(0, 0.8) + 1e-3
    wave = (
        rng.uniform(0, 0.2)
        * lateral_parameters**2
        * np.sin(rng.uniform(5, 25) * arc_parameters[:, None] + 2 * lateral_parameters)
    )
    blade = (
        midrib[:, None]
        + lateral[:, None] * (half_width * np.sin(curl * lateral_parameters) / curl)[..., None]
        + normal[:, None]
        * (half_width * ((1 - np.cos(curl * lateral_parameters)) / curl + wave))[..., None]
    )
    grids = [blade]
    if rng.random() < 0.3:  # Visual hull reconstruction gives a leaf two faces.
        grids.append(
            blade
            - normal[:, None]
            * (half_width * rng.uniform(0.1, 0.7) * (1 - lateral_parameters**2))[..., None]
        )
    radii = length * rng.uniform(0.008, 0.025) * (1 - arc_parameters)
    grids.append(build_tube_grid(midrib, radii, lateral[0]))
    return [Surface(grid, Organ.LEAF, instance) for grid in grids]


def build_withered_leaf(
    rng: np.random.Generator, start: np.ndarray, length: float, width: float, instance: int
) -> list[Surface]:
    """Sample a small rolled and twisted leaf from `start` (3,).

    `length` and `width` are the plant's siliques'; the leaf is wider and more irregular than they
    are.
    """
    arc_parameters = np.linspace(0, 1, ROW_COUNT)
    polar = rng.uniform(0.6, 2.2) + rng.uniform(0.3, 3) * arc_parameters ** rng.uniform(0.5, 2.5)
    tangent = spherical_to_cartesian(polar, rng.uniform(0, 7) + rng.normal(0, 0.8) * arc_parameters)
    axis = integrate_tangents(start, tangent, length * rng.uniform(0.9, 2.5))
    width_profile = np.abs(np.sin(np.pi * arc_parameters ** rng.uniform(0.7, 2.5))) ** rng.uniform(
        0.5, 1.5
    )
    width_ripple = 1 + rng.uniform(0.05, 0.35) * np.sin(
        rng.uniform(6, 20) * arc_parameters + rng.uniform(0, 7)
    )
    half_width = width * (0.3 + rng.uniform(1, 3) * width_profile * width_ripple)
    unrolled_lateral = normalize_vectors(np.cross(tangent, rng.normal(size=3)))
    roll = (rng.normal(0, 2.5) * arc_parameters)[:, None]
    lateral = unrolled_lateral * np.cos(roll) + np.cross(tangent, unrolled_lateral) * np.sin(roll)
    # The cross-section ranges from a shallow arc to a closed circle.
    half_angle = rng.uniform(0.5, np.pi)
    section_angles = np.linspace(-half_angle, half_angle, COLUMN_COUNT)[:, None]
    section = lateral[:, None] * np.sin(section_angles) + np.cross(tangent, lateral)[:, None] * (
        (np.cos(section_angles) - np.sin(half_angle) / half_angle) * rng.uniform(0.5, 1)
    )
    grid = axis[:, None] + half_width[:, None, None] * section / np.sin(min(half_angle, np.pi / 2))
    return [Surface(grid, Organ.LEAF, instance)]
