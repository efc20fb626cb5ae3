"""Time and memory. The baseline is SciPy's single-threaded 32-NN query of the same cloud.

Set `PHYTOMER_BASELINE` to the `src` directory of a checkout of 0.3.0 to compare the command line.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from scipy.spatial import cKDTree

import phytomer
from benchmarks.common import (
    DATA_DIRECTORY,
    MAIZE_SETS,
    LabelledScan,
    build_environment,
    load_scans,
    print_table,
    run_command,
)
from phytomer.geometry.euclidean import extract_euclidean_clusters
from phytomer.geometry.sampling import downsample_points

SAMPLE_PATH = DATA_DIRECTORY / "published/sample1.ply"
LARGE_POINT_COUNT, TARGET_POINT_COUNT = 1_400_000, 15_000
ROUND_POINT_BUDGET = 500_000  # A cloud is timed in as many rounds as make up this many points.


def main() -> None:
    benchmark_api()
    benchmark_real_scans()
    compare_with_open3d()
    with TemporaryDirectory() as directory:
        benchmark_commands(Path(directory))
        if baseline_directory := os.environ.get("PHYTOMER_BASELINE"):
            compare_command_with_baseline(Path(directory), baseline_directory)


def measure_seconds(job: Callable[[], object], repeats: int = 15, warm: bool = False) -> float:
    """Return the median seconds of `repeats` calls of `job`, after a warm-up call unless `warm`."""
    times = []
    for _ in range(repeats + (not warm)):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return float(np.median(times[-repeats:]))


def measure_alternately(jobs: Sequence[Callable[[], object]], round_count: int) -> np.ndarray:
    """Return the seconds (`round_count`, J) of the J `jobs`, after a warm-up round.

    The jobs alternate, so that a drift in the host's speed affects them equally.
    """
    rounds = [[measure_seconds(job, 1, warm=True) for job in jobs] for _ in range(round_count + 1)]
    return np.array(rounds[1:])


def benchmark_api() -> None:
    clouds = {
        "sample1.ply": phytomer.read(SAMPLE_PATH).points,
        "sample2.ply": phytomer.read(DATA_DIRECTORY / "published/sample2.ply").points,
        "Simulated, 150,000 points": phytomer.simulate_maize(7, points=150_000).cloud.points,
    }
    header = ["Cloud", "Baseline", "Published", "Auto", "Traits", "Thumbnail"]
    print_table(
        "Python, relative to the baseline",
        header,
        ([name, *measure_relative_times(p)] for name, p in clouds.items()),
    )


def measure_relative_times(points: np.ndarray) -> list[str]:
    """Return the baseline time on `points`, then each job's time as a multiple of the baseline."""
    plant = phytomer.segment(points)

    def render_thumbnail() -> None:
        plant.__dict__.pop("view", None)
        plant.picture()

    round_count = max(ROUND_POINT_BUDGET // len(points), 3)
    jobs = (
        lambda: phytomer.segment(points, "published"),
        lambda: phytomer.segment(points),
        lambda: replace(plant).organs,  # A copy has no cached traits.
        render_thumbnail,
    )
    rounds = [
        measure_alternately([lambda: cKDTree(points).query(points, 32), job], round_count)
        for job in jobs
    ]
    times = np.median(rounds, axis=1)
    return [f"{1000 * times[0][0]:.0f} ms", *(f"{job / baseline:.2f}" for baseline, job in times)]


def measure_scan_ratio(scan: LabelledScan) -> float:
    """Return the time of `segment` on `scan` over the baseline, as the median of three pairs."""
    times = measure_alternately(
        [scan.segment, lambda: cKDTree(scan.points).query(scan.points, 32)], 3
    )
    return float(np.median(times[:, 0] / times[:, 1]))


def benchmark_real_scans() -> None:
    point_counts, ratios = np.transpose(
        [(len(scan.points), measure_scan_ratio(scan)) for scan in load_scans(MAIZE_SETS)]
    )
    groups = {
        "Under 4,000": ratios[point_counts < 4000],
        "4,000 to 12,000": ratios[(point_counts >= 4000) & (point_counts < 12_000)],
        "12,000 or more": ratios[point_counts >= 12_000],
        "All": ratios,
    }
    rows = (
        [name, len(values), f"{np.median(values):.2f}", f"{values.max():.1f}", (values > 4).sum()]
        for name, values in groups.items()
    )
    header = ["Points", "Scans", "Median", "Slowest", "Above 4"]
    print_table("Real maize scans, relative to the baseline", header, rows)


def compare_with_open3d() -> None:
    import open3d

    points = phytomer.simulate_maize(7, points=LARGE_POINT_COUNT).cloud.points
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    size = 2.0  # Open3D is given a suitable voxel size; phytomer's time includes the search.
    while len(cloud.voxel_down_sample(size).points) < TARGET_POINT_COUNT:
        size *= 0.93
    open3d_seconds = measure_seconds(
        lambda: cloud.voxel_down_sample(size).farthest_point_down_sample(TARGET_POINT_COUNT), 3
    )
    phytomer_seconds = measure_seconds(
        lambda: downsample_points(points.astype(np.float32), TARGET_POINT_COUNT), 3
    )
    rows = [
        [
            f"{1000 * phytomer_seconds:.0f} ms",
            f"{1000 * open3d_seconds:.0f} ms",
            f"{open3d_seconds / phytomer_seconds:.1f}",
        ]
    ]
    print_table("1.4 million points down to 15,000", ["phytomer", "Open3D", "Ratio"], rows)

    plant = phytomer.simulate_rapeseed(7, siliques=400)
    points, distance = plant.cloud.points[plant.organ == 3], 0.5 * plant.traits["silique_width"]
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cluster_counts = [
        extract_euclidean_clusters(points, distance).max() + 1,
        max(cloud.cluster_dbscan(distance, 1)) + 1,
    ]
    open3d_seconds = measure_seconds(lambda: cloud.cluster_dbscan(distance, 1), 2)
    phytomer_seconds = measure_seconds(lambda: extract_euclidean_clusters(points, distance), 3)
    rows = [
        [
            f"{1000 * phytomer_seconds:.0f} ms",
            f"{1000 * open3d_seconds:.0f} ms",
            f"{open3d_seconds / phytomer_seconds:.1f}",
            *cluster_counts,
        ]
    ]
    header = ["phytomer", "Open3D's DBSCAN", "Ratio", "phytomer clusters", "Open3D clusters"]
    print_table(f"Euclidean clustering of {len(points):,} silique points", header, rows)


def benchmark_commands(directory: Path) -> None:
    def measure_command(
        name: str, *arguments: object, repeats: int = 3, cache_directory: str = ""
    ) -> list[str]:
        runs = []
        for _ in range(repeats):
            shutil.rmtree(directory / "out", ignore_errors=True)
            runs.append(run_command(*arguments, cache_directory=cache_directory))
        elapsed, peak = np.median(runs, axis=0)
        return [name, f"{elapsed:.2f} s", f"{peak:.0f} MB"]

    output_option = "-o", directory / "out"
    rows = [
        measure_command("`--help`", "--help"),
        measure_command(
            "sample1.ply, first run",
            "segment",
            SAMPLE_PATH,
            *output_option,
            repeats=1,
            cache_directory=str(directory / "cache"),
        ),
        measure_command("sample1.ply", "segment", SAMPLE_PATH, *output_option),
    ]
    for count, suffixes in (
        (LARGE_POINT_COUNT, ("ply", "laz", "txt")),
        (10 * LARGE_POINT_COUNT, ("ply",)),
    ):
        simulated = phytomer.simulate_maize(7, points=count, pot=True, colors=True).cloud
        for suffix in suffixes:
            path = directory / f"large.{suffix}"
            phytomer.write(path, phytomer.Cloud(simulated.points.round(4), simulated.colors))
            for method in ("auto", "published") if suffix == "ply" else ("auto",):
                name = f"{count / 1e6:g} million points, {suffix}, {method}"
                rows.append(
                    measure_command(name, "segment", path, *output_option, "--method", method)
                )
    print_table(
        "The command line, from file to cloud, tables and report", ["Input", "Time", "Memory"], rows
    )


def compare_command_with_baseline(
    directory: Path, baseline_directory: str, round_count: int = 25
) -> None:
    """Alternate `segment` between this version and that in `baseline_directory`; print medians."""

    def run_segment(package_directory: str | None) -> None:
        output_directory = mkdtemp(dir=directory)
        command = [sys.executable, "-m", "phytomer", "segment", SAMPLE_PATH, "-o", output_directory]
        environment = build_environment(package_directory)
        subprocess.run(command, env=environment, capture_output=True, check=True)

    jobs = [partial(run_segment, None), partial(run_segment, baseline_directory)]
    seconds, baseline = np.median(measure_alternately(jobs, round_count), axis=0)
    row = [f"{seconds:.2f} s", f"{baseline:.2f} s", f"{seconds / baseline:.2f}"]
    print_table("`segment` on sample1.ply", ["Elapsed", "In 0.3.0", "Ratio"], [row])
