"""Quality warnings that give a silique count the status `check`, and the plant's confidence."""

import numpy as np

from phytomer.cloud import Organ, map_instances_to_organs
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.euclidean import extract_euclidean_clusters
from phytomer.geometry.sampling import voxelize

# A plant without siliques can have a few twigs or petioles that are classified as one.
MIN_SILIQUE_COUNT = 6
# A plant below this confidence is marked. With fewer siliques than this, it is probably a cereal
# whose narrow leaves resemble them.
MIN_PLANT_CONFIDENCE, MAX_FALSE_SILIQUE_COUNT = 0.6, 25
# A silique below this confidence is reported as uncertain, and this many are named.
UNCERTAIN_CONFIDENCE, NAMED_COUNT = 0.8, 3
# A plant's confidence is the probability that at most this fraction of its siliques is wrong.
RIGHT_PLANT_WRONG_FRACTION = 0.05
# A plant in pod has shed most of its leaves; a cereal has many times more leaf than tube.
MAX_LEAF_RATIO = 4.0
NOT_IN_POD_ADVICE = "count is for plants in pod, so for maize or wheat use segment"
# Fractions of the plant's height: the levels below which stems are counted, the distance between
# two plants' stems, and the height that a stem spans below a level and a hanging tip does not.
STEM_LEVELS, MIN_STEM_SEPARATION, MIN_STEM_SPAN = (0.15, 0.3, 0.45), 0.08, 0.12
# More siliques than this fraction without an axis belong to a second plant, or to a cut-off branch.
MAX_UNATTACHED_FRACTION = 0.1
ONE_PLANT_ADVICE = "if it holds more than one plant, crop it to one"


def collect_warnings(
    organ: np.ndarray, instance: np.ndarray, confidences: dict[int, float]
) -> tuple[str, ...]:
    """Return a message for each check that the labels (N,) or the siliques' `confidences` fail."""
    silique_count = np.count_nonzero(map_instances_to_organs(organ, instance) == Organ.SILIQUE)
    point_counts = np.bincount(organ, minlength=len(Organ))
    warnings = []
    if not silique_count:
        warnings.append("no silique was found")
    elif silique_count < MIN_SILIQUE_COUNT:
        warnings.append("the plant has very few siliques, which may be twigs or petioles")
    is_uncertain = bool(confidences) and (
        (compute_plant_confidence(confidences) or 0) < MIN_PLANT_CONFIDENCE
    )
    has_few = silique_count < MAX_FALSE_SILIQUE_COUNT
    if has_few and point_counts[Organ.LEAF] > MAX_LEAF_RATIO * point_counts[Organ.SILIQUE]:
        warnings.append(f"the plant is mostly leaves; {NOT_IN_POD_ADVICE}")
    elif has_few and is_uncertain:
        warnings.append(f"the siliques may be narrow leaves; {NOT_IN_POD_ADVICE}")
    elif is_uncertain:
        uncertain_count = sum(value < UNCERTAIN_CONFIDENCE for value in confidences.values())
        lowest = sorted(confidences, key=confidences.__getitem__)[:NAMED_COUNT]
        warnings.append(
            f"{uncertain_count} siliques are uncertain, most of all instances "
            f"{', '.join(map(str, lowest))}; see the column confidence"
        )
    return tuple(warnings)


def compute_plant_confidence(confidences: dict[int, float]) -> float | None:
    """Return the probability that few enough siliques are wrong, for independent errors."""
    distribution = np.ones(1)
    for confidence in confidences.values():
        distribution = np.convolve(distribution, [confidence, 1 - confidence])
    max_wrong_count = int(RIGHT_PLANT_WRONG_FRACTION * len(confidences))
    return min(float(distribution[: max_wrong_count + 1].sum()), 1) if confidences else None


def check_single_plant(
    stem_points: np.ndarray,
    axes: list[np.ndarray],
    silique_centers: np.ndarray,
    unattached_count: int,
) -> tuple[str, ...]:
    """Return a warning if `stem_points` (N, 3) and `silique_centers` (S, 3) are of several plants.

    `axes` are the traced centrelines (V, 3), on none of which `unattached_count` siliques lie.
    """
    if len(silique_centers) < MIN_SILIQUE_COUNT or not axes:
        return ()
    if unattached_count > max(MAX_UNATTACHED_FRACTION * len(silique_centers), MIN_SILIQUE_COUNT):
        return (f"{unattached_count} siliques are not joined to the stem; {ONE_PLANT_ADVICE}",)
    # With two plants the base may be misplaced, so the vertical ignores the axes' orientation.
    chords = np.array([axis[-1] - axis[0] for axis in axes])
    up = np.linalg.eigh(chords.T @ chords)[1][:, -1]
    centroid = stem_points.mean(axis=0)
    points = stem_points - centroid
    heights = points @ (up if up @ (silique_centers.mean(axis=0) - centroid) > 0 else -up)
    if not (height := float(np.ptp(heights))):
        return ()
    points, heights = points / height, (heights - heights.min()) / height
    voxels = voxelize(points, MIN_STEM_SEPARATION / 8)
    heights = np.bincount(voxels.voxel_index, heights) / voxels.counts
    stem_count = 0
    for level in STEM_LEVELS:
        is_low = heights < level
        clusters = group_indices(
            extract_euclidean_clusters(voxels.centroids[is_low], MIN_STEM_SEPARATION)
        )
        # A stem has a voxel at most heights, unlike a few scattered outliers.
        spans = [np.ptp(heights[is_low][rows]) for rows in clusters if len(rows) > 10]
        stem_count = max(stem_count, sum(span > MIN_STEM_SPAN for span in spans))
    if stem_count < 2:
        return ()
    return (f"the cloud has {stem_count} separate stems; {ONE_PLANT_ADVICE}",)
