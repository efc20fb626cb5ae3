"""The division of one organ's points between two tips."""

import numpy as np

from phytomer.editing.surface_graph import SurfaceGraph, trace_path
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, compute_principal_axes

NODE_COUNT, STEM_SAMPLE_COUNT = 2500, 5000
# The collar is this fraction of the points: those nearest to the stem.
COLLAR_FRACTION = 0.01
# Caps the cost of crossing a crease or a gap at about seven times the edge's length.
MIN_PATH_AFFINITY = 0.02
# Two paths closer than this many node spacings run along the same surface.
MIN_PATH_SEPARATION = 3
# A silique's first axis is fitted to this fraction of the points: those nearest to its tip.
TIP_FRACTION, LINE_ITERATIONS = 0.15, 6


def split_leaves(points: np.ndarray, tips: list[int], stem_points: np.ndarray) -> np.ndarray:
    """Return the mask (N,) of the `points` (N, 3) that belong to the second of two `tips`.

    `tips` index `points`. Each leaf is seeded with the path from its tip towards the stem, as far
    as the two paths are apart. The border is the lowest normalized cut between the seeds.
    """
    graph = SurfaceGraph(points, NODE_COUNT)
    stem_tree = KDTree(stem_points[:: len(stem_points) // STEM_SAMPLE_COUNT + 1])
    stem_distances = stem_tree.query(1, graph.frame.to_world(graph.nodes)).distance[:, 0]
    collar = np.flatnonzero(stem_distances <= np.quantile(stem_distances, COLLAR_FRACTION))
    costs = graph.lengths / np.sqrt(graph.affinities.clip(MIN_PATH_AFFINITY))
    collar_paths = graph.compute_paths(collar, costs)
    paths = [trace_path(collar_paths, graph.node_index[tip]) for tip in tips]
    seeds = []
    for path, other_path in zip(paths, paths[::-1], strict=True):
        separations = graph.compute_paths(other_path).distance[path]
        is_apart = np.minimum.accumulate(separations) >= MIN_PATH_SEPARATION * graph.spacing
        seeds.append(path[: max(np.count_nonzero(is_apart), 1)])
    order, cuts = graph.compute_sweep(graph.solve_potential(seeds[1], seeds[0]))
    sizes = np.arange(1, len(graph) + 1)
    scores = cuts / np.maximum(sizes * (len(graph) - sizes), 1)
    is_valid = (sizes >= len(seeds[1])) & (sizes <= len(graph) - len(seeds[0]))
    return graph.select_points(order[: np.where(is_valid, scores, np.inf).argmin() + 1])


def split_siliques(points: np.ndarray, tips: list[int]) -> np.ndarray:
    """Return the mask (N,) of the `points` (N, 3) that belong to the second of two `tips`.

    Siliques are nearly straight and may cross, so two lines are fitted, as in k-means.
    """
    tip_distances = compute_norms(points - points[tips][:, None])
    members = tip_distances <= np.quantile(tip_distances, TIP_FRACTION, axis=1, keepdims=True)
    is_second = tip_distances[1] < tip_distances[0]
    members &= np.array([~is_second, is_second])
    for _ in range(LINE_ITERATIONS):
        if members.sum(axis=1).min() < 2:
            break
        first, second = (_compute_line_distances(points, points[mask]) for mask in members)
        is_second = second < first
        members = np.array([~is_second, is_second])
    return is_second


def _compute_line_distances(points: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the distance (N,) of `points` (N, 3) from the principal axis of `members` (M, 3)."""
    return compute_norms((points - members.mean(axis=0)) @ compute_principal_axes(members)[1:].T)
