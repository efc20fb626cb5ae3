"""`train`: train the silique networks, and score them on the test plants."""

import json
from pathlib import Path

import numpy as np

from phytomer.api.count import count_siliques
from phytomer.cloud import Cloud, Organ
from phytomer.errors import CloudError
from phytomer.evaluation.silique_metrics import compute_mean_iou
from phytomer.io.atomic import write_text
from phytomer.io.digests import compute_digest
from phytomer.networks.weights import Weights, save_weights
from phytomer.settings.base import LabelSettings
from phytomer.settings.siliques import SiliqueTrainSettings
from phytomer.siliques.model import NETWORK_NAMES
from phytomer.training.dataset import Source, TrainingSample
from phytomer.training.runs import open_training_run
from phytomer.training.siliques.dataset import build_silique_dataset
from phytomer.training.siliques.pipeline import SiliqueSchedule, split_plants

# More simulated test plants would add time and no information.
MAX_SIMULATED_TEST_PLANTS = 60


def run_silique_training(
    inputs: list[Path], output_directory: Path, settings: SiliqueTrainSettings
) -> dict[str, dict[str, float]]:
    """Write `model.npz` and `scores.json`; return each test plant's mean IoU, by method."""
    dataset = build_silique_dataset(settings.extract(LabelSettings))
    paths = dataset.discover_files(inputs)
    split, model_path = split_plants(paths, settings.simulated), output_directory / "model.npz"
    methods = list(NETWORK_NAMES) if settings.networks == "both" else [settings.networks]
    with open_training_run(
        output_directory, "train", settings, paths, compute_digest(paths)
    ) as checkpoint_directory:
        schedule = SiliqueSchedule(dataset, split, settings, checkpoint_directory)
        weights: Weights = {}
        for method in methods:
            weights |= schedule.train_method(method)
        save_weights(model_path, weights)
        file_count = sum(isinstance(source, Path) for source in split.test)  # Files come first.
        scores = {
            method: {
                _format_source(source): _score_sample(
                    dataset.load_sample(source), method, model_path, settings.max_points
                )
                for source in split.test[: file_count + MAX_SIMULATED_TEST_PLANTS]
            }
            for method in methods
        }
        names = {key: list(map(_format_source, value)) for key, value in split._asdict().items()}
        write_text(
            output_directory / "scores.json",
            json.dumps({"mean_iou": scores, "split": names}, indent=1),
        )
    return scores


def _score_sample(sample: TrainingSample, method: str, model_path: Path, max_points: int) -> float:
    """Return the two-class mean IoU of `method` on `sample`, with the model at `model_path`."""
    points, organ, _ = sample.cloud
    options = {"max_points": max_points} if method == "published" else {}
    try:
        predicted = count_siliques(Cloud(points), method, model=str(model_path), **options).organ
    except CloudError:  # A model that finds no plant finds no silique.
        predicted = np.zeros_like(organ)
    rows = (organ != Organ.NOT_PLANT) | (predicted == Organ.SILIQUE)
    return compute_mean_iou(predicted[rows] == Organ.SILIQUE, organ[rows] == Organ.SILIQUE)


def _format_source(source: Source) -> str:
    return source.as_posix() if isinstance(source, Path) else f"simulated {source}"
