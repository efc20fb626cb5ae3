"""Silique metrics: count error, instance F1 and semantic intersection over union (IoU)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phytomer.cloud import NOT_PLANT
from phytomer.evaluation.branch_metrics import BranchScore


@dataclass(frozen=True)
class SiliqueScore:
    """One plant's metrics. Those that the ground truth cannot determine are None."""

    true_count: int | None
    found_count: int
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    """Over silique instances, matched at an IoU above 0.5."""
    mean_iou: float | None = None
    """The mean of the IoUs of the silique class and of the rest of the plant."""
    branches: BranchScore | None = None


@dataclass(frozen=True)
class SiliqueSummary:
    """Means over plants. `mape` is a fraction, and excludes plants whose true count is 0."""

    plants: int
    mape: float | None
    r2: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    mean_iou: float | None


def match_instances(predicted: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return the (predicted, true) label pairs (M, 2) whose IoU is above 0.5.

    `predicted` and `ground_truth` (N,) are instance labels, with 0 for background.
    """
    in_both, label_count = (predicted > 0) & (ground_truth > 0), int(ground_truth.max()) + 1
    keys, intersection = np.unique(
        predicted[in_both].astype(np.int64) * label_count + ground_truth[in_both],
        return_counts=True,
    )
    pairs = np.column_stack(np.divmod(keys, label_count))
    union = (
        np.bincount(predicted)[pairs[:, 0]] + np.bincount(ground_truth)[pairs[:, 1]] - intersection
    )
    return pairs[intersection > union / 2]


def score_siliques(
    predicted: np.ndarray, ground_truth: np.ndarray, ground_truth_instance: np.ndarray
) -> SiliqueScore:
    """Score the silique labels `predicted` (N,) against `ground_truth` (N,); 0 is no silique.

    `ground_truth_instance` (N,) identifies the non-plant points, which the mean IoU counts
    only where they are predicted as silique.
    """
    counts = [
        int(np.count_nonzero(np.bincount(labels)[1:])) for labels in (ground_truth, predicted)
    ]
    match_count = len(match_instances(predicted, ground_truth))
    recall, precision = (match_count / count if count else 1.0 for count in counts)
    f1 = 2 * match_count / sum(counts) if any(counts) else 1.0
    mask = (ground_truth_instance != NOT_PLANT) | (predicted > 0)
    iou = compute_mean_iou(predicted[mask] > 0, ground_truth[mask] > 0)
    return SiliqueScore(counts[0], counts[1], precision, recall, f1, iou)


def compute_mean_iou(predicted: np.ndarray, ground_truth: np.ndarray) -> float:
    """Compute the mean IoU of both classes of two masks (N,). Identical masks score 1."""
    mismatch_count = np.count_nonzero(predicted != ground_truth)
    intersection = np.array(
        [np.count_nonzero(predicted & ground_truth), np.count_nonzero(~predicted & ~ground_truth)]
    )
    return float(np.mean(intersection / (intersection + mismatch_count))) if mismatch_count else 1.0


def summarize_silique_scores(scores: Sequence[SiliqueScore]) -> SiliqueSummary:
    """Average the `scores` of one or more plants, and compute the counts' MAPE and R²."""

    def compute_mean(values: Sequence[float | None]) -> float | None:
        defined = [value for value in values if value is not None]
        return float(np.mean(defined)) if defined else None

    counts = [
        (score.true_count, score.found_count) for score in scores if score.true_count is not None
    ]
    ground_truth_counts, predicted_counts = np.array(counts, float).reshape(-1, 2).T
    variance = float(np.var(ground_truth_counts)) if counts else 0
    return SiliqueSummary(
        len(scores),
        compute_mean(
            [abs(predicted - expected) / expected for expected, predicted in counts if expected]
        ),
        1 - float(np.mean(np.square(predicted_counts - ground_truth_counts))) / variance
        if variance
        else None,
        *(
            compute_mean([getattr(score, name) for score in scores])
            for name in ("precision", "recall", "f1", "mean_iou")
        ),
    )
