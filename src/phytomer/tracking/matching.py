"""The probability that two leaves in two scans of one subject are the same leaf."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from phytomer.tracking.descriptors import (
    CENTROID,
    COLLAR,
    LENGTH,
    ROOT_AREA,
    TIP,
    WIDTH,
    ScanDescriptor,
)
from phytomer.tracking.registration import Poses, register_scans
from phytomer.traits.habit import has_grass_leaves

type WeightGetter = Callable[[str, tuple[int, ...]], Any]

MODEL_PATH = Path(__file__).with_name("model.npz")
NETWORK_NAME, HIDDEN_WIDTH = "matcher", 32
# The network's odds include the prior of a pose, which the assignment accounts for by itself.
LOGIT_OFFSET = 5.0
# The leaves of one scan are not independent evidence for a pose, so their sum is tempered.
POSE_TEMPERATURE = 1.5
BELIEF_ITERATIONS = 8
# Two leaves whose log sizes differ by much more than this are not mistaken for each other.
SIBLING_SIZE_GAP = 0.4
# A grass adds leaves only at the top. Fragments, missed leaves and tillers can still raise a leaf's
# rank, by up to this number, or this fraction of the leaf count.
MAX_RANK_INCREASE, MAX_RANK_INCREASE_FRACTION = 3, 0.5


def score_pairs(features: Any, get_weight: WeightGetter) -> Any:
    """Return the logit (P,) that the pose is right and the two leaves are the same.

    This multilayer perceptron runs on `features` (P, F) from NumPy or PyTorch. It does without
    `phytomer.networks`, whose import of Numba would double the time that tracking adds to a run.
    """
    x = features
    for name, width in (("hidden1", HIDDEN_WIDTH), ("hidden2", HIDDEN_WIDTH), ("output", 1)):
        x = x @ get_weight(name, (x.shape[1], width)) + get_weight(f"{name}.bias", (width,))
        x = x if name == "output" else x.clip(0)
    return x[:, 0]


@cache
def load_matcher(path: Path = MODEL_PATH) -> WeightGetter:
    """Load the weights that `benchmarks.train_tracking` wrote to `path`."""
    with np.load(path) as archive:
        weights = {key: values.astype(np.float32) for key, values in archive.items()}
    return lambda key, shape: weights[f"{NETWORK_NAME}/{key}"].reshape(shape)


def match_scans(
    earlier: ScanDescriptor, later: ScanDescriptor, matcher: WeightGetter
) -> np.ndarray:
    """Return the probabilities (A, B) that a leaf of `earlier` is a leaf of `later`.

    They are marginals over the poses and over the one-to-one assignments.
    """
    features = compute_pair_features(earlier, later, register_scans(earlier, later))
    logits = score_pairs(features.reshape(-1, features.shape[-1]), matcher)
    logits = logits.reshape(features.shape[:-1])
    return marginalize_matches(np.where(find_impossible_pairs(earlier, later), -np.inf, logits))


def find_impossible_pairs(earlier: ScanDescriptor, later: ScanDescriptor) -> np.ndarray:
    """Return the mask (A, B) of the pairs that would move an old leaf of a grass to its top.

    By shape alone, a leaf that has died can match a small one that emerges.
    """
    leaf_count, aspect_ratios = len(later.sizes), later.sizes[:, LENGTH] / later.sizes[:, WIDTH]
    rank_increases = np.arange(leaf_count) - np.arange(len(earlier.sizes))[:, None]
    limit = max(MAX_RANK_INCREASE, MAX_RANK_INCREASE_FRACTION * leaf_count)
    return (rank_increases > limit) & has_grass_leaves(aspect_ratios.tolist())


def marginalize_matches(logits: np.ndarray) -> np.ndarray:
    """Convert the network's `logits` (H, A, B) to match probabilities (A, B).

    Loopy belief propagation gives each pose's marginals (Williams and Lau, 2014).
    """
    scores = logits.astype(np.float64).clip(-30, 15) + LOGIT_OFFSET
    odds, column_messages = np.exp(scores), np.ones(scores.shape)
    for _ in range(BELIEF_ITERATIONS):
        weighted = odds * column_messages
        row_messages = odds / (1 + weighted.sum(axis=2, keepdims=True) - weighted)
        column_messages = 1 / (1 + row_messages.sum(axis=1, keepdims=True) - row_messages)
    weighted = odds * column_messages
    marginals = weighted / (1 + weighted.sum(axis=2, keepdims=True))
    pose_scores = (marginals * np.logaddexp(0, scores)).sum(axis=(1, 2)) / POSE_TEMPERATURE
    pose_weights = np.exp(pose_scores - pose_scores.max())
    return np.tensordot(pose_weights / pose_weights.sum(), marginals, 1)


def compute_pair_features(
    earlier: ScanDescriptor, later: ScanDescriptor, poses: Poses
) -> np.ndarray:
    """Return the features (H, A, B, F) of each pair of leaves under each of `poses`.

    All are dimensionless. The growth of the whole plant stands for the time between the scans.
    """
    pair_sizes = np.sqrt(earlier.sizes[:, LENGTH, None] * later.sizes[:, LENGTH])
    earlier_shape, later_shape = _compute_shape_features(earlier), _compute_shape_features(later)
    ratios = np.log(later.sizes / earlier.sizes[:, None])
    growth = np.log(np.square(later.sizes[:, ROOT_AREA]).sum())
    growth = (growth - np.log(np.square(earlier.sizes[:, ROOT_AREA]).sum())) / 2
    # The smallest change in size is that of a leaf that has stopped growing.
    size_errors = np.abs(ratios).mean(axis=-1)
    invariant = [
        *_compare_signatures(earlier, later),
        *np.moveaxis(np.arcsinh(ratios / 0.05) / 2, -1, 0),
        *np.moveaxis(np.log(np.abs(ratios) + 0.01) / 2 + 1, -1, 0),
        np.arcsinh((size_errors - size_errors.min(axis=0)) / 0.03) / 2,
        np.arcsinh((size_errors - size_errors.min(axis=1, keepdims=True)) / 0.03) / 2,
        *earlier_shape.T[:, :, None],
        *later_shape.T[:, None],
        *np.arcsinh(4 * (later_shape.T[:, None] - earlier_shape.T[:, :, None])),
        np.arcsinh(growth / 0.1) / 2,
        np.log(len(earlier.instances)) - 1.5,
        np.arcsinh(len(later.instances) - len(earlier.instances)),
    ]

    keypoints, stem = poses.transform_points(later.keypoints), poses.transform_points(later.stem)
    offsets = keypoints[:, None] - earlier.keypoints[:, None]
    distances = np.sqrt(np.square(offsets).sum(axis=-1)) / pair_sizes[..., None]
    earlier_chords, later_chords = (
        points[..., CENTROID, :] - points[..., COLLAR, :]
        for points in (earlier.keypoints, keypoints)
    )
    earlier_radii, later_radii = (
        points[..., CENTROID, :2] - points[..., COLLAR, :2].mean(axis=-2, keepdims=True)
        for points in (earlier.keypoints, keypoints)
    )
    stem_errors = np.linalg.norm(stem - earlier.stem, axis=-1) / earlier.sizes[:, LENGTH].max()
    centroid_distances = distances[..., CENTROID] * pair_sizes
    posed = [
        *np.moveaxis(np.log(distances + 0.03) + 1, -1, 0),
        np.arcsinh(offsets[..., COLLAR, 2] / pair_sizes / 0.1) / 2,
        np.arcsinh(offsets[..., CENTROID, 2] / pair_sizes / 0.1) / 2,
        np.log(_compute_angles(earlier_chords, later_chords) + 0.1),
        np.log(_compute_angles(earlier_radii, later_radii) + 0.1),
        np.abs(earlier.normals @ (later.normals @ poses.rotations).mT),
        *(
            np.arcsinh((centroid_distances - nearest) / pair_sizes / 0.1) / 2
            for nearest in (centroid_distances.min(axis, keepdims=True) for axis in (1, 2))
        ),
        *np.log(stem_errors + 0.03).T[:, :, None, None] + 2,
        np.arccos(poses.rotations[:, 2, 2].clip(-1, 1))[:, None, None],
    ]
    features = np.empty((len(invariant) + len(posed), *distances.shape[:-1]), np.float32)
    for feature, values in zip(features, invariant + posed, strict=True):
        feature[:] = values
    return np.moveaxis(features, 0, -1)


def _compare_signatures(earlier: ScanDescriptor, later: ScanDescriptor) -> list[np.ndarray]:
    """Return features, each broadcastable to (A, B), of the agreement of the leaves' signatures.

    A leaf's contrast with its sibling, the leaf most like it in size, cancels what the whole plant
    does between the scans, such as wilting.
    """

    def compute_distances(differences: np.ndarray) -> np.ndarray:
        return np.log1p(np.square(differences) / 4).mean(axis=-1)

    contrasts, sibling_gaps = [], []
    for scan in (earlier, later):
        gaps = np.abs(np.log(scan.sizes / scan.sizes[:, None])).mean(axis=-1)
        np.fill_diagonal(gaps, 10)
        contrasts.append(scan.signatures - scan.signatures[gaps.argmin(axis=1)])
        sibling_gaps.append(gaps.min(axis=1))
    first, second = contrasts[0][:, None], contrasts[1]
    agreement = compute_distances(first + second) - compute_distances(first - second)
    similarity = np.exp(-np.add.outer(*sibling_gaps) / SIBLING_SIZE_GAP)
    distances = compute_distances(later.signatures - earlier.signatures[:, None])
    return [
        np.arcsinh(agreement * 4),
        np.arcsinh(agreement * 8) * similarity * 2,
        similarity * 2,
        distances,
        *(np.arcsinh(8 * (distances - distances.min(axis, keepdims=True))) for axis in (0, 1)),
    ]


def _compute_shape_features(scan: ScanDescriptor) -> np.ndarray:
    """Return features (L, 8) of each leaf's shape and of its position in its own plant."""
    lengths, areas = scan.sizes[:, LENGTH], scan.sizes[:, ROOT_AREA]
    collars, centroids, tips = (scan.keypoints[:, index] for index in (COLLAR, CENTROID, TIP))
    chords, radii = centroids - collars, centroids[:, :2] - collars[:, :2].mean(axis=0)
    return np.column_stack(
        [
            np.log(areas / areas.max()),
            np.log(lengths / scan.sizes[:, WIDTH]) - 1,
            np.linalg.norm(tips - collars, axis=1) / lengths,
            chords[:, 2] / lengths * 2,
            np.arcsinh(np.linalg.norm(radii, axis=1) / lengths * 2),
            np.arcsinh((collars[:, 2] - scan.stem[2, 2]) / lengths.max() * 2),
            np.arcsinh(np.arange(len(lengths))) / 2,
            np.arcsinh(np.arange(len(lengths)))[::-1] / 2,
        ]
    )


def _compute_angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angles (H, A, B) in radians between `first` (A, D) and `second` (H, B, D)."""
    norms = np.linalg.norm(first, axis=-1)[:, None] * np.linalg.norm(second, axis=-1)[:, None]
    return np.arccos((first @ second.mT / np.maximum(norms, 1e-30)).clip(-1, 1))
