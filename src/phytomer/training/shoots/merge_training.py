"""Targets and losses of `MergeNetwork`, on the fragments that a trained `label` network gives."""

from typing import NamedTuple

import numpy as np
import torch

from phytomer.cloud import FIRST_ORGAN, Organ
from phytomer.geometry.clusters import label_connected_components
from phytomer.networks.operations import Tensor
from phytomer.shoots.auto.fragment_merging import select_merges
from phytomer.shoots.auto.fragments import Fragments, MergeCandidates, build_fragments, score_links
from phytomer.shoots.auto.network import CLASSES, MergeNetwork, ShootNetwork
from phytomer.training.batch_ops import ArrayBatch
from phytomer.training.losses import compute_binary_loss
from phytomer.training.shoots.targets import extract_levels

# Fragments with fewer nodes get smaller loss weights.
FULL_WEIGHT_NODE_COUNT = 20


class MergeBatch(NamedTuple):
    """Merge `candidates`, with the targets of the E pairs and F fragments, and the F sizes."""

    candidates: MergeCandidates
    is_same_leaf: np.ndarray
    is_main_fragment: np.ndarray
    node_counts: np.ndarray


def build_merge_batch(
    network: ShootNetwork, example: ArrayBatch, rng: np.random.Generator
) -> MergeBatch:
    """Merge the fragments of `example` by ground truth, in random order; batch every iteration."""
    points, levels = example["points"], extract_levels(example)
    output = network(points, levels)
    is_leaf = output.class_logits.argmax(axis=1) == CLASSES.index(Organ.LEAF)
    is_leaf[0] |= not is_leaf.any()  # An untrained network must still give one fragment.
    links = score_links(network, levels, output.hidden, is_leaf)
    fragments, batches = build_fragments(network, points, output, is_leaf, links), []
    while True:
        batches.append(batch := _label_candidates(fragments, example["instance"]))
        scores = batch.is_same_leaf * rng.uniform(0.6, 1.2, len(batch.is_same_leaf))
        edges = batch.candidates.edges
        if not len(edges := edges[select_merges(edges, scores, batch.node_counts)]):
            return _concatenate_batches(batches)
        fragments = fragments.merge_by_label(
            label_connected_components(len(batch.node_counts), edges)
        )


def compute_merge_losses(
    network: MergeNetwork, batch: MergeBatch, _rng: np.random.Generator
) -> Tensor:
    """Return the binary cross-entropies of the pair and fragment predictions for `batch`."""
    merge_logits, leaf_logits = network(*batch.candidates)
    weights = np.sqrt(np.minimum(batch.node_counts / FULL_WEIGHT_NODE_COUNT, 1))
    pair_weights = weights[batch.candidates.edges].min(axis=1)
    return torch.stack(
        [
            compute_binary_loss(merge_logits, batch.is_same_leaf, pair_weights / 100),
            compute_binary_loss(leaf_logits, batch.is_main_fragment, np.sqrt(weights) / 100),
        ]
    )


def _label_candidates(fragments: Fragments, instance: np.ndarray) -> MergeBatch:
    """Derive the targets of `fragments` from the ground-truth `instance` (N,) of their nodes."""
    candidates, node_mask = fragments.build_candidates(), fragments.node_labels >= 0
    overlaps = np.zeros((len(fragments.node_counts), instance.max() + 1))
    np.add.at(overlaps, (fragments.node_labels[node_mask], instance[node_mask]), 1)
    majority, overlap = overlaps.argmax(axis=1), overlaps.max(axis=1)
    is_leaf, (a, b) = majority >= FIRST_ORGAN, candidates.edges.T
    largest_fragment = (overlap[:, None] * (majority[:, None] == majority)).argmax(axis=0)
    return MergeBatch(
        candidates,
        is_leaf[a] & (majority[a] == majority[b]),
        is_leaf & (largest_fragment == np.arange(len(majority))),
        fragments.node_counts,
    )


def _concatenate_batches(batches: list[MergeBatch]) -> MergeBatch:
    offsets = np.cumsum([0, *(len(batch.node_counts) for batch in batches[:-1])])
    candidates = [
        batch.candidates._replace(edges=batch.candidates.edges + offset)
        for batch, offset in zip(batches, offsets, strict=True)
    ]
    return MergeBatch(
        MergeCandidates(*map(np.concatenate, zip(*candidates, strict=True))),
        *map(np.concatenate, zip(*(batch[1:] for batch in batches), strict=True)),
    )
