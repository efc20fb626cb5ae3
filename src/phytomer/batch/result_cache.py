"""The cache of job results, by which a later run skips the inputs that have not changed."""

import json
import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from phytomer import __version__
from phytomer.batch.job import Job, JobResult
from phytomer.batch.source_digests import read_json_state
from phytomer.io.atomic import write_text
from phytomer.io.digests import compute_digest
from phytomer.report.page import get_asset_stem
from phytomer.settings.batch import BatchSettings


def save_result(job: Job, result: JobResult, cloud_stat: os.stat_result | None = None) -> None:
    """Cache `result`. It is a job's last write, so a job that has an entry is complete.

    `cloud_stat` describes a corrected cloud as it was before it was measured.
    """
    cloud_stat = cloud_stat or job.cloud_path.stat()
    entry = {
        "key": _build_cache_key(job),
        "cloud_size": cloud_stat.st_size,
        "cloud_digest": compute_digest([job.cloud_path]),
        "result": vars(result),
    }
    if job.cloud_path.stat().st_mtime_ns != cloud_stat.st_mtime_ns:  # Saved again meanwhile.
        entry["key"] = None
    write_text(path := job.directory.get_result_path(job.name), json.dumps(entry))
    _copy_modification_time(cloud_stat, path)


def load_result(job: Job) -> JobResult | None:
    """Return `job`'s last result, current or not; None if it has none."""
    entry = read_json_state(job.directory.get_result_path(job.name))
    return JobResult(**entry["result"]) if "result" in entry else None


def read_cloud_digest(job: Job) -> str:
    """Return the digest of the cloud that `job`'s last result is of; empty if it has none."""
    return read_json_state(job.directory.get_result_path(job.name)).get("cloud_digest", "")


def load_current_result(job: Job) -> JobResult | None:
    """Return `job`'s cached result, or None if its cache key or its output files have changed."""
    entry = read_json_state(path := job.directory.get_result_path(job.name))
    if entry.get("key") != _build_cache_key(job):
        return None
    try:
        entry_stat, cloud_stat = path.stat(), job.cloud_path.stat()
        # Equality, not order: a correction may be copied in with an older mtime, and on Windows
        # st_ctime is the creation time.
        if (
            cloud_stat.st_mtime_ns != entry_stat.st_mtime_ns
            or cloud_stat.st_size != entry["cloud_size"]
            or cloud_stat.st_ctime_ns > entry_stat.st_ctime_ns
        ):
            if compute_digest([job.cloud_path]) != entry["cloud_digest"]:
                return None
            _copy_modification_time(cloud_stat, path)  # So that the next run skips the digest.
    except OSError:
        return None
    result = JobResult(**entry["result"])
    return result if all(map(Path.exists, _list_other_outputs(job, result))) else None


def has_cloud_changed(job: Job) -> bool:
    """Return whether `job`'s cloud may differ from its result's, going by file times alone."""
    try:
        paths = job.cloud_path, job.directory.get_result_path(job.name)
        return len({path.stat().st_mtime_ns for path in paths}) > 1
    except OSError:
        return True


def _copy_modification_time(cloud_stat: os.stat_result, entry_path: Path) -> None:
    """Store the cloud's mtime as the entry's own, which keeps times out of the entry's content."""
    os.utime(entry_path, ns=(cloud_stat.st_mtime_ns, cloud_stat.st_mtime_ns))


def _build_cache_key(job: Job) -> dict[str, Any]:
    """Return everything but the output files that `job`'s result depends on."""
    scheduling_names = {setting.name for setting in fields(BatchSettings)}
    settings = asdict(job.task.settings)
    return {name: value for name, value in settings.items() if name not in scheduling_names} | {
        "version": __version__,
        "command": job.task.settings.command,
        "digests": [job.scan_digest, job.dependency_digest],
    }


def _list_other_outputs(job: Job, result: JobResult) -> list[Path]:
    directory, names = job.directory, [row["plant"] for row in result.plants]
    paths = [directory.get_single_plant_path(name) for name in names if "plot" in result.schemas]
    paths += [directory.get_camera_directory(job.name)] * ("footage" in result.schemas)
    stems = [directory.path / get_asset_stem(name) for name in names]
    return paths + [stem.with_suffix(suffix) for stem in stems for suffix in (".png", ".js")]
