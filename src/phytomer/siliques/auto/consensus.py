"""Comparison of the siliques that several voxel grids give for one scan.

Pieces of flowers and leaves come and go with the grid, whereas siliques recur.
"""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import compute_iou_matrix, compute_majority_labels
from phytomer.siliques.auto.grouping import SiliqueInstances

# Another grid confirms a silique if it labels this fraction of its points as any silique.
MIN_CONFIRMED_FRACTION = 0.05
# Below this confidence, a silique counts only if it is confirmed.
CERTAIN_CONFIDENCE = 0.9
# In a vote, siliques of two grids are the same above this IoU. One is accepted above this mean
# confidence over all grids, unless this fraction of its nodes belongs to a better one.
MIN_VOTE_IOU, MIN_VOTE_CONFIDENCE, MAX_SHARED_FRACTION = 0.3, 0.5, 0.3


class GridResult(NamedTuple):
    """One grid's `siliques`, and `point_nodes` (P,): each point's node, or -1 for an outlier."""

    siliques: SiliqueInstances
    point_nodes: np.ndarray

    @property
    def point_labels(self) -> np.ndarray:
        """Each point's silique (P,), or -1."""
        return np.append(self.siliques.node_labels, -1)[self.point_nodes]


def find_confirmed_siliques(result: GridResult, other: GridResult) -> np.ndarray:
    """Return the mask (S,) of the siliques of `result` that `other` confirms."""
    labels = result.point_labels + 1
    sizes, confirmed_counts = (
        np.bincount(labels, weights, len(result.siliques.confidences) + 1)[1:]
        for weights in (None, other.point_labels >= 0)
    )
    return confirmed_counts > MIN_CONFIRMED_FRACTION * sizes


def drop_unconfirmed_siliques(
    siliques: SiliqueInstances, is_confirmed: np.ndarray
) -> SiliqueInstances:
    """Return the `siliques` that are certain or in the mask `is_confirmed` (S,)."""
    is_kept = is_confirmed | (siliques.confidences >= CERTAIN_CONFIDENCE)
    numbers = np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)
    return SiliqueInstances(numbers[siliques.node_labels], siliques.confidences[is_kept])


def transfer_siliques(source: GridResult, target: GridResult) -> SiliqueInstances:
    """Return the siliques of `source` as labels of the nodes of `target`."""
    majority = compute_majority_labels(target.point_nodes + 1, source.point_labels + 1)[1:] - 1
    node_labels = np.full(len(target.siliques.node_labels), -1, np.int32)
    node_labels[: len(majority)] = majority
    return SiliqueInstances(node_labels, source.siliques.confidences)


def vote_on_siliques(votes: list[SiliqueInstances]) -> SiliqueInstances:
    """Return the siliques that most of `votes` have, each in its most typical shape.

    All `votes` label the same nodes. A silique's confidence is the mean over them, with 0 for
    those that lack it.
    """
    candidates = []
    for vote in votes:
        ious, confidences = np.transpose([_match_siliques(vote, x) for x in votes], (1, 2, 0))
        support = (confidences * (ious > MIN_VOTE_IOU)).mean(axis=1)
        scores = (confidences * ious).mean(axis=1)
        candidates += [
            (scores[label], support[label], np.flatnonzero(vote.node_labels == label))
            for label in np.flatnonzero(support > MIN_VOTE_CONFIDENCE)
        ]
    node_labels = np.full(len(votes[0].node_labels), -1, np.int32)
    accepted: list[float] = []
    for _, confidence, nodes in sorted(candidates, key=lambda candidate: -candidate[0]):
        if (is_taken := node_labels[nodes] >= 0).mean() < MAX_SHARED_FRACTION:
            node_labels[nodes[~is_taken]] = len(accepted)
            accepted.append(confidence)
    return SiliqueInstances(node_labels, np.array(accepted))


def _match_siliques(
    siliques: SiliqueInstances, others: SiliqueInstances
) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU (S,) of each of `siliques` with its best match, and the match's confidence."""
    shape = len(siliques.confidences) + 1, len(others.confidences) + 1
    ious = compute_iou_matrix(siliques.node_labels + 1, others.node_labels + 1, shape)[1:]
    ious[:, 0] = 0
    return ious.max(axis=1), np.append(0, others.confidences)[ious.argmax(axis=1)]
