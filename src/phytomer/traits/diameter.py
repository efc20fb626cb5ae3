"""Stem diameters from robust ellipse and circle fits to the cross-section."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.transforms import build_frame_along_axis

# Of twelve angular sectors, how many must contain points. A circle needs fewer sectors than an
# ellipse, but more points.
MIN_ELLIPSE_SECTORS, MIN_CIRCLE_SECTORS = 9, 4
MIN_ELLIPSE_POINTS, MIN_CIRCLE_POINTS = 20, 50
# Limits on `residual_std` and `elongation`, as fractions of the radius. Above the first the points
# do not lie on one tube; above the second they form a flat strip.
MAX_RESIDUAL, MAX_ELLIPTICITY = 0.35, 0.4
# An arc determines its radius only if `residual_std` is below this fraction of the arc's depth.
MAX_ARC_RESIDUAL = 0.2
# A section too flat for the ellipse fit is measured by its extents, down to this ratio of them.
MIN_AXIS_RATIO = 0.25
# A segment longer than this many radii may be curved, so its centre is fitted with a cubic.
MIN_CURVED_LENGTH_RADII = 12


class Diameters(NamedTuple):
    """A stem's diameters. `major` and `minor` are None if it was scanned from one side only."""

    mean: float
    major: float | None
    minor: float | None


class SectionFit(NamedTuple):
    """An ellipse or circle fitted to a cross-section.

    `radius` is the mean radius, and `elongation` the semi-major axis minus `radius`. `residual_std`
    is a robust estimate. `sector_count` of twelve angular sectors contain inliers.
    """

    radius: float
    elongation: float
    residual_std: float
    sector_count: int


def measure_diameters(points: np.ndarray, endpoints: np.ndarray) -> Diameters | None:
    """Measure the stem segment `points` (N, 3), whose axis joins `endpoints` (2, 3).

    Returns None if the points are too few or do not form a tube.
    """
    if len(points) < MIN_ELLIPSE_POINTS:
        return None
    local_points = build_frame_along_axis(
        points, endpoints.mean(axis=0), endpoints[1] - endpoints[0]
    ).to_local(points, np.float64)
    section_points, heights = local_points[:, 0] + 1j * local_points[:, 1], local_points[:, 2]
    is_slender = np.ptp(heights) > MIN_CURVED_LENGTH_RADII * np.median(np.abs(section_points))
    center_basis = np.vander(heights / np.abs(heights).max(), 4 if is_slender else 2)
    # A complete section is centred on its median; a partial one needs an algebraic circle fit.
    median_center = np.median(section_points.real) + 1j * np.median(section_points.imag)
    ellipse = _fit_section(section_points - median_center, center_basis, elliptical=True)
    design_matrix = np.stack(
        [section_points.real, section_points.imag, np.ones(len(section_points))], axis=1
    )
    x, y, _ = np.linalg.lstsq(design_matrix, np.abs(section_points) ** 2)[0]
    circle = _fit_section(section_points - (x + 1j * y) / 2, center_basis, elliptical=False)

    is_one_sided = (
        circle.sector_count < MIN_ELLIPSE_SECTORS and circle.residual_std < ellipse.residual_std
    )
    is_ellipse = (
        ellipse.sector_count >= MIN_ELLIPSE_SECTORS
        and ellipse.elongation < MAX_ELLIPTICITY * ellipse.radius
    )
    if is_ellipse and not is_one_sided and ellipse.residual_std < MAX_RESIDUAL * ellipse.radius:
        return Diameters(
            2 * ellipse.radius,
            2 * (ellipse.radius + ellipse.elongation),
            2 * (ellipse.radius - ellipse.elongation),
        )
    is_arc = circle.sector_count >= MIN_CIRCLE_SECTORS and len(points) >= MIN_CIRCLE_POINTS
    if not is_arc or circle.residual_std >= MAX_RESIDUAL * circle.radius:
        return None
    major, minor = _measure_extents(section_points, center_basis[:, -2:])
    if circle.residual_std < MAX_ARC_RESIDUAL * minor:
        return Diameters(2 * circle.radius, None, None)
    is_flattened = (
        ellipse.sector_count >= MIN_ELLIPSE_SECTORS
        and ellipse.elongation >= MAX_ELLIPTICITY * ellipse.radius
    )
    if is_flattened and minor > MIN_AXIS_RATIO * major:
        return Diameters((major + minor) / 2, major, minor)
    return None


def _measure_extents(section_points: np.ndarray, center_basis: np.ndarray) -> tuple[float, float]:
    """Return the extents of complex `section_points` along their principal axes, less outliers."""
    offsets = section_points - center_basis @ np.linalg.lstsq(center_basis, section_points)[0]
    offsets *= np.exp(-0.5j * np.angle(np.square(offsets).sum()))
    lower, upper = np.quantile([offsets.real, offsets.imag], [0.03, 0.97], axis=1)
    return upper[0] - lower[0], upper[1] - lower[1]


def _fit_section(
    section_points: np.ndarray, center_basis: np.ndarray, elliptical: bool
) -> SectionFit:
    """Fit a circle or ellipse to the complex `section_points` (N,) by robust Gauss-Newton.

    The centre varies along the stem as a linear combination of `center_basis` (N, K).
    """
    term_count = center_basis.shape[1]
    residuals = np.abs(np.abs(section_points) - np.median(np.abs(section_points)))
    for _ in range(6):
        weights = 1 / (1 + (residuals / (4 * np.median(residuals) + 1e-12)) ** 2) ** 2
        distances = np.abs(section_points)
        directions = (section_points / (distances + 1e-12))[:, None]
        shape_columns = [
            np.ones(directions.shape),
            *([(directions**2).real, (directions**2).imag] if elliptical else []),
        ]
        design_matrix = np.hstack(
            [center_basis * directions.real, center_basis * directions.imag, *shape_columns]
        )
        weighted_design = design_matrix.T * weights
        coefficients = np.linalg.solve(
            weighted_design @ design_matrix + 1e-3 * np.eye(len(weighted_design)),
            weighted_design @ distances,
        )
        section_points = section_points - center_basis @ (
            coefficients[:term_count] + 1j * coefficients[term_count : 2 * term_count]
        )
        residuals = np.abs(distances - design_matrix @ coefficients)
    radius, *second_harmonic = coefficients[2 * term_count :].tolist()
    sector_count = len(np.unique(np.floor(np.angle(section_points[weights > 0.2]) * 6 / np.pi)))
    return SectionFit(
        radius,
        float(np.linalg.norm(second_harmonic)),
        1.48 * float(np.median(residuals)),
        sector_count,
    )
