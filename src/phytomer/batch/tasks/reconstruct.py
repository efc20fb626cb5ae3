"""The task of `reconstruct`, and the reconstruction step that `segment` and `count` share."""

import logging
from functools import partial

import numpy as np

from phytomer.batch.job import Job, JobResult
from phytomer.batch.tasks.base import Task, write_prediction, write_preview
from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.input_discovery import InputDiscovery
from phytomer.io.media import describe_unsupported_footage, is_footage
from phytomer.settings.batch import ReconstructCommand
from phytomer.settings.reconstruction import ReconstructSettings
from phytomer.traits.schema import RECONSTRUCTION_VARIABLES
from phytomer.traits.table import Row, build_row_in_units

LOG_LINES_PER_STAGE = 4


class ReconstructTask(Task[ReconstructCommand]):
    """`phytomer reconstruct`: a dense cloud from a video or photos."""

    schema = "footage"
    path_settings = ("colmap",)
    title = "Clouds from footage"

    def create_discovery(self) -> InputDiscovery:
        return InputDiscovery(clouds=False, footage=True, join_clips=self.settings.join_clips)

    def predict(self, job: Job) -> JobResult:
        cloud, row = reconstruct_footage(job, self.settings)
        write_prediction(job, cloud)
        return _write_cloud_outputs(job, cloud, row)

    def predict_cloud(self, job: Job) -> Cloud:
        return reconstruct_footage(job, self.settings)[0]

    def measure_correction(self, job: Job, correction: Cloud) -> JobResult:
        values = {"points": len(correction)}
        row = build_row_in_units(RECONSTRUCTION_VARIABLES, values, job.correction_units)
        return _write_cloud_outputs(job, correction, row)


def reconstruct_footage(job: Job, settings: ReconstructSettings) -> tuple[Cloud, Row]:
    """Reconstruct `job`'s source and write its cameras. Returns the cloud and its table row."""
    if not is_footage(job.source):
        raise ReadError("the input is not a video or a directory of photos")
    if remedy := describe_unsupported_footage(job.source):
        raise ReadError(remedy)
    from phytomer.reconstruction.pipeline import reconstruct_plant

    cloud = reconstruct_plant(
        job.source,
        settings.extract(ReconstructSettings),
        job.directory.get_stage_directory(job.name),
        partial(_log_progress, job.name, set()),
    )
    cloud.write_cameras(job.directory.get_camera_directory(job.name))
    values = cloud.facts | {
        "status": "check" if cloud.doubts else "ok",
        "message": "; ".join(cloud.doubts),
        "points": len(cloud),
    }
    return cloud, build_row_in_units(RECONSTRUCTION_VARIABLES, values, cloud.units)


def render_keyframes(cloud: Cloud, *labels: np.ndarray) -> list[str]:
    """Return the overlays of `cloud` and its organ and instance `labels`, if it is from footage."""
    if not cloud.is_in_plant_frame:
        return []
    from phytomer.reconstruction.pipeline import Reconstruction
    from phytomer.report.overlay import render_overlays

    return render_overlays(cloud, *labels) if isinstance(cloud, Reconstruction) else []


def _write_cloud_outputs(job: Job, cloud: Cloud, row: Row) -> JobResult:
    from phytomer.report.preview import build_unlabelled_preview

    preview = build_unlabelled_preview(cloud.points, cloud.colors)
    write_preview(job, job.name, preview, overlays=render_keyframes(cloud))
    return JobResult([row | {"plant": job.name}], [], ["footage"])


def _log_progress(
    name: str, logged_steps: set[tuple[str, int]], stage: str, completed: int, total: int
) -> None:
    step = stage, LOG_LINES_PER_STAGE * completed // max(total, 1)
    if step not in logged_steps:
        logged_steps.add(step)
        logging.getLogger("phytomer").info(f"{name}: {stage}, {completed} of {total}")
