"""Segmentation accuracy of both methods on every dataset, with each scan in a random pose."""

from dataclasses import replace

import numpy as np

import phytomer
from benchmarks.common import (
    CROP_SETS,
    MAIZE_SETS,
    LabelledScan,
    format_count_accuracy,
    format_mean_f1,
    load_scans,
    print_table,
)
from phytomer.geometry.neighbors import KDTree
from phytomer.shoots.auto.organs import CLASS_INDEX
from phytomer.training.shoots.dataset import compute_ground_truth_base

LOW_F1, BASE_TOLERANCE = 0.85, 0.05
MATURE_PLANT_COUNT = 100
CONDITIONS = {
    "auto": "Random pose",
    "original pose": "As scanned",
    "subsampled": "Half the points",
    "noisy": "Noise",
    "no crop": "No `--crop`",
    "published": "Published, random pose",
    "published original pose": "Published, as scanned",
}


def main() -> None:
    rng = np.random.default_rng(1)
    results = [evaluate_scan(scan, rng) for scan in load_scans(MAIZE_SETS + CROP_SETS)]
    groups = {
        name: [result for result in results if result["scan"].startswith(name)]
        for name in (*MAIZE_SETS, "maize", *CROP_SETS)
    }

    def get_column(group: list[dict], key: str) -> list:
        return [result[key] for result in group]

    print_table(
        "Stem and leaves",
        ["Set", "Scans", "F1", "Exact count", "Within one", "Published F1", "Exact count"],
        (
            [
                "**all maize**" if name == "maize" else name,
                len(group),
                format_mean_f1(auto := get_column(group, "auto")),
                format_count_accuracy(auto),
                format_count_accuracy(auto, 1),
                format_mean_f1(published := get_column(group, "published")),
                format_count_accuracy(published),
            ]
            for name, group in groups.items()
        ),
    )
    print_table(
        "Robustness (F1)",
        ["Set", *CONDITIONS.values()],
        (
            [name, *(format_mean_f1(get_column(group, key)) for key in CONDITIONS)]
            for name, group in groups.items()
        ),
    )
    rows = []
    for name, group in (("maize", groups["maize"]), ("all", results)):
        low_f1_flags = [result["flagged"] for result in group if result["auto"].f1 < LOW_F1]
        counts = get_column(group, "base correct"), get_column(group, "flagged"), low_f1_flags
        rows.append([name, *(f"{sum(flags)} of {len(flags)}" for flags in counts)])
    header = ["Scans", "Base within 5%", "Marked `check`", "Under F1 0.85, and marked"]
    print_table("Bases and warnings", header, rows)
    rows = []
    for result in sorted(results, key=lambda result: result["auto"].f1)[:10]:
        score, flagged = result["auto"], "yes" if result["flagged"] else "no"
        rows.append(
            [
                result["scan"],
                format_mean_f1([score]),
                score.true_leaves,
                score.found_leaves,
                flagged,
            ]
        )
    print_table("The worst scans", ["Scan", "F1", "Leaves", "Predicted", "Marked `check`"], rows)
    benchmark_soil()
    benchmark_ears_and_tassels(rng)


def evaluate_scan(scan: LabelledScan, rng: np.random.Generator) -> dict:
    """Score `scan` under each of `CONDITIONS`, and test its predicted base and its status."""
    rotated = scan.rotate_randomly(rng)
    plant, subsampled = rotated.segment(), rotated.subsample_half(rng)
    spacing = np.median(KDTree(np.unique(rotated.points, axis=0)).query(2).distance[:, 1])
    noisy = replace(
        rotated, points=rotated.points + rng.normal(0, spacing / 2, rotated.points.shape)
    )
    base, up = compute_ground_truth_base(rotated.points, scan.ground_truth)
    height = np.ptp(rotated.points[scan.ground_truth > 0] @ up)
    return {
        "scan": scan.name,
        "auto": scan.score(plant),
        "original pose": scan.score(scan.segment()),
        "subsampled": subsampled.score(subsampled.segment()),
        "noisy": scan.score(noisy.segment()),
        "no crop": scan.score(rotated.segment(crop="maize") if "crops" in scan.dataset else plant),
        "published": rotated.score_published(),
        "published original pose": scan.score_published(),
        "base correct": np.linalg.norm(plant.base - base) <= BASE_TOLERANCE * height,
        "flagged": plant.status == "check",
    }


def score_soil_scan(scan: LabelledScan) -> float:
    """Return the F1 of a tomato `scan`, or the mean IoU of stem and leaf of a maize one."""
    try:
        plant = scan.rotate_randomly(np.random.default_rng(0)).segment()
    except phytomer.CloudError:
        return 0.0
    if scan.crop == "tomato":
        return scan.score(plant).f1
    masks = [CLASS_INDEX[organ] == [[1], [2]] for organ in (plant.organ, scan.ground_truth)]
    return np.mean((masks[0] & masks[1]).sum(1) / np.maximum((masks[0] | masks[1]).sum(1), 1))


def benchmark_soil() -> None:
    """Print the scores of the sparse scans with real soil."""
    rows = []
    for name, metric in (("soil/maize", "Mean IoU of stem and leaf"), ("soil/tomato", "F1")):
        scores = list(map(score_soil_scan, load_scans([name])))
        rows.append([name, len(scores), metric, f"{np.mean(scores):.3f}"])
    print_table("Soil and gaps", ["Set", "Scans", "Score", "Value"], rows)


def benchmark_ears_and_tassels(rng: np.random.Generator) -> None:
    """Print how many simulated ears and tassels are detected with an IoU above 0.5."""
    detection_counts = {phytomer.Organ.EAR: 0, phytomer.Organ.TASSEL: 0}
    for seed in range(3000, 3000 + MATURE_PLANT_COUNT):
        simulated = phytomer.simulate_maize(
            seed, ear=True, tassel=True, pot=seed % 2 == 1, noise=0.1
        )
        plant = (
            LabelledScan("simulated", simulated.cloud.points, simulated.instance)
            .rotate_randomly(rng)
            .segment()
        )
        for organ in detection_counts:
            predicted_mask, true_mask = plant.organ == organ, simulated.organ == organ
            detection_counts[organ] += (predicted_mask & true_mask).sum() > (
                predicted_mask | true_mask
            ).sum() / 2
    rows = [
        [organ.name.lower(), f"{count} of {MATURE_PLANT_COUNT}"]
        for organ, count in detection_counts.items()
    ]
    print_table(
        "Ears and tassels of simulated plants", ["Organ", "Detected, with IoU above 0.5"], rows
    )
