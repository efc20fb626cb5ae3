"""The geometry algorithms that only the silique methods use."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from phytomer.geometry.euclidean import extract_euclidean_clusters
from phytomer.geometry.neighbors import find_feature_neighbors
from phytomer.geometry.ransac import fit_lines_ransac
from phytomer.geometry.spanning_tree import build_spanning_forest
from phytomer.siliques.auto import blocked_network
from phytomer.siliques.model import load_auto_networks


@given(st.integers(0, 1000), st.floats(0.03, 0.3))
def test_euclidean_clusters_match_scipy(seed, distance):
    points = np.random.default_rng(seed).random((300, 3))
    cluster_count, expected = connected_components(cdist(points, points) <= distance)
    labels = extract_euclidean_clusters(points, distance)
    assert labels.max() + 1 == cluster_count == len(set(zip(labels, expected, strict=True)))


def test_ransac_separates_two_crossing_lines():
    rng = np.random.default_rng(0)
    directions = np.repeat([[1, 0, 0], [0.6, 0.8, 0]], 300, 0)
    points = rng.uniform(-1, 1, (600, 1)) * directions + rng.normal(0, 0.01, (600, 3))
    labels = fit_lines_ransac(points, np.ones(600), 0.04, 50, rng).labels
    assert labels.max() == 1 and np.mean((labels == labels[0]) == (np.arange(600) < 300)) > 0.95


def test_feature_neighbors_match_brute_force():
    features = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
    expected = cdist(features, features).argsort(1)[:, :5]
    assert np.array_equal(find_feature_neighbors(features, 5), expected)


def test_a_spanning_forest_accumulates_subtrees_from_the_tips():
    points = np.array([[x, 0, 0] for x in range(7)] + [[1, 1, 0]], np.float32)
    edges = np.array([[x, x + 1] for x in range(6)] + [[1, 7], [7, 5]])
    tree = build_spanning_forest(points, edges, np.array([1.0] * 7 + [9.0]))
    assert tree.subtree_size[[0, 7, 1, 6, 5]].tolist() == [1, 1, 3, 1, 2]
    assert (tree.parent[7], tree.subtree_length[4], tree.subtree_tip[4]) == (1, 2, 6)


def test_a_network_gives_the_same_output_in_blocks(monkeypatch):
    points = 20 * np.random.default_rng(0).random((5000, 3), np.float32)
    network, counts = load_auto_networks()[0], np.ones(len(points), np.int32)
    blocked = network(points, counts)
    monkeypatch.setattr(blocked_network, "MIN_ROWS_PER_THREAD", len(points))
    assert np.allclose(blocked.offsets, network(points, counts).offsets, atol=1e-4)
