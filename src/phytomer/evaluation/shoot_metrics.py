"""Organ-level precision, recall and F1 (formulas 7 and 8 of Wang et al. 2023), and leaf counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT
from phytomer.errors import CloudError

MIN_RIGHT_F1 = 0.85


@dataclass(frozen=True)
class ShootScore:
    """One plant's metrics. Precision and recall are means over the true organs, stem included."""

    precision: float
    recall: float
    f1: float
    true_leaves: int
    found_leaves: int

    @property
    def is_right(self) -> bool:
        """Whether the leaf count is exact and `f1` is at least `MIN_RIGHT_F1`."""
        return self.found_leaves == self.true_leaves and self.f1 >= MIN_RIGHT_F1


@dataclass(frozen=True)
class ShootSummary:
    """Means over plants, and the fractions whose leaf count is exact or within one."""

    plants: int
    precision: float
    recall: float
    f1: float
    leaf_count_right: float
    leaf_count_within_one: float


def score_shoot(predicted: np.ndarray, ground_truth: np.ndarray) -> ShootScore:
    """Score `predicted` (N,) against `ground_truth` (N,), matching organs by maximum overlap.

    Both are instance labels: 0 is not plant, 1 is the stem, and 2 and above are leaves.
    """
    from scipy.optimize import linear_sum_assignment

    predicted_ids, predicted_index = np.unique(predicted, return_inverse=True)
    ground_truth_ids, ground_truth_index = np.unique(ground_truth, return_inverse=True)
    if not ground_truth_ids.any():
        raise CloudError("the ground truth has no labelled organ")
    contingency = np.bincount(
        ground_truth_index * len(predicted_ids) + predicted_index,
        minlength=len(ground_truth_ids) * len(predicted_ids),
    ).reshape(len(ground_truth_ids), -1)
    is_ground_truth, is_predicted = ground_truth_ids != NOT_PLANT, predicted_ids != NOT_PLANT
    overlap = contingency[is_ground_truth][:, is_predicted]
    rows, columns = linear_sum_assignment(overlap, maximize=True)
    matched = overlap[rows, columns]
    precision = float(
        (matched / contingency.sum(axis=0)[is_predicted][columns]).sum() / len(overlap)
    )
    recall = float((matched / contingency.sum(axis=1)[is_ground_truth][rows]).sum() / len(overlap))
    f1 = 2 * precision * recall / (precision + recall) if matched.any() else 0.0
    leaf_counts = [
        int(np.count_nonzero(ids >= FIRST_ORGAN)) for ids in (ground_truth_ids, predicted_ids)
    ]
    return ShootScore(precision, recall, f1, *leaf_counts)


def summarize_shoot_scores(scores: Sequence[ShootScore]) -> ShootSummary:
    """Average the `scores` of one or more plants."""
    count_errors = np.array([abs(score.found_leaves - score.true_leaves) for score in scores])
    means = np.mean(
        [(score.precision, score.recall, score.f1) for score in scores], axis=0
    ).tolist()
    precision, recall, f1 = means
    return ShootSummary(
        len(scores),
        precision,
        recall,
        f1,
        float(np.mean(count_errors == 0)),
        float(np.mean(count_errors <= 1)),
    )
