"""The point cloud container, and the values of the `organ` and `instance` labels."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from phytomer.errors import CloudError

NOT_PLANT, STEM, FIRST_ORGAN = 0, 1, 2  # Values of `instance`.
SUPPORT_FIELD = "scalar_pot_or_soil"  # From a reconstruction: 1 on the pot and the soil.


class Organ(IntEnum):
    """The semantic classes: the values of the `organ` label."""

    NOT_PLANT = 0
    STEM = 1
    LEAF = 2
    SILIQUE = 3
    EAR = 4
    TASSEL = 5


class AxisTransform(NamedTuple):
    """A scale and an offset for each of x, y and z."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return `points * scales + offsets` for (N, 3) `points`."""
        return points * self.scales + self.offsets


@dataclass(eq=False)
class Cloud:
    """A point cloud with its per-point attributes and the metadata of its file."""

    points: np.ndarray
    """N x 3, float64."""
    colors: np.ndarray | None = None
    """N x 3 red, green and blue: uint8, or uint16 where the file had 16 bits."""
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    """Other per-point attributes, each of shape (N,), by their names in the file."""
    dropped: int = 0
    """The number of rows of the file that were dropped because a coordinate was NaN or infinite."""
    single_precision: bool = False
    """Whether the file's coordinates were float32; they are written as such if that is lossless."""
    las_header: Any = field(default=None, repr=False)
    """A LAS file's header, which carries its scales, offsets and reference system to `write`."""

    units: str | None = None
    """The unit of `points`, a key of `CM_PER_UNIT`, if the source states it reliably."""
    file_transform: AxisTransform | None = field(default=None, kw_only=True)
    """Maps `points` to the file's coordinates, if those were angles or mixed length units."""
    is_in_plant_frame: bool = field(default=False, kw_only=True)
    """Whether z is known to be up and the origin to be the stem base, as in a reconstruction."""

    def __post_init__(self) -> None:
        try:
            self.points = np.require(self.points, np.float64, ["C", "W", "E"])
        except (TypeError, ValueError) as error:
            raise CloudError("expected a Cloud or an N x 3 array of numbers") from error
        if self.points.ndim != 2 or self.points.shape[1] != 3:
            raise CloudError(f"expected N x 3 points, not an array of shape {self.points.shape}")
        if self.colors is not None and np.shape(self.colors) != self.points.shape:
            raise CloudError(f"expected {len(self)} x 3 colors, not {np.shape(self.colors)}")
        for name, values in self.fields.items():
            if np.shape(values) != (len(self),):
                raise CloudError(f"the field {name} must have one value for each point")

    def __len__(self) -> int:
        return len(self.points)

    def get_field(self, name: str) -> np.ndarray | None:
        """Return the field `name`, ignoring case and CloudCompare's `scalar_` prefix, or None."""
        matches = [
            values
            for key, values in self.fields.items()
            if _normalize_field_name(key) == _normalize_field_name(name)
        ]
        return self.fields.get(name, matches[0] if matches else None)

    def select_points(self, selection: np.ndarray) -> Cloud:
        """Return the points indexed by `selection`, a mask or indices, with their attributes."""
        colors = None if self.colors is None else self.colors[selection]
        fields = {name: values[selection] for name, values in self.fields.items()}
        return replace(self, points=self.points[selection], colors=colors, fields=fields, dropped=0)

    def with_labels(self, **labels: np.ndarray) -> Cloud:
        """Return a copy with a `scalar_` field for each of `labels`.

        Existing fields of the same names get the suffix `_input`.
        """
        fields: dict[str, np.ndarray] = {}
        for name, values in self.fields.items():
            if _normalize_field_name(name) in labels:
                while name in self.fields or name in fields:
                    name += "_input"
            fields[name] = values
        return replace(self, fields=fields | {f"scalar_{k}": v for k, v in labels.items()})


def to_cloud(cloud: Cloud | ArrayLike) -> Cloud:
    """Return `cloud` itself, or wrap an (N, 3) array in a `Cloud`."""
    return cloud if isinstance(cloud, Cloud) else Cloud(cloud)  # type: ignore[arg-type]


def find_finite_points(points: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the (N, 3) `points` whose coordinates are all finite."""
    finite = np.isfinite(points)
    return finite[:, 0] & finite[:, 1] & finite[:, 2]


def map_instances_to_organs(organ: np.ndarray, instance: np.ndarray) -> np.ndarray:
    """Return the organ class by instance number, from per-point labels; unused numbers map to 0."""
    organ_by_instance = np.zeros(instance.max() + 1, np.uint8)
    organ_by_instance[instance] = organ
    return organ_by_instance


def _normalize_field_name(name: str) -> str:
    return name.lower().removeprefix("scalar_")
