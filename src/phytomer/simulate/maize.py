"""Procedural maize shoot, from seedling to tasselling, in cm with its base at the origin, z up."""

from dataclasses import dataclass

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.simulate.blades import Blade
from phytomer.simulate.surfaces import (
    Surface,
    integrate_tangents,
    spherical_to_cartesian,
)

STEM_VERTEX_COUNT = 41


@dataclass(frozen=True)
class Stalk:
    """A stem with an elliptical cross-section.

    `axis` (V, 3) is evenly spaced, and `radii` (V,) are the semi-major axes. `axis_ratio` is minor
    over major. `azimuth`, in radians, is that of the major axis and of the plane of the leaves.
    """

    axis: np.ndarray
    radii: np.ndarray
    axis_ratio: float
    azimuth: float

    def interpolate_section(self, fraction: float) -> tuple[np.ndarray, float]:
        """Return the centre (3,) and semi-major axis at `fraction` of the length."""
        vertex_parameters = np.linspace(0, 1, STEM_VERTEX_COUNT)
        center = np.array(
            [np.interp(fraction, vertex_parameters, column) for column in self.axis.T]
        )
        return center, float(np.interp(fraction, vertex_parameters, self.radii))


@dataclass(frozen=True)
class Maize:
    """The surfaces of all organs of a maize shoot, and its stalk."""

    surfaces: list[Surface]
    stalk: Stalk


def generate_maize(
    rng: np.random.Generator,
    leaf_count: int,
    *,
    ear: bool = False,
    tassel: bool = False,
    slenderness: float = 1.0,
) -> Maize:
    """Sample a shoot with `leaf_count` leaves.

    With an `ear` or a `tassel` it is mature, and has no whorl. A `slenderness` above 1 gives
    narrower leaves and a thinner, shorter stalk.
    """
    is_mature = ear or tassel
    max_leaf_length = (
        rng.uniform(50, 95) if is_mature else min(10 + 6.5 * leaf_count, 90) * rng.uniform(0.8, 1.2)
    )
    if is_mature:
        length, radius = leaf_count * rng.uniform(10, 18), rng.uniform(0.9, 1.7)
    else:
        length = (
            max_leaf_length * rng.uniform(0.25, 0.6) * max(1, leaf_count / 6.5) ** 1.3 / slenderness
        )
        radius = max_leaf_length * rng.uniform(0.011, 0.024) / slenderness
    stalk = _sample_stalk(
        rng, length, radius, taper=rng.uniform(0.4, 0.7) if is_mature else rng.uniform(0, 0.25)
    )
    major_direction = spherical_to_cartesian(np.pi / 2, stalk.azimuth)
    surfaces = [
        Surface(
            build_tube_grid(stalk.axis, stalk.radii, major_direction, stalk.axis_ratio),
            Organ.STEM,
            STEM,
        )
    ]
    blades = _sample_blades(rng, stalk, leaf_count, max_leaf_length, is_mature, slenderness)
    surfaces += [
        Surface(blade.sample_grid(rng), Organ.LEAF, FIRST_ORGAN + i)
        for i, blade in enumerate(blades)
    ]
    if ear:
        subtending_blade = blades[int(leaf_count * rng.uniform(0.25, 0.55))]
        surfaces.append(
            Surface(_sample_ear(rng, subtending_blade), Organ.EAR, FIRST_ORGAN + leaf_count)
        )
    if tassel:
        instance_id = FIRST_ORGAN + leaf_count + ear
        surfaces += [
            Surface(grid, Organ.TASSEL, instance_id) for grid in _sample_tassel(rng, stalk)
        ]
    return Maize(surfaces, stalk)


def _sample_stalk(rng: np.random.Generator, length: float, radius: float, taper: float) -> Stalk:
    """Sample a slightly curved stalk whose base `radius` decreases by the fraction `taper`."""
    arc_parameters = np.linspace(0, 1, STEM_VERTEX_COUNT)
    tilt = rng.normal(0, 0.08) * (arc_parameters - 0.5) + rng.normal(0, 0.02) * np.sin(
        arc_parameters * rng.uniform(5, 25)
    )
    axis = integrate_tangents(
        np.zeros(3), spherical_to_cartesian(tilt, rng.uniform(0, np.pi)), length
    )
    return Stalk(
        axis,
        radius * (1 - taper * arc_parameters**1.5),
        rng.uniform(0.7, 0.95),
        rng.uniform(0, 2 * np.pi),
    )


def _sample_blades(
    rng: np.random.Generator,
    stalk: Stalk,
    leaf_count: int,
    max_leaf_length: float,
    is_mature: bool,
    slenderness: float,
) -> list[Blade]:
    """Sample `leaf_count` blades on alternate sides of `stalk`, lowest first."""
    whorl_count = (
        0
        if is_mature
        else int(np.clip(leaf_count * rng.uniform(0.15, 0.42) + 0.5, 1, leaf_count - 1))
    )
    expanded_count = leaf_count - whorl_count
    lowest, highest = (
        rng.uniform(0.06, 0.4),
        rng.uniform(0.86, 0.96) if is_mature else rng.uniform(0.9, 0.99),
    )
    collar_fractions = np.linspace(highest, lowest, expanded_count)[::-1]
    collar_fractions[:-1] += (
        rng.uniform(-0.25, 0.25, expanded_count - 1) * (highest - lowest) / expanded_count
    )
    angle, droop = rng.uniform(0.25, 0.85), rng.uniform(0.4, 2.2)
    aspect_ratio = rng.uniform(8, 13 if is_mature else 16) * slenderness
    azimuth_std, divergence_offset = (
        rng.uniform(0.05, 0.8 if is_mature else 0.55),
        rng.normal(0, 0.12),
    )
    twist, waviness = rng.uniform(0.2, 1.1), rng.uniform(0.01, 0.13)
    peak_rank, first_size = (0.45, 0.65) if is_mature else (0.75, rng.uniform(0.15, 0.45))
    last_size = rng.uniform(0.3, 0.6) if is_mature else rng.uniform(0.35, 0.9)
    blades = []
    for rank in range(leaf_count):
        relative_size = np.interp(
            rank / (leaf_count - 1),
            [0, peak_rank - 0.1, peak_rank + 0.1, 1],
            [first_size, 1, 1, last_size],
        )
        length = max_leaf_length * relative_size * rng.uniform(0.88, 1.08)
        azimuth = stalk.azimuth + (np.pi + divergence_offset) * rank + rng.normal(0, azimuth_std)
        center, radius = stalk.interpolate_section(
            collar_fractions[rank] if rank < expanded_count else 1.0
        )
        # The collar lies on the stalk's elliptical surface.
        relative_azimuth = azimuth - stalk.azimuth
        radius /= float(
            np.hypot(np.cos(relative_azimuth), np.sin(relative_azimuth) / stalk.axis_ratio)
        )
        if rank < expanded_count:
            pose = angle * rng.uniform(0.65, 1.35), droop * rng.uniform(0.5, 1.35)
            wrap_length = radius * rng.uniform(0.8, 2.5)
        else:
            whorl_depth = (rank - expanded_count + 1) / (whorl_count + rng.uniform(0.05, 0.7))
            radius *= 1 - 0.6 * whorl_depth
            opening = (1 - whorl_depth) * rng.uniform(0.7, 1.4)
            pose = 0.02 + 0.3 * opening, 0.05 + 1.5 * droop * opening
            wrap_length = length * rng.uniform(0.06, 0.2) * (1 + whorl_depth)
        collar = center + radius * spherical_to_cartesian(np.pi / 2, azimuth)
        width = length / aspect_ratio * rng.uniform(0.85, 1.15) / relative_size**0.3
        blades.append(
            Blade(collar, azimuth, length, width, *pose, radius, wrap_length, twist, waviness)
        )
    return blades


def _sample_ear(rng: np.random.Generator, subtending_blade: Blade) -> np.ndarray:
    """Sample the surface grid of an ear in the axil of `subtending_blade`."""
    arc_parameters = np.linspace(0, 1, 17)
    polar = rng.uniform(0.15, 0.45) + rng.uniform(0, 0.2) * arc_parameters
    axis = integrate_tangents(
        subtending_blade.collar,
        spherical_to_cartesian(polar, subtending_blade.azimuth),
        rng.uniform(14, 32),
    )
    radii = rng.uniform(1.3, 3) * (
        0.15 + 0.85 * np.abs(np.sin(np.pi * arc_parameters ** rng.uniform(0.8, 1.3))) ** 0.7
    )
    return build_tube_grid(
        axis, radii, spherical_to_cartesian(np.pi / 2, subtending_blade.azimuth + np.pi / 2)
    )


def _sample_tassel(rng: np.random.Generator, stalk: Stalk) -> list[np.ndarray]:
    """Sample the surface grids of a tassel's central spike and branches, on top of `stalk`."""
    arc_parameters = np.linspace(0, 1, 13)
    length, branch_angle, radius = rng.uniform(22, 42), rng.uniform(0.15, 1), rng.uniform(0.2, 0.5)
    spike = integrate_tangents(
        stalk.axis[-1],
        spherical_to_cartesian(rng.normal(0, 0.12) * arc_parameters, stalk.azimuth),
        length,
    )
    radii = np.full(len(arc_parameters), radius)
    grids = [build_tube_grid(spike, 1.3 * radii, spherical_to_cartesian(np.pi / 2, 0))]
    for _ in range(rng.integers(3, 15)):
        azimuth, polar = (
            rng.uniform(0, 2 * np.pi),
            branch_angle * (rng.uniform(0.5, 1.2) + arc_parameters * rng.random()),
        )
        start = spike[rng.integers(0, 5)]
        axis = integrate_tangents(
            start, spherical_to_cartesian(polar, azimuth), length * rng.uniform(0.4, 0.7)
        )
        grids.append(
            build_tube_grid(axis, radii, spherical_to_cartesian(np.pi / 2, azimuth + np.pi / 2))
        )
    return grids
