"""Geometric signs that a scan is noise, a twig, a cut-off plant or several stems, in RMS radii."""

import numpy as np

from phytomer.geometry.convex_hull import find_hull_facets
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.shortest_paths import build_knn_edges, compute_edge_lengths
from phytomer.geometry.transforms import compute_norms, compute_rms_radius, normalize_vectors
from phytomer.shoots.auto.downsampling import WorkingCloud
from phytomer.shoots.auto.graph import ShootGraph, find_node_components

# The smallest local PCA eigenvalue over the largest. Noise has 0.4, and solid voxel plants 0.27.
MAX_ISOTROPY = 0.33
# The network takes less than a tenth of pure noise for a plant.
MAX_NOISE_PLANT_FRACTION = 0.3
# The surface area of the plant over the roundness of its leaves. Leafless soybean is mostly under
# 4, and real leafy plants are above 12.
MIN_LEAFINESS = 7.0
# The cutting plane is among this many of the largest facets of the convex hull, and is tested on
# this many of the points nearest to it, of which three define the facet.
FACET_COUNT, CUT_POINT_COUNT = 30, 20
# A surface crosses a plane if the cosine between their normals is below this.
MAX_CROSSING_COSINE = 0.75
# Points farther apart than this are separate contacts with a plane.
CONTACT_DISTANCE = 0.08
# Of real whole plants, about 1% score higher.
MAX_TRUNCATION_SCORE = 7.0
# A cut across the top is within 16 degrees of horizontal. Its points are within this many point
# spacings of its plane, and their normals have at most this cosine with the plane's.
MIN_TOP_COSINE, TOP_DEPTH, MAX_TOP_CROSSING_COSINE = 0.96, 0.25, 0.6
# Stems are counted in horizontal slabs, which start at these fractions of the stem's height. Each
# stem crosses most of a slab, and is this many times its radius away from the others.
SLAB_STARTS, SLAB_THICKNESS, MIN_SLAB_SPAN = (0.1, 0.2, 0.3, 0.4, 0.5), 0.2, 0.7
MIN_STEM_SEPARATION = 4.0


def is_volume(graph: ShootGraph, is_plant: np.ndarray) -> bool:
    """Return whether the `is_plant` nodes (N,) of `graph` are a small part of a filled volume."""
    if is_plant.mean() > MAX_NOISE_PLANT_FRACTION:
        return False
    eigenvalues = compute_local_pca(graph.points, graph.levels[0].neighbors[is_plant]).eigenvalues
    return bool(np.median(eigenvalues[:, 2] / (eigenvalues[:, 0] + 1e-12)) > MAX_ISOTROPY)


def is_leafless(graph: ShootGraph, is_plant: np.ndarray, is_leaf: np.ndarray) -> bool:
    """Return whether the `is_leaf` nodes (N,) of `graph` are thin tubes instead of blades."""
    if not is_leaf.any():
        return False
    points, neighbors = graph.points, graph.levels[0].neighbors
    lengths = compute_edge_lengths(points, build_knn_edges(neighbors)).reshape(neighbors.shape)
    spacing = lengths[is_plant].mean(axis=1)
    eigenvalues = compute_local_pca(points, neighbors[is_leaf]).eigenvalues
    roundness = np.quantile(np.sqrt(eigenvalues[:, 2] / (eigenvalues[:, 1] + 1e-12)), 0.25)
    return bool(np.square(spacing).sum() < MIN_LEAFINESS * roundness)


def has_several_stems(graph: ShootGraph, is_stem: np.ndarray) -> bool:
    """Return whether the `is_stem` nodes (N,) of `graph` form separate stalks side by side."""
    heights = graph.points[:, 2] / graph.points[is_stem, 2].max(initial=1e-6)
    for start in SLAB_STARTS:
        in_slab = is_stem & (heights > start) & (heights < start + SLAB_THICKNESS)
        stalks = [
            graph.points[nodes]
            for nodes in find_node_components(graph, in_slab)
            if np.ptp(heights[nodes]) > MIN_SLAB_SPAN * SLAB_THICKNESS
        ]
        if len(stalks) > 1:
            radius = max(np.linalg.eigvalsh(np.cov(stalk.T))[:2].sum() for stalk in stalks) ** 0.5
            centers = np.array([stalk[:, :2].mean(axis=0) for stalk in stalks])
            if compute_norms(np.ptp(centers, axis=0)) > MIN_STEM_SEPARATION * radius:
                return True
    return False


def is_truncated(cloud: WorkingCloud, is_plant: np.ndarray) -> bool:
    """Return whether the `is_plant` points (N,) of `cloud` end on one plane in several places.

    A whole plant touches a facet of its convex hull with three tips, or tangentially. The score of
    a facet is the density of the points that cross it, relative to the plant's mean density along
    its normal, times the number of separate contacts.
    """
    rows = np.flatnonzero(is_plant)
    points = cloud.points[rows] / np.float32(compute_rms_radius(cloud.points[rows]))
    candidate_count = 4 * CUT_POINT_COUNT
    if len(points) <= candidate_count or not len(
        planes := _find_hull_normals(points)[:FACET_COUNT]
    ):
        return False
    heights = planes @ points.T
    depths = heights.max(axis=1, keepdims=True) - heights
    extents = depths.max(axis=1)
    nearest = np.argpartition(depths, candidate_count, axis=1)[:, :candidate_count]
    normals = compute_local_pca(cloud.points, cloud.neighbors.index[rows[nearest.ravel()]]).normal
    cosines = np.einsum("fkd,fd->fk", normals.reshape(*nearest.shape, 3), planes)
    depths = np.take_along_axis(depths, nearest, axis=1)
    depths[np.abs(cosines) > MAX_CROSSING_COSINE] = np.inf
    order = np.argsort(depths, axis=1)[:, :CUT_POINT_COUNT]
    slab_depths = np.take_along_axis(depths, order[:, -1:], axis=1)[:, 0]
    contacts = points[np.take_along_axis(nearest, order, axis=1)]
    is_close = compute_norms(contacts[:, :, None] - contacts[:, None]) < CONTACT_DISTANCE
    contact_counts = (~np.tril(is_close, -1).any(axis=2)).sum(axis=1)
    densities = (CUT_POINT_COUNT - 3) / len(points) * extents / (slab_depths + 1e-4)
    return bool((densities * contact_counts).max() > MAX_TRUNCATION_SCORE)


def count_top_edge_points(cloud: WorkingCloud, is_plant: np.ndarray, up: np.ndarray) -> int:
    """Return the most `is_plant` points (N,) of `cloud` that end on one plane across `up` (3,).

    The top of a whole plant is a tip, or an arch that touches such a plane without crossing it.
    """
    rows = np.flatnonzero(is_plant)
    rows = rows[np.argsort(cloud.points[rows] @ up)[-(len(rows) // 3 + 1) :]]
    points, neighbors = cloud.points[rows].astype(np.float64), cloud.neighbors.index[rows]
    if not len(planes := _find_hull_normals(points)):
        return 0
    planes = np.vstack([planes, up])
    planes = planes[planes @ up > MIN_TOP_COSINE]
    heights = points @ planes.T
    spacing = np.median(compute_norms(cloud.points[neighbors[:, 1:5]] - points[:, None]))
    near, plane_index = np.nonzero(heights > heights.max(axis=0) - TOP_DEPTH * spacing)
    cosines = (compute_local_pca(cloud.points, neighbors[near]).normal * planes[plane_index]).sum(1)
    return int(np.bincount(plane_index, np.abs(cosines) < MAX_TOP_CROSSING_COSINE).max(initial=0))


def _find_hull_normals(points: np.ndarray) -> np.ndarray:
    """Return the outward normals (F, 3) of the hull of `points` (N, 3), largest facet first."""
    if (facets := find_hull_facets(points.astype(np.float64))) is None:
        return points[:0]
    first, second, third = points[facets.T]
    area_vectors = np.cross(second - first, third - first)
    return normalize_vectors(area_vectors[np.argsort(-compute_norms(area_vectors))])
