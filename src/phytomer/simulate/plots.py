"""Plots composed of single plants, real or simulated, with each point's ground-truth plant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytomer.geometry.transforms import rotate_about_z

# The ground extends this many row spacings beyond the outer plants.
GROUND_MARGIN = 0.8


@dataclass(frozen=True)
class PlotLayout:
    """Rows along x, on ground that rises along both x and y. Lengths are in the plants' unit."""

    row_count: int = 3
    plants_per_row: int = 8
    row_spacing: float = 60.0
    plant_spacing: float = 25.0
    position_std: float = 2.0
    """The standard deviation of a plant's offset from its grid position."""
    missing_fraction: float = 0.0
    """The fraction of grid positions without a plant."""
    slope: float = 0.03
    relief: float = 0.0
    """The amplitude of the ground's undulation, whose wavelength is about two row spacings."""
    roughness: float = 0.5
    ground_point_count: int = 60_000


class SimulatedPlot(NamedTuple):
    """Shuffled `points` (N, 3) and their `plant` labels (N,), from 1; 0 is ground.

    `bases` (P, 3) and `rows` (P,) are each plant's stem base and row number, from 1.
    """

    points: np.ndarray
    plant: np.ndarray
    bases: np.ndarray
    rows: np.ndarray


def compose_plot(
    plants: Sequence[np.ndarray], layout: PlotLayout, rng: np.random.Generator
) -> SimulatedPlot:
    """Arrange copies of `plants` on `layout`, in random order and with random azimuths.

    Each plant is (N, 3), with its base at the origin and z up. Leaves may intersect; points below
    the ground are removed.
    """
    row_index, index_in_row = np.divmod(
        np.arange(layout.row_count * layout.plants_per_row), layout.plants_per_row
    )
    occupied = np.sort(
        rng.permutation(len(row_index))[round(layout.missing_fraction * len(row_index)) :]
    )
    positions = np.column_stack(
        [index_in_row * layout.plant_spacing, row_index * layout.row_spacing]
    )[occupied]
    positions = positions + rng.normal(0, layout.position_std, positions.shape)
    bases = np.column_stack([positions, _compute_ground_height(positions, layout)])
    margin = GROUND_MARGIN * layout.row_spacing
    ground_xy = rng.uniform(
        positions.min(0) - margin, positions.max(0) + margin, (layout.ground_point_count, 2)
    )
    ground_z = _compute_ground_height(ground_xy, layout) + rng.normal(
        0, layout.roughness, len(ground_xy)
    )
    point_sets = [np.column_stack([ground_xy, ground_z])]
    for base, source_index in zip(bases, rng.permutation(len(bases)), strict=True):
        points = (
            rotate_about_z(plants[source_index % len(plants)], rng.uniform(0, 2 * np.pi)) + base
        )
        point_sets.append(points[points[:, 2] >= _compute_ground_height(points, layout)])
    plant = np.repeat(
        np.arange(len(point_sets), dtype=np.int32), [len(point_set) for point_set in point_sets]
    )
    order = rng.permutation(len(plant))
    return SimulatedPlot(
        np.concatenate(point_sets)[order], plant[order], bases, row_index[occupied] + 1
    )


def _compute_ground_height(points: np.ndarray, layout: PlotLayout) -> np.ndarray:
    x, y = points[:, 0], points[:, 1]
    undulation = np.sin(2.3 * x / layout.row_spacing) * np.cos(3.1 * y / layout.row_spacing)
    return layout.slope * (0.8 * x + 0.6 * y) + layout.relief * undulation
