"""The training loop of every network: minibatch gradient descent, validation and checkpoints."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from phytomer.errors import SettingError
from phytomer.io.atomic import open_atomic
from phytomer.networks.layers import Network
from phytomer.networks.operations import EDGE_FEATURE_COUNT, Tensor
from phytomer.networks.weights import Parameters
from phytomer.training.batch_ops import (
    ArrayBatch,
    BatchOperations,
    convert_to_tensors,
)
from phytomer.training.torch_ops import Muon, TorchOperations

BATCH_SIZE, WARMUP_STEPS = 4, 30
# Learning rates: of Muon, of Adam for the remaining parameters, and of Adam alone (Qiao et al.).
MUON_RATE, AUXILIARY_ADAM_RATE, ADAM_RATE = 0.012, 0.004, 0.001
# Pretrained weights need a lower learning rate, or the first steps undo them.
FINE_TUNING_FACTOR = 0.35
MAX_CHECKPOINT_COUNT, MIN_CHECKPOINT_INTERVAL = 40, 20


@dataclass(frozen=True)
class TrainerConfig:
    """The options of `train_network`. Training resumes from `checkpoint_path` if it exists.

    `stack_examples(examples)` combines examples into one batch of arrays. With it, the loss
    function receives batches of tensors instead of examples.
    """

    step_count: int
    batch_size: int = BATCH_SIZE
    use_muon: bool = True
    initial_weights: Parameters | None = None
    checkpoint_path: Path | None = None
    device: str = "cpu"
    stack_examples: Callable[[Sequence[Any]], ArrayBatch] | None = None


def train_network[NetworkType: Network](
    network_type: type[NetworkType],
    name: str,
    compute_losses: Callable[[NetworkType, Any, np.random.Generator], Tensor],
    examples: Sequence[Any],
    config: TrainerConfig,
    validation_examples: Sequence[Any] = (),
) -> Parameters:
    """Train the network `name` on one thread, in shuffled epochs over `examples`.

    `compute_losses(network, example, rng)` returns a vector of loss terms. The result is the
    checkpoint with the lowest loss on `validation_examples`, or the last one if there are none.
    """
    torch.set_num_threads(1)
    network, weights = _build_torch_network(network_type, name, config)
    rng, step_count, batch_size = np.random.default_rng(0), config.step_count, config.batch_size

    def compute_group_losses(group: list[Any], rng: np.random.Generator) -> Tensor:
        if not config.stack_examples:
            return compute_losses(network, group[0], rng)
        batch = convert_to_tensors(config.stack_examples(group), config.device)
        return compute_losses(network, batch, rng)

    # A GPU is faster on a whole minibatch; on the CPU, its padding would only add work.
    group_size = batch_size if config.stack_examples and config.device == "cuda" else 1
    compute_group_losses([examples[0]], rng)  # The first forward pass creates the weights.
    for weight in weights.values():
        weight.grad = torch.zeros_like(weight)
    matrices = {
        key: weight
        for key, weight in weights.items()
        if config.use_muon and weight.ndim == 2 and min(weight.shape) >= EDGE_FEATURE_COUNT
    }
    muon = Muon(list(matrices.values()))
    adam = torch.optim.Adam(
        [weight for key, weight in weights.items() if key not in matrices], betas=(0.9, 0.98)
    )
    # The keys of `state` are the checkpoint file format.
    state: dict[str, Any] = {"step": 0, "weights": weights, "best": weights, "lowest": np.inf}
    if config.checkpoint_path and config.checkpoint_path.exists():
        state = torch.load(config.checkpoint_path, config.device, weights_only=True)
        adam.load_state_dict(state["adam"])
        muon.velocity = state["velocity"]
        for key, weight in weights.items():
            weight.data.copy_(state["weights"][key])

    epoch_count = math.ceil(step_count * batch_size / len(examples))
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(epoch_count)])
    history, interval = [], max(step_count // MAX_CHECKPOINT_COUNT, MIN_CHECKPOINT_INTERVAL)
    for step in range(state["step"], step_count):
        rng = np.random.default_rng([0, step])  # Seeded by step, so that resuming is exact.
        torch._foreach_zero_([weight.grad for weight in weights.values()])
        minibatch = [examples[index] for index in order[step * batch_size :][:batch_size]]
        for start in range(0, batch_size, group_size):
            losses = compute_group_losses(minibatch[start : start + group_size], rng)
            (losses.sum() * group_size / batch_size).backward()
            history.append(losses.detach())
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        factor = min((step + 1) / WARMUP_STEPS, 1, (1 - step / step_count) / 0.7)
        factor *= FINE_TUNING_FACTOR if config.initial_weights else 1
        muon.update_weights(MUON_RATE * factor)
        adam.param_groups[0]["lr"] = factor * (AUXILIARY_ADAM_RATE if matrices else ADAM_RATE)
        adam.step()
        if (step + 1) % interval and step + 1 < step_count:
            continue
        with torch.no_grad():
            rng = np.random.default_rng(0)
            validation_loss = sum(
                float(compute_group_losses([example], rng).sum()) / len(validation_examples)
                for example in validation_examples
            )
        if validation_loss <= state["lowest"]:
            state |= {
                "best": {key: weight.detach().clone() for key, weight in weights.items()},
                "lowest": validation_loss,
            }
        state |= {"step": step + 1, "weights": weights}
        if config.checkpoint_path:
            with open_atomic(config.checkpoint_path) as file:
                torch.save(state | {"adam": adam.state_dict(), "velocity": muon.velocity}, file)
        mean_losses = " ".join(f"{loss:.4f}" for loss in torch.stack(history).mean(0).tolist())
        logging.getLogger("phytomer").info(
            f"{name}: step {step + 1} of {step_count}, losses {mean_losses}"
            + (f", validation {validation_loss:.4f}" if validation_examples else "")
        )
        history = []
    return {key: network.ops.to_numpy(weight) for key, weight in state["best"].items()}


def select_device(requested: str) -> str:
    """Return the PyTorch device for the `requested` value of --device."""
    if requested == "cuda" and not torch.cuda.is_available():
        raise SettingError("--device is cuda, but PyTorch finds no CUDA device")
    return "cuda" if requested != "cpu" and torch.cuda.is_available() else "cpu"


def _build_torch_network[NetworkType: Network](
    network_type: type[NetworkType], name: str, config: TrainerConfig
) -> tuple[NetworkType, dict[str, Tensor]]:
    """Return the network on PyTorch, and the dictionary that receives its weights on first use."""
    rng = np.random.default_rng(0)
    weights: dict[str, Tensor] = {}

    def get_weight(key: str, shape: tuple[int, ...]) -> Tensor:
        if key not in weights:
            scale = 0 if len(shape) == 1 else shape[0] ** -0.5 * (0.3 if "residual" in key else 1)
            random_values = rng.normal(0, scale, shape).astype(np.float32)
            values = (config.initial_weights or {}).get(key, random_values)
            weights[key] = torch.tensor(values, requires_grad=True, device=config.device)
        return weights[key]

    operations = BatchOperations if config.stack_examples else TorchOperations
    return network_type(name, get_weight, operations(config.device)), weights
