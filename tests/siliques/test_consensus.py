"""The comparison of voxel grids."""

import numpy as np
import pytest

from phytomer.siliques.auto import consensus
from phytomer.siliques.auto.consensus import GridResult
from phytomer.siliques.auto.grouping import SiliqueInstances


def build_vote(*ranges, confidence=1.0):
    labels = np.full(100, -1, np.int32)
    for label, (start, stop) in enumerate(ranges):
        labels[start:stop] = label
    return SiliqueInstances(labels, np.full(len(ranges), confidence))


def test_a_vote_keeps_the_siliques_of_the_majority():
    result = consensus.vote_on_siliques(
        [
            build_vote((0, 20), (80, 85)),
            build_vote((0, 20), (30, 50)),
            build_vote((2, 22), (30, 50), (90, 95)),
        ]
    )
    assert np.array_equal(result.node_labels, build_vote((0, 20), (30, 50)).node_labels)
    assert result.confidences == pytest.approx([1, 2 / 3])


def test_a_vote_separates_siliques_that_one_grid_merges():
    separate = build_vote((0, 20), (20, 40))
    result = consensus.vote_on_siliques([build_vote((0, 40)), separate, separate])
    assert np.array_equal(result.node_labels, separate.node_labels)


def test_a_vote_accepts_grids_without_siliques():
    result = consensus.vote_on_siliques([build_vote(), build_vote((0, 9)), build_vote()])
    assert not len(result.confidences)
    assert (result.node_labels == -1).all()


@pytest.mark.parametrize("seed", range(5))
def test_each_voted_silique_has_nodes_and_a_confidence_above_a_half(seed):
    rng = np.random.default_rng(seed)
    bounds = (np.sort(np.arange(5, 100, 10) + rng.integers(-5, 5, 10)) for _ in range(5))
    votes = [build_vote(*row.reshape(-1, 2), confidence=0.9) for row in bounds]
    labels, confidences = consensus.vote_on_siliques(votes)
    assert np.unique(labels[labels >= 0]).tolist() == list(range(len(confidences)))
    assert len(confidences) >= 3
    assert ((confidences > 0.5) & (confidences <= 0.9)).all()


def test_siliques_are_transferred_through_the_points():
    source = GridResult(SiliqueInstances(np.array([0, -1]), np.ones(1)), np.array([0, 0, 1, 1, -1]))
    target = GridResult(SiliqueInstances(np.full(4, -1), np.empty(0)), np.array([1, 1, 1, 0, -1]))
    assert consensus.transfer_siliques(source, target).node_labels.tolist() == [-1, 0, -1, -1]


def test_only_an_uncertain_and_unconfirmed_silique_is_dropped():
    siliques = build_vote((0, 9), (20, 29), (40, 49))._replace(confidences=np.array([0.5, 0.5, 1]))
    result, other = (GridResult(vote, np.arange(100)) for vote in (siliques, build_vote((20, 25))))
    is_confirmed = consensus.find_confirmed_siliques(result, other)
    retained = consensus.drop_unconfirmed_siliques(siliques, is_confirmed)
    assert np.array_equal(retained.node_labels, build_vote((20, 29), (40, 49)).node_labels)
