"""The training schedule of the shoot networks, with one model per cross-validation fold."""

import logging
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from phytomer.networks.weights import Parameters, Weights, build_numpy_network
from phytomer.settings.shoots import TrainSettings
from phytomer.shoots.auto.model import load_shoot_weights
from phytomer.shoots.auto.network import MergeNetwork, ShootNetwork
from phytomer.training.dataset import ExampleFiles
from phytomer.training.shoots.dataset import ShootDataset, ShootSource
from phytomer.training.shoots.losses import compute_shoot_losses, stack_examples
from phytomer.training.shoots.manifest import ScanRecord
from phytomer.training.shoots.merge_training import build_merge_batch, compute_merge_losses
from phytomer.training.shoots.targets import build_shoot_examples
from phytomer.training.trainer import TrainerConfig, select_device, train_network

SIMULATED_FRACTION = 0.36
# Per step of the `label` network: steps of the `locate` network, and merge examples.
LOCATE_STEP_RATIO, MERGE_EXAMPLE_RATIO = 0.7, 0.55
MERGE_BATCH_SIZE, MERGE_STEPS_PER_EXAMPLE, MIN_MERGE_STEPS = 12, 0.6, 100
# Sampling weights: maize is the main crop, and organ classes alone do not train leaf separation.
MAIZE_SAMPLING_WEIGHT, CLASS_ONLY_SAMPLING_WEIGHT = 2.2, 0.7
# A scan's sampling weight falls with this power of the number of scans of its source and crop.
GROUP_SIZE_EXPONENT = 0.45
# The fraction of the examples without a background that receive the background of another scan.
REAL_SOIL_FRACTION = 0.16


@dataclass(frozen=True)
class ModelTrainer:
    """Trains one model on the examples at `stems`, resuming from `checkpoint_directory`."""

    stems: list[Path]
    settings: TrainSettings
    checkpoint_directory: Path

    def train_graph_network(self, name: str) -> Parameters:
        """Train the network `name`, which is `locate` or `label`."""
        step_ratio = LOCATE_STEP_RATIO if name == "locate" else 1
        config = TrainerConfig(
            max(round(step_ratio * self.settings.step_count), 1),
            self.settings.batch,
            initial_weights=load_initial_weights(self.settings).get(name),
            checkpoint_path=self.checkpoint_directory / f"{name}.pt",
            device=select_device(self.settings.device),
            stack_examples=stack_examples,
        )
        return train_network(
            ShootNetwork,
            name,
            lambda network, batch, _rng: compute_shoot_losses(network, batch),
            ExampleFiles(name, self.stems),
            config,
        )

    def train_merge_network(self, label_weights: Parameters) -> Parameters:
        """Train `join` on the fragments that the `label` network gives with `label_weights`."""
        network = build_numpy_network(ShootNetwork, "label", label_weights)
        examples, rng = ExampleFiles("label", self.stems), np.random.default_rng(0)
        example_count, batches = int(MERGE_EXAMPLE_RATIO * self.settings.step_count) + 1, []
        for index in rng.permutation(len(examples)):
            if (example := examples[index])["is_on_known_leaf"].any():
                batches.append(build_merge_batch(network, example, rng))
            if len(batches) == example_count:
                break
        config = TrainerConfig(
            max(int(MERGE_STEPS_PER_EXAMPLE * len(batches)) + 1, MIN_MERGE_STEPS),
            MERGE_BATCH_SIZE,
            initial_weights=load_initial_weights(self.settings).get("join"),
            checkpoint_path=self.checkpoint_directory / "join.pt",
        )
        return train_network(MergeNetwork, "join", compute_merge_losses, batches, config)


def load_initial_weights(settings: TrainSettings) -> Weights:
    """Return the weights that `settings.start` names; empty for a random start."""
    if settings.start == "random":
        return {}
    return load_shoot_weights(None if settings.start == "shipped" else settings.start)


def train_shoot_models(
    dataset: ShootDataset,
    copy_counts: dict[ShootSource, int],
    held_out_sets: dict[str, list[ScanRecord]],
    settings: TrainSettings,
    checkpoint_directory: Path,
) -> dict[str, Weights]:
    """Train, in parallel, one model for each named set of `held_out_sets`, without its subjects."""
    with TemporaryDirectory() as directory, create_process_pool() as pool:
        stems = dataset.write_examples(copy_counts, build_shoot_examples, Path(directory), pool.map)
        trainers = {
            name: ModelTrainer(select_stems(stems, held_out), settings, checkpoint_directory / name)
            for name, held_out in held_out_sets.items()
        }
        futures = {
            network: {
                name: pool.submit(trainer.train_graph_network, network)
                for name, trainer in trainers.items()
            }
            for network in ("label", "locate")
        }
        futures["join"] = {
            name: pool.submit(trainer.train_merge_network, futures["label"][name].result())
            for name, trainer in trainers.items()
        }
        return {
            name: {network: futures[network][name].result() for network in futures}
            for name in trainers
        }


def select_stems(stems: dict[ShootSource, list[Path]], held_out: list[ScanRecord]) -> list[Path]:
    """Return the examples that contain neither the plant nor the soil of a `held_out` subject."""
    subjects = {record.subject for record in held_out}
    return [
        stem
        for source, source_stems in stems.items()
        if not any(isinstance(part, ScanRecord) and part.subject in subjects for part in source)
        for stem in source_stems
    ]


def sample_copy_counts(
    dataset: ShootDataset, records: list[ScanRecord], settings: TrainSettings
) -> dict[ShootSource, int]:
    """Distribute the examples over `records` and simulated plants, favouring small sources.

    This loads every scan, so a bad one fails before any training.
    """
    group_sizes = Counter((record.source, record.crop) for record in records)
    weights, soil_records = np.empty(len(records)), []
    for index, record in enumerate(records):
        sample = dataset.load_sample(ShootSource(record))
        weights[index] = (
            group_sizes[record.source, record.crop] ** -GROUP_SIZE_EXPONENT
            * (MAIZE_SAMPLING_WEIGHT if record.crop == "maize" else 1)
            * (1 if sample.has_instances else CLASS_ONLY_SAMPLING_WEIGHT)
        )
        if dataset.has_soil(sample):
            soil_records.append(record)
    rng = np.random.default_rng(0)
    simulated_count, *scan_counts = rng.multinomial(
        settings.step_count * settings.batch // settings.epochs + 1,
        [SIMULATED_FRACTION, *(weights / weights.sum() * (1 - SIMULATED_FRACTION))],
    )
    # The first simulated plant has no real soil, which guarantees every fold an example.
    copy_counts = Counter({ShootSource(0): 1})
    plants: list[tuple[ScanRecord | int, int]] = [
        *zip(records, scan_counts, strict=True),
        *((i + 1, 1) for i in range(simulated_count)),
    ]
    for plant, copy_count in plants:
        soil_fraction = REAL_SOIL_FRACTION if soil_records and plant not in soil_records else 0
        for has_real_soil in rng.random(copy_count) < soil_fraction:
            soil = soil_records[rng.integers(len(soil_records))] if has_real_soil else None
            copy_counts[ShootSource(plant, soil)] += 1
    return copy_counts


def create_process_pool() -> ProcessPoolExecutor:
    """Return a pool of single-threaded workers that log at the current level."""
    return ProcessPoolExecutor(
        mp_context=multiprocessing.get_context("spawn"),
        initializer=_initialize_worker,
        initargs=(logging.getLogger("phytomer").getEffectiveLevel(),),
    )


def _initialize_worker(log_level: int) -> None:
    threadpool_limits(1)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("phytomer").setLevel(log_level)
