"""The order in which the leaves of one scan appeared."""

from functools import cache
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.traits.blade import Ribbon
from phytomer.traits.habit import has_grass_leaves

# One shoot of a grass has fewer leaves than this; with tillers there is no single order.
MAX_GRASS_LEAF_COUNT = 30
# Collar heights are uncertain by about these fractions of the longest leaf, in a seedling and in a
# plant with many leaves.
SEEDLING_COLLAR_ERROR, TALL_COLLAR_ERROR = 0.1, 0.03
# Up to this leaf count, each fully expanded leaf is longer than the one before it.
SEEDLING_LEAF_COUNT = 4
# A leaf whose lower half is within about this many radians of the stem is still emerging.
EMERGING_ANGLE = 0.35
# The azimuth of a leaf whose mean distance from the stem is below this fraction of its length is
# uncertain.
MIN_RADIAL_FRACTION = 0.15
# A tip's bluntness is the relative width of the blade at this fraction of its length.
TIP_WIDTH_POSITION = 0.8
# The local search permutes this many consecutive leaves, or moves one leaf this far.
SEARCH_WINDOW = 4
# The weights of the terms of `compute_order_terms`, from `benchmarks.leaf_order`.
ORDER_WEIGHTS = np.array([1.89, 0.84, 1.97, 4.29, -0.44, -1.95, -1.75, -1.97, 3.06, 0.57, 0.67])


class OrderFeatures(NamedTuple):
    """The evidence for the order of L leaves."""

    precedence: np.ndarray
    """(L, L, K) antisymmetric terms for leaf i being older than leaf j."""
    log_lengths: np.ndarray
    emergence: np.ndarray
    """(L,) from 0 (spread out) to 1 (erect in the whorl)."""
    azimuth_cosines: np.ndarray
    """(L, L), attenuated where an azimuth is uncertain."""


def order_leaves(ribbons: dict[int, Ribbon], stem_axis: np.ndarray, up: np.ndarray) -> list[int]:
    """Return the keys of `ribbons`, oldest leaf first.

    `stem_axis` (V, 3) runs from base to top, and `up` (3,) is a unit vector. Broad leaves are
    ordered by collar height. In a grass that fails, since an emerging leaf is visible from below
    the collars of older ones, so the order maximizes a log-linear score.
    """
    instances = sorted(ribbons, key=lambda instance: ribbons[instance].midrib[0] @ up)
    leaves = [ribbons[instance] for instance in instances]
    aspect_ratios = [leaf.length / (leaf.widths.max() or np.inf) for leaf in leaves]
    if not 2 <= len(leaves) <= MAX_GRASS_LEAF_COUNT or min(aspect_ratios) == 0:
        return instances
    if not has_grass_leaves(aspect_ratios):
        return instances
    order = search_order(compute_order_features(leaves, stem_axis, up), ORDER_WEIGHTS)
    return [instances[index] for index in order]


def compute_order_features(
    leaves: list[Ribbon], stem_axis: np.ndarray, up: np.ndarray
) -> OrderFeatures:
    """Compute the `OrderFeatures` of `leaves`; the other parameters are as in `order_leaves`."""
    midribs = np.array([leaf.midrib for leaf in leaves])
    lengths = np.array([leaf.length for leaf in leaves])
    stem_direction = normalize_vectors(stem_axis[-1] - stem_axis[len(stem_axis) // 2])
    chords = normalize_vectors(midribs[:, [midribs.shape[1] // 2, -1]] - midribs[:, :1])
    basal_angles, chord_angles = np.arccos((chords @ stem_direction).clip(-1, 1)).T
    emergence = np.exp(-np.square(basal_angles / EMERGING_ANGLE))
    widths = np.array([leaf.widths for leaf in leaves])
    bluntness = widths[:, int(TIP_WIDTH_POSITION * widths.shape[1])] / widths.max(axis=1)
    seedling_weight = min(1, SEEDLING_LEAF_COUNT / len(leaves)) ** 2

    def subtract_pairs(values: np.ndarray) -> np.ndarray:
        return values[None] - values[:, None]

    height_differences = subtract_pairs(midribs[:, 0] @ up) / lengths.max()
    length_differences = subtract_pairs(np.log(lengths))
    shorter_emergence = np.where(length_differences < 0, emergence[None], emergence[:, None])
    precedence = [
        2 * np.arcsinh(height_differences / SEEDLING_COLLAR_ERROR),
        (1 - seedling_weight) * np.arcsinh(height_differences / TALL_COLLAR_ERROR),
        subtract_pairs(emergence),
        seedling_weight * (1 - shorter_emergence) * length_differences,
        subtract_pairs(np.log(widths.max(axis=1))),
        subtract_pairs(np.log(chord_angles + 0.1)),
        # Of two erect leaves, the longer is the older.
        np.minimum(emergence[None], emergence[:, None]) * length_differences,
        # A seedling's first leaf may be erect too, but its tip is blunt.
        subtract_pairs(emergence * bluntness),
    ]
    nodes = stem_axis[compute_norms(midribs[:, :1] - stem_axis).argmin(axis=1)]
    offsets = midribs - nodes[:, None]
    offsets -= (offsets @ stem_direction)[..., None] * stem_direction
    certainty = np.minimum(compute_norms(offsets).mean(axis=1) / lengths / MIN_RADIAL_FRACTION, 1)
    azimuths = normalize_vectors(offsets.mean(axis=1)) * certainty[:, None]
    return OrderFeatures(
        np.stack(precedence, axis=-1), np.log(lengths), emergence, azimuths @ azimuths.T
    )


def compute_order_terms(features: OrderFeatures, orders: np.ndarray) -> np.ndarray:
    """Return the terms (P, K + 3) of the score of each of `orders` (P, L), oldest leaf first.

    After the K precedence terms come three penalties: for a leaf that is shorter than the one
    before it without being in the whorl, for successive leaves on the same side of the stem, and
    for a length profile with more than one peak.
    """
    ranks = np.argsort(orders, axis=1)
    signs = np.sign(ranks[:, None, :] - ranks[:, :, None]) / 4
    lengths = features.log_lengths[orders]
    decreases = np.maximum(-np.diff(lengths), 0) * (1 - features.emergence[orders[:, 1:]])
    envelope = np.minimum(
        np.maximum.accumulate(lengths, axis=1),
        np.maximum.accumulate(lengths[:, ::-1], axis=1)[:, ::-1],
    )
    penalties = decreases, features.azimuth_cosines[orders[:, :-1], orders[:, 1:]]
    return np.column_stack(
        [
            np.tensordot(signs, features.precedence),
            *(-penalty.sum(axis=1) for penalty in (*penalties, envelope - lengths)),
        ]
    )


def search_order(features: OrderFeatures, weights: np.ndarray) -> np.ndarray:
    """Return the order (L,) that hill climbing on the score reaches from the identity."""
    order = np.arange(len(features.log_lengths))
    while True:
        candidates = order[list_local_permutations(len(order))]
        scores = compute_order_terms(features, candidates) @ weights
        if not scores.max() > scores[0] + 1e-9:
            return order
        order = candidates[scores.argmax()]


@cache
def list_local_permutations(count: int) -> np.ndarray:
    """Return the permutations (P, `count`) within one step of the identity, which is the first."""
    identity = list(range(count))
    orders = {tuple(identity)}
    for start in range(max(count - SEARCH_WINDOW, 0) + 1):
        stop = start + SEARCH_WINDOW
        orders |= {
            (*identity[:start], *window, *identity[stop:])
            for window in permutations(identity[start:stop])
        }
    for low, high in combinations(identity, 2):
        if high - low <= SEARCH_WINDOW + 1:
            before, between, after = identity[:low], identity[low + 1 : high], identity[high + 1 :]
            orders |= {
                (*before, *between, high, low, *after),
                (*before, high, low, *between, *after),
            }
    return np.array(sorted(orders))
