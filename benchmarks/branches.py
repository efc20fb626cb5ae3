"""The tree of axes: simulated rapeseed, real soybean stems, and real Arabidopsis phyllotaxis."""

import csv
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import phytomer
from benchmarks.common import DATA_DIRECTORY, print_table
from benchmarks.siliques import scale_to_real_width
from phytomer.evaluation.branch_metrics import summarize_branch_scores
from phytomer.settings.siliques import RapeseedSettings
from phytomer.simulate.morphology import sample_morphology
from phytomer.simulate.rapeseed_scans import build_rapeseed_from_settings
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.simulate.scans import SimulatedPlant, scan_rapeseed

NOISE_CM, ORBIT_RADIUS_MM = 0.03, 300
# The method was developed on seeds below 400.
TEST_SEEDS = range(400, 460)
# In the alignment, skipping an interval costs as much as this error in mm or this in degrees.
SKIP_MM, SKIP_DEGREES = 4, 30


def simulate_branched_plants(seeds: range) -> Iterator[SimulatedPlant]:
    """Simulate plants with second-order branches, seen from 3 to 8 sides, in any pose."""
    for seed in seeds:
        rng = np.random.default_rng([2028, seed])
        morphology = scale_to_real_width(sample_morphology(rng), rng)
        branch_count, secondary_count = int(rng.integers(4, 10)), int(rng.integers(1, 9))
        settings = RapeseedSettings(
            siliques=int((1 + branch_count + secondary_count / 2) * rng.uniform(16, 30)),
            branches=branch_count,
            secondary_branches=secondary_count,
            spacing=rng.uniform(0.07, 0.1) / morphology.width,
            noise=NOISE_CM / morphology.width,
            views=int(rng.integers(3, 9)),
            lost_pedicels=0.3 * (seed % 4 == 0),
        )
        plant = scan_rapeseed(
            build_rapeseed_from_settings(settings, rng, morphology), settings, rng
        )
        plant.cloud.points = plant.cloud.points @ sample_rotation(rng)
        yield plant


def print_simulated_scores() -> None:
    """Score `count_siliques` on the simulated branched plants of `TEST_SEEDS`."""
    scores, is_flagged = [], []
    for simulated in simulate_branched_plants(TEST_SEEDS):
        plant = phytomer.count_siliques(simulated.cloud.points, units="cm")
        scores.append(phytomer.evaluate(plant, simulated).scores["plant"].branches)
        is_flagged.append(plant.status == "check")
    summary = summarize_branch_scores(scores)
    is_right = np.array([summarize_branch_scores([score]).counts_right == 1 for score in scores])
    row = [str(len(TEST_SEEDS)), f"{summary.counts_right:.0%}", f"{summary.angle_error:.1f}°"]
    row += [f"{summary.length_error:.1%}", f"{summary.silique_error:.2f}"]
    row += [f"{(mask & is_flagged).sum()} of {mask.sum()}" for mask in (~is_right, is_right)]
    header = ["Plants", "Axes of each order right", "Angle", "Length", "Siliques of an axis"]
    header += ["Wrong and `check`", "Right and `check`"]
    print_table("Simulated branched rapeseed", header, [row])


def score_soybeans(paths: list[Path]) -> tuple[float, float, float, float]:
    """Return the F-score, the fraction of right counts, and the angles' r and median error."""
    manual_angles = defaultdict(list)
    with (DATA_DIRECTORY / "branches/soybean-angles.csv").open() as file:
        for row in csv.DictReader(file):
            manual_angles[row["plant"]].append(float(row["angle_deg"]))
    counts, pairs, rng = [], [], np.random.default_rng(0)
    for path in paths:
        cloud = phytomer.read(path)
        cloud.points = cloud.points @ sample_rotation(rng)
        branches = phytomer.measure(cloud, organs="siliques").branches
        first_order = [row for row in branches if row["order"] == 1]
        first_order.sort(key=lambda row: -row["insertion_height"])
        counts.append((len(first_order), len(expected := manual_angles[path.stem])))
        if len(first_order) == len(expected):
            pairs += zip([row["angle"] for row in first_order], expected, strict=True)
    return (
        2 * np.min(counts, axis=1).sum() / np.sum(counts),
        np.mean(np.diff(counts) == 0),
        np.corrcoef(np.transpose(pairs))[0, 1],
        np.median(np.abs(np.diff(pairs))),
    )


def print_soybean_scores() -> None:
    """Score the real soybean stems: all, and every third, which was the last to be looked at."""
    paths = sorted((DATA_DIRECTORY / "branches/soybean").iterdir())
    rows = []
    for name, subset in (("all", paths), ("every third", paths[::3])):
        f_score, right, correlation, error = score_soybeans(sorted(subset))
        cells = f"{f_score:.3f}", f"{right:.0%}", f"{correlation:.3f}", f"{error:.1f}°"
        rows.append([f"{len(subset)}, {name}", *cells])
    print_table(
        "Real soybean stems", ["Plants", "F-score", "Count right", "Angle r", "Angle"], rows
    )


def align_intervals(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Align two sequences of (mm, degrees) by Needleman-Wunsch; return the matches' errors."""
    errors = np.abs(predicted[:, None] - expected)
    errors[..., 1] = np.minimum(errors[..., 1], 360 - errors[..., 1])
    match_costs = errors @ [1 / SKIP_MM, 1 / SKIP_DEGREES]
    best: dict[tuple[int, int], tuple[float, list[tuple[int, int]]]] = {}
    for i, j in np.ndindex(len(predicted) + 1, len(expected) + 1):
        options = [
            (best[cell][0] + 1, best[cell][1]) for cell in ((i - 1, j), (i, j - 1)) if cell in best
        ]
        if i and j:
            cost, matches = best[i - 1, j - 1]
            options.append((cost + match_costs[i - 1, j - 1], [*matches, (i - 1, j - 1)]))
        best[i, j] = min(options, default=(0, []))
    return np.array([errors[cell] for cell in best[len(predicted), len(expected)][1]])


def score_phyllotaxis(points_mm: np.ndarray) -> list[str]:
    """Compare the main stem's intervals in `points_mm` (N, 3) with the manual ones."""
    table = DATA_DIRECTORY / "photos/arabidopsis-30/intervals.csv"
    expected = np.loadtxt(table, delimiter=",", skiprows=1)
    predicted = [
        (10 * row["internode_length"], row["divergence_angle"])
        for row in phytomer.count_siliques(points_mm, units="mm").organs
        if row["branch"] == 1 and row["internode_length"] is not None
    ]
    errors = align_intervals(np.array(predicted), expected)
    internode, angle = np.median(errors, axis=0)
    return [f"{len(errors)} of {len(expected)}", f"{internode:.1f} mm", f"{angle:.1f}°"]


def read_scaled_reconstruction(output: Path) -> np.ndarray:
    """Return the points in mm of the `reconstruct` directory `output`, scaled by the orbit."""
    import pycolmap

    images = pycolmap.Reconstruction(output / "cameras/images").images.values()
    centers = np.array([image.projection_center() for image in images])
    radius = np.linalg.norm(centers - centers.mean(axis=0), axis=1).mean()
    return phytomer.read(output / "clouds/images.ply").points * ORBIT_RADIUS_MM / radius


def main() -> None:
    print_simulated_scores()
    print_soybean_scores()
    photos = DATA_DIRECTORY / "photos/arabidopsis-30/images"
    with TemporaryDirectory() as output:
        command = [sys.executable, "-m", "phytomer", "reconstruct", str(photos), "-o", output]
        subprocess.run(command, check=True, capture_output=True)
        row = score_phyllotaxis(read_scaled_reconstruction(Path(output)))
    print_table("Real Arabidopsis photos", ["Intervals matched", "Internode", "Divergence"], [row])
