"""Training examples for the shoot networks: input graphs with ground-truth targets."""

import numpy as np
import torch

from phytomer.cloud import FIRST_ORGAN, NOT_PLANT, STEM, Organ
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import normalize_vectors
from phytomer.networks.layers import GraphLevel
from phytomer.shoots.auto import graph_inputs
from phytomer.shoots.auto.downsampling import build_working_cloud
from phytomer.shoots.auto.graph import LEVEL_COUNT, ShootGraph
from phytomer.shoots.auto.network import CLASSES
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.training.batch_ops import ArrayBatch
from phytomer.training.dataset import TrainingSample
from phytomer.training.losses import LINK_SAMPLE_COUNTS, sample_links
from phytomer.training.shoots.dataset import STEM_OR_EAR, STEM_OR_TASSEL
from phytomer.training.shoots.defects import sample_defect

# The cost factor of an edge between two leaves, so that geodesics run along each leaf.
CROSSING_COST = 30.0
# The number of nodes whose embeddings are compared.
EMBEDDING_NODE_COUNT = 300
# The standard deviation, in RMS radii, of the target distribution of the base votes.
BASE_SIGMA = 0.05
# The ranges of the node count, relative to inference.
COARSE_NODE_FACTORS, FINE_NODE_FACTORS = (0.8, 1.1), (0.7, 1.1)

# For each ground-truth label, the mask of the `CLASSES` that are correct.
ALLOWED_CLASSES = np.eye(STEM_OR_TASSEL + 1, dtype=np.bool_)[:, CLASSES]
ALLOWED_CLASSES[STEM_OR_EAR] = ALLOWED_CLASSES[Organ.STEM] | ALLOWED_CLASSES[Organ.EAR]
ALLOWED_CLASSES[STEM_OR_TASSEL] = ALLOWED_CLASSES[Organ.STEM] | ALLOWED_CLASSES[Organ.TASSEL]

LINK_KEYS = ("link_edges", "link_features", "link_targets", "link_weights")
EMBEDDING_KEYS = ("embedding_nodes", "embedding_points", "embedding_instance", "embedding_weights")


def build_shoot_examples(sample: TrainingSample, rng: np.random.Generator) -> dict[str, ArrayBatch]:
    """Return a randomly rotated example of `sample` for each graph network, by network name.

    An example maps names to the arrays that `compute_shoot_losses` reads. The features are float16,
    which halves the size of the example files.
    """
    (labelled, defects), rotation = sample_defect(sample.cloud, rng), sample_rotation(rng)
    points = (labelled.points @ rotation).astype(np.float32)
    cloud = build_working_cloud(points)
    source_index = KDTree(points).query_nearest_index(cloud.points)
    organ, instance = labelled.organ[source_index], labelled.instance[source_index]
    # Users omit --crop, so the networks must also work with the default, and for any other species.
    crop = str(rng.choice([sample.crop, "maize", "other"], p=(0.55, 0.35, 0.1)))

    coarse_graph = graph_inputs.build_coarse_graph(cloud, crop, rng.uniform(*COARSE_NODE_FACTORS))
    # The fine graph uses the ground-truth pose, with noise like the first pass's error.
    base = rng.normal(0, 0.015 if rng.random() < 0.9 else 0.06, 3)
    stem_points = points[labelled.instance == STEM]
    up_axis = normalize_vectors(
        normalize_vectors(stem_points.mean(axis=0) if len(stem_points) else rotation[2])
        + rng.normal(0, 0.025, 3)
    )
    is_plant = instance[coarse_graph.nodes] != NOT_PLANT
    if rng.random() < 0.3:  # The first pass may take an object among the leaves for the plant.
        is_plant |= cloud.points[coarse_graph.nodes] @ rotation[2] > 0.2
    is_plant = is_plant[coarse_graph.levels[0].parent_index]
    is_plant |= not is_plant.any()
    fine_graph, _ = graph_inputs.build_fine_graph(
        cloud, crop, base, up_axis, is_plant, rng.uniform(*FINE_NODE_FACTORS)
    )

    base_distance, has_instances = np.linalg.norm(cloud.points, axis=1), sample.has_instances
    locate, label = (
        _build_example(graph, organ, instance, base_distance, has_instances)
        for graph in (coarse_graph, fine_graph)
    )
    # The scans without instances are from a source with large gaps, whose cause is unknown.
    label |= {"defects": defects, "is_defect_known": defects | has_instances}
    return {"locate": locate, "label": label | _sample_leaf_targets(fine_graph, label, rng)}


def extract_levels(example: ArrayBatch) -> list[GraphLevel]:
    """Return the graph hierarchy of `example`, with the types that inference uses."""
    return [
        GraphLevel(
            example[f"neighbors{depth}"].astype(np.int32),
            _cast_array(example[f"node_features{depth}"], torch.float32),
            _cast_array(example[f"edge_features{depth}"], torch.float32),
            example.get(f"parent_index{depth}", np.empty(0)).astype(np.int32),
        )
        for depth in range(LEVEL_COUNT)
    ]


def _build_example(
    graph: ShootGraph,
    organ: np.ndarray,
    instance: np.ndarray,
    base_distance: np.ndarray,
    has_instances: bool,
) -> ArrayBatch:
    """Return the inputs and node targets of `graph`, from the working cloud's labels (N,)."""
    organ, instance = organ[graph.nodes], instance[graph.nodes]
    # F1 weights all organs equally, so the nodes of small organs get larger weights.
    sizes = np.bincount(instance)[instance].astype(np.float32)
    if not has_instances:  # All leaves are one instance, and a plant has about eight.
        sizes[organ == Organ.LEAF] /= 8
    loss_weights = sizes**-0.5
    base_logits = -0.5 * (base_distance[graph.nodes] / BASE_SIGMA) ** 2
    base_target = np.exp(base_logits - base_logits.max())
    coarsest_node_count = len(graph.levels[-1].neighbors)
    example = {
        "points": graph.points,
        "instance": instance.astype(np.int32),
        "loss_weights": loss_weights / loss_weights.sum(),
        "is_excluded": ~ALLOWED_CLASSES[organ],
        "base_target": base_target / base_target.sum(),
        "arc_parameter": _compute_arc_parameters(graph, instance),
        "is_on_known_leaf": (organ == Organ.LEAF) & has_instances,
        "coarsest_points": graph.points[:coarsest_node_count],
        "is_coarsest_node": np.ones(coarsest_node_count, np.bool_),
    }
    for depth, level in enumerate(graph.levels):
        example[f"neighbors{depth}"] = level.neighbors.astype(np.int16)
        example[f"node_features{depth}"] = _cast_array(level.node_features, torch.float16)
        example[f"edge_features{depth}"] = _cast_array(level.edge_features, torch.float16)
        if depth:
            example[f"parent_index{depth}"] = level.parent_index.astype(np.int16)
    return example


def _sample_leaf_targets(
    graph: ShootGraph, example: ArrayBatch, rng: np.random.Generator
) -> ArrayBatch:
    """Sample the edges of the link loss and the nodes of the embedding loss from known leaves."""
    leaf_labels = np.where(example["is_on_known_leaf"], example["instance"], -1)
    loss_weights = example["loss_weights"] * len(leaf_labels)
    nodes = rng.permutation(np.flatnonzero(leaf_labels >= 0))[:EMBEDDING_NODE_COUNT]
    embedding_arrays = nodes, graph.points[nodes], leaf_labels[nodes], loss_weights[nodes]
    targets = dict(zip(EMBEDDING_KEYS, embedding_arrays, strict=True))
    for depth, (level, link_count) in enumerate(zip(graph.levels, LINK_SAMPLE_COUNTS, strict=True)):
        edges, features, is_same, weights = sample_links(
            level, link_count, leaf_labels, loss_weights, rng
        )
        link_arrays = edges, _cast_array(features, torch.float16), is_same, weights.astype("f4")
        for key, values in zip(LINK_KEYS, link_arrays, strict=True):
            targets[f"{key}{depth}"] = values[:link_count]
    return targets


def _cast_array(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """Convert `values` to `dtype` with PyTorch, because NumPy converts float16 slowly."""
    return torch.from_numpy(values).to(dtype).numpy()


def _compute_arc_parameters(graph: ShootGraph, instance: np.ndarray) -> np.ndarray:
    """Return each node's position (N,) along its leaf, from 0 at the collar to 1 at the tip."""
    edge_instances = instance[graph.path_graph.edges]
    is_crossing = (edge_instances[:, 0] != edge_instances[:, 1]) & (edge_instances != STEM).all(
        axis=1
    )
    distance = graph.path_graph.compute_distances(
        graph.path_graph.costs * np.where(is_crossing, CROSSING_COST, 1)
    )
    arc_parameter = np.zeros(len(instance), np.float32)
    for leaf in group_indices(instance)[FIRST_ORGAN:]:
        if len(leaf):
            # Use ranks, which a costly gap along the path does not distort.
            arc_parameter[leaf[np.argsort(distance[leaf])]] = (np.arange(len(leaf)) + 0.5) / len(
                leaf
            )
    return arc_parameter
