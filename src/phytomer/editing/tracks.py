"""Corrections of one subject's tracks, and the growth traits that follow from them."""

from typing import NamedTuple

import numpy as np

from phytomer.tracking.series import (
    TrackedScan,
)


class Leaf(NamedTuple):
    """A leaf by the index of its scan in the series, and its instance there."""

    date_index: int
    instance: int


class TrackLink(NamedTuple):
    """`leaf` is the same leaf as `target`, or starts a track of its own if that is None."""

    leaf: Leaf
    target: Leaf | None
    includes_later_dates: bool


def relink_tracks(scans: list[TrackedScan], links: list[TrackLink]) -> list[TrackedScan]:
    """Return `scans`, which are in order of date, with each of `links` made true in turn.

    A leaf that has the target's track swaps with the linked one. A link that holds already, or
    whose leaves are gone, changes nothing. The tracks are then numbered by appearance again.
    """
    from phytomer.tracking.tracks import number_tracks

    tracks = [{instance: track for instance, track, _ in scan.leaves} for scan in scans]
    for (start, instance), target, includes_later_dates in links:
        unused_track = 1 + max((track for date in tracks for track in date.values()), default=0)
        old = tracks[start].get(instance)
        new = tracks[target.date_index].get(target.instance) if target else unused_track
        if old is None or new is None:
            continue
        end = target.date_index if target and target.date_index > start else len(tracks)
        for date in tracks[start : end if includes_later_dates else start + 1]:
            date |= {key: old + new - track for key, track in date.items() if track in (old, new)}
    leafy_dates = [date for date in tracks if date]
    labels = [np.array(list(date.values())) for date in leafy_dates]
    for date, numbers in zip(leafy_dates, number_tracks(labels) if labels else [], strict=True):
        date |= dict(zip(date, numbers.tolist(), strict=True))
    return [
        TrackedScan([(n, date[n], azimuth) for n, _, azimuth in scan.leaves], scan.rotation, [])
        for scan, date in zip(scans, tracks, strict=True)
    ]
