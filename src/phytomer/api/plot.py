"""`split_plot`, which cuts the scan of a plot into single plants, and its result."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phytomer.api.plant import restore_file_coordinates
from phytomer.api.segment import segment
from phytomer.cloud import NOT_PLANT, Cloud, to_cloud
from phytomer.errors import CloudError
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.jit import map_in_threads
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import Frame
from phytomer.labels import read_plants
from phytomer.plots.pipeline import PlotSegmentation, split_points
from phytomer.settings.plots import SplitSettings
from phytomer.shoots.auto.quality_checks import DETACHED_LEAVES_MESSAGE, TOO_MANY_LEAVES_MESSAGE
from phytomer.traits.schema import PLOT_VARIABLES
from phytomer.traits.shoot import measure_extent
from phytomer.traits.table import Row, Table, build_row_in_units

# A corrected plant's base is the centroid of its points in this lowest fraction of its height.
BASE_HEIGHT_FRACTION = 0.05
# The leaves of one plant can pass as up to this many plants.
MAX_FALSE_PLANT_COUNT, MAX_SINGLE_PLANT_POINTS = 12, 200_000
# Of two plants, one has about half the points.
MIN_SINGLE_PLANT_COVERAGE = 0.7
SINGLE_PLANT_MESSAGE = "the scan seems to be of one plant, not of a plot; if so, use segment"


@dataclass(frozen=True, eq=False)
class Plot:
    """A plot whose plants are numbered from 1, by row and then along the row."""

    cloud: Cloud = field(repr=False)
    split: PlotSegmentation = field(repr=False)
    settings: SplitSettings = field(repr=False)

    @property
    def plant(self) -> np.ndarray:
        """For each input point: 0 for the ground and outliers, or the number of its plant."""
        return self.split.plant

    @property
    def plant_count(self) -> int:
        """The number of plants."""
        return len(self.split.bases)

    @property
    def labelled(self) -> Cloud:
        """The cloud with `scalar_plant`, ready for `phytomer.write`."""
        return self.cloud.with_labels(plant=self.plant)

    def single(self, number: int) -> Cloud:
        """Return the points of plant `number`, with colours and fields, in the plot's frame."""
        return self.cloud.select_points(self._point_indices[number])

    def get_plant_frame(self, number: int) -> Frame:
        """Return the frame at the base of plant `number`, with z vertical and x along the rows."""
        return Frame(self.split.bases[number - 1], self.split.frame.axes)

    @cached_property
    def plants(self) -> Table:
        """One row for each plant, in order."""
        split, table = self.split, Table()
        plot_positions = split.frame.to_local(split.bases, np.float64)

        def measure_plant(index: int) -> Row:
            points = self.cloud.points.take(self._point_indices[index + 1], axis=0)
            return measure_extent(self.get_plant_frame(index + 1).to_local(points, np.float64))

        for index, extent in enumerate(map_in_threads(measure_plant, range(len(split.bases)))):
            row = extent | {
                "status": "check" if split.warnings[index] else "ok",
                "message": "; ".join(split.warnings[index]),
                **dict(zip(("base_x", "base_y", "base_z"), split.bases[index], strict=True)),
                **dict(zip(("plot_x", "plot_y"), plot_positions[index, :2], strict=True)),
                "row": split.rows[index],
                "place": split.row_positions[index],
                "vertical": split.vertical_source,
                "points": len(self._point_indices[index + 1]),
            }
            row = build_row_in_units(PLOT_VARIABLES, row, self.settings.units)
            table.append(restore_file_coordinates(row, self.cloud))
        return table

    def apply_plant_field(self) -> tuple[Plot, list[int]]:
        """Return the plot segmented by the cloud's field `plant`, and the plants' values in it.

        Each plant copies its row and its position in that row from the nearest predicted plant.
        """
        (plant, field_values), predicted = read_plants(self.cloud), self.split
        if not field_values:
            raise CloudError("the field plant has no value above 0")
        heights = self.cloud.points @ predicted.frame.axes[2]
        bases = np.empty((len(field_values), 3))
        for base, indices in zip(bases, group_indices(plant)[1:], strict=True):
            max_height = heights[indices].min() + BASE_HEIGHT_FRACTION * np.ptp(heights[indices])
            base[:] = self.cloud.points[indices[heights[indices] <= max_height]].mean(axis=0)
        nearest = KDTree(predicted.bases).query_nearest_index(bases)
        corrected = replace(
            predicted,
            plant=plant,
            bases=bases,
            warnings=((),) * len(bases),
            rows=predicted.rows[nearest],
            row_positions=predicted.row_positions[nearest],
        )
        return replace(self, split=corrected), field_values

    @cached_property
    def _point_indices(self) -> list[np.ndarray]:
        return group_indices(self.plant)


def split_plot(cloud: Cloud | ArrayLike, **options: Any) -> Plot:
    """Find the ground in `cloud`, and each plant on it. `options` are those of `phytomer split`."""
    cloud = to_cloud(cloud)
    settings = SplitSettings.from_options(options).with_cloud_units(cloud.units)
    split = split_points(cloud.points, settings)
    if len(split.bases) <= MAX_FALSE_PLANT_COUNT and _is_single_plant(cloud.points, split.plant):
        warnings = tuple((SINGLE_PLANT_MESSAGE, *messages) for messages in split.warnings)
        split = replace(split, warnings=warnings)
    return Plot(cloud, split, settings)


def _is_single_plant(points: np.ndarray, plant: np.ndarray) -> bool:
    """Return whether `segment` joins the plants that `plant` (N,) numbers to one stem."""
    stride = len(points) // MAX_SINGLE_PLANT_POINTS + 1
    try:
        shoot = segment(points[::stride])
    except CloudError:
        return False
    coverage = np.mean(shoot.instance[plant[::stride] > 0] != NOT_PLANT)
    return bool(coverage > MIN_SINGLE_PLANT_COVERAGE) and not (
        {DETACHED_LEAVES_MESSAGE, TOO_MANY_LEAVES_MESSAGE} & set(shoot.warnings)
    )
