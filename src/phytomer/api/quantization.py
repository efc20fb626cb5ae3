"""Detection of coordinate quantisation, and removal of the traits that its step cannot resolve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phytomer.api.plant import Plant
from phytomer.cloud import NOT_PLANT
from phytomer.errors import CloudError
from phytomer.settings.base import CM_PER_UNIT
from phytomer.traits.table import Missing, Row

MAX_SAMPLE_POINTS = 20_000
# An axis is quantised if this fraction of its gaps is within the tolerance of a multiple of the
# step, where a fifth would be by chance, and if at least this fraction of its values are repeats.
MIN_LATTICE_FRACTION, LATTICE_TOLERANCE, MIN_REPEAT_FRACTION = 0.8, 0.1, 0.1
# Below this fraction of the plant's extent, a step resolves even the thinnest stem.
NEGLIGIBLE_STEP_FRACTION = 2e-4
# Above this fraction of the extent, the step biases the convex hull, and can explain a failure.
COARSE_STEP_FRACTION = 0.008


class ResolutionLimit(NamedTuple):
    """The traits that need a step below `max_fraction` of the median `dimension` of an `organ`."""

    organ: str
    dimension: str
    max_fraction: float
    plant_columns: str
    organ_columns: str = ""


# Near these steps, rounding real scans and a simulated rapeseed biased the traits by about 3%.
RESOLUTION_LIMITS = (
    ResolutionLimit("leaf", "width", 0.09, "leaf_area projected_area", "width width_mid area"),
    ResolutionLimit(
        "leaf", "length", 0.04, "",
        "length angle inclination azimuth insertion_height internode_length",
    ),
    ResolutionLimit("silique", "width", 0.28, "silique_width", "width"),
    ResolutionLimit(
        "silique", "length", 0.08,
        "silique_length silique_length_sd silique_length_total silique_angle", "length angle",
    ),
    ResolutionLimit(
        "stem", "width", 0.25, "stem_diameter stem_diameter_major stem_diameter_minor", "width"
    ),
    ResolutionLimit("stem", "length", 0.04, "stem_length", "length"),
    ResolutionLimit("plant", "extent", COARSE_STEP_FRACTION, "hull_volume"),
    ResolutionLimit("plant", "extent", 0.03, "height width lowest_silique highest_silique"),
)  # fmt: skip


def estimate_coordinate_step(points: np.ndarray) -> float:
    """Return the coarsest lattice spacing among the axes of (N, 3) `points`; 0 if there is none.

    It is measured on the values, so it covers LAS scales, rounded text and float32 coordinates.
    """
    step = 0.0
    for values in points[:: len(points) // MAX_SAMPLE_POINTS + 1].T:
        gaps = np.diff(np.unique(values[np.isfinite(values)]))
        if 0 < len(gaps) < (1 - MIN_REPEAT_FRACTION) * len(values):
            spacing = np.quantile(gaps, 0.25, method="lower")
            multiples = gaps / spacing
            is_on_lattice = np.abs(multiples - np.maximum(multiples.round(), 1)) < LATTICE_TOLERANCE
            if is_on_lattice.mean() >= MIN_LATTICE_FRACTION:
                step = max(step, float(spacing))
    return step


def check_coordinate_step(plant: Plant) -> Plant:
    """Return `plant`, with a warning and empty traits if its coordinate step is too coarse."""
    indices = np.flatnonzero(plant.instance != NOT_PLANT)
    points = plant.cloud.points[indices[:: len(indices) // MAX_SAMPLE_POINTS + 1]]
    if not (step := estimate_coordinate_step(points)):
        return plant
    extent = np.ptp(np.quantile(points, [0.01, 0.99], axis=0), axis=0).max()
    if step < NEGLIGIBLE_STEP_FRACTION * extent:
        return plant
    traits = plant._measured_traits
    description = _describe_step(step, plant.settings.units)
    reason = Missing(f"the coordinate step of {description} is too coarse")
    plant_row, organ_rows = dict(traits.plant), {n: dict(row) for n, row in traits.organs.items()}
    is_resolved = True
    for organ, column, max_fraction, plant_columns, organ_columns in RESOLUTION_LIMITS:
        rows = [row for row in organ_rows.values() if row["organ"] == organ]
        sizes = [row[column] * traits.frame.scale for row in rows if _has_value(row, column)]
        sizes = [extent] if organ == "plant" else sizes
        if sizes and step > max_fraction * np.median(sizes):
            is_resolved = False
            for row, columns in [(plant_row, plant_columns), *((r, organ_columns) for r in rows)]:
                row |= {name: reason for name in columns.split() if _has_value(row, name)}
    traits = replace(traits, plant=plant_row, organs=organ_rows)
    warnings = plant.warnings + (() if is_resolved else (_format_warning(description),))
    return replace(plant, warnings=warnings, _traits=traits)


@contextmanager
def explain_coarse_step(points: np.ndarray, units: str | None) -> Iterator[None]:
    """Add the coordinate step of `points` to a `CloudError` in the block, if the step is coarse."""
    try:
        yield
    except CloudError as error:
        step, finite = estimate_coordinate_step(points), points[np.isfinite(points).all(axis=1)]
        if not len(finite) or step <= COARSE_STEP_FRACTION * np.ptp(finite, axis=0).max():
            raise
        raise CloudError(f"{error}; {_format_warning(_describe_step(step, units))}") from error


def _has_value(row: Row, column: str) -> bool:
    return row.get(column) is not None and not isinstance(row[column], Missing)


def _describe_step(step: float, units: str | None) -> str:
    return f"{step * CM_PER_UNIT[units]:.3g} cm" if units else f"{step:.3g} input units"


def _format_warning(description: str) -> str:
    return (
        f"the coordinate step of {description} is too coarse for this plant; export it with more "
        "decimals, a finer LAS scale, or map coordinates as 64-bit floats"
    )
