import numpy as np
import pytest
from hypothesis import given

import phytomer
from phytomer.geometry import neighbors as neighbors_module
from phytomer.geometry.neighbors import (
    KDTree,
    find_feature_neighbors,
    restrict_neighbors,
    select_feature_neighbors,
)
from tests.geometry.random_clouds import SEEDS, sample_points


@given(SEEDS)
def test_restricted_neighbors_match_a_query_of_the_subset(seed):
    points = sample_points(seed)
    mask = points[:, 0] > 4
    restrict_neighbors(points, neighbors := KDTree(points).query(8), mask)
    assert np.allclose(neighbors.distance[mask], KDTree(points[mask]).query(8).distance)


def test_feature_neighbors_match_a_full_sort():
    features = np.random.default_rng(0).normal(size=(80, 16)).astype(np.float32)
    expected = np.square(features[:, None] - features).sum(axis=2).argsort(axis=1)[:, :5]
    candidates = np.tile(np.arange(80, dtype=np.int32), (80, 1))
    np.testing.assert_array_equal(find_feature_neighbors(features, 5), expected)
    np.testing.assert_array_equal(select_feature_neighbors(features, candidates, 5), expected)


def test_the_tree_for_macos_gives_the_same_labels(maize, monkeypatch):
    expected = phytomer.segment(maize.cloud)
    monkeypatch.setattr("phytomer.geometry.neighbors.USE_SCIPY_TREE", True)
    assert phytomer.evaluate(phytomer.segment(maize.cloud), expected).f1 > 0.99


@pytest.mark.parametrize("use_scipy", [False, True])
def test_a_bounded_query_finds_only_near_points(use_scipy, monkeypatch):
    monkeypatch.setattr(neighbors_module, "USE_SCIPY_TREE", use_scipy)
    points, queries = np.random.default_rng(0).random((2, 500, 3), np.float32)
    tree = KDTree(points)
    index, distance = tree.query(1, queries)
    expected = np.where(distance < 0.07, index, -1)[:, 0]
    assert 100 < np.count_nonzero(expected < 0) < 400
    assert np.array_equal(tree.query_within(queries, 0.07), expected)
