"""The data split and the training schedule of the silique networks."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from phytomer.errors import SettingError
from phytomer.networks.layers import Network
from phytomer.networks.operations import Tensor
from phytomer.networks.weights import Parameters, Weights, build_numpy_network
from phytomer.settings.siliques import SiliqueTrainSettings
from phytomer.siliques.auto.contraction import ContractionNetwork
from phytomer.siliques.auto.skeleton_network import SkeletonNetwork
from phytomer.siliques.model import load_method_weights
from phytomer.siliques.published.dgcnn import DGCNN
from phytomer.training.dataset import Dataset, ExampleFiles, Source, TrainingSample
from phytomer.training.siliques import losses, targets
from phytomer.training.trainer import TrainerConfig, select_device, train_network

HELD_OUT_FRACTION = 0.15  # For validation, and the same fraction for the test.
MAX_VALIDATION_PLANTS = 60
# The contraction network is small, and has converged by then.
MAX_CONTRACTION_PLANTS, MAX_CONTRACTION_STEPS = 600, 2400


class DataSplit(NamedTuple):
    """The sources in each subset. The field names are keys of `scores.json`."""

    training: list[Source]
    validation: list[Source]
    test: list[Source]


def split_plants(paths: list[Path], simulated_count: int) -> DataSplit:
    """Split `paths` and `simulated_count` simulated plants, each 70/15/15 by plant."""
    split = DataSplit([], [], [])
    groups: tuple[Sequence[Source], ...] = (paths, range(simulated_count))
    for group in groups:
        shuffled = [group[i] for i in np.random.default_rng(0).permutation(len(group))]
        held_out_count = max(round(HELD_OUT_FRACTION * len(group)), 1) if len(group) >= 3 else 0
        split.test.extend(shuffled[:held_out_count])
        split.validation.extend(shuffled[held_out_count : 2 * held_out_count])
        split.training.extend(shuffled[2 * held_out_count :])
    if not split.test:
        raise SettingError("training needs at least 3 plants: to train on, to validate and to test")
    return split


@dataclass(frozen=True)
class SiliqueSchedule:
    """The sequence of `train_network` calls in one run of `train`."""

    dataset: Dataset
    split: DataSplit
    settings: SiliqueTrainSettings
    checkpoint_directory: Path

    def train_method(self, method: str) -> Weights:
        """Train or fine-tune the networks of `method`, which is auto or published."""
        settings = self.settings
        model_path = None if settings.start == "shipped" else settings.start
        initial = {} if settings.start == "random" else load_method_weights(method, model_path)
        if method == "published":
            dgcnn = self._train_stage(
                DGCNN,
                "dgcnn",
                lambda sample, rng: targets.build_dgcnn_example(sample, settings.max_points, rng),
                losses.compute_dgcnn_losses,
                self.split,
                initial,
            )
            return {"dgcnn": dgcnn}
        # Only simulated plants have ground-truth axes.
        seeds: list[Source] = [source for source in self.split.training if isinstance(source, int)]
        tubes = initial.get("tubes") or self._train_stage(
            ContractionNetwork,
            "tubes",
            targets.build_contraction_example,
            losses.compute_contraction_losses,
            DataSplit(seeds[:MAX_CONTRACTION_PLANTS], [], []),
            initial,
            min(self._compute_step_count(len(seeds)), MAX_CONTRACTION_STEPS),
        )
        contraction = build_numpy_network(ContractionNetwork, "tubes", tubes)
        pretrained = (
            build_numpy_network(SkeletonNetwork, "skeleton", initial["skeleton"])
            if initial
            else None
        )
        skeleton = self._train_stage(
            SkeletonNetwork,
            "skeleton",
            lambda sample, _: targets.build_skeleton_example(sample, contraction, pretrained),
            losses.compute_skeleton_losses,
            self.split,
            initial,
        )
        return {"tubes": tubes, "skeleton": skeleton}

    def _compute_step_count(self, example_count: int) -> int:
        return math.ceil(self.settings.epochs * example_count / self.settings.batch)

    def _train_stage[NetworkType: Network](
        self,
        network_type: type[NetworkType],
        name: str,
        build_example: Callable[[TrainingSample, np.random.Generator], Any],
        compute_losses: Callable[[NetworkType, Any, np.random.Generator], Tensor],
        split: DataSplit,
        initial_weights: Weights,
        step_count: int | None = None,
    ) -> Parameters:
        """Train the network `name` on `split`, with augmented copies of the training files."""
        settings, device = self.settings, select_device(self.settings.device)
        logging.getLogger("phytomer").info(f"Preparing {len(split.training)} training plants")
        validation_sources = split.validation[:MAX_VALIDATION_PLANTS]
        manifest = {
            source: settings.copies if isinstance(source, Path) else 1 for source in split.training
        } | dict.fromkeys(validation_sources, 1)
        with TemporaryDirectory() as directory:
            stems = self.dataset.write_examples(
                manifest, lambda sample, rng: {name: build_example(sample, rng)}, Path(directory)
            )
            training, validation = (
                ExampleFiles(name, [stem for source in sources for stem in stems[source]])
                for sources in (split.training, validation_sources)
            )
            config = TrainerConfig(
                step_count or self._compute_step_count(len(training)),
                settings.batch,
                use_muon=settings.optimiser == "muon",
                initial_weights=initial_weights.get(name),
                checkpoint_path=self.checkpoint_directory / f"{name}.checkpoint",
                device=device,
            )
            return train_network(network_type, name, compute_losses, training, config, validation)
