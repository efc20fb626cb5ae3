"""The curve skeleton of stem points: geodesic level sets, cut into unbranched segments."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.curves import compute_arc_lengths
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize
from phytomer.geometry.shortest_paths import (
    build_knn_edges,
    compute_edge_lengths,
    compute_shortest_paths,
    find_connecting_edges,
)
from phytomer.geometry.transforms import compute_norms, normalize_vectors

# Fractions of the stem's extent. A voxel is about as wide as the thinnest axis, a level is about
# as long as the thickest is wide, and a direction window averages over five levels.
VOXEL_FRACTION, LEVEL_FRACTION, WINDOW_FRACTION = 0.002, 0.01, 0.05
NEIGHBOR_COUNT = 8
# Longer edges, relative to the median distance of the last neighbour, cross a gap.
MAX_EDGE_RATIO = 2.0
# Smaller components are noise, or the mislabelled tips of siliques.
MIN_COMPONENT_VOXELS = 4
# A path within this many radii of a longer one follows the other side of the same tube.
DUPLICATE_RADII = 1.5
# In radians. An axis turns less within a window, so a sharper corner is a jump between two axes.
MAX_CORNER_ANGLE = 0.6
# Fewer nodes do not define a direction.
MIN_SEGMENT_NODES = 3
# In choosing the base: the fraction of the extent over which a tip's radius is measured, and the
# weight of that radius, which decides on a plant with few branches.
TIP_FRACTION, THICKNESS_EXPONENT = 0.15, 0.5


class StemGraph:
    """The connected k-NN graph (`points`, `edges`) of the voxel-downsampled stem."""

    def __init__(self, stem_points: np.ndarray) -> None:
        self.extent = float(np.ptp(stem_points, axis=0).max()) or 1.0
        self.voxel_size = VOXEL_FRACTION * self.extent
        self.level_size = LEVEL_FRACTION * self.extent
        self.window = WINDOW_FRACTION * self.extent
        points = voxelize(stem_points, self.voxel_size).sort_by_morton_code().centroids
        neighbors = KDTree(points).query(NEIGHBOR_COUNT + 1)
        max_length = MAX_EDGE_RATIO * np.median(neighbors.distance[:, -1])
        edges = build_knn_edges(neighbors.index)[neighbors.distance.ravel() <= max_length]
        component = label_connected_components(len(points), edges)
        sizes = np.bincount(component)
        is_retained = sizes[component] >= min(MIN_COMPONENT_VOXELS, sizes.max())
        edges = (is_retained.cumsum() - 1)[edges[is_retained[edges[:, 0]]]].astype(np.int32)
        self.points = points[is_retained]
        self.edges = np.vstack([edges, self._bridge_gaps(component[is_retained])]).astype(np.int32)

    def _bridge_gaps(self, component: np.ndarray) -> np.ndarray:
        """Return edges (E, 2) that connect the labels `component` (N,), found on a subsample."""
        cell = voxelize(self.points, self.level_size / 2).voxel_index.astype(np.int64)
        sample = np.unique(component.astype(np.int64) * len(cell) + cell, return_index=True)[1]
        inner = np.flatnonzero(np.diff(component[sample]) == 0)
        inner_edges = np.column_stack([inner, inner + 1]).astype(np.int32)
        return sample[find_connecting_edges(self.points[sample], inner_edges)]


class Skeleton(NamedTuple):
    """A tree of N nodes, in ascending geodesic distance from its root, node 0."""

    centers: np.ndarray
    radii: np.ndarray
    parent: np.ndarray
    lengths: np.ndarray
    """The length of the edge to the parent, without any part that crosses a gap."""


class Segment(NamedTuple):
    """An unbranched polyline of skeleton nodes, with V `centers` and `radii`."""

    centers: np.ndarray
    radii: np.ndarray
    loads: np.ndarray
    """(V,) the total length of the paths distal to each node."""

    def select_nodes(self, start: int, stop: int | None = None) -> Segment:
        """Return the part of the segment from node `start` to before node `stop`."""
        return Segment(*(values[start:stop] for values in self))

    def reverse(self) -> Segment:
        """Return the segment with its nodes in the opposite order."""
        return Segment(*(values[::-1] for values in self))


def build_skeleton(graph: StemGraph, root: np.ndarray) -> Skeleton:
    """Contract each connected level set of the geodesic distance from `root` (3,) to a node."""
    points, edges = graph.points, graph.edges
    source = compute_norms(points - root).argmin()
    paths = compute_shortest_paths(
        len(points), edges, compute_edge_lengths(points, edges), np.array([source])
    )
    level = (paths.distance / graph.level_size).astype(np.int32)
    cluster = label_connected_components(
        len(points), edges[level[edges[:, 0]] == level[edges[:, 1]]]
    )
    first_voxels = paths.order[np.sort(np.unique(cluster[paths.order], return_index=True)[1])]
    node = np.argsort(cluster[first_voxels])[cluster]
    values = np.column_stack([points, paths.distance]).astype(np.float64)
    counts = np.bincount(node)[:, None]
    means = np.column_stack([np.bincount(node, column) for column in values.T]) / counts
    deviations = np.square(values - means[node])
    # The variance of the geodesic distance is the axial part of the total variance.
    variances = np.bincount(node, deviations[:, :3].sum(axis=1) - deviations[:, 3]) / counts[:, 0]
    radii = np.sqrt(variances.clip(0) + (graph.voxel_size / 2) ** 2)
    centers, parent = means[:, :3], node[paths.predecessor[first_voxels]]
    lengths = compute_norms(centers - centers[parent])
    return Skeleton(centers, radii, parent, np.minimum(lengths, 1.5 * graph.level_size))


def extract_paths(skeleton: Skeleton, min_length: float) -> list[np.ndarray]:
    """Decompose `skeleton` into paths of node indices, longest first, each from base to tip.

    A path after the first has at least `min_length` outside the tubes of the longer ones.
    """
    centers, radii, parent, lengths = skeleton
    depth, successor = lengths.tolist(), [-1] * len(parent)
    for node in range(len(parent) - 1, 0, -1):
        above = parent[node]
        if lengths[above] + depth[node] > depth[above]:
            depth[above], successor[above] = lengths[above] + depth[node], node
    starts = [n for n in range(1, len(parent)) if successor[parent[n]] != n]
    paths: list[np.ndarray] = []
    is_covered = np.zeros(len(parent), np.bool_)
    for start in [0, *sorted(starts, key=lambda node: -depth[node])]:
        if paths and depth[start] < min_length:
            break
        nodes = [start]
        while successor[nodes[-1]] >= 0:
            nodes.append(successor[nodes[-1]])
        path = np.array(nodes)
        if not paths or lengths[path[~is_covered[path]]].sum() >= min_length:
            paths.append(path)
            nearest = KDTree(centers[path]).query(1, centers)
            tube_radii = np.minimum(radii[path], 2 * np.median(radii[path]))
            is_covered |= nearest.distance[:, 0] < DUPLICATE_RADII * tube_radii[nearest.index[:, 0]]
    return paths


def cut_segments(skeleton: Skeleton, paths: list[np.ndarray], window: float) -> list[Segment]:
    """Cut `paths` at junctions, at corners and at gaps longer than `window`.

    Shortest paths change axis where two axes touch, and these are the places where they can.
    """
    centers, radii, parent, lengths = skeleton
    loads = np.zeros(len(parent))
    on_path = np.sort(np.concatenate(paths))
    loads[on_path] = lengths[on_path]
    for node in range(len(parent) - 1, 0, -1):
        loads[parent[node]] += loads[node]
    is_junction = np.zeros(len(parent), np.bool_)
    is_junction[[parent[path[0]] for path in paths[1:]]] = True
    segments = []
    for path in paths:
        arc_lengths = compute_arc_lengths(centers[path])
        is_last = is_junction[path] | _find_corners(centers[path], arc_lengths, window)
        is_last[:-1] |= np.diff(arc_lengths) > window
        for start, stop in pairwise([0, *np.flatnonzero(is_last[:-1]) + 1, len(path)]):
            nodes = path[start:stop]
            if len(nodes) >= MIN_SEGMENT_NODES:
                segments.append(Segment(centers[nodes], radii[nodes], loads[nodes]))
    return segments or [Segment(centers[paths[0]], radii[paths[0]], loads[paths[0]])]


def _find_corners(centers: np.ndarray, arc_lengths: np.ndarray, window: float) -> np.ndarray:
    """Return the mask (V,) of the local maxima of the turning angle above `MAX_CORNER_ANGLE`."""
    offsets = arc_lengths - arc_lengths[:, None]
    before, after = (offsets <= 0) & (offsets > -window), (offsets >= 0) & (offsets < window)
    incoming = normalize_vectors(centers - before @ centers / before.sum(axis=1)[:, None])
    outgoing = normalize_vectors(after @ centers / after.sum(axis=1)[:, None] - centers)
    angles = np.arccos(np.einsum("ij,ij->i", incoming, outgoing).clip(-1, 1))
    angles[(before.sum(axis=1) < MIN_SEGMENT_NODES) | (after.sum(axis=1) < MIN_SEGMENT_NODES)] = 0
    return (angles > MAX_CORNER_ANGLE) & (angles >= ((before | after) * angles).max(axis=1))


def find_base(graph: StemGraph, min_length: float) -> np.ndarray:
    """Return the tip (3,) of the skeleton that is the plant's base, without a known vertical.

    Seen from the base all axes grow in about one direction, and the base is the thickest tip.
    """
    farthest = graph.points[compute_norms(graph.points - graph.points.mean(axis=0)).argmax()]
    skeleton = build_skeleton(graph, farthest)
    centers, radii, parent, _ = skeleton
    paths = extract_paths(skeleton, min_length)
    chords = np.array([centers[path[-1]] - centers[parent[path[0]]] for path in paths])
    tips = [paths[0][::-1], *paths]
    positions = centers[[path[-1] for path in tips]]
    # Moving the root to a tip reverses the edges between the two.
    resultants = compute_norms(chords.sum(axis=0) - 2 * (positions - centers[0]))
    tip_node_count = round(TIP_FRACTION / LEVEL_FRACTION)
    tip_radii = np.array([np.median(radii[path[-tip_node_count:]]) for path in tips])
    return positions[(resultants * tip_radii**THICKNESS_EXPONENT).argmax()]
