"""Stem detection by flow in a shortest-path forest. Lengths are in crop heights.

Each node is reached from the ground by its cheapest path, where vertical ascent costs least. The
paths of a whole plant then converge in its stem; a weed or a hanging leaf carries little flow.
"""

from dataclasses import dataclass

import numpy as np

from phytomer.errors import CloudError
from phytomer.geometry.clusters import group_indices, label_connected_components
from phytomer.geometry.heap import create_heap, pop_heap, push_heap
from phytomer.geometry.jit import compile_kernel, map_in_threads, prefetch_item
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.shortest_paths import build_knn_edges, count_subtree_nodes
from phytomer.geometry.transforms import compute_norms
from phytomer.plots.canopy import CanopyGraph

# Costs per unit length, where ascent costs 1: for lateral or downward movement, and for the height
# at which a path starts, which is above the ground if the stem base is occluded.
LATERAL_COST, START_HEIGHT_COST = 4.0, 6.0
# Paths start below this height.
MAX_ROOT_HEIGHT = 0.35
# Roots within this horizontal distance belong to one stem.
STEM_WIDTH = 0.03
# So do roots within this many node spacings, if their component is narrower than this width.
CONTACT_SPACINGS, MAX_BASE_WIDTH = 3.5, 0.1
# The axis fit starts from the best of these slopes, and uses about this many nodes.
CANDIDATE_SLOPES = np.mgrid[-4:5, -4:5].reshape(2, -1).T / 10
AXIS_NODE_COUNT, AXIS_REFITS = 500, 4
# A plant has at least these fractions of the median plant's size and height.
MIN_RELATIVE_SIZE, MIN_RELATIVE_HEIGHT = 0.06, 0.25
# Nodes with this fraction of the maximum flow form the stem; its base segment has this height.
TRUNK_FLOW_FRACTION, BASE_SEGMENT_HEIGHT = 0.15, 0.15


@dataclass(frozen=True)
class Stems:
    """The axis of each of P stems: through `origins` (P, 3), with `slopes` (P, 2) of xy over z."""

    origins: np.ndarray
    slopes: np.ndarray
    start_heights: np.ndarray
    """The height of the lowest scanned node of each stem."""
    base_labels: np.ndarray
    """For each node, the stem whose base segment contains it, or -1."""

    def select_stems(self, mask: np.ndarray) -> Stems:
        """Return the stems in `mask` (P,), renumbered from 0."""
        base_labels = renumber_labels(mask, self.base_labels)
        return Stems(self.origins[mask], self.slopes[mask], self.start_heights[mask], base_labels)


def renumber_labels(mask: np.ndarray, plants: np.ndarray) -> np.ndarray:
    """Renumber the labels `plants` among those in `mask`; excluded labels and -1 become -1."""
    return np.append(np.where(mask, mask.cumsum() - 1, -1), -1).astype(np.int32)[plants]


def compute_weighted_median(values: np.ndarray, sizes: np.ndarray) -> float:
    """Compute the median of `values` weighted by `sizes`, which is robust to many small weeds."""
    return float(np.quantile(values, 0.5, weights=sizes, method="inverted_cdf"))


def find_stems(canopy: CanopyGraph) -> Stems:
    """Detect the stems in `canopy` whose path trees are large and tall enough to be plants."""
    points, heights = canopy.graph.points, canopy.heights
    start_costs = np.where(
        heights < MAX_ROOT_HEIGHT, START_HEIGHT_COST * np.maximum(heights, 0), np.inf
    )
    root, flow = _compute_ground_paths(
        points, canopy.offsets, canopy.adjacency, start_costs.astype(np.float32)
    )
    roots = np.flatnonzero(root == np.arange(len(root)))
    if not len(roots):
        raise CloudError("found no stems that reach down toward the ground")
    group = np.full(len(root) + 1, -1, np.int32)
    group[roots] = _group_roots(points[roots], flow[roots], canopy.graph.spacing)
    groups = group_indices(group[root])
    sizes = np.array([canopy.size_weights[nodes].sum() for nodes in groups])
    max_heights = np.array([heights[nodes].max() for nodes in groups])
    is_large = sizes >= MIN_RELATIVE_SIZE * compute_weighted_median(sizes, sizes)
    selected = np.flatnonzero(
        is_large
        & (max_heights >= MIN_RELATIVE_HEIGHT * compute_weighted_median(max_heights, sizes))
    )
    start_heights, (base_labels, labels) = (
        max_heights[selected],
        np.full((2, len(root)), -1, np.int32),
    )
    for plant, nodes in enumerate(groups[i] for i in selected):
        trunk = nodes[flow[nodes] >= TRUNK_FLOW_FRACTION * flow[nodes].max()]
        start_heights[plant] = heights[trunk].min()
        base_labels[trunk[heights[trunk] <= start_heights[plant] + BASE_SEGMENT_HEIGHT]] = labels[
            nodes
        ] = plant
    return fit_stem_axes(canopy, start_heights, base_labels, labels)


def fit_stem_axes(
    canopy: CanopyGraph, start_heights: np.ndarray, base_labels: np.ndarray, labels: np.ndarray
) -> Stems:
    """Fit each stem's axis from its nodes in `base_labels` (N,) through those in `labels` (N,)."""
    points, heights = canopy.graph.points, canopy.heights
    regions = group_indices(np.where(base_labels >= 0, base_labels, labels))

    def fit_region_axis(nodes: np.ndarray) -> np.ndarray:
        start = points[nodes[base_labels[nodes] >= 0]].mean(axis=0)
        return _fit_axis(points.take(nodes, axis=0), heights[nodes], start)

    axes = np.array(list(map_in_threads(fit_region_axis, regions)))
    return Stems(axes[:, :3].copy(), axes[:, 3:].copy(), start_heights, base_labels)


def compute_stem_bases(canopy: CanopyGraph, stems: Stems, labels: np.ndarray) -> np.ndarray:
    """Compute where each of `stems` meets the ground (P, 3), from its lowest nodes in `labels`.

    The axis is not used for this, since that of a bent stem misses the base.
    """
    points, heights = canopy.graph.points, canopy.heights
    plants = np.where(stems.base_labels >= 0, stems.base_labels, labels)
    plants[heights > stems.start_heights[plants] + BASE_SEGMENT_HEIGHT / 2] = -1
    bases = []
    for nodes, slope in zip(group_indices(plants), stems.slopes, strict=True):
        projected = points[nodes] - heights[nodes, None] * np.append(slope, 1)
        center = np.median(projected[stems.base_labels[nodes] >= 0], axis=0)
        bases.append(
            np.average(
                projected,
                axis=0,
                weights=_compute_robust_weights(compute_norms(projected - center) / 2),
            )
        )
    return np.array(bases)


def _group_roots(points: np.ndarray, flows: np.ndarray, spacing: float) -> np.ndarray:
    """Label the path roots `points` (R, 3) by stem.

    Each root merges with the nearby root of highest `flows`; groups in contact merge if their union
    is narrow.
    """
    planar, indices = np.ascontiguousarray(points[:, :2]), np.arange(len(points))
    neighbors = KDTree(planar).query(32)
    ranks = np.argsort(np.argsort(flows, kind="stable"))
    neighbor_ranks = np.where(
        neighbors.distance < max(STEM_WIDTH, 2 * spacing), ranks[neighbors.index], -1
    )
    merge_edges = np.column_stack(
        [indices, neighbors.index[indices, neighbor_ranks.argmax(axis=1)]]
    )
    contact_edges = build_knn_edges(neighbors.index)[
        neighbors.distance.ravel() < CONTACT_SPACINGS * spacing
    ]
    component = label_connected_components(len(planar), np.vstack([merge_edges, contact_edges]))
    # A wider component is weeds or residual ground, and may contain several stems.
    low, high = np.full((2, component.max() + 1, 2), [[[np.inf]], [[-np.inf]]])
    np.minimum.at(low, component, planar)
    np.maximum.at(high, component, planar)
    is_narrow = compute_norms(high - low) < MAX_BASE_WIDTH
    return label_connected_components(
        len(planar),
        np.vstack([merge_edges, contact_edges[is_narrow[component[contact_edges[:, 0]]]]]),
    )


def _fit_axis(points: np.ndarray, heights: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Fit a line to a stem by iteratively reweighted least squares, starting at `start`.

    Return (5,): its intersection with the ground, and its slopes along x and y.
    """
    stride = len(points) // AXIS_NODE_COUNT + 1
    points, heights = points[::stride].astype(np.float64), heights[::stride]
    # Initialize with the candidate slope through `start` that has the most support.
    offsets = points - start
    residuals = compute_norms(offsets[:, :2] - offsets[:, 2:] * CANDIDATE_SLOPES[:, None])
    weights = _compute_robust_weights(residuals)
    weights = weights[weights.sum(axis=1).argmax()]
    for _ in range(AXIS_REFITS):
        center = weights @ points / weights.sum()
        offsets = points - center
        rise = offsets[:, 2]
        # The ridge term keeps a very short stem vertical.
        slope = (weights * rise) @ offsets[:, :2] / (weights @ (rise**2 + STEM_WIDTH**2))
        weights = _compute_robust_weights(compute_norms(offsets[:, :2] - rise[:, None] * slope))
    origin = center - np.average(heights, weights=weights) * np.append(slope, 1)
    return np.append(origin, slope)


def _compute_robust_weights(residuals: np.ndarray) -> np.ndarray:
    """Weight the distances `residuals` by a cubed Cauchy kernel of scale `STEM_WIDTH`."""
    weights = 1 / (1 + np.square(residuals / STEM_WIDTH))
    return weights * weights * weights


@compile_kernel
def _compute_ground_paths(
    points: np.ndarray, offsets: np.ndarray, adjacency: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run Dijkstra's algorithm from the start `costs` (N,), which are updated in place.

    Return each node's root (-1 if unreachable), and the number of paths through it.
    """
    count, flat_points = len(points), points.reshape(-1)
    heap, size = create_heap(count), 0
    predecessor, order = np.arange(count, dtype=np.int32), np.empty(count, np.int32)
    root, visited_count = np.full(count, -1, np.int32), 0
    for node in range(count):
        if costs[node] < np.inf:
            size = push_heap(heap, size, node, costs[node])
    while size:
        node = pop_heap(heap, size)
        root[node] = node if predecessor[node] == node else root[predecessor[node]]
        order[visited_count], visited_count, size = node, visited_count + 1, size - 1
        # The front spans the whole plot, so the next node's data is rarely in the cache.
        prefetch_item(adjacency, offsets[heap[0][0]])
        prefetch_item(predecessor, heap[0][0])
        for edge in range(offsets[node], offsets[node + 1]):
            prefetch_item(flat_points, 3 * adjacency[edge])
            prefetch_item(costs, adjacency[edge])
            prefetch_item(heap[2], adjacency[edge])
        for edge in range(offsets[node], offsets[node + 1]):
            neighbor = adjacency[edge]
            if root[neighbor] < 0:
                x, y = points[neighbor, 0] - points[node, 0], points[neighbor, 1] - points[node, 1]
                z = points[neighbor, 2] - points[node, 2]
                step = np.sqrt(LATERAL_COST**2 * (x * x + y * y + min(z, 0) ** 2) + max(z, 0) ** 2)
                if costs[node] + step < costs[neighbor]:
                    costs[neighbor], predecessor[neighbor] = costs[node] + step, node
                    size = push_heap(heap, size, neighbor, costs[neighbor])
    return root, count_subtree_nodes(predecessor, order[:visited_count])
