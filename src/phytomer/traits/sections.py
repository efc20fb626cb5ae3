"""Blade cross-sections: edge-to-edge polylines through the centroids of strips of points.

Centroids lie between the two faces of a thick leaf, interpolate across holes, follow folds, and do
not depend on the scan's density.
"""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import evaluate_curve
from phytomer.geometry.transforms import compute_cross_product, normalize_vectors

# A cross-section is divided into this many strips; the middle one contains the midrib.
STRIP_COUNT = 5
SECTION_COUNT, MIN_STRIP_POINTS = 16, 6
# An edge is estimated from this fraction of its strip: less reduces bias, more reduces variance.
EDGE_FRACTION = 0.25
# The second difference's weight: 1/24 is exact for a smooth bend, and 1/6 for a sharp fold.
SHARPENING_WEIGHT = 0.1
SHARPENING_MATRIX = np.eye(STRIP_COUNT)
SHARPENING_MATRIX[1:-1] -= SHARPENING_WEIGHT * np.diff(np.eye(STRIP_COUNT), 2, axis=0)
# A rolled section is an open, thin arc: its gap in radians, and its residual over its radius.
MIN_ARC_GAP, MAX_ARC_RESIDUAL = 1.0, 0.2


class CrossSections(NamedTuple):
    """The S cross-sections of one blade. Every field but `polylines` is (S,)."""

    arc_parameters: np.ndarray
    polylines: np.ndarray
    """(S, STRIP_COUNT + 2, 3), relative to the centreline, with the same edge always first."""
    widths: np.ndarray
    thickness: np.ndarray
    edge_thickness_ratio: np.ndarray
    """The thickness at the edges over the mean: about 1, unless two faces meet there."""


def compute_cross_sections(
    offsets: np.ndarray, arc_parameters: np.ndarray, tangents: np.ndarray
) -> CrossSections:
    """Compute a cross-section for each overlapping window of a blade's points.

    `offsets` (N, 3) are the points relative to the centreline, sorted by their `arc_parameters`
    (N,). `tangents` (V, 3) are the centreline's.
    """
    point_count = len(arc_parameters)
    strip_size = min(
        max(point_count // (SECTION_COUNT * STRIP_COUNT), MIN_STRIP_POINTS),
        point_count // STRIP_COUNT,
    )
    window_size = strip_size * STRIP_COUNT
    starts = (
        np.linspace(0, point_count - window_size, 2 * point_count // window_size - 1)
        .round()
        .astype(int)
    )
    windows = starts[:, None] + np.arange(window_size)
    section_parameters = arc_parameters[windows].mean(axis=1)
    normals = normalize_vectors(evaluate_curve(tangents, section_parameters))
    u_axes = normalize_vectors(
        compute_cross_product(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    )
    v_axes = compute_cross_product(normals, u_axes)
    # Represent coordinates in each section's plane as complex numbers.
    section_points = np.einsum("spi,si->sp", offsets[windows], u_axes + 1j * v_axes)
    sorted_points = np.take_along_axis(
        section_points, _compute_lateral_coordinates(section_points).argsort(axis=1), axis=1
    )
    strips = sorted_points.reshape(len(windows), STRIP_COUNT, strip_size)
    centroids = strips.mean(axis=2)

    strip_directions = np.gradient(centroids, axis=1)
    strip_directions /= np.abs(strip_directions) + 1e-30
    depths = np.abs(((strips - centroids[..., None]) * strip_directions.conj()[..., None]).imag)
    depths = depths.reshape(len(windows), window_size) * np.sqrt(strip_size / (strip_size - 1))
    edge_point_count = max(window_size // 40, 1)
    edge_depth = (depths[:, :edge_point_count] + depths[:, -edge_point_count:]).mean(axis=1) / 2
    mean_depth = depths.mean(axis=1) + 1e-30

    # A strip's centroid lies inside a bend or fold; sharpening moves it back out. Sampling noise
    # also displaces centroids through the blade's thickness, so subtract its variance from the
    # squared segment lengths.
    centroids = centroids @ SHARPENING_MATRIX.T
    centroid_variance = np.square(depths).reshape(strips.shape).mean(axis=2) / strip_size
    segment_variance = centroid_variance @ np.square(np.diff(SHARPENING_MATRIX, axis=0)).T
    segment_lengths = np.abs(np.diff(centroids, axis=1)) ** 2
    segment_lengths = np.sqrt(np.maximum(segment_lengths - segment_variance, segment_lengths / 2))

    # For n uniform samples, the means of the outer k lie (n - k) / (n + 1) of the width apart.
    k = max(round(EDGE_FRACTION * strip_size), 1)
    outer_centroids = np.stack(
        [sorted_points[:, :k].mean(axis=1), sorted_points[:, -k:].mean(axis=1)], axis=1
    )
    edge_directions = strip_directions[:, [0, -1]] * [-1, 1]
    edge_offsets = ((outer_centroids - centroids[:, [0, -1]]) * edge_directions.conj()).real
    sampled_widths = segment_lengths.sum(axis=1) + edge_offsets.sum(axis=1)
    widths = sampled_widths * (window_size + 1) / (window_size - k)
    edge_points = centroids[:, [0, -1]] + edge_directions * (
        edge_offsets + (widths - sampled_widths)[:, None] / 2
    )
    complex_polylines = np.hstack([edge_points[:, :1], centroids, edge_points[:, 1:]])[..., None]
    polylines = complex_polylines.real * u_axes[:, None] + complex_polylines.imag * v_axes[:, None]
    spans = polylines[:, -1] - polylines[:, 0]
    is_flipped = np.append(0, np.cumsum(np.einsum("si,si->s", spans[1:], spans[:-1]) < 0)) % 2 == 1
    polylines[is_flipped] = polylines[is_flipped, ::-1]
    return CrossSections(
        section_parameters, polylines, widths, 2 * mean_depth, edge_depth / mean_depth
    )


def _compute_lateral_coordinates(section_points: np.ndarray) -> np.ndarray:
    """Return a coordinate (S, P) that increases from edge to edge of complex `section_points`.

    It is the polar angle in a rolled section, and otherwise the first principal component.
    """
    section_points = section_points - section_points.mean(axis=1, keepdims=True)
    section_points = section_points * np.exp(
        -0.5j * np.angle(np.square(section_points).sum(axis=1, keepdims=True))
    )
    squared_norms = np.abs(section_points) ** 2
    # With the points on their principal axes, the algebraic circle's centre is two ratios.
    x, y = (
        (squared_norms * coordinates).sum(axis=1) / (2 * np.square(coordinates).sum(axis=1) + 1e-30)
        for coordinates in (section_points.real, section_points.imag)
    )
    radial_offsets = section_points - (x + 1j * y)[:, None]
    angles = np.angle(radial_offsets * np.conj(radial_offsets.mean(axis=1, keepdims=True)))
    radii = np.abs(radial_offsets)
    is_open = np.ptp(angles, axis=1) < 2 * np.pi - MIN_ARC_GAP
    is_arc = radii.std(axis=1) < np.minimum(
        MAX_ARC_RESIDUAL * radii.mean(axis=1), 0.5 * section_points.imag.std(axis=1)
    )
    return np.where((is_open & is_arc)[:, None], angles, section_points.real)
