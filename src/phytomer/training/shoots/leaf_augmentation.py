"""Augmentation of single leaves. The plant's base is the origin, and z is up."""

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import rotate_about_z
from phytomer.simulate.surfaces import UP, LabelledPoints


def deform_leaves(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Bend and stretch each leaf of `cloud` about its collar, and remove a few leaves."""
    points, is_retained = cloud.points.copy(), np.ones(len(cloud.points), np.bool_)
    leaves, strength = _find_leaves(cloud), rng.uniform(0.3, 1.5)
    for rows, collar in leaves:
        offsets = points[rows] - collar
        rotation = np.cross(rng.normal(0, (0.15, 0.15, 0.4)), offsets)
        displacements = rotation + rng.uniform(-0.25, 0.2) * offsets
        points[rows] += strength * _compute_relative_distances(offsets) * displacements
        is_retained[rows] = rows is leaves[-1][0] or rng.random() > 0.04
    return cloud._replace(points=points).select_points(is_retained)


def add_leaf_copies(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Attach smaller, rotated copies of one or two lower leaves elsewhere on the stem."""
    leaves, stem_points = _find_leaves(cloud), cloud.points[cloud.instance == STEM]
    stem_points = stem_points[stem_points[:, 2] <= leaves[-1][1][2]]
    for _ in range(rng.integers(1, 3) * bool(len(stem_points))):
        rows, collar = leaves[rng.integers(len(leaves) // 2 + 1)]
        scale, anchor = rng.uniform(0.45, 1), rng.choice(stem_points)
        points, organ, instance = cloud.select_points(rows[rng.random(len(rows)) < scale**2])
        points = anchor + scale * rotate_about_z(points - collar, rng.uniform(0, 2 * np.pi))
        instance = np.full_like(instance, cloud.instance.max() + 1)
        cloud = cloud.concatenate(LabelledPoints(points, organ, instance))
    return cloud


def add_basal_leaves(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Attach one or two small copies of the lowest leaf just above the ground, arching down."""
    for rows, collar in _find_leaves(cloud)[:1] * rng.integers(1, 3):
        offsets = cloud.points[rows] - collar
        scale = min(rng.uniform(0.25, 0.9) / (np.linalg.norm(offsets, axis=1).max() + 1e-9), 0.9)
        is_retained = rng.random(len(rows)) < scale**2 * rng.uniform(0.7, 2)
        offsets = scale * _bend_downward(offsets, rng.uniform(0, 1.5))
        points = rotate_about_z(offsets, rng.uniform(0, 2 * np.pi)) + rng.uniform(0, 0.2) * UP
        points[:, 2] = np.maximum(points[:, 2], rng.uniform(-0.08, 0.02) + 0.1 * points[:, 2])
        instance = np.full_like(cloud.instance[rows], cloud.instance.max() + 1)
        leaf = LabelledPoints(points, cloud.organ[rows], instance)
        cloud = cloud.concatenate(leaf.select_points(is_retained))
    return cloud


def shrink_top_leaf(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Scale the top leaf of `cloud` down about its collar, as a flag leaf or an emerging one."""
    points, is_retained = cloud.points.copy(), np.ones(len(cloud.points), np.bool_)
    for rows, collar in _find_leaves(cloud)[-1:]:
        scale = rng.uniform(0.3, 0.8)
        points[rows] = collar + scale * (points[rows] - collar)
        is_retained[rows] = rng.random(len(rows)) < scale**2
    return cloud._replace(points=points).select_points(is_retained)


def rearrange_leaves(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Stretch and twist the stem of `cloud`, moving each leaf rigidly with its collar.

    All leaves also bend up or down together. This varies the internodes, the phyllotaxis and the
    leaf angle, in which genotypes and growth stages differ.
    """
    stem_points, points = cloud.points[cloud.instance == STEM], cloud.points.copy()
    stem_height = max(stem_points[:, 2].max(), 0.1)
    stretch, twist = np.exp(rng.uniform(-0.5, 0.7)), rng.normal(0, 1.2)
    droop = rng.uniform(-0.9, 0.6)
    anchor_heights = points[:, 2].copy()
    for rows, collar in _find_leaves(cloud):
        anchor_heights[rows] = collar[2]
        points[rows] = collar + _bend_downward(points[rows] - collar, droop)
    # Leaves in the whorl enclose each other, so the top of the stem does not deform.
    anchor_heights = np.clip(anchor_heights, 0, 0.8 * stem_height)
    rotated = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * twist * anchor_heights / stem_height)
    heights = points[:, 2] + (stretch - 1) * anchor_heights
    return cloud._replace(points=np.column_stack([rotated.real, rotated.imag, heights]))


def wilt_lowest_leaf(cloud: LabelledPoints, rng: np.random.Generator) -> LabelledPoints:
    """Let the lowest leaf of `cloud` hang beside the stem, down to the ground at most."""
    points = cloud.points.copy()
    for rows, collar in _find_leaves(cloud)[:1]:
        offsets = points[rows] - collar
        points[rows] = collar + _bend_downward(offsets, rng.uniform(1, 5))
        rows = rows[points[rows, 2] < 0]
        outward = offsets[:, :2].mean(axis=0) / np.linalg.norm(offsets, axis=1).mean()
        points[rows, :2] -= points[rows, 2:] * outward
        points[rows, 2] *= -0.05
    return cloud._replace(points=points)


def _find_leaves(cloud: LabelledPoints) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the rows of each leaf and its point (3,) nearest to the stem, lowest first."""
    stem_tree, leaves = KDTree(cloud.points[cloud.instance == STEM][::3]), []
    for rows in filter(len, group_indices(cloud.instance)[FIRST_ORGAN:]):
        subsample = cloud.points[rows[::5]]
        leaves.append((rows, subsample[stem_tree.query(1, subsample).distance.argmin()]))
    return sorted(leaves, key=lambda leaf: leaf[1][2])


def _bend_downward(offsets: np.ndarray, strength: float) -> np.ndarray:
    """Bend a leaf's `offsets` (N, 3) from its collar by `strength`, and keep their lengths."""
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    bent = offsets - strength * UP * distances * _compute_relative_distances(offsets)
    return bent * distances / (np.linalg.norm(bent, axis=1, keepdims=True) + 1e-9)


def _compute_relative_distances(offsets: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    return distances / (distances.max() + 1e-9)
