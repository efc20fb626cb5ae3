"""A growing grass shoot, scanned on several dates. A leaf keeps its instance number throughout."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Cloud, Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.settings.base import CM_PER_UNIT
from phytomer.settings.shoots import GrowthSettings
from phytomer.simulate import scan_artifacts
from phytomer.simulate.blades import Blade
from phytomer.simulate.maize import STEM_VERTEX_COUNT, Maize, Stalk
from phytomer.simulate.scans import ORGAN_COLORS, SimulatedPlant, compute_maize_ground_truth
from phytomer.simulate.surfaces import (
    Surface,
    integrate_tangents,
    sample_surfaces,
    spherical_to_cartesian,
)

LEAF_COUNT = 16
# A leaf is hidden in the whorl until it has this fraction of its final length.
MIN_VISIBLE_FRACTION = 0.12
# A leaf turns yellow from its tip over this many phyllochrons, and then falls off.
SENESCENCE_PHYLLOCHRONS = 2.5
SENESCENT_COLOR = (190, 160, 70)
NOISE_CM = 0.02


class LeafSchedule(NamedTuple):
    """The constants of one leaf. Times are in days, lengths in cm and angles in radians."""

    appearance_day: float
    expansion_day: float
    death_day: float
    final_length: float
    final_width: float
    collar_height: float
    azimuth: float
    angle: float
    droop: float
    shape_seed: int


@dataclass(frozen=True)
class GrowingShoot:
    """One subject: its `leaves` in order of appearance, `phyllochron` (days) and stem `tilt`."""

    leaves: list[LeafSchedule]
    phyllochron: float
    tilt: float

    def compute_senescence(self, day: float) -> np.ndarray:
        """Return each leaf's senescent fraction of its length on `day`; 1 once it has died."""
        remaining_days = np.array([leaf.death_day for leaf in self.leaves]) - day
        return (1 - remaining_days / (SENESCENCE_PHYLLOCHRONS * self.phyllochron)).clip(0, 1)

    def build_surfaces(self, day: float, rng: np.random.Generator) -> Maize:
        """Return the shoot on `day`. `rng` draws the leaves' movements since the last scan."""
        expansion_days = [leaf.expansion_day for leaf in self.leaves]
        height = float(np.interp(day, expansion_days, [leaf.collar_height for leaf in self.leaves]))
        radius = 0.15 * np.interp(day, expansion_days, [leaf.final_width for leaf in self.leaves])
        tilts = (self.tilt + rng.normal(0, 0.04)) * np.linspace(-0.5, 0.5, STEM_VERTEX_COUNT)
        axis = integrate_tangents(np.zeros(3), spherical_to_cartesian(tilts, 0), height)
        stalk = Stalk(axis, np.full(STEM_VERTEX_COUNT, radius), 1.0, 0.0)
        stem_grid = build_tube_grid(axis, stalk.radii, np.array([1.0, 0, 0]))
        surfaces = [Surface(stem_grid, Organ.STEM, STEM)]
        for index, senescence in enumerate(self.compute_senescence(day)):
            leaf = self.leaves[index]
            age = (day - leaf.appearance_day) / (leaf.expansion_day - leaf.appearance_day)
            if age < MIN_VISIBLE_FRACTION or senescence == 1:
                continue
            expansion = min(age, 1)
            azimuth = leaf.azimuth + rng.normal(0, 0.08)
            center, _ = stalk.interpolate_section(min(leaf.collar_height / height, 1))
            length = leaf.final_length * expansion
            blade = Blade(
                center + radius * expansion * spherical_to_cartesian(np.pi / 2, azimuth),
                azimuth,
                length,
                leaf.final_width * np.sqrt(expansion),
                0.03 + leaf.angle * expansion**2 * rng.uniform(0.85, 1.15) + senescence**2,
                leaf.droop * min(age, 1.3) ** 2 * rng.uniform(0.85, 1.15) + senescence,
                radius,
                radius + 0.2 * length * (1 - expansion),
                0.5,
                0.05,
            )
            grid = blade.sample_grid(np.random.default_rng(leaf.shape_seed))
            surfaces.append(Surface(grid, Organ.LEAF, FIRST_ORGAN + index))
        return Maize(surfaces, stalk)


def sample_growing_shoot(rng: np.random.Generator, crop: str, vigor: float = 1.0) -> GrowingShoot:
    """Sample a `crop` seedling that has two leaves on day 0. `vigor` multiplies its growth rate."""
    phyllochron = rng.uniform(3, 3.6) / vigor
    indices = np.arange(LEAF_COUNT)
    lengths = np.interp(indices, [0, 1, 2, 4, 9, 11, 15], [5, 12, 21, 38, 85, 85, 45])
    lengths *= rng.uniform(0.85, 1.15) * rng.uniform(0.93, 1.07, LEAF_COUNT)
    aspect_ratio = rng.uniform(10, 14) * (1.6 if crop == "sorghum" else 1)
    widths = lengths / aspect_ratio * np.interp(indices, [0, 2], [2.2, 1])
    internodes = np.interp(indices, [0, 1, 4, 9], [4, 2.5, 4, 13]) * rng.uniform(0.7, 1.3)
    heights = np.cumsum(internodes * rng.uniform(0.8, 1.2, LEAF_COUNT))
    appearance_days = (indices - 1.7 + rng.uniform(-0.1, 0.1, LEAF_COUNT)) * phyllochron
    expansion_days = appearance_days + phyllochron * np.interp(indices, [0, 10], [1.4, 3.6])
    death_days = expansion_days + phyllochron * (rng.uniform(4, 7) + indices)
    azimuths = (np.pi + rng.normal(0, 0.1)) * indices
    azimuths += rng.normal(0, rng.uniform(0.1, 0.5), LEAF_COUNT)
    angles = rng.uniform(0.3, 0.7) * rng.uniform(0.7, 1.3, LEAF_COUNT)
    droops = rng.uniform(0.4, 1.3) * rng.uniform(0.6, 1.3, LEAF_COUNT)
    columns = (
        *(appearance_days, expansion_days, death_days, lengths, widths, heights),
        *(azimuths, angles, droops, rng.integers(2**32, size=LEAF_COUNT)),
    )
    leaves = [LeafSchedule(*values) for values in zip(*columns, strict=True)]
    return GrowingShoot(leaves, phyllochron, rng.normal(0, 0.15))


def simulate_series(settings: GrowthSettings, vigor: float = 1.0) -> dict[int, SimulatedPlant]:
    """Simulate coloured scans of one subject, by day, with the pot turned and moved between them.

    The clouds are in `settings.units` with z up; the ground-truth traits are in cm.
    """
    rng = np.random.default_rng(settings.seed)
    shoot, series = sample_growing_shoot(rng, settings.crop, vigor), {}
    for day in range(0, settings.dates * settings.interval, settings.interval):
        maize = shoot.build_surfaces(day, rng)
        scan = sample_surfaces(maize.surfaces, settings.points, rng)
        colors = ORGAN_COLORS[scan.organ]
        for surface in maize.surfaces[1:]:
            indices = np.flatnonzero(scan.instance == surface.instance)  # Ordered collar to tip.
            fraction = shoot.compute_senescence(day)[surface.instance - FIRST_ORGAN]
            colors[indices[round((1 - fraction) * len(indices)) :]] = SENESCENT_COLOR
        order = rng.permutation(settings.points)
        scan = scan_artifacts.add_noise(scan.select_points(order), NOISE_CM, rng)
        angle = rng.uniform(0, 2 * np.pi)
        cosine, sine = np.cos(angle), np.sin(angle)
        points = scan.points @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
        points[:, :2] += rng.normal(0, 5, 2)
        cloud = Cloud(points / CM_PER_UNIT[settings.units], colors[order].astype(np.uint8))
        cloud = cloud.with_labels(organ=scan.organ, instance=scan.instance)
        traits, organs = compute_maize_ground_truth(maize)
        series[day] = SimulatedPlant(cloud, scan.organ, scan.instance, traits, organs)
    return series
