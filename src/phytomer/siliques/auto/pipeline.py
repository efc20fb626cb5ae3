"""The default silique segmentation pipeline."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, Organ
from phytomer.geometry.clusters import compact_labels
from phytomer.geometry.jit import limit_blas_threads, run_in_blocks
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms
from phytomer.networks.operations import Operations
from phytomer.preprocessing import NormalizedCloud, Segmentation
from phytomer.settings.siliques import CountSettings
from phytomer.siliques.auto.background_labels import label_background
from phytomer.siliques.auto.consensus import (
    GridResult,
    drop_unconfirmed_siliques,
    find_confirmed_siliques,
    transfer_siliques,
    vote_on_siliques,
)
from phytomer.siliques.auto.contraction import (
    MAX_VOXELS,
    ContractedCloud,
    ContractionNetwork,
    build_unit_voxels,
    contract_cloud,
)
from phytomer.siliques.auto.grouping import SiliqueInstances, find_siliques
from phytomer.siliques.auto.skeleton_network import (
    SkeletonGraph,
    SkeletonNetwork,
    SkeletonOutput,
    build_skeleton_graph,
)
from phytomer.siliques.auto.skeleton_nodes import SkeletonNodes, sample_skeleton_nodes
from phytomer.siliques.model import load_auto_networks

# In assigning voxels to nodes, distance across a node's tangent counts this many times more.
RADIAL_DISTANCE_WEIGHT = 2.0
# With fewer points per voxel of a silique's radius, small siliques resemble pedicels.
MIN_POINTS_PER_VOXEL = 1.6
# Finer voxels separate siliques that are pressed together. A plant in pod whose mean confidence is
# below this is segmented again with them, and the better result is kept.
RETRY_CONFIDENCE, FINER_VOXEL_RATIO, MIN_RETRY_SILIQUES = 0.975, 0.8, 25
# If the two grids do not confirm this fraction of each other's siliques, as on a plant in flower,
# grids of these voxel size ratios join them in a vote.
MAX_UNCONFIRMED_FRACTION, VOTING_RATIOS = 0.06, (0.95, 0.9, 0.85, 0.975, 0.925, 0.875, 0.825)
UNSTABLE_MESSAGE = "many doubtful siliques were not counted; look at the flowers and bundles"


class NodePredictions(NamedTuple):
    """The skeleton `nodes` in the order of `graph`, and the networks' results for them."""

    nodes: SkeletonNodes
    graph: SkeletonGraph
    output: SkeletonOutput
    probabilities: np.ndarray
    """(N, 4) over `skeleton_network.CLASSES`."""
    point_nodes: np.ndarray
    """Each point's node, or -1 for an outlier."""


def label_auto(scan: NormalizedCloud, settings: CountSettings) -> Segmentation:
    """Contract `scan` to a skeleton, label its nodes, and transfer the labels to the points."""
    contraction_network, skeleton_network = load_auto_networks(settings.model)

    def segment_grid(contracted: ContractedCloud) -> tuple[NodePredictions, GridResult]:
        prediction = predict_nodes(skeleton_network, contracted)
        nodes, graph, output, probabilities, point_nodes = prediction
        siliques = find_siliques(skeleton_network, graph, nodes, output, probabilities[:, -1])
        return prediction, GridResult(siliques, point_nodes)

    def segment_finer_grid(ratio: float) -> tuple[NodePredictions, GridResult]:
        return segment_grid(refine_voxels(contraction_network, scan.points, contracted, ratio))

    warnings: tuple[str, ...] = ()
    with limit_blas_threads():
        grids = [segment_grid(contracted := contract_cloud(contraction_network, scan.points))]
        if _needs_finer_voxels(contracted, grids[0][1].siliques):
            grids.append(segment_finer_grid(FINER_VOXEL_RATIO))
            # In a sparser cloud, the finer voxels serve only to confirm.
            if contracted.voxels.counts.mean() * FINER_VOXEL_RATIO**2 >= MIN_POINTS_PER_VOXEL:
                max_count = max(len(result.siliques.confidences) for _, result in grids)
                grids.sort(key=lambda grid: -_compute_expected_f1(grid[1].siliques, max_count))
        (_, graph, _, probabilities, point_nodes), best = grids[0]
        siliques = best.siliques
        if len(grids) > 1:
            other = grids[1][1]
            is_confirmed = find_confirmed_siliques(best, other)
            agreement = np.append(is_confirmed, find_confirmed_siliques(other, best)).mean()
            if agreement > 1 - MAX_UNCONFIRMED_FRACTION:
                siliques = drop_unconfirmed_siliques(siliques, is_confirmed)
            else:
                results = chain([best, other], (segment_finer_grid(r)[1] for r in VOTING_RATIOS))
                siliques = vote_on_siliques([transfer_siliques(item, best) for item in results])
                warnings += (UNSTABLE_MESSAGE,)
    instance_organs, node_instance = _assign_instances(graph, probabilities, siliques.node_labels)
    instance = np.append(node_instance, NOT_PLANT).astype(np.int32)[point_nodes]
    confidences = dict(enumerate(siliques.confidences.tolist(), FIRST_ORGAN))
    if confidences and np.mean(contracted.voxels.counts) < MIN_POINTS_PER_VOXEL:
        warnings += ("the points are too far apart for the siliques' width",)
    return Segmentation(
        instance_organs[instance], instance, None, warnings, organ_confidence=confidences
    )


def refine_voxels(
    network: ContractionNetwork,
    points: np.ndarray,
    contracted: ContractedCloud,
    ratio: float = FINER_VOXEL_RATIO,
) -> ContractedCloud:
    """Contract `points` (N, 3) again, with voxels `ratio` times as large as in `contracted`."""
    voxel_size = ratio * contracted.voxel_size
    voxels = build_unit_voxels(points, voxel_size)
    return ContractedCloud(voxel_size, voxels, network(voxels.centroids, voxels.counts))


def _needs_finer_voxels(contracted: ContractedCloud, siliques: SiliqueInstances) -> bool:
    """Return whether `siliques` are uncertain, in a scan that is dense enough to look again."""
    counts = contracted.voxels.counts
    return bool(
        len(siliques.confidences) >= MIN_RETRY_SILIQUES
        and siliques.confidences.mean() < RETRY_CONFIDENCE
        and counts.mean() >= MIN_POINTS_PER_VOXEL
        and len(counts) / FINER_VOXEL_RATIO**2 < MAX_VOXELS
    )


def _compute_expected_f1(siliques: SiliqueInstances, true_count: int) -> float:
    """Return the F1 that the confidences of `siliques` predict, if there are `true_count`."""
    return 2 * float(siliques.confidences.sum()) / (len(siliques.confidences) + true_count)


def predict_nodes(
    skeleton_network: SkeletonNetwork, contracted: ContractedCloud
) -> NodePredictions:
    """Sample the skeleton nodes of `contracted`, and run `skeleton_network` on them."""
    nodes, voxel_nodes = sample_skeleton_nodes(contracted)
    graph = build_skeleton_graph(nodes)
    output = skeleton_network(graph.levels)
    nodes = SkeletonNodes(*(values[graph.node_order] for values in nodes))
    voxel_nodes = np.where(voxel_nodes < 0, -1, _find_nearest_nodes(contracted, nodes))
    probabilities = Operations().apply_softmax(output.class_logits)
    point_nodes = voxel_nodes.take(contracted.voxels.voxel_index)
    return NodePredictions(nodes, graph, output, probabilities, point_nodes)


def _assign_instances(
    graph: SkeletonGraph, probabilities: np.ndarray, silique_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each instance's `Organ` and each node's instance: siliques, then leaf components."""
    organ, component = label_background(
        graph.levels[0].neighbors, probabilities, silique_labels >= 0
    )
    instance = np.where(organ == Organ.NOT_PLANT, NOT_PLANT, STEM)
    instance[silique_labels >= 0] = silique_labels[silique_labels >= 0] + FIRST_ORGAN
    instance_organs = [Organ.NOT_PLANT, Organ.STEM, *[Organ.SILIQUE] * (silique_labels.max() + 1)]
    is_leaf = organ == Organ.LEAF
    if is_leaf.any():
        instance[is_leaf] = compact_labels(component[is_leaf]) + len(instance_organs)
    return np.array(
        instance_organs + [Organ.LEAF] * (instance.max() + 1 - len(instance_organs)), np.uint8
    ), instance


def _find_nearest_nodes(contracted: ContractedCloud, nodes: SkeletonNodes) -> np.ndarray:
    """Return the nearest of `nodes` to each contracted voxel, by an anisotropic distance."""
    axis_points = contracted.voxels.centroids + contracted.output.offsets
    candidates = KDTree(nodes.points).query(3, axis_points).index
    nearest = np.empty(len(candidates), np.int32)

    def select_candidates(rows: slice) -> None:
        offsets = axis_points[rows, None] - nodes.points.take(candidates[rows], axis=0)
        axial = np.einsum("nkj,nkj->nk", offsets, nodes.tangents.take(candidates[rows], axis=0))
        costs = np.square(RADIAL_DISTANCE_WEIGHT * compute_norms(offsets))
        costs -= (RADIAL_DISTANCE_WEIGHT**2 - 1) * np.square(axial)
        nearest[rows] = candidates[rows][np.arange(len(costs)), costs.argmin(axis=1)]

    run_in_blocks(select_candidates, len(candidates))
    return nearest
