"""The second pass: decode the labelling network's output into organ instances."""

from typing import NamedTuple

import numpy as np

from phytomer.cloud import NOT_PLANT, STEM, Organ
from phytomer.geometry.neighbors import KDTree
from phytomer.shoots.auto.background import find_debris, find_false_background
from phytomer.shoots.auto.fragment_merging import Leaves, merge_fragments
from phytomer.shoots.auto.fragments import Links, build_fragments, score_links
from phytomer.shoots.auto.graph import ShootGraph, find_node_components
from phytomer.shoots.auto.network import ShootModel, ShootOutput

# A cluster with a smaller fraction of the plant's nodes is stem, not an ear or a tassel.
MIN_EAR_FRACTION, MIN_TASSEL_FRACTION = 0.008, 0.008
# Ears are rare among the training nodes, so the network under-predicts them.
CLASS_LOGIT_BIAS = np.array([0, 0, 0, 1, 0], np.float32)
# The number of nearest nodes that vote on a boundary point's label.
VOTING_NODE_COUNT = 4
# For each `Organ` value, its column of `NodeLabels.probabilities`.
CLASS_INDEX = np.array([0, 1, 2, 1, 1, 1])


class NodeLabels(NamedTuple):
    """The `instance` (N,) of each graph node, and the `Organ` value of each instance.

    `probabilities` (N, 3) are for not plant, stem (with ears and tassel) and leaf.
    `background_probability` (N,) is the network's own, before any node was returned to the plant.
    """

    instance: np.ndarray
    instance_organs: np.ndarray
    probabilities: np.ndarray
    leaves: Leaves
    links: Links
    background_probability: np.ndarray


def label_nodes(model: ShootModel, graph: ShootGraph, output: ShootOutput, crop: str) -> NodeLabels:
    """Label the nodes of `graph`: leaves from the base upward, then maize ears and tassel."""
    logits = output.class_logits + CLASS_LOGIT_BIAS
    background_probability = model.label.ops.apply_softmax(logits)[:, Organ.NOT_PLANT]
    logits[find_false_background(graph, logits.argmax(axis=1)), Organ.NOT_PLANT] = -np.inf
    not_plant, stem, leaf, ear, tassel = model.label.ops.apply_softmax(logits).T
    probabilities = np.stack([not_plant, stem + ear + tassel, leaf], axis=1)
    organ = probabilities.argmax(axis=1)
    is_leaf = organ == Organ.LEAF
    leaves = Leaves([])
    links = score_links(model.label, graph.levels, output.hidden, is_leaf)
    if is_leaf.any():
        fragments = build_fragments(model.label, graph.points, output, is_leaf, links)
        leaves = merge_fragments(model.join, fragments, crop)
    if (is_debris := find_debris(graph, organ, leaves.nodes)).any():
        organ[is_debris], is_leaf[is_debris] = Organ.NOT_PLANT, False
        probabilities[is_debris] = 1, 0, 0
        leaves = leaves._replace(nodes=[nodes[~is_debris[nodes]] for nodes in leaves.nodes])
        leaves = leaves.select_leaves(np.flatnonzero([len(nodes) for nodes in leaves.nodes]))
    organ_nodes = [(Organ.LEAF, nodes) for nodes in leaves.nodes]
    is_stem, plant_node_count = organ == Organ.STEM, np.count_nonzero(organ)
    if crop == "maize":
        ears = find_node_components(graph, is_stem & (ear > stem + tassel))
        organ_nodes += [
            (Organ.EAR, nodes) for nodes in ears if len(nodes) > MIN_EAR_FRACTION * plant_node_count
        ]
        tassel_nodes = np.flatnonzero(is_stem & (tassel > stem + ear))
        if len(tassel_nodes) > MIN_TASSEL_FRACTION * plant_node_count:
            organ_nodes.append((Organ.TASSEL, tassel_nodes))

    instance = np.where(organ == Organ.NOT_PLANT, NOT_PLANT, STEM).astype(np.int32)
    for label, (_, nodes) in enumerate(organ_nodes, STEM + 1):
        instance[nodes] = label
    is_rejected = is_leaf & (instance == STEM)
    if is_rejected.any() and not is_rejected.all():  # Rejected fragments join the nearest organ.
        instance[is_rejected] = instance[~is_rejected][
            KDTree(graph.points[~is_rejected]).query_nearest_index(graph.points[is_rejected])
        ]
    instance_organs = np.array(
        [Organ.NOT_PLANT, Organ.STEM, *(organ_type for organ_type, _ in organ_nodes)], np.uint8
    )
    return NodeLabels(
        instance, instance_organs, probabilities, leaves, links, background_probability
    )


def label_points(points: np.ndarray, graph: ShootGraph, node_labels: NodeLabels) -> np.ndarray:
    """Transfer `node_labels` to `points` (M, 3), by distance-weighted voting at boundaries."""
    instance, finest_level = node_labels.instance, graph.levels[0]
    labels = instance[finest_level.parent_index]
    is_boundary = (instance[finest_level.neighbors] != instance[:, None]).any(axis=1)
    boundary_points = np.flatnonzero(is_boundary[finest_level.parent_index])
    if not len(boundary_points):
        return labels
    voting_nodes, distance = KDTree(graph.points).query(VOTING_NODE_COUNT, points[boundary_points])
    weight = 1 / (np.square(distance / (distance[:, -1:] + 1e-9)) + 0.1) - 1 / 1.1 + 1e-6
    candidates = instance[voting_nodes]
    class_index = CLASS_INDEX[node_labels.instance_organs][candidates]
    # A node votes for another instance with its probability of that instance's class, unless both
    # instances are of one class.
    support = node_labels.probabilities[voting_nodes[:, None, :], class_index[:, :, None]]
    is_competing = (class_index[:, :, None] == class_index[:, None, :]) & (
        candidates[:, :, None] != candidates[:, None, :]
    )
    votes = np.einsum("pcv,pv->pc", support * ~is_competing, weight)
    labels[boundary_points] = candidates[np.arange(len(boundary_points)), votes.argmax(axis=1)]
    return labels
