"""Over-segmentation of leaf nodes into fragments, and their features for `MergeNetwork`.

Every fragment statistic is a sum over nodes, so merging fragments adds rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import cluster_by_average_linkage, compact_labels
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.networks.layers import GraphLevel, apply_sigmoid
from phytomer.shoots.auto.graph import GAP_FEATURE_INDEX
from phytomer.shoots.auto.network import EMBEDDING_WIDTH, ShootNetwork, ShootOutput

# The mean link probability that merges two clusters. It falls to 0.5 for a single node.
LINKAGE_THRESHOLD, THRESHOLD_DECAY_NODES = 0.95, 2.5
# Weighting nodes by exp(exponent * arc parameter) gives five anchor points along a fragment.
ANCHOR_EXPONENTS = np.array([-14, -3, 0, 3, 14], np.float32)
LOW, INNER_LOW, MIDDLE, INNER_HIGH, HIGH = range(5)
# Each fragment is also a merge candidate of this many fragments whose distal end is nearest to its
# proximal end, linked or not.
NEAREST_CANDIDATE_COUNT = 3


class Links(NamedTuple):
    """`edges` (E, 2) between leaf nodes, with same-leaf `probabilities` and contact flags (E,)."""

    edges: np.ndarray
    probabilities: np.ndarray
    is_contact: np.ndarray


class MergeCandidates(NamedTuple):
    """Fragment pairs `edges` (E, 2), proximal one first, with pair and fragment features."""

    edges: np.ndarray
    pair_features: np.ndarray
    fragment_features: np.ndarray


@dataclass(frozen=True)
class Fragments:
    """The additive statistics of F leaf fragments.

    `node_labels` (N,) is each node's fragment, or -1 for a non-leaf node. `anchor_sums` (F, 5, 5)
    holds weighted sums of (1, x, y, z, arc parameter) for each of `ANCHOR_EXPONENTS`. `state_sums`
    (F, C) sums embeddings and hidden states. `link_sums` (7, F, F) sums seven statistics over the
    links between two fragments.
    """

    node_labels: np.ndarray
    anchor_sums: np.ndarray
    state_sums: np.ndarray
    link_sums: np.ndarray

    @property
    def node_counts(self) -> np.ndarray:
        """The number of nodes (F,) in each fragment."""
        return self.anchor_sums[:, MIDDLE, 0]

    @property
    def collar_points(self) -> np.ndarray:
        """The proximal end (F, 3) of each fragment."""
        return self.anchor_sums[:, LOW, 1:4] / self.anchor_sums[:, LOW, :1]

    def merge_by_label(self, labels: np.ndarray) -> Fragments:
        """Return the fragments that result from merging those with equal `labels` (F,)."""
        membership = _build_membership_matrix(labels)
        anchor_sums = (membership @ self.anchor_sums.reshape(len(labels), -1)).reshape(
            len(membership), *self.anchor_sums.shape[1:]
        )
        node_labels = np.append(labels, -1)[self.node_labels]
        return Fragments(
            node_labels,
            anchor_sums,
            membership @ self.state_sums,
            membership @ self.link_sums @ membership.T,
        )

    def build_candidates(self) -> MergeCandidates:
        """Select the linked or nearby fragment pairs, and compute the input of `MergeNetwork`."""
        node_counts, fragment_count = self.node_counts, len(self.anchor_sums)
        anchors = self.anchor_sums[..., 1:] / self.anchor_sums[..., :1]
        anchor_points, arc_parameter = anchors[..., :3], anchors[..., 3]
        states = self.state_sums / node_counts[:, None]
        radius = np.hypot(anchor_points[..., 0], anchor_points[..., 1])
        span = compute_norms(anchor_points[:, HIGH] - anchor_points[:, LOW])
        link_counts = self.link_sums[0] * (1 - np.eye(fragment_count, dtype=np.float32))
        mean_probability = (link_counts > 0) * self.link_sums[1] / (self.link_sums[0] + 1)
        fragment_columns = [
            np.log(node_counts) / 2 - 1.5,
            np.log(node_counts / node_counts.max()) / 2 + 1,
            np.log(span + 0.02) / 2 + 1,
            np.log1p(link_counts.sum(axis=1) / node_counts),
            2 * mean_probability.max(axis=1) - 1,
            *(3 * arc_parameter.T - 1.5),
            *np.log(radius[:, ::2].T + 0.05) + 1,
            *(anchor_points[:, ::2, 2].T - 1.5),
        ]

        rank = np.argsort(np.argsort(arc_parameter[:, MIDDLE]))
        is_proximal = rank[:, None] < rank
        gaps = np.where(
            is_proximal, compute_norms(anchor_points[:, None, HIGH] - anchor_points[:, LOW]), np.inf
        )
        is_nearest = gaps <= np.sort(gaps, axis=0)[min(NEAREST_CANDIDATE_COUNT, fragment_count) - 1]
        a, b = np.nonzero(is_proximal & (is_nearest | (link_counts > 0)))
        (
            link_count,
            probability_sum,
            log_odds_sum,
            contact_count,
            contact_probability_sum,
            distal_count,
            distal_probability_sum,
        ) = self.link_sums[:, a, b]
        gap = anchor_points[b, LOW] - anchor_points[a, HIGH]
        exit_direction, entry_direction = (
            normalize_vectors(anchor_points[:, end] - anchor_points[:, start])
            for start, end in ((INNER_LOW, HIGH), (LOW, INNER_HIGH))
        )
        distal_direction, radial_direction = (
            normalize_vectors(anchor_points[:, HIGH] - anchor_points[:, MIDDLE]),
            normalize_vectors(anchor_points[:, INNER_HIGH, :2]),
        )
        embeddings = states[:, :EMBEDDING_WIDTH]
        pair_columns = [
            np.log1p(link_count) / 2 - 1,
            np.log1p(link_count / np.minimum(node_counts[a], node_counts[b])),
            np.log1p(contact_count) / 2 - 0.5,
            np.log1p(distal_count) / 2 - 0.5,
            (4 * probability_sum - 2 * link_count) / (link_count + 0.5),
            log_odds_sum / (link_count + 0.5) / 2,
            (4 * contact_probability_sum - 2 * contact_count) / (contact_count + 0.5),
            (4 * distal_probability_sum - 2 * distal_count) / (distal_count + 0.5),
            compute_norms(embeddings[a] - embeddings[b]) / 3 - 1.5,
            np.log(compute_norms(gap) + 0.02) + 1.5,
            np.log(gaps[a, b] + 0.02) - np.log(gaps.min(axis=0)[b] + 0.02),
            *(np.log(compute_norms(anchor_points[a, ::2] - anchor_points[b, ::2]).T + 0.02) + 1),
            4 * (arc_parameter[b, LOW] - arc_parameter[a, HIGH]),
            (normalize_vectors(gap) * distal_direction[a]).sum(axis=1),
            (normalize_vectors(gap) * entry_direction[b]).sum(axis=1),
            (
                normalize_vectors(anchor_points[b, MIDDLE] - anchor_points[a, HIGH])
                * exit_direction[a]
            ).sum(axis=1),
            (distal_direction[a] * entry_direction[b]).sum(axis=1),
            np.sqrt(np.maximum(2 - 2 * (radial_direction[a] * radial_direction[b]).sum(axis=1), 0)),
        ]
        fragment_features = np.hstack(
            [np.array(fragment_columns).T, states[:, EMBEDDING_WIDTH:]], dtype=np.float32
        )
        return MergeCandidates(
            np.stack([a, b], axis=1), np.array(pair_columns, np.float32).T, fragment_features
        )


def score_links(
    network: ShootNetwork, levels: list[GraphLevel], hidden: np.ndarray, is_leaf: np.ndarray
) -> Links:
    """Score the edges between `is_leaf` (N,) nodes at all `levels`. Coarse levels span gaps."""
    edges, logits, is_contact = [], [], []
    for depth, level in enumerate(levels):
        node_count = len(level.neighbors)
        node_index = np.arange(node_count)[:, None]
        # Most neighbours are mutual, so this scores most edges once and none twice.
        is_scored = (
            is_leaf[:node_count, None]
            & is_leaf.take(level.neighbors)
            & (level.neighbors < node_index)
        )
        rows = np.flatnonzero(is_scored)
        edge_features = level.edge_features.reshape(is_scored.size, -1).take(rows, axis=0)
        edges.append(np.stack([rows // is_scored.shape[1], level.neighbors.take(rows)], axis=1))
        logits.append(network.score_edges(depth, hidden[:node_count], edges[-1], edge_features))
        is_contact.append((edge_features[:, GAP_FEATURE_INDEX] < 0) & (depth == 0))
    # In float32, probabilities near 1 tie.
    probabilities = apply_sigmoid(np.concatenate(logits, dtype=np.float64))
    return Links(np.concatenate(edges), probabilities, np.concatenate(is_contact))


def build_fragments(
    network: ShootNetwork,
    points: np.ndarray,
    output: ShootOutput,
    is_leaf: np.ndarray,
    links: Links,
) -> Fragments:
    """Over-segment the `is_leaf` nodes of `points` (N, 3) by average linkage over `links`."""
    labels = cluster_by_average_linkage(
        len(points),
        links.edges,
        links.probabilities,
        lambda smaller_size: (
            LINKAGE_THRESHOLD
            - (LINKAGE_THRESHOLD - 0.5) * np.exp((1 - smaller_size) / THRESHOLD_DECAY_NODES)
        ),
    )
    node_labels = np.full(len(points), -1)
    node_labels[is_leaf] = compact_labels(labels[is_leaf])
    membership, arc_parameter = (
        _build_membership_matrix(node_labels[is_leaf]),
        apply_sigmoid(output.arc_parameter),
    )
    fragment_count, hidden = len(membership), output.hidden[is_leaf]
    values = np.column_stack([np.ones_like(arc_parameter), points, arc_parameter])[is_leaf]
    weights = np.exp(arc_parameter[is_leaf, None] * ANCHOR_EXPONENTS)
    anchor_sums = membership @ (weights[:, :, None] * values[:, None, :]).reshape(len(values), -1)

    source, target = node_labels.take(links.edges).T
    is_crossing = source != target
    keys, probability = (
        (source * fragment_count + target)[is_crossing],
        links.probabilities[is_crossing],
    )
    is_contact, is_distal = (
        links.is_contact[is_crossing],
        arc_parameter[links.edges[is_crossing]].mean(axis=1) > 0.5,
    )
    log_odds = np.log((probability + 1e-3) / (1.001 - probability))
    statistics = (
        None,
        probability,
        log_odds,
        is_contact,
        is_contact * probability,
        is_distal,
        is_distal * probability,
    )
    link_sums = np.array([np.bincount(keys, s, fragment_count**2) for s in statistics], np.float32)
    link_sums = link_sums.reshape(-1, fragment_count, fragment_count)
    state_sums = membership @ np.hstack([network.compute_embeddings(hidden), hidden])
    anchor_sums = anchor_sums.reshape(fragment_count, len(ANCHOR_EXPONENTS), -1)
    return Fragments(node_labels, anchor_sums, state_sums, link_sums + link_sums.swapaxes(1, 2))


def _build_membership_matrix(labels: np.ndarray) -> np.ndarray:
    """Return the one-hot matrix (L, N) that sums rows by `labels` (N,)."""
    return (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float32)
