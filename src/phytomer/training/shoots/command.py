"""`train-shoots`: train shoot models from labelled files, and cross-validate them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import cast

import numpy as np

from phytomer.api.segment import segment
from phytomer.errors import CloudError
from phytomer.evaluation.compare import evaluate
from phytomer.evaluation.shoot_metrics import ShootScore
from phytomer.io import read
from phytomer.io.atomic import write_text
from phytomer.io.digests import compute_digest
from phytomer.labels import read_labels
from phytomer.networks.weights import save_weights
from phytomer.settings.base import LabelSettings
from phytomer.settings.shoots import TrainSettings
from phytomer.training.runs import open_training_run
from phytomer.training.shoots.dataset import ShootDataset, ShootSource
from phytomer.training.shoots.manifest import (
    ScanRecord,
    discover_scans,
    split_by_source,
    split_by_subject,
)
from phytomer.training.shoots.pipeline import (
    load_initial_weights,
    sample_copy_counts,
    train_shoot_models,
)
from phytomer.training.trainer import select_device


def run_shoot_training(
    inputs: list[Path], output_directory: Path, settings: TrainSettings
) -> dict[str, dict[str, ShootScore]]:
    """Write `model.npz`, and the models and index of each kind of fold that `settings` requests.

    Returns the held-out score of each scan, under the keys `fold` and `source-fold`.
    """
    select_device(settings.device)
    load_initial_weights(settings)
    dataset = ShootDataset(settings.extract(LabelSettings))
    records = discover_scans(inputs, settings.crop)
    copy_counts = sample_copy_counts(dataset, records, settings)
    folds = build_folds(records, settings)
    held_out_sets: dict[str, list[ScanRecord]] = (
        {"model": []} | folds["fold"] | folds["source-fold"]
    )
    paths = [record.path for record in records]
    description = json.dumps([compute_digest(paths), *(record[1:] for record in records)])
    digest = hashlib.sha256(description.encode()).hexdigest()
    scores: dict[str, dict[str, ShootScore]] = {}
    with open_training_run(
        output_directory, "train-shoots", settings, paths, digest
    ) as checkpoint_directory:
        settings_text = json.dumps(asdict(settings), indent=2) + "\n"
        write_text(output_directory / "settings.json", settings_text)
        models = train_shoot_models(
            dataset, copy_counts, held_out_sets, settings, checkpoint_directory
        )
        for name, weights in models.items():
            save_weights(output_directory / f"{name}.npz", weights)
        for kind, named_folds in folds.items():
            index = {}
            for name, held_out in named_folds.items():
                for record in held_out:
                    scan_name = record.path.with_suffix("").as_posix()
                    index[scan_name] = f"{name}.npz"
                    if dataset.load_sample(ShootSource(record)).has_instances:
                        score = _score_scan(record, output_directory / index[scan_name], settings)
                        scores.setdefault(kind, {})[scan_name] = score
            if index:
                write_text(output_directory / f"{kind}s.json", json.dumps(index, indent=2) + "\n")
    return scores


def build_folds(
    records: list[ScanRecord], settings: TrainSettings
) -> dict[str, dict[str, list[ScanRecord]]]:
    """Return the held-out `records` of each model by its name, for both kinds of fold."""
    splits = {
        "fold": split_by_subject(records, settings.folds),
        "source-fold": split_by_source(records, settings.source_folds),
    }
    return {
        kind: {f"{kind}-{number}": held_out for number, held_out in enumerate(split, 1)}
        for kind, split in splits.items()
    }


def _score_scan(record: ScanRecord, model_path: Path, settings: TrainSettings) -> ShootScore:
    """Segment the labelled scan of `record` with the model at `model_path`, and score it."""
    cloud = read(record.path)
    organ, instance = read_labels(cloud, settings)
    try:
        predicted = segment(cloud, crop=record.crop, model=str(model_path)).labelled
    except CloudError:  # A model that finds no plant scores 0.
        predicted = cloud.with_labels(instance=np.zeros_like(instance))
    ground_truth = cloud.with_labels(organ=organ, instance=instance)
    return cast(ShootScore, evaluate(predicted, ground_truth).scores["plant"])
