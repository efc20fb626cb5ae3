"""The pipeline of Qiao et al. 2023, with its length thresholds estimated from the cloud."""

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, Organ
from phytomer.geometry.euclidean import extract_euclidean_clusters
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import downsample_points
from phytomer.geometry.transforms import compute_norms
from phytomer.networks.layers import apply_sigmoid
from phytomer.preprocessing import NormalizedCloud, Segmentation
from phytomer.settings.siliques import CountSettings
from phytomer.siliques.model import load_dgcnn
from phytomer.siliques.published.coordinate_dgcnn import CoordinateDGCNN
from phytomer.siliques.published.dgcnn import DGCNN
from phytomer.siliques.published.separation import MIN_CLUSTER_POINTS, separate_siliques
from phytomer.siliques.resolution import estimate_scales

# In silique widths. At a finer spacing a silique exceeds the network's receptive field, so a small
# plant that needs downsampling gets fewer points than `max_points`, down to this minimum.
MIN_SPACING_WIDTHS, MIN_SPARSE_POINTS = 0.35, 2500
# A tube is one or two sparse points wide, so its class depends on where the samples fall.
SAMPLING_COUNT = 3
# The canopy is within this many sparse spacings of a silique: about the network's receptive field.
# It is sampled alone if it has less than this fraction of the sparse points.
CANOPY_MARGIN, MAX_CANOPY_FRACTION = 12, 0.7
# `line_threshold` and `min_line_share` by network: the coordinate one mislabels more of the stem,
# and short lines there would count as siliques.
LINE_DEFAULTS = {DGCNN: (0.9, 0.16), CoordinateDGCNN: (1.0, 0.4)}


def label_published(scan: NormalizedCloud, settings: CountSettings) -> Segmentation:
    """Classify a downsampled `scan`, map the classes to all points, and separate the siliques."""
    network = load_dgcnn(settings.model)
    silique_width = 2 * estimate_scales(scan.unique_points)[1]
    if isinstance(network, DGCNN):
        sparse_points, log_odds = _classify_canopy(
            network, scan.unique_points, settings.max_points, silique_width
        )
    else:
        sparse_points, scale = build_sparse_cloud(scan.unique_points, settings.max_points)
        log_odds = np.diff(network(sparse_points / scale))[:, 0]
    silique_indices, probabilities = _map_to_dense_cloud(
        sparse_points, log_odds, scan.points, settings.mapping_radius
    )
    # The paper's clouds were denoised first. Outliers labelled as stem would bias the height.
    cluster = extract_euclidean_clusters(scan.points, silique_width)
    is_outlier = np.bincount(cluster)[cluster] < MIN_CLUSTER_POINTS
    instance = np.where(is_outlier, NOT_PLANT, STEM).astype(np.int32)
    if len(silique_indices) > MIN_CLUSTER_POINTS:
        line_labels = separate_siliques(
            scan.points[silique_indices],
            probabilities,
            np.delete(scan.points, silique_indices, axis=0),
            silique_width,
            settings,
            LINE_DEFAULTS[type(network)],
        )
        instance[silique_indices[line_labels >= 0]] = line_labels[line_labels >= 0] + FIRST_ORGAN
    organ_types = np.array([Organ.NOT_PLANT, Organ.STEM, Organ.SILIQUE], np.uint8)
    return Segmentation(organ_types[np.minimum(instance, FIRST_ORGAN)], instance, None)


def build_sparse_cloud(points: np.ndarray, point_count: int) -> tuple[np.ndarray, np.float32]:
    """Downsample centred `points` to about `point_count`; return them and their 99% radius."""
    sparse_points = downsample_points(points, point_count)
    return sparse_points, np.float32(np.quantile(compute_norms(sparse_points), 0.99))


def _classify_canopy(
    network: DGCNN, points: np.ndarray, max_count: int, silique_width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a sampling (M, 3) of `points` (N, 3), and its mean silique log odds (M,).

    If a pot or leaves take much of a first sampling, only the points near siliques are sampled.
    """

    def classify_sampling(points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        # The shift moves the voxel grid, and the start of farthest-point sampling.
        shift = np.random.default_rng(seed).normal(size=3).astype(np.float32)
        sampling = downsample_points(points + shift, max_count)
        spacing_ratio = _compute_spacing(sampling) / (MIN_SPACING_WIDTHS * silique_width)
        count = max(round(len(sampling) * spacing_ratio**2), MIN_SPARSE_POINTS)
        if count < max_count < len(points):
            sampling = downsample_points(points + shift, count)
        return sampling - shift, np.diff(network(sampling))[:, 0]

    results = [classify_sampling(points, 0)]
    sampling, log_odds = results[0]
    if np.count_nonzero(log_odds > 0) >= MIN_CLUSTER_POINTS:
        distances = KDTree(sampling[log_odds > 0]).query(1, sampling).distance[:, 0]
        is_canopy = distances < CANOPY_MARGIN * _compute_spacing(sampling)
        if is_canopy.mean() < MAX_CANOPY_FRACTION:
            points = points[is_canopy[KDTree(sampling).query_dense(points).index[:, 0]]]
            results = []
    results += [classify_sampling(points, seed) for seed in range(len(results), SAMPLING_COUNT)]
    sampling = results[0][0]
    return sampling, np.mean(
        [values[KDTree(other).query_nearest_index(sampling)] for other, values in results], axis=0
    )


def _compute_spacing(points: np.ndarray) -> float:
    """Return the median distance from each of `points` (N, 3) to its nearest neighbour."""
    return float(np.median(KDTree(points).query(2).distance[:, -1]))


def _map_to_dense_cloud(
    sparse_points: np.ndarray,
    log_odds: np.ndarray,
    dense_points: np.ndarray,
    radius_spacings: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of `dense_points` within `radius_spacings` of a sparse silique point.

    Also returns their silique probabilities, from the `log_odds` of the nearest sparse point.
    """
    if not (is_silique := log_odds > 0).any():
        return np.empty(0, np.intp), np.empty(0)
    radius = radius_spacings * _compute_spacing(sparse_points)
    indices = np.flatnonzero(
        KDTree(sparse_points[is_silique]).query(1, dense_points).distance < radius
    )
    nearest = KDTree(sparse_points).query_dense(dense_points[indices]).index[:, 0]
    return indices, apply_sigmoid(log_odds)[nearest]
