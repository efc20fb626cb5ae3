"""Time and memory of each command and function at two input sizes, and of large batches.

Set `PHYTOMER_BASELINE` to the `src` directory of a checkout of 0.3.0 to compare the large inputs.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial import cKDTree

import phytomer
from benchmarks.common import build_environment, print_table, run_command
from benchmarks.speed import measure_seconds
from phytomer.simulate.plots import PlotLayout, compose_plot

DISTINCT_PLANT_COUNT = 50
# The small input loads the kernels.
TIMING_SCRIPT = """
import sys, time, phytomer
function = getattr(phytomer, sys.argv[1])
function(phytomer.read(sys.argv[2])).plants
cloud = phytomer.read(sys.argv[3])
start = time.process_time(), time.perf_counter()
function(cloud).plants
print([time.process_time() - start[0], time.perf_counter() - start[1]])
"""
# Waiting threads must sleep, or their spinning counts as CPU time.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}


def main() -> None:
    with TemporaryDirectory() as directory:
        benchmark_input_sizes(Path(directory))
        benchmark_batches(Path(directory))
        if baseline_directory := os.environ.get("PHYTOMER_BASELINE"):
            compare_with_baseline(Path(directory), baseline_directory)


def simulate_maize(scale: int) -> phytomer.Cloud:
    return phytomer.simulate_maize(901, points=150_000 * scale, pot=True).cloud


def simulate_rapeseed(scale: int) -> phytomer.Cloud:
    """Simulate about 500,000 points; `scale` multiplies the siliques at the same density."""
    area = len(phytomer.simulate_rapeseed(902, siliques=150, spacing=0.5).cloud) * 0.5**2
    spacing = (area / 500_000) ** 0.5
    return phytomer.simulate_rapeseed(902, siliques=150 * scale, spacing=spacing).cloud


def simulate_plot(scale: int) -> phytomer.Cloud:
    plants = [phytomer.simulate_maize(903 + n, leaves=7).cloud.points for n in range(6)]
    layout = PlotLayout(3, 8 * scale, ground_point_count=60_000 * scale)
    return phytomer.Cloud(compose_plot(plants, layout, np.random.default_rng(903)).points)


JOBS: list[tuple[str, Callable[[int], phytomer.Cloud], Callable[[phytomer.Cloud], object]]] = [
    ("segment", simulate_maize, lambda cloud: phytomer.segment(cloud).traits),
    ("measure", simulate_maize, lambda cloud: phytomer.measure(cloud).traits),
    ("evaluate", simulate_maize, lambda cloud: phytomer.evaluate(cloud, cloud)),
    ("count", simulate_rapeseed, lambda cloud: phytomer.count_siliques(cloud).traits),
    (
        "count --method published",
        simulate_rapeseed,
        lambda c: phytomer.count_siliques(c, "published"),
    ),
    ("measure", simulate_rapeseed, lambda cloud: phytomer.measure(cloud).traits),
    ("evaluate", simulate_rapeseed, lambda cloud: phytomer.evaluate(cloud, cloud)),
    ("split", simulate_plot, lambda cloud: phytomer.split_plot(cloud).plants),
]


def measure_export(cloud: phytomer.Cloud, output_directory: Path) -> list[str]:
    """Return the cells for exporting the labelled `cloud`, measured in `output_directory`."""
    plant = phytomer.measure(cloud)
    seconds = measure_seconds(lambda: plant.export(output_directory.with_suffix(".glb")), 1)
    elapsed, peak = run_command("export", output_directory)
    return [f"{seconds:.2f} s", f"{elapsed:.1f} s", f"{peak:.0f} MB"]


def benchmark_input_sizes(directory: Path) -> None:
    rows, path, output_directory = [], directory / "input.ply", directory / "out"
    for simulate in (simulate_maize, simulate_rapeseed, simulate_plot):
        for scale in (1, 10):
            phytomer.write(path, cloud := simulate(scale))
            for command, function in ((c, f) for c, simulator, f in JOBS if simulator is simulate):
                shutil.rmtree(output_directory, ignore_errors=True)
                # The first call loads the compiled kernels, so the small input is run twice.
                python_seconds = measure_seconds(lambda: function(cloud), 1, warm=scale > 1)  # noqa: B023
                target = (path,) if command == "evaluate" else ("-o", output_directory)
                elapsed, peak = run_command(*command.split(), path, *target)
                cells = (
                    f"{len(cloud):,}",
                    f"{python_seconds:.2f} s",
                    f"{elapsed:.1f} s",
                    f"{peak:.0f} MB",
                )
                rows.append([f"`{command}`", simulate.__name__.removeprefix("simulate_"), *cells])
                if command == "measure":
                    cells = measure_export(cloud, output_directory)
                    rows.append(["`export`", *rows[-1][1:3], *cells])
    header = ["Job", "Input", "Points", "Python", "Command", "Its memory"]
    print_table(
        "Typical inputs, and ten times as large", header, sorted(rows, key=lambda row: row[:2])
    )
    other_commands = [
        ("marker", "-o", directory / "marker.pdf"),
        ("demo", "-o", directory / "demo"),
    ]
    other_commands += [
        ("simulate", "maize", "--points", n, "-o", directory / f"{n}.ply")
        for n in (150_000, 1_500_000)
    ]
    other_commands += [
        ("simulate", "rapeseed", "--siliques", n, "-o", directory / f"{n}.ply") for n in (150, 1500)
    ]
    rows = [
        [
            f"`{' '.join(map(str, arguments[:-2]))}`",
            "{:.1f} s, {:.0f} MB".format(*run_command(*arguments)),
        ]
        for arguments in other_commands
    ]
    print_table("The other commands", ["Command", "Time, memory"], rows)


def time_function(name: str, paths: list[Path], package_directory: str | None) -> np.ndarray:
    """Time `phytomer`'s function `name` on the second of `paths`, in a new process.

    Return the CPU and the elapsed seconds. `package_directory` selects the version.
    """
    environment = build_environment(package_directory) | NO_SPINNING
    command = [sys.executable, "-c", TIMING_SCRIPT, name, *paths]
    return np.array(json.loads(subprocess.check_output(command, env=environment)))


def compare_with_baseline(directory: Path, baseline_directory: str, round_count: int = 2) -> None:
    """Alternate between this version and that in `baseline_directory`; print the fastest rounds."""
    rows, paths = [], [directory / "small.ply", directory / "large.ply"]
    jobs = {simulate_rapeseed: ("count_siliques", "measure"), simulate_plot: ("split_plot",)}
    for simulate, names in jobs.items():
        for path, scale in zip(paths, (1, 10), strict=True):
            phytomer.write(path, simulate(scale))
        for name in names:
            rounds = [
                [time_function(name, paths, version) for version in (None, baseline_directory)]
                for _ in range(round_count)
            ]
            seconds, baseline = np.min(rounds, axis=0)
            cells = [f"{value:.1f} s" for value in (seconds[1], baseline[1])]
            rows.append([f"`{name}`", *cells, *(f"{r:.2f}" for r in (seconds / baseline)[::-1])])
    header = ["Function", "Elapsed", "In 0.3.0", "Ratio", "Ratio of CPU time"]
    print_table("The large inputs, against release 0.3.0", header, rows)


def benchmark_batches(directory: Path) -> None:
    clouds = [phytomer.simulate_maize(950 + n).cloud.points for n in range(DISTINCT_PLANT_COUNT)]
    baseline = np.mean(
        [measure_seconds(lambda p=p: cKDTree(p).query(p, 32), 1) for p in clouds[:20]]
    )
    rows = []
    for count in (100, 1000):
        for number in range(count):
            phytomer.write(
                directory / f"{count}/P{number}.ply", clouds[number % DISTINCT_PLANT_COUNT]
            )
        arguments = "segment", directory / str(count), "-o", directory / f"results{count}"
        (elapsed, peak), (rerun_seconds, main_peak) = (
            run_command(*arguments),
            run_command(*arguments),
        )
        cells = f"{elapsed:.0f} s", f"{elapsed / count / baseline:.2f}", f"{rerun_seconds:.1f} s"
        rows.append([count, *cells, f"{peak:.0f} MB", f"{main_peak:.0f} MB"])
    header = ["Plants", "Time", "Baselines per plant", "Run again", "A worker", "The main process"]
    print_table("Directories of 15,000-point plants, from files to the report", header, rows)
