"""Rigid registration of two scans of one subject, with a hypothesis for each turn of the pot."""

from typing import NamedTuple

import numpy as np

from phytomer.tracking.descriptors import CENTROID, COLLAR, LENGTH, ROOT_AREA, ScanDescriptor

# The iterations converge from within about 30 degrees, so this many initial azimuths suffice.
HYPOTHESIS_COUNT = 10
# For each iteration, the kernel width of the soft correspondences, as a fraction of the sum of a
# leaf's length and its distance from the stem's top.
KERNEL_WIDTHS = (0.5, 0.35, 0.25)
# The standard deviation of a leaf's log size ratio between two dates.
SIZE_RATIO_SD = 0.35
# The affinity of a leaf to having no counterpart, where a perfect match has 1.
OUTLIER_AFFINITY = 0.05
# The weights of the stem's base, centroid and top, where the largest leaf has 2. The base counts
# for little: a scan may be cropped at any height.
STEM_WEIGHTS = np.array([0.3, 0.3, 0.2])

_angles = np.linspace(0, 2 * np.pi, HYPOTHESIS_COUNT, endpoint=False)
INITIAL_ROTATIONS = np.array(
    [[[np.cos(a), np.sin(a), 0], [-np.sin(a), np.cos(a), 0], [0, 0, 1]] for a in _angles]
)


class Poses(NamedTuple):
    """H rigid transforms, each `points @ rotations[h] + translations[h]`."""

    rotations: np.ndarray
    translations: np.ndarray

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points` (..., 3) under each pose, as (H, ..., 3)."""
        moved = points.reshape(-1, 3) @ self.rotations + self.translations[:, None]
        return moved.reshape(-1, *points.shape)


def register_scans(earlier: ScanDescriptor, later: ScanDescriptor) -> Poses:
    """Return `HYPOTHESIS_COUNT` poses that map `later` into the frame of `earlier`.

    Each is refined by soft iterative closest points on the leaves' collars and centroids.
    """
    target, source = earlier.keypoints[:, CENTROID], later.keypoints[:, CENTROID]
    scales = earlier.sizes[:, LENGTH] + np.linalg.norm(target - earlier.stem[2], axis=1) / 2
    scales = np.minimum(scales, 2 * earlier.sizes[:, LENGTH])
    ratios = np.log(later.sizes[:, ROOT_AREA] / earlier.sizes[:, ROOT_AREA, None])
    size_affinities = 1 / (1 + np.square(ratios / SIZE_RATIO_SD))
    poses = Poses(INITIAL_ROTATIONS, np.zeros((HYPOTHESIS_COUNT, 3)))
    for width in KERNEL_WIDTHS:
        offsets = poses.transform_points(source)[:, None] - target[:, None]
        distances = np.square(offsets).sum(axis=-1) / np.square(width * scales)[:, None]
        affinities = size_affinities / (1 + distances) ** 2
        weights = np.square(affinities) / (
            (affinities.sum(axis=1, keepdims=True) + OUTLIER_AFFINITY)
            * (affinities.sum(axis=2, keepdims=True) + OUTLIER_AFFINITY)
        )
        poses = fit_poses(earlier, later, weights)
    return poses


def fit_poses(earlier: ScanDescriptor, later: ScanDescriptor, weights: np.ndarray) -> Poses:
    """Solve the orthogonal Procrustes problem for each correspondence matrix in `weights`.

    `weights` is (H, A, B), for the A leaves of `earlier` and the B leaves of `later`.
    """
    size = earlier.sizes[:, ROOT_AREA]
    weights = weights * np.sqrt(size / size.max())[:, None]
    target, source = (scan.keypoints[:, [COLLAR, CENTROID]] for scan in (earlier, later))
    totals = (2 * weights.sum(axis=(1, 2)) + STEM_WEIGHTS.sum())[:, None]
    target_means = (weights.sum(axis=2) @ target.sum(axis=1) + STEM_WEIGHTS @ earlier.stem) / totals
    source_means = (weights.sum(axis=1) @ source.sum(axis=1) + STEM_WEIGHTS @ later.stem) / totals
    matched = (weights @ source.reshape(len(source), -1)).reshape(len(weights), -1, 3)
    covariances = matched.mT @ target.reshape(-1, 3) + later.stem.T * STEM_WEIGHTS @ earlier.stem
    covariances -= (totals * source_means)[:, :, None] * target_means[:, None]
    left, _, right = np.linalg.svd(covariances)
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
    rotations = left @ right
    return Poses(rotations, target_means - (source_means[:, None] @ rotations)[:, 0])
