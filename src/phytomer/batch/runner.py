"""A run from many inputs to clouds, tables and a report, which repeats no finished work."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from phytomer.batch.corrections import CorrectionStore
from phytomer.batch.job import Job, JobResult
from phytomer.batch.locks import pause_app
from phytomer.batch.metadata import Metadata
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.outputs import write_outputs
from phytomer.batch.result_cache import load_current_result, load_result
from phytomer.batch.run_record import RunRecord, get_record_path
from phytomer.batch.scheduler import run_jobs
from phytomer.batch.source_digests import attach_digests
from phytomer.batch.subjects import has_time_header
from phytomer.batch.tasks.base import Task
from phytomer.errors import ReadError, SettingError
from phytomer.io.atomic import write_text
from phytomer.io.media import is_footage
from phytomer.io.run_directory import open_run_directory, read_run_command
from phytomer.io.spreadsheets import Spreadsheet, read_spreadsheet
from phytomer.settings.base import ScanSettings
from phytomer.traits.table import Row

# The columns that a plant's row takes from its row in the split plot.
PLOT_COLUMNS = ("plot", "row", "place", "plot_x", "plot_y", "vertical")


class JobReport(NamedTuple):
    """The input `name` has ended, the `number`th of the `total` that were not cached."""

    name: str
    rows: list[Row]
    number: int
    total: int


class BatchResult(NamedTuple):
    """The rows of `plants.csv`, and why each skipped entry of the input directories is no input."""

    plants: list[Row]
    skipped: dict[Path, str]


def run_batch(
    task: Task[Any],
    inputs: Sequence[Path],
    output_path: Path,
    on_job_end: Callable[[JobReport], None],
    subtitle: str = "",
) -> BatchResult:
    """Run `task` on everything at and below `inputs`. `subtitle` replaces the report's own."""
    if any(path.resolve() == output_path.resolve() for path in inputs):
        raise SettingError(f"{output_path} is also the input; choose another output directory")
    settings, discovery = task.settings, task.create_discovery()
    sources = discovery.find_inputs(inputs)
    directory = OutputDirectory(Path(os.path.abspath(output_path)))
    metadata = Metadata.from_settings(settings, sources)
    jobs = _create_jobs(task, sources, directory, metadata)
    if not jobs:
        raise SettingError(f"{settings.metadata} excludes every input")
    manifest = {
        "inputs": [str(path) for path in inputs],
        "skipped": {str(path): reason for path, reason in discovery.skipped.items()},
    }
    with ExitStack() as locks:
        with pause_app(directory):
            locks.enter_context(
                open_run_directory(
                    output_path, settings.command, asdict(settings), sources.values(), **manifest
                )
            )
            get_record_path(directory).unlink(missing_ok=True)
        origin = {"working_directory": str(Path.cwd())}  # Where the paths of run.json start.
        write_text(directory.get_state_path("origin"), json.dumps(origin))
        record = RunRecord(directory, task, metadata, subtitle)
        run = _BatchRun(record, CorrectionStore(directory), on_job_end)
        source_columns = {name: {"source": str(source)} for name, source in sources.items()}
        process = run.process_plots if task.plot_task else run.process_jobs
        record.plants = process(jobs, source_columns)
        run.corrections.log_pending()
        metadata.log_unmatched_rows()
        plants = write_outputs(record)
        directory.get_outdated_marker_path().unlink(missing_ok=True)
        record.save()
        return BatchResult(plants, discovery.skipped)


def _create_jobs(
    task: Task[Any], sources: dict[str, Path], directory: OutputDirectory, metadata: Metadata
) -> list[Job]:
    """Return a job for each source that is not excluded, with that source's own settings."""
    task, read_plants = task.with_absolute_paths(), cache(_read_reconstructed_plants)
    jobs = []
    for name, source in sources.items():
        changes: dict[str, Any] = {}
        lacks_units = isinstance(task.settings, ScanSettings) and task.settings.units is None
        if lacks_units and _is_scaled_reconstruction(source, read_plants):
            changes["units"] = "cm"
        settings = metadata.apply_to_settings(name, source, replace(task.settings, **changes))
        if not metadata.is_excluded(name):
            job_task = replace(task, settings=settings)
            job = Job(name, Path(os.path.abspath(source)), directory, job_task)
            jobs.append(replace(job, is_dated=has_time_header(metadata.values.get(name, {}))))
    return jobs


@dataclass
class _BatchRun:
    """The state of one run. Organ rows stay in the result cache until the tables are written."""

    record: RunRecord
    corrections: CorrectionStore
    on_job_end: Callable[[JobReport], None]

    def process_jobs(self, jobs: list[Job], extra_columns: dict[str, Row]) -> list[Row]:
        """Run those of `jobs` that are not cached. Returns their rows; records `extra_columns`."""
        jobs = attach_digests(jobs, self.record.directory)
        cached = {
            job.name: result.without_details()
            for job in jobs
            if (result := load_current_result(job))
        }
        results = {
            name: cached[name]
            for name in self.corrections.reconcile_working_copies(jobs, set(cached))
        }
        outstanding = [
            replace(job, correction_units=self.corrections.entries[job.name].units)
            for job in jobs
            if job.name not in results
        ]
        settings = jobs[0].task.settings
        outcomes = run_jobs(outstanding, settings.jobs, settings.scheduler)
        for number, (job, cause) in enumerate(outcomes, 1):
            results[job.name] = result = self._collect_result(job, cause)
            rows = [row | extra_columns[job.name] for row in result.plants]
            self.on_job_end(JobReport(job.name, rows, number, len(outstanding)))
        plants = []
        for job in jobs:
            rows = results[job.name].plants
            self.record.extra_columns |= {row["plant"]: extra_columns[job.name] for row in rows}
            plants += rows
            self._register_result(job, results[job.name])
        metadata = self.record.metadata
        rows = [row | self.record.extra_columns[row["plant"]] for row in plants]
        metadata.join_rows({row["plant"]: None for row in rows if row.get("plot")})
        return [row for row in plants if not metadata.is_excluded(row["plant"])]

    def process_plots(self, jobs: list[Job], extra_columns: dict[str, Row]) -> list[Row]:
        """Split the plot of each of `jobs`, then run the job's task on each of its plants."""
        split_jobs = [replace(job, task=job.task.plot_task or job.task) for job in jobs]
        split_rows = self.process_jobs(split_jobs, extra_columns)
        tasks = {job.name: job.task for job in jobs}
        up_vectors = {
            plot_map["plot"]: ",".join(map(repr, plot_map["vertical"]))
            for plot_map in self.record.plot_maps
        }
        cut_plants = {row["plant"]: row for row in split_rows if row["status"] != "failed"}
        plant_jobs = [
            Job(
                name,
                self.record.directory.get_single_plant_path(name),
                self.record.directory,
                tasks[row["plot"]].with_settings(up=up_vectors[row["plot"]]),
                plot_digest=self.record.jobs[row["plot"]].scan_digest,
                is_dated=self.record.jobs[row["plot"]].is_dated,
            )
            for name, row in cut_plants.items()
        ]
        plot_columns = {
            name: {column: row[column] for column in PLOT_COLUMNS} | self.record.extra_columns[name]
            for name, row in cut_plants.items()
        }
        self.record.plot_warnings = {
            name: row["message"] for name, row in cut_plants.items() if row["status"] == "check"
        }
        plants = self.process_jobs(plant_jobs, plot_columns) if plant_jobs else []
        return plants + [row for row in split_rows if row["status"] == "failed"]

    def _collect_result(self, job: Job, cause: str | None) -> JobResult:
        """Return the plant rows of a job that has ended, with the error message `cause` or none."""
        if not cause and (result := load_result(job)):
            self.record.directory.get_superseded_path(job.name).unlink(missing_ok=True)
            return result.without_details()
        self.corrections.supersede_prediction(job.name)
        cause = cause or "its result is missing; check that every worker sees the output directory"
        unit = "cm" if vars(job.task.settings).get("units") else "input"
        return JobResult([{"plant": job.name, "status": "failed", "message": cause, "unit": unit}])

    def _register_result(self, job: Job, result: JobResult) -> None:
        if not result.schemas:
            return
        self.record.jobs[job.name] = job
        self.record.schemas |= dict.fromkeys(result.schemas)
        self.record.plot_maps += [result.plot_map] if result.plot_map else []
        if is_footage(job.source):
            units = "cm" if result.plants[0]["unit"] == "cm" else None
            self.corrections.record_units(job, units)
            self.record.jobs[job.name] = replace(job, correction_units=units)


def _is_scaled_reconstruction(source: Path, read_plants: Callable[[Path], Spreadsheet]) -> bool:
    """Return whether `source` is a cloud that `reconstruct` wrote in cm, according to its table."""
    cloud_directory = next((parent for parent in source.parents if parent.name == "clouds"), None)
    if cloud_directory is None:
        return False
    name = source.relative_to(cloud_directory).with_suffix("").as_posix()
    return read_plants(cloud_directory.parent).get(name, {}).get("unit") == "cm"


def _read_reconstructed_plants(directory: Path) -> Spreadsheet:
    """Return the `plants.csv` of `directory`; empty unless it is an output of `reconstruct`."""
    try:
        is_reconstruction = read_run_command(directory) == "reconstruct"
        return read_spreadsheet(directory / "plants.csv") if is_reconstruction else {}
    except ReadError:
        return {}
