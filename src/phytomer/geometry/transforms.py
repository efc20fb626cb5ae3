"""Coordinate frames, similarity transforms, principal axes and vector operations."""

from dataclasses import dataclass

import numpy as np

from phytomer.geometry.jit import compile_kernel, run_in_parallel

# Points beyond this many RMS radii from the centroid are outliers, which would bias the frame.
OUTLIER_RADIUS = 10.0
# The canonical frame sums cubed coordinates, which overflow float64 above this.
MAX_COORDINATE = 1e100
NEXT_AXIS, PREVIOUS_AXIS = np.array([1, 2, 0]), np.array([2, 0, 1])


@dataclass(frozen=True)
class Frame:
    """A similarity transform: `origin` (3,), orthonormal `axes` (3, 3) as rows, and `scale`.

    `scale` is the length of one local unit in world units.
    """

    origin: np.ndarray
    axes: np.ndarray
    scale: float = 1.0

    def to_local(self, points: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Transform world `points` (N, 3) into this frame, as `dtype`."""
        local: np.ndarray = np.empty(points.shape, dtype)
        matrix = np.ascontiguousarray(self.axes / self.scale, np.float64)
        origin = self.origin.astype(np.float64)
        arguments = np.ascontiguousarray(points), origin, matrix, local
        run_in_parallel(_transform_points, len(points), *arguments, row_cost=0.02)
        return local

    def to_world(self, local: np.ndarray) -> np.ndarray:
        """Transform `local` (..., 3) from this frame into world coordinates."""
        return self.origin + self.scale * (local @ self.axes)


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Compute the Euclidean norms of `vectors` along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    length = np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))
    return vectors / np.where(length > 0, length, 1)


def compute_cross_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute `a` x `b` along the last axis; on a few vectors, `np.cross` is five times slower."""
    return a.take(NEXT_AXIS, -1) * b.take(PREVIOUS_AXIS, -1) - a.take(PREVIOUS_AXIS, -1) * b.take(
        NEXT_AXIS, -1
    )


def compute_principal_axes(points: np.ndarray) -> np.ndarray:
    """Compute the principal axes of `points` (N, D), as rows in descending order of variance."""
    centered = np.array(points.T, np.float64, order="C")
    centered -= centered.mean(axis=1, keepdims=True)
    return np.linalg.eigh(np.einsum("in,jn->ij", centered, centered))[1].T[::-1]


def fit_plane(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin and the normal, of either sign, of the least-squares plane of `points`."""
    return points.mean(axis=0), compute_principal_axes(points)[2]


def compute_rms_radius(points: np.ndarray) -> float:
    """Compute the root mean square distance of `points` (N, D) from their centroid; 1 if zero."""
    return float(np.sqrt(np.ascontiguousarray(points.T).var(axis=1).sum())) or 1.0


def build_frame_along_axis(
    points: np.ndarray, origin: np.ndarray, up: np.ndarray, scale: float = 1
) -> Frame:
    """Build the right-handed frame at `origin` with z along `up` and the unit length `scale`.

    Its x axis is the first principal axis of `points` (N, 3) projected onto the xy plane.
    """
    z = normalize_vectors(up.astype(np.float64))
    first = normalize_vectors(compute_cross_product(z, np.eye(3)[np.abs(z).argmin()]))
    plane = np.array([first, compute_cross_product(z, first)])
    planar = (points - origin) @ plane.T
    x = compute_principal_axes(planar)[0]
    projection = planar @ x
    x = x @ plane * (1 if projection.max() + projection.min() >= 0 else -1)
    return Frame(origin, np.array([x, compute_cross_product(z, x), z]), scale)


def compute_canonical_frame(points: np.ndarray) -> tuple[Frame, np.ndarray]:
    """Compute the canonical frame of `points` (N, 3), and the mask of the inliers that define it.

    Its origin is the centroid, its axes are the principal axes and its unit is the RMS radius, so
    local coordinates are invariant to the cloud's pose, units and offset.
    """
    inliers = np.ones(len(points), np.bool_)
    while True:
        center, covariance = _compute_moments(points, inliers)
        radius = float(np.sqrt(np.trace(covariance)))
        if not _mask_far_points(points, inliers, center, OUTLIER_RADIUS * radius):
            break
    axes = np.ascontiguousarray(np.linalg.eigh(covariance)[1].T[::-1])
    axes[_compute_third_moments(points, inliers, center, axes) < 0] *= -1
    axes[2] = compute_cross_product(axes[0], axes[1])
    return Frame(center, axes, radius), inliers


@compile_kernel
def compute_squared_distance(points: np.ndarray, first: int, second: int) -> float:
    """Compute the squared distance between the rows `first` and `second` of `points` (N, 3)."""
    x, y = points[first, 0] - points[second, 0], points[first, 1] - points[second, 1]
    return np.float64(x * x) + y * y + (points[first, 2] - points[second, 2]) ** 2


def rotate_about_z(points: np.ndarray, angle: float) -> np.ndarray:
    """Rotate `points` (N, 3) by `angle` radians about the z axis."""
    cosine, sine = np.cos(angle), np.sin(angle)
    return points @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])


@compile_kernel
def _transform_points(
    start: int,
    stop: int,
    points: np.ndarray,
    origin: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write `matrix @ (point - origin)` to `out`, for rows `start` to `stop`."""
    for i in range(start, stop):
        x, y, z = points[i, 0] - origin[0], points[i, 1] - origin[1], points[i, 2] - origin[2]
        for a in range(3):
            out[i, a] = matrix[a, 0] * x + matrix[a, 1] * y + matrix[a, 2] * z


@compile_kernel
def _compute_moments(points: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the centroid and the covariance of the `points` in `mask`."""
    center, covariance = np.zeros(3), np.zeros((3, 3))
    # The second pass sums small residuals, which keeps georeferenced coordinates exact.
    for _ in range(2):
        x = y = z = count = 0.0
        for i in range(len(points)):
            if mask[i]:
                x += points[i, 0] - center[0]
                y += points[i, 1] - center[1]
                z += points[i, 2] - center[2]
                count += 1
        for axis, total in enumerate((x, y, z)):
            center[axis] += total / count
    weight = 1 / count
    xx = yy = zz = xy = xz = yz = 0.0
    for i in range(len(points)):
        if mask[i]:
            x, y, z = points[i, 0] - center[0], points[i, 1] - center[1], points[i, 2] - center[2]
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
    for entry, total in enumerate((xx, xy, xz, xy, yy, yz, xz, yz, zz)):
        covariance[entry // 3, entry % 3] = total * weight
    return center, covariance


@compile_kernel
def _mask_far_points(
    points: np.ndarray, mask: np.ndarray, center: np.ndarray, max_distance: float
) -> bool:
    """Clear `mask` beyond `max_distance` from `center`. Return whether it changed."""
    changed = False
    for i in range(len(points)):
        x, y, z = points[i, 0] - center[0], points[i, 1] - center[1], points[i, 2] - center[2]
        if mask[i] and x * x + y * y + z * z > max_distance * max_distance:
            mask[i] = False
            changed = True
    return changed


@compile_kernel
def _compute_third_moments(
    points: np.ndarray, mask: np.ndarray, center: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """Sum the cubed coordinates along each of `axes`; the sums' signs orient the axes."""
    total = np.zeros(3)
    for i in range(len(points)):
        if mask[i]:
            x, y, z = points[i, 0] - center[0], points[i, 1] - center[1], points[i, 2] - center[2]
            for a in range(3):
                projection = axes[a, 0] * x + axes[a, 1] * y + axes[a, 2] * z
                total[a] += projection * projection * projection
    return total
