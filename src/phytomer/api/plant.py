"""A labelled plant, as `segment`, `count_siliques` and `measure` return it."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from phytomer.cloud import Cloud, Organ, find_finite_points
from phytomer.labels import build_label_fields
from phytomer.settings.base import ScanSettings
from phytomer.traits.color import measure_leaf_colors
from phytomer.traits.schema import SCHEMAS, Variable
from phytomer.traits.shoot import Traits, measure_shoot
from phytomer.traits.table import Row, Table, build_row_in_units

if TYPE_CHECKING:
    from phytomer.report.preview import Preview
    from phytomer.traits.canopy import CanopyTraits

POSITION_COLUMNS = (("base_x", "base_y", "base_z"), ("x", "y", "z"))


@dataclass(frozen=True, eq=False)
class Plant:
    """A labelled plant. Its traits are measured when they are first asked for."""

    cloud: Cloud = field(repr=False)
    organ: np.ndarray = field(repr=False)
    """For each input point: 0 not plant, 1 stem, 2 leaf, 3 silique, 4 ear, 5 tassel."""
    instance: np.ndarray = field(repr=False)
    """For each input point: 0 not plant, 1 the stem, 2 and up one organ each."""
    settings: ScanSettings = field(repr=False)
    warnings: tuple[str, ...] = ()
    """Quality warnings: the reasons to review the result."""
    kind: str = "shoot"
    """The trait schema: `shoot` for a plant with leaves, or `canopy` for one with siliques."""
    _base_estimate: np.ndarray | None = field(default=None, repr=False)
    _traits: Traits | None = field(default=None, repr=False)
    confidence: float | None = None
    """The probability, from 0 to 1, that the labels are right; None if it was not estimated."""
    organ_confidence: dict[int, float] = field(default_factory=dict, repr=False)
    """The probability that each organ is right, by instance."""

    @property
    def status(self) -> str:
        """`check` if there are quality warnings, otherwise `ok`."""
        return "check" if self.warnings else "ok"

    @property
    def message(self) -> str:
        """The quality warnings, joined into one line."""
        return "; ".join(self.warnings)

    @property
    def leaf_count(self) -> int:
        """The number of leaves."""
        return self._count_instances(Organ.LEAF)

    @property
    def silique_count(self) -> int:
        """The number of siliques."""
        return self._count_instances(Organ.SILIQUE)

    @property
    def base(self) -> np.ndarray:
        """The (3,) stem base, in the frame of `cloud.points`."""
        return self._measured_traits.frame.origin

    @property
    def midribs(self) -> dict[int, np.ndarray]:
        """The (K, 3) centreline of each organ by instance, in the frame of `cloud.points`."""
        return self._measured_traits.centerlines

    @cached_property
    def traits(self) -> Row:
        """The plant's row of `plants.csv`, as a dict."""
        finite_count = int(find_finite_points(self.cloud.points).sum())
        status_columns = {
            "status": self.status,
            "message": self.message,
            "confidence": self.confidence,
            "points": finite_count,
            "dropped_points": self.cloud.dropped + len(self.cloud) - finite_count,
        }
        return self._build_row(
            SCHEMAS[self.kind].plants, self._measured_traits.plant | status_columns
        )

    @property
    def plants(self) -> Table:
        """`traits` as a table of one row."""
        return Table([self.traits])

    @cached_property
    def organs(self) -> Table:
        """The plant's rows of `organs.csv`."""
        rows = self._measured_traits.organs.items()
        variables = SCHEMAS[self.kind].organs
        return Table(
            self._build_row(
                variables,
                row | {"instance": instance, "confidence": self.organ_confidence.get(instance)},
            )
            for instance, row in rows
        )

    @cached_property
    def branches(self) -> Table:
        """The plant's rows of `branches.csv`. Only `count` and its schema trace branches."""
        rows = self._canopy_traits.branches if self._canopy_traits else []
        return Table(self._build_row(SCHEMAS[self.kind].branches, row) for row in rows)

    @cached_property
    def branch(self) -> np.ndarray:
        """For each input point: its `branch` in `branches`, or 0 off the stem and siliques."""
        if traits := self._canopy_traits:
            return traits.label_branches(self.cloud.points, self.instance)
        return np.zeros_like(self.instance)

    @property
    def branch_axes(self) -> dict[int, np.ndarray]:
        """The (K, 3) centreline of each branch, by number, in the frame of `cloud.points`."""
        return self._canopy_traits.branch_centerlines if self._canopy_traits else {}

    @property
    def labelled(self) -> Cloud:
        """The cloud with its labels as `scalar_` fields, ready for `phytomer.write`."""
        fields = build_label_fields(self.organ, self.instance, has_siliques=self.kind == "canopy")
        fields |= {"branch": self.branch} if self.kind == "canopy" else {}
        return self.cloud.with_labels(**fields)

    @cached_property
    def view(self) -> Preview:
        """The downsampled, upright plant that thumbnails and the 3D viewer show."""
        from phytomer.report.preview import build_plant_preview

        return build_plant_preview(
            self.cloud, self.organ, self.instance, self._measured_traits, self.branch
        )

    def picture(self, size: int = 360) -> bytes:
        """Render a side view coloured by organ, as a square PNG of `size` pixels."""
        from phytomer.report.thumbnail import render_thumbnail

        return render_thumbnail(self.view, size)

    def export(self, path: str | PathLike[str]) -> None:
        """Write a mesh for each organ to a `.glb` or `.obj` file, or the topology to a `.mtg`."""
        from phytomer.api.export import build_plant_model
        from phytomer.export import write_plant_model

        write_plant_model(Path(path), build_plant_model(self))

    def _repr_html_(self) -> str:
        from phytomer.report.page import render_notebook_page

        return render_notebook_page(self.kind, self.organs, self.view, self.branches)

    @cached_property
    def _measured_traits(self) -> Traits:
        """The precomputed `_traits`, or else the result of measuring the labelled points."""
        if self._traits is not None:
            return self._traits
        vertical = None if self.settings.vertical is None else np.array(self.settings.vertical)
        points = self.cloud.points
        if self.kind == "canopy":
            from phytomer.traits.canopy import measure_canopy

            return measure_canopy(points, self.organ, self.instance, vertical)
        traits = measure_shoot(points, self.organ, self.instance, vertical, self._base_estimate)
        if self.cloud.colors is not None:
            leaves = [number for number, row in traits.organs.items() if row["organ"] == "leaf"]
            for number, row in measure_leaf_colors(
                self.cloud.colors, self.instance, leaves
            ).items():
                traits.organs[number] |= row
        return traits

    @property
    def _canopy_traits(self) -> CanopyTraits | None:
        return cast("CanopyTraits", self._measured_traits) if self.kind == "canopy" else None

    def _count_instances(self, organ: Organ) -> int:
        return int(np.count_nonzero(np.bincount(self.instance[self.organ == organ])))

    def _build_row(self, variables: tuple[Variable, ...], values: Row) -> Row:
        """Convert measured `values` to a table row of `variables`, in the output units."""
        row = build_row_in_units(
            variables, values, self.settings.units, self._measured_traits.frame.scale
        )
        return restore_file_coordinates(row, self.cloud)


def restore_file_coordinates(row: Row, cloud: Cloud) -> Row:
    """Return `row` with its position columns mapped through `cloud.file_transform`, if any."""
    for columns in POSITION_COLUMNS:
        position = [row.get(column) for column in columns]
        if cloud.file_transform and None not in position:
            coordinates = cloud.file_transform.apply(np.array(position)).tolist()
            row = row | dict(zip(columns, coordinates, strict=True))
    return row
