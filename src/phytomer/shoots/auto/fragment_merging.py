"""Agglomerative merging of leaf fragments into leaves, scored by `MergeNetwork`."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import find_best_edges, group_indices, label_connected_components
from phytomer.networks.layers import apply_sigmoid
from phytomer.shoots.auto.fragments import Fragments
from phytomer.shoots.auto.network import MergeNetwork

# Above this probability the smaller fragment merges with its best candidate, mutual or not.
ONE_SIDED_MERGE_PROBABILITY = 0.9
# Unseen plants break into more fragments than training plants, so these are added to the merge
# logits and to the leaf logits.
MERGE_LOGIT_BIAS, LEAF_LOGIT_BIAS = 2.2, -1.0
# A maize blade that a gap divides looks like two whole leaves. In other crops two such fragments
# mostly are two leaves, so their merge logit falls by up to this.
WHOLE_LEAF_PENALTY = 3.0
# About the node count of the smallest leaves that are labelled.
MIN_LEAF_NODES = 15


class Leaves(NamedTuple):
    """The node indices of each leaf, from the base upward; rejected fragments are in none.

    The arrays (L,) hold, for each leaf, the probabilities that it is no leaf, that it belongs to
    another leaf, and that its least certain merge was wrong. `rejection_error` is the largest
    probability that a rejected fragment is a leaf.
    """

    nodes: list[np.ndarray]
    existence_errors: np.ndarray = np.empty(0)
    split_errors: np.ndarray = np.empty(0)
    merge_errors: np.ndarray = np.empty(0)
    rejection_error: float = 0.0

    def select_leaves(self, indices: np.ndarray) -> Leaves:
        """Return the leaves at `indices`, in that order."""
        return Leaves(
            [self.nodes[index] for index in indices],
            self.existence_errors[indices],
            self.split_errors[indices],
            self.merge_errors[indices],
            self.rejection_error,
        )


def merge_fragments(network: MergeNetwork, fragments: Fragments, crop: str) -> Leaves:
    """Merge the `fragments` of a plant of `crop`, then keep those that `network` calls a leaf."""
    merge_errors = np.zeros(len(fragments.node_counts))
    while True:
        candidates = fragments.build_candidates()
        merge_logits, leaf_logits = network(*candidates)
        edges = candidates.edges
        if crop != "maize":
            merge_logits -= WHOLE_LEAF_PENALTY * apply_sigmoid(leaf_logits)[edges].min(axis=1)
        merge_scores = apply_sigmoid(merge_logits + MERGE_LOGIT_BIAS)
        leaf_scores = apply_sigmoid(leaf_logits + LEAF_LOGIT_BIAS)
        if not (is_merged := select_merges(edges, merge_scores, fragments.node_counts)).any():
            break
        # A wrong merge hides a leaf only if both fragments are large enough to be one.
        size_factors = np.minimum(fragments.node_counts[edges].min(axis=1) / MIN_LEAF_NODES, 1)
        errors = (1 - merge_scores) * size_factors
        np.maximum.at(merge_errors, edges[is_merged, 0], errors[is_merged])
        labels = label_connected_components(len(leaf_scores), edges[is_merged])
        previous_errors, merge_errors = merge_errors, np.zeros(labels.max() + 1)
        np.maximum.at(merge_errors, labels, previous_errors)
        fragments = fragments.merge_by_label(labels)
    is_leaf, split_errors = leaf_scores > 0.5, np.zeros(len(leaf_scores))
    np.maximum.at(split_errors, edges, (merge_scores * is_leaf[edges].all(axis=1))[:, None])
    height_order = np.argsort(fragments.collar_points[:, 2])
    return Leaves(
        group_indices(fragments.node_labels),
        1 - leaf_scores,
        split_errors,
        merge_errors,
        float(leaf_scores[~is_leaf].max(initial=0)),
    ).select_leaves(height_order[is_leaf[height_order]])


def select_merges(
    edges: np.ndarray, probabilities: np.ndarray, node_counts: np.ndarray
) -> np.ndarray:
    """Return the mask of `edges` (E, 2) to merge in one iteration, by `probabilities` (E,)."""
    is_best_edge = find_best_edges(len(node_counts), edges, probabilities)
    is_mutual = is_best_edge.all(axis=1) & (probabilities > 0.5)
    is_best_for_smaller = is_best_edge[np.arange(len(edges)), node_counts[edges].argmin(axis=1)]
    return is_mutual | (is_best_for_smaller & (probabilities > ONE_SIDED_MERGE_PROBABILITY))
