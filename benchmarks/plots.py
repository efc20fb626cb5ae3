"""Plot segmentation on three reference files, and on plots composed of real or simulated plants."""

import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

import phytomer
from benchmarks.common import DATA_DIRECTORY, load_scans, print_table
from phytomer.evaluation.shoot_metrics import score_shoot
from phytomer.geometry.transforms import build_frame_along_axis
from phytomer.plots.pipeline import split_points
from phytomer.settings.plots import SplitSettings
from phytomer.simulate.plots import PlotLayout, SimulatedPlot, compose_plot
from phytomer.simulate.scan_artifacts import sample_rotation

MAX_PLANT_POINTS = 15_000
# The method was developed on other seeds, but with the same plants.
SEEDS = (4, 5, 6)
TILES_PER_SIDE = 7
NO_GROUND = {"ground_point_count": 0}
SEEDLINGS = PlotLayout(4, 8, 50, 20, slope=0.08, relief=2)
# By name: the key in `PLANT_SOURCES`, and the planting layout in cm.
LAYOUTS = {
    "Young, 50 x 20": ("young", PlotLayout(3, 8, 50, 20)),
    "Young, 75 x 30, 25% slope, gaps": (
        "young",
        PlotLayout(3, 8, 75, 30, missing_fraction=0.2, slope=0.25),
    ),
    "Young, 60 x 25, no ground": ("young", PlotLayout(slope=0.1, **NO_GROUND)),
    "Mature, 60 x 25, uneven ground": ("mature", PlotLayout(relief=5, roughness=1)),
    "Mature, 75 x 18": ("mature", PlotLayout(2, 12, 75, 18)),
    "Mature, one row, no ground": ("mature", PlotLayout(1, 12, **NO_GROUND)),
    "Field LiDAR, 76 x 25": ("lidar", PlotLayout(3, 6, 76, 25)),
    "Tall, multi-view stereo, 70 x 30": ("potted", PlotLayout(3, 6, 70, 30)),
    "Laser seedlings, 50 x 20": ("laser", SEEDLINGS),
    "Laser seedlings, no ground": ("laser", replace(SEEDLINGS, **NO_GROUND)),
    "Phone seedlings, 60 x 25": ("phone", PlotLayout(3, 6)),
    "Tobacco, 40 x 25": ("tobacco", PlotLayout(3, 6, 40, 25, roughness=0.2)),
    "Simulated young, 60 x 25": ("simulated young", PlotLayout(missing_fraction=0.1)),
    "Simulated mature, 75 x 25": ("simulated mature", PlotLayout(3, 8, 75, 25)),
}


def load_upright_plants(
    dataset: str, height: float | None = None, names: str = ""
) -> Iterator[np.ndarray]:
    """Yield the plants of `dataset` with the base at the origin and the stem along z.

    `height` scales them to about that many cm. `names` selects scans by space-separated substrings.
    """
    rng = np.random.default_rng(0)
    for scan in load_scans([dataset]):
        if names and not any(name in scan.name for name in names.split()):
            continue
        points, stem = scan.points[scan.ground_truth > 0], scan.points[scan.ground_truth == 1]
        up = np.array([0.0, 0, 1])
        if dataset in ("maize/laser", "crops/tobacco"):  # These have arbitrary poses.
            up = np.linalg.svd(stem - stem.mean(axis=0), full_matrices=False)[2][0]
            up *= np.sign((points.mean(axis=0) - stem.mean(axis=0)) @ up)
        base = stem[stem @ up <= np.quantile(stem @ up, 0.02)].mean(axis=0)
        points = build_frame_along_axis(points, base, up).to_local(
            points[:MAX_PLANT_POINTS], np.float64
        )
        yield points * (height * rng.uniform(0.8, 1.2) / points[:, 2].max() if height else 1)


def simulate_plants(**options: int) -> Iterator[np.ndarray]:
    for seed in range(12):
        yield phytomer.simulate_maize(seed, points=10_000, noise=0.1, **options).cloud.points


PLANT_SOURCES = {
    "young": lambda: load_upright_plants("maize/stages", names="_31_ _38_"),
    "mature": lambda: load_upright_plants("maize/stages", names="_45_ _52_ _59_"),
    "lidar": lambda: load_upright_plants("maize/lidar", 190),
    "potted": lambda: load_upright_plants("maize/potted", 200, "r2 v13 v9"),
    "laser": lambda: load_upright_plants("maize/laser", 30),
    "phone": lambda: load_upright_plants("maize/phone", 35),
    "tobacco": lambda: load_upright_plants("crops/tobacco", 18, "D08 D12"),
    "simulated young": lambda: simulate_plants(leaves=7),
    "simulated mature": lambda: simulate_plants(ear=True, tassel=True),
}


@cache
def load_plants(kind: str) -> list[np.ndarray]:
    return list(PLANT_SOURCES[kind]())


def build_plot(name: str, seed: int) -> SimulatedPlot:
    """Compose the plot `LAYOUTS[name]`, in a random pose and unit."""
    kind, layout = LAYOUTS[name]
    rng = np.random.default_rng([seed, list(LAYOUTS).index(name)])
    plot = compose_plot(load_plants(kind), layout, rng)
    pose = sample_rotation(rng) * 10 ** rng.uniform(-2, 1)
    return plot._replace(points=plot.points @ pose, bases=plot.bases @ pose)


def benchmark_reference_plots() -> Iterator[list[object]]:
    for name in ("maize-40.txt", "rows-young.ply", "rows-mature.ply"):
        cloud = phytomer.read(DATA_DIRECTORY / "plot" / name)
        ground_truth = cloud.fields.get("scalar_plant")
        pose = sample_rotation(np.random.default_rng(0)) * 10
        predicted = [split_points(p, SplitSettings()) for p in (cloud.points, cloud.points @ pose)]
        scores = [
            "" if ground_truth is None else f"{score_shoot(result.plant, ground_truth).f1:.3f}"
            for result in predicted
        ]
        yield [name, len(predicted[0].bases), scores[0], len(predicted[1].bases), scores[1]]


def benchmark_composed_plots() -> Iterator[list[object]]:
    for name in LAYOUTS:
        plots = [build_plot(name, seed) for seed in SEEDS]
        pairs = [(split_points(plot.points, SplitSettings()), plot) for plot in plots]
        counts = ", ".join(str(len(predicted.bases)) for predicted, _ in pairs)
        rows = sum(predicted.rows.max() == plot.rows.max() for predicted, plot in pairs)
        f1 = np.mean([score_shoot(predicted.plant, plot.plant).f1 for predicted, plot in pairs])
        yield [name, len(plots[0].bases), counts, f"{rows} of {len(SEEDS)}", f"{f1:.3f}"]


def measure_large_plot(kind: str) -> None:
    """Print the metrics for 20 million points. `kind` is `wide` (tiled) or `dense` (overlaid)."""
    import resource

    cloud = phytomer.read(DATA_DIRECTORY / "plot/rows-young.ply")
    points, ground_truth = cloud.points, cloud.fields["scalar_plant"].astype(np.int32)
    split_points(points[::8], SplitSettings())  # Loads the compiled kernels.
    if kind == "wide":
        ground = points[ground_truth == 0] - points[ground_truth == 0].mean(axis=0)
        slope = np.linalg.lstsq(ground[:, :2], ground[:, 2])[0]
        offsets = np.array(list(np.ndindex(TILES_PER_SIDE, TILES_PER_SIDE))) * np.ptp(
            points[:, :2], axis=0
        )
        points = np.vstack([points + np.append(offset, offset @ slope) for offset in offsets])
        ground_truth = np.concatenate(
            [
                ground_truth + ground_truth.max() * i * (ground_truth > 0)
                for i in range(TILES_PER_SIDE**2)
            ]
        )
    else:
        points, ground_truth = (
            np.tile(points, (TILES_PER_SIDE**2, 1)),
            np.tile(ground_truth, TILES_PER_SIDE**2),
        )
        points += 0.2 * np.random.default_rng(0).standard_normal(points.shape, np.float32)
    wall, cpu = time.perf_counter(), time.process_time()
    predicted = split_points(points, SplitSettings())
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    f1 = score_shoot(predicted.plant[::5], ground_truth[::5]).f1
    print(
        kind, ground_truth.max(), len(predicted.bases), f"{f1:.3f} {wall:.0f} {cpu:.0f} {peak:.1f}"
    )


def benchmark_large_plots() -> Iterator[list[str]]:
    for kind in ("wide", "dense"):  # One process each, to measure its peak memory.
        code = f"from benchmarks.plots import measure_large_plot; measure_large_plot({kind!r})"
        yield subprocess.check_output([sys.executable, "-c", code], text=True).split()


def main() -> None:
    header = ["File", "Plants", "F1", "Plants, posed", "F1, posed"]
    print_table("Reference plots", header, benchmark_reference_plots())
    header = ["Plot (cm)", "Plants", "Found", "Row count right", "F1"]
    print_table("Composed plots", header, benchmark_composed_plots())
    header = ["Plot", "Plants", "Found", "F1", "Wall s", "CPU s", "Peak GB"]
    print_table("20 million points", header, benchmark_large_plots())
