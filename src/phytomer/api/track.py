"""Leaf tracking over the scans of one subject."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from numbers import Real
from typing import Any, overload

import numpy as np

from phytomer.api.plant import Plant
from phytomer.errors import CloudError, SettingError
from phytomer.settings.base import CM_PER_UNIT
from phytomer.tracking.days import parse_days
from phytomer.tracking.description import describe_scan
from phytomer.tracking.series import DatedScan, TrackedScan, analyze_series
from phytomer.traits.table import Row, Table


@dataclass(frozen=True, eq=False)
class Series(Sequence[Plant]):
    """One subject's tracked plants, as a sequence in the order in which they were given."""

    scans: tuple[Plant, ...] = field(repr=False)
    """Copies of the plants with `track_id`, comparable azimuths and the series' warnings."""
    days: tuple[float, ...]
    growth: Table = field(repr=False)
    """The subject's rows of `growth.csv`."""
    traits: Row
    """The subject's row of `subjects.csv`, as a dict."""

    @property
    def plants(self) -> Table:
        """Each scan's row of `plants.csv`, with its `day`."""
        return Table(
            plant.traits | {"day": day} for plant, day in zip(self, self.days, strict=True)
        )

    @property
    def organs(self) -> Table:
        """All scans' rows of `organs.csv`, each with its `day`."""
        dated_plants = zip(self, self.days, strict=True)
        return Table(row | {"day": day} for plant, day in dated_plants for row in plant.organs)

    @property
    def subjects(self) -> Table:
        """`traits` as a table of one row."""
        return Table([self.traits])

    @overload
    def __getitem__(self, index: int) -> Plant: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Plant, ...]: ...
    def __getitem__(self, index: int | slice) -> Plant | tuple[Plant, ...]:
        return self.scans[index]

    def __len__(self) -> int:
        return len(self.scans)


def track_organs(plants: Iterable[Plant], days: Iterable[Any]) -> Series:
    """Give each leaf of one subject the same `track_id` in all of `plants`, and measure its growth.

    `plants` come from `segment` or `measure`, in any order and any pose. `days` are their times:
    numbers, dates, or text such as `D08` or `2026-05-08`. Dates count from the earliest.
    """
    plants, days = list(plants), list(days)
    if not plants or len(plants) != len(days):
        raise SettingError(f"expected a day for each plant, not {len(days)} for {len(plants)}")
    if not all(isinstance(plant, Plant) for plant in plants):
        raise CloudError("plants must be results of segment or measure")
    if len({plant.traits["unit"] for plant in plants}) > 1:
        raise CloudError("some plants have no units; give units for all of them or for none")
    if all(isinstance(day, Real) for day in days):
        numbers = [float(day) for day in days]
    else:
        days_by_label = parse_days(map(str, days)).days
        numbers = [days_by_label[str(day)] for day in days]
    for index, number in enumerate(numbers):
        if not isfinite(number) or number in numbers[:index]:
            raise SettingError(
                f"days must be finite and distinct, but days[{index}] is {days[index]}"
            )
    order = np.argsort(numbers).tolist()
    scans = [
        DatedScan(numbers[i], plants[i].traits, plants[i].organs, describe_plant(plants[i]))
        for i in order
    ]
    result = analyze_series(scans)
    for index, tracked in zip(order, result.scans, strict=True):
        plants[index] = _apply_tracks(plants[index], tracked)
    return Series(tuple(plants), tuple(numbers), Table(result.leaves), result.subject)


def describe_plant(plant: Plant) -> dict[str, Any] | None:
    """Return `plant`'s serialized `ScanDescriptor`, or None if it has no leaves to track."""
    if plant.kind != "shoot":
        return None
    unit_length = CM_PER_UNIT[plant.settings.units] if plant.settings.units else 1
    traits = plant._measured_traits
    descriptor = describe_scan(plant.cloud.points, plant.instance, traits, unit_length)
    return descriptor.serialize() if descriptor else None


def _apply_tracks(plant: Plant, tracked: TrackedScan) -> Plant:
    """Return a copy of `plant` with the columns, the warnings and the rotation of `tracked`."""
    traits, columns = plant._measured_traits, tracked.get_leaf_columns()
    cosine, sine = np.cos(tracked.rotation), np.sin(tracked.rotation)
    axes = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]]) @ traits.frame.axes
    organs = {number: row | columns.get(number, {}) for number, row in traits.organs.items()}
    traits = replace(traits, organs=organs, frame=replace(traits.frame, axes=axes))
    warnings = tuple(dict.fromkeys([*plant.warnings, *tracked.warnings]))
    return replace(plant, warnings=warnings, _traits=traits)
