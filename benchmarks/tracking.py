"""Long-term tracking accuracy, elongation rates, and the time and memory that tracking adds."""

import resource
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import phytomer
from benchmarks.common import DATA_DIRECTORY, print_table, run_command
from benchmarks.series import (
    CROP_SERIES,
    Subject,
    load_subjects,
    read_series,
    select_simulated_crop,
    simulate_subjects,
)
from phytomer.cloud import STEM
from phytomer.evaluation.tracking_metrics import score_tracks
from phytomer.settings.shoots import GrowthSettings
from phytomer.simulate.growth import sample_growing_shoot, simulate_series
from phytomer.tracking.growth import RATE_COLUMNS
from phytomer.tracking.series import SeriesResult

# The matcher was trained on the seeds below 100.
TEST_SEEDS = range(100, 112)
TIMING_ROUND_COUNT = 3
LENGTH_FITS = ("`length`, until 95% of its maximum", "`length`, on all dates")


def score_subject(subject: Subject, result: SeriesResult) -> list[bool]:
    """Return `score_tracks` of `subject`'s tracks in `result`."""
    dates = []
    for matches, scan in zip(subject.matches, result.scans, strict=True):
        track_ids = {instance: track_id for instance, track_id, _ in scan.leaves}
        dates.append({leaf: track_ids.get(instance) for leaf, instance in matches.items()})
    return score_tracks(dates)


def fit_leaf_lengths(subject: Subject, result: SeriesResult) -> list[float]:
    """Return the `LENGTH_FITS` of leaf 3: ordinary least-squares slopes, as a user would fit."""
    days, lengths = np.transpose(
        [
            (scan.day, row["length"])
            for scan, tracked in zip(subject.scans, result.scans, strict=True)
            for row in scan.organs
            if tracked.get_leaf_columns().get(row["instance"], {}).get("track_id") == 3
        ]
    )
    counts = np.argmax(lengths >= 0.95 * lengths.max()) + 1, len(days)
    return [np.polyfit(days[:count], lengths[:count], 1)[0] for count in counts]


def print_accuracy(subjects: list[Subject]) -> None:
    outcomes, sparse_outcomes, found, flagged, rates = (defaultdict(list) for _ in range(5))
    for subject in subjects:
        result, key = subject.track_leaves(), (subject.dataset, subject.is_segmented)
        outcomes[key] += score_subject(subject, result)
        if not subject.is_segmented:
            sparse = subject.select_alternate_dates()
            sparse_outcomes[subject.dataset] += score_subject(sparse, sparse.track_leaves())
        found[key] += [n is not None for matches in subject.matches[1:] for n in matches.values()]
        flagged[key] += [bool(scan.warnings) for scan in result.scans]
        if subject.dataset == "maize-voxels":
            agreements = [
                scan.get_leaf_columns().get(instance, {}).get("track_id") == leaf - STEM
                for matches, scan in zip(subject.matches, result.scans, strict=True)
                for leaf, instance in matches.items()
                if instance
            ]
            print(f"\nmaize-voxels: {sum(agreements)} of {len(agreements)} leaves found agree")
        if subject.dataset == "sorghum":
            treatment = subject.name.split("_")[1]
            rates[treatment, subject.is_segmented].append(
                [*(result.leaves[2][c] for c in RATE_COLUMNS), *fit_leaf_lengths(subject, result)]
            )

    def format_mean(values: list[bool]) -> str:
        return f"{np.mean(values):.3f}" if values else ""

    header = ["Series", "Leaves", "True labels", "End to end", "Leaves found", "Scans flagged"]
    print_table(
        "Long-term tracking accuracy",
        [*header, "True labels, every second date"],
        (
            [
                dataset,
                len(outcomes[dataset, True]),
                *(format_mean(outcomes[dataset, is_segmented]) for is_segmented in (False, True)),
                format_mean(found[dataset, True]),
                ", ".join(f"{np.mean(flagged[key]):.0%}" for key in flagged if key[0] == dataset),
                format_mean(sparse_outcomes[dataset]),
            ]
            for dataset in dict.fromkeys(subject.dataset for subject in subjects)
        ),
    )
    means = {key: np.mean(values, axis=0) for key, values in rates.items()}
    print_table(
        "Sorghum's leaf 3, in cm per day: true labels, end to end",
        ["Treatment", *(f"`{column}`" for column in RATE_COLUMNS), *LENGTH_FITS],
        (
            [name]
            + [
                f"{expected:.2f}, {predicted:.2f} ({predicted / expected - 1:+.1%})"
                for expected, predicted in zip(means[name, False], means[name, True], strict=True)
            ]
            for name in dict.fromkeys(name for name, _ in means)
        ),
    )


def print_rate_bias(subjects: list[Subject]) -> None:
    """Compare `elongation_rate` of the simulated, segmented `subjects` with the true mean rate."""
    errors = defaultdict(list)
    for subject in subjects:
        seed, interval = int(subject.name.removeprefix("seed-")), subject.scans[1].day
        shoot = sample_growing_shoot(np.random.default_rng(seed), select_simulated_crop(seed))
        for row, leaf in zip(subject.track_leaves().leaves, shoot.leaves, strict=False):
            expected = leaf.final_length / (leaf.expansion_day - leaf.appearance_day)
            if row["elongation_rate"]:
                errors[interval].append(row["elongation_rate"] / expected - 1)
    print_table(
        "Error of `elongation_rate` on simulated plants",
        ["Days between scans", "Leaves", "Median"],
        ([days, len(values), f"{np.median(values):+.0%}"] for days, values in errors.items()),
    )


def measure_cpu_seconds(*arguments: object) -> float:
    """Run phytomer with `arguments`, and return the CPU time of all its processes."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run_command(*arguments)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def print_costs(directory: Path) -> None:
    rows, scans = [], DATA_DIRECTORY / "series/sorghum"
    for command in ("segment", "measure"):
        run_command(command, next(scans.iterdir()), "-o", directory / f"{command}-warm-up")
        rounds = [
            [
                measure_cpu_seconds(
                    command, scans, "-o", directory / f"{command}-{index}-{name}", *options
                )
                for name, options in (("plain", ()), ("dated", ("--pattern", "{id}_D{day}")))
            ]
            for index in range(TIMING_ROUND_COUNT)
        ]
        seconds = np.min(rounds, axis=0)
        rows.append(
            [command, *(f"{s:.1f}" for s in seconds), f"{seconds[1] / seconds[0] - 1:+.0%}"]
        )
    print_table("CPU seconds for the 54 sorghum scans", ["", "Without dates", "Tracked", ""], rows)

    series, rows = simulate_series(GrowthSettings(dates=20, interval=1, points=1500)), []
    for subject_count in (10, 100):
        for subject in range(subject_count):
            for day, plant in series.items():
                cloud = phytomer.Cloud(plant.cloud.points + subject, fields=plant.cloud.fields)
                phytomer.write(directory / f"scans/{subject}_D{day}.ply", cloud)
        options = ("-o", directory / "many", "--pattern", "{id}_D{day}", "--jobs", 1)
        _, megabytes = run_command("measure", directory / "scans", *options)
        shutil.rmtree(directory / "many/.work/series")
        _, tracking_megabytes = run_command("measure", directory / "scans", *options)
        rerun_seconds = measure_cpu_seconds("measure", directory / "scans", *options)
        rows.append(
            [subject_count, f"{megabytes:.0f}", f"{tracking_megabytes:.0f}", f"{rerun_seconds:.1f}"]
        )
    print_table(
        "Subjects on 20 dates",
        ["Subjects", "Peak MB", "Tracking alone, peak MB", "Cached rerun, CPU seconds"],
        rows,
    )


def main() -> None:
    voxels = [Subject("maize-voxels", *series, True) for series in read_series("maize-voxels")]
    simulated = list(simulate_subjects(TEST_SEEDS))
    print_accuracy([*load_subjects(CROP_SERIES), *voxels, *simulated])
    print_rate_bias([subject for subject in simulated if subject.is_segmented])
    with tempfile.TemporaryDirectory() as directory:
        print_costs(Path(directory))
