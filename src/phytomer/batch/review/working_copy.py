"""Changes to `clouds/NAME.ply` outside a run, which leave the result cache as a run would."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from phytomer.batch.corrections import Correction, CorrectionStore, is_edited
from phytomer.batch.job import Job, JobResult
from phytomer.batch.result_cache import load_current_result, load_result, save_result
from phytomer.batch.scheduler import execute_job
from phytomer.batch.source_digests import attach_digests, read_json_state, read_source_stats
from phytomer.batch.tasks.base import mark_corrected, restore_footage_header
from phytomer.batch.tasks.labelling import LabellingTask, load_footage_row, write_plant_outputs
from phytomer.cloud import Cloud
from phytomer.editing.operations import Labels
from phytomer.editing.provisional import summarize_organ_rows, update_organ_rows
from phytomer.errors import CloudError, ReadError
from phytomer.geometry.transforms import Frame
from phytomer.io import read
from phytomer.io.atomic import copy_file, open_atomic
from phytomer.io.formats.ply import write_cloud
from phytomer.io.media import is_footage
from phytomer.labels import ORGAN_INSTANCE_FIELD, build_label_fields, read_labels
from phytomer.report.page import get_asset_stem, parse_plant_script
from phytomer.settings.base import LabelSettings

if TYPE_CHECKING:
    from phytomer.api.plant import Plant

LABEL_FIELDS = ("organ", "instance", "branch", ORGAN_INSTANCE_FIELD)
# Measuring a plant with more siliques takes over a third of a second, so it is done in two steps.
MAX_SYNCHRONOUS_ORGANS = 60


def measure_outside_edit(job: Job) -> None:
    """Bring `job`'s result up to date with a cloud that another program has changed.

    Raises `ReadError` if that takes a run: the cloud is missing, or is of another scan.
    """
    store = CorrectionStore(job.directory)
    entry = store.entries.get(job.name)
    if not (
        isinstance(job.task, LabellingTask)
        and entry
        and is_edited(job.cloud_path)
        and store.is_correction_of(Correction(job.cloud_path, entry), job)
    ):
        raise ReadError(f"clouds/{job.name}.ply has changed in a way that needs a run; run again")
    copy = WorkingCopy(job, has_result=False)
    stat = job.cloud_path.stat()
    copy.save_result(copy.measure_labels(copy.labels), stat)


class WorkingCopy:
    """The labelled cloud of `job`, a `LabellingTask`'s, with its `result` and its report's `view`.

    `cloud` has no label fields. Only a caller that holds the directory's lock may change it.
    """

    result: JobResult
    view: dict[str, Any]
    is_prediction: bool
    is_provisional: bool
    """Whether the labels are on disk, but `save_plant` has yet to write their result."""
    _has_siliques: bool
    _predicted_labels: Labels | None

    def __init__(self, job: Job, has_result: bool = True) -> None:
        self.job, self._task = job, cast(LabellingTask, job.task)  # type: ignore[type-arg]
        directory = job.directory.get_correction_directory(job.scan_digest)
        self._predicted_path, self._corrected_path = (
            directory / f"{name}.ply" for name in ("predicted", "corrected")
        )
        self._load_cloud()
        if has_result:
            self._load_result()

    def is_current(self) -> bool:
        """Return whether the file is still as this object has read or written it."""
        return self._file_stats == read_source_stats(self.job.cloud_path)

    def get_unchanged_confidences(self) -> dict[int, float | None]:
        """Return the prediction's confidence in each organ that no edit has touched."""
        if self.is_prediction or not self._predicted_labels:
            return {row["instance"]: row.get("confidence") for row in self.result.organs}
        touched = self.labels.find_changed_instances(self._predicted_labels)
        entry = read_json_state(self._get_backup_path(".json"))
        rows = entry.get("result", {}).get("organs", [])
        return {r["instance"]: r.get("confidence") for r in rows if r["instance"] not in touched}

    def measure_labels(self, labels: Labels) -> Plant:
        """Measure the cloud with `labels`, as a run measures a correction. It writes nothing."""
        fields = build_label_fields(*labels, has_siliques=self._has_siliques)
        plant = self._task.measure_labelled(self.job, self.cloud.with_labels(**fields))
        return replace(plant, cloud=self.cloud)

    def save_labels(self, labels: Labels) -> None:
        """Make `labels` the plant's correction. If they cannot be measured, nothing changes."""
        try:
            plant = self.measure_labels(labels)
        except CloudError as error:
            raise CloudError("the plant needs a stem, and this edit would leave none") from error
        if self._has_siliques and len(self.result.organs) > MAX_SYNCHRONOUS_ORGANS:
            self._save_provisionally(Labels(plant.organ, plant.instance), plant.settings.units)
        else:
            self.save_plant(plant)

    def save_plant(self, plant: Plant) -> None:
        """Write the labels and the result of `plant`, from `measure_labels`."""
        _ = plant.organs  # An error in measuring comes before any write.
        self._write_cloud(plant.labelled)
        self.save_result(plant, self.job.cloud_path.stat())
        self.labels = Labels(plant.organ, plant.instance)
        self.branch = plant.branch if self._has_siliques else None
        self._load_result()

    def save_result(self, plant: Plant, cloud_stat: os.stat_result) -> None:
        """Cache `plant` as the result of the correction whose file has `cloud_stat`."""
        result = write_plant_outputs(self.job, plant, load_footage_row(self.job))
        copy_file(self.job.cloud_path, self._corrected_path)
        save_result(self.job, mark_corrected(self.job, result), cloud_stat)

    def restore_prediction(self) -> None:
        """Replace the correction, which stays in `corrections/`, by the prediction."""
        job = self.job
        copy_file(job.cloud_path, self._corrected_path)
        with suppress(ReadError, OSError):
            for path, backup_path in self._list_backups():
                if backup_path.exists():
                    copy_file(backup_path, path)
        if is_edited(job.cloud_path) or not load_current_result(job):
            # The backup is missing, or was made with other settings.
            (current_job,) = attach_digests([job], job.directory)
            if current_job.scan_digest != job.scan_digest:
                cause: str | None = "it is missing or has changed"
            else:
                job.cloud_path.unlink()
                cause = execute_job(current_job)
            if cause:
                copy_file(self._corrected_path, job.cloud_path)
                raise ReadError(f"{job.source} cannot be processed again: {cause}")
        self._load_cloud()
        self._load_result()

    def _save_provisionally(self, labels: Labels, units: str | None) -> None:
        """Write `labels`, and update `result` and `view` in memory for the organs that changed."""
        origin, axes, scale = (self.view["frame"][key] for key in ("origin", "axes", "scale"))
        frame = Frame(np.array(origin), np.array(axes), scale)
        rows = update_organ_rows(
            self.view["organs"], self.cloud.points, self.labels, labels, frame, units
        )
        row = self.result.plants[0] | summarize_organ_rows(rows) | {"confidence": None}
        fields = build_label_fields(*labels, has_siliques=True)
        self._write_cloud(self.cloud.with_labels(**fields, branch=cast(np.ndarray, self.branch)))
        self.labels, self.view, self.is_provisional = labels, self.view | {"organs": rows}, True
        self.result = mark_corrected(self.job, replace(self.result, plants=[row], organs=rows))

    def _write_cloud(self, cloud: Cloud) -> None:
        """Write `cloud` as the correction, through to the disk, after backing up a prediction."""
        if self.is_prediction:
            for path, backup_path in self._list_backups():
                copy_file(path, backup_path)
            self._predicted_labels = self.labels
        with open_atomic(self.job.cloud_path) as file:
            write_cloud(file, cloud, ".ply")
            file.flush()
            os.fsync(file.fileno())
        self.is_prediction, self._file_stats = False, read_source_stats(self.job.cloud_path)

    def _load_cloud(self) -> None:
        job = self.job
        self._file_stats = read_source_stats(job.cloud_path)
        self.is_prediction, cloud = not is_edited(job.cloud_path), read(job.cloud_path)
        result = load_result(job)
        self._has_siliques = "canopy" in (result.schemas if result else [job.task.schema])
        settings = LabelSettings(organs="siliques" if self._has_siliques else None)
        self.labels, self._predicted_labels = Labels(*read_labels(cloud, settings)), None
        branch = cloud.get_field("branch")
        branch = np.zeros(len(cloud)) if branch is None else np.nan_to_num(branch)
        self.branch = branch.astype(np.int32) if self._has_siliques else None
        if not self.is_prediction:
            cloud = self._compare_with_prediction(cloud, settings)
        if is_footage(job.source):
            cloud = restore_footage_header(job, cloud)
        labelled_names = LABEL_FIELDS if self._has_siliques else {*LABEL_FIELDS} - {"branch"}
        fields = {
            name: values
            for name, values in cloud.fields.items()
            if name.lower().removeprefix("scalar_") not in labelled_names
        }
        self.cloud = replace(cloud, fields=fields)

    def _compare_with_prediction(self, correction: Cloud, settings: LabelSettings) -> Cloud:
        """Load the predicted labels, and return `correction` with the header that editors drop."""
        with suppress(ReadError):
            original = read(
                self._predicted_path if self._predicted_path.exists() else self.job.source
            )
            if self._predicted_path.exists() and np.array_equal(original.points, correction.points):
                self._predicted_labels = Labels(*read_labels(original, settings))
            return replace(correction, units=original.units, file_transform=original.file_transform)
        return correction

    def _load_result(self) -> None:
        script_path = self.job.directory.path / f"{get_asset_stem(self.job.name)}.js"
        try:
            self.view = parse_plant_script(script_path.read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise ReadError(
                f"{script_path} is missing or damaged; delete it and run again"
            ) from error
        if not (result := load_result(self.job)):
            raise ReadError(f"the result of {self.job.name} is missing; run again")
        self.result, self.is_provisional = result, False

    def _list_backups(self) -> list[tuple[Path, Path]]:
        """Return each file of the prediction, and its backup. The cache entry comes last."""
        directory, name = self.job.directory, self.job.name
        assets = [directory.path / f"{get_asset_stem(name)}{suffix}" for suffix in (".js", ".png")]
        return [(self.job.cloud_path, self._predicted_path)] + [
            (path, self._get_backup_path(path.suffix))
            for path in (*assets, directory.get_result_path(name))
        ]

    def _get_backup_path(self, suffix: str) -> Path:
        return self.job.directory.get_history_directory(self.job.name) / f"prediction{suffix}"
