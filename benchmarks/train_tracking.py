"""`python -m benchmarks.train_tracking` trains the leaf matcher and its cross-validation models.

It needs PyTorch and the real series.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.series import (
    CROP_SERIES,
    FOLD_COUNT,
    Subject,
    get_matcher_path,
    load_subjects,
    simulate_subjects,
)
from phytomer.networks.layers import Network
from phytomer.networks.weights import Parameters, save_weights
from phytomer.tracking.descriptors import CENTROID, COLLAR, LENGTH, TIP, WIDTH, ScanDescriptor
from phytomer.tracking.matching import (
    MODEL_PATH,
    NETWORK_NAME,
    compute_pair_features,
    score_pairs,
)
from phytomer.tracking.registration import register_scans
from phytomer.training.trainer import TrainerConfig, train_network
from phytomer.traits.habit import has_grass_leaves

MAX_GAP, AUGMENTATION_COUNT, STEP_COUNT, BATCH_ROW_COUNT = 4, 3, 3000, 1024
SIMULATED_COUNT = 24
# A pose counts as right if it is within this many radians of the best one.
MAX_POSE_ERROR = 0.5
# Negative rows are subsampled to this many for each pair of scans, and weighted accordingly.
MAX_NEGATIVE_COUNT = 250
FEATURE_NOISE, LEAF_DROP_PROBABILITY, SIZE_NOISE = 0.1, 0.04, 0.01
# A segmentation may give one end of a leaf to the stem or to another leaf.
TRUNCATION_PROBABILITY = 0.1
# The youngest leaves of a real grass unroll and sway, by about this fraction of their length, more
# than simulated ones do.
WHORL_FRACTION, WHORL_MOVEMENT = 0.4, 0.12


class TrainingRows(NamedTuple):
    """`features` (P, F) of pairs of leaves, with their binary `targets` and `weights` (P,)."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def augment_scan(scan: ScanDescriptor, rng: np.random.Generator) -> ScanDescriptor:
    """Turn `scan` about its stem, crop the stem's base, and perturb, truncate or drop leaves."""
    angle = rng.uniform(0, 2 * np.pi)
    cosine, sine = np.cos(angle), np.sin(angle)
    rotation = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
    crop = scan.stem[1] * rng.uniform(0, 0.8) * (rng.random() < 0.2)
    is_retained = rng.random(len(scan.instances)) > LEAF_DROP_PROBABILITY
    is_retained[rng.integers(len(is_retained))] = True
    keypoints, sizes = scan.keypoints.copy(), scan.sizes.copy()
    signatures = scan.signatures.copy()
    is_in_whorl = np.arange(len(sizes))[::-1] < (len(sizes) - 2) * WHORL_FRACTION
    is_in_whorl &= has_grass_leaves((sizes[:, LENGTH] / sizes[:, WIDTH]).tolist())
    for index in np.flatnonzero(is_in_whorl):
        bend = rng.normal(0, WHORL_MOVEMENT * sizes[index, LENGTH], 3)
        keypoints[index] += np.outer([0, 0.4, 1], bend)
        sizes[index] *= rng.lognormal(0, WHORL_MOVEMENT, sizes.shape[1])
        signatures[index] += rng.normal(0, 3, signatures.shape[1])
    probabilities = np.where(is_in_whorl, 0.5, TRUNCATION_PROBABILITY)
    for index in np.flatnonzero(rng.random(len(sizes)) < probabilities):
        fraction, end = rng.uniform(0.05, 0.4), rng.choice([COLLAR, COLLAR, TIP])
        shift = 2 * fraction * (keypoints[index, CENTROID] - keypoints[index, end])
        keypoints[index, [end, CENTROID]] += [shift, shift / 2]
        sizes[index] *= (1 - fraction) ** np.array([1, 0, 0.5, 1, 0.5])
    return ScanDescriptor(
        scan.instances[is_retained],
        (keypoints[is_retained] - crop) @ rotation,
        scan.normals[is_retained] @ rotation,
        (sizes * rng.lognormal(0, SIZE_NOISE, sizes.shape))[is_retained],
        signatures[is_retained],
        (scan.stem - np.outer([0, 0.5, 1], crop)) @ rotation,
    )


def build_training_rows(subject: Subject, rng: np.random.Generator) -> TrainingRows:
    """Return the rows of each pair of `subject`'s scans that are at most `MAX_GAP` dates apart."""
    parts = []
    for first, second in (
        list(combinations(range(len(subject.descriptors)), 2)) * AUGMENTATION_COUNT
    ):
        if rng.random() > (MAX_GAP + 1 - (second - first)) / MAX_GAP:
            continue
        earlier, later = (
            augment_scan(subject.descriptors[index], rng) for index in (first, second)
        )
        is_same = np.zeros((len(earlier.instances), len(later.instances)), np.bool_)
        for leaf, instance in subject.matches[first].items():
            is_same |= np.outer(
                earlier.instances == instance, later.instances == subject.matches[second].get(leaf)
            )
        rows, columns = np.nonzero(is_same)
        if not len(rows):
            continue
        poses = register_scans(earlier, later)
        offsets = poses.transform_points(later.keypoints[columns, CENTROID])
        offsets -= earlier.keypoints[rows, CENTROID]
        errors = np.linalg.norm(offsets, axis=-1) / later.sizes[columns, LENGTH]
        best = poses.rotations[np.minimum(errors, 1.5).sum(axis=1).argmin()]
        is_right = (poses.rotations * best).sum(axis=(1, 2)) > 1 + 2 * np.cos(MAX_POSE_ERROR)
        targets = (is_right[:, None, None] & is_same).ravel()
        features = compute_pair_features(earlier, later, poses).reshape(len(targets), -1)
        # A leaf that a split or a merge has changed may still be its parent's best continuation.
        is_known = [
            np.isin(scan.instances, [number or 0 for number in subject.matches[index].values()])
            for scan, index in ((earlier, first), (later, second))
        ]
        is_labelled = np.tile(np.logical_or.outer(*is_known).ravel(), len(is_right))
        rates = np.where(targets, 1, min(MAX_NEGATIVE_COUNT / len(targets), 1))
        is_sampled = is_labelled & (rng.random(len(targets)) < rates)
        parts.append((features[is_sampled], targets[is_sampled], 1 / rates[is_sampled]))
    return TrainingRows(
        *(np.concatenate(part, dtype=np.float32) for part in zip(*parts, strict=True))
    )


def train_matcher(subject_rows: list[TrainingRows]) -> Parameters:
    """Train `score_pairs` on `subject_rows` by weighted binary cross-entropy."""
    features, targets, weights = map(np.concatenate, zip(*subject_rows, strict=True))

    def compute_losses(network: Network, _: Any, rng: np.random.Generator) -> torch.Tensor:
        batch = rng.integers(len(targets), size=BATCH_ROW_COUNT)
        noise = rng.standard_normal((BATCH_ROW_COUNT, features.shape[1]), np.float32)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            score_pairs(
                torch.from_numpy(features[batch] + FEATURE_NOISE * noise), network.get_weight
            ),
            torch.from_numpy(targets[batch]),
            torch.from_numpy(weights[batch]),
        )[None]

    config = TrainerConfig(STEP_COUNT, batch_size=1)
    return train_network(Network, NETWORK_NAME, compute_losses, [None], config)


def main() -> None:
    rng = np.random.default_rng(0)
    subjects = [*load_subjects(CROP_SERIES), *simulate_subjects(range(SIMULATED_COUNT))]
    rows = [build_training_rows(subject, rng) for subject in subjects]
    for fold in range(FOLD_COUNT):
        retained = [
            part for subject, part in zip(subjects, rows, strict=True) if subject.fold != fold
        ]
        save_weights(get_matcher_path(fold), {NETWORK_NAME: train_matcher(retained)})
    save_weights(MODEL_PATH, {NETWORK_NAME: train_matcher(rows)})


if __name__ == "__main__":
    main()
