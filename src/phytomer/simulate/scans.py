"""Simulated maize and rapeseed scans with their ground-truth labels and traits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phytomer.cloud import STEM, Cloud, Organ
from phytomer.geometry.curves import compute_arc_lengths
from phytomer.settings.shoots import MaizeSettings
from phytomer.settings.siliques import RapeseedSettings
from phytomer.simulate import pot_and_ground, scan_artifacts
from phytomer.simulate.blades import MIDRIB_COLUMN
from phytomer.simulate.maize import STEM_VERTEX_COUNT, Maize, generate_maize
from phytomer.simulate.rapeseed import Rapeseed
from phytomer.simulate.rapeseed_scans import (
    build_ground_truth_architecture,
    build_rapeseed_from_settings,
    compute_canopy_ground_truth,
    scan_plant,
)
from phytomer.simulate.surfaces import UP, LabelledPoints, sample_surfaces
from phytomer.traits.blade import Ribbon
from phytomer.traits.leaf import compute_leaf_traits
from phytomer.traits.schema import ORGAN_VARIABLES, PLANT_VARIABLES
from phytomer.traits.stem import DIAMETER_INTERVAL, StemModel
from phytomer.traits.table import Row, Table, build_row

# RGB, indexed by `Organ`: pot, stem, leaf, silique, ear, tassel.
ORGAN_COLORS = np.array(
    [(150, 95, 65), (135, 165, 85), (60, 125, 50), (90, 140, 60), (160, 185, 105), (200, 180, 95)]
)
# A hole's radius, as a fraction of the plant's height.
GAP_RADIUS = 0.012


@dataclass(frozen=True)
class SimulatedPlant:
    """A simulated plant in cm, with its base at the origin and z up, and its ground truth."""

    cloud: Cloud
    """The points, with the ground-truth labels as `scalar_organ` and `scalar_instance`."""
    organ: np.ndarray
    instance: np.ndarray
    traits: Row
    organs: Table
    branches: Table = field(default_factory=Table)


def simulate_maize(seed: int = 0, **options: Any) -> SimulatedPlant:
    """Simulate a scan of a maize plant from `seed`.

    `options` are those of `phytomer simulate maize`.
    """
    settings = MaizeSettings.from_options({"seed": seed, **options})
    rng = np.random.default_rng(settings.seed)
    default_leaf_count = (
        rng.integers(9, 15) if settings.ear or settings.tassel else rng.integers(4, 11)
    )
    maize = generate_maize(
        rng, settings.leaves or int(default_leaf_count), ear=settings.ear, tassel=settings.tassel
    )
    traits, organs = compute_maize_ground_truth(maize)
    surfaces = maize.surfaces + (
        pot_and_ground.sample_pot(rng, 6 + 0.05 * traits["height"]) if settings.pot else []
    )
    scan = sample_surfaces(surfaces, settings.points, rng)
    scan = scan_artifacts.cut_holes(scan, settings.gaps, GAP_RADIUS * traits["height"], rng)
    # Restore `settings.points` by duplicating remaining points; the noise then separates the
    # copies.
    duplicate_indices = rng.integers(len(scan.points), size=settings.points - len(scan.points))
    scan = scan.concatenate(scan.select_points(duplicate_indices)).select_points(
        rng.permutation(settings.points)
    )
    scan = scan_artifacts.add_noise(scan, settings.noise, rng)
    return SimulatedPlant(
        _build_cloud(scan, settings.colors, rng), scan.organ, scan.instance, traits, organs
    )


def simulate_rapeseed(seed: int = 0, **options: Any) -> SimulatedPlant:
    """Simulate a scan of a plant with siliques from `seed`.

    `options` are those of `phytomer simulate rapeseed`.
    """
    settings = RapeseedSettings.from_options({"seed": seed, **options})
    rng = np.random.default_rng(settings.seed)
    return scan_rapeseed(build_rapeseed_from_settings(settings, rng), settings, rng)


def scan_rapeseed(
    plant: Rapeseed, settings: RapeseedSettings, rng: np.random.Generator
) -> SimulatedPlant:
    """Simulate a scan of `plant`, with the artefacts in `settings` and its points shuffled."""
    unshuffled = scan_plant(plant, settings, rng)
    order = rng.permutation(len(unshuffled.tube_index))
    scan = unshuffled.cloud.select_points(order)
    architecture, tube_branches = build_ground_truth_architecture(plant)
    branch = np.append(tube_branches, 0).astype(np.int32)[unshuffled.tube_index[order]]
    cloud = _build_cloud(scan, settings.colors, rng).with_labels(branch=branch)
    ground_truth = compute_canopy_ground_truth(plant, architecture)
    return SimulatedPlant(cloud, scan.organ, scan.instance, *ground_truth)


def _build_cloud(scan: LabelledPoints, colored: bool, rng: np.random.Generator) -> Cloud:
    """Convert `scan` to a labelled cloud; if `colored`, with noisy `ORGAN_COLORS`."""
    colors = None
    if colored:
        brightness = rng.normal(1, 0.06, (len(scan.points), 1))
        colors = (ORGAN_COLORS[scan.organ] * brightness).clip(0, 255).astype(np.uint8)
    return Cloud(scan.points, colors).with_labels(organ=scan.organ, instance=scan.instance)


def compute_maize_ground_truth(maize: Maize) -> tuple[Row, Table]:
    """Return the ground-truth plant row and organ table of `maize`, from its exact surfaces."""
    stalk = maize.stalk
    leaves = {
        surface.instance: surface for surface in maize.surfaces if surface.organ == Organ.LEAF
    }
    ribbons = {
        instance_id: Ribbon(
            leaf.grid[:, MIDRIB_COLUMN],
            np.linalg.norm(np.diff(leaf.grid, axis=1), axis=2).sum(axis=1),
            leaf.grid,
        )
        for instance_id, leaf in leaves.items()
    }
    radius = stalk.radii[round(np.mean(DIAMETER_INTERVAL) * (STEM_VERTEX_COUNT - 1))]
    rows = compute_leaf_traits(ribbons, StemModel(stalk.axis, UP, stalk.radii, None), UP)
    for instance_id, row in rows.items():
        row["area"] = leaves[instance_id].compute_patch_areas().sum()
    plant_row = {
        "unit": "cm",
        "vertical": "given",
        **dict.fromkeys(("base_x", "base_y", "base_z"), 0),
        "height": max(surface.grid[..., 2].max() for surface in maize.surfaces),
        "leaf_count": len(leaves),
        "leaf_area": sum(row["area"] for row in rows.values()),
        "stem_length": compute_arc_lengths(stalk.axis)[-1],
        "stem_diameter": radius * (1 + stalk.axis_ratio),
        "stem_diameter_major": 2 * radius,
        "stem_diameter_minor": 2 * radius * stalk.axis_ratio,
    }
    rows[STEM] = {"length": plant_row["stem_length"], "width": plant_row["stem_diameter"]}
    organ_types = {surface.instance: surface.organ.name.lower() for surface in maize.surfaces}
    for organ_type in ("ear", "tassel"):
        plant_row[f"{organ_type}_count"] = list(organ_types.values()).count(organ_type)
    organs = Table(
        build_row(
            ORGAN_VARIABLES,
            {
                "instance": instance_id,
                "organ": organ_type,
                "unit": "cm",
                **rows.get(instance_id, {}),
            },
        )
        for instance_id, organ_type in organ_types.items()
    )
    return build_row(PLANT_VARIABLES, plant_row), organs
