"""Random inputs for the geometry tests."""

import numpy as np
from hypothesis import strategies as st

SEEDS = st.integers(0, 10_000)


def sample_points(seed, count=400):
    """Sample a skewed, anisotropic float32 cloud, whose principal axes are well defined."""
    return (np.random.default_rng(seed).gamma(2, size=(count, 3)) * [3, 2, 1]).astype(np.float32)
