"""The calibration of the shoot confidence on out-of-fold errors.

`python -m benchmarks.calibration` fits the regressions to all results and writes the packaged
coefficients. `main` prints their calibration, cross-validated over subjects.
"""

import json
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from benchmarks.common import (
    CROP_SETS,
    HELD_OUT_MODELS,
    MAIZE_SETS,
    LabelledScan,
    load_scans,
    print_table,
)
from benchmarks.unseen_sources import MODEL_PATHS
from phytomer.cloud import STEM, Organ
from phytomer.errors import CloudError
from phytomer.evaluation.shoot_metrics import ShootScore, score_shoot
from phytomer.geometry.neighbors import KDTree
from phytomer.preprocessing import preprocess_cloud
from phytomer.settings.shoots import SegmentSettings
from phytomer.shoots.auto import confidence
from phytomer.shoots.auto.confidence import Calibration, Evidence, Features
from phytomer.shoots.auto.model import load_shoot_model
from phytomer.shoots.auto.pipeline import label_without_stake
from phytomer.shoots.auto.quality_checks import MIN_CONFIDENCE

DATASETS = [*MAIZE_SETS, *CROP_SETS, "soil/tomato"]
STATUS_GROUPS = {
    "maize": "maize",
    "crops": "crops",
    "maize and crops": ("maize", "crops"),
    "maize, its source left out": "unseen",
    "known and left-out sources": ("maize", "crops", "unseen"),
    "soil/tomato": "soil",
    "all": "",
}
RIDGE_PENALTY, CONFIDENCE_BINS = 60.0, (0, 0.25, 0.5, 0.75, 0.9, 0.95, 1.001)


class Outcome(NamedTuple):
    """One stage's `evidence`, its plant `score`, and which of its organs (I,) are right."""

    evidence: Evidence
    score: ShootScore
    is_organ_right: np.ndarray
    warnings: tuple[str, ...]


class Trial(NamedTuple):
    """The `outcomes`, by stage, of the scan `name` under a model that held it out.

    `group` is the scan's set, or `unseen` if the model saw nothing of its source.
    """

    name: str
    group: str
    outcomes: dict[str, Outcome]


def run_trials(scan: LabelledScan) -> list[Trial]:
    """Run both stages on `scan`, in random poses: complete, halved, and without its source."""
    rng, trials = np.random.default_rng(len(scan.points)), []
    variants = [
        (variant, scan.dataset, HELD_OUT_MODELS[scan.name])
        for variant in (scan, scan.subsample_half(rng))
    ]
    if scan.dataset in MODEL_PATHS:
        variants.append((scan, "unseen", str(MODEL_PATHS[scan.dataset])))
    for variant, group, model_path in variants:
        with suppress(CloudError):  # A failed plant has no confidence.
            outcomes = _run_stages(variant.rotate_randomly(rng), model_path)
            trials.append(Trial(scan.name, group, outcomes))
    return trials


def _run_stages(scan: LabelledScan, model_path: str) -> dict[str, Outcome]:
    model, outcomes = load_shoot_model(model_path), {}
    normalized = preprocess_cloud(scan.points, SegmentSettings())
    labeller, first, _ = label_without_stake(model, normalized, scan.crop)
    nearest = KDTree(labeller.cloud.points).query_nearest_index(normalized.points)
    truth = scan.ground_truth[normalized.valid_mask]
    for result in (first, labeller.compare_samplings(first)):
        organs, instance = result.node_labels.instance_organs, result.instance[nearest]
        scored_instances = np.where(organs > Organ.LEAF, STEM, np.arange(len(organs)))
        ious = confidence.compute_best_ious(scored_instances[instance], truth, len(organs))
        outcomes[result.evidence.stage] = Outcome(
            result.evidence,
            score_shoot(scored_instances[instance], truth),
            ious[scored_instances[STEM:] - STEM] > 0.5,
            labeller.check_sampling(result),
        )
    return outcomes


def fit_regression(rows: list[Features], targets: np.ndarray) -> dict[str, float]:
    """Fit a logistic regression with a ridge penalty on the standardized features of `rows`."""
    names = list(rows[0])
    features = np.array([np.hstack([row[name] for row in rows]) for name in names]).T
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-9
    design = np.column_stack([(features - mean) / deviation, np.ones(len(features))])

    def compute_loss(coefficients: np.ndarray) -> float:
        logits, penalty = design @ coefficients, RIDGE_PENALTY * np.square(coefficients[:-1]).sum()
        return (np.logaddexp(0, logits) - targets * logits).sum() + penalty / 2

    *slopes, intercept = minimize(compute_loss, np.zeros(design.shape[1])).x
    slopes = slopes / deviation
    values = [*slopes, intercept - slopes @ mean]
    return {name: round(float(x), 4) for name, x in zip([*names, "intercept"], values, strict=True)}


def fit_calibration(trials: list[Trial]) -> Calibration:
    """Fit the organ regression of each stage, then the plant regression that uses it."""
    calibration = {}
    for stage in ("single", "consensus"):
        outcomes = [trial.outcomes[stage] for trial in trials]
        organ_regression = calibration[f"{stage}_organ"] = fit_regression(
            [outcome.evidence.organs for outcome in outcomes],
            np.hstack([outcome.is_organ_right for outcome in outcomes]),
        )
        rows = [
            plant
            | confidence.summarize_organs(confidence.apply_regression(organ_regression, organs))
            for (organs, plant), *_ in outcomes
        ]
        targets = np.array([outcome.score.is_right for outcome in outcomes])
        calibration[f"{stage}_plant"] = fit_regression(rows, targets)
    return calibration


def cross_validate(trials: list[Trial]) -> list[tuple[Trial, Outcome, confidence.Confidence]]:
    """Rate each of `trials` as `segment` does, by regressions fitted to the other folds' plants."""
    results = []
    for model in sorted(set(HELD_OUT_MODELS.values())):
        calibration = fit_calibration([t for t in trials if HELD_OUT_MODELS[t.name] != model])
        for trial in (t for t in trials if HELD_OUT_MODELS[t.name] == model):
            outcome = trial.outcomes["single"]
            first_estimate = confidence.estimate_confidence(outcome.evidence, calibration)
            if first_estimate.plant < MIN_CONFIDENCE:
                outcome = trial.outcomes["consensus"]
            estimate = confidence.estimate_confidence(outcome.evidence, calibration)
            results.append((trial, outcome, estimate))
    return results


def collect_trials() -> list[Trial]:
    """Return the trials of all `DATASETS`."""
    return [trial for scan in load_scans(DATASETS) for trial in run_trials(scan)]


def print_calibration(trials: list[Trial]) -> None:
    """Print the reliability of both confidences, and the precision of the status `ok`."""
    results = cross_validate(trials)
    is_right = np.array([outcome.score.is_right for _, outcome, _ in results])
    plant_confidence = np.array([estimate.plant for *_, estimate in results])
    organ_confidence = np.hstack([estimate.organs for *_, estimate in results])
    is_organ_right = np.hstack([outcome.is_organ_right for _, outcome, _ in results])
    rows = []
    for low, high in pairwise(CONFIDENCE_BINS):
        rows.append([f"{low:.2f} to {high:.2f}"])
        for values, targets in ((plant_confidence, is_right), (organ_confidence, is_organ_right)):
            in_bin = (values >= low) & (values < high)
            rows[-1] += [in_bin.sum(), *(f"{x[in_bin].mean():.0%}" for x in (values, targets))]
    header = ["Confidence", "Plants", "Predicted", "Right", "Organs", "Predicted", "Right"]
    print_table("Calibration", header, rows)
    is_ok = (plant_confidence >= MIN_CONFIDENCE) & [not item.warnings for _, item, _ in results]
    rows = []
    for label, prefixes in STATUS_GROUPS.items():
        mask = np.array([trial.group.startswith(prefixes) for trial, *_ in results])
        fractions = is_right[mask], is_ok[mask], is_right[mask & is_ok]
        rows.append([label, mask.sum(), *(f"{x.mean():.0%}" if len(x) else "" for x in fractions)])
    print_table("Status", ["Scans", "Results", "Right", "`ok`", "Right if `ok`"], rows)


def main() -> None:
    print_calibration(collect_trials())


if __name__ == "__main__":
    coefficients_text = json.dumps(fit_calibration(collect_trials()), indent=2)
    confidence.CALIBRATION_PATH.write_text(coefficients_text + "\n")
