"""Tracking in a batch run: one subject at a time, from the result cache."""

import hashlib
import json
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from phytomer import __version__
from phytomer.batch.export import measure_output_cloud
from phytomer.batch.job import Job
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.result_cache import load_result
from phytomer.batch.source_digests import read_json_state
from phytomer.batch.subjects import Design
from phytomer.errors import PhytomerError
from phytomer.io.atomic import write_text
from phytomer.io.media import is_footage
from phytomer.tracking.series import DatedScan, SeriesResult, TrackedScan, analyze_series
from phytomer.traits.table import Row


@dataclass
class TrackedSeries:
    """The results for all subjects. `scans` and `leaf_lengths` are by scan name."""

    scans: dict[str, TrackedScan] = field(default_factory=dict)
    leaf_lengths: dict[str, dict[int, float | None]] = field(default_factory=dict)
    """Each scan's leaf lengths, by `track_id`."""
    leaves: list[Row] = field(default_factory=list)
    subjects: list[Row] = field(default_factory=list)

    def apply_to_organs(self, organs: list[Row]) -> list[Row]:
        """Return the `organs` of one scan, with their tracks and common azimuths."""
        tracked = self.scans.get(organs[0]["plant"]) if organs else None
        columns = tracked.get_leaf_columns() if tracked else {}
        return [row | columns.get(row["instance"], {}) for row in organs]


def track_subjects(
    plants: list[Row], jobs: dict[str, Job], design: Design, directory: OutputDirectory
) -> TrackedSeries:
    """Analyze the series of each subject of `design`; `jobs` are those that succeeded, by name.

    The rows `plants` get their `subject` and the series' warnings in place.
    """
    rows_by_subject = defaultdict(list)
    for row in plants:
        name = row["plant"]
        row["subject"] = design.subjects.get(name)
        if name in design.conflicts:
            _add_warning(row, design.conflicts[name])
        elif name in design.days and row["status"] != "failed":
            rows_by_subject[row["subject"]].append(row)
    scanned_days = {design.days[row["plant"]] for rows in rows_by_subject.values() for row in rows}
    if len(scanned_days) > 1 and all(len(rows) == 1 for rows in rows_by_subject.values()):
        logging.getLogger("phytomer").warning(
            "No subject has more than one date; a column named id says which scans are one plant"
        )
    tracked = TrackedSeries()
    for subject, all_rows in sorted(rows_by_subject.items()):
        rows = _select_comparable_scans(all_rows, jobs)
        if not rows:
            continue
        rows.sort(key=lambda row: design.days[row["plant"]])
        scans = [_load_dated_scan(row, jobs.get(row["plant"]), design) for row in rows]
        result = _load_or_analyze_series(scans, rows, directory)
        for row, scan, tracks in zip(rows, scans, result.scans, strict=True):
            lengths = {organ["instance"]: organ["length"] for organ in scan.organs}
            tracked.scans[row["plant"]] = tracks
            tracked.leaf_lengths[row["plant"]] = {
                track_id: lengths[instance] for instance, track_id, _ in tracks.leaves
            }
            for warning in tracks.warnings:
                _add_warning(row, warning)
        tracked.leaves += [row | {"subject": subject} for row in result.leaves]
        tracked.subjects.append(result.subject | {"subject": subject})
    return tracked


def describe_series(design: Design, series: TrackedSeries) -> dict[str, Any]:
    """Return what the report needs of `design` and `series`, so that it infers nothing itself."""
    origin = design.timeline.origin if design.timeline else None
    scans = {
        name: {"day": day, "pooledDay": design.pooled_days[name], "leaves": [], "rotation": 0}
        for name, day in design.days.items()
    }
    for name, tracked in series.scans.items():
        lengths = series.leaf_lengths[name]
        leaves = [[*leaf, lengths[leaf[1]]] for leaf in tracked.leaves]
        scans[name] |= {"leaves": leaves, "rotation": round(tracked.rotation, 3)}
    return {
        "timeColumn": design.time_column,
        "timeError": design.time_error,
        "origin": origin and origin.date().isoformat(),
        "groupColumns": design.group_columns,
        "scans": scans,
        "growth": series.leaves,
        "subjects": series.subjects,
    }


def _select_comparable_scans(rows: list[Row], jobs: dict[str, Job]) -> list[Row]:
    """Return those of one subject's `rows` that share a unit of length, and warn in the others."""
    has_scale, comparable = any(row["unit"] == "cm" for row in rows), []
    for row in rows:
        job = jobs.get(row["plant"])
        if (
            len(rows) > 1
            and row["unit"] != "cm"
            and (has_scale or (job and is_footage(job.source)))
        ):
            _add_warning(row, f"it has no scale, so it is not in the series of {row['subject']}")
        else:
            comparable.append(row)
    return comparable


def _load_dated_scan(row: Row, job: Job | None, design: Design) -> DatedScan:
    """Return the scan of the plant `row`, with the organs and the descriptor that `job` cached."""
    traits = {column: row.get(column) for column in ("unit", "height", "leaf_area")}
    result = load_result(job) if job else None
    if (
        result
        and any(organ["organ"] == "leaf" for organ in result.organs)
        and "shoot" in result.schemas
    ):
        return DatedScan(design.days[row["plant"]], traits, result.organs, result.descriptor)
    return DatedScan(design.days[row["plant"]], traits, [], None)


def _load_or_analyze_series(
    scans: list[DatedScan], rows: list[Row], directory: OutputDirectory
) -> SeriesResult:
    """Return `analyze_series(scans)`, cached by their content. `rows` are their plant rows."""
    path = directory.get_series_path(rows[0]["subject"])
    key = hashlib.sha256(json.dumps([__version__, scans]).encode()).hexdigest()
    if (entry := read_json_state(path)).get("key") == key:
        tracked_scans, leaves, subject_row = entry["result"]
        return SeriesResult([TrackedScan(*values) for values in tracked_scans], leaves, subject_row)
    result = analyze_series(
        [_attach_descriptor(scan, row, directory) for scan, row in zip(scans, rows, strict=True)]
    )
    write_text(path, json.dumps({"key": key, "result": result}))
    return result


def _attach_descriptor(scan: DatedScan, row: Row, directory: OutputDirectory) -> DatedScan:
    """Describe `scan` from its output cloud if it was cached by a run without dates."""
    if scan.descriptor or not scan.organs:
        return scan
    from phytomer.api.track import describe_plant

    try:
        descriptor = describe_plant(measure_output_cloud(directory, row, {}, False))
    except PhytomerError as error:
        raise type(error)(f"{row['plant']} cannot be tracked: {error}") from None
    return scan._replace(descriptor=descriptor)


def _add_warning(row: Row, warning: str) -> None:
    """Append `warning` to `row`'s message. A corrected scan keeps its status."""
    row["message"] = "; ".join(filter(None, [row["message"], warning]))
    row["status"] = "check" if row["status"] == "ok" else row["status"]
