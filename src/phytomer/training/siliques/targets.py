"""Training examples for the silique networks: their inputs with ground-truth targets."""

from typing import NamedTuple

import numpy as np

from phytomer.cloud import Organ
from phytomer.geometry.clusters import compute_majority_labels
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_canonical_frame
from phytomer.siliques.auto import contraction
from phytomer.siliques.auto.grouping import build_node_graph, cluster_nodes, load_perceptron
from phytomer.siliques.auto.skeleton_network import CLASSES, SkeletonNetwork, build_skeleton_graph
from phytomer.siliques.auto.skeleton_nodes import SkeletonNodes, sample_skeleton_nodes
from phytomer.siliques.published.pipeline import build_sparse_cloud
from phytomer.siliques.resolution import estimate_point_spacing
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.simulate.surfaces import LabelledPoints
from phytomer.training.dataset import TrainingSample


class ContractionExample(NamedTuple):
    """N voxels with their ground-truth axis `offsets` (N, 3) and `classes` (N,).

    `log_scale` is the log of the factor that corrects the voxel size, or None without siliques.
    """

    centroids: np.ndarray
    point_counts: np.ndarray
    offsets: np.ndarray
    classes: np.ndarray
    log_scale: float | None


class SkeletonExample(NamedTuple):
    """N nodes with their points' `class_fractions` (N, 4), and their silique (N,) or -1."""

    nodes: SkeletonNodes
    class_fractions: np.ndarray
    silique_labels: np.ndarray
    has_binary_labels: bool


class DGCNNExample(NamedTuple):
    """Downsampled `points` (N, 3) of about unit radius, and their silique mask (N,)."""

    points: np.ndarray
    is_silique: np.ndarray


def build_contraction_example(
    sample: TrainingSample, rng: np.random.Generator
) -> ContractionExample:
    """Voxelize a simulated `sample`, sometimes at a wrong size so that the network corrects it."""
    cloud, rotation = sample.cloud, sample_rotation(rng)
    points = (cloud.points @ rotation).astype(np.float32)
    min_size = estimate_point_spacing(points)
    target_size = max(contraction.VOXEL_RADII * 1.05 * sample.silique_radius, min_size)
    factor = rng.lognormal(0, 0.14) if rng.random() < 0.8 else np.exp(rng.uniform(-0.7, 1.6))
    voxel_size = max(target_size * factor, min_size)
    voxels = contraction.build_unit_voxels(points, voxel_size)
    tube_index = compute_majority_labels(voxels.voxel_index, cloud.instance) - 1
    is_plant = np.bincount(voxels.voxel_index, cloud.organ > 0) > 0
    # Of the non-plant voxels, a pot's have close neighbours and an outlier's do not.
    is_dense = KDTree(voxels.centroids).query(7).distance[:, -1] < 2
    classes = np.select(
        [tube_index >= 0, is_plant | is_dense],
        [contraction.TUBE, contraction.PLANAR],
        contraction.OUTLIER,
    )
    # The tube index, as a fourth coordinate, restricts each voxel to the axis of its own tube.
    axis_points = sample.tube_axes.points @ rotation / voxel_size
    tree = KDTree(np.column_stack([axis_points, 1e3 * sample.tube_axes.tube_index]))
    rows = np.flatnonzero(tube_index >= 0)
    queries = np.column_stack([voxels.centroids[rows], 1e3 * tube_index[rows]])
    offsets = np.zeros_like(voxels.centroids)
    offsets[rows] = axis_points[tree.query_nearest_index(queries)] - voxels.centroids[rows]
    log_scale = float(np.log(target_size / voxel_size)) if sample.silique_radius else None
    return ContractionExample(
        voxels.centroids, voxels.counts, offsets, classes.astype(np.int8), log_scale
    )


def build_skeleton_example(
    sample: TrainingSample,
    contraction_network: contraction.ContractionNetwork,
    pretrained_network: SkeletonNetwork | None,
) -> SkeletonExample:
    """Contract `sample` to skeleton nodes, and label each from its points.

    Binary labels do not separate siliques, so `pretrained_network` supplies the instances, and
    fine-tuning retains its link predictions.
    """
    cloud = _transform_to_canonical_frame(sample.cloud)
    contracted = contraction.contract_cloud(contraction_network, cloud.points)
    nodes, voxel_nodes = sample_skeleton_nodes(contracted)
    point_nodes = voxel_nodes[contracted.voxels.voxel_index]
    point_nodes, cloud = point_nodes[point_nodes >= 0], cloud.select_points(point_nodes >= 0)
    class_counts = np.column_stack(
        [np.bincount(point_nodes, cloud.organ == organ, len(nodes.points)) for organ in CLASSES]
    )
    class_fractions = (class_counts / class_counts.sum(axis=1, keepdims=True)).astype(np.float32)
    instance = np.where(cloud.organ == Organ.SILIQUE, cloud.instance, 0)
    labels = compute_majority_labels(point_nodes, instance) - 1
    if sample.has_binary_labels and pretrained_network and labels.max() >= 0:
        graph = build_skeleton_graph(nodes)
        is_silique = labels[graph.node_order] >= 0
        node_graph = build_node_graph(
            pretrained_network,
            graph,
            SkeletonNodes(*(values[graph.node_order] for values in nodes)),
            pretrained_network(graph.levels),
            is_silique.astype(np.float32),
        )
        clusters = cluster_nodes(node_graph, load_perceptron("merge"))
        labels[graph.node_order[is_silique]] = clusters.labels
    return SkeletonExample(nodes, class_fractions, labels, sample.has_binary_labels)


def build_dgcnn_example(
    sample: TrainingSample, point_count: int, rng: np.random.Generator
) -> DGCNNExample:
    """Downsample `sample` to about `point_count` points, as the published method does.

    A simulated plant is small, so it gets fewer, down to the spacing that a large plant would have.
    """
    if sample.tube_axes is not None:
        point_count = int(point_count * 2 ** rng.uniform(-1.5, 0))
    cloud = _transform_to_canonical_frame(sample.cloud)
    sparse_points, scale = build_sparse_cloud(cloud.points, point_count)
    organ = cloud.organ[KDTree(cloud.points).query_nearest_index(sparse_points)]
    return DGCNNExample(sparse_points / scale, organ == Organ.SILIQUE)


def _transform_to_canonical_frame(cloud: LabelledPoints) -> LabelledPoints:
    """Return `cloud` in its canonical frame, without the far outliers that the frame excludes."""
    frame, is_inlier = compute_canonical_frame(cloud.points)
    return cloud._replace(points=frame.to_local(cloud.points)).select_points(is_inlier)
