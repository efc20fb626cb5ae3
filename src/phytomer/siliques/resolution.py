"""Scale selection: estimate the point spacing and the silique radius by multi-scale PCA."""

import numpy as np

from phytomer.geometry.clusters import label_connected_components
from phytomer.geometry.jit import map_in_threads
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import compute_morton_order, quantize_voxel_size, voxelize
from phytomer.geometry.shortest_paths import build_knn_edges

PROBE_COUNT, NEIGHBOR_COUNT = 1500, 14
# Denser clouds are subsampled first; 2,000 siliques are then still several points wide.
MAX_POINTS = 1_000_000
SCALE_STEP, MAX_SCALE_COUNT, MIN_VOXELS = 1.25, 64, 60
# A neighbourhood is linear if its second eigenvalue is below this fraction of its first.
LINEAR_VARIANCE_RATIO = 0.15
# Pedicels and beaks become linear first and stems last; siliques are at this quantile.
SILIQUE_QUANTILE = 0.35
# The linear fraction falls as siliques merge. At larger scales a whole raceme is linear, so the
# search stops after the first peak.
MIN_LINEAR_FRACTION, STOP_PEAK_FRACTION = 0.025, 0.75
# A tube becomes linear at a voxel size of about this many radii.
LINE_RADII = 1.6
# In point spacings. Finer scales are the slowest, and could only give a radius below the spacing.
FIRST_SCALE = SCALE_STEP**2
# Keeps the voxel indices of a cloud in its canonical frame within the grid's range.
MIN_VOXEL_SIZE = 2e-5
# On a surface, links to four neighbours connect most of a patch. If the typical component has fewer
# points than the minimum, it is a clump of near-copies, as merged scans have.
PATCH_COUNT, PATCH_POINT_COUNT, MIN_COMPONENT_POINTS = 16, 400, 40
MAX_MERGE_COUNT, MERGE_SPACINGS = 6, 1.5


def estimate_scales(points: np.ndarray) -> tuple[float, float]:
    """Return the point spacing of `points` (N, 3), and the typical radius of their thin tubes."""
    sample, probes = _sample_points_and_probes(points)
    spacing = _measure_spacing(sample, probes)
    return spacing, _estimate_tube_radius(sample, probes, spacing)


def estimate_point_spacing(points: np.ndarray) -> float:
    """Return the smallest voxel size at which the surfaces in `points` (N, 3) stay connected."""
    return _measure_spacing(*_sample_points_and_probes(points))


def _measure_spacing(points: np.ndarray, probes: np.ndarray) -> float:
    """Return the spacing of `points` (N, 3) around `probes` (P, 3), merging any near-copies."""
    for _ in range(MAX_MERGE_COUNT):
        tree = KDTree(points)
        # Use the fourth neighbour: the first is a near-duplicate in some scans and not in others.
        spacing = max(float(np.median(tree.query(5, probes).distance[:, -1])), MIN_VOXEL_SIZE)
        patches = points[tree.query(PATCH_POINT_COUNT, probes[:PATCH_COUNT]).index]
        if len(points) < PATCH_POINT_COUNT or not _is_clumped(patches):
            break
        merged = voxelize(points, MERGE_SPACINGS * spacing).centroids
        points, probes = _sample_points_and_probes(merged)
    return spacing


def _is_clumped(patches: np.ndarray) -> bool:
    """Return whether the 4-NN graphs of `patches` (P, K, 3) fall into small components."""
    sizes = []
    for patch in patches:
        edges = build_knn_edges(KDTree(patch).query(5).index)
        component = label_connected_components(len(patch), edges)
        sizes.append(np.bincount(component)[component])
    return bool(np.median(sizes) < MIN_COMPONENT_POINTS)


def _estimate_tube_radius(points: np.ndarray, probes: np.ndarray, point_spacing: float) -> float:
    """Return the typical radius of the thin tubes in `points` (N, 3), at least `point_spacing`.

    The voxel size increases until the neighbourhood of each of `probes` (P, 3) is linear.
    """

    def find_linear_probes(voxel_size: float) -> np.ndarray | None:
        centroids = voxelize(points, quantize_voxel_size(voxel_size)).centroids
        if len(centroids) < MIN_VOXELS:
            return None
        neighbors = KDTree(centroids).query(NEIGHBOR_COUNT, probes).index
        eigenvalues = compute_local_pca(centroids, neighbors).eigenvalues
        return eigenvalues[:, 1] < LINEAR_VARIANCE_RATIO * eigenvalues[:, 0]

    voxel_sizes = FIRST_SCALE * point_spacing * SCALE_STEP ** np.arange(MAX_SCALE_COUNT)
    linear_scale, peak_fraction, rng = np.full(PROBE_COUNT, np.nan), 0.0, np.random.default_rng(0)
    for voxel_size, is_linear in zip(
        voxel_sizes, map_in_threads(find_linear_probes, voxel_sizes), strict=False
    ):
        if is_linear is None:
            break
        is_newly_linear = is_linear & np.isnan(linear_scale)
        linear_scale[is_newly_linear] = voxel_size * SCALE_STEP ** rng.uniform(
            -1, 0, np.count_nonzero(is_newly_linear)
        )
        peak_fraction = max(peak_fraction, is_linear.mean())
        if (
            peak_fraction > MIN_LINEAR_FRACTION
            and is_linear.mean() < STOP_PEAK_FRACTION * peak_fraction
        ):
            break
    if peak_fraction < MIN_LINEAR_FRACTION:
        return point_spacing
    return max(float(np.nanquantile(linear_scale, SILIQUE_QUANTILE)) / LINE_RADII, point_spacing)


def _sample_points_and_probes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `MAX_POINTS` of `points`, and `PROBE_COUNT` random points among them."""
    rng = np.random.default_rng(0)
    if len(points) <= MAX_POINTS:
        return points, points[rng.integers(len(points), size=PROBE_COUNT)]
    points = points.take(rng.choice(len(points), MAX_POINTS, replace=False), axis=0)
    probes = points[rng.integers(len(points), size=PROBE_COUNT)]
    # In Morton order, the sample's k-d tree and voxels are quicker to build.
    return points.take(compute_morton_order(points), axis=0), probes
