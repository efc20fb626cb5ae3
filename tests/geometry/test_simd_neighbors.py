import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.simd_neighbors import find_neighbors
from tests.geometry.random_clouds import SEEDS, sample_points


@given(SEEDS, st.integers(1, 300), st.integers(1, 20), st.booleans())
def test_neighbors_match_a_kd_tree_also_with_ties_and_duplicates(seed, count, k, is_rounded):
    points = sample_points(seed, count).round(0 if is_rounded else 6)
    index, distance = find_neighbors(points, k)
    assert np.allclose(distance, KDTree(points).query(k).distance, atol=1e-5)
    assert np.allclose(distance, np.linalg.norm(points[index] - points[:, None], axis=2), atol=1e-5)
    assert np.diff(np.sort(index)).all()


def test_the_order_of_ties_is_independent_of_the_thread_count(monkeypatch):
    points, indices = sample_points(0, 9001).round(1), []
    for thread_count in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        indices.append(find_neighbors(points, 8).index)
    assert np.array_equal(*indices)
