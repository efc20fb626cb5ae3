"""Calibrated probabilities that each organ, and the whole plant, are segmented correctly.

An organ is right if its IoU with a true organ exceeds 0.5. A plant is right if its leaf count is
exact and its F1 is at least 0.85. Logistic regressions map the features below to both
probabilities; `benchmarks/calibration.py` fits them to out-of-fold errors.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.geometry.clusters import compute_iou_matrix
from phytomer.networks.layers import apply_sigmoid
from phytomer.shoots.auto.graph import ShootGraph
from phytomer.shoots.auto.network import ShootNetwork, ShootOutput
from phytomer.shoots.auto.organs import CLASS_INDEX, NodeLabels

CALIBRATION_PATH = Path(__file__).with_name("calibration.json")
# A second leaf inside a predicted leaf has at least this many nodes with deviating embeddings.
MIN_DEVIATING_NODES = 5

type Features = dict[str, np.ndarray | float]
type Calibration = dict[str, dict[str, float]]


class Evidence(NamedTuple):
    """Named features: `organs` has arrays (I,) for the instances from 1 up, `plant` has scalars."""

    organs: Features
    plant: Features

    @property
    def stage(self) -> str:
        """The prefix of the regressions that apply: `consensus` if samplings were compared."""
        return "consensus" if "agreement" in self.plant else "single"


class Confidence(NamedTuple):
    """The probability that the `plant` is right, and that each instance from 1 up (I,) is."""

    plant: float
    organs: np.ndarray


@cache
def load_calibration() -> Calibration:
    """Return the packaged coefficients of each regression, by feature name."""
    return json.loads(CALIBRATION_PATH.read_bytes())


def estimate_confidence(evidence: Evidence, calibration: Calibration) -> Confidence:
    """Apply the regressions of `calibration` to `evidence`."""
    organs = apply_regression(calibration[f"{evidence.stage}_organ"], evidence.organs)
    plant_features = evidence.plant | summarize_organs(organs)
    plant = apply_regression(calibration[f"{evidence.stage}_plant"], plant_features)
    return Confidence(float(plant), organs)


def apply_regression(coefficients: dict[str, float], features: Features) -> np.ndarray:
    """Return the logistic function of `features`, weighted by `coefficients`."""
    features = features | {"intercept": 1.0}
    logits = sum(coefficient * features[name] for name, coefficient in coefficients.items())
    return apply_sigmoid(np.asarray(logits))


def summarize_organs(organ_probabilities: np.ndarray) -> Features:
    """Return the plant feature that derives from `organ_probabilities` (I,)."""
    return {"expected_wrong_organs": np.log((1 - organ_probabilities).sum() + 0.01)}


def extract_evidence(
    network: ShootNetwork, graph: ShootGraph, output: ShootOutput, labels: NodeLabels, crop: str
) -> Evidence:
    """Compute the features of one sampling from the `output` of `network` and its `labels`."""
    instance, leaves, links = labels.instance, labels.leaves, labels.links
    organ_types, instance_count = labels.instance_organs[STEM:], len(labels.instance_organs)

    def sum_by_organ(index: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(index, values, instance_count)[STEM:]

    def expand_leaf_values(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (1, len(organ_types) - 1 - len(values)))

    sizes = np.maximum(sum_by_organ(instance), 1)
    class_index = CLASS_INDEX[labels.instance_organs][instance]
    class_error = 1 - labels.probabilities[np.arange(len(instance)), class_index]
    is_boundary = (instance[graph.levels[0].neighbors] != instance[:, None]).any(axis=1)
    link_instances = instance[links.edges]
    is_crossing = link_instances[:, 0] != link_instances[:, 1]
    crossing_links, internal_cuts = (
        sum_by_organ(link_instances.ravel(), np.repeat(weights, 2))
        for weights in (is_crossing * links.probabilities, ~is_crossing * (1 - links.probabilities))
    )
    deviation = _compute_embedding_deviations(network, output, leaves.nodes)
    organs: Features = {
        "is_stem": 1.0 * (organ_types == Organ.STEM),
        "is_leaf": 1.0 * (organ_types == Organ.LEAF),
        "node_count": np.log(sizes),
        "class_error": np.log(sum_by_organ(instance, class_error) / sizes + 0.005),
        "boundary_fraction": sum_by_organ(instance, is_boundary) / sizes,
        "crossing_links": np.log(crossing_links / sizes + 0.01),
        "internal_cuts": np.log(internal_cuts / sizes + 0.01),
        "embedding_deviation": expand_leaf_values(deviation),
        "existence_error": np.log(expand_leaf_values(leaves.existence_errors) + 0.005),
        "split_error": np.log(expand_leaf_values(leaves.split_errors) + 0.005),
        "merge_error": np.log(expand_leaf_values(leaves.merge_errors) + 0.005),
    }
    # An undetected leaf leaves uncertain nodes in the stem, away from the detected leaves.
    hidden_leaf_mass = labels.probabilities[(instance <= STEM) & ~is_boundary, 2].sum()
    plant: Features = {
        "is_maize": float(crop == "maize"),
        "organ_count": np.log(len(sizes)),
        "smallest_organ": np.log(sizes.min()),
        "mean_class_error": np.mean(organs["class_error"]),
        "max_embedding_deviation": deviation.max(initial=0),
        "rejection_error": np.log(leaves.rejection_error + 0.005),
        "hidden_leaf_mass": np.log(hidden_leaf_mass + 0.1),
        **{
            f"max_{name}": np.max(organs[name])
            for name in ("existence_error", "split_error", "merge_error", "internal_cuts")
        },
    }
    return Evidence(organs, plant)


def add_agreement(
    samplings: list[np.ndarray], instance_organs: list[np.ndarray], evidence: list[Evidence]
) -> Evidence:
    """Return the evidence of the first sampling, with its agreement with the others.

    Each of `samplings` is the instance (N,) of the same points, with its `instance_organs` and its
    `evidence`. The plant's features are averaged over the samplings.
    """
    first, *others = samplings
    ious = np.array([compute_best_ious(first, other, len(instance_organs[0])) for other in others])
    reverse_ious = np.hstack(
        [
            compute_best_ious(other, first, len(organs))
            for other, organs in zip(others, instance_organs[1:], strict=True)
        ]
    )
    leaf_counts = np.array([np.count_nonzero(organs == Organ.LEAF) for organs in instance_organs])
    plant: Features = {
        name: np.mean([item.plant[name] for item in evidence]) for name in evidence[0].plant
    }
    plant |= {
        "agreement": np.log(1.01 - (ious.mean() + reverse_ious.mean()) / 2),
        "worst_agreement": min(ious.min(), reverse_ious.min()),
        "count_agreement": np.mean(leaf_counts == leaf_counts[0]),
    }
    return Evidence(evidence[0].organs | {"agreement": np.log(1.02 - ious.mean(axis=0))}, plant)


def compute_best_ious(instance: np.ndarray, other: np.ndarray, instance_count: int) -> np.ndarray:
    """Return the best IoU of each organ of `instance` (N,) with an organ of `other` (N,)."""
    shape = instance_count, max(other.max() + 1, FIRST_ORGAN)
    return compute_iou_matrix(instance, other, shape)[STEM:, STEM:].max(axis=1)


def _compute_embedding_deviations(
    network: ShootNetwork, output: ShootOutput, leaves: list[np.ndarray]
) -> np.ndarray:
    """Return how far the distal half of each of `leaves` deviates from its mean embedding."""
    embeddings, is_distal = network.compute_embeddings(output.hidden), output.arc_parameter > 0
    deviations = np.zeros(len(leaves))
    for index, leaf in enumerate(leaves):
        distances = np.linalg.norm(embeddings[leaf] - embeddings[leaf].mean(axis=0), axis=1)
        deviations[index] = np.sort(distances * is_distal[leaf])[-MIN_DEVIATING_NODES:][0]
    return deviations
