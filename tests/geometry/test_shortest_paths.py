import numpy as np
from hypothesis import given
from scipy.sparse import csgraph

from phytomer.geometry import shortest_paths
from phytomer.geometry.neighbors import KDTree
from tests.geometry.random_clouds import SEEDS, sample_points


@given(SEEDS)
def test_paths_with_connecting_edges_reach_all_nodes_and_match_scipy(seed):
    points = sample_points(seed, 150)
    edges = shortest_paths.build_knn_edges(KDTree(points).query(3).index[:, 1:])
    edges = np.vstack([edges, shortest_paths.find_connecting_edges(points, edges)])
    costs, matrix = shortest_paths.compute_edge_lengths(points, edges), np.zeros((150, 150))
    matrix[edges[:, 0], edges[:, 1]] = costs
    paths = shortest_paths.compute_shortest_paths(150, edges, costs, np.array([4]))
    assert np.allclose(paths.distance, csgraph.dijkstra(matrix, False, 4), rtol=1e-4)
    assert shortest_paths.compute_path_flow(points, paths)[1][4] == 150
