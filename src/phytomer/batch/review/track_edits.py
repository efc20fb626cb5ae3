"""Track edits in an output directory.

An edit names each of its two leaves by a scan's digest and a point on the leaf. Track and instance
numbers would not do: they change when a date is added, or a scan is corrected or segmented again.
"""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from phytomer.batch.job import Job
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.provenance import load_provenance
from phytomer.batch.review.decisions import Decisions
from phytomer.batch.series import TrackedSeries, _add_warning, _load_dated_scan, track_subjects
from phytomer.batch.source_digests import read_json_state
from phytomer.batch.subjects import Design
from phytomer.editing.tracks import Leaf, TrackLink, relink_tracks
from phytomer.errors import CloudError, PhytomerError
from phytomer.io import read
from phytomer.labels import read_labels
from phytomer.settings.base import LabelSettings
from phytomer.tracking.series import measure_tracks
from phytomer.traits.table import Row


def create_track_edit(
    job: Job, instance: int, track_id: int | None, includes_later_dates: bool
) -> dict[str, Any]:
    """Return the edit that puts the leaf `instance` of `job` in the report's track `track_id`.

    Its target is that track's leaf on the nearest earlier date, or else the nearest later one.
    """
    directory = job.directory
    report = read_json_state(directory.get_state_path("report"))
    scans = report.get("series", {}).get("scans", {})
    if instance not in [leaf[0] for leaf in scans.get(job.name, {}).get("leaves", [])]:
        raise CloudError("this organ is not a tracked leaf")
    subjects = {row["plant"]: row["subject"] for row in report["plants"]}
    day, target = scans[job.name]["day"], None
    if track_id is not None:
        candidates = [
            (scan["day"] > day, abs(scan["day"] - day), name, leaf[0])
            for name, scan in scans.items()
            for leaf in scan["leaves"]
            if leaf[1] == track_id and name != job.name and subjects[name] == subjects[job.name]
        ]
        if not candidates:
            raise CloudError(f"no other date of {subjects[job.name]} has a leaf {track_id}")
        *_, name, target_instance = min(candidates)
        digest = load_provenance(directory)[name].scan_digest
        target = {"scan": digest, "point": _find_central_point(directory, name, target_instance)}
    earlier = [edit for edits in Decisions(directory).track_edits.values() for edit in edits]
    return {
        "number": max((edit["number"] for edit in earlier), default=0) + 1,
        "leaf": {
            "scan": job.scan_digest,
            "point": _find_central_point(directory, job.name, instance),
        },
        "target": target,
        "includes_later_dates": includes_later_dates,
    }


def track_with_edits(
    plants: list[Row], jobs: dict[str, Job], design: Design, directory: OutputDirectory
) -> TrackedSeries:
    """Do `track_subjects`, then apply the track edits of `directory` to the subjects they name."""
    untracked = {row["plant"]: (row["status"], row["message"]) for row in plants}
    series, decisions = track_subjects(plants, jobs, design, directory), Decisions(directory)
    rows = [row for row in plants if row["plant"] in series.scans and row["plant"] in jobs]
    edited = {row["subject"] for row in rows if decisions.get_track_edits(jobs[row["plant"]])}
    for subject in sorted(edited):
        subject_rows = [row for row in rows if row["subject"] == subject]
        subject_rows.sort(key=lambda row: design.days[row["plant"]])
        subject_jobs = [jobs[row["plant"]] for row in subject_rows]
        scans = [_load_dated_scan(row, jobs[row["plant"]], design) for row in subject_rows]
        tracked = [series.scans[job.name] for job in subject_jobs]
        result = measure_tracks(
            scans, relink_tracks(tracked, _resolve_links(subject_jobs, decisions))
        )
        for row, scan, tracks in zip(subject_rows, scans, result.scans, strict=True):
            name, lengths = (
                row["plant"],
                {organ["instance"]: organ["length"] for organ in scan.organs},
            )
            series.scans[name] = tracks
            series.leaf_lengths[name] = {track: lengths[n] for n, track, _ in tracks.leaves}
            row["status"], row["message"] = untracked[name]
            for warning in tracks.warnings:
                _add_warning(row, warning)
        for table, new_rows in (
            (series.leaves, result.leaves),
            (series.subjects, [result.subject]),
        ):
            table[:] = [row for row in table if row["subject"] != subject]
            table += [row | {"subject": subject} for row in new_rows]
            table.sort(key=lambda row: row["subject"])
    return series


def _resolve_links(jobs: list[Job], decisions: Decisions) -> list[TrackLink]:
    """Return the links of one subject's `jobs`, which are in order of date, oldest edit first.

    An edit whose target's scan is not in the series is skipped.
    """
    date_indices = {job.scan_digest: index for index, job in enumerate(jobs)}
    read_instances = cache(_read_instances)

    def locate_leaf(anchor: dict[str, Any]) -> Leaf:
        job = jobs[date_index := date_indices[anchor["scan"]]]
        points, instance = read_instances(job.directory, job.name)
        distances = np.square(points - anchor["point"]).sum(axis=1)
        return Leaf(date_index, int(instance[distances.argmin()]))

    edits = [edit for digest in date_indices for edit in decisions.track_edits.get(digest, [])]
    links = []
    for edit in sorted(edits, key=lambda edit: edit["number"]):
        with suppress(KeyError, PhytomerError):
            target = edit["target"] and locate_leaf(edit["target"])
            links.append(TrackLink(locate_leaf(edit["leaf"]), target, edit["includes_later_dates"]))
    return links


def _find_central_point(directory: OutputDirectory, name: str, number: int) -> list[float]:
    """Return the point of the instance `number` of the scan `name` that is nearest its centroid."""
    points, instance = _read_instances(directory, name)
    if not len(points := points[instance == number]):
        raise CloudError(f"{name} has changed since its leaves were tracked; try again")
    return points[np.square(points - points.mean(axis=0)).sum(axis=1).argmin()].tolist()


def _read_instances(directory: OutputDirectory, name: str) -> tuple[np.ndarray, np.ndarray]:
    cloud = read(directory.get_cloud_path(name))
    return cloud.points, read_labels(cloud, LabelSettings())[1]
