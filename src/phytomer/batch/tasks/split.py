"""The task of `split`: a plot, cut into single plants."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import phytomer
from phytomer.batch.corrections import stash_single_plants
from phytomer.batch.job import Job, JobResult
from phytomer.batch.tasks.base import (
    Task,
    restore_source_header,
    write_prediction,
    write_preview,
    write_thumbnail,
)
from phytomer.cloud import Cloud
from phytomer.io import read
from phytomer.io.atomic import move_file
from phytomer.io.formats.ply import write_with_checksum
from phytomer.report.page import get_asset_stem
from phytomer.settings.batch import SplitCommand
from phytomer.settings.plots import SplitSettings

if TYPE_CHECKING:
    from phytomer.api.plot import Plot

MAP_PIXELS = 1100


class SplitTask(Task[SplitCommand]):
    """`phytomer split`, and the first step of `phytomer segment --plot`."""

    schema = "plot"
    title = "Plants cut from plots"

    def predict(self, job: Job) -> JobResult:
        plot = self._split_cloud(read(job.source))
        write_prediction(job, plot.labelled)
        return _write_plot_outputs(job, plot, list(range(1, plot.plant_count + 1)))

    def predict_cloud(self, job: Job) -> Cloud:
        return self._split_cloud(read(job.source)).labelled

    def measure_correction(self, job: Job, correction: Cloud) -> JobResult:
        correction = restore_source_header(job, correction)
        return _write_plot_outputs(job, *self._split_cloud(correction).apply_plant_field())

    def _split_cloud(self, cloud: Cloud) -> Plot:
        return phytomer.split_plot(cloud, **asdict(self.settings.extract(SplitSettings)))


def _write_plot_outputs(job: Job, plot: Plot, plant_numbers: list[int]) -> JobResult:
    """Write the single plants, named by `plant_numbers`, and the map. Returns their rows."""
    from phytomer.report.preview import (
        build_plot_preview,
        build_unlabelled_preview,
        project_top_down,
    )
    from phytomer.report.thumbnail import build_image_projection

    names = [f"{job.name}/{number:03}" for number in plant_numbers]
    edited_paths = stash_single_plants(job.directory, job.name, job.scan_digest)
    for index, name in enumerate(names, 1):
        plant = plot.single(index)
        write_with_checksum(job.directory.get_single_plant_path(name), plant)
        upright_points = plot.get_plant_frame(index).to_local(plant.points)
        write_preview(job, name, build_unlabelled_preview(upright_points, plant.colors))
    _restore_single_plants(job, plot, names, edited_paths)
    frame = plot.split.frame
    preview = build_plot_preview(frame, plot.cloud.points, plot.plant)
    write_thumbnail(job, job.name, preview, MAP_PIXELS)
    positions = build_image_projection(preview)(project_top_down(frame, plot.split.bases))
    plot_map = {
        "plot": job.name,
        "files": get_asset_stem(job.name),
        "marks": dict(zip(names, positions.round(4).tolist(), strict=True)),
        "vertical": frame.axes[2].tolist(),
    }
    rows = [
        row | {"plant": name, "plot": job.name}
        for row, name in zip(plot.plants, names, strict=True)
    ]
    return JobResult(rows, [], ["plot"], plot_map)


def _restore_single_plants(
    job: Job, plot: Plot, names: list[str], edited_paths: list[Path]
) -> None:
    """Replace each single-plant cloud with its match in `edited_paths`, if it has one."""
    from phytomer.batch.cloud_matching import CloudSample, ScanMatcher

    restored_names = set()
    for path in edited_paths:
        sample = CloudSample.from_cloud(read(path))
        distances = np.linalg.norm(plot.split.bases - sample.points.mean(axis=0), axis=1)
        for index in np.argsort(distances).tolist():
            matcher = ScanMatcher(plot.single(index + 1).points)
            if names[index] not in restored_names and matcher.is_origin_of(sample):
                restored_names.add(names[index])
                move_file(path, job.directory.get_single_plant_path(names[index]))
                break
        else:
            logging.getLogger("phytomer").warning(
                f"An edited single plant is no longer a plant of {job.name}. It is kept as {path}"
            )
