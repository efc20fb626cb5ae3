"""The losses of the contraction network, the skeleton network and DGCNN."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from phytomer.geometry.transforms import compute_norms
from phytomer.networks.operations import Tensor
from phytomer.siliques.auto.contraction import OUTLIER, TUBE, ContractionNetwork
from phytomer.siliques.auto.skeleton_network import (
    LINKED_LEVEL_COUNT,
    SkeletonNetwork,
    build_skeleton_graph,
)
from phytomer.siliques.auto.skeleton_nodes import SkeletonNodes
from phytomer.siliques.published.dgcnn import DGCNN
from phytomer.training.augmentation import scale_and_translate
from phytomer.training.losses import compute_link_losses
from phytomer.training.siliques.targets import ContractionExample, DGCNNExample, SkeletonExample

# Each use of an example crops it to this many voxels or nodes around a random centre.
PATCH_VOXEL_COUNT, PATCH_NODE_COUNT = 2500, 3500


def compute_contraction_losses(
    network: ContractionNetwork, example: ContractionExample, rng: np.random.Generator
) -> Tensor:
    """Return the offset, class and voxel size losses on a random patch of `example`."""
    rows = _sample_patch(example.centroids, example.classes == TUBE, PATCH_VOXEL_COUNT, rng)
    output = network(example.centroids[rows], example.point_counts[rows])
    classes, offsets, to_tensor = (
        example.classes[rows],
        example.offsets[rows],
        network.ops.to_tensor,
    )
    is_inlier, log_scale = (classes != OUTLIER).astype(np.float32), example.log_scale or 0
    # Offsets matter less at a voxel size that inference would correct.
    offset_weights = is_inlier / np.maximum(compute_norms(offsets), 1)
    offset_weights *= 1 if abs(log_scale) < 0.5 else 0.2
    offset_error = ((output.offsets - to_tensor(offsets)).square().sum(1) + 0.02).sqrt()
    scale_weights = is_inlier * (example.log_scale is not None)
    return torch.stack(
        [
            (offset_error * to_tensor(offset_weights.astype(np.float32))).mean(),
            0.3 * cross_entropy(output.class_logits, to_tensor(classes.astype(np.int64))),
            0.15 * ((output.log_scale - log_scale).abs() * to_tensor(scale_weights)).mean(),
        ]
    )


def compute_skeleton_losses(
    network: SkeletonNetwork, example: SkeletonExample, rng: np.random.Generator
) -> Tensor:
    """Return the class, node count and per-level link losses on a jittered patch of `example`."""
    rows = _sample_patch(example.nodes.points, example.silique_labels >= 0, PATCH_NODE_COUNT, rng)
    nodes = SkeletonNodes(*(values[rows] for values in example.nodes))
    jitter = rng.normal(0, rng.uniform(0, 0.1), nodes.points.shape).astype(np.float32)
    graph = build_skeleton_graph(
        nodes._replace(points=nodes.points * np.float32(rng.lognormal(0, 0.05)) + jitter)
    )
    rows, output, to_tensor = rows[graph.node_order], network(graph.levels), network.ops.to_tensor
    labels, targets = example.silique_labels[rows], to_tensor(example.class_fractions[rows])

    # Every silique adds 1 to the count, so the nodes of small ones get larger weights.
    node_counts = np.bincount(labels + 1)[labels + 1].astype(np.float32)
    weights = np.where(labels >= 0, np.sqrt(14 / np.maximum(node_counts, 2)), 1).astype(np.float32)
    log_probabilities = output.class_logits.log_softmax(1)
    if example.has_binary_labels:
        log_probabilities = torch.stack(
            [log_probabilities[:, :-1].logsumexp(1), log_probabilities[:, -1]], 1
        )
        targets = torch.stack([targets[:, :-1].sum(1), targets[:, -1]], 1)
    count_error = (output.log_node_count - to_tensor(np.log(node_counts))).abs()
    levels = graph.levels[:LINKED_LEVEL_COUNT]
    link_losses = compute_link_losses(
        network, levels, output.hidden, labels, weights, rng, _is_collinear
    )
    return torch.stack(
        [
            -((log_probabilities * targets).sum(1) * to_tensor(weights)).mean(),
            0.1 * (count_error * to_tensor(weights * (labels >= 0))).mean(),
            *(1.5 * loss for loss in link_losses),
        ]
    )


def compute_dgcnn_losses(network: DGCNN, example: DGCNNExample, rng: np.random.Generator) -> Tensor:
    """Return the cross-entropy (1,) of Qiao et al., with their augmentation half of the time."""
    points = example.points
    if rng.random() < 0.5:
        points = scale_and_translate(points, rng)
    targets = network.ops.to_tensor(example.is_silique.astype(np.int64))
    return cross_entropy(network(points.astype(np.float32)), targets)[None]


def _is_collinear(edge_features: np.ndarray) -> np.ndarray:
    """Return the mask (E,) of edges with one node near the other's tangent; the rest are easy."""
    return edge_features[:, 4:6].min(axis=1) < 0.8


def _sample_patch(
    points: np.ndarray, is_foreground: np.ndarray, point_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of the `point_count` points around a random, usually foreground, one."""
    if len(points) <= point_count:
        return np.arange(len(points))
    is_uniform = rng.random() < 0.2 or not is_foreground.any()
    center = points[rng.choice(np.flatnonzero(is_foreground | is_uniform))]
    return np.sort(np.argpartition(compute_norms(points - center), point_count)[:point_count])
