"""The extraction of a missed organ from the points around one click."""

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM
from phytomer.editing.surface_graph import SurfaceGraph, trace_path
from phytomer.geometry.clusters import compute_majority_labels
from phytomer.geometry.transforms import compute_norms

NODE_COUNT = 4000
# Nodes of a lower potential are behind a sink, and cannot be part of the organ.
MIN_POTENTIAL = 1e-3
MIN_ORGAN_NODES = 6
# A leaf in the background extends at most this many times the click's distance from the plant.
MAX_EXTENT_RATIO = 2.0
# Nor is it larger than this many times the largest known organ.
MAX_SIZE_RATIO = 2
# A silique is searched within this many median silique lengths; beyond the fraction lie sinks.
SILIQUE_RADIUS, SHELL_FRACTION = 1.5, 0.9
# The cut is about constant along a pedicel; the first within this factor of the lowest is taken.
PEDICEL_TOLERANCE = 2.0
# A silique has at least as many nodes as lie within this many median lengths of the click.
MIN_LENGTH = 0.3


def grow_leaf(points: np.ndarray, instance: np.ndarray, seed: int, base: np.ndarray) -> np.ndarray:
    """Return the indices of the leaf around the point `seed`, among the points of its instance.

    `points` is (N, 3), `instance` (N,) and the stem's `base` (3,). The paths from the base to the
    tips of the known organs are no part of the new leaf, so they are the sinks of its potential.
    """
    host, is_used = instance[seed], instance != NOT_PLANT
    if host == NOT_PLANT:  # A leaf is no longer than the rest of the plant is tall.
        radius = compute_norms(points[is_used] - base).max()
        is_used |= compute_norms(points - points[seed]) <= radius
    indices = np.flatnonzero(is_used)
    graph = SurfaceGraph(points.take(indices, axis=0), NODE_COUNT)
    labels = compute_majority_labels(graph.node_index, instance[indices])
    source = graph.node_index[indices.searchsorted(seed)]
    base_node = compute_norms(graph.nodes - graph.frame.to_local(base[None])).argmin()
    base_paths, source_paths = graph.compute_paths([base_node]), graph.compute_paths([source])
    is_sink = labels != host
    is_sink[base_node] = True
    if host == NOT_PLANT:  # The pot and the soil must not count as the rest of the leaf.
        gap = source_paths.distance[is_sink].min() + MIN_ORGAN_NODES * graph.spacing
        is_sink |= source_paths.distance > MAX_EXTENT_RATIO * gap
        largest_size = np.bincount(labels)[STEM:].max()
        is_sink[source_paths.order[MAX_SIZE_RATIO * largest_size :]] = True
    for number in np.unique(labels[labels >= FIRST_ORGAN]):
        # The host's own tip is far from both the base and the click.
        distances = base_paths.distance + (number == host) * source_paths.distance
        is_sink[trace_path(base_paths, np.where(labels == number, distances, -1).argmax())] = True
    selected = indices[_cut_around_source(graph, source, is_sink, MIN_ORGAN_NODES, 1)]
    return selected[instance[selected] == host]


def grow_silique(
    points: np.ndarray, instance: np.ndarray, seed: int, silique_length: float
) -> np.ndarray:
    """Return the indices of the silique around the point `seed`, without its pedicel.

    `points` is (N, 3) and `instance` (N,). `silique_length` is typical of the plant.
    """
    distances = compute_norms(points - points[seed]) / (SILIQUE_RADIUS * silique_length)
    # A missed silique is often partly stem and partly not plant.
    is_host = instance <= STEM if instance[seed] <= STEM else instance == instance[seed]
    indices = np.flatnonzero((distances <= 1) & (is_host | (instance == STEM)))
    graph = SurfaceGraph(points[indices], NODE_COUNT, has_creases=False)
    is_sink = np.zeros(len(graph), np.bool_)
    is_sink[graph.node_index[(distances[indices] > SHELL_FRACTION) | ~is_host[indices]]] = True
    source = graph.node_index[indices.searchsorted(seed)]
    is_near = (
        graph.compute_paths([source]).distance * graph.frame.scale < MIN_LENGTH * silique_length
    )
    min_size = max(int(np.count_nonzero(is_near & ~is_sink)), MIN_ORGAN_NODES)
    selected = indices[_cut_around_source(graph, source, is_sink, min_size, PEDICEL_TOLERANCE)]
    return selected[is_host[selected]]


def _cut_around_source(
    graph: SurfaceGraph, source: int, is_sink: np.ndarray, min_size: int, tolerance: float
) -> np.ndarray:
    """Return the mask of the points in a level set of the potential around the node `source`.

    It is the smallest set of at least `min_size` nodes whose cut per node is within the factor
    `tolerance` of the lowest. `is_sink` is (V,).
    """
    is_sink[source] = False
    if not is_sink.any():
        return graph.select_points(np.arange(len(graph)))
    potential = graph.solve_potential(np.array([source]), np.flatnonzero(is_sink))
    order, cuts = graph.compute_sweep(potential)
    max_size = max(np.count_nonzero(potential > MIN_POTENTIAL), min_size)
    scores = (cuts / np.arange(1, len(graph) + 1))[:max_size]
    scores[: min_size - 1] = np.inf
    return graph.select_points(order[: np.argmax(scores <= tolerance * scores.min()) + 1])
