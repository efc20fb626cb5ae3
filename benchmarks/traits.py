"""Trait errors against simulated ground truth and measured leaves, and trait repeatability."""

import csv
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh
from scipy.optimize import linear_sum_assignment

import phytomer
from benchmarks.common import DATA_DIRECTORY, MAIZE_SETS, LabelledScan, load_scans, print_table
from phytomer.settings.base import CM_PER_UNIT

ANGLE_TRAITS = ("angle", "inclination", "azimuth")
LEAF_TRAITS = (
    "length",
    "width",
    "width_mid",
    "area",
    *ANGLE_TRAITS,
    "insertion_height",
    "internode_length",
)
PLANT_TRAITS = (
    *("height", "width", "leaf_area", "projected_area", "hull_volume", "stem_length"),
    *("stem_diameter", "stem_diameter_major", "stem_diameter_minor"),
)
SIMULATED_SEEDS, NOISE_CM = range(1000, 1040), 0.05
Measurements = tuple[dict, dict[int, dict]]  # Plant traits, and leaf traits by true instance.


def main() -> None:
    rng = np.random.default_rng(2)
    errors = defaultdict(lambda: defaultdict(list))
    for seed in SIMULATED_SEEDS:
        mature = seed % 4 == 0
        simulated = phytomer.simulate_maize(
            seed, ear=mature, tassel=mature, pot=seed % 3 == 0, noise=NOISE_CM
        )
        scan = LabelledScan(
            "simulated", simulated.cloud.points, simulated.instance
        ).rotate_randomly(rng)
        leaves = {row["instance"]: row for row in simulated.organs if row["organ"] == "leaf"}
        add_errors(errors["Error, simulated"], measure_end_to_end(scan), (simulated.traits, leaves))
    for scan in load_scans(MAIZE_SETS):
        full, subsampled, rotated = (
            measure_end_to_end(scan),
            scan.subsample_half(rng),
            scan.rotate_randomly(rng),
        )
        in_mm = measure_end_to_end(replace(rotated, points=10 * rotated.points), "mm")
        add_errors(errors["Other pose and units"], in_mm, full)
        add_errors(errors["Half the points"], measure_end_to_end(subsampled), full)
        add_errors(
            errors["Half the points, true labels"],
            measure_from_labels(subsampled),
            measure_from_labels(scan),
        )
    print_table(
        "Traits: median (and 90th percentile) of the difference",
        ["Trait", *errors],
        (
            [trait, *(format_error_quantiles(column[trait], trait) for column in errors.values())]
            for trait in [f"plant {name}" for name in PLANT_TRAITS]
            + [f"leaf {name}" for name in LEAF_TRAITS]
        ),
    )
    benchmark_leaf_areas()
    with TemporaryDirectory() as directory:
        benchmark_exported_areas(Path(directory) / "plant.glb")


def measure_end_to_end(scan: LabelledScan, units: str = "cm") -> Measurements:
    return match_leaves(scan.segment(units=units), scan)


def measure_from_labels(scan: LabelledScan, units: str = "cm") -> Measurements:
    cloud = phytomer.Cloud(scan.points, fields={"instance": scan.ground_truth})
    return match_leaves(phytomer.measure(cloud, units=units), scan)


def match_leaves(plant: phytomer.Plant, scan: LabelledScan) -> Measurements:
    """Return the traits of `plant`, and its leaf rows keyed by the matching instance of `scan`."""
    rows = {row["instance"]: row for row in plant.organs}
    on_leaf = (scan.ground_truth > 1) & (plant.organ == phytomer.Organ.LEAF)
    overlap = np.zeros((scan.ground_truth.max() + 1, plant.instance.max() + 1))
    np.add.at(overlap, (scan.ground_truth[on_leaf], plant.instance[on_leaf]), 1)
    pairs = zip(*linear_sum_assignment(overlap, maximize=True), strict=True)
    return plant.traits, {
        expected: rows[predicted] for expected, predicted in pairs if overlap[expected, predicted]
    }


def add_errors(errors: dict[str, list], predicted: Measurements, reference: Measurements) -> None:
    """Append each trait's absolute error to `errors`: degrees for angles, otherwise percent."""
    pairs = [("plant", PLANT_TRAITS, predicted[0], reference[0])]
    pairs += [
        ("leaf", LEAF_TRAITS, predicted[1][n], row)
        for n, row in reference[1].items()
        if n in predicted[1]
    ]
    for kind, names, actual, expected in pairs:
        for name in names:
            if actual[name] is not None and expected[name]:
                difference = actual[name] - expected[name]
                error = (
                    (difference + 180) % 360 - 180
                    if name in ANGLE_TRAITS
                    else 100 * difference / expected[name]
                )
                errors[f"{kind} {name}"].append(abs(error))


def format_error_quantiles(errors: list[float], trait: str) -> str:
    unit = "°" if trait.endswith(ANGLE_TRAITS) else "%"
    return f"{np.median(errors):.1f}{unit} ({np.quantile(errors, 0.9):.0f}{unit})" if errors else ""


def benchmark_leaf_areas() -> None:
    """Compare leaf areas with manual measurements. An undetected leaf has an area of 0."""
    with (DATA_DIRECTORY / "maize/phone-leaf-area.csv").open() as file:
        measured = list(csv.DictReader(file))
    true_areas, rows = np.array([float(row["area_cm2"]) for row in measured]), []
    for name, measure in (
        ("End to end", measure_end_to_end),
        ("From the true labels", measure_from_labels),
    ):
        leaves = {
            s.name.rpartition("/")[2]: measure(s, "m")[1] for s in load_scans(["maize/phone"])
        }
        predicted = np.array(
            [leaves[r["plant"]].get(int(r["instance"]), {}).get("area") or 0 for r in measured]
        )
        r2 = 1 - np.square(predicted - true_areas).mean() / true_areas.var()
        rows.append(
            [
                name,
                len(true_areas),
                f"{np.median(np.abs(predicted / true_areas - 1)):.1%}",
                f"{r2:.3f}",
            ]
        )
    print_table(
        "Leaf area in phone scans, against the real leaves",
        ["", "Leaves", "Median error", "R²"],
        rows,
    )


def benchmark_exported_areas(path: Path) -> None:
    """Export each real maize scan to the GLB `path`, and compare its leaves with their `area`."""
    errors = []
    for scan in load_scans(MAIZE_SETS):
        (plant := scan.segment(units="cm")).export(path)
        meshes = trimesh.load_scene(path).geometry
        errors += [
            abs(meshes[f"leaf_{row['instance']}"].area * CM_PER_UNIT["m"] ** 2 / row["area"] - 1)
            for row in plant.organs
            if row["organ"] == "leaf" and row["area"]
        ]
    print_table(
        "Exported leaves", ["Leaves", "Largest error"], [[len(errors), f"{max(errors):.1%}"]]
    )
