"""Accuracy on each maize source, by a model trained without it, and after fine-tuning."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import (
    DATA_DIRECTORY,
    FOLD_DIRECTORY,
    LabelledScan,
    format_count_accuracy,
    format_mean_f1,
    load_scans,
    print_table,
)
from phytomer.evaluation.shoot_metrics import ShootScore
from phytomer.settings.shoots import TrainSettings
from phytomer.training.shoots.command import run_shoot_training

# By set, the manifest's source. `without-SOURCE.npz` was trained on all the other sources.
SOURCES = {
    "maize/laser": "seg4maize",
    "maize/stages": "3DCanopyModel",
    "maize/potted": "Label3DMaize",
    "maize/phone": "3D_Corn_Phenotype",
    "maize/lidar": "ProceduralMaize3D",
}
MODEL_PATHS = {name: FOLD_DIRECTORY / f"without-{source}.npz" for name, source in SOURCES.items()}
# Fine-tuning uses the ten scans of the first plant of each genotype, and is scored on the second's.
FINE_TUNING_SET, TRAINING_SUFFIX = "maize/stages", "_1"


def score_scans(scans: list[LabelledScan], model_path: Path) -> list[tuple[ShootScore, bool]]:
    """Return the score of each of `scans`, in a random pose, and whether its status is `ok`."""
    rng = np.random.default_rng(0)
    plants = (scan.rotate_randomly(rng).segment(model=model_path) for scan in scans)
    return [
        (scan.score(plant), plant.status == "ok") for scan, plant in zip(scans, plants, strict=True)
    ]


def format_row(label: str, results: list[tuple[ShootScore, bool]]) -> list[object]:
    scores, ok_flags = (
        [score for score, _ in results],
        [s.is_right for s, is_ok in results if is_ok],
    )
    accuracy = format_mean_f1(scores), format_count_accuracy(scores)
    return [label, len(scores), *accuracy, len(ok_flags), sum(ok_flags)]


def main() -> None:
    header = ["Set", "Scans", "F1", "Exact count", "`ok`", "Of those, right"]
    results = {name: score_scans([*load_scans([name])], path) for name, path in MODEL_PATHS.items()}
    results["**all**"] = [result for values in results.values() for result in values]
    print_table("Unseen sources", header, (format_row(*item) for item in results.items()))

    scans, model_path = list(load_scans([FINE_TUNING_SET])), MODEL_PATHS[FINE_TUNING_SET]
    paths = [DATA_DIRECTORY / f"{s.name}.ply" for s in scans if s.name.endswith(TRAINING_SUFFIX)]
    test_scans = [scan for scan in scans if not scan.name.endswith(TRAINING_SUFFIX)]
    with TemporaryDirectory() as directory:
        start = time.perf_counter()
        settings = TrainSettings(start=str(model_path), crop="maize")
        run_shoot_training(paths, Path(directory), settings)
        seconds = time.perf_counter() - start
        rows = [
            format_row(label, score_scans(test_scans, path))
            for label, path in (("Before", model_path), ("After", Path(directory, "model.npz")))
        ]
    print_table(f"Fine-tuning on {len(paths)} scans, in {seconds:.0f} s", header, rows)
