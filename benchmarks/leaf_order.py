"""Agreement of `rank` with the order of appearance, cross-validated by plant, and its weights."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import phytomer
from benchmarks.common import load_scans, print_table
from benchmarks.series import SIMULATED_SCHEDULES, SUBJECT_MODELS, read_series
from phytomer.cloud import STEM
from phytomer.evaluation.tracking_metrics import match_leaves
from phytomer.settings.shoots import GrowthSettings
from phytomer.simulate.growth import simulate_series
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.traits import leaf_order

# Each fold holds out one of the eight sorghum plants, and an eighth of the others.
FOLD_COUNT, WEIGHT_DECAY = 8, 0.15
# The maize sources' numbering has errors, so the fit is repeated without the orders that it finds
# less probable than this.
MIN_PROBABILITY = 0.01
# The order of the last leaves, in the source's numbers, on plants where the source numbers the
# short, innermost leaf of the whorl before an outer one. Model-labelled from pictures.
CORRECTED_TOP_RANKS = {
    "maize/laser/v6-1": (9, 7, 8),
    "maize/stages/A619_38_1": (7, 8, 6, 9),
    "maize/stages/W64A_31_1": (8, 7),
    "maize/stages/W64A_31_2": (8, 7),
    "maize/stages/W64A_38_1": (10, 9),
}
SIMULATED_SEEDS = range(200, 212)
# These sets are scored, but the weights are not fitted to them.
CORRECTED_MAIZE, SIMULATED_MAIZE = "Maize, five plants renumbered", "Simulated maize, true labels"
VOXEL_MAIZE = "`maize-voxels`, segmented"


class OrderExample(NamedTuple):
    """One scan's leaves, sorted by collar height, and their `ground_truth` order."""

    dataset: str
    subject: str
    features: leaf_order.OrderFeatures
    ground_truth: np.ndarray


def build_example(dataset: str, subject: str, plant: phytomer.Plant, labels: np.ndarray):
    """Return the example of those leaves of `plant` that match one of the true `labels`."""
    traits = plant._measured_traits
    ribbons, up = traits.ribbons, traits.frame.axes[2]
    numbers = {n: leaf for leaf, n in match_leaves(plant.instance, labels).items() if n in ribbons}
    instances = sorted(numbers, key=lambda number: ribbons[number].midrib[0] @ up)
    leaves = [ribbons[number] for number in instances]
    features = leaf_order.compute_order_features(leaves, traits.centerlines[STEM], up)
    return OrderExample(dataset, subject, features, np.argsort([numbers[n] for n in instances]))


def load_examples() -> Iterator[OrderExample]:
    rng = np.random.default_rng(0)

    def measure_posed(points: np.ndarray, labels: np.ndarray) -> phytomer.Plant:
        points = points @ sample_rotation(rng)
        return phytomer.measure(phytomer.Cloud(points, fields={"instance": labels}))

    for subject, clouds in read_series("sorghum"):
        for points, labels in clouds.values():
            plant = measure_posed(points, labels)
            yield build_example("Sorghum, true labels", subject, plant, labels)
            plant = phytomer.segment(plant.cloud, crop="sorghum", model=SUBJECT_MODELS[subject])
            yield build_example("Sorghum, segmented", subject, plant, labels)
    for subject, clouds in read_series("maize-voxels"):
        for points, labels in clouds.values():
            with suppress(phytomer.CloudError):  # The first scans have a few hundred points.
                plant = phytomer.segment(points @ sample_rotation(rng))
                yield build_example(VOXEL_MAIZE, subject, plant, labels)
    for scan in load_scans(["maize/laser", "maize/stages"]):
        plant = measure_posed(scan.points, scan.ground_truth)
        example = build_example(
            "Maize, the source's numbering", scan.name, plant, scan.ground_truth
        )
        if example.ground_truth[0] == 0:  # Some plants are not numbered from the base.
            yield example
            order = example.ground_truth.copy()
            if top_ranks := CORRECTED_TOP_RANKS.get(scan.name):
                order[-len(top_ranks) :] = order[np.array(top_ranks) - 1]
            yield example._replace(dataset=CORRECTED_MAIZE, ground_truth=order)
    for seed in SIMULATED_SEEDS:
        schedule = SIMULATED_SCHEDULES[seed % len(SIMULATED_SCHEDULES)]
        for scan in list(simulate_series(GrowthSettings(seed, "maize", *schedule)).values())[::2]:
            plant = measure_posed(scan.cloud.points, scan.instance)
            if len(plant._measured_traits.ribbons) > 1:
                yield build_example(SIMULATED_MAIZE, f"synthetic-{seed}", plant, scan.instance)


def fit_weights(examples: list[OrderExample]) -> np.ndarray:
    """Maximize the likelihood of each true order among the orders that are one step from it."""
    terms = [
        leaf_order.compute_order_terms(
            features, order[leaf_order.list_local_permutations(len(order))]
        )
        for dataset, _, features, order in examples
        if dataset not in (CORRECTED_MAIZE, SIMULATED_MAIZE, VOXEL_MAIZE)
    ]

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss = sum(logsumexp(rows @ weights) - rows[0] @ weights for rows in terms)
        gradient = sum(softmax(rows @ weights) @ rows - rows[0] for rows in terms)
        return loss + WEIGHT_DECAY * weights @ weights, gradient + 2 * WEIGHT_DECAY * weights

    for _ in range(2):
        weights = minimize(compute_loss, np.zeros(terms[0].shape[1]), jac=True).x
        terms = [rows for rows in terms if softmax(rows @ weights)[0] > MIN_PROBABILITY]
    return weights


def main() -> None:
    examples = list(load_examples())
    subjects = sorted(
        {example.subject for example in examples},
        key=lambda name: (not name.startswith("sorghum"), name),
    )
    by_height, by_score = defaultdict(list), defaultdict(list)
    for fold in range(FOLD_COUNT):
        held_out = subjects[fold::FOLD_COUNT]
        weights = fit_weights([example for example in examples if example.subject not in held_out])
        for dataset, subject, features, order in examples:
            if subject in held_out:
                by_height[dataset].extend(order == np.arange(len(order)))
                by_score[dataset].extend(order == leaf_order.search_order(features, weights))
    print_table(
        "Leaves whose rank is their order of appearance",
        ["Scans", "Leaves", "By collar height", "rank"],
        (
            [dataset, len(values), f"{np.mean(by_height[dataset]):.1%}", f"{np.mean(values):.1%}"]
            for dataset, values in by_score.items()
        ),
    )
    print(f"\nWeights fitted to all plants: {fit_weights(examples).round(2).tolist()}")
