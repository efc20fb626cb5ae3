"""The analysis of one subject's series: tracks, contradictions and growth traits."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from phytomer.tracking.consistency import find_contradictions, find_fragments, list_track_dates
from phytomer.tracking.descriptors import ScanDescriptor
from phytomer.tracking.growth import LeafSeries, compute_leaf_growth, compute_subject_growth
from phytomer.tracking.matching import WeightGetter
from phytomer.traits.habit import has_grass_leaves
from phytomer.traits.schema import GROWTH_VARIABLES, SUBJECT_VARIABLES, drop_input_columns
from phytomer.traits.table import Row, build_row


class DatedScan(NamedTuple):
    """One scan of a subject: its table rows, and its serialized `ScanDescriptor` if it has one."""

    day: float
    plant: Row
    organs: list[Row]
    descriptor: dict[str, Any] | None


class TrackedScan(NamedTuple):
    """What the series adds to one scan. Every field can be stored as JSON."""

    leaves: list[tuple[int, int, float | None]]
    """Each leaf's instance, `track_id`, and azimuth in the frame of the series."""
    rotation: float
    """As in `ScanTracks`."""
    warnings: list[str]

    def get_leaf_columns(self) -> dict[int, Row]:
        """Return the columns that replace those of the scan's own rows, by instance."""
        return {
            instance: {"track_id": track_id} | ({} if azimuth is None else {"azimuth": azimuth})
            for instance, track_id, azimuth in self.leaves
        }


class SeriesResult(NamedTuple):
    """A subject's `scans` in order of date, and its rows of `growth.csv` and `subjects.csv`."""

    scans: list[TrackedScan]
    leaves: list[Row]
    subject: Row


def analyze_series(scans: list[DatedScan], matcher: WeightGetter | None = None) -> SeriesResult:
    """Track and measure one subject's `scans`, which have one unit and distinct ascending days."""
    tracked = [TrackedScan([], 0.0, []) for _ in scans]
    if indices := [index for index, scan in enumerate(scans) if scan.descriptor]:
        results = _track_leaves([scans[index] for index in indices], matcher)
        for index, result in zip(indices, results, strict=True):
            tracked[index] = result
    return measure_tracks(scans, tracked)


def measure_tracks(scans: list[DatedScan], tracked: list[TrackedScan]) -> SeriesResult:
    """Check the `tracked` leaves of `scans` for contradictions, and measure their growth."""
    tracked, leaf_rows = [scan._replace(warnings=[]) for scan in tracked], []
    for scan, result in zip(scans, tracked, strict=True):
        organs = {row["instance"]: row for row in scan.organs}
        leaf_rows.append({track_id: organs[instance] for instance, track_id, _ in result.leaves})
    excluded_dates = defaultdict(set)
    for date_index, track_id, message in find_contradictions(leaf_rows):
        tracked[date_index].warnings.append(message)
        excluded_dates[track_id].add(date_index)

    days, unit = [scan.day for scan in scans], {"unit": scans[0].plant["unit"]}
    is_grass = has_grass_leaves(
        [
            row["length"] / row["width"]
            for rows in leaf_rows
            for row in rows.values()
            if row["length"] and row["width"]
        ]
    )
    leaves = []
    for track_id, dates in sorted(list_track_dates(leaf_rows).items()):
        rows = {
            days[index]: leaf_rows[index][track_id]
            for index in dates
            if leaf_rows[index][track_id]["length"] and index not in excluded_dates[track_id]
        }
        series = LeafSeries(
            np.array(list(rows)),
            np.array([row["length"] for row in rows.values()]),
            _interpolate_collar_heights(rows) * is_grass,
            days[dates[0]],
            days[dates[0] - 1] if dates[0] else None,
        )
        leaves.append(compute_leaf_growth(series) | unit | {"track_id": track_id})
    fragments = find_fragments(leaf_rows)
    confirmed_leaves = [row for row in leaves if row["track_id"] not in fragments]
    subject = compute_subject_growth(days, [scan.plant for scan in scans], confirmed_leaves)
    return SeriesResult(
        tracked,
        [build_row(drop_input_columns(GROWTH_VARIABLES), row) for row in leaves],
        build_row(drop_input_columns(SUBJECT_VARIABLES), subject | unit),
    )


def _interpolate_collar_heights(rows: dict[float, Row]) -> np.ndarray:
    """Return the insertion heights of one leaf's `rows`, by day, with the gaps interpolated."""
    known = {day: row["insertion_height"] for day, row in rows.items() if row["insertion_height"]}
    return (
        np.interp(list(rows), list(known), list(known.values())) if known else np.zeros(len(rows))
    )


def _track_leaves(scans: list[DatedScan], matcher: WeightGetter | None) -> list[TrackedScan]:
    # Imported here: a cached run and a run without leaves do not need SciPy.
    from phytomer.tracking.tracks import track_scans

    descriptors = [ScanDescriptor.deserialize(scan.descriptor or {}) for scan in scans]
    azimuths = [
        {row["instance"]: row["azimuth"] for row in scan.organs if row["azimuth"] is not None}
        for scan in scans
    ]
    tracked = []
    for own, tracks in zip(azimuths, track_scans(descriptors, azimuths, matcher), strict=True):
        common = {key: round(value + tracks.azimuth_offset, 3) % 360 for key, value in own.items()}
        common = {key: round(value, 3) for key, value in common.items()}
        leaves = [(key, track_id, common.get(key)) for key, track_id in tracks.track_ids.items()]
        tracked.append(TrackedScan(leaves, tracks.rotation, []))
    return tracked
