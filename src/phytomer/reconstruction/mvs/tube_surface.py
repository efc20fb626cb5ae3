"""Isosurface extraction from tomographic densities, for thin cylindrical organs (tubes).

Stereo matches such an organ by its occluding contour, and so finds its axis. Silhouettes from all
round give its true width, and the side that no camera faces.
"""

from typing import NamedTuple, Self

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import normalize_vectors
from phytomer.reconstruction.masking.visual_hull import BRICK_SIZE, VisualHull, get_score
from phytomer.reconstruction.parallel import map_parallel

# A tube's surface has this fraction of the density on its axis, and at least `MIN_DENSITY`. It is
# relative because a thin or swaying stem never reaches the full density.
ISOLEVEL_FRACTION, MIN_DENSITY = 0.42, 30
# Bounds on a tube's diameter, in voxels, and on the aspect ratio of its cross-section.
MAX_THICKNESS, MAX_ASPECT_RATIO, WIDTH_TOLERANCE = 32, 1.5, 2.5
# Densities are noisy within the hull of a leaf. Round a true tube, under `MAX_PLATEAU_FRACTION` of
# a sphere has a hull score within `PLATEAU_DEPTH` of its axis's. Its radius is this multiple
# of the tube's, plus this many voxels.
MAX_PLATEAU_FRACTION, PLATEAU_DEPTH, SPHERE_RADIUS = 0.35, 12, (1.5, 3.0)
# This fraction of the surface in a brick's neighbourhood must be tubular, since parts of a folded
# leaf pass the test by chance. The central brick has extra weight.
MIN_TUBE_FRACTION, CENTER_BRICK_WEIGHT = 0.55, 3
SAMPLE_STRIDE, CANDIDATE_TUBE_FRACTION = 23, 0.45  # The same test, on a sample of the voxels.
BRICK_OFFSETS = np.indices((3, 3, 3)).reshape(3, -1).T - 1
BATCH_SIZE = 1024
AXES = np.vstack([np.eye(3), -np.eye(3)])
CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T * 2.0 - 1
GRADIENT_OFFSETS = np.vstack([AXES, CORNERS])
SPHERE_DIRECTIONS = normalize_vectors(BRICK_OFFSETS[BRICK_OFFSETS.any(axis=1)].astype(np.float64))
MAX_ASCENT_STEPS = 3  # Of the hill climb to the density on a tube's axis.


class TubeSurface(NamedTuple):
    """`points` (N, 3), unit `normals` (N, 3) and tube `radii` (N,), in voxel coordinates."""

    points: np.ndarray
    normals: np.ndarray
    radii: np.ndarray

    @property
    def axis(self) -> np.ndarray:
        """The (N, 3) point on the tube's axis under each surface point."""
        return self.points - self.radii[:, None] * self.normals

    def select_rows(self, selected: np.ndarray) -> Self:
        """Return the points at the indices or mask `selected`."""
        return type(self)(*(values[selected] for values in self))


def extract_tube_surface(hull: VisualHull, densities: np.ndarray) -> TubeSurface:
    """Return a point for each surface voxel of `densities` whose cross-section is thin and round.

    `densities` is uint8, in the layout of `hull.scores`.
    """

    def extract_bricks(bricks: np.ndarray, stride: int) -> list[np.ndarray]:
        batches = map_parallel(
            lambda batch: _extract_isosurface(batch, hull.grid, densities, hull.scores, stride),
            np.array_split(bricks, len(bricks) // BATCH_SIZE + 1),
        )
        return [*map(np.concatenate, zip(*batches, strict=True))]

    def sum_neighborhoods(counts: np.ndarray) -> np.ndarray:
        padded = np.vstack([[0, 0, 0], counts])
        return CENTER_BRICK_WEIGHT * counts + sum(
            padded[hull.grid[tuple((hull.bricks + direction).T)]] for direction in BRICK_OFFSETS
        )

    # A sample of the voxels rules out the bricks of broad leaves.
    rows, counts = extract_bricks(hull.bricks, SAMPLE_STRIDE)
    surface_counts, tube_counts, _ = sum_neighborhoods(counts).T
    is_candidate = tube_counts + np.sqrt(surface_counts) >= CANDIDATE_TUBE_FRACTION * surface_counts
    counts *= SAMPLE_STRIDE
    rows, counts[is_candidate] = extract_bricks(hull.bricks[is_candidate], 1)
    surface_counts, tube_counts, _ = sum_neighborhoods(counts)[is_candidate].T
    rows = rows[
        np.repeat(tube_counts > MIN_TUBE_FRACTION * surface_counts, counts[is_candidate, 2])
    ]
    return TubeSurface(rows[:, :3].copy(), rows[:, 3:6], rows[:, 6])


@compile_kernel
def is_outside_tubes(points: np.ndarray, grid: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the mask of `points` (N, 3) whose score is below the nearest tube's isolevel."""
    is_outside = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        x, y, z = float(points[i, 0]), float(points[i, 1]), float(points[i, 2])
        center_score = get_score(grid, scores, x, y, z)
        peak = _find_peak_score(grid, scores, x, y, z, center_score / ISOLEVEL_FRACTION)
        is_outside[i] = center_score < max(ISOLEVEL_FRACTION * peak, MIN_DENSITY)
    return is_outside


@compile_kernel
def _extract_isosurface(
    bricks: np.ndarray, grid: np.ndarray, scores: np.ndarray, hull_scores: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Extract the tube points of `bricks` (B, 3) at `ISOLEVEL_FRACTION` of the peak `scores`.

    Only every `stride`-th voxel is tested.
    Returns (N, 7) rows of position, normal and radius, and (B, 3) counts of the surface voxels,
    of those that are round and on a ridge of `hull_scores`, and of the rows, which are round.
    """
    counts = np.zeros((len(bricks), 3), np.int64)
    rows, count = np.empty((len(bricks) * BRICK_SIZE**3, 7), np.float32), 0
    position, normal, neighbor_scores = np.empty(3), np.empty(3), np.empty(6)
    for index in range(0, len(bricks) * BRICK_SIZE**3, stride):
        brick = index // BRICK_SIZE**3
        x = float(bricks[brick, 0] * BRICK_SIZE + index // BRICK_SIZE**2 % BRICK_SIZE)
        y = float(bricks[brick, 1] * BRICK_SIZE + index // BRICK_SIZE % BRICK_SIZE)
        z = float(bricks[brick, 2] * BRICK_SIZE + index % BRICK_SIZE)
        center_score = get_score(grid, scores, x, y, z)
        if center_score < MIN_DENSITY:
            continue
        min_neighbor = 255.0
        for k in range(6):
            neighbor_scores[k] = get_score(
                grid, scores, x + AXES[k, 0], y + AXES[k, 1], z + AXES[k, 2]
            )
            min_neighbor = min(min_neighbor, neighbor_scores[k])
        if min_neighbor >= ISOLEVEL_FRACTION * 255:
            continue
        peak = _find_peak_score(grid, scores, x, y, z, center_score / ISOLEVEL_FRACTION)
        isolevel = max(ISOLEVEL_FRACTION * peak, MIN_DENSITY)
        if center_score < isolevel or min_neighbor >= isolevel:
            continue
        normal[:] = 0
        for direction in GRADIENT_OFFSETS:
            score = get_score(grid, scores, x + direction[0], y + direction[1], z + direction[2])
            for a in range(3):
                normal[a] -= score * direction[a]
        gradient_norm = np.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
        if gradient_norm == 0:
            continue
        counts[brick, 0] += 1
        # Interpolate along the normal to where the score crosses `isolevel`.
        steepest = neighbor_scores.argmin()
        for a in range(3):
            normal[a] /= gradient_norm
        offset = (
            (center_score - isolevel) / (center_score - min_neighbor) * abs(normal[steepest % 3])
        )
        position[0], position[1], position[2] = (
            x + offset * normal[0],
            y + offset * normal[1],
            z + offset * normal[2],
        )
        thickness = offset + _march_ray(
            grid, scores, isolevel, x, y, z, -normal[0], -normal[1], -normal[2], MAX_THICKNESS
        )
        if thickness < MAX_THICKNESS and _is_round(
            grid, scores, isolevel, position, normal, thickness
        ):
            for a in range(3):
                rows[count, a], rows[count, 3 + a] = position[a], normal[a]
            rows[count, 6] = thickness / 2
            counts[brick, 1] += _is_ridge(grid, hull_scores, position, normal, thickness / 2)
            counts[brick, 2] += 1
            count += 1
    return rows[:count].copy(), counts


@compile_kernel
def _find_peak_score(
    grid: np.ndarray, scores: np.ndarray, x: float, y: float, z: float, stop_score: float
) -> int:
    """Hill-climb from (x, y, z) to the score on the nearest tube's axis, or past `stop_score`."""
    peak = get_score(grid, scores, x, y, z)
    for _ in range(MAX_ASCENT_STEPS):
        best = -1
        for k in range(len(GRADIENT_OFFSETS)):
            dx, dy, dz = GRADIENT_OFFSETS[k, 0], GRADIENT_OFFSETS[k, 1], GRADIENT_OFFSETS[k, 2]
            score = get_score(grid, scores, x + dx, y + dy, z + dz)
            if score > peak:
                peak, best = score, k
        if best < 0 or peak > stop_score:
            break
        x, y = x + GRADIENT_OFFSETS[best, 0], y + GRADIENT_OFFSETS[best, 1]
        z += GRADIENT_OFFSETS[best, 2]
    return peak


@compile_kernel
def _is_ridge(
    grid: np.ndarray, scores: np.ndarray, position: np.ndarray, normal: np.ndarray, radius: float
) -> bool:
    """Test whether `scores` fall in most directions from the axis, `radius` under `position`."""
    x, y = position[0] - radius * normal[0], position[1] - radius * normal[1]
    z, distance = position[2] - radius * normal[2], SPHERE_RADIUS[0] * radius + SPHERE_RADIUS[1]
    min_score, plateau_count = get_score(grid, scores, x, y, z) - PLATEAU_DEPTH, 0
    for k in range(len(SPHERE_DIRECTIONS)):
        dx, dy, dz = SPHERE_DIRECTIONS[k, 0], SPHERE_DIRECTIONS[k, 1], SPHERE_DIRECTIONS[k, 2]
        score = get_score(grid, scores, x + distance * dx, y + distance * dy, z + distance * dz)
        plateau_count += score > min_score
    return plateau_count < MAX_PLATEAU_FRACTION * len(SPHERE_DIRECTIONS)


@compile_kernel
def _is_round(
    grid: np.ndarray,
    scores: np.ndarray,
    isolevel: float,
    position: np.ndarray,
    normal: np.ndarray,
    thickness: float,
) -> bool:
    """Test whether the minimum width perpendicular to `normal` is similar to `thickness`."""
    nx, ny, nz = normal[0], normal[1], normal[2]
    x, y, z = (
        position[0] - thickness / 2 * nx,
        position[1] - thickness / 2 * ny,
        position[2] - thickness / 2 * nz,
    )
    ax, ay, az = (-ny, nx, 0.0) if abs(nz) < 0.7 else (0.0, -nz, ny)
    length = np.sqrt(ax * ax + ay * ay + az * az)
    ax, ay, az = ax / length, ay / length, az / length
    bx, by, bz = ny * az - nz * ay, nz * ax - nx * az, nx * ay - ny * ax
    limit = MAX_ASPECT_RATIO * thickness + WIDTH_TOLERANCE
    min_width = limit
    for k in range(6):
        c, s = np.cos(k * np.pi / 6), np.sin(k * np.pi / 6)
        dx, dy, dz = c * ax + s * bx, c * ay + s * by, c * az + s * bz
        width = _march_ray(grid, scores, isolevel, x, y, z, dx, dy, dz, min_width)
        width += _march_ray(grid, scores, isolevel, x, y, z, -dx, -dy, -dz, min_width - width)
        min_width = min(min_width, width)
    return min_width < limit and thickness < MAX_ASPECT_RATIO * min_width + WIDTH_TOLERANCE


@compile_kernel
def _march_ray(
    grid: np.ndarray,
    scores: np.ndarray,
    isolevel: float,
    x: float,
    y: float,
    z: float,
    dx: float,
    dy: float,
    dz: float,
    limit: float,
) -> float:
    """Return the distance along (dx, dy, dz), up to `limit`, for which scores reach `isolevel`."""
    distance = 1.0
    while (
        distance < limit + 0.5
        and get_score(grid, scores, x + distance * dx, y + distance * dy, z + distance * dz)
        >= isolevel
    ):
        distance += 1
    return distance - 0.5
