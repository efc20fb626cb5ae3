"""The series as evidence: leaves that contradict the dates before and after them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from phytomer.traits.table import Row

# A leaf rarely shrinks and regrows. Outside these ratios to both neighbouring dates, the labels
# are wrong. On real series with true labels, lengths vary by up to about 20%.
MAX_RATIOS = {"length": 1.4, "area": 1.8}
# Differences below this fraction of the scan's largest leaf are within the noise of a small leaf.
MIN_RELATIVE_DIFFERENCE = 0.1
# Neighbouring leaves may die in either order, but a leaf does not die before this many older ones.
MIN_OUTLIVING_LEAVES = 3


class Contradiction(NamedTuple):
    """The leaf `track_id` in the scan at `date_index` contradicts its series."""

    date_index: int
    track_id: int
    message: str


def list_track_dates(tracks_by_date: Sequence[Iterable[int]]) -> dict[int, list[int]]:
    """Return the indices of the dates on which each track of `tracks_by_date` occurs."""
    dates = defaultdict(list)
    for index, tracks in enumerate(tracks_by_date):
        for track in tracks:
            dates[track].append(index)
    return dict(dates)


def find_fragments(tracks_by_date: Sequence[Iterable[int]]) -> set[int]:
    """Return the tracks that are probably parts of other leaves.

    Leaves die in the order in which they appear. A fragment is present on fewer dates than it is
    then absent, and is outlived by leaves that appeared before it.
    """
    dates = list_track_dates(tracks_by_date)
    return {
        track
        for track, own in dates.items()
        if own[0] > 0
        and len(own) <= len(tracks_by_date) - 1 - own[-1]
        and sum(other[0] < own[0] and other[-1] > own[-1] for other in dates.values())
        >= min(len(own), MIN_OUTLIVING_LEAVES)
    }


def find_contradictions(leaves: list[dict[int, Row]]) -> list[Contradiction]:
    """Return the contradictions in `leaves`, which has each date's organ rows by `track_id`."""
    contradictions, fragments = [], find_fragments(leaves)
    for track_id, dates in sorted(list_track_dates(leaves).items()):
        messages = {
            index: f"leaf {track_id} is missing, but is on the dates before and after"
            for index in range(dates[0], dates[-1])
            if index not in dates
        }
        if track_id in fragments:
            reason = (
                "disappears before older leaves do" if len(dates) > 1 else "is on no other date"
            )
            messages = {
                index: f"leaf {track_id} (instance {leaves[index][track_id]['instance']}) "
                f"{reason}; it may be part of another leaf"
                for index in dates
            }
        for before, index, after in zip(dates, dates[1:], dates[2:], strict=False):
            neighbor_rows = leaves[before][track_id], leaves[after][track_id]
            if message := _check_size(leaves[index][track_id], neighbor_rows, leaves[index]):
                messages[index] = f"leaf {track_id} {message}"
        contradictions += [Contradiction(index, track_id, text) for index, text in messages.items()]
    return contradictions


def _check_size(row: Row, neighbor_rows: tuple[Row, Row], scan_rows: dict[int, Row]) -> str:
    """Describe how `row` falls outside the sizes of `neighbor_rows`; empty if it does not."""
    for column, max_ratio in MAX_RATIOS.items():
        value, neighbors = row[column], [other[column] for other in neighbor_rows]
        if value is None or None in neighbors:
            continue
        tolerance = MIN_RELATIVE_DIFFERENCE * max(
            other[column] or 0 for other in scan_rows.values()
        )
        is_too_small = min(neighbors) > max(value * max_ratio, value + tolerance)
        is_too_large = value > max(max(neighbors) * max_ratio, max(neighbors) + tolerance)
        if is_too_small or is_too_large:
            return (
                f"(instance {row['instance']}) has the {column} {value:.3g}, but "
                f"{neighbors[0]:.3g} on the date before and {neighbors[1]:.3g} on the date after"
            )
    return ""
