"""What all tasks share: the choice between a prediction and the user's correction."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from phytomer.batch.corrections import is_edited
from phytomer.batch.job import Job, JobResult
from phytomer.cloud import Cloud
from phytomer.errors import CloudError, PhytomerError, ReadError, WriteError
from phytomer.io import read
from phytomer.io.atomic import copy_file, open_atomic, write_text
from phytomer.io.formats.ply import write_with_checksum
from phytomer.io.input_discovery import InputDiscovery
from phytomer.io.media import is_footage
from phytomer.report.page import describe_plant_view, format_plant_script, get_asset_stem
from phytomer.settings.batch import BatchSettings
from phytomer.traits.table import Table

if TYPE_CHECKING:
    from phytomer.report.preview import Preview

THUMBNAIL_PIXELS = 360


@dataclass(frozen=True)
class Task[CommandSettings: BatchSettings](ABC):
    """The work that one command does for each input, with that command's settings."""

    settings: CommandSettings
    schema: ClassVar[str]
    """The key of its table schema."""
    path_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that name files, whose content matters as much as the input's."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What the report says that the run did."""

    @property
    def dependencies(self) -> tuple[Path, ...]:
        """The files and directories that `path_settings` name."""
        return tuple(Path(path) for path in self._get_path_settings().values())

    @property
    def plot_task(self) -> Task[Any] | None:
        """The task that first splits each input into plants, if the inputs are plots."""
        return None

    def create_discovery(self) -> InputDiscovery:
        """Return a search for the kinds of input that this task takes."""
        return InputDiscovery()

    def select_schemas(self, result_schemas: list[str]) -> list[str]:
        """Return the schema keys for tables whose results need `result_schemas`."""
        return [self.schema, *result_schemas]

    def with_settings(self, **changes: Any) -> Self:
        """Return this task with some settings changed."""
        return replace(self, settings=replace(self.settings, **changes))

    def with_absolute_paths(self) -> Self:
        """Return this task with `path_settings` that hold in any working directory."""
        paths = self._get_path_settings()
        return self.with_settings(**{name: os.path.abspath(path) for name, path in paths.items()})

    def run(self, job: Job) -> JobResult:
        """Write `job`'s outputs and return its rows. A correction is measured, not replaced."""
        if not is_edited(job.cloud_path):
            return self.predict(job)
        try:
            result = self.measure_correction(job, read(job.cloud_path))
        except CloudError as error:
            raise CloudError(f"your edited {job.cloud_path} is kept, but {error}") from None
        self._save_both_versions(job)
        return mark_corrected(job, result)

    @abstractmethod
    def predict(self, job: Job) -> JobResult:
        """Process `job`'s source, and write its cloud and previews."""

    @abstractmethod
    def predict_cloud(self, job: Job) -> Cloud:
        """Return the cloud that `predict` would write."""

    @abstractmethod
    def measure_correction(self, job: Job, correction: Cloud) -> JobResult:
        """Measure the user's `correction` of `job`'s cloud, and write its previews."""

    def _save_both_versions(self, job: Job) -> None:
        """Keep the correction and the prediction side by side, so that either can be restored."""
        directory = job.directory.get_correction_directory(job.scan_digest)
        copy_file(job.cloud_path, directory / "corrected.ply")
        cameras = job.directory.get_camera_directory(job.name)
        lacks_cameras = is_footage(job.source) and not cameras.exists()
        if lacks_cameras or not (directory / "predicted.ply").exists():
            with suppress(PhytomerError):  # The correction holds even if these settings fail.
                write_with_checksum(directory / "predicted.ply", self.predict_cloud(job))

    def _get_path_settings(self) -> dict[str, str]:
        values = vars(self.settings)
        return {name: values[name] for name in self.path_settings if values[name]}


def mark_corrected(job: Job, result: JobResult) -> JobResult:
    """Return `result`, which was measured from `job`'s correction, with that status."""
    message = f"measured from your edited clouds/{job.name}.ply; delete it to undo the edit"
    columns = {"status": "corrected", "message": message}
    return replace(result, plants=[row | columns for row in result.plants])


def write_prediction(job: Job, cloud: Cloud) -> None:
    """Write `cloud` as `job`'s working copy, unless the user has saved an edit there meanwhile."""
    if is_edited(job.cloud_path):
        raise WriteError(f"{job.cloud_path} was edited during the run; run the command again")
    write_with_checksum(job.cloud_path, cloud)
    if is_footage(job.source):
        copy_file(job.cloud_path, job.directory.get_reference_path(job.scan_digest))


def restore_source_header(job: Job, correction: Cloud) -> Cloud:
    """Return `correction` with the units and file transform of its source, which editors drop."""
    source = read(job.source)
    return replace(correction, units=source.units, file_transform=source.file_transform)


def restore_footage_header(job: Job, correction: Cloud) -> Cloud:
    """Return `correction` with its reconstruction's units, and its vertical if it was not moved."""
    from phytomer.batch.cloud_matching import CloudSample, ScanMatcher

    is_unmoved = True
    with suppress(ReadError):  # The reference is disposable.
        matcher = ScanMatcher(read(job.directory.get_reference_path(job.scan_digest)).points)
        is_unmoved = matcher.contains_sample(CloudSample.from_cloud(correction))
    return replace(correction, units=job.correction_units, is_in_plant_frame=is_unmoved)


def write_preview(
    job: Job,
    name: str,
    preview: Preview,
    organs: Table | None = None,
    branches: Table | None = None,
    overlays: Sequence[str] = (),
) -> None:
    """Write the report's thumbnail and 3D view of the plant `name`."""
    write_thumbnail(job, name, preview, THUMBNAIL_PIXELS)
    view = describe_plant_view(organs or Table(), preview, branches or Table(), overlays)
    write_text(job.directory.path / f"{get_asset_stem(name)}.js", format_plant_script(view))


def write_thumbnail(job: Job, name: str, preview: Preview, size: int) -> None:
    """Write a PNG of `preview`, `size` pixels square, for the plant or plot `name`."""
    from phytomer.report.thumbnail import render_thumbnail

    with open_atomic(job.directory.path / f"{get_asset_stem(name)}.png") as file:
        file.write(render_thumbnail(preview, size, is_transparent=True))
