import numpy as np

from phytomer.geometry import quickshift
from phytomer.geometry.neighbors import KDTree


def test_prominent_maxima_become_cores_and_label_their_basins():
    x = np.linspace(0, 3, 301)
    points = np.column_stack([x, 0 * x, 0 * x]).astype(np.float32)
    field = np.interp(x, [0, 0.5, 1.5, 2, 2.2, 2.4, 3], [1, 10, 1, 8, 7.7, 7.9, 1])
    neighbors, mask = KDTree(points).query(5), np.ones(301, bool)
    cores = quickshift.find_cores(field, neighbors, 0.9, mask)
    assert cores[[50, 200, 240, 150]].tolist() == [0, 1, 1, quickshift.NO_CORE]
    labels = quickshift.assign_to_cores(points, field, neighbors, cores, mask)
    assert set(labels[:148]) == {0} and set(labels[153:]) == {1}
