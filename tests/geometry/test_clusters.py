import numpy as np
from hypothesis import given

from phytomer.geometry import clusters
from tests.geometry.random_clouds import SEEDS


def test_average_linkage_is_robust_to_one_strong_edge():
    internal_edges = [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5), (3, 5)]
    edges = np.array([*internal_edges, (2, 3), (1, 4), (0, 5)])
    probabilities = np.array([0.99] * 6 + [0.9, 0.1, 0.1])
    labels = clusters.cluster_by_average_linkage(
        6, edges, probabilities, lambda sizes: 0.5 + 0 * sizes
    )
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]


@given(SEEDS)
def test_merged_edges_match_an_adjacency_matrix(seed):
    rng = np.random.default_rng(seed)
    edges, weights = rng.integers(12, size=(60, 2)), rng.random(60)
    merged, sums, counts = clusters.merge_parallel_edges(12, edges, weights, np.ones(60))
    expected = np.zeros((12, 12))
    np.add.at(expected, tuple(np.sort(edges).T), weights)
    assert sorted(merged.tolist()) == np.argwhere(np.triu(expected, 1)).tolist()
    assert np.allclose(sums, expected[tuple(merged.T)])
    assert counts.sum() == np.count_nonzero(np.diff(edges))
