"""Organ surfaces as quadrilateral grids, and uniform point sampling on them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.transforms import compute_cross_product, compute_norms, normalize_vectors

UP = np.array([0.0, 0.0, 1.0])


class LabelledPoints(NamedTuple):
    """`points` (N, 3) with their ground-truth `organ` and `instance` labels (N,)."""

    points: np.ndarray
    organ: np.ndarray
    instance: np.ndarray

    def select_points(self, selection: np.ndarray) -> Self:
        """Return the points and labels in `selection`, a boolean mask or an index array."""
        return type(self)(*(values[selection] for values in self))

    def concatenate(self, other: LabelledPoints) -> Self:
        """Return these points and labels, followed by those of `other`."""
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass
class Surface:
    """A labelled `grid` (R, C, 3) of vertices. Four adjacent vertices span one patch."""

    grid: np.ndarray
    organ: Organ
    instance: int

    def compute_patch_areas(self) -> np.ndarray:
        """Return the one-sided area of each patch (R - 1, C - 1)."""
        grid = self.grid
        diagonals = compute_cross_product(
            grid[1:, 1:] - grid[:-1, :-1], grid[1:, :-1] - grid[:-1, 1:]
        )
        return compute_norms(diagonals) / 2


def spherical_to_cartesian(polar: np.ndarray | float, azimuth: np.ndarray | float) -> np.ndarray:
    """Return the unit vectors (..., 3) at `polar` radians from z and `azimuth` radians from x."""
    components = np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)
    return np.stack(np.broadcast_arrays(*components), axis=-1)


def integrate_tangents(start: np.ndarray, tangents: np.ndarray, length: float) -> np.ndarray:
    """Return the evenly spaced polyline (V, 3) of `length` along `tangents` (V, 3) from `start`."""
    segments = normalize_vectors(tangents[1:] + tangents[:-1]) * length / (len(tangents) - 1)
    return start + np.vstack([np.zeros(3), segments.cumsum(axis=0)])


def sample_surfaces(
    surfaces: list[Surface], point_count: int, rng: np.random.Generator
) -> LabelledPoints:
    """Sample `point_count` labelled points on `surfaces`, uniformly by area."""
    areas = [surface.compute_patch_areas() for surface in surfaces]
    surface_areas = np.array([area.sum() for area in areas])
    counts = rng.multinomial(point_count, surface_areas / surface_areas.sum())
    point_sets = []
    for surface, area, sample_count in zip(surfaces, areas, counts, strict=True):
        patch_index = np.repeat(
            np.arange(area.size), rng.multinomial(sample_count, area.ravel() / area.sum())
        )
        row, column = np.divmod(patch_index, area.shape[1])
        u, v = rng.random((2, sample_count, 1))
        grid = surface.grid
        first_edge = grid[row, column] * (1 - v) + grid[row, column + 1] * v
        second_edge = grid[row + 1, column] * (1 - v) + grid[row + 1, column + 1] * v
        point_sets.append(first_edge * (1 - u) + second_edge * u)
    organ = np.repeat(np.array([surface.organ for surface in surfaces], np.uint8), counts)
    instance = np.repeat(np.array([surface.instance for surface in surfaces], np.int32), counts)
    return LabelledPoints(np.concatenate(point_sets), organ, instance)
