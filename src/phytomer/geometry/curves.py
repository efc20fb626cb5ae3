"""Polylines, and penalized least-squares smoothing (a Whittaker smoother)."""

from functools import cache

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_cross_product, normalize_vectors


def fit_curve(
    parameters: np.ndarray,
    values: np.ndarray,
    vertex_count: int,
    smoothing: float,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Fit a smooth polyline (`vertex_count`, D) to `values` (N, D) at `parameters` (N,).

    The parameters run from 0 to 1, and the vertices are uniform in them. `smoothing` is the
    bandwidth as a fraction of that range, and `weights` (N,) weight the samples. The curve is
    linear where there are no samples.
    """
    weights = np.ones(len(parameters)) if weights is None else weights
    values = np.ascontiguousarray(values, np.float64)
    matrix, right_side = build_normal_equations(
        *_locate_segments(parameters, vertex_count), weights, values, vertex_count
    )
    stiffness = weights.sum() / vertex_count * (smoothing * vertex_count) ** 4
    return np.linalg.solve(matrix + stiffness * build_curvature_penalty(vertex_count), right_side)


def evaluate_curve(curve: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Interpolate `curve` (V, D), whose vertices are uniform in [0, 1], at `parameters` (N,).

    Parameters outside that range are extrapolated linearly.
    """
    left, fraction = _locate_segments(parameters, len(curve))
    start = curve.take(left, axis=0)
    return start + (curve.take(left + 1, axis=0) - start) * fraction[:, None]


def compute_arc_lengths(curve: np.ndarray) -> np.ndarray:
    """Compute the cumulative arc length at each vertex of `curve` (V, D)."""
    return sum_segment_lengths(np.array(curve, np.float64, order="C"))


@compile_kernel
def sum_segment_lengths(curve: np.ndarray) -> np.ndarray:
    """Return `compute_arc_lengths` of a contiguous float64 `curve`, also inside a kernel."""
    arc_lengths = np.zeros(len(curve))
    for i in range(1, len(curve)):
        squared = 0.0
        for a in range(curve.shape[1]):
            squared += (curve[i, a] - curve[i - 1, a]) ** 2
        arc_lengths[i] = arc_lengths[i - 1] + np.sqrt(squared)
    return arc_lengths


def resample_by_arc_length(curve: np.ndarray) -> np.ndarray:
    """Resample `curve` (V, D) to V vertices at equal intervals of arc length."""
    arc_lengths = compute_arc_lengths(curve)
    uniform = np.arange(len(curve)) / (len(curve) - 1)
    return evaluate_curve(curve, np.interp(uniform * arc_lengths[-1], arc_lengths, uniform))


def compute_tangents(curve: np.ndarray) -> np.ndarray:
    """Compute the unit tangent at each vertex of `curve` (V, D) by central differences."""
    padded = np.concatenate([curve[:1], curve, curve[-1:]])
    return normalize_vectors(padded[2:] - padded[:-2])


def build_tube_grid(
    axis: np.ndarray,
    radii: np.ndarray,
    reference_direction: np.ndarray,
    axis_ratio: float = 1.0,
    side_count: int = 24,
) -> np.ndarray:
    """Return the grid (V, `side_count` + 1, 3) of an elliptical tube around `axis` (V, 3).

    Its semi-axes are `radii` (V,) toward `reference_direction` (3,), and `axis_ratio` times `radii`
    across it.
    """
    tangents = normalize_vectors(np.gradient(axis, axis=0))
    binormals = normalize_vectors(compute_cross_product(tangents, reference_direction))[:, None]
    normals = compute_cross_product(binormals, tangents[:, None])
    angles = np.linspace(0, 2 * np.pi, side_count + 1)[:, None]
    section = normals * np.cos(angles) + axis_ratio * binormals * np.sin(angles)
    return axis[:, None] + radii[:, None, None] * section


def _locate_segments(parameters: np.ndarray, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the segment index of each of `parameters`, and its fraction along that segment."""
    scaled = parameters * (vertex_count - 1)
    left = np.minimum(np.maximum(scaled.astype(np.intp), 0), vertex_count - 2)
    return left, scaled - left


@cache
def build_curvature_penalty(vertex_count: int) -> np.ndarray:
    """Build the quadratic form that sums the squared second differences of the vertices."""
    second = np.diff(np.eye(vertex_count), 2, axis=0)
    first = np.diff(np.eye(vertex_count), axis=0)
    # A tiny first-difference term keeps the system regular when all parameters are equal.
    return second.T @ second + 1e-9 * first.T @ first


@compile_kernel
def build_normal_equations(
    left: np.ndarray,
    fraction: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    vertex_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Accumulate the weighted least-squares system of linear interpolation between vertices."""
    matrix, right_side = (
        np.zeros((vertex_count, vertex_count)),
        np.zeros((vertex_count, values.shape[1])),
    )
    for i in range(len(left)):
        a, left_weight, right_weight = (
            left[i],
            weights[i] * (1 - fraction[i]),
            weights[i] * fraction[i],
        )
        matrix[a, a] += left_weight * (1 - fraction[i])
        matrix[a, a + 1] += left_weight * fraction[i]
        matrix[a + 1, a] += left_weight * fraction[i]
        matrix[a + 1, a + 1] += right_weight * fraction[i]
        for column in range(values.shape[1]):
            right_side[a, column] += left_weight * values[i, column]
            right_side[a + 1, column] += right_weight * values[i, column]
    return matrix, right_side
