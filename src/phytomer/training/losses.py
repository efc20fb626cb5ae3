"""The losses that the shoot and silique networks share."""

from collections.abc import Callable

import numpy as np
from torch.nn.functional import binary_cross_entropy_with_logits

from phytomer.networks.layers import GraphLevel, GraphNetwork, select_level_edges
from phytomer.networks.operations import Tensor

# The expected number of edges scored at each level, and the sampling weight of a hard edge.
LINK_SAMPLE_COUNTS, HARD_EDGE_WEIGHT = (2000, 1500, 1000), 8.0


def compute_binary_loss(logits: Tensor, targets: np.ndarray, loss_weights: np.ndarray) -> Tensor:
    """Return the binary cross-entropy of `logits` and `targets`, summed with `loss_weights`."""
    return binary_cross_entropy_with_logits(
        logits, logits.new_tensor(targets), logits.new_tensor(loss_weights), reduction="sum"
    )


def compute_link_losses(
    network: GraphNetwork,
    levels: list[GraphLevel],
    hidden: Tensor,
    instance: np.ndarray,
    loss_weights: np.ndarray,
    rng: np.random.Generator,
    is_ambiguous: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[Tensor]:
    """Return, for each of three `levels`, the loss of predicting which edges join one instance.

    `hidden` (N, C), `instance` (N,) and `loss_weights` (N,) are per node, and nodes with a negative
    instance are ignored. Edges are importance-sampled in favour of nodes that border another
    instance. `is_ambiguous(edge_features)` restricts that preference to the edges that it selects.
    """
    losses = []
    for depth, (level, sample_count) in enumerate(zip(levels, LINK_SAMPLE_COUNTS, strict=True)):
        edges, edge_features, is_same, weights = sample_links(
            level, sample_count, instance, loss_weights, rng, is_ambiguous
        )
        logits = network.score_edges(depth, hidden[: len(level.neighbors)], edges, edge_features)
        losses.append(compute_binary_loss(logits, is_same, weights))
    return losses


def sample_links(
    level: GraphLevel,
    sample_count: int,
    instance: np.ndarray,
    loss_weights: np.ndarray,
    rng: np.random.Generator,
    is_ambiguous: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sample about `sample_count` edges of `level`, as `compute_link_losses` describes.

    Returns the edges (E, 2), their features, whether each joins one instance, and loss weights.
    """
    edges, edge_features = select_level_edges(level, instance >= 0)
    is_same = instance[edges[:, 0]] == instance[edges[:, 1]]
    is_hard = is_ambiguous(edge_features) if is_ambiguous else np.ones_like(is_same)
    is_hard &= np.isin(edges[:, 0], edges[is_hard & ~is_same, 0])
    sampling_weights = np.where(is_hard, HARD_EDGE_WEIGHT, 1)
    probability = np.minimum(sampling_weights * sample_count / (sampling_weights.sum() + 1), 1)
    rows = np.flatnonzero(rng.random(len(edges)) < probability)
    # Dividing by the sampling probability keeps the predicted probabilities calibrated.
    weights = loss_weights[edges[rows]].mean(axis=1) / probability[rows] / (len(edges) + 100)
    return edges[rows], edge_features[rows], is_same[rows], weights
