"""The tasks of `segment`, `count` and `measure`, which give one labelled plant for each input."""

import json
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import phytomer
from phytomer.batch.job import Job, JobResult
from phytomer.batch.source_digests import read_json_state
from phytomer.batch.tasks.base import (
    Task,
    restore_footage_header,
    restore_source_header,
    write_prediction,
    write_preview,
)
from phytomer.batch.tasks.reconstruct import reconstruct_footage, render_keyframes
from phytomer.batch.tasks.split import SplitTask
from phytomer.cloud import Cloud
from phytomer.io import read
from phytomer.io.atomic import write_text
from phytomer.io.input_discovery import InputDiscovery
from phytomer.io.media import is_footage
from phytomer.settings.base import MeasureSettings
from phytomer.settings.batch import CountCommand, MeasureCommand, SegmentCommand, SplitCommand
from phytomer.settings.reconstruction import ReconstructSettings
from phytomer.settings.shoots import SegmentSettings
from phytomer.settings.siliques import CountSettings
from phytomer.traits.table import Row

if TYPE_CHECKING:
    from phytomer.api.plant import Plant


class LabellingTask[CommandSettings: SegmentCommand | CountCommand | MeasureCommand](
    Task[CommandSettings]
):
    """A task that labels one plant, from a cloud or from footage, and measures it."""

    organs: ClassVar[str | None] = None
    """What the numbered organs of a correction are; see `LabelSettings.organs`."""

    @abstractmethod
    def label_cloud(self, cloud: Cloud, overrides: dict[str, Any]) -> Plant:
        """Label `cloud` with this task's settings, some replaced by `overrides`."""

    def predict(self, job: Job) -> JobResult:
        plant, footage_row = self._label_source(job)
        with ThreadPoolExecutor(1) as writer:  # Writing and measuring each use only one core.
            pending_write = writer.submit(write_prediction, job, plant.labelled)
            result = write_plant_outputs(job, plant, footage_row)
            pending_write.result()
        return result

    def predict_cloud(self, job: Job) -> Cloud:
        return self._label_source(job)[0].labelled

    def measure_correction(self, job: Job, correction: Cloud) -> JobResult:
        restore_header = restore_footage_header if is_footage(job.source) else restore_source_header
        plant = self.measure_labelled(job, restore_header(job, correction))
        return write_plant_outputs(job, plant, load_footage_row(job))

    def measure_labelled(self, job: Job, cloud: Cloud) -> Plant:
        """Measure `cloud`, a correction of `job`'s whose header is restored."""
        units = None if is_footage(job.source) else self.settings.units
        return phytomer.measure(cloud, units=units, up=self.settings.up, organs=self.organs)

    def _label_source(self, job: Job) -> tuple[Plant, Row]:
        """Return the labelled plant and, for footage, the row of its reconstruction."""
        if is_footage(job.source) and isinstance(self.settings, ReconstructSettings):
            cloud, footage_row = reconstruct_footage(job, self.settings)
            write_text(_get_footage_row_path(job), json.dumps(footage_row))
            # `units` describes scans, and the reconstruction has applied `box`.
            return self.label_cloud(cloud, {"units": None, "box": None}), footage_row
        return self.label_cloud(read(job.source), {}), {}


class SegmentTask(LabellingTask[SegmentCommand]):
    """`phytomer segment`: stem and leaves."""

    schema = "shoot"
    path_settings = ("model", "colmap")

    @property
    def title(self) -> str:
        return f"{self.settings.crop.capitalize()}, {self.settings.method} method"

    @property
    def plot_task(self) -> SplitTask | None:
        return SplitTask(self.settings.extract(SplitCommand)) if self.settings.plot else None

    def create_discovery(self) -> InputDiscovery:
        return InputDiscovery(footage=not self.settings.plot, join_clips=self.settings.join_clips)

    def label_cloud(self, cloud: Cloud, overrides: dict[str, Any]) -> Plant:
        return phytomer.segment(cloud, **asdict(self.settings.extract(SegmentSettings)) | overrides)


class CountTask(LabellingTask[CountCommand]):
    """`phytomer count`: siliques."""

    schema = "canopy"
    path_settings = ("model", "colmap")
    organs = "siliques"

    @property
    def title(self) -> str:
        return f"Siliques, {self.settings.method} method"

    def create_discovery(self) -> InputDiscovery:
        return InputDiscovery(footage=True, join_clips=self.settings.join_clips)

    def label_cloud(self, cloud: Cloud, overrides: dict[str, Any]) -> Plant:
        options = asdict(self.settings.extract(CountSettings)) | overrides
        return phytomer.count_siliques(cloud, **options)


class MeasureTask(LabellingTask[MeasureCommand]):
    """`phytomer measure`: traits from the labels that the inputs already have."""

    schema = "shoot"
    title = "Measured from labelled clouds"

    def create_discovery(self) -> InputDiscovery:
        return InputDiscovery(labelled=True)

    def select_schemas(self, result_schemas: list[str]) -> list[str]:
        has_only_siliques = result_schemas == ["canopy"]
        return result_schemas if has_only_siliques else super().select_schemas(result_schemas)

    def label_cloud(self, cloud: Cloud, overrides: dict[str, Any]) -> Plant:
        return phytomer.measure(cloud, **asdict(self.settings.extract(MeasureSettings)) | overrides)


def load_footage_row(job: Job) -> Row:
    """Return the columns of `job`'s reconstruction without its warnings; empty for a scan."""
    row = read_json_state(_get_footage_row_path(job))
    return {column: value for column, value in row.items() if column != "message"}


def write_plant_outputs(job: Job, plant: Plant, footage_row: Row) -> JobResult:
    """Write the plant's previews, and return its rows with the reconstruction's warnings."""
    from phytomer.api.track import describe_plant

    row = footage_row | plant.traits | {"plant": job.name}
    if warnings := footage_row.get("message"):
        row |= {"status": "check", "message": f"{warnings}; {plant.message}".strip("; ")}
    overlays = render_keyframes(plant.cloud, plant.organ, plant.instance)
    write_preview(job, job.name, plant.view, plant.organs, plant.branches, overlays)
    organ_rows = [{"plant": job.name} | organ_row for organ_row in plant.organs]
    branch_rows = [{"plant": job.name} | branch_row for branch_row in plant.branches]
    schemas = [plant.kind, *["footage"] * bool(footage_row)]
    base = None if plant._base_estimate is None else plant._base_estimate.tolist()
    return JobResult(
        [row],
        organ_rows,
        schemas,
        branches=branch_rows,
        descriptor=describe_plant(plant) if job.is_dated else None,
        scan_settings={"units": plant.settings.units, "up": plant.settings.up, "base": base},
    )


def _get_footage_row_path(job: Job) -> Path:
    return job.directory.get_reference_path(job.scan_digest).with_suffix(".json")
