"""The design of an experiment: which scans are one subject, on which day, in which group."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import floor

from phytomer.errors import SettingError
from phytomer.tracking.days import Timeline, parse_days
from phytomer.traits.table import Row

# Each role takes the first of its patterns that one of the user's headers matches.
TIME_HEADERS = ("days?|das|dap|dat|dae", "date|(scan|imaging)_date", "age|timepoint|weeks?", "time")
ID_HEADERS = (
    "subject(_?id)?",
    "id",
    "(plant|pot|individual)_?(id|no|number|name)",
    "plant|pot|individual|barcode",
)
SETTING_HEADERS = r"exclude|units?|(plant_)?height|pot_diameter"
# These describe a subject, but a comparison pools over them.
REPLICATE_HEADERS = r"(rep|replicate|replication|block|tray|position)(_?id)?"
REMARK_HEADERS = r"notes?|comments?|remarks?"
# More boxes than this do not fit a chart.
MAX_GROUP_COUNT = 60
# Up to this many distinct words name groups even with one subject each, such as two genotypes.
MAX_UNREPLICATED_LEVELS = 8

type SubjectKey = tuple[str, ...]


@dataclass
class Design:
    """What the user's columns say about the scans. The dicts are by scan name."""

    time_column: str | None = None
    timeline: Timeline | None = None
    """None if there is no `time_column`, or if its values are neither numbers nor dates."""
    time_error: str = ""
    subjects: dict[str, str] = field(default_factory=dict)
    days: dict[str, float] = field(default_factory=dict)
    pooled_days: dict[str, float] = field(default_factory=dict)
    """The days by which means are taken: without the time of day, unless a subject needs it."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """Why a scan has no subject, though it has a date."""
    factors: list[str] = field(default_factory=list)
    """The columns whose combinations are the groups to compare."""
    group_columns: list[str] = field(default_factory=list)
    """The columns that the report offers to group by, `factors` first."""


def resolve_design(plants: list[Row], headers: dict[str, str]) -> Design:
    """Work out the `Design` of the rows `plants`. `headers` maps user columns to their headers."""
    names = {column: _normalize_header(header) for column, header in headers.items()}
    names = {key: name for key, name in names.items() if any(row[key] for row in plants)}
    time_columns, id_columns = _find_columns(names, TIME_HEADERS), _find_columns(names, ID_HEADERS)
    reserved = {*time_columns, *id_columns[:1], *_find_columns(names, [SETTING_HEADERS])}
    other_columns = [column for column in names if column not in reserved]
    design = Design(next(iter(time_columns), None))
    if design.time_column:
        _resolve_days(design, plants, names[design.time_column])
        dated_rows = [row for row in plants if row[design.time_column]]
        remarks = _find_columns(names, [REMARK_HEADERS])
        candidates = [column for column in other_columns if column not in remarks]
        _resolve_subjects(design, dated_rows, id_columns[:1], candidates)
        _pool_days(design)
    pooled = {*id_columns, *_find_columns(names, [REPLICATE_HEADERS, REMARK_HEADERS])}
    design.factors = [
        column
        for column in other_columns
        if column not in pooled and _is_factor(column, plants, design)
    ]
    design.group_columns = design.factors + [
        column
        for column in (*other_columns, *id_columns[:1])
        if column not in design.factors and len({row[column] for row in plants}) <= MAX_GROUP_COUNT
    ]
    return design


def has_time_header(headers: Iterable[str]) -> bool:
    """Return whether one of the user's `headers` names a time column."""
    return bool(_find_columns({key: _normalize_header(key) for key in headers}, TIME_HEADERS))


def _normalize_header(header: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[].*|[ _]cm$", "", header.lower())).strip("_")


def _find_columns(names: dict[str, str], patterns: Iterable[str]) -> list[str]:
    return [
        key for pattern in patterns for key, name in names.items() if re.fullmatch(pattern, name)
    ]


def _resolve_days(design: Design, plants: list[Row], header: str) -> None:
    """Set the timeline and the days of `design`, whose time column has the normalized `header`."""
    labels = {row["plant"]: row[design.time_column or ""] for row in plants}
    try:
        timeline = parse_days(filter(None, labels.values()))
    except SettingError as error:
        design.time_error = f"Leaves are not tracked: in the column {design.time_column}, {error}"
        logging.getLogger("phytomer").warning(design.time_error)
        return
    if header.startswith("week") and not timeline.origin:
        timeline = Timeline({label: 7 * weeks for label, weeks in timeline.days.items()})
    design.timeline = timeline
    design.days = {name: timeline.days[label] for name, label in labels.items() if label}
    if undated := ", ".join(name for name, label in labels.items() if not label):
        message = f"These scans have no {design.time_column}, and are in no series: {undated}"
        logging.getLogger("phytomer").warning(message)


def _pool_days(design: Design) -> None:
    """Set the pooled days of `design`, from its days and subjects."""
    dates = {name: float(floor(day)) for name, day in design.days.items()}
    counts = [
        len({(design.subjects.get(name), day) for name, day in days.items()})
        for days in (dates, design.days)
    ]
    has_dates = design.timeline and design.timeline.origin
    design.pooled_days = dates if has_dates and counts[0] == counts[1] else design.days


def _resolve_subjects(
    design: Design, rows: list[Row], id_columns: list[str], other_columns: list[str]
) -> None:
    """Set the subjects and the conflicts of `design`, for the `rows` that have a time."""
    labels = {row["plant"]: row[design.time_column or ""] for row in rows}
    ids = _remove_time_labels(labels)
    ids |= {row["plant"]: row[key] for key in id_columns for row in rows if row[key]}
    keys: dict[str, SubjectKey] = {name: (ids[name],) for name in labels}
    # A failed scan conflicts with nothing: its repeat takes its date.
    times = {
        row["plant"]: design.days.get(row["plant"], labels[row["plant"]])
        for row in rows
        if row["status"] != "failed"
    }

    def compute_cost(candidate: dict[str, SubjectKey]) -> int:
        """Count the subjects and the conflicts: a column that varies by scan shatters series."""
        conflict_count = len(times) - len({(candidate[name], times[name]) for name in times})
        return 2 * len(set(candidate.values())) + 3 * conflict_count

    while True:
        candidates = [
            {row["plant"]: (row[column] or "", *keys[row["plant"]]) for row in rows}
            for column in other_columns
        ]
        if (best := min([keys, *candidates], key=compute_cost)) is keys:
            break
        keys = best
    scans = defaultdict(list)
    for name, key in keys.items():
        design.subjects[name] = "/".join(filter(None, key))
        scans[design.subjects[name], times.get(name, (name,))].append(name)
    for (subject, _), names in scans.items():
        if len(names) > 1:
            message = (
                f"{', '.join(names)} are all {subject} on {design.time_column} {labels[names[0]]}, "
                "so they are in no series; add a column that tells them apart, or exclude one"
            )
            logging.getLogger("phytomer").warning(message)
            for name in names:
                design.conflicts[name] = message
                del design.subjects[name]


def _remove_time_labels(labels: dict[str, str]) -> dict[str, str]:
    """Map each scan name in `labels` to that name without its time label.

    In `plant02_D02` the label occurs twice; the occurrence that leaves fewer subjects is removed.
    """

    def remove_label(name: str, occurrence: int) -> str:
        pattern = rf"[-_ /]?(?:(?<![a-z])d(?:ay)?)?(?<!\d){re.escape(labels[name])}(?!\d)"
        if not (matches := list(re.finditer(pattern, name, re.IGNORECASE))):
            return name
        start, end = matches[occurrence].span()
        return (name[:start] + name[end:]).strip("-_ /") or "plant"

    options = ({name: remove_label(name, index) for name in labels} for index in (-1, 0))
    return min(options, key=lambda subjects: len(set(subjects.values())))


def _is_factor(column: str, plants: list[Row], design: Design) -> bool:
    """Return whether `column` is constant within subjects, and its levels are replicated."""
    pairs = {
        (design.subjects.get(row["plant"], row["plant"]), row[column])
        for row in plants
        if row[column] and row["plant"] not in design.conflicts
    }
    subject_count, levels = len({key for key, _ in pairs}), Counter(level for _, level in pairs)
    is_text = not any(re.fullmatch(r"[-\d.,]+", level) for level in levels)
    is_replicated = 2 * len(levels) <= subject_count or (
        is_text and len(levels) <= MAX_UNREPLICATED_LEVELS
    )
    return bool(pairs) and len(pairs) == subject_count and is_replicated
