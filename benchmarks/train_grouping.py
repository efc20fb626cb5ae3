"""`python -m benchmarks.train_grouping` trains the shipped perceptrons of the silique grouping.

The plants are simulated, and neither the networks' training nor the benchmarks use their seeds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.siliques import PRESSED, simulate_unseen_plants
from phytomer.cloud import Organ
from phytomer.geometry.transforms import compute_canonical_frame
from phytomer.networks.layers import apply_sigmoid
from phytomer.networks.operations import Tensor
from phytomer.networks.weights import Parameters, build_numpy_network, save_weights
from phytomer.settings.base import LabelSettings
from phytomer.siliques.auto import grouping
from phytomer.siliques.auto.cluster_scoring import ClusterSet, NodeGraph, Perceptron
from phytomer.siliques.auto.contraction import ContractedCloud, contract_cloud
from phytomer.siliques.auto.pipeline import predict_nodes, refine_voxels
from phytomer.siliques.auto.skeleton_network import SkeletonNetwork
from phytomer.siliques.model import load_auto_networks
from phytomer.training.siliques.dataset import build_silique_dataset
from phytomer.training.trainer import TrainerConfig, train_network

STEP_COUNT, BATCH_ROWS, WEIGHT_DECAY, FEATURE_NOISE = 2500, 512, 2e-4, 0.1
FIRST_UNSEEN_SEED, VARIED_PLANT_COUNT = 100_000, 70
# A crowded plant below this mean confidence is also used with the finer voxels of the retry.
MAX_REFINED_CONFIDENCE = 0.988


class Example(NamedTuple):
    """A plant's silique nodes, and their point counts (N, T) on each true silique; 0 is none."""

    graph: NodeGraph
    overlaps: csr_array
    true_sizes: np.ndarray

    def count_overlaps(self, clusters: ClusterSet) -> np.ndarray:
        """Return `overlaps` summed over each of `clusters`."""
        nodes = np.arange(len(clusters.labels))
        return (
            coo_array((np.ones(len(nodes)), (clusters.labels, nodes))) @ self.overlaps
        ).toarray()


def simulate_plants() -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yield points, silique labels, and True for crowded rapeseed or False for varied plants."""
    for plants in (
        simulate_unseen_plants(30, (104, 220), resolve_collisions=False),
        simulate_unseen_plants(24, (102, 160), **PRESSED),
        simulate_unseen_plants(24, (103, 200)),
    ):
        yield from ((p.cloud.points, p.instance * (p.organ == Organ.SILIQUE), True) for p in plants)
    for seed in range(FIRST_UNSEEN_SEED, FIRST_UNSEEN_SEED + VARIED_PLANT_COUNT):
        cloud = build_silique_dataset(LabelSettings()).simulate_sample(seed).cloud
        yield cloud.points, cloud.instance * (cloud.organ == Organ.SILIQUE), False


def build_examples(plants: Iterator[tuple[np.ndarray, np.ndarray, bool]]) -> Iterator[Example]:
    """Run the shipped networks on `plants`, skipping those where they find no silique."""
    contraction_network, skeleton_network = load_auto_networks()
    for points, labels, is_crowded in plants:
        frame, is_inlier = compute_canonical_frame(points)
        points, labels = frame.to_local(points[is_inlier]), labels[is_inlier]
        contracted = contract_cloud(contraction_network, points)
        if not (example := build_example(skeleton_network, contracted, labels)):
            continue
        yield example
        if is_crowded and compute_mean_confidence(example) < MAX_REFINED_CONFIDENCE:
            refined = refine_voxels(contraction_network, points, contracted)
            yield from filter(None, [build_example(skeleton_network, refined, labels)])


def build_example(
    network: SkeletonNetwork, contracted: ContractedCloud, labels: np.ndarray
) -> Example | None:
    """Return the example of `contracted`, whose points have the silique `labels` (N,)."""
    predicted = predict_nodes(network, contracted)
    probability = predicted.probabilities[:, -1]
    if not (probability > grouping.MIN_NODE_PROBABILITY).any():
        return None
    graph = grouping.build_node_graph(
        network, predicted.graph, predicted.nodes, predicted.output, probability
    )
    shape = len(probability) + 1, labels.max() + 2
    overlaps = coo_array((np.ones(len(labels)), (predicted.point_nodes + 1, labels)), shape).tocsr()
    return Example(
        graph, overlaps[1:][probability > grouping.MIN_NODE_PROBABILITY], overlaps.sum(axis=0)
    )


def compute_mean_confidence(example: Example) -> float:
    """Return the mean confidence of the siliques of `example`, by the packaged perceptrons."""
    clusters = grouping.cluster_nodes(example.graph, grouping.load_perceptron("merge"))
    is_accepted = grouping.accept_clusters(clusters, grouping.load_perceptron("acceptance"))
    features = clusters.describe_clusters()[is_accepted]
    return float(apply_sigmoid(grouping.load_perceptron("confidence")(features)).mean())


def train_perceptron(name: str, rows: list[tuple[np.ndarray, np.ndarray]]) -> Parameters:
    """Fit the perceptron `name` to the features and binary targets in `rows`."""
    features, targets = (np.concatenate(arrays) for arrays in zip(*rows, strict=True))

    def compute_losses(network: Perceptron, _: None, rng: np.random.Generator) -> Tensor:
        batch = rng.integers(len(targets), size=BATCH_ROWS)
        logits = network(rng.normal(features[batch], FEATURE_NOISE))
        expected = network.ops.to_tensor(targets[batch].astype(np.float32))
        decay = sum(network.get_weight(key, ()).square().sum() for key in ("hidden", "residual"))
        return (binary_cross_entropy_with_logits(logits, expected) + WEIGHT_DECAY * decay)[None]

    return train_network(Perceptron, name, compute_losses, [None], TrainerConfig(STEP_COUNT, 1))


def train_grouping(examples: list[Example]) -> None:
    """Train the three perceptrons on `examples`, and write them to the package."""
    merge_rows, acceptance_rows, confidence_rows = [], [], []
    for example in examples:
        clusters = grouping.oversegment_nodes(example.graph)
        for _ in range(3):  # Later rounds see the clusters that correct merges produce.
            pairs, features = clusters.describe_pairs()
            owners = example.count_overlaps(clusters).argmax(axis=1)[pairs]
            is_same = (owners[:, 0] == owners[:, 1]) & (owners[:, 0] > 0)
            merge_rows.append((features, is_same))
            scores = is_same * (1 + apply_sigmoid(features[:, 0])) / 2
            clusters = grouping.merge_best_pairs(clusters, pairs, scores, 0.1)
    weights = {"merge": train_perceptron("merge", merge_rows)}
    perceptron = build_numpy_network(Perceptron, "merge", weights["merge"])
    cluster_sets = [grouping.cluster_nodes(example.graph, perceptron) for example in examples]
    for example, clusters in zip(examples, cluster_sets, strict=True):
        overlaps = example.count_overlaps(clusters)
        is_main_part = (overlaps == overlaps.max(axis=0)) & (overlaps > overlaps[:, :1])
        rows = clusters.completeness > grouping.MIN_COMPLETENESS
        acceptance_rows.append((clusters.describe_clusters()[rows], is_main_part.any(axis=1)[rows]))
    weights["acceptance"] = train_perceptron("acceptance", acceptance_rows)
    perceptron = build_numpy_network(Perceptron, "acceptance", weights["acceptance"])
    for example, clusters in zip(examples, cluster_sets, strict=True):
        overlaps = example.count_overlaps(clusters)
        unions = overlaps.sum(axis=1, keepdims=True) + example.true_sizes - overlaps
        is_right = (overlaps > unions / 2)[:, 1:].any(axis=1)
        is_accepted = grouping.accept_clusters(clusters, perceptron)
        confidence_rows.append((clusters.describe_clusters()[is_accepted], is_right[is_accepted]))
    weights["confidence"] = train_perceptron("confidence", confidence_rows)
    save_weights(grouping.WEIGHTS_PATH, weights)


if __name__ == "__main__":
    train_grouping(list(build_examples(simulate_plants())))
