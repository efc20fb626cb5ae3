"""Computation of a scan's `ScanDescriptor` from its points and traits."""

import numpy as np

from phytomer.cloud import STEM
from phytomer.geometry.transforms import compute_cross_product, normalize_vectors
from phytomer.tracking.descriptors import ScanDescriptor
from phytomer.traits.shoot import Traits

# The moments of this many points are accurate to about 1% for a leaf with a twentieth of them.
MAX_POINT_COUNT = 200_000
# Matching needs memory quadratic in the leaf count, so only the largest leaves are tracked.
MAX_LEAF_COUNT = 150
# The median change in a day of a cotyledon's log sizes, log thickness and log distance from the
# stem base, relative to the other cotyledon's.
SIZE_CHANGES = np.array([0.05, 0.02, 0.02, 0.03, 0.03, 0.09, 0.02])


def describe_scan(
    points: np.ndarray, instance: np.ndarray, traits: Traits, unit_length: float
) -> ScanDescriptor | None:
    """Describe the leaves of `points` (N, 3) with labels `instance` (N,) and measured `traits`.

    Lengths are multiplied by `unit_length`. Returns None if the scan has no stem or no leaf.
    """
    leaves = [number for number, row in traits.organs.items() if row["organ"] == "leaf"]
    if not leaves or STEM not in traits.centerlines:
        return None
    leaves = sorted(leaves, key=lambda number: -traits.organs[number]["points"])[:MAX_LEAF_COUNT]

    def to_upright(world_points: np.ndarray) -> np.ndarray:
        return traits.to_upright(world_points) * unit_length

    def select_points(number: int) -> np.ndarray:
        indices = np.flatnonzero(instance == number)
        return to_upright(points[indices[:: len(instance) // MAX_POINT_COUNT + 1]])

    axis = to_upright(traits.centerlines[STEM])
    stem = np.array([axis[0], select_points(STEM).mean(axis=0), axis[-1]])

    def get_age_order(number: int) -> float:
        """A leaf too small to have a rank is withered if it is low on the stem, and else new."""
        if "rank" in traits.organs[number]:
            return traits.organs[number]["rank"]
        return 0 if select_points(number)[:, 2].mean() < stem[1, 2] else np.inf

    leaves.sort(key=get_age_order)
    # A leaf of one point has no extent, and sizes are compared by their logarithms.
    min_size = 1e-3 * traits.frame.scale * unit_length
    keypoints, normals, sizes, signatures = [], [], [], []
    for number in leaves:
        leaf_points = select_points(number)
        centroid = leaf_points.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(leaf_points.T, bias=True))
        spreads = np.sqrt(variances[::-1].clip(min_size**2))
        if ribbon := traits.ribbons.get(number):
            collar, tip = to_upright(ribbon.midrib[[0, -1]])
            dimensions = np.array([ribbon.length, ribbon.widths.max(), np.sqrt(ribbon.area)])
            dimensions *= unit_length
        else:  # Too few points for a ribbon: an ellipse's axes are four standard deviations.
            collar = tip = centroid
            dimensions = 4 * np.array([*spreads[:2], np.sqrt(spreads[:2].prod() * np.pi / 4)])
        keypoints.append([collar, centroid, tip])
        normals.append(axes[:, 0])
        sizes.append(np.maximum([*dimensions, *spreads[:2]], min_size))
        log_sizes = np.log([*sizes[-1], spreads[2], np.linalg.norm(centroid) + min_size])
        shape = _compute_shape(leaf_points / spreads[0], collar / spreads[0], axes[:, 2], axis)
        signatures.append(np.concatenate([log_sizes / SIZE_CHANGES, shape]))
    return ScanDescriptor._make(
        map(np.array, (leaves, keypoints, normals, sizes, signatures, stem))
    )


def _compute_shape(
    points: np.ndarray, collar: np.ndarray, major_axis: np.ndarray, stem_axis: np.ndarray
) -> np.ndarray:
    """Return a leaf's attitude and third moments, each over its median change in a day.

    They tell apart leaves of one size, such as two cotyledons. `points` (N, 3) and `collar` are in
    standard deviations along the unit vector `major_axis`; `stem_axis` is (V, 3).
    """
    offsets, chord = points - points.mean(axis=0), points.mean(axis=0) - collar
    radial = normalize_vectors(chord * [1, 1, 0])
    tangential = np.array([-radial[1], radial[0], 0])
    forward = major_axis * (1 if major_axis @ chord >= 0 else -1)
    lateral = normalize_vectors(tangential - (tangential @ forward) * forward)
    x, y, z = np.array([forward, lateral, compute_cross_product(forward, lateral)]) @ offsets.T
    width_variance = np.square(y).mean() + 1e-6
    stem_bend = stem_axis[len(stem_axis) // 2] - (stem_axis[0] + stem_axis[-1]) / 2
    stem_bend /= np.linalg.norm(stem_axis[-1] - stem_axis[0]) or 1
    return np.array(
        [
            forward[2] / 0.1,  # Pitch.
            forward @ tangential / 0.05,  # Yaw.
            (y * z).mean() / width_variance / 0.11,  # Roll.
            chord[2] / 0.2,  # Droop.
            (x * x * z).mean() / 0.02,  # Arching.
            (x * x * y).mean() / 0.022,  # Lateral bend.
            (x * x * x * y).mean() / 0.014,  # Lateral inflection.
            (x * y * z).mean() / width_variance / 0.035,  # Twist.
            (y * y * z).mean() / width_variance / 0.014,  # Cupping.
            (x * y * y).mean() / width_variance / 0.05,  # Taper.
            stem_bend @ radial / 0.02,
            stem_bend @ tangential / 0.04,
        ]
    )
