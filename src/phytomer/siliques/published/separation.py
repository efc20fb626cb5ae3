"""Separation of silique points into instances, by Euclidean clustering and line RANSAC."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.clusters import compact_labels, group_indices
from phytomer.geometry.euclidean import extract_euclidean_clusters
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.ransac import LineFit, fit_lines_ransac
from phytomer.geometry.sampling import voxelize
from phytomer.geometry.transforms import compute_principal_axes
from phytomer.geometry.tube_axes import project_onto_tube_axes
from phytomer.settings.siliques import CountSettings
from phytomer.siliques.resolution import estimate_scales

# Smaller clusters are outliers, and are excluded from the median cluster size.
MIN_CLUSTER_POINTS = 30
# In silique widths: the voxel size, the largest tube radius, and the shortest typical silique.
VOXEL_WIDTHS, MAX_RADIUS_WIDTHS, MIN_SILIQUE_WIDTHS = 0.25, 0.6, 4.0
# In the canonical frame, whose unit is the RMS radius: a longer line is the whole plant.
MAX_SILIQUE_LENGTH = 1.2
# A typical silique is at this quantile of the clusters, since gaps make many of them fragments.
SIZE_QUANTILE, MAX_SIZING_CLUSTERS, MAX_SIZING_POINTS = 0.65, 60, 600
# In typical silique lengths: the longest silique, the longest gap in one, and the shortest one.
MAX_LENGTH_RATIO, MAX_GAP_LENGTHS, MIN_LENGTH_RATIO = 1.5, 0.4, 0.25
# `line_threshold` applies to a silique's surface. Its axis points scatter by this fraction of it.
AXIS_THRESHOLD_RATIO = 0.45
# As fractions of a typical silique's point count: the weakest line that is fitted, and the weakest
# one that defines a typical line.
MIN_FITTED_FRACTION, MIN_TYPICAL_FRACTION = 0.04, 0.1
# In silique widths: the probes for stem beyond the ends of a line, and their radius.
PROBE_DISTANCES, PROBE_RADIUS = (1.5, 2.5, 3.5), 0.8
# A stem as thick as a silique has about this many voxels in a probe, which reduces the log of the
# line's score by this penalty.
STEM_VOXEL_COUNT, STEM_PENALTY = 60, 2.0


class TypicalSilique(NamedTuple):
    """The size of a plant's typical silique."""

    length: float
    width: float
    point_count: float


def separate_siliques(
    points: np.ndarray,
    probabilities: np.ndarray,
    stem_points: np.ndarray,
    min_tube_width: float,
    settings: CountSettings,
    defaults: tuple[float, float],
) -> np.ndarray:
    """Label `points` (N, 3), whose silique `probabilities` are (N,), by their line; -1 is none.

    `stem_points` (M, 3) are the rest of the cloud. `min_tube_width` is estimated from all of it.
    `defaults` are the `line_threshold` and `min_line_share` for where `settings` has none.
    """
    rng = np.random.default_rng(0)
    # Either estimate can be too low: the whole cloud's is the pedicels' width where they dominate,
    # and that of `points` is their spacing where sparse labels leave thin strips of surface.
    tube_width = max(2 * estimate_scales(points)[1], min_tube_width)
    if not (typical := _measure_typical_silique(points, tube_width, settings, rng)):
        return np.full(len(points), -1, np.int32)
    # Voxels make an inlier count proportional to area, whatever the scan's density.
    surface = voxelize(points / np.float32(typical.width), VOXEL_WIDTHS).sort_by_morton_code()
    weights = np.bincount(surface.voxel_index, probabilities) / np.bincount(surface.voxel_index)
    weights *= len(points) / (typical.point_count * len(weights))
    # On the surfaces, a line between two touching siliques has more inliers than either's axis.
    axes = voxelize(project_onto_tube_axes(surface.centroids, MAX_RADIUS_WIDTHS), VOXEL_WIDTHS)
    length = typical.length / typical.width
    threshold = AXIS_THRESHOLD_RATIO * (settings.line_threshold or defaults[0])
    lines = _fit_clusters(
        axes.centroids, np.bincount(axes.voxel_index, weights), threshold, length, rng
    )
    densities = _measure_end_densities(
        lines, axes.centroids, stem_points / np.float32(typical.width)
    )
    lines = lines._replace(scores=lines.scores * np.exp(-STEM_PENALTY * densities))
    is_accepted = _select_lines(lines, length, settings.min_line_share or defaults[1])
    is_inlier = np.append(is_accepted, False)[lines.labels]
    if not is_inlier.any():
        return np.full(len(points), -1, np.int32)
    nearest = KDTree(axes.centroids[is_inlier]).query(1, axes.centroids)
    labels = compact_labels(lines.labels[is_inlier])[nearest.index[:, 0]]
    labels[nearest.distance[:, 0] > settings.cluster_distance] = -1
    return labels[axes.voxel_index[surface.voxel_index]]


def _measure_typical_silique(
    points: np.ndarray, tube_width: float, settings: CountSettings, rng: np.random.Generator
) -> TypicalSilique | None:
    """Measure the best line of each cluster of `points` (N, 3); most are single siliques.

    Returns None if the clusters are not elongated.
    """
    cluster = extract_euclidean_clusters(points, settings.cluster_distance * tube_width)
    clusters = [rows for rows in group_indices(cluster) if len(rows) >= MIN_CLUSTER_POINTS]
    sizes = []
    for rows in clusters[:: len(clusters) // MAX_SIZING_CLUSTERS + 1]:
        stride = len(rows) // MAX_SIZING_POINTS + 1
        sample = points[rows[::stride]]
        lines = fit_lines_ransac(sample, np.ones(len(sample)), tube_width, len(sample) / 4, rng)
        if 2 * len(line := sample[lines.labels == 0]) > len(sample):
            local = line @ compute_principal_axes(line).T
            # A circle's diameter is 2√2 standard deviations, taken normal to the plane of the bend.
            sizes.append((np.ptp(local[:, 0]), 8**0.5 * local[:, 2].std(), stride * len(line)))
    if not sizes:
        return None
    typical = TypicalSilique(*np.quantile(sizes, SIZE_QUANTILE, axis=0))
    typical = typical._replace(width=max(typical.width, tube_width / 2))
    is_plausible = MIN_SILIQUE_WIDTHS * typical.width < typical.length < MAX_SILIQUE_LENGTH
    return typical if is_plausible else None


def _fit_clusters(
    points: np.ndarray,
    weights: np.ndarray,
    threshold: float,
    length: float,
    rng: np.random.Generator,
) -> LineFit:
    """Fit lines to each Euclidean cluster of the axis `points` (N, 3), for siliques of `length`."""
    labels = np.full(len(points), -1, np.int32)
    scores: list[float] = []
    lengths: list[float] = []
    max_length, max_gap = MAX_LENGTH_RATIO * length, MAX_GAP_LENGTHS * length
    # The pieces of a silique that a gap has cut are fitted together.
    for rows in group_indices(extract_euclidean_clusters(points, max_gap)):
        lines = fit_lines_ransac(
            points[rows], weights[rows], threshold, MIN_FITTED_FRACTION, rng, max_length, max_gap
        )
        labels[rows] = np.where(lines.labels >= 0, lines.labels + len(scores), -1)
        scores += lines.scores.tolist()
        lengths += lines.lengths.tolist()
    return LineFit(labels, np.array(scores), np.array(lengths))


def _measure_end_densities(
    lines: LineFit, axis_points: np.ndarray, stem_points: np.ndarray
) -> np.ndarray:
    """Return the density (S,), from 0 to 1, of `stem_points` beyond each line's emptier end.

    A silique has a free tip, whereas a misclassified piece of stem continues at both ends. The
    `lines` label `axis_points` (N, 3), and all lengths are in silique widths.
    """
    if not len(stem_points) or not len(lines.scores):
        return np.zeros(len(lines.scores))
    probes = []
    for rows in group_indices(lines.labels + 1)[1:]:
        inliers = axis_points[rows]
        axis = compute_principal_axes(inliers)[0]
        for direction in (axis, -axis):
            axial = inliers @ direction
            end = inliers[axial > axial.max() - 1].mean(axis=0)
            probes.append(end + np.outer(PROBE_DISTANCES, direction))
    tree = KDTree(voxelize(stem_points, VOXEL_WIDTHS).centroids)
    counts = (tree.query(STEM_VOXEL_COUNT, np.vstack(probes)).distance < PROBE_RADIUS).sum(axis=1)
    return counts.reshape(len(lines.scores), 2, -1).mean(axis=2).min(axis=1) / STEM_VOXEL_COUNT


def _select_lines(lines: LineFit, length: float, min_share: float) -> np.ndarray:
    """Mask the `lines` with `min_share` of a typical score, for the typical silique `length`.

    The limit grows with the square root of a line's length, as the scatter of a chance line's score
    does. So a stunted silique passes, and a long line through the remains of others does not.
    """
    if not (is_typical := lines.scores > MIN_TYPICAL_FRACTION).any():
        return is_typical
    min_score = min_share * np.quantile(lines.scores[is_typical], SIZE_QUANTILE)
    return lines.scores > min_score * np.sqrt(np.maximum(lines.lengths / length, MIN_LENGTH_RATIO))
