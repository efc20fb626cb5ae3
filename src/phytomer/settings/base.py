"""Declaration and validation of settings, and the settings that several commands share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

from phytomer.errors import CloudError, SettingError

if TYPE_CHECKING:
    from phytomer.cloud import Cloud

CM_PER_UNIT = {"mm": 0.1, "cm": 1.0, "m": 100.0, "ft": 30.48, "us-ft": 120_000 / 3937}
# The international foot and the US survey foot differ by 2e-6, so either may name the other.
UNIT_TOLERANCE = 1e-5


def define_setting(
    default: Any,
    description: str,
    *,
    bounds: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
    published: bool = False,
) -> Any:
    """Declare a dataclass field with its help `description` and its `bounds` or `choices`.

    `published` marks a setting that applies only to the published method.
    """
    metadata = {
        "description": description,
        "bounds": bounds,
        "choices": choices,
        "published": published,
    }
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """Base class that validates each field, and normalises the letter case of choices."""

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Build settings from keyword `options`; raise `SettingError` for an unknown name."""
        field_names = [item.name for item in fields(cls)]
        for name in options.keys() - field_names:
            raise SettingError(f"there is no setting {name}; choose from {', '.join(field_names)}")
        return cls(**options)

    def extract[Subset: Settings](self, settings_class: type[Subset]) -> Subset:
        """Return the subset of these settings that `settings_class` declares."""
        names = (item.name for item in fields(settings_class))
        return settings_class(**{name: getattr(self, name) for name in names})

    def __post_init__(self) -> None:
        for item in fields(self):
            value, metadata = getattr(self, item.name), item.metadata
            if value is None and item.default is None:
                continue
            if choices := metadata["choices"]:
                if (choice := str(value).strip().lower()) not in choices:
                    raise SettingError(
                        f"{item.name} is {value!r}; choose from {', '.join(choices)}"
                    )
                object.__setattr__(self, item.name, choice)  # The dataclass is frozen.
            if metadata["bounds"]:
                low, high = metadata["bounds"]
                is_integer = item.type in (int, int | None)
                if not (
                    isinstance(value, Integral if is_integer else Real) and low <= value <= high
                ):
                    expected = "a whole number" if is_integer else "a number"
                    raise SettingError(
                        f"{item.name} is {value}; give {expected} from {low} to {high}"
                    )


@dataclass(frozen=True)
class ScanSettings(Settings):
    """The units and orientation of the input."""

    units: str | None = define_setting(
        None,
        "The input's length unit; tables are then in cm. Default: the unit in the file's header "
        "(LAS, or phytomer's own PLY); otherwise tables stay in input units.",
        choices=tuple(CM_PER_UNIT),
    )
    up: str | None = define_setting(
        None, "The vertical: x, y, z, -x, -y, -z or a vector such as 0,1,0. Default: the stem."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.vertical

    @classmethod
    def from_cloud(cls, cloud: Cloud, options: dict[str, Any]) -> Self:
        """Build settings from `options`, with the units and the vertical that `cloud` states."""
        settings = cls.from_options(options).with_cloud_units(cloud.units)
        return (
            replace(settings, up="z")
            if cloud.is_in_plant_frame and not settings.vertical
            else settings
        )

    def with_cloud_units(self, units: str | None) -> Self:
        """Return these settings with a cloud's own `units`, if it has any.

        Raises `CloudError` if the `units` setting contradicts them.
        """
        if units is None:
            return self
        resolved = replace(self, units=units)  # Validates `units`.
        declared, requested = CM_PER_UNIT[units.lower()], CM_PER_UNIT[self.units or units.lower()]
        if not math.isclose(declared, requested, rel_tol=UNIT_TOLERANCE):
            raise CloudError(
                f"units is {self.units}, but the cloud's header says {units}; omit --units"
            )
        return resolved

    @property
    def vertical(self) -> tuple[float, ...] | None:
        """`up` as a unit vector."""
        if self.up is None:
            return None
        axis = self.up.lower().lstrip("+-") if isinstance(self.up, str) else None
        if axis in ("x", "y", "z"):
            sign = -1.0 if self.up.startswith("-") else 1.0
            return tuple(sign if name == axis else 0.0 for name in "xyz")
        vector = _parse_numbers(self.up)
        length = math.hypot(*vector)
        if len(vector) != 3 or not 0 < length < math.inf:
            raise SettingError(f"up is {self.up!r}; give an axis such as z or -y, or three numbers")
        return tuple(component / length for component in vector)


@dataclass(frozen=True)
class LabelSettings(Settings):
    """The field and values that encode the labels of a cloud."""

    label_field: str = define_setting(
        "instance", "The field with the instance labels, with or without the prefix scalar_."
    )
    stem_value: int = define_setting(1, "The stem's value in that field.", bounds=(-(2**31), 2**31))
    organs: str | None = define_setting(
        None,
        "The class of the labelled instances. Default: from the field organ, or else leaves.",
        choices=("leaves", "siliques"),
    )
    not_plant_value: int | None = define_setting(
        None,
        "The label of pot and soil, as are NaN and negative values. Default: 0, unless that is "
        "the stem's.",
        bounds=(-(2**31), 2**31),
    )


@dataclass(frozen=True)
class MeasureSettings(LabelSettings, ScanSettings):
    """The settings of `measure`."""


@dataclass(frozen=True)
class MethodSettings(ScanSettings):
    """The settings that `segment` and `count` share: the method and the input filters."""

    method: str = define_setting(
        "auto",
        "auto is the most accurate method; published is the paper's.",
        choices=("auto", "published"),
    )
    box: str | None = define_setting(
        None, "Pass-through filter: use only points in xmin,xmax,ymin,ymax,zmin,zmax (input units)."
    )
    outlier_sd: float | None = define_setting(
        None,
        "Statistical outlier filter: remove points whose mean distance to their neighbours is "
        "this many standard deviations above the mean. Default: off.",
        bounds=(0, 100),
    )
    outlier_k: int = define_setting(
        16, "The neighbour count of the outlier filter.", bounds=(1, 256)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.bounds
        for item in fields(self):
            is_overridden = item.metadata["published"] and getattr(self, item.name) != item.default
            if is_overridden and self.method != "published":
                raise SettingError(f"{item.name} applies only where method is published")

    @property
    def bounds(self) -> tuple[list[float], list[float]] | None:
        """`box` as its minimum and maximum corner."""
        return parse_box(self.box)


def parse_box(box: str | Sequence[float] | None) -> tuple[list[float], list[float]] | None:
    """Parse `box`, xmin,xmax,ymin,ymax,zmin,zmax, into its minimum and maximum corner."""
    if box is None:
        return None
    limits = _parse_numbers(box)
    if len(limits) != 6 or not all(limits[axis] < limits[axis + 1] for axis in (0, 2, 4)):
        raise SettingError(f"box is {box!r}; give xmin,xmax,ymin,ymax,zmin,zmax")
    return limits[0::2], limits[1::2]


def _parse_numbers(value: str | Sequence[float]) -> list[float]:
    """Parse a comma-separated string or a sequence; return an empty list if it is invalid."""
    try:
        return [
            float(component)
            for component in (value.split(",") if isinstance(value, str) else value)
        ]
    except TypeError, ValueError:
        return []
