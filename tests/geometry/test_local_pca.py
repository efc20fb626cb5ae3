import numpy as np
import pytest
from hypothesis import given

from phytomer.geometry.local_pca import compute_local_pca
from tests.geometry.random_clouds import SEEDS, sample_points


@given(SEEDS)
def test_local_pca_matches_numpy(seed):
    points = sample_points(seed, 30)
    pca = compute_local_pca(points, np.arange(30)[None])
    values, vectors = np.linalg.eigh(np.cov(points.T, bias=True))
    assert np.allclose(pca.eigenvalues[0], values[::-1], rtol=1e-4)
    assert abs(pca.normal[0] @ vectors[:, 0]) == pytest.approx(1, abs=1e-4)
