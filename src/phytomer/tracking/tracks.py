"""Tracks from the leaves of one subject's scans: numbered by appearance, in a common azimuth."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from phytomer.tracking.consistency import find_fragments
from phytomer.tracking.descriptors import CENTROID, COLLAR, ScanDescriptor
from phytomer.tracking.linking import link_leaves
from phytomer.tracking.matching import WeightGetter, load_matcher

AZIMUTH_ITERATIONS = 5


class ScanTracks(NamedTuple):
    """What tracking adds to one scan."""

    track_ids: dict[int, int]
    """By instance."""
    azimuth_offset: float
    """The degrees to add to the scan's azimuths, to make them comparable between dates."""
    rotation: float
    """The radians by which to turn the scan's upright frame, so that all dates face one way."""


def track_scans(
    scans: list[ScanDescriptor],
    azimuths: list[dict[int, float]],
    matcher: WeightGetter | None = None,
) -> list[ScanTracks]:
    """Track the leaves of `scans`, which are in order of date.

    `azimuths` holds each scan's measured azimuths in degrees, by instance.
    """
    track_ids = number_tracks(link_leaves(scans, matcher or load_matcher()))
    in_frame, measured = np.zeros((2, len(scans), max(map(max, track_ids))), np.complex128)
    for date, (scan, numbers) in enumerate(zip(scans, track_ids, strict=True)):
        # The direction of a leaf counts by its horizontal extent: an erect leaf has none.
        chords = (scan.keypoints[:, CENTROID] - scan.keypoints[:, COLLAR])[:, :2] @ [1, 1j]
        degrees = np.array([azimuths[date].get(number, np.nan) for number in scan.instances])
        in_frame[date, numbers - 1] = chords
        measured[date, numbers - 1] = np.abs(chords) * np.nan_to_num(
            np.exp(1j * np.radians(degrees))
        )
    rotations, offsets = synchronize_angles(in_frame), synchronize_angles(measured)
    # Face the widest plane of the last scan; keep the azimuths of the first one.
    rotations, offsets = rotations - rotations[-1], np.degrees(offsets - offsets[0])
    return [
        ScanTracks(dict(zip(scan.instances.tolist(), numbers.tolist(), strict=True)), *angles)
        for scan, numbers, *angles in zip(
            scans, track_ids, offsets.tolist(), rotations.tolist(), strict=True
        )
    ]


def number_tracks(labels: list[np.ndarray]) -> list[np.ndarray]:
    """Renumber the track `labels` (L,) of each date from 1, in order of appearance.

    Each date's leaves are sorted by rank, which orders the tracks that start together. Fragments
    are numbered after all the leaves, so that they shift no leaf's number.
    """
    ranks: dict[int, dict[int, int]] = defaultdict(dict)
    for date, date_labels in enumerate(labels):
        for rank, label in enumerate(date_labels.tolist()):
            ranks[label][date] = rank

    # On the first date, only the oldest leaf is likely to die before the second.
    fragments = find_fragments([date_labels.tolist() for date_labels in labels]) | {
        label for label in labels[0][1:].tolist() if len(ranks[label]) == 1 < len(labels)
    }

    def is_younger(label: int, other: int) -> bool:
        """Vote by the first date, and by the ranks on the dates that both tracks share."""
        shared_dates = ranks[label].keys() & ranks[other].keys()
        votes = [np.sign(ranks[label][date] - ranks[other][date]) for date in shared_dates]
        delay = min(ranks[label]) - min(ranks[other])
        # An old leaf that its first scans missed is outvoted only by unanimous ranks at the base.
        for late, early, sign in ((label, other, 1), (other, label, -1)):
            if sign * delay > 0 and _is_always_lowest(ranks[late], ranks[early]):
                return sign < 0
        return bool((delay or sum(votes) or label - other) > 0)

    leaves = [label for label in ranks if label not in fragments]
    order = sorted(
        leaves,
        key=lambda label: sum(is_younger(label, other) for other in leaves if other != label),
    )
    order += [label for label in ranks if label in fragments]
    numbers = {label: number for number, label in enumerate(order, 1)}
    return [np.array([numbers[label] for label in date_labels.tolist()]) for date_labels in labels]


def _is_always_lowest(late_ranks: dict[int, int], early_ranks: dict[int, int]) -> bool:
    """Return whether the track with `late_ranks` is the oldest leaf of every scan that has both."""
    shared_dates = late_ranks.keys() & early_ranks.keys()
    return len(shared_dates) > 1 and not any(late_ranks[date] for date in shared_dates)


def synchronize_angles(directions: np.ndarray) -> np.ndarray:
    """Return the radians (D,) that align the complex `directions` (D dates, T tracks).

    A zero is a missing value. Each date is turned towards the tracks' mean directions.
    """
    angles, means = np.zeros(len(directions)), np.zeros(directions.shape[1], np.complex128)
    for date, row in enumerate(directions):
        angles[date] = np.angle(np.vdot(row, np.exp(1j * np.angle(means)) * (means != 0)))
        means += row * np.exp(1j * angles[date])
    for _ in range(AZIMUTH_ITERATIONS):
        angles = np.angle(directions.conj() @ np.exp(1j * np.angle(means)))
        means = np.exp(1j * angles) @ directions
    return angles
