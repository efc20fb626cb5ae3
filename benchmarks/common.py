"""Labelled real scans, their held-out cross-validation models, and table formatting."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import phytomer
from phytomer.evaluation.shoot_metrics import ShootScore
from phytomer.settings.shoots import CROPS
from phytomer.simulate.scan_artifacts import sample_rotation

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
FOLD_DIRECTORY = Path(__file__).with_name("folds")
MAIZE_SETS = [f"maize/{name}" for name in ("laser", "stages", "potted", "phone", "lidar")]
CROP_SETS = [f"crops/{name}" for name in ("sorghum", "tobacco", "tomato", "wheat", "cucumber")]

# By dataset and scan name, the cross-validation model whose training set excluded the plant.
HELD_OUT_MODELS = {
    "/".join(name.split("/")[-3:]): str(FOLD_DIRECTORY / model)
    for name, model in json.loads((FOLD_DIRECTORY / "folds.json").read_text()).items()
}
# Runs a command and prints its peak memory. The intermediate process keeps the benchmark's own
# memory out of the measurement.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class LabelledScan:
    """A scan's `points` (N, 3) and its source's instance labels, or else organ classes (N,)."""

    name: str
    points: np.ndarray
    ground_truth: np.ndarray

    @property
    def dataset(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def crop(self) -> str:
        crop = self.dataset.rpartition("/")[2]
        return crop if crop in CROPS else "maize"

    def select_points(self, mask: np.ndarray) -> LabelledScan:
        return replace(self, points=self.points[mask], ground_truth=self.ground_truth[mask])

    def rotate_randomly(self, rng: np.random.Generator) -> LabelledScan:
        """Return the scan under a uniformly random rotation."""
        return replace(self, points=self.points @ sample_rotation(rng))

    def subsample_half(self, rng: np.random.Generator) -> LabelledScan:
        """Return the scan with each point retained with probability 0.5."""
        return self.select_points(rng.random(len(self.points)) < 0.5)

    def segment(self, **options: Any) -> phytomer.Plant:
        """Segment with the default method, using a model that was not trained on this plant."""
        defaults = {"crop": self.crop, "model": HELD_OUT_MODELS.get(self.name)}
        return phytomer.segment(self.points, **defaults | options)

    def score(self, predicted: Any) -> ShootScore:
        """Score the result or the instance labels `predicted` against `ground_truth`."""
        return phytomer.evaluate(predicted, self.ground_truth).scores["plant"]

    def score_published(self, **options: Any) -> ShootScore:
        """Score the published method, after removing any pot as its authors did."""
        plant = self.select_points(self.ground_truth > 0)
        return plant.score(phytomer.segment(plant.points, "published", **options))


def load_scans(datasets: Iterable[str]) -> Iterator[LabelledScan]:
    """Load the labelled scans of `datasets`, which are paths relative to `DATA_DIRECTORY`."""
    for dataset in datasets:
        for path in sorted((DATA_DIRECTORY / dataset).glob("*.ply")):
            cloud = phytomer.read(path)
            ground_truth = cloud.fields.get("scalar_instance", cloud.get_field("organ")).astype(int)
            yield LabelledScan(f"{dataset}/{path.stem}", cloud.points, ground_truth)


def print_table(title: str, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """Print `rows` as a Markdown table under the heading `title`."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def format_mean_f1(scores: Iterable[ShootScore]) -> str:
    return f"{np.mean([score.f1 for score in scores]):.3f}"


def format_count_accuracy(scores: Iterable[ShootScore], tolerance: int = 0) -> str:
    """Format the percentage of `scores` whose leaf count is within `tolerance` of the true one."""
    errors = np.abs([score.found_leaves - score.true_leaves for score in scores])
    return f"{np.mean(errors <= tolerance):.0%}"


def build_environment(package_directory: str | None) -> dict[str, str]:
    """Return a subprocess environment that imports phytomer from `package_directory`, if given."""
    return os.environ | ({"PYTHONPATH": package_directory} if package_directory else {})


def run_command(*arguments: object, cache_directory: str = "") -> tuple[float, float]:
    """Run phytomer with `arguments`. Return the seconds, and the peak MB of its largest process."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache_directory} if cache_directory else {})
    command = [
        sys.executable,
        "-c",
        PEAK_MEMORY_SCRIPT,
        sys.executable,
        "-m",
        "phytomer",
        *map(str, arguments),
    ]
    start = time.perf_counter()
    peak = int(subprocess.check_output(command, env=environment))
    return time.perf_counter() - start, peak / 1024
