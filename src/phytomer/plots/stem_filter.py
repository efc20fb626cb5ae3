"""Rejection of false stems (weeds, hanging leaves, duplicates), and per-plant quality warnings."""

from dataclasses import dataclass

import numpy as np

from phytomer.geometry.clusters import group_indices
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.plots.canopy import CanopyGraph
from phytomer.plots.region_growing import MAX_COST_MARGIN, PlantCandidates
from phytomer.plots.stems import (
    BASE_SEGMENT_HEIGHT,
    MIN_RELATIVE_SIZE,
    Stems,
    compute_weighted_median,
)

# A node is ambiguous if its cost margin is below this.
AMBIGUOUS_MARGIN = 0.4
# Two adjacent stems are duplicates if the mean cost margin of one's nodes is below this.
DUPLICATE_MARGIN = 1.0
# Leaf rise (sine times cosine of the slope) is measured between these radii, in crop heights. It is
# divided by the median, which noise lowers, or at least by this value.
LEAF_BASE_RADII, MIN_REFERENCE_RISE = (0.03, 0.15), 0.03
# A stem's base segment occupies consecutive layers of this thickness, within this radius.
LAYER_THICKNESS, BASE_RADIUS = 0.025, 0.05
# A post or a second stem is a column of this width, at least this far from the stem.
COLUMN_WIDTH, COLUMN_DISTANCE, MIN_COLUMN_LAYERS = 0.02, 0.07, 5
# The relative inclination of real plants is above 0.7, and that of walls and posts about 0.1.
MIN_INCLINATION = 0.35
# The plant score is the product of size, symmetry, leaf rise and base occupancy: about 1 for a
# plant, and low for a leaf that hangs to the ground. The last two factors are clipped below, so
# that flat leaves or an occluded base alone do not reject a plant.
MIN_PLANT_SCORE, MIN_SCORE_FACTOR = 0.08, 0.25
# Warning thresholds for the relative size; the fraction of ambiguous nodes; the height of the
# lowest scanned stem node; and the distance to the nearest stem, relative to its upper quartile.
SMALL_SIZE, LARGE_SIZE, MAX_AMBIGUOUS_FRACTION, MAX_START_HEIGHT, CROWDED_RATIO = (
    0.25,
    2.5,
    0.3,
    0.15,
    0.45,
)


@dataclass(frozen=True)
class StemFeatures:
    """Arrays with a value per stem, computed from its region. `size` is relative to the median."""

    size: np.ndarray
    plant_score: np.ndarray
    mean_margin: np.ndarray
    """The mean cost margin over the second candidate."""
    ambiguous_fraction: np.ndarray
    runner_up: np.ndarray
    """The most frequent second candidate, or -1."""
    crowded: np.ndarray
    """Whether the nearest stem is much closer than the plant spacing."""
    inclination: np.ndarray
    """The mean vertical component of the normals, relative to the median; near 0 for a wall."""
    column_layers: np.ndarray
    """The most layers of the base segment that one vertical column beside the stem occupies."""

    @property
    def accepted(self) -> np.ndarray:
        """The mask that excludes weeds, hanging leaves and the weaker of two duplicate stems."""
        is_outscored = (self.runner_up >= 0) & (self.plant_score[self.runner_up] > self.plant_score)
        is_weak = (self.plant_score < MIN_PLANT_SCORE) | (
            self.crowded & (self.mean_margin < DUPLICATE_MARGIN)
        )
        return (self.size >= MIN_RELATIVE_SIZE) & ~(is_outscored & is_weak)


def compute_stem_features(
    canopy: CanopyGraph, stems: Stems, candidates: PlantCandidates
) -> StemFeatures:
    """Compute the features of each of `stems` from its nodes in `canopy`, by `candidates`."""
    size, symmetry, leaf_rise, base_layers, mean_margin, ambiguous_fraction = np.zeros(
        (6, len(stems.origins))
    )
    inclination, column_layers = np.zeros((2, len(stems.origins)))
    runner_up, all_margins = np.full(len(stems.origins), -1), candidates.cost_margins
    for plant, nodes in enumerate(group_indices(candidates.plants[:, 0])):
        if not len(nodes):
            continue
        offsets = canopy.graph.points.take(nodes, axis=0) - stems.origins[plant]
        outward = offsets[:, :2] - offsets[:, 2:] * stems.slopes[plant]
        radii, normals = compute_norms(outward), canopy.graph.normals.take(nodes, axis=0)
        mean_radius = max(radii.mean(), canopy.graph.spacing)
        symmetry[plant] = 1 - compute_norms(outward.mean(axis=0)) / mean_radius
        rises = -(normalize_vectors(outward) * normals[:, :2]).sum(axis=1) * normals[:, 2]
        rises = rises[(radii > LEAF_BASE_RADII[0]) & (radii < LEAF_BASE_RADII[1])]
        heights = canopy.heights[nodes]
        base_layers[plant] = len(
            np.unique(
                heights[(radii < BASE_RADIUS) & (heights < BASE_SEGMENT_HEIGHT)] // LAYER_THICKNESS
            )
        )
        is_beside_base = (radii > COLUMN_DISTANCE) & (heights < BASE_SEGMENT_HEIGHT)
        column_layers[plant] = _count_column_layers(
            outward[is_beside_base], heights[is_beside_base]
        )
        inclination[plant], margins = np.abs(normals[:, 2]).mean(), all_margins[nodes]
        size[plant], leaf_rise[plant] = (
            canopy.size_weights[nodes].sum(),
            rises.sum() / max(len(rises), 1),
        )
        mean_margin[plant], ambiguous_fraction[plant] = (
            margins.mean(),
            np.mean(margins < AMBIGUOUS_MARGIN),
        )
        if len(second_labels := candidates.plants[nodes[margins < MAX_COST_MARGIN], 1]):
            runner_up[plant] = np.bincount(second_labels).argmax()
    size /= compute_weighted_median(size, size)
    factors = (
        leaf_rise / max(compute_weighted_median(leaf_rise, size), MIN_REFERENCE_RISE),
        ((base_layers + 1) / (compute_weighted_median(base_layers, size) + 1)) ** 2,
    )
    plant_score = size * symmetry * np.clip(factors, MIN_SCORE_FACTOR, 1).prod(axis=0)
    nearest_distance = KDTree(stems.origins).query(2).distance[:, 1]
    crowded = nearest_distance < CROWDED_RATIO * np.quantile(nearest_distance, 0.75)
    inclination /= max(compute_weighted_median(inclination, size), 1e-6)
    return StemFeatures(
        size,
        plant_score,
        mean_margin,
        ambiguous_fraction,
        runner_up,
        crowded,
        inclination,
        column_layers,
    )


def _count_column_layers(positions: np.ndarray, heights: np.ndarray) -> int:
    """Return the most layers of `heights` (N,) occupied over one cell of `positions` (N, 2)."""
    cells = (positions // COLUMN_WIDTH + 128).clip(0, 255).astype(np.int64)
    layers = (heights // LAYER_THICKNESS).clip(0, 255).astype(np.int64)
    voxels = np.unique(cells[:, 0] << 16 | cells[:, 1] << 8 | layers)
    return int(np.unique_counts(voxels >> 8).counts.max(initial=0))


def collect_warnings(
    stems: Stems, features: StemFeatures, rows: np.ndarray
) -> list[tuple[str, ...]]:
    """Return the quality warnings of each of `stems`, which stand in `rows` (P,)."""
    row_sizes = np.bincount(rows)[rows]
    checks = {
        "much smaller than the other plants: it may be a weed": features.size < SMALL_SIZE,
        "much larger than the other plants: it may be two": features.size > LARGE_SIZE,
        "many of its leaves may belong to a neighbour": features.ambiguous_fraction
        > MAX_AMBIGUOUS_FRACTION,
        "the foot of its stem is not in the scan": stems.start_heights > MAX_START_HEIGHT,
        "very close to another plant: the two may be one": features.crowded,
        "it has no leaves: it may be a wall or a post": features.inclination < MIN_INCLINATION,
        "a post, a second stem or a hanging leaf reaches the ground beside its stem": (
            features.column_layers >= MIN_COLUMN_LAYERS
        ),
        "it stands in no row": (row_sizes == 1) & (np.median(row_sizes) > 2),
    }
    return [tuple(message for message, mask in checks.items() if mask[i]) for i in range(len(rows))]
