"""A measured plant as axes that bear organs, upright with its base at the origin."""

from typing import NamedTuple

import numpy as np

from phytomer.traits.table import Row


class Axis(NamedTuple):
    """The stem or a branch: its `curve` (V, 3) from the base, and its `radii` (V,)."""

    number: int
    parent: int | None
    curve: np.ndarray
    radii: np.ndarray


class OrganModel(NamedTuple):
    """A leaf, silique, ear or tassel, with its `row` of `organs.csv`."""

    row: Row
    axis_number: int
    points: np.ndarray
    """(N, 3) its scanned points."""
    centerline: np.ndarray | None
    """(V, 3) from base to tip, if one was fitted."""
    grid: np.ndarray | None
    """(V, K, 3) a blade's surface, if one was fitted."""

    @property
    def name(self) -> str:
        """The organ type and the instance number, such as `leaf_4`."""
        return f"{self.row['organ']}_{self.row['instance']}"


class PlantModel(NamedTuple):
    """A plant's `axes`, parents first, and its `organs`. Lengths are in `unit`: cm or input."""

    unit: str
    axes: list[Axis]
    organs: list[OrganModel]
    stem_remainder: np.ndarray
    """(N, 3) stem points of a leafy shoot that its axis does not describe, such as petioles."""
