"""Batching of shoot examples, and the losses of the two shoot graph networks.

A batch of B examples is one disconnected graph in which node `i` of example `b` is row `i * B + b`.
The nodes of a coarser level therefore remain the first rows of the finer level.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from phytomer.networks.layers import GraphLevel
from phytomer.networks.operations import Tensor
from phytomer.shoots.auto.graph import LEVEL_COUNT
from phytomer.shoots.auto.network import ShootNetwork
from phytomer.training.batch_ops import ArrayBatch, TensorBatch

# The embedding distance at which two nodes are on one leaf with a probability of 0.5.
EMBEDDING_MARGIN = 5.0
EXCLUDED_LOGIT = -1e4


def stack_examples(examples: Sequence[ArrayBatch]) -> ArrayBatch:
    """Stack each array (N, ...) of `examples` to shape (N, B, ...), padding N with zeros."""
    batch = {}
    for key, first in examples[0].items():
        row_count = max(len(example[key]) for example in examples)
        batch[key] = np.zeros((row_count, len(examples), *first.shape[1:]), first.dtype)
        for column, example in enumerate(examples):
            batch[key][: len(example[key]), column] = example[key]
    return batch


def compute_shoot_losses(network: ShootNetwork, batch: TensorBatch) -> Tensor:
    """Return the class, base and arc losses, and for `label` the link, embedding and defect ones.

    Each is a mean over the examples of `batch`, which has the shapes of `stack_examples`.
    """
    batch = {key: x.float() if x.is_floating_point() else x for key, x in batch.items()}
    levels = [
        GraphLevel(
            _convert_to_rows(batch[f"neighbors{depth}"]),
            batch[f"node_features{depth}"].flatten(0, 1),
            batch[f"edge_features{depth}"].flatten(0, 1),
            _convert_to_rows(batch[f"parent_index{depth}"]) if depth else np.empty(0),
        )
        for depth in range(LEVEL_COUNT)
    ]
    is_padding, loss_weights = batch["loss_weights"] == 0, batch["loss_weights"]
    coarsest_points = batch["coarsest_points"]
    output = network.run_batch(
        coarsest_points.swapaxes(0, 1), levels, EXCLUDED_LOGIT * ~batch["is_coarsest_node"].T
    )
    class_logits, base_logits, arc_parameter = (
        x.unflatten(0, is_padding.shape) for x in output[:3]
    )
    log_likelihood = (
        class_logits.log_softmax(2).masked_fill(batch["is_excluded"], EXCLUDED_LOGIT).logsumexp(2)
    )
    base_log_probabilities = base_logits.masked_fill(is_padding, EXCLUDED_LOGIT).log_softmax(0)
    base_target, arc_error = batch["base_target"], arc_parameter.sigmoid() - batch["arc_parameter"]
    losses = [
        -(log_likelihood * loss_weights).sum(),
        (base_target.xlogy(base_target) - base_target * base_log_probabilities).sum()
        * (0.15 if network.name == "locate" else 0.02),
        0.5 * (arc_error.abs() * loss_weights * batch["is_on_known_leaf"]).sum(),
    ]
    if network.name == "label":
        losses += [
            sum(_compute_link_loss(network, output.hidden, batch, d) for d in range(LEVEL_COUNT)),
            _compute_embedding_loss(network, output.hidden, batch),
            _compute_defect_loss(network, output.hidden, batch),
        ]
    return torch.stack(losses) / is_padding.shape[1]


def _convert_to_rows(node_index: Tensor) -> Tensor:
    """Convert `node_index` (N, B, ...) within each example to rows (N * B, ...) of the batch."""
    batch_size = node_index.shape[1]
    columns = torch.arange(batch_size, device=node_index.device)
    columns = columns.reshape(batch_size, *[1] * (node_index.ndim - 2))
    return (node_index.long() * batch_size + columns).flatten(0, 1)


def _sum_cross_entropy(logits: Tensor, targets: Tensor, loss_weights: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets.float(), loss_weights, reduction="sum")


def _compute_link_loss(
    network: ShootNetwork, hidden: Tensor, batch: TensorBatch, depth: int
) -> Tensor:
    """Return the loss of predicting which of the sampled edges at `depth` lie within one leaf."""
    logits = network.score_edges(
        depth,
        hidden[: batch[f"neighbors{depth}"][..., 0].numel()],
        _convert_to_rows(batch[f"link_edges{depth}"]),
        batch[f"link_features{depth}"].flatten(0, 1),
    )
    return _sum_cross_entropy(
        logits, batch[f"link_targets{depth}"].flatten(), batch[f"link_weights{depth}"].flatten()
    )


def _compute_embedding_loss(network: ShootNetwork, hidden: Tensor, batch: TensorBatch) -> Tensor:
    """Return the contrastive loss over all pairs of sampled leaf nodes, weighted by proximity."""
    nodes = batch["embedding_nodes"]
    embeddings = network.compute_embeddings(hidden.index_select(0, _convert_to_rows(nodes)))
    instance, node_weights = batch["embedding_instance"].T, batch["embedding_weights"].T
    weights = node_weights[:, None] * node_weights[..., None]
    weights = weights / (_compute_pairwise_distances(batch["embedding_points"]) + 0.2) ** 2
    return 0.5 * _sum_cross_entropy(
        EMBEDDING_MARGIN - _compute_pairwise_distances(embeddings.unflatten(0, nodes.shape)),
        instance[:, None] == instance[..., None],
        weights / (weights.sum((1, 2), keepdim=True) + 1e-12),
    )


def _compute_defect_loss(network: ShootNetwork, hidden: Tensor, batch: TensorBatch) -> Tensor:
    """Return the loss of predicting which of `DEFECTS` each example has."""
    is_node = batch["loss_weights"] > 0
    logits = network.score_defects(hidden, is_node / is_node.sum(0))
    return 0.15 * _sum_cross_entropy(logits, batch["defects"].T, batch["is_defect_known"].T.float())


def _compute_pairwise_distances(vectors: Tensor) -> Tensor:
    """Return the distances (B, N, N) between the `vectors` (N, B, C) of each example."""
    vectors = vectors.swapaxes(0, 1)
    norms = vectors.square().sum(2, keepdim=True)
    return (norms + norms.mT - 2 * vectors @ vectors.mT).clamp(1e-4).sqrt()
