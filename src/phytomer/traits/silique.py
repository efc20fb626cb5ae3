"""Silique model: a robustly fitted axis curve and a circular cross-section."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.curves import (
    compute_arc_lengths,
    compute_tangents,
    evaluate_curve,
)
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.local_pca import decompose_covariances
from phytomer.geometry.transforms import compute_principal_axes
from phytomer.traits.silique_axis import VERTEX_COUNT, fit_silique_axis, project_onto_axis

MAX_FIT_POINTS = 500
VERTEX_PARAMETERS = np.linspace(0, 1, VERTEX_COUNT)
# The width is measured between these fractions of the length, excluding the base and the beak.
WIDTH_INTERVAL = (0.25, 0.7)
# This fraction of the points may lie beyond each end, because noise extends past the silique.
END_OUTLIER_FRACTION = 0.002
# A circle fit is rejected if its radius exceeds the mean distance from the axis by this factor.
MAX_RADIUS_RATIO = 2.2
# A section whose centroid is this many radii off its centre was scanned from one side. With enough
# points its radius is refined, by at most this factor.
ONE_SIDED_OFFSET, MIN_TUBE_POINTS, TUBE_ITERATION_COUNT, MAX_REFINEMENT = 0.25, 30, 4, 1.7
# In a one-sided scan, a silique with less than this fraction of an exposed one's points per unit
# length shows only a strip behind another organ.
MIN_DENSITY_RATIO = 0.4
# The volume sums this many sections. One that exceeds the middle's area by more than this ratio
# contains points of another organ.
SECTION_COUNT, MAX_AREA_RATIO = 12, 1.3


class SiliqueModel(NamedTuple):
    """A silique's evenly spaced `axis` (V, 3), in either direction, its `width` and `volume`."""

    axis: np.ndarray
    width: float
    volume: float
    linear_density: float = np.inf
    """The points per unit length within `WIDTH_INTERVAL`."""
    is_one_sided: bool = False

    def reverse(self) -> SiliqueModel:
        """Return the model with its axis in the opposite direction."""
        return self._replace(axis=self.axis[::-1])

    @property
    def midpoint(self) -> np.ndarray:
        """The point (3,) halfway along the axis."""
        return (self.axis[(len(self.axis) - 1) // 2] + self.axis[len(self.axis) // 2]) / 2

    @property
    def length(self) -> float:
        """The arc length of the axis."""
        return float(compute_arc_lengths(self.axis)[-1])


def fit_silique(points: np.ndarray) -> SiliqueModel:
    """Fit an axis curve and a circular cross-section to one silique's `points` (N, 3)."""
    fit_points = points[:: len(points) // MAX_FIT_POINTS + 1].astype(np.float64)
    principal_axes = compute_principal_axes(fit_points)
    axis, arc_parameters, offsets, distances, weights = fit_silique_axis(fit_points, principal_axes)
    in_width_interval = (
        (arc_parameters > WIDTH_INTERVAL[0])
        & (arc_parameters < WIDTH_INTERVAL[1])
        & (weights > 0.5)
    )
    in_width_interval |= np.count_nonzero(in_width_interval) < VERTEX_COUNT
    section_points, lateral_sign = _compute_section_points(
        compute_tangents(axis), principal_axes.copy(), arc_parameters, offsets, in_width_interval
    )
    start, end = _find_ends(axis, points, principal_axes[0])
    radius, noise_variance, center = _fit_circle(section_points)
    is_one_sided = abs(center) > ONE_SIDED_OFFSET * radius
    if is_one_sided and len(section_points) >= MIN_TUBE_POINTS:
        # Occlusion changes the visible arc along the silique, and `axis` follows its centroid.
        local_points = fit_points[in_width_interval] @ principal_axes.T
        radius = _refine_tube_radius(
            local_points[:, 2] + 1j * lateral_sign * local_points[:, 1],
            section_points - center,
            arc_parameters[in_width_interval],
            radius,
        )
    axis = evaluate_curve(axis, start + (end - start) * VERTEX_PARAMETERS)
    variances = np.square(distances) - 2 * noise_variance
    fill = _compute_mean_area_ratio(arc_parameters, variances, weights, in_width_interval)
    length = float(compute_arc_lengths(axis)[-1])
    section_count = len(section_points) * len(points) / len(fit_points)
    density = section_count / ((WIDTH_INTERVAL[1] - WIDTH_INTERVAL[0]) * length or 1)
    volume = float(np.pi * radius**2 * fill * length)
    return SiliqueModel(axis, 2 * radius, volume, density, is_one_sided)


def find_occluded_siliques(siliques: list[SiliqueModel]) -> np.ndarray:
    """Return the mask (S,) of the `siliques` of one plant that show too little for a width."""
    densities = np.array([silique.linear_density for silique in siliques])
    if sum(silique.is_one_sided for silique in siliques) <= len(siliques) / 2:
        return np.zeros(len(siliques), np.bool_)
    return densities < MIN_DENSITY_RATIO * np.quantile(densities, 0.75)


def _find_ends(axis: np.ndarray, points: np.ndarray, chord: np.ndarray) -> tuple[float, float]:
    """Return the arc parameters on `axis` of both ends of `points` (N, 3) along `chord` (3,)."""
    outlier_count = int(END_OUTLIER_FRACTION * len(points))
    count = min(4 * outlier_count + 4, len(points))
    order = (points @ chord.astype(points.dtype)).argsort()
    extremes = points.take(np.concatenate([order[:count], order[-count:]]), axis=0)
    parameters = project_onto_axis(axis, extremes.astype(np.float64))[0].reshape(2, -1)
    parameters.sort()
    return parameters[0, outlier_count], parameters[1, -outlier_count - 1]


@compile_kernel
def _compute_section_points(
    tangents: np.ndarray,
    principal_axes: np.ndarray,
    arc_parameters: np.ndarray,
    offsets: np.ndarray,
    mask: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return the `offsets` (N, 3) in `mask` as complex coordinates in the cross-section.

    The real part is along the last of `principal_axes` (3, 3), and the imaginary part is normal to
    that and to the `tangents` (V, 3). Also return the sign of that normal along the second axis.
    """
    section_points, count, sign = np.empty(len(mask), np.complex128), 0, 1.0
    normal, tangent = principal_axes[2], np.empty(3)
    for i in range(len(mask)):
        if not mask[i]:
            continue
        position = arc_parameters[i] * (len(tangents) - 1)
        j, squared = min(max(int(position), 0), len(tangents) - 2), 1e-300
        for a in range(3):
            tangent[a] = tangents[j, a] + (position - j) * (tangents[j + 1, a] - tangents[j, a])
            squared += tangent[a] ** 2
        real = imaginary = alignment = 0.0
        for a, b, c in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            lateral = tangent[b] * normal[c] - tangent[c] * normal[b]
            real += offsets[i, a] * normal[a]
            imaginary += offsets[i, a] * lateral
            alignment += principal_axes[1, a] * lateral
        section_points[count] = complex(real, imaginary / np.sqrt(squared))
        sign, count = sign if count else np.sign(alignment), count + 1
    return section_points[:count], sign


@compile_kernel
def _compute_mean_area_ratio(
    arc_parameters: np.ndarray, variances: np.ndarray, weights: np.ndarray, is_middle: np.ndarray
) -> float:
    """Return the mean area of the scanned sections, relative to that of the points `is_middle`.

    A section's area is proportional to its points' `variances` (N,) about the axis, whichever part
    of the circumference they cover.
    """
    weight_sums, variance_sums = np.zeros(SECTION_COUNT), np.zeros(SECTION_COUNT)
    middle_sum = middle_count = ratio_sum = scanned_count = 0.0
    for i in range(len(weights)):
        section = min(max(int(arc_parameters[i] * SECTION_COUNT), 0), SECTION_COUNT - 1)
        weight_sums[section] += weights[i]
        variance_sums[section] += weights[i] * variances[i]
        middle_sum += is_middle[i] * variances[i]
        middle_count += is_middle[i]
    middle_variance = max(middle_sum / middle_count, 1e-30)
    for section in range(SECTION_COUNT):
        if weight_sums[section] > 1:
            ratio = variance_sums[section] / weight_sums[section] / middle_variance
            ratio_sum += min(max(ratio, 0), MAX_AREA_RATIO)
            scanned_count += 1
    return ratio_sum / scanned_count if scanned_count else 1.0


@compile_kernel
def _fit_circle(section_points: np.ndarray) -> tuple[float, float, complex]:
    """Fit a circle to the complex `section_points` (N,): radius, noise variance and centre.

    The points may cover only the side that faced a camera. On such an arc a least-squares
    algebraic fit is too small, so this is Taubin's, which is normalized by the gradient.
    """
    count, centroid, mean_square = len(section_points), 0j, 0.0
    for point in section_points:
        centroid += point / count
    design, indices = np.empty((count, 3)), np.empty((1, count), np.int32)
    for i in range(count):
        x, y = (section_points[i] - centroid).real, (section_points[i] - centroid).imag
        design[i, 0], design[i, 1], design[i, 2], indices[0, i] = x * x + y * y, x, y, i
        mean_square += design[i, 0] / count
    scale = 2 * mean_square**0.5 + 1e-30
    for i in range(count):
        design[i, 0] /= scale
    normal = decompose_covariances(design, indices)[3][0]
    center = centroid - complex(normal[1], normal[2]) * (scale / (2 * normal[0] or 1e-30))
    mean_distance, variance = _compute_distance_moments(section_points, center)
    axis_distance, axis_variance = _compute_distance_moments(section_points, 0j)
    if mean_distance > MAX_RADIUS_RATIO * axis_distance:
        center, mean_distance, variance = 0j, axis_distance, axis_variance
    # Tangential noise adds to the mean distance.
    return max(mean_distance**2 - variance, 0) ** 0.5, variance, center


@compile_kernel
def _compute_distance_moments(points: np.ndarray, center: complex) -> tuple[float, float]:
    """Return the mean and the variance of the distances of complex `points` (N,) from `center`."""
    mean = mean_square = 0.0
    for point in points:
        squared = (point - center).real ** 2 + (point - center).imag ** 2
        mean += np.sqrt(squared) / len(points)
        mean_square += squared / len(points)
    return mean, max(mean_square - mean * mean, 0.0)


def _refine_tube_radius(
    points: np.ndarray, radial_offsets: np.ndarray, arc_parameters: np.ndarray, radius: float
) -> float:
    """Fit a tube with a parabolic axis to the complex `points` (N,) by Gauss-Newton.

    It starts from `radius` and each point's `radial_offsets` (N,), and keeps `radius` on failure.
    """
    basis = np.vander(arc_parameters - arc_parameters.mean(), 3)
    centers, refined = basis @ np.linalg.lstsq(basis, points - radial_offsets)[0], radius
    for _ in range(TUBE_ITERATION_COUNT):
        distances = np.abs(points - centers) + 1e-30
        normals = ((points - centers) / distances)[:, None]
        jacobian = np.column_stack([basis * normals.real, basis * normals.imag, basis[:, -1]])
        step = np.linalg.lstsq(jacobian, distances)[0]
        centers, refined = centers + basis @ (step[:3] + 1j * step[3:6]), float(step[6])
    return refined if radius / MAX_REFINEMENT < refined < radius * MAX_REFINEMENT else radius
