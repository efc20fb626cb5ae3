"""Estimation of the stem direction from vegetation alone, by voting over straight chords."""

import numpy as np

from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.sampling import voxelize
from phytomer.geometry.transforms import build_frame_along_axis, compute_norms, normalize_vectors
from phytomer.plots.knn_graph import KNNGraph

# Chord length, in the cloud's smallest principal standard deviations and at least in node spacings.
CHORD_DEVIATIONS, CHORD_SPACINGS = 1.5, 8
# Chords start at this many nodes, and are tested at these fractions of their length.
CHORD_START_COUNT, CHORDS_PER_START, CHORD_CHECK_FRACTIONS = 4000, 48, (0.5, 0.25, 0.75)
# A chord is valid if it stays within this fraction of its length from the cloud.
CHORD_TOLERANCE = 0.06
# Cosines of the maximum angles of an inlier chord to a direction, and of stems to the vertical.
INLIER_COSINE, MIN_TILT_COSINE = np.cos(np.radians(12)), np.cos(np.radians(35))
# A stem direction has this fraction of all chords as inliers, twice that of uniform directions.
MIN_INLIER_FRACTION = 0.045
HYPOTHESIS_COUNT, REFIT_ITERATIONS = 300, 5
# Leaf rise is measured between these radii, in standard deviations of the cloud along the stems.
LEAF_BASE_RADII = (0.1, 0.45)


def estimate_stem_direction(vegetation: KNNGraph, vertical: np.ndarray | None) -> np.ndarray | None:
    """Estimate the unit stem direction as the mode of the straight chords in `vegetation`.

    Leaves contribute no mode, since they curve and point in all directions. If `vertical` is known,
    the search is limited to a cone around it. Return `vertical` if there is no clear mode.
    """
    chords = _sample_straight_chords(vegetation)
    min_inliers = MIN_INLIER_FRACTION * len(chords)
    if vertical is not None:
        chords = chords[np.abs(chords @ vertical) > MIN_TILT_COSINE]
    hypotheses = chords[:: len(chords) // HYPOTHESIS_COUNT + 1]
    inlier_counts = np.count_nonzero(np.abs(hypotheses @ chords.T) > INLIER_COSINE, axis=1)
    if inlier_counts.max(initial=0) <= min_inliers:
        return vertical
    axis = hypotheses[inlier_counts.argmax()]
    for _ in range(REFIT_ITERATIONS):
        cosines = chords @ axis
        axis = normalize_vectors(np.sign(cosines) * (np.abs(cosines) > INLIER_COSINE) @ chords)
    orientation = _compute_leaf_rise(vegetation, axis) if vertical is None else axis @ vertical
    return axis.astype(np.float64) * (1 if orientation >= 0 else -1)


def _sample_straight_chords(vegetation: KNNGraph) -> np.ndarray:
    """Return the unit directions (C, 3) of random chords that stay close to `vegetation`."""
    points, rng = vegetation.points, np.random.default_rng(0)
    deviation = float(np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(points.T))[0])))
    length = max(CHORD_DEVIATIONS * deviation, CHORD_SPACINGS * vegetation.spacing)
    starts = points[rng.integers(len(points), size=CHORD_START_COUNT)].repeat(
        CHORDS_PER_START, axis=0
    )
    targets = starts + length * normalize_vectors(rng.normal(size=starts.shape))
    coarse = voxelize(points, CHORD_TOLERANCE * length).centroids
    chords = coarse[KDTree(coarse).query_nearest_index(targets)] - starts
    valid = compute_norms(chords) > 0.7 * length
    for fraction in CHORD_CHECK_FRACTIONS:
        starts, chords = starts[valid], chords[valid]
        tolerance = max(CHORD_TOLERANCE * length, 0.7 * vegetation.spacing)
        valid = vegetation.tree.query_within(starts + fraction * chords, tolerance) >= 0
    return normalize_vectors(chords[valid])


def _compute_leaf_rise(vegetation: KNNGraph, axis: np.ndarray) -> float:
    """Return a sum that is positive if leaves rise along `axis` as they leave the stems."""
    frame = build_frame_along_axis(vegetation.points, np.zeros(3), axis)
    local, normals = frame.to_local(vegetation.points), frame.to_local(vegetation.normals)
    inner, outer = np.multiply(LEAF_BASE_RADII, local[:, 2].std())
    # In the xy projection, a stem is a local maximum of the point count.
    columns = voxelize(local * np.array([1, 1, 0], np.float32), inner)
    neighbors = KDTree(columns.centroids).query(int(np.pi * (outer / inner) ** 2) * 2)
    max_counts = columns.counts[neighbors.index].max(axis=1)
    is_stem = (columns.counts == max_counts) & (columns.counts > 2 * np.median(columns.counts))
    stems = columns.centroids[is_stem if is_stem.any() else columns.counts == max_counts, :2]
    outward = local[:, :2] - stems[KDTree(stems).query_nearest_index(local[:, :2])]
    rise = -np.einsum("ij,ij->i", normalize_vectors(outward), normals[:, :2]) * normals[:, 2]
    return float(rise[compute_norms(outward) < outer].sum())
