"""Leaf blade model: a principal curve, with a cross-section at each vertex (a ribbon)."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import (
    compute_arc_lengths,
    compute_tangents,
    evaluate_curve,
    fit_curve,
    resample_by_arc_length,
)
from phytomer.geometry.neighbors import KDTree
from phytomer.traits.leaf_geodesics import compute_arc_parameters
from phytomer.traits.sections import STRIP_COUNT, CrossSections, compute_cross_sections

VERTEX_COUNT = 41
# The midrib's smoothing bandwidth is `SMOOTHING` blade lengths and at least `SMOOTHING_WIDTHS`
# blade widths, so that an irregular margin does not displace it.
SMOOTHING, SMOOTHING_WIDTHS = 0.02, 0.5
WIDTH_SMOOTHING = 0.07
# Median `edge_thickness_ratio` above which a scan's leaves are open surfaces, and below which they
# are closed shells, as meshing programs produce.
OPEN_EDGE_RATIO, CLOSED_EDGE_RATIO = 0.9, 0.7
# The thinnest sections of a plant are flat blade, so this quantile is the shell's thickness.
SHELL_QUANTILE = 0.15
TIP_POINT_COUNT = 10


class Ribbon(NamedTuple):
    """A leaf blade, sampled at V evenly spaced vertices from collar to tip.

    `midrib` is (V, 3) and `widths` (V,). `grid` (V, K, 3) has an edge-to-edge polyline per vertex.
    """

    midrib: np.ndarray
    widths: np.ndarray
    grid: np.ndarray

    @property
    def length(self) -> float:
        """The arc length of the midrib."""
        return float(compute_arc_lengths(self.midrib)[-1])

    @property
    def area(self) -> float:
        """The one-sided area: the integral of `widths` along the midrib."""
        return float(np.trapezoid(self.widths, compute_arc_lengths(self.midrib)))


def fit_ribbons(leaves: list[np.ndarray], stem_tree: KDTree) -> list[Ribbon]:
    """Fit a ribbon to the points (N, 3) of each of one scan's `leaves`.

    `stem_tree` indexes the stem's points, and determines which end of a leaf is its collar.
    """
    centerlines, leaf_sections = [], []
    for leaf in leaves:
        points, arc_parameters = compute_arc_parameters(leaf, stem_tree)
        centerline, arc_parameters = _fit_centerline(points.astype(np.float64), arc_parameters)
        order = np.argsort(arc_parameters)
        offsets = (points - evaluate_curve(centerline, arc_parameters))[order]
        centerlines.append(centerline)
        leaf_sections.append(
            compute_cross_sections(offsets, arc_parameters[order], compute_tangents(centerline))
        )
    return [
        _build_ribbon(*arguments)
        for arguments in zip(
            centerlines, leaf_sections, _correct_shell_widths(leaf_sections), strict=True
        )
    ]


def _correct_shell_widths(leaf_sections: list[CrossSections]) -> list[np.ndarray]:
    """Return each leaf's section widths, corrected for a closed shell around the blade.

    A shell extends past the blade's edges and fills its fold. Open surfaces are not corrected.
    """
    if not leaf_sections:
        return []
    edge_ratio = np.median(
        np.concatenate([sections.edge_thickness_ratio for sections in leaf_sections])
    )
    shell_weight = np.interp(edge_ratio, [CLOSED_EDGE_RATIO, OPEN_EDGE_RATIO], [1, 0])
    shell_thickness = np.quantile(
        np.concatenate([sections.thickness for sections in leaf_sections]), SHELL_QUANTILE
    )
    widths = []
    for sections in leaf_sections:
        span = np.maximum(sections.widths - shell_weight * shell_thickness, sections.widths / 2)
        # A filled V-shaped fold is a triangle whose depth is twice its mean thickness; the blade is
        # its two sides.
        fold_depth = 2 * shell_weight * np.maximum(sections.thickness - shell_thickness, 0)
        widths.append(np.hypot(span, 2 * fold_depth))
    return widths


def _build_ribbon(centerline: np.ndarray, sections: CrossSections, widths: np.ndarray) -> Ribbon:
    """Resample `sections` and their `widths` (S,) at the vertices of `centerline` (V, 3)."""
    section_parameters, polylines = sections.arc_parameters, sections.polylines
    # Interpolate between sections, and taper to zero width from the last one to the tip.
    vertex_parameters = np.linspace(0, 1, VERTEX_COUNT)
    tip_taper = (
        np.minimum((1 - vertex_parameters) / max(1 - section_parameters[-1], 1e-6), 1) ** 0.7
    )
    values = np.column_stack([widths, polylines.reshape(len(section_parameters), -1)])
    interpolated = evaluate_curve(
        np.vstack([values, values[-1]]),
        np.interp(vertex_parameters, section_parameters, np.arange(len(section_parameters)))
        / len(section_parameters),
    )
    smoothed = (
        fit_curve(vertex_parameters, interpolated, VERTEX_COUNT, WIDTH_SMOOTHING)
        * tip_taper[:, None]
    )
    grid = centerline[:, None] + smoothed[:, 1:].reshape(VERTEX_COUNT, -1, 3)
    return Ribbon(grid[:, STRIP_COUNT // 2 + 1], smoothed[:, 0].clip(0), grid)


def _fit_centerline(
    points: np.ndarray, arc_parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a principal curve to `points` (N, 3), from their initial `arc_parameters` (N,).

    Alternates between smoothing and orthogonal projection. Returns the evenly spaced curve (V, 3)
    and the updated arc parameters.
    """
    smoothing, weights = 2 * SMOOTHING, np.ones(len(points))
    for _ in range(3):
        centerline = fit_curve(arc_parameters, points, VERTEX_COUNT, smoothing, weights)
        arc_lengths, vertex_parameters = (
            compute_arc_lengths(centerline),
            np.linspace(0, 1, VERTEX_COUNT),
        )
        offsets = points - evaluate_curve(centerline, arc_parameters)
        axial_offsets = np.einsum(
            "ij,ij->i",
            offsets,
            evaluate_curve(compute_tangents(centerline), arc_parameters.clip(0, 1)),
        )
        arc_positions = (
            np.interp(arc_parameters, vertex_parameters, arc_lengths)
            + (arc_parameters - arc_parameters.clip(0, 1)) * arc_lengths[-1]
            + axial_offsets
        )
        start, end = _estimate_endpoints(np.sort(arc_positions))
        arc_parameters = (arc_positions - start) / (end - start)
        radial_distances = np.sqrt(
            np.maximum(np.einsum("ij,ij->i", offsets, offsets) - axial_offsets**2, 0)
        )
        smoothing = max(SMOOTHING, SMOOTHING_WIDTHS * 4 * radial_distances.mean() / (end - start))
        # The narrow tip has few points; weight them up so that they constrain the curve too.
        weights = 1 / (1.15 - arc_parameters.clip(0.6, 1))
    centerline = fit_curve(arc_parameters, points, VERTEX_COUNT, smoothing, weights)
    arc_lengths = compute_arc_lengths(centerline)
    return resample_by_arc_length(centerline), np.interp(
        arc_parameters, vertex_parameters, arc_lengths / arc_lengths[-1]
    )


def _estimate_endpoints(arc_positions: np.ndarray) -> tuple[float, float]:
    """Extrapolate the blade's start and end from its points' ascending `arc_positions` (N,).

    The extreme points underestimate the extent, and more so in a sparse scan.
    """
    rank = max(len(arc_positions) // 80, 1)
    start = 2 * arc_positions[rank - 1] - arc_positions[2 * rank - 1]
    # The k-th point's distance from a pointed tip is about proportional to sqrt(k).
    expected_depths = np.sqrt(np.arange(TIP_POINT_COUNT) + 0.75)
    tip_positions = arc_positions[::-1][:TIP_POINT_COUNT]
    slope = (
        np.dot(expected_depths - expected_depths.mean(), tip_positions)
        / np.square(expected_depths - expected_depths.mean()).sum()
    )
    # A blunt tip needs less extrapolation than a pointed one, so apply only 75% of it.
    tip_extension = min(-0.75 * slope * expected_depths[0], 0.05 * (arc_positions[-1] - start))
    return float(start), float(arc_positions[-1] + tip_extension + 1e-12)
