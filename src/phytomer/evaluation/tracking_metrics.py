"""Long-term tracking accuracy."""

import numpy as np

from phytomer.cloud import FIRST_ORGAN

MIN_IOU = 0.5


def match_leaves(predicted: np.ndarray, ground_truth: np.ndarray) -> dict[int, int | None]:
    """Map each leaf of the instances `ground_truth` (N,) to that of `predicted` above `MIN_IOU`."""
    matches: dict[int, int | None] = {}
    for number in np.unique(ground_truth[ground_truth >= FIRST_ORGAN]).tolist():
        overlaps = np.bincount(predicted[ground_truth == number])
        best = int(overlaps.argmax())
        union = np.count_nonzero((predicted == best) | (ground_truth == number))
        matches[number] = best if best >= FIRST_ORGAN and overlaps[best] > MIN_IOU * union else None
    return matches


def score_tracks(dates: list[dict[int, int | None]]) -> list[bool]:
    """Return whether each leaf of each date after the first is tracked correctly.

    Each of `dates` maps a true leaf to its `track_id`, or to None if it was not found. A leaf is
    correct if it has the `track_id` that it first had, and no other leaf had that one earlier.
    """
    first_ids: dict[int, int] = {}
    owners: dict[int, int] = {}
    outcomes = []
    for index, track_ids in enumerate(dates):
        for leaf, track_id in track_ids.items():
            is_correct = track_id is not None and (
                (first_ids.setdefault(leaf, track_id), owners.setdefault(track_id, leaf))
                == (track_id, leaf)
            )
            outcomes += [is_correct] * (index > 0)
    return outcomes
