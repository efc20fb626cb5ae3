import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from phytomer.geometry import sampling
from tests.geometry.random_clouds import SEEDS, sample_points


@given(SEEDS)
def test_each_sample_is_farthest_from_the_previous_samples(seed):
    points = sample_points(seed)
    selected, nearest_sample = sampling.sample_farthest_points(points, 40)
    distances = cdist(points, points[selected])
    for rank in range(1, 40):
        min_distances = distances[:, :rank].min(axis=1)
        assert min_distances[selected[rank]] == pytest.approx(min_distances.max(), rel=1e-5)
    assert np.array_equal(nearest_sample, distances.argmin(axis=1))


@given(SEEDS, st.integers(50, 3000))
def test_downsampling_returns_the_requested_count(seed, count):
    assert (
        len(np.unique(sampling.downsample_points(sample_points(seed, 5000), count), axis=0))
        == count
    )


def test_voxel_centroids_are_the_means_of_their_points():
    points = sample_points(0, 60_000)
    voxels = sampling.voxelize(points, 0.25)
    assert len(voxels.counts) == len(np.unique(np.floor(points / 0.25), axis=0))
    assert np.allclose(voxels.centroids[7], points[voxels.voxel_index == 7].mean(axis=0))


@given(SEEDS)
def test_deduplication_keeps_first_occurrences(seed):
    points = np.random.default_rng(seed).integers(0, 5, (300, 3)).astype(float)
    expected = np.sort(np.unique(points, axis=0, return_index=True)[1])
    assert np.array_equal(np.flatnonzero(sampling.find_unique_points(points)), expected)


def test_large_hash_tables_match_numpy():
    points = np.random.default_rng(0).integers(60, size=(150_000, 3)) + 0.5
    _, first, inverse = np.unique(points @ [3600, 60, 1], return_index=True, return_inverse=True)
    assert np.array_equal(np.flatnonzero(sampling.find_unique_points(points)), np.sort(first))
    assert np.array_equal(
        sampling.voxelize(points, 1).voxel_index, first.argsort().argsort()[inverse]
    )


@given(SEEDS)
def test_equal_points_are_found_and_others_are_not(seed):
    rng = np.random.default_rng(seed)
    points, rows = rng.normal(size=(200, 3)).astype(np.float32), rng.integers(200, size=300)
    index = sampling.find_equal_points(points[:150], points[rows])
    assert np.array_equal(index, np.where(rows < 150, rows, -1))
