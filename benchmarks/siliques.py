"""Silique counts and traits, on simulated rapeseed and real Arabidopsis."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import phytomer
from benchmarks.common import DATA_DIRECTORY, print_table
from phytomer.evaluation.silique_metrics import (
    SiliqueScore,
    match_instances,
    summarize_silique_scores,
)
from phytomer.geometry.neighbors import KDTree
from phytomer.settings.siliques import RapeseedSettings
from phytomer.simulate.morphology import Morphology, sample_morphology
from phytomer.simulate.rapeseed_scans import build_rapeseed_from_settings
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.simulate.scans import SimulatedPlant, scan_rapeseed

TRAITS = ("length", "width", "angle")
HEADER = ["MAPE", "R²", "Instance F1", "Mean IoU", "Length", "Width", "Angle"]
HEADER += ["Plant height", "Marked `check`", "CPU seconds"]
# Two siliques are in contact if their points are within this distance, in cm.
CONTACT_DISTANCE = 0.1
PRESSED: dict[str, Any] = {"pedicel_angle": 0.6, "upturn_angle": 0.45}
UNSEEN_SEED = 600  # The published method was developed on lower seeds.
POINT_BUDGETS = (4096, 8192, 12_288, 16_384)  # Those that the paper compares.
INTERVAL_FACTOR = 0.85  # Scales the training interval between siliques, for more contacts.


def scale_to_real_width(morphology: Morphology, rng: np.random.Generator) -> Morphology:
    """Scale `morphology` to siliques 3 to 5 mm wide, so that scans can be specified in mm."""
    scale = rng.uniform(0.3, 0.5) / morphology.width
    suffixes = ("length", "width")
    lengths = [name for name in vars(morphology) if name.endswith(suffixes)]
    return replace(morphology, **{name: getattr(morphology, name) * scale for name in lengths})


def simulate_unseen_plants(
    count: int, siliques: tuple[int, int] = (100, 400), first_seed: int = 0, **overrides: Any
) -> Iterator[SimulatedPlant]:
    """Simulate `count` plants from seeds not used in training, in random poses.

    `siliques` is the range of the silique count, and `overrides` replace morphology parameters.
    Three plants in four have one proportion outside the training range.
    """
    for seed in range(first_seed, first_seed + count):
        rng = np.random.default_rng([2027, siliques[0], seed])
        morphology = sample_morphology(rng)
        out_of_range = [
            {},
            {"bend_angle": rng.uniform(0.8, 1)},
            {"beak_fraction": rng.uniform(0.25, 0.3)},
        ]
        out_of_range.append({"length": morphology.width * rng.uniform(22, 26)})
        morphology = replace(
            morphology,
            internode_length=INTERVAL_FACTOR * morphology.internode_length,
            **out_of_range[seed % 4] | overrides,
        )
        morphology = scale_to_real_width(morphology, rng)
        settings = RapeseedSettings(
            siliques=int(rng.integers(*siliques)),
            spacing=rng.uniform(0.05, 0.1) / morphology.width,
            noise=rng.uniform(0.015, 0.04) / morphology.width,
            holes=rng.uniform(0.05, 0.25),
            leaves=4 * (seed % 5 == 0),
            pot=seed % 10 == 0,
        )
        plant = scan_rapeseed(
            build_rapeseed_from_settings(settings, rng, morphology), settings, rng
        )
        plant.cloud.points = plant.cloud.points @ sample_rotation(rng)
        yield plant


class TrialResult(NamedTuple):
    """One method's result on one plant. `errors` has a row per matched silique, by `TRAITS`."""

    score: SiliqueScore
    errors: np.ndarray
    seconds: float
    status: str
    height_error: float
    confidences: np.ndarray
    """(S, 2) each predicted silique's confidence, or NaN, and whether it is right."""


def run_trial(simulated: SimulatedPlant, **options: Any) -> TrialResult:
    """Run `count_siliques` with `options` on `simulated`, and compare with its ground truth."""
    start = time.process_time()
    predicted = phytomer.count_siliques(simulated.cloud.points, units="cm", **options)
    seconds = time.process_time() - start
    plants = (predicted, simulated)
    pairs = match_instances(*(np.where(plant.organ == 3, plant.instance, 0) for plant in plants))
    rows = [{row["instance"]: [row[t] for t in TRAITS] for row in plant.organs} for plant in plants]
    predicted_traits, true_traits = (
        np.array([rows[i][n] for n in pairs[:, i]], float).reshape(-1, len(TRAITS)) for i in (0, 1)
    )
    errors = np.abs(predicted_traits - true_traits)
    errors[:, :2] /= true_traits[:, :2]
    score = phytomer.evaluate(predicted, simulated).scores["plant"]
    height_error = abs(predicted.traits["height"] / simulated.traits["height"] - 1)
    confidences = [
        (row["confidence"], row["instance"] in pairs[:, 0])
        for row in predicted.organs
        if row["organ"] == "silique"
    ]
    confidence_array = np.array(confidences, float).reshape(-1, 2)
    return TrialResult(score, errors, seconds, predicted.status, height_error, confidence_array)


def print_calibration(trials: list[TrialResult]) -> None:
    """Print how often the siliques of `trials` are right, by their confidence."""
    confidences, is_right = np.concatenate([result.confidences for result in trials]).T
    rows = [
        [
            f"{low} to {high}",
            str(mask.sum()),
            f"{confidences[mask].mean():.3f}",
            f"{is_right[mask].mean():.3f}",
        ]
        for low, high in pairwise((0, 0.5, 0.8, 0.95, 0.99, 1))
        if (mask := (confidences > low) & (confidences <= high)).any()
    ]
    print_table("Confidence of siliques", ["Confidence", "Siliques", "Mean", "Right"], rows)
    is_wrong = 1 - is_right[np.argsort(confidences)]
    captured = is_wrong[: len(is_wrong) // 10].sum() / is_wrong.sum()
    print(f"\nWrong siliques in the lowest tenth: {captured:.0%}")


def format_metrics(trials: list[TrialResult]) -> list[str]:
    """Summarize `trials` as the table cells of `HEADER`."""
    summary = summarize_silique_scores([result.score for result in trials])
    length, width, angle = np.nanmedian(
        np.concatenate([result.errors for result in trials]), axis=0
    )
    return [
        *(
            f"{summary.mape:.2%}",
            f"{summary.r2:.3f}",
            f"{summary.f1:.3f}",
            f"{summary.mean_iou:.3f}",
        ),
        *(f"{length:.1%}", f"{width:.1%}", f"{angle:.1f}°"),
        f"{np.median([result.height_error for result in trials]):.1%}",
        str(sum(result.status == "check" for result in trials)),
        f"{np.mean([result.seconds for result in trials]):.1f}",
    ]


def compute_contact_fraction(plant: SimulatedPlant) -> float:
    """Compute the fraction of the siliques of `plant` that are in contact with another."""
    on_silique = plant.organ == 3
    labels = plant.instance[on_silique]
    neighbors = KDTree(plant.cloud.points[on_silique]).query(6)
    in_contact = (
        (labels[neighbors.index] != labels[:, None]) & (neighbors.distance < CONTACT_DISTANCE)
    ).any(axis=1)
    return len(np.unique(labels[in_contact])) / len(np.unique(labels))


def print_published_scores() -> None:
    """Score the published method on plants of the paper's size."""
    rows = []
    for name, count, first_seed in (("development", 8, 0), ("unseen", 32, UNSEEN_SEED)):
        plants = simulate_unseen_plants(count, (100, 140), first_seed)
        trials = [run_trial(plant, method="published") for plant in plants]
        rows.append([f"{count} of 100 to 140, {name} seeds", *format_metrics(trials)])
    print_table("The published silique method", ["Plants, siliques", *HEADER], rows)


def print_point_budgets() -> None:
    """Score the published method with each of `POINT_BUDGETS` as its network's input size."""
    plants, rows = list(simulate_unseen_plants(8, (100, 140), UNSEEN_SEED)), []
    for budget in POINT_BUDGETS:
        trials = [run_trial(plant, method="published", max_points=budget) for plant in plants]
        rows.append([f"{budget:,}", *format_metrics(trials)])
    print_table("Point budgets", ["Points", *HEADER], rows)


def print_one_sided_widths() -> None:
    """Compare the mean silique width of plants that are seen from one side with the true one."""
    errors, measured = [], []
    for seed in range(100, 108):
        simulated = phytomer.simulate_rapeseed(seed, siliques=40, views=1, spacing=0.18)
        plant = phytomer.count_siliques(simulated.cloud.points, units="cm")
        errors.append(plant.traits["silique_width"] / simulated.traits["silique_width"] - 1)
        measured += [bool(row["width"]) for row in plant.organs if row["organ"] == "silique"]
    row = [
        len(errors),
        f"{np.mean(errors):+.1%}",
        f"{np.abs(errors).max():.1%}",
        f"{np.mean(measured):.0%}",
    ]
    header = ["Plants", "Error of `silique_width`", "Largest", "Siliques with a width"]
    print_table("Scans from one side", header, [row])


def main() -> None:
    plants, large = list(simulate_unseen_plants(32)), list(simulate_unseen_plants(4, (1000, 1500)))
    phytomer.count_siliques(plants[0].cloud)
    fused = list(simulate_unseen_plants(12, resolve_collisions=False))
    pressed = list(simulate_unseen_plants(4, **PRESSED))
    datasets = {"100 to 400": plants, "100 to 400, fused": fused}
    datasets |= {"100 to 400, pressed to the branch": pressed, "1,000 to 1,500": large}
    trials = {size: [run_trial(plant) for plant in group] for size, group in datasets.items()}
    rows = [[f"{len(group)} of {size}", *format_metrics(group)] for size, group in trials.items()]
    print_table("Simulated rapeseed", ["Plants, siliques", *HEADER], rows)
    print_calibration([result for group in trials.values() for result in group])
    contact_fraction = np.mean([compute_contact_fraction(plant) for plant in plants])
    print(f"\nSiliques that touch another: {contact_fraction:.0%}")
    print_one_sided_widths()
    print_published_scores()
    print_point_budgets()
    real = (
        [
            path.stem,
            *(phytomer.count_siliques(phytomer.read(path), m).silique_count for m in methods),
        ]
        for methods in [("auto", "published")]
        for path in sorted((DATA_DIRECTORY / "siliques").rglob("*.p*"))
    )
    print_table("Real plants", ["Cloud", "auto", "published"], real)
