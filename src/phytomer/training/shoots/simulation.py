"""Simulated training plants, with their base at the origin and z up."""

from dataclasses import replace

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.geometry.transforms import build_frame_along_axis
from phytomer.settings.shoots import OTHER_CROP
from phytomer.simulate import scan_artifacts
from phytomer.simulate.blades import Blade
from phytomer.simulate.maize import generate_maize
from phytomer.simulate.surfaces import (
    UP,
    LabelledPoints,
    Surface,
    integrate_tangents,
    sample_surfaces,
    spherical_to_cartesian,
)

GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def simulate_shoot(seed: int) -> tuple[LabelledPoints, str]:
    """Return the cloud and the crop of a maize, tillered, broadleaf or leafless plant."""
    rng = np.random.default_rng([1, seed])
    variant, crop = rng.random(), "maize"
    if variant < 0.32:
        surfaces = generate_maize(
            rng, int(rng.integers(3, 16)), slenderness=rng.uniform(0.6, 1.5)
        ).surfaces
    elif variant < 0.64:
        has_ear = rng.random() < 0.75
        has_tassel = not has_ear or rng.random() < 0.9
        leaf_count, slenderness = int(rng.integers(7, 17)), rng.uniform(0.65, 1.3)
        surfaces = generate_maize(
            rng, leaf_count, ear=has_ear, tassel=has_tassel, slenderness=slenderness
        ).surfaces
    elif variant < 0.86:
        is_compound = rng.random() < 0.6
        surfaces, crop = _build_broadleaf(rng, is_compound), "tomato" if is_compound else OTHER_CROP
    elif variant < 0.94:
        surfaces, crop = build_tillers(rng), "wheat"
    else:
        surfaces, crop = _build_twig(rng), OTHER_CROP
    point_count = int(rng.uniform(8000, 36_000))
    cloud = sample_surfaces(surfaces, point_count, rng)
    if rng.random() < 0.75:
        spacing = np.sqrt(
            sum(surface.compute_patch_areas().sum() for surface in surfaces) / point_count
        )
        cloud = scan_artifacts.keep_visible_points(
            cloud, int(rng.integers(2, 8)), spacing, rng, rng.uniform(0.5, 3)
        )
    cloud.instance[cloud.organ > Organ.LEAF] = STEM
    return cloud, crop


def build_tillers(rng: np.random.Generator) -> list[Surface]:
    """Return the surfaces of two to five slender shoots that lean outward from one base."""
    surfaces: list[Surface] = []
    slenderness, tiller_angle = rng.uniform(1.3, 3.6), rng.uniform(0.15, 0.8)
    for tiller in range(rng.integers(2, 6)):
        shoot = generate_maize(
            rng, int(rng.integers(2, 5 if tiller else 7)), slenderness=slenderness
        )
        azimuth = rng.uniform(0, 2 * np.pi)
        axis = (
            spherical_to_cartesian(tiller_angle * rng.uniform(0.4, 1.2), azimuth) if tiller else UP
        )
        base = spherical_to_cartesian(np.pi / 2, azimuth) * rng.uniform(0.3, 1.5) * (tiller > 0)
        frame = build_frame_along_axis(rng.normal(size=(4, 3)), base, axis, rng.uniform(0.7, 1.2))
        instance_offset = len(surfaces)
        for surface in shoot.surfaces:
            instance = surface.instance + instance_offset * (surface.organ == Organ.LEAF)
            surfaces.append(replace(surface, grid=frame.to_world(surface.grid), instance=instance))
    return surfaces


def _build_twig(rng: np.random.Generator) -> list[Surface]:
    """Return the tubes of a leafless main axis of length 1 with branches and spurs, all stem."""
    radius, progress = np.exp(rng.uniform(np.log(0.003), np.log(0.014))), np.linspace(0, 1, 12)
    roughness, uplift = rng.uniform(0.01, 0.14), rng.uniform(0, 1.5)

    def grow_axis(start: np.ndarray, polar: float, length: float) -> np.ndarray:
        tangents = spherical_to_cartesian(polar, rng.uniform(0, 2 * np.pi))
        tangents = tangents + uplift * progress[:, None] * UP
        tangents += rng.normal(0, roughness, tangents.shape).cumsum(axis=0)
        return integrate_tangents(start, tangents, length)

    axes, lowest_node = [grow_axis(np.zeros(3), 0, 1)], rng.integers(1, 8)
    for node in rng.integers(lowest_node, 11, rng.integers(1, 8)):
        length = rng.uniform(0.3, 1) * (1.1 - progress[node])
        axes.append(grow_axis(axes[0][node], rng.uniform(0.25, 1.2), length))
    spur_starts = rng.choice(np.vstack(axes), rng.integers(0, 30) * rng.integers(2))
    axes += [
        grow_axis(start, rng.uniform(0.5, 2), rng.uniform(0.02, 0.08)) for start in spur_starts
    ]
    radii = radius * np.outer([1, *rng.uniform(0.55, 1, len(axes) - 1)], 1 - 0.4 * progress)
    return [
        Surface(build_tube_grid(axis, axis_radii, rng.normal(size=3)), Organ.STEM, STEM)
        for axis, axis_radii in zip(axes, radii, strict=True)
    ]


def _build_broadleaf(rng: np.random.Generator, is_compound: bool) -> list[Surface]:
    """Return a stem of length 1 with two cotyledons and a spiral of leaves, smallest at the apex.

    Petioles and rachises are stem, and each blade or leaflet is one instance.
    """
    uniform, progress = rng.uniform, np.linspace(0, 1, 21)
    stem = integrate_tangents(
        np.zeros(3), UP + rng.normal(0, uniform(0.01, 0.06), (21, 3)).cumsum(axis=0), 1
    )
    radius, leaf_count = uniform(0.012, 0.04), int(rng.integers(2, 9))
    max_length, aspect_ratio, lowest_node = uniform(0.7, 2), uniform(1.2, 2.4), uniform(0.25, 0.8)
    if not is_compound and rng.random() < 0.6:  # A tall plant, whose thin stem resembles a stake.
        radius, leaf_count = uniform(0.003, 0.012), int(rng.integers(6, 16))
        max_length, aspect_ratio = uniform(0.18, 0.5), uniform(0.9, 1.8)
        lowest_node = uniform(0.05, 0.25)
    tubes, blades = [(stem, radius)], []
    nodes = np.linspace(lowest_node * 20, 20, leaf_count + 1).astype(int)
    for rank, node in enumerate([nodes[0], *nodes]):
        is_cotyledon, youth = rank < 2, max(rank - 1, 0) / leaf_count
        azimuth = (np.pi if is_cotyledon else GOLDEN_ANGLE) * rank + rng.normal(0, 0.25)
        relative_size = 0.35 if is_cotyledon else min(1.15 - youth, 0.6) / 0.6
        length = max_length * relative_size * uniform(0.8, 1.2)
        polar = uniform(0.7, 1.4) * (1 - 0.6 * youth) + uniform(0, 0.9) * progress
        pair_count = int(uniform(0.7, 3.5) * relative_size) * (is_compound and not is_cotyledon)
        blade_length = length * uniform(0.45, 0.8) / (1 + 0.22 * pair_count)
        petiole = integrate_tangents(
            stem[node], spherical_to_cartesian(polar, azimuth), length - blade_length
        )
        tubes.append((petiole, radius * uniform(0.3, 0.55)))
        leaflets = [(20, 0.0, 1.0)] + [
            (int(18.5 - 4.5 * pair - uniform(0, 3)), side * uniform(0.8, 1.5), uniform(0.4, 1))
            for pair in range(pair_count)
            for side in (-1, 1)
        ]
        for vertex, turn, size in leaflets:
            width = size * blade_length / aspect_ratio * uniform(0.8, 1.2) / (1 + is_cotyledon)
            shape = size * blade_length, width, polar[vertex] + rng.normal(0, 0.25), uniform(0, 1)
            curl = 0.08 * width, 0.05 * size * blade_length, 0.4, uniform(0, 0.12)
            blades.append(Blade(petiole[vertex], azimuth + turn, *shape, *curl))
    return [
        Surface(
            build_tube_grid(axis, r * (1 - 0.4 * progress), rng.normal(size=3)), Organ.STEM, STEM
        )
        for axis, r in tubes
    ] + [
        Surface(blade.sample_grid(rng), Organ.LEAF, instance)
        for instance, blade in enumerate(blades, FIRST_ORGAN)
    ]
