"""The adjacency graph of a plot's vegetation, in a frame where the stems run along z."""

from dataclasses import dataclass

import numpy as np

from phytomer.geometry.clusters import create_disjoint_sets, flatten_sets, merge_sets
from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize
from phytomer.plots.knn_graph import KNNGraph

# Edges span vertical gaps of these lengths in a stem, within this lateral error per unit length.
VERTICAL_GAPS, MAX_GAP_SLOPE = (0.04, 0.1), 0.25
# They start from one node in each voxel of this size, about a stem's width.
GAP_VOXEL = 0.02
# A component is grounded if it has a node below this height. Floating components are connected to a
# grounded one within this distance.
GROUNDED_HEIGHT, MAX_CONNECTING_DISTANCE = 0.35, 0.15
# A node this close to others is never an outlier: the far side of a plot is often sparse.
MIN_OUTLIER_DISTANCE = 0.04
# A plant's size is the number of voxels of this edge length that it occupies.
SIZE_VOXEL = 0.04


@dataclass(frozen=True)
class CanopyGraph:
    """An undirected graph in compressed sparse row form. Lengths are in crop heights.

    Node i is adjacent to `adjacency[offsets[i] : offsets[i + 1]]`.
    """

    graph: KNNGraph
    heights: np.ndarray
    """Each node's height above the ground."""
    size_weights: np.ndarray
    """Their sum over a plant is its count of occupied voxels, nearly independent of scan density.
    """
    offsets: np.ndarray
    adjacency: np.ndarray


def build_canopy_graph(graph: KNNGraph, heights: np.ndarray) -> CanopyGraph:
    """Symmetrize the k-NN `graph`, and add edges across gaps. `heights` (N,) are above ground."""
    outliers = graph.find_isolated_nodes(MIN_OUTLIER_DISTANCE)
    floating_targets = _connect_floating_components(graph, heights, outliers)
    targets = np.concatenate(
        [graph.neighbors, _find_nodes_across_gaps(graph), floating_targets[:, None]], axis=1
    )
    voxels = voxelize(graph.points, SIZE_VOXEL)
    size_weights = (1 / voxels.counts).astype(np.float32)[voxels.voxel_index]
    is_edge = np.empty(targets.shape, np.bool_)
    run_in_parallel(_mark_unique_edges, len(targets), targets, outliers, is_edge)
    adjacency = np.empty(2 * np.count_nonzero(is_edge), np.int32)
    offsets = _fill_symmetric_adjacency(targets, is_edge, adjacency)
    return CanopyGraph(graph, heights, size_weights, offsets, adjacency)


def _find_nodes_across_gaps(graph: KNNGraph) -> np.ndarray:
    """Return (N, 2): for one node of each `GAP_VOXEL`, the nodes `VERTICAL_GAPS` above; else -1."""
    voxels = voxelize(graph.points, GAP_VOXEL)
    sources = np.empty(len(voxels.counts), np.intp)
    sources[voxels.voxel_index] = np.arange(len(graph.points))
    targets = np.full((len(graph.points), len(VERTICAL_GAPS)), -1, np.int32)
    for column, gap in enumerate(VERTICAL_GAPS):
        above = graph.points.take(sources, axis=0) + np.array([0, 0, gap], np.float32)
        targets[sources, column] = graph.tree.query_within(above, MAX_GAP_SLOPE * gap)
    return targets


def _connect_floating_components(
    graph: KNNGraph, heights: np.ndarray, outliers: np.ndarray
) -> np.ndarray:
    """Return (N,): for nodes of floating components, the nearest grounded node; else -1."""
    component = _find_component_roots(graph.neighbors, outliers)
    is_grounded = (np.bincount(component, heights < GROUNDED_HEIGHT) > 0)[component] & ~outliers
    grounded, targets = np.flatnonzero(is_grounded), np.full(len(heights), -1, np.int32)
    if len(grounded):
        tree = KDTree(graph.points.take(grounded, axis=0))
        nearest = tree.query_within(graph.points[~is_grounded], MAX_CONNECTING_DISTANCE)
        targets[~is_grounded] = np.where(nearest < 0, -1, grounded[nearest])
    return targets


@compile_kernel
def _find_component_roots(neighbors: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    """Return the lowest node of each node's component, without the edges from `outliers` (N,)."""
    parent = create_disjoint_sets(len(neighbors))
    for i in range(len(neighbors)):
        for slot in range(0 if outliers[i] else neighbors.shape[1]):
            if parent[i] != parent[neighbors[i, slot]]:
                merge_sets(parent, i, neighbors[i, slot])
    return flatten_sets(parent)


@compile_kernel
def _mark_unique_edges(
    start: int, stop: int, targets: np.ndarray, outliers: np.ndarray, is_edge: np.ndarray
) -> None:
    """Fill `is_edge` (N, k): false for `targets` of -1, at `outliers`, and for reversed edges."""
    for i in range(start, stop):
        for column in range(targets.shape[1]):
            j = targets[i, column]
            is_dropped = j < 0 or outliers[i] or outliers[j]
            if 0 <= j < i:  # Mutual neighbours get one edge.
                for slot in range(targets.shape[1]):
                    is_dropped |= targets[j, slot] == i
            is_edge[i, column] = not is_dropped


@compile_kernel
def _fill_symmetric_adjacency(
    targets: np.ndarray, is_edge: np.ndarray, adjacency: np.ndarray
) -> np.ndarray:
    """Fill `adjacency` with both directions of the `targets` (N, k) in `is_edge`; return offsets.

    The first pass counts the degrees, and the second fills the array.
    """
    offsets = np.zeros(len(targets) + 2, np.int64)
    for filling in (False, True):
        for i in range(len(targets)):
            for column in range(targets.shape[1]):
                if is_edge[i, column]:
                    j = targets[i, column]
                    if filling:
                        adjacency[offsets[i + 1]], adjacency[offsets[j + 1]] = j, i
                    offsets[i + 2 - filling] += 1
                    offsets[j + 2 - filling] += 1
        if not filling:
            offsets = np.cumsum(offsets)
    return offsets[:-1]
