"""A k-NN graph on a downsampled part of a cloud, with its geodesics, potentials and cuts."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import spsolve

from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize_to_count
from phytomer.geometry.shortest_paths import (
    ShortestPaths,
    build_knn_edges,
    compute_edge_lengths,
    compute_shortest_paths,
    find_connecting_edges,
)
from phytomer.geometry.transforms import Frame, compute_rms_radius

NEIGHBOR_COUNT, NORMAL_NEIGHBOR_COUNT = 8, 16
# An edge's affinity falls by 1/e at this sine of the angle between its ends' normals, or between
# it and their tangent planes. Touching leaves differ by more, and one blade's curvature by less.
CREASE_SINE = 0.45
# Keeps the Laplacian of a graph with gaps well conditioned.
MIN_AFFINITY = 1e-4
# Added to each cut, so that a few isolated nodes do not have the lowest cut per node.
MIN_CUT = 1.0


class SurfaceGraph:
    """The connected graph of about `max_node_count` voxels of `points` (N, 3).

    `nodes` is (V, 3), in `frame`, and `node_index` (N,) is each point's node. `edges`
    (E, 2) have `lengths` and `affinities` (E,); an affinity is low across a gap and, if
    `has_creases`, across a crease.
    """

    def __init__(self, points: np.ndarray, max_node_count: int, has_creases: bool = True) -> None:
        sample = points[:: len(points) // max_node_count + 1]
        self.frame = Frame(sample.mean(axis=0), np.eye(3), compute_rms_radius(sample))
        local = self.frame.to_local(points)
        if len(local) > max_node_count:
            self.nodes, _, self.node_index = voxelize_to_count(local, max_node_count)
        else:
            self.nodes, self.node_index = np.unique(local, axis=0, return_inverse=True)
        neighbors = KDTree(self.nodes).query(NORMAL_NEIGHBOR_COUNT)
        edges = build_knn_edges(neighbors.index[:, 1 : NEIGHBOR_COUNT + 1])
        self.edges = np.vstack([edges, find_connecting_edges(self.nodes, edges)])
        self.lengths = compute_edge_lengths(self.nodes, self.edges)
        self.spacing = float(np.median(self.lengths)) if len(self.edges) else 1.0
        exponents = (self.lengths.astype(np.float64) / self.spacing) ** 2 / 2
        if has_creases:
            normals = compute_local_pca(self.nodes, neighbors.index).normal[self.edges.T]
            offsets = np.subtract(*self.nodes[self.edges.T])
            plane_sines = np.einsum("ij,kij->ki", offsets, normals) / self.lengths.clip(1e-9)
            squared_sines = 1 - np.einsum("ij,ij->i", *normals) ** 2
            exponents += (squared_sines + np.square(plane_sines).mean(axis=0)) / CREASE_SINE**2
        self.affinities = np.exp(-exponents) + MIN_AFFINITY

    def __len__(self) -> int:
        return len(self.nodes)

    def compute_paths(self, sources: ArrayLike, costs: np.ndarray | None = None) -> ShortestPaths:
        """Return the shortest paths from the nodes `sources`, by `costs` (E,) or by length."""
        costs = self.lengths if costs is None else costs
        return compute_shortest_paths(len(self), self.edges, costs, np.asarray(sources))

    def solve_potential(self, sources: np.ndarray, sinks: np.ndarray) -> np.ndarray:
        """Return the harmonic function (V,) that is 1 at the nodes `sources` and 0 at `sinks`."""
        adjacency = sparse.csr_array((self.affinities, self.edges.T), (len(self), len(self)))
        adjacency += adjacency.T
        laplacian = (sparse.diags_array(adjacency.sum(axis=1)) - adjacency).tocsr()
        potential, is_free = np.zeros(len(self)), np.ones(len(self), np.bool_)
        potential[sources], is_free[sources], is_free[sinks] = 1, False, False
        if is_free.any():
            rows = laplacian[is_free]
            potential[is_free] = spsolve(rows[:, is_free].tocsc(), -(rows @ potential))
        return potential

    def compute_sweep(self, potential: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes (V,) by descending `potential` (V,), and the cut (V,) of each prefix.

        A cut is the summed affinity of the edges that leave the prefix.
        """
        order, rank = np.argsort(-potential, kind="stable"), np.empty(len(self), np.intp)
        rank[order] = np.arange(len(self))
        first, last = np.sort(rank[self.edges], axis=1).T
        opened = np.bincount(first, self.affinities, len(self))
        cuts = (opened - np.bincount(last, self.affinities, len(self))).cumsum()
        return order, cuts + MIN_CUT

    def select_points(self, nodes: np.ndarray) -> np.ndarray:
        """Return the mask (N,) of the points of `nodes`."""
        is_selected = np.zeros(len(self), np.bool_)
        is_selected[nodes] = True
        return is_selected[self.node_index]


def trace_path(paths: ShortestPaths, node: int | np.integer) -> np.ndarray:
    """Return the nodes from `node` to its source in `paths`."""
    nodes = [node]
    while (predecessor := paths.predecessor[nodes[-1]]) != nodes[-1]:
        nodes.append(predecessor)
    return np.array(nodes)
