"""Quality warnings about a scan that gives the silique count, but not the siliques' widths."""

from typing import Any

import numpy as np

from phytomer.geometry.clusters import group_indices
from phytomer.geometry.curves import compute_arc_lengths, evaluate_curve
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors

# In a scan from one side, 9 to 19% of the siliques have no width; from three or more, up to 5%.
MAX_HIDDEN_FRACTION = 0.05
# Diameters over the silique's width. Thickening by a quarter of that width gives pedicels above the
# first, and tips of 0.3 to 0.4; a sharp scan has tips up to 0.23.
MIN_PEDICEL_RATIO, MAX_TIP_RATIO = 0.42, 0.27
# A pedicel is measured within one silique width of the point this many widths beyond the base,
# if that point is this many widths from every axis. At least this fraction must be measurable.
PEDICEL_OFFSET, MIN_AXIS_DISTANCE, MIN_MEASURED_FRACTION = 1.3, 1.7, 0.08
# In silique widths: the distances of two sections from the tip, and half of their thickness.
TIP_DEPTHS, SECTION_HALF_DEPTH, MIN_SECTION_POINTS = (0.3, 0.5), 0.3, 5
AXIS_PARAMETERS = np.linspace(0, 1, 1000)
MAX_PEDICEL_COUNT, MIN_PEDICEL_POINTS, MAX_STEM_POINTS = 100, 6, 300_000


def check_occlusion(siliques: list[dict[str, Any]]) -> tuple[str, ...]:
    """Return a warning if many of the rows `siliques` have no width."""
    hidden_count = sum(not row["width"] for row in siliques)
    if hidden_count <= MAX_HIDDEN_FRACTION * len(siliques):
        return ()
    return (f"the plant seems to be scanned from one side; {hidden_count} siliques have no width",)


def check_blur(
    points: np.ndarray,
    instance: np.ndarray,
    stem_points: np.ndarray,
    siliques: list[dict[str, Any]],
    centerlines: dict[int, np.ndarray],
    axes: list[np.ndarray],
) -> tuple[str, ...]:
    """Return a warning if the rows `siliques` have blunt tips, unless their pedicels are thin.

    A blurred or carved scan adds the same thickness to every organ. `instance` (N,) labels `points`
    (N, 3), of which `stem_points` (M, 3) are the stem's. `centerlines` (V, 3) are the siliques' by
    instance, from the base, and `axes` are those of the main stem and the branches.
    """
    rows = [row for row in siliques[:: len(siliques) // MAX_PEDICEL_COUNT + 1] if row["width"]]
    if not rows or not axes:
        return ()
    curves = np.array([centerlines[row["instance"]] for row in rows])
    scale = compute_arc_lengths(curves[0])[-1] / rows[0]["length"]
    width = scale * float(np.median([row["width"] for row in rows]))
    pedicel_diameter = _measure_pedicel_diameter(stem_points, curves, axes, width)
    if pedicel_diameter < MIN_PEDICEL_RATIO * width:
        return ()
    groups = group_indices(instance)
    tubes = [
        (points[groups[row["instance"]]] / width, curve / width)
        for row, curve in zip(rows, curves, strict=True)
    ]
    if _measure_tip_diameter(tubes) <= MAX_TIP_RATIO:
        return ()
    return ("the scan seems blurred or carved, so widths and volumes may be too large",)


def _measure_pedicel_diameter(
    stem_points: np.ndarray, curves: np.ndarray, axes: list[np.ndarray], width: float
) -> float:
    """Return the median diameter of the pedicels of the siliques `curves` (S, V, 3), or NaN."""
    centers = curves[:, 0] + PEDICEL_OFFSET * width * normalize_vectors(curves[:, 0] - curves[:, 2])
    axis_points = np.vstack([evaluate_curve(axis, AXIS_PARAMETERS) for axis in axes])
    centers = centers[KDTree(axis_points).query_within(centers, MIN_AXIS_DISTANCE * width) < 0]
    if not len(centers):
        return np.nan
    points = stem_points[:: len(stem_points) // MAX_STEM_POINTS + 1] - centers[0]
    diameters = [
        2 * np.sqrt(np.linalg.eigvalsh(np.cov(points[indices].T))[:2].sum().clip(0))
        for indices in group_indices(KDTree(centers - centers[0]).query_within(points, width))
        if len(indices) >= MIN_PEDICEL_POINTS
    ]
    is_measured = len(diameters) > max(MIN_MEASURED_FRACTION * len(curves), 2)
    return float(np.median(diameters)) if is_measured else np.nan


def _measure_tip_diameter(siliques: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return the diameter to which `siliques` taper, without the noise; 0 if it is unknown.

    Each silique is its points (N, 3) and its centreline (V, 3), in silique widths. The diameter is
    extrapolated from two sections, because a sharp tip has few points.
    """
    moments = []
    for points, curve in siliques:
        middle = _compute_section_radii(points, curve[: len(curve) // 2 + 1], 0)
        outer, inner = (_compute_section_radii(points, curve, depth) for depth in TIP_DEPTHS)
        if min(map(len, (middle, outer, inner))) >= MIN_SECTION_POINTS:
            moments.append((np.mean(outer**2), np.mean(inner**2), middle.var()))
    if len(moments) < 3:
        return 0.0
    *mean_squares, noise_variance = np.median(moments, axis=0)
    diameters = 2 * np.sqrt(np.maximum(np.subtract(mean_squares, 2 * noise_variance), 0))
    return float(np.polyfit(TIP_DEPTHS, diameters, 1)[1])


def _compute_section_radii(points: np.ndarray, curve: np.ndarray, depth: float) -> np.ndarray:
    """Return the radii of the `points` (N, 3) in the section `depth` before the end of `curve`."""
    direction, offsets = normalize_vectors(curve[-1] - curve[-3]), points - curve[-1]
    heights = offsets @ direction
    section = (offsets - np.outer(heights, direction))[np.abs(heights + depth) < SECTION_HALF_DEPTH]
    return compute_norms(section - section.sum(axis=0) / max(len(section), 1))
