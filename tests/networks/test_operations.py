import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytomer.networks.operations import EDGE_FEATURE_COUNT, Operations
from tests.geometry.random_clouds import SEEDS


def sample_inputs(seed, k, width):
    rng = np.random.default_rng(seed)
    shapes = (30, width), (20, k, EDGE_FEATURE_COUNT), (EDGE_FEATURE_COUNT, width)
    x, edge_features, edge_weights = (rng.standard_normal(shape, np.float32) for shape in shapes)
    return x, rng.integers(30, size=(20, k), dtype=np.int32), edge_features, edge_weights


@given(SEEDS, st.integers(1, 14), st.sampled_from([16, 48, 96]))
def test_max_aggregation_matches_numpy(seed, k, width):
    inputs = x, neighbors, edge_features, edge_weights = sample_inputs(seed, k, width)
    expected = (x[neighbors] + edge_features @ edge_weights).max(axis=1)
    assert np.allclose(Operations().aggregate_max(*inputs), expected, atol=1e-4)


def test_max_aggregation_rejects_a_partial_vector():
    with pytest.raises(ValueError, match="24 channels"):
        Operations().aggregate_max(*sample_inputs(0, 4, 24))
