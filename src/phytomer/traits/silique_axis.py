"""The robust fit of a silique's axis, compiled because a plant can have thousands."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import (
    build_curvature_penalty,
    build_normal_equations,
    sum_segment_lengths,
)
from phytomer.geometry.jit import compile_kernel

VERTEX_COUNT = 13
# The axis's smoothing bandwidth is this fraction of its length, and at least this many radii.
SMOOTHING, SMOOTHING_RADII = 0.07, 1.5
# A point this many times the median distance from the axis is probably on another organ.
OUTLIER_MEDIANS = 2.5


class AxisFit(NamedTuple):
    """An evenly spaced `axis` (V, 3), and the positions and robust weights of N points on it."""

    axis: np.ndarray
    arc_parameters: np.ndarray
    offsets: np.ndarray
    distances: np.ndarray
    weights: np.ndarray


def fit_silique_axis(points: np.ndarray, principal_axes: np.ndarray) -> AxisFit:
    """Fit a smooth axis to float64 `points` (N, 3), which have these `principal_axes` (3, 3)."""
    chord_positions, _, depths = principal_axes @ points.T
    chord_positions -= chord_positions.min()
    chord_length = chord_positions.max() or 1.0
    depths -= depths.sum() / len(points)
    radius = 1.4 * (depths @ depths / len(points)) ** 0.5
    smoothing = min(max(SMOOTHING, SMOOTHING_RADII * radius / chord_length), 1.0)
    penalty = (smoothing * VERTEX_COUNT) ** 4 / VERTEX_COUNT * build_curvature_penalty(VERTEX_COUNT)
    parameters, weights = chord_positions / chord_length, np.ones(len(points))
    # Refine chord parameters into arc parameters, which differ on a bent silique.
    for _ in range(2):
        axis = _fit_even_curve(parameters, points, weights, penalty)
        parameters, offsets, distances = project_onto_axis(axis, points)
        ranked = np.sort(distances)
        median = (ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2
        ratios = np.square(distances / (OUTLIER_MEDIANS * median + 1e-12))
        weights = 1 / (1 + ratios * ratios * ratios)
    return AxisFit(axis, parameters, offsets, distances, weights)


@compile_kernel
def _fit_even_curve(
    parameters: np.ndarray, points: np.ndarray, weights: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """Fit a curve (V, 3) like `fit_curve`, with `penalty` (V, V) per unit weight; resample it."""
    last, total_weight = VERTEX_COUNT - 1, 0.0
    left, fraction = np.empty(len(points), np.intp), np.empty(len(points))
    for i in range(len(points)):
        left[i] = min(max(int(parameters[i] * last), 0), last - 1)
        fraction[i] = parameters[i] * last - left[i]
        total_weight += weights[i]
    matrix, curve = build_normal_equations(left, fraction, weights, points, VERTEX_COUNT)
    for i in range(VERTEX_COUNT):
        for j in range(VERTEX_COUNT):
            matrix[i, j] += total_weight * penalty[i, j]
    # The matrix is positive definite, so Gauss-Jordan elimination needs no pivoting.
    for pivot in range(VERTEX_COUNT):
        for i in range(VERTEX_COUNT):
            factor = 0.0 if i == pivot else matrix[i, pivot] / matrix[pivot, pivot]
            for j in range(pivot + 1, VERTEX_COUNT):
                matrix[i, j] -= factor * matrix[pivot, j]
            for a in range(3):
                curve[i, a] -= factor * curve[pivot, a]
    for i in range(VERTEX_COUNT):
        for a in range(3):
            curve[i, a] /= matrix[i, i]
    arc_lengths, even, j = sum_segment_lengths(curve), np.empty((VERTEX_COUNT, 3)), 0
    for i in range(VERTEX_COUNT):
        position = i * arc_lengths[last] / last
        while j < last - 1 and arc_lengths[j + 1] < position:
            j += 1
        weight = (position - arc_lengths[j]) / max(arc_lengths[j + 1] - arc_lengths[j], 1e-300)
        for a in range(3):
            even[i, a] = curve[j, a] + weight * (curve[j + 1, a] - curve[j, a])
    return even


@compile_kernel
def project_onto_axis(
    axis: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arc parameters, offsets and distances of `points` (N, 3) from `axis` (V, 3).

    The axis spans 0 to 1; points beyond its ends are extrapolated.
    """
    parameters, distances = np.empty(len(points)), np.empty(len(points))
    offsets, segment_count = np.empty((len(points), 3)), len(axis) - 1
    # With the points in the inner loop, the search for the nearest segment is vectorized.
    columns, segments = np.empty((3, len(points))), np.zeros(len(points), np.int64)
    for i in range(len(points)):
        distances[i] = np.inf
        for a in range(3):
            columns[a, i] = 2 * points[i, a]
    for j in range(segment_count):
        x, y = axis[j, 0] + axis[j + 1, 0], axis[j, 1] + axis[j + 1, 1]
        z = axis[j, 2] + axis[j + 1, 2]
        for i in range(len(points)):
            squared = (columns[0, i] - x) ** 2 + (columns[1, i] - y) ** 2 + (columns[2, i] - z) ** 2
            segments[i] = j if squared < distances[i] else segments[i]
            distances[i] = min(squared, distances[i])
    for i in range(len(points)):
        nearest, product, squared = segments[i], 0.0, 1e-30
        for a in range(3):
            step = axis[nearest + 1, a] - axis[nearest, a]
            product += (points[i, a] - axis[nearest, a]) * step
            squared += step * step
        position = nearest + product / squared
        parameters[i] = position / segment_count
        j, squared = min(max(int(position), 0), segment_count - 1), 0.0
        for a in range(3):
            foot = axis[j, a] + (position - j) * (axis[j + 1, a] - axis[j, a])
            offsets[i, a] = points[i, a] - foot
            squared += offsets[i, a] ** 2
        distances[i] = np.sqrt(squared)
    return parameters, offsets, distances
