"""Branch metrics: axis counts by order, and the trait errors of matched axes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

type BranchRows = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class BranchScore:
    """One plant's axis counts, by order from 0, and absolute errors for each true axis."""

    ground_truth_counts: list[int]
    predicted_counts: list[int]
    angle_errors: list[float]
    """In degrees, for the matched branches."""
    length_errors: list[float]
    """As fractions of the true length, for the matched axes; empty if the units differ."""
    silique_errors: list[int]
    """For every true axis. An unmatched one has all its siliques wrong."""


@dataclass(frozen=True)
class BranchSummary:
    """The fraction of plants with every count right, median errors, and the mean silique error."""

    counts_right: float
    angle_error: float | None
    length_error: float | None
    silique_error: float


def score_branches(
    predicted: np.ndarray, ground_truth: np.ndarray, rows: BranchRows, ground_truth_rows: BranchRows
) -> BranchScore:
    """Score the branch table `rows` against `ground_truth_rows`.

    Axes are matched one to one for the most shared points, by the points' branch numbers
    `predicted` and `ground_truth` (N,), in which 0 is no branch.
    """
    from scipy.optimize import linear_sum_assignment

    shape = int(predicted.max()) + 1, int(ground_truth.max()) + 1
    keys = np.ravel_multi_index((predicted, ground_truth), shape)
    overlaps = np.bincount(keys, minlength=shape[0] * shape[1]).reshape(shape)
    overlaps[0], overlaps[:, 0] = 0, 0
    by_number = {row["branch"]: row for row in rows}
    matches = {
        int(ground_truth_branch): by_number.get(int(predicted_branch))
        for predicted_branch, ground_truth_branch in zip(
            *linear_sum_assignment(overlaps, maximize=True), strict=True
        )
        if overlaps[predicted_branch, ground_truth_branch]
    }
    score = BranchScore(_count_orders(ground_truth_rows), _count_orders(rows), [], [], [])
    for expected in ground_truth_rows:
        row = matches.get(expected["branch"])
        predicted_count = row["silique_count"] if row else 0
        score.silique_errors.append(abs(predicted_count - expected["silique_count"]))
        if row and None not in (row["angle"], expected["angle"]):
            score.angle_errors.append(abs(row["angle"] - expected["angle"]))
        if row and row["unit"] == expected["unit"] and row["length"] and expected["length"]:
            score.length_errors.append(abs(row["length"] / expected["length"] - 1))
    return score


def _count_orders(rows: BranchRows) -> list[int]:
    counts = Counter(row["order"] for row in rows)
    return [counts[order] for order in range(max(counts, default=-1) + 1)]


def summarize_branch_scores(scores: Sequence[BranchScore]) -> BranchSummary:
    """Pool the axes of one or more plants' `scores`."""
    angle_errors = [error for score in scores for error in score.angle_errors]
    length_errors = [error for score in scores for error in score.length_errors]
    return BranchSummary(
        float(np.mean([score.predicted_counts == score.ground_truth_counts for score in scores])),
        float(np.median(angle_errors)) if angle_errors else None,
        float(np.median(length_errors)) if length_errors else None,
        float(np.mean([error for score in scores for error in score.silique_errors])),
    )
