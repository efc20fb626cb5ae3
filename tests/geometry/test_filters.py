import numpy as np

from phytomer.geometry import filters


def test_statistical_filter_removes_only_the_outlier():
    points = np.vstack([np.random.default_rng(0).random((500, 3)), [[3, 3, 3]]])
    assert np.flatnonzero(~filters.find_statistical_inliers(points, 8, 3)).tolist() == [500]
