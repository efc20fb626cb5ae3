"""Best-first RANSAC fitting of line segments, with local optimization as parabolas."""

import heapq
from itertools import count
from typing import NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel

DIRECTION_COUNT, REFINEMENT_COUNT = 12, 7
# In thresholds: the radius around an anchor in which directions are sampled and compared.
SAMPLING_RADIUS = 8.0
# An accepted segment removes the points within this many thresholds, so that its noise does not
# support a parallel one.
REMOVAL_RATIO = 1.6
# A point that supports this many hypotheses is not the anchor of another.
MAX_COVERAGE = 2
# In thresholds: a much shorter segment does not determine a curvature, and is fitted as straight.
CURVATURE_LENGTH = 3.0


class LineFit(NamedTuple):
    """Each inlier's segment (N,), best first, or -1; and the segments' scores and lengths (S,)."""

    labels: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray


class Hypothesis(NamedTuple):
    """A segment, with the indices of its inliers and of the `members` that it would remove."""

    score: float
    length: float
    inliers: np.ndarray
    members: np.ndarray


def fit_lines_ransac(
    points: np.ndarray,
    weights: np.ndarray,
    threshold: float,
    min_score: float,
    rng: np.random.Generator,
    max_length: float = np.inf,
    max_gap: float = np.inf,
) -> LineFit:
    """Fit segments of at most `max_length`, with no gap above `max_gap`, to `points` (N, 3).

    A segment's score is the sum of the `weights` (N,) of its points, each attenuated to 0 at the
    distance `threshold`. The best segment is removed repeatedly, down to `min_score`.
    """
    from scipy.spatial import cKDTree

    points, weights = points.astype(np.float64), weights.astype(np.float64)
    labels, coverage = np.full(len(points), -1, np.int32), np.zeros(len(points), np.int32)
    is_free, tree = np.ones(len(points), np.bool_), cKDTree(points)
    heap: list[tuple[float, int, Hypothesis]] = []
    tie_breakers = count()

    def push_hypothesis(anchor: int) -> np.ndarray:
        region = np.sort(tree.query_ball_point(points[anchor], max_length))
        region = region[is_free[region]]
        arguments = points.take(region, axis=0) - points[anchor], weights[region], float(threshold)
        direction = _select_direction(*arguments, rng.random(DIRECTION_COUNT))
        score, length, inliers, members = _refine_segment(
            *arguments, direction, float(max_length), float(max_gap)
        )
        if score > min_score:
            hypothesis = Hypothesis(score, length, region[inliers], region[members])
            heapq.heappush(heap, (-score, next(tie_breakers), hypothesis))
        return np.append(region[members], anchor)

    for anchor in np.argsort(-weights * rng.uniform(0.5, 1, len(points))).tolist():
        if coverage[anchor] < MAX_COVERAGE:
            coverage[push_hypothesis(anchor)] += 1
    accepted: list[tuple[float, float]] = []
    while heap:
        best = heapq.heappop(heap)[2]
        remaining = best.inliers[is_free[best.inliers]]
        if len(remaining) == len(best.inliers):
            labels[remaining], is_free[best.members] = len(accepted), False
            accepted.append((best.score, best.length))
        elif weights[remaining].sum() > min_score:
            push_hypothesis(int(remaining[weights[remaining].argmax()]))
    return LineFit(labels, *np.reshape(accepted, (-1, 2)).T)


@compile_kernel
def _select_direction(
    points: np.ndarray, weights: np.ndarray, threshold: float, samples: np.ndarray
) -> np.ndarray:
    """Return the direction (3,) of the best line through the origin and one of `points` (N, 3).

    `samples` are uniform in [0, 1), one for each line to try.
    """
    squared_norms = np.square(points).sum(axis=1)
    nearby = np.flatnonzero(squared_norms < (SAMPLING_RADIUS * threshold) ** 2)
    partners = nearby[squared_norms[nearby] > squared_norms[nearby].max() / 9]
    best, best_score = np.array([1.0, 0.0, 0.0]), 0.0
    for sample in samples[: len(partners)]:
        partner = partners[int(sample * len(partners))]
        direction, score = points[partner] / np.sqrt(squared_norms[partner]), 0.0
        for i in nearby:
            axial = points[i, 0] * direction[0] + points[i, 1] * direction[1]
            axial += points[i, 2] * direction[2]
            score += weights[i] * max(1 - (squared_norms[i] - axial**2) / threshold**2, 0.0)
        if score > best_score:
            best, best_score = direction, score
    return best


@compile_kernel
def _refine_segment(
    points: np.ndarray,
    weights: np.ndarray,
    threshold: float,
    direction: np.ndarray,
    max_length: float,
    max_gap: float,
) -> tuple[float, float, np.ndarray, np.ndarray]:
    """Grow a parabola from the line along `direction` through 0. Return a `Hypothesis`' fields."""
    curve = np.zeros((3, 3))
    curve[1] = direction
    origin, low, high, score = np.zeros(3), 0.0, 0.0, 0.0
    axial, errors = np.empty(len(points)), np.empty(len(points))
    inliers = np.zeros(0, np.int64)
    for step in range(REFINEMENT_COUNT):
        _project_onto_curve(points, origin, direction, curve, threshold, axial, errors)
        margin = max_gap if step else SAMPLING_RADIUS * threshold
        inliers = np.flatnonzero((errors < 1) & (axial > low - margin) & (axial < high + margin))
        inliers = inliers[np.argsort(axial[inliers])]
        support = weights[inliers] * (1 - errors[inliers])
        start, stop = _find_best_run(axial[inliers], support, max_length, max_gap)
        if stop - start < 2:
            return 0.0, 0.0, inliers[:0], inliers[:0]
        inliers, support = inliers[start:stop], support[start:stop]
        score = support.sum()
        origin, direction, curve, low, high = _fit_parabola(
            points[inliers], support / score, direction, CURVATURE_LENGTH * threshold
        )
    _project_onto_curve(points, origin, direction, curve, REMOVAL_RATIO * threshold, axial, errors)
    errors[inliers] = 0
    margin = REMOVAL_RATIO * threshold
    members = np.flatnonzero((errors < 1) & (axial > low - margin) & (axial < high + margin))
    return score, high - low, inliers, members


@compile_kernel
def _project_onto_curve(
    points: np.ndarray,
    origin: np.ndarray,
    direction: np.ndarray,
    curve: np.ndarray,
    threshold: float,
    axial: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Fill `axial` (N,) with the parameters of `points` on the polynomial `curve` (3, 3).

    `errors` (N,) receives their squared distances from it, in units of `threshold`.
    """
    for i in range(len(points)):
        t = error = 0.0
        for k in range(3):
            t += (points[i, k] - origin[k]) * direction[k]
        for k in range(3):
            error += (points[i, k] - curve[0, k] - t * (curve[1, k] + t * curve[2, k])) ** 2
        axial[i], errors[i] = t, error / threshold**2


@compile_kernel
def _find_best_run(
    positions: np.ndarray, weights: np.ndarray, max_length: float, max_gap: float
) -> tuple[int, int]:
    """Return the slice of the sorted `positions` with the most `weights`, within both limits."""
    best, best_total, start, total = (0, 0), 0.0, 0, 0.0
    for i in range(len(positions)):
        if i and positions[i] - positions[i - 1] > max_gap:
            start, total = i, 0.0
        total += weights[i]
        while positions[i] - positions[start] > max_length:
            total -= weights[start]
            start += 1
        if total > best_total:
            best, best_total = (start, i + 1), total
    return best


@compile_kernel
def _fit_parabola(
    points: np.ndarray, weights: np.ndarray, direction: np.ndarray, curvature_length: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """Fit a parabola to `points` (N, 3), whose `weights` sum to 1 and which lie along `direction`.

    Returns the centroid, the principal direction, the coefficients (3, 3) of the powers of the
    coordinate along it, and that coordinate's minimum and maximum.
    """
    origin = _sum_rows(points, weights)
    offsets = points - origin
    for _ in range(2):  # Power iteration.
        direction = _sum_rows(offsets, weights * (offsets * direction).sum(axis=1)) + 1e-12
        direction /= np.sqrt(np.square(direction).sum())
    axial = (offsets * direction).sum(axis=1)
    # The square of `axial`, orthogonalized against the constant and the linear term.
    variance = (weights * axial**2).sum() + 1e-12
    skew = (weights * axial**3).sum() / variance
    basis = axial**2 - skew * axial - variance
    bend = _sum_rows(offsets, weights * basis) / ((weights * basis**2).sum() + curvature_length**4)
    curve = np.stack((origin - variance * bend, direction - skew * bend, bend))
    return origin, direction, curve, axial.min(), axial.max()


@compile_kernel
def _sum_rows(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum (3,) of `rows` (N, 3)."""
    total = np.zeros(3)
    for i in range(len(rows)):
        for k in range(3):
            total[k] += weights[i] * rows[i, k]
    return total
