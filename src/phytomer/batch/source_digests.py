"""Content digests of the inputs, cached by file statistics so that a rerun need not read them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from phytomer.batch.job import Job
from phytomer.batch.output_directory import OutputDirectory
from phytomer.io import MAX_GIGABYTES
from phytomer.io.atomic import write_text
from phytomer.io.digests import compute_digest
from phytomer.io.media import is_footage, list_footage


def attach_digests(jobs: list[Job], directory: OutputDirectory) -> list[Job]:
    """Return `jobs` with the digests of their sources and of the files in their settings."""
    cached = read_json_state(state_path := directory.get_state_path("digests"))

    @cache
    def compute_dependency_digest(paths: tuple[Path, ...]) -> str:
        files = [file for path in paths for file in sorted(path.rglob("*")) or [path]]
        return compute_digest(filter(Path.is_file, files))

    def attach_job_digests(job: Job) -> Job:
        stats = read_source_stats(job.source)
        cached_stats, digest = cached.get(str(job.source), (None, ""))
        try:
            if stats != cached_stats or not digest:
                digest = _compute_source_digest(job.source)
            dependency_digest = compute_dependency_digest(job.task.dependencies)
        except OSError:  # The job reports the cause when it opens the file.
            return replace(job, source_stats=stats)
        return replace(
            job, scan_digest=digest, source_stats=stats, dependency_digest=dependency_digest
        )

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        jobs = list(pool.map(attach_job_digests, jobs))
    updated = cached | {str(job.source): [job.source_stats, job.scan_digest] for job in jobs}
    if updated != cached:
        write_text(state_path, json.dumps(updated))
    return jobs


def read_source_stats(source: Path) -> list[Any]:
    """Return the size, timestamps and inode of each file of `source`; empty if one is missing."""
    try:
        stats = map(Path.stat, _list_source_files(source))
        return [[stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino] for stat in stats]
    except OSError:
        return []


def read_json_state(path: Path) -> dict[str, Any]:
    """Return the JSON object in the disposable file `path`; empty if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _compute_source_digest(source: Path) -> str:
    """Return the digest of `source`; empty for a cloud that the reader refuses for its size."""
    if not is_footage(source) and source.stat().st_size > MAX_GIGABYTES * 10**9:
        return ""
    return compute_digest(_list_source_files(source))


def _list_source_files(source: Path) -> list[Path]:
    return list_footage(source) if source.is_dir() else [source]
