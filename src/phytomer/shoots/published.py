"""Distance field segmentation (DFSP, Wang et al. 2023) with Quickshift++.

It follows the authors' program; `docs/methods.md` lists the differences.
"""

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.errors import CloudError
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree, Neighbors, restrict_neighbors
from phytomer.geometry.quickshift import assign_to_cores, find_cores
from phytomer.geometry.sampling import compute_morton_order, downsample_points
from phytomer.geometry.transforms import build_frame_along_axis, compute_norms, normalize_vectors
from phytomer.preprocessing import NormalizedCloud, Segmentation
from phytomer.settings.shoots import SegmentSettings

# The constants of the authors' program.
POINT_LIMIT_TOLERANCE = 1.1
MIN_CORE_POINTS = 10
BASE_HEIGHT_FRACTION = 0.05
DIRECTION_MOMENTUM = 0.8
MAX_STEM_STEPS = 51
# Stem growth that adds no points for this many radii has left the plant; this bounds the loop.
MAX_EMPTY_STEPS = 10_000
# The weight of radial distance relative to height, so that a hanging tip is not a collar.
COLLAR_RADIAL_WEIGHT = 1.5
# A leaf with a smaller fraction of the points is counted, as by the authors, with a warning.
MIN_LEAF_FRACTION = 0.002


def segment_published(scan: NormalizedCloud, settings: SegmentSettings) -> Segmentation:
    """Label the stem and each leaf of `scan` by DFSP."""
    points = limit_point_count(scan.unique_points, settings.max_points)
    tree = KDTree(points)
    neighbors = tree.query(settings.k_ends)
    if scan.up is None:
        end_cores = find_organ_ends(points, neighbors, settings)
        base, radius, axis = select_stem_end(tree, end_cores, settings.k_feature)
    else:
        base, radius, axis = *estimate_upright_base(points, scan.up), scan.up
    local_points = transform_to_plant_frame(points, base, axis)
    is_stem = grow_stem(local_points, radius, settings.mu)
    if settings.k_leaves != settings.k_ends:
        neighbors = tree.query(settings.k_leaves)
    restrict_neighbors(points, neighbors, ~is_stem)
    leaf_labels = cluster_leaves(local_points, neighbors, is_stem, settings)
    instance = number_leaves_by_height(local_points, leaf_labels)[_find_source_indices(scan, tree)]
    return Segmentation(
        np.minimum(instance, Organ.LEAF), instance, base, _collect_warnings(instance)
    )


def limit_point_count(points: np.ndarray, max_points: int) -> np.ndarray:
    """Reduce `points` (N, 3) to about `max_points`, in an order independent of the input's."""
    if len(points) > POINT_LIMIT_TOLERANCE * max_points:
        return downsample_points(points, max_points)
    return points.take(compute_morton_order(points), axis=0)


def compute_core_ratio(alpha: float, beta: float) -> float:
    """Return the distance ratio equivalent to `alpha` and `beta`; this avoids large powers."""
    return float((1 - beta) ** (1 / (6 * alpha)))


def find_organ_ends(
    points: np.ndarray, neighbors: Neighbors, settings: SegmentSettings
) -> list[np.ndarray]:
    """Return the point indices of each Quickshift++ core of the distance from the centroid."""
    distance_field = compute_norms(
        points - points.mean(axis=0, dtype=np.float64).astype(np.float32)
    )
    ratio = compute_core_ratio(settings.alpha_ends, settings.beta_ends)
    cores = group_indices(
        find_cores(distance_field, neighbors, ratio, np.ones(len(points), np.bool_))
    )
    min_size = min(MIN_CORE_POINTS, sum(map(len, cores)) / max(len(cores), 1))
    end_cores = [core for core in cores if len(core) >= min_size]
    if len(end_cores) < 2:
        raise CloudError("the cloud has no separate stem end and leaf tip; is it a single plant?")
    return end_cores


def select_stem_end(
    tree: KDTree, end_cores: list[np.ndarray], k_feature: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the base (3,), radius and growth axis (3,) from the least planar and linear core."""
    cores = [tree.points[end] for end in end_cores]
    neighborhoods = tree.query(k_feature + 1, np.concatenate(cores)).index
    eigenvalues = (
        compute_local_pca(tree.points, neighborhoods).eigenvalues + np.finfo(np.float32).tiny
    )
    starts = np.cumsum([0] + [len(core) for core in cores[:-1]])
    thickness = np.add.reduceat(eigenvalues[:, 2] / eigenvalues.sum(axis=1), starts)
    linearity = np.add.reduceat(1 - eigenvalues[:, 1] / eigenvalues[:, 0], starts)
    stem_index = int(np.argmax(thickness / np.maximum(linearity, 1e-12)))
    medians = np.array([_compute_median(core) for core in cores])
    base = medians[stem_index]
    axis = normalize_vectors(np.delete(medians, stem_index, axis=0) - base).mean(axis=0)
    return base, float(compute_norms(cores[stem_index] - base).max()), axis


def estimate_upright_base(points: np.ndarray, up_axis: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the stem base (3,) and radius from the lowest `points` along a known `up_axis`."""
    height = points @ up_axis
    lowest_points = points[height <= height.min() + BASE_HEIGHT_FRACTION * np.ptp(height)]
    base = _compute_median(lowest_points)
    return base, float(np.median(compute_norms(lowest_points - base)))


def transform_to_plant_frame(points: np.ndarray, base: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return `points` relative to `base`, with z along `axis` and scaled by its norm.

    The scaling reproduces the authors' program, which does not normalize the axis.
    """
    local_points = build_frame_along_axis(points, base, axis).to_local(points)
    local_points[:, 2] *= np.linalg.norm(axis)
    return local_points


def grow_stem(local_points: np.ndarray, radius: float, mu: float) -> np.ndarray:
    """Grow the stem from the origin along median normalized vectors; return its mask (N,).

    A sphere of `radius` advances until it reaches the fraction `mu` of the plant's height.
    """
    order = np.argsort(local_points[:, 2])
    sorted_points = local_points.take(order, axis=0)
    heights = sorted_points[:, 2].astype(np.float64)
    max_height = heights[0] + mu * (heights[-1] - heights[0])
    is_stem = np.zeros(len(local_points), np.bool_)
    center, direction, step_count = np.zeros(3), np.zeros(3), 0
    for _ in range(MAX_STEM_STEPS + MAX_EMPTY_STEPS):
        if center[2] > max_height or step_count == MAX_STEM_STEPS:
            break
        slab = slice(*heights.searchsorted([center[2] - radius, center[2] + radius]))
        offsets = sorted_points[slab] - center
        is_new = (compute_norms(offsets) <= radius) & ~is_stem[order[slab]]
        if is_new.any():
            is_stem[order[slab][is_new]] = True
            median_direction = normalize_vectors(
                _compute_median(normalize_vectors(offsets[is_new]))
            )
            direction = normalize_vectors(
                (1 - DIRECTION_MOMENTUM) * median_direction + DIRECTION_MOMENTUM * direction
            )
            center, step_count = center + radius * direction, step_count + 1
        else:
            center[2] += radius
    return is_stem


def cluster_leaves(
    local_points: np.ndarray, neighbors: Neighbors, is_stem: np.ndarray, settings: SegmentSettings
) -> np.ndarray:
    """Cluster the non-stem points by Quickshift++ on the distance from the base; label from 0."""
    distance_field = compute_norms(local_points)
    cores = find_cores(
        distance_field,
        neighbors,
        compute_core_ratio(settings.alpha_leaves, settings.beta_leaves),
        ~is_stem,
    )
    return assign_to_cores(local_points, distance_field, neighbors, cores, ~is_stem)


def number_leaves_by_height(local_points: np.ndarray, leaf_labels: np.ndarray) -> np.ndarray:
    """Return instances (N,) with the leaves ordered by the height at which they near the axis."""
    instance = np.full(len(local_points), STEM, np.int32)
    collar_cost = local_points[:, 2] + COLLAR_RADIAL_WEIGHT * np.hypot(
        local_points[:, 0], local_points[:, 1]
    )
    leaves = sorted(
        filter(len, group_indices(leaf_labels)), key=lambda leaf: collar_cost[leaf].min()
    )
    for label, leaf in enumerate(leaves, FIRST_ORGAN):
        instance[leaf] = label
    return instance


def _find_source_indices(scan: NormalizedCloud, tree: KDTree) -> np.ndarray:
    """Return, for each point of `scan`, the index of the `tree` point that supplies its label."""
    if len(tree.points) == len(scan.points):  # The points were only reordered.
        return np.argsort(compute_morton_order(scan.points))
    return tree.query_dense(scan.points).index[:, 0]


def _collect_warnings(instance: np.ndarray) -> tuple[str, ...]:
    point_counts = np.bincount(instance)[FIRST_ORGAN:]
    if not len(point_counts):
        return ("no leaf was found",)
    small_leaf_count = np.count_nonzero(point_counts < MIN_LEAF_FRACTION * len(instance))
    return (f"{small_leaf_count} of the leaves may be slivers",) if small_leaf_count else ()


def _compute_median(points: np.ndarray) -> np.ndarray:
    """Return the per-axis median of `points`; faster than `np.median` on a few hundred points."""
    sorted_points = np.sort(points, axis=0)
    return (sorted_points[len(points) // 2] + sorted_points[(len(points) - 1) // 2]) / 2
