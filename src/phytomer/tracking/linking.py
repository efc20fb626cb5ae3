"""Correlation clustering of the leaves of all dates into tracks, with one leaf per date."""

from itertools import combinations

import numpy as np
from lap import lapjv

from phytomer.tracking.descriptors import ScanDescriptor
from phytomer.tracking.matching import WeightGetter, match_scans

# The weight of the evidence from scans 1, 2 and 3 dates apart. A track bridges two missed dates.
GAP_WEIGHTS = (1.0, 0.4, 0.15)
# No pair of scans is trusted beyond these odds, so that the other pairs can outvote it.
MIN_PROBABILITY, MAX_PROBABILITY = 0.001, 0.99
# Two leaves attract each other above this probability: a new leaf is rarer than an uncertain match.
NEUTRAL_PROBABILITY = 0.1
# The log-odds against a track ending, unless it is one of this many oldest leaves, which may die.
SURVIVAL_LOG_ODDS, MORTAL_LEAF_COUNT = 3.0, 2
MAX_SWEEP_COUNT = 5


def link_leaves(scans: list[ScanDescriptor], matcher: WeightGetter) -> list[np.ndarray]:
    """Return, for each of `scans` in order of date, an arbitrary track label (L,) for each leaf."""
    probabilities = {
        (first, second): match_scans(scans[first], scans[second], matcher)
        for first, second in combinations(range(len(scans)), 2)
        if second - first <= len(GAP_WEIGHTS)
    }
    return cluster_leaves([len(scan.instances) for scan in scans], probabilities)


def cluster_leaves(
    leaf_counts: list[int], probabilities: dict[tuple[int, int], np.ndarray]
) -> list[np.ndarray]:
    """Return the track labels that locally maximize the summed log-odds within the tracks.

    `probabilities` holds the matches (A, B) of pairs of scans, which have `leaf_counts` leaves.
    Each move solves one assignment exactly: between the dates before and after a cut, or between
    one date and all the others.
    """
    starts = np.cumsum([0, *leaf_counts])
    dates = np.repeat(np.arange(len(leaf_counts)), leaf_counts)
    sources, targets, weights = [], [], []
    for (first, second), matrix in probabilities.items():
        rows, columns = np.indices(matrix.shape).reshape(2, -1)
        clipped = matrix.ravel().clip(MIN_PROBABILITY, MAX_PROBABILITY)
        odds = clipped / (1 - clipped) * (1 - NEUTRAL_PROBABILITY) / NEUTRAL_PROBABILITY
        sources.append(rows + starts[first])
        targets.append(columns + starts[second])
        survival = SURVIVAL_LOG_ODDS * (rows >= MORTAL_LEAF_COUNT) * (second - first == 1)
        weights.append(GAP_WEIGHTS[second - first - 1] * np.log(odds) + survival)
    labels = np.arange(starts[-1])
    if probabilities:
        edges = np.array([np.concatenate(sources), np.concatenate(targets)])
        edge_weights, best_score = np.concatenate(weights), -np.inf
        cuts = [dates >= date for date in range(1, len(leaf_counts))]
        single_dates = [dates == date for date in range(len(leaf_counts))]
        for _ in range(MAX_SWEEP_COUNT):
            for is_moved in cuts + single_dates:
                labels = _reassign_tracks(labels, is_moved, edges, edge_weights)
            score = edge_weights[labels[edges[0]] == labels[edges[1]]].sum()
            if score <= best_score:
                break
            best_score = score
    return np.split(labels, starts[1:-1])


def _reassign_tracks(
    labels: np.ndarray, is_moved: np.ndarray, edges: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Split the tracks `labels` (N,) by the mask `is_moved`, and join the parts optimally."""
    crosses = is_moved[edges[0]] != is_moved[edges[1]]
    first, second = edges[:, crosses]
    fixed, moved = np.where(is_moved[first], [second, first], [first, second])
    labels = np.unique(labels, return_inverse=True)[1]
    # Only the few tracks near the cut take part in the assignment.
    fixed_tracks, rows = np.unique(labels[fixed], return_inverse=True)
    moved_tracks, columns = np.unique(labels[moved], return_inverse=True)
    affinities = np.zeros((len(fixed_tracks), len(moved_tracks)))
    np.add.at(affinities, (rows, columns), weights[crosses])
    new_labels = len(labels) + np.arange(len(labels))
    if affinities.size:
        # Importing SciPy's solver would take as long as tracking fifty scans.
        _, columns, _ = lapjv(-affinities, extend_cost=True, cost_limit=0)
        is_joined = (columns >= 0) & (affinities[np.arange(len(columns)), columns] > 0)
        new_labels[moved_tracks[columns[is_joined]]] = fixed_tracks[is_joined]
    return np.where(is_moved, new_labels[labels], labels)
