"""Pairing and scoring of predictions and ground truth: results, clouds, files or directories."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Cloud, Organ
from phytomer.errors import CloudError, PhytomerError, ReadError
from phytomer.evaluation.branch_metrics import (
    BranchRows,
    BranchSummary,
    score_branches,
    summarize_branch_scores,
)
from phytomer.evaluation.branch_tables import get_branch_numbers, read_branch_rows
from phytomer.evaluation.manual_counts import score_manual_counts
from phytomer.evaluation.shoot_metrics import (
    ShootScore,
    ShootSummary,
    score_shoot,
    summarize_shoot_scores,
)
from phytomer.evaluation.silique_metrics import (
    SiliqueScore,
    SiliqueSummary,
    score_siliques,
    summarize_silique_scores,
)
from phytomer.geometry.neighbors import KDTree
from phytomer.io import read
from phytomer.io.input_discovery import discover_inputs
from phytomer.io.spreadsheets import is_spreadsheet
from phytomer.labels import read_labels, read_silique_labels
from phytomer.settings.base import LabelSettings

# Points within this fraction of the cloud's extent are identical, apart from rounding on export.
MATCH_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Evaluation(ShootSummary):
    """Mean shoot metrics, with `scores` and the causes of `failures` by plant name."""

    scores: dict[str, ShootScore]
    failures: dict[str, str]


@dataclass(frozen=True)
class SiliqueEvaluation(SiliqueSummary):
    """Mean silique metrics, with `scores` and the causes of `failures` by plant name."""

    scores: dict[str, SiliqueScore]
    failures: dict[str, str]
    branches: BranchSummary | None = None
    """Over the plants that have a branch table on both sides; None if there is none."""


class _Labels(NamedTuple):
    """Per-point labels. With `two_classes`, they mark silique points but not instances."""

    points: np.ndarray | None
    organ: np.ndarray
    instance: np.ndarray
    two_classes: bool = False
    branch: np.ndarray | None = None
    branch_rows: BranchRows = ()

    @property
    def leaves(self) -> np.ndarray:
        """The instance labels, with non-leaf organs such as ears merged into the stem."""
        is_other_organ = (self.instance >= FIRST_ORGAN) & (self.organ != Organ.LEAF)
        return np.where(is_other_organ, STEM, self.instance)

    @property
    def siliques(self) -> np.ndarray:
        """The instance labels, with 0 for every point that is not on a silique."""
        return np.where(self.organ == Organ.SILIQUE, self.instance, 0)


def evaluate(predicted: Any, ground_truth: Any, **options: Any) -> Evaluation | SiliqueEvaluation:
    """Score `predicted` against `ground_truth`: siliques if either has any, otherwise leaves.

    Each is a result, a labelled cloud, an array of instance labels, a file, or a directory (paired
    by name). `ground_truth` may also be a spreadsheet of silique counts. `options` are the
    `LabelSettings` that describe its labels.
    """
    settings = LabelSettings.from_options(options)
    if isinstance(ground_truth, str | PathLike) and is_spreadsheet(Path(ground_truth)):
        return _summarize_scores({}, *score_manual_counts(predicted, Path(ground_truth)))
    shoot_scores, silique_scores, failures = {}, {}, {}
    pairs = _pair_inputs(predicted, ground_truth)
    for name, (prediction, reference) in pairs.items():
        try:
            if prediction is None:
                raise CloudError("no result has this name")
            labels = _load_labels(prediction, LabelSettings(organs=settings.organs))
            expects_siliques = getattr(prediction, "kind", "") == "canopy" or labels.siliques.any()
            reference = _load_labels(
                reference, replace(settings, organs="siliques") if expects_siliques else settings
            )
            labels = _align_labels(labels, reference)
            silique_scores[name] = _score_siliques(labels, reference)
            if not (expects_siliques or reference.siliques.any()):
                shoot_scores[name] = score_shoot(labels.leaves, reference.leaves)
        except PhytomerError as error:
            if len(pairs) == 1:
                raise
            failures[name] = str(error)
            silique_scores.pop(name, None)
    return _summarize_scores(shoot_scores, silique_scores, failures)


def _summarize_scores(
    shoot_scores: dict[str, ShootScore],
    silique_scores: dict[str, SiliqueScore],
    failures: dict[str, str],
) -> Evaluation | SiliqueEvaluation:
    """Summarize `shoot_scores` if every scored plant has one, and otherwise `silique_scores`."""
    if not silique_scores:
        name, cause = next(iter(failures.items()))
        raise CloudError(f"no plant could be scored; {name}: {cause}")
    if len(shoot_scores) == len(silique_scores):
        means = asdict(summarize_shoot_scores(list(shoot_scores.values())))
        return Evaluation(**means, scores=shoot_scores, failures=failures)
    means = asdict(summarize_silique_scores(list(silique_scores.values())))
    branch_scores = [score.branches for score in silique_scores.values() if score.branches]
    branches = summarize_branch_scores(branch_scores) if branch_scores else None
    return SiliqueEvaluation(**means, scores=silique_scores, failures=failures, branches=branches)


def _score_siliques(predicted: _Labels, ground_truth: _Labels) -> SiliqueScore:
    """Score the siliques; if `ground_truth` has no instances, compute only the mean IoU."""
    result = score_siliques(predicted.siliques, ground_truth.siliques, ground_truth.instance)
    if ground_truth.two_classes:
        return SiliqueScore(None, result.found_count, mean_iou=result.mean_iou)
    if predicted.branch is None or ground_truth.branch is None:
        return result
    tables = predicted.branch_rows, ground_truth.branch_rows
    if not all(tables):
        return result
    return replace(result, branches=score_branches(predicted.branch, ground_truth.branch, *tables))


def _pair_inputs(predicted: Any, ground_truth: Any) -> dict[str, tuple[Any, Any]]:
    """Map each ground-truth name to its (prediction or None, ground truth)."""
    is_directory = [
        isinstance(source, str | PathLike) and Path(source).is_dir()
        for source in (predicted, ground_truth)
    ]
    if not any(is_directory):
        return {
            Path(ground_truth).stem if isinstance(ground_truth, str | PathLike) else "plant": (
                predicted,
                ground_truth,
            )
        }
    if not all(isinstance(source, str | PathLike) for source in (predicted, ground_truth)):
        raise CloudError("a directory can only be compared with a directory or a file")
    predicted_paths, reference_paths = (
        discover_inputs([Path(source)], labelled=True) for source in (predicted, ground_truth)
    )
    if not all(is_directory):  # Pair the file with the directory's file of the same name.
        name = Path(ground_truth if is_directory[0] else predicted).stem
        if name not in predicted_paths.keys() & reference_paths.keys():
            raise ReadError(
                f"{predicted if is_directory[0] else ground_truth}: it has no cloud named {name}"
            )
        reference_paths = {name: reference_paths[name]}
    return {name: (predicted_paths.get(name), path) for name, path in reference_paths.items()}


def _load_labels(source: Any, settings: LabelSettings) -> _Labels:
    """Extract the labels of `source`: a path, a result, a cloud or an array of instances."""
    if isinstance(source, str | PathLike):
        try:
            labels = _load_labels(cloud := read(source), settings)
        except CloudError as error:
            raise CloudError(f"{source}: {error}") from error
        rows = read_branch_rows(Path(source))
        return labels._replace(branch=get_branch_numbers(cloud), branch_rows=rows)
    if hasattr(source, "instance"):
        labels = _Labels(source.cloud.points, source.organ, source.instance)
        if rows := getattr(source, "branches", ()):
            branch = get_branch_numbers(getattr(source, "labelled", source.cloud))
            return labels._replace(branch=branch, branch_rows=rows)
        return labels
    if isinstance(source, Cloud):
        if settings.organs == "siliques":
            return _Labels(source.points, *read_silique_labels(source, settings))
        return _Labels(source.points, *read_labels(source, settings))
    values = np.asarray(source)
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise CloudError("expected a result, a labelled cloud, a path, or a label for each point")
    cloud = Cloud(np.zeros((len(values), 3)), fields={settings.label_field: values})
    return _Labels(None, *read_labels(cloud, settings))


def _align_labels(predicted: _Labels, ground_truth: _Labels) -> _Labels:
    """Reorder `predicted` to match `ground_truth`: by coordinates if they coincide, else by row."""
    points, reference_points = predicted.points, ground_truth.points
    if points is not None and reference_points is not None:
        same_rows = np.array_equal(points, reference_points, equal_nan=True)
        if not same_rows and np.isfinite(points).all() and np.isfinite(reference_points).all():
            nearest = KDTree(points).query(1, reference_points)
            if nearest.distance.max() <= MATCH_TOLERANCE * np.ptp(reference_points, axis=0).max():
                rows = nearest.index[:, 0]
                predicted = predicted._replace(
                    points=reference_points,
                    organ=predicted.organ[rows],
                    instance=predicted.instance[rows],
                    branch=None if predicted.branch is None else predicted.branch[rows],
                )
    if len(predicted.instance) != len(ground_truth.instance):
        raise CloudError(
            f"the result has {len(predicted.instance):,} points and the ground truth "
            f"{len(ground_truth.instance):,}; they must be the same cloud"
        )
    return predicted
