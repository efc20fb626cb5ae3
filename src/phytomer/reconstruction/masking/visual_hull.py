"""A soft visual hull by space carving: each voxel scores its mean alpha over the views.

Views vote, so a few wrong masks do no harm. The grid is sparse: only bricks (cubes of `BRICK_SIZE`
voxels a side) near the plant are stored.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np

from phytomer.errors import CloudError
from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.reconstruction.parallel import ProgressCallback, ignore_progress, map_parallel
from phytomer.reconstruction.sfm.normalization import NormalizedScene
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

BRICK_SIZE = 8
# Scores run to 255. A voxel below this score is empty; a stem one pixel wide still reaches it.
MIN_SCORE = 150
# A voxel must project inside the image in this fraction of the views.
MIN_VISIBLE_FRACTION = 0.3
# A cube must be near the foreground in this fraction of them. That is more than `MIN_SCORE` asks
# of a voxel, since the test tolerates sway and holes in the masks.
MIN_NEAR_FRACTION = 0.8
MAX_BRICKS, COARSENING_FACTOR = 400_000, 1.25  # Beyond 200 MB, the voxels are made larger.
POOLING, BATCH_SIZE = 4, 4096
NO_PLANT_MESSAGE = "no plant stands out; film it in still air, farther from its background"
OCTANTS = np.indices((2, 2, 2)).reshape(3, -1).T
# Carving stops early where the views so far fall short by this many binomial standard deviations.
# Multiples of the golden ratio give an order in which any first few views are spread evenly.
REJECTION_DEVIATIONS, REJECTION_INTERVAL, GOLDEN_RATIO = 2.0, 8, (1 + 5**0.5) / 2
OCCLUSION_MARGIN = 0.02  # In scene units: it exceeds the error of an occluder's depth.


class Occluders(NamedTuple):
    """What is not plant but may hide it, such as the rim of its pot, in V low-resolution views."""

    projections: np.ndarray
    """(V, 3, 4) matrices from the scene frame to homogeneous pixel coordinates."""
    inverse_depths: np.ndarray
    """(V, h, w) float32; 0 where there is no occluder."""

    def select_views(self, indices: np.ndarray) -> Self:
        """Return the occluders in the views at `indices`."""
        return type(self)(*(values[indices] for values in self))


class VisualHull(NamedTuple):
    """Voxel (i, j, k) has its centre at `origin + voxel_size * (i, j, k)`, in the scene frame."""

    origin: np.ndarray
    voxel_size: float
    bricks: np.ndarray
    """(B, 3) index of each brick in `grid`."""
    grid: np.ndarray
    """Each brick's row in `scores`. Row 0 is the empty brick."""
    scores: np.ndarray
    """(B + 1, 8, 8, 8) uint8 voxel scores."""

    def convert_projections(self, projections: np.ndarray) -> np.ndarray:
        """Convert `projections` (V, 3, 4) from scene coordinates to voxel coordinates."""
        return _convert_projections(projections, self.origin, self.voxel_size)

    def sample_voxels(self, min_score: int, count: int) -> np.ndarray:
        """Return about `count` centres of voxels with at least `min_score`, stratified by brick."""
        rng, inside = (
            np.random.default_rng(0),
            self.scores.reshape(len(self.scores), -1) >= min_score,
        )
        voxel_counts = inside.sum(axis=1)
        rows = np.repeat(
            np.arange(len(voxel_counts)),
            np.minimum(voxel_counts, -(-count // max(int(np.count_nonzero(voxel_counts)), 1))),
        )
        flat_indices = _find_nth_true(inside, rows, rng.integers(voxel_counts[rows]))
        offsets = np.column_stack(np.unravel_index(flat_indices, (BRICK_SIZE,) * 3))
        return self.origin + self.voxel_size * (self.bricks[rows - 1] * BRICK_SIZE + offsets)


class _Cameras(NamedTuple):
    """The arguments of the carving kernels that describe V views, in voxel coordinates."""

    order: np.ndarray
    projections: np.ndarray
    focal_lengths: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    """(V, h, w) maps from `_compute_distance_map`."""
    occluder_projections: np.ndarray
    occluder_inverse_depths: np.ndarray
    occlusion_margin: float


def carve_hull(
    views: UndistortedViews,
    alpha_masks: np.ndarray,
    voxel_size: float,
    occluders: Occluders,
    progress: ProgressCallback = ignore_progress,
) -> VisualHull:
    """Carve the hull of `alpha_masks` (V, H, W), enlarging `voxel_size` to fit `MAX_BRICKS`."""
    distances = np.array(map_parallel(_compute_distance_map, list(alpha_masks)))
    origin, order = np.full(3, -1.0), np.argsort(np.arange(len(views)) * GOLDEN_RATIO % 1).argsort()
    while True:
        cameras = _Cameras(
            order,
            _convert_projections(views.projections, origin, voxel_size),
            np.ascontiguousarray(views.intrinsics[:, 0, 0]),
            views.sizes,
            distances,
            _convert_projections(occluders.projections, origin, voxel_size),
            occluders.inverse_depths * np.float32(voxel_size),
            OCCLUSION_MARGIN / voxel_size,
        )
        if len(bricks := _search_octree(views.scene, cameras, origin, voxel_size)) <= MAX_BRICKS:
            break
        voxel_size *= COARSENING_FACTOR

    def score_batch(start: int) -> np.ndarray:
        return _score_voxels(bricks[start : start + BATCH_SIZE], alpha_masks, *cameras)

    batches = map_parallel(score_batch, range(0, len(bricks), BATCH_SIZE), "silhouettes", progress)
    scores = np.concatenate([np.zeros((1, *(BRICK_SIZE,) * 3), np.uint8), *batches])
    is_occupied = scores.max(axis=(1, 2, 3)) >= MIN_SCORE
    if scores.max() < MIN_SCORE:
        raise CloudError(NO_PLANT_MESSAGE)
    bricks, is_occupied[0] = bricks[is_occupied[1:]], True
    low = bricks.min(axis=0) - 1
    bricks -= low
    grid = np.zeros(bricks.max(axis=0) + 2, np.int32)
    grid[tuple(bricks.T)] = np.arange(1, len(bricks) + 1)
    return VisualHull(
        origin + low * BRICK_SIZE * voxel_size, voxel_size, bricks, grid, scores[is_occupied]
    )


@compile_kernel
def get_score(grid: np.ndarray, scores: np.ndarray, x: float, y: float, z: float) -> int:
    """Return the score of the voxel nearest to (x, y, z), in voxel coordinates; 0 off the grid."""
    i, j, k = (
        np.uint32(np.int32(x + 0.5)),
        np.uint32(np.int32(y + 0.5)),
        np.uint32(np.int32(z + 0.5)),
    )
    a, b, c = i // BRICK_SIZE, j // BRICK_SIZE, k // BRICK_SIZE
    if (a >= grid.shape[0]) | (b >= grid.shape[1]) | (c >= grid.shape[2]):
        return 0
    return int(scores[np.uint32(grid[a, b, c]), i % BRICK_SIZE, j % BRICK_SIZE, k % BRICK_SIZE])


@compile_kernel
def _is_hidden(
    projections: np.ndarray,
    inverse_depths: np.ndarray,
    view: int,
    x: float,
    y: float,
    z: float,
    margin: float,
) -> bool:
    """Test whether (x, y, z) is over `margin` behind an occluder in `view`, all in voxels."""
    p = projections[view]
    depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
    u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth + 0.5
    v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth + 0.5
    if 0 <= u < inverse_depths.shape[2] and 0 <= v < inverse_depths.shape[1]:
        return bool(inverse_depths[view, int(v), int(u)] * (depth - margin) > 1)
    return False


@compile_kernel
def _is_rejected(hit_count: float, visible_count: int | np.integer) -> bool:
    """Test whether `hit_count` of `visible_count` sampled views is too few to reach `MIN_SCORE`."""
    expected = MIN_SCORE / 255 * visible_count
    return bool(hit_count < expected - REJECTION_DEVIATIONS * np.sqrt(visible_count) / 2)


@compile_kernel
def _find_nth_true(table: np.ndarray, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the column of the `ranks[i]`-th true value in row `rows[i]` of `table`."""
    columns = np.zeros(len(rows), np.int64)
    for i in range(len(rows)):
        true_count = table[rows[i], 0] + 0
        while true_count <= ranks[i]:
            columns[i] += 1
            true_count += table[rows[i], columns[i]]
    return columns


def _convert_projections(
    projections: np.ndarray, origin: np.ndarray, voxel_size: float
) -> np.ndarray:
    shift = (projections[:, :, :3] @ origin + projections[:, :, 3]) / voxel_size
    return np.concatenate([projections[:, :, :3], shift[:, :, None]], axis=2)


def _compute_distance_map(alpha_mask: np.ndarray) -> np.ndarray:
    """Return the int8 distance to the foreground of `alpha_mask`, in pooled pixels.

    Within the opaque foreground, it is minus the distance to the nearest other pixel.
    """
    kernel, pooled = np.ones((POOLING, POOLING), np.uint8), np.s_[::POOLING, ::POOLING]
    outside, inside = (
        np.minimum(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3), 127).astype(np.int8)
        for mask in (
            cv2.dilate(alpha_mask, kernel, anchor=(0, 0))[pooled] < 128,
            cv2.erode(alpha_mask, kernel, anchor=(0, 0))[pooled] == 255,
        )
    )
    return outside - inside


def _search_octree(
    scene: NormalizedScene, cameras: _Cameras, origin: np.ndarray, voxel_size: float
) -> np.ndarray:
    """Return the (B, 3) bricks that may be occupied, by octree subdivision."""
    # Include the ground, so that stereo matches it there and not somewhere above.
    min_height = scene.ground.height - scene.ground.thickness
    side = BRICK_SIZE * 2 ** max(int(np.log2(0.06 / (BRICK_SIZE * voxel_size))), 0)
    cubes = np.indices((int(2 / (side * voxel_size)) + 1,) * 3).reshape(3, -1).T
    while True:
        centers = (cubes + 0.5) * side - 0.5
        positions, half_side = origin + voxel_size * centers, side * voxel_size / 2
        keep = (np.hypot(positions[:, 0], positions[:, 1]) < scene.radius) & (
            positions[:, 2] > min_height - half_side
        )
        cubes, centers = cubes[keep], centers[keep]
        is_near = np.zeros(len(cubes), np.bool_)
        run_in_parallel(_find_near_cubes, len(cubes), is_near, centers, side, *cameras)
        cubes = cubes[is_near]
        if side == BRICK_SIZE or len(cubes) > MAX_BRICKS:
            return cubes
        cubes, side = (2 * cubes[:, None] + OCTANTS).reshape(-1, 3), side // 2


@compile_kernel
def _find_near_cubes(
    start: int,
    stop: int,
    is_near: np.ndarray,
    centers: np.ndarray,
    side: int,
    order: np.ndarray,
    projections: np.ndarray,
    focal_lengths: np.ndarray,
    sizes: np.ndarray,
    distances: np.ndarray,
    occluder_projections: np.ndarray,
    occluder_inverse_depths: np.ndarray,
    occlusion_margin: float,
) -> None:
    """Mark in `is_near` the cubes (`centers`, `side`) that hit the foreground in enough views."""
    radius, margin = 0.75 * side, side / 2 + occlusion_margin
    for i in range(start, stop):
        x, y, z = centers[i, 0], centers[i, 1], centers[i, 2]
        visible_count = hit_count = 0
        for view in order:
            p = projections[view]
            depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
            u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth
            v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth
            pixel_radius = radius * focal_lengths[view] / depth
            column, row = min(max(u, 0), sizes[view, 0] - 1), min(max(v, 0), sizes[view, 1] - 1)
            if depth <= 0 or max(abs(u - column), abs(v - row)) >= pixel_radius / 2:
                continue
            distance = distances[view, int(row) // POOLING, int(column) // POOLING]
            if POOLING * distance <= pixel_radius:
                visible_count, hit_count = visible_count + 1, hit_count + 1
            elif not _is_hidden(
                occluder_projections, occluder_inverse_depths, view, x, y, z, margin
            ):
                visible_count += 1
                if _is_rejected(hit_count, visible_count):
                    break
        is_near[i] = (
            visible_count >= MIN_VISIBLE_FRACTION * len(projections)
            and hit_count >= MIN_NEAR_FRACTION * visible_count
        )


@compile_kernel
def _score_voxels(
    bricks: np.ndarray,
    alpha_masks: np.ndarray,
    order: np.ndarray,
    projections: np.ndarray,
    focal_lengths: np.ndarray,
    sizes: np.ndarray,
    distances: np.ndarray,
    occluder_projections: np.ndarray,
    occluder_inverse_depths: np.ndarray,
    occlusion_margin: float,
) -> np.ndarray:
    """Return the mean alpha of each voxel of `bricks` over the views in which it is visible."""
    voxel_count, half = BRICK_SIZE**3, (BRICK_SIZE - 1) / 2
    scores = np.zeros((len(bricks), voxel_count), np.uint8)
    offsets = np.empty((3, voxel_count), np.float32)
    for i in range(voxel_count):
        offsets[0, i], offsets[1, i] = (
            i // BRICK_SIZE**2 - half,
            i // BRICK_SIZE % BRICK_SIZE - half,
        )
        offsets[2, i] = i % BRICK_SIZE - half
    alpha_sum, visible_count = np.empty(voxel_count, np.int32), np.empty(voxel_count, np.int32)
    index, stride = np.empty(voxel_count, np.uint32), np.int32(alpha_masks.shape[2])
    margin = BRICK_SIZE / 2 + occlusion_margin
    for brick in range(len(bricks)):
        x, y, z = (
            BRICK_SIZE * bricks[brick, 0] + half,
            BRICK_SIZE * bricks[brick, 1] + half,
            BRICK_SIZE * bricks[brick, 2] + half,
        )
        # The `uniform` totals are from the views that are the same for all of the brick's voxels.
        alpha_sum[:], visible_count[:], uniform_sum, uniform_count = 0, 0, 0, 0
        for rank, view in enumerate(order):
            if rank % REJECTION_INTERVAL == 0 and _is_rejected(
                (alpha_sum.max() + uniform_sum) / 255, visible_count.min() + uniform_count
            ):
                uniform_count = -len(order)
                break
            p, alpha_mask = projections[view], alpha_masks[view].reshape(-1)
            depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
            if depth <= 0 or _is_hidden(
                occluder_projections, occluder_inverse_depths, view, x, y, z, margin
            ):
                continue
            u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth
            v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth
            radius = 0.87 * BRICK_SIZE * focal_lengths[view] / depth + POOLING
            if radius < u < sizes[view, 0] - radius and radius < v < sizes[view, 1] - radius:
                distance = POOLING * distances[view, int(v) // POOLING, int(u) // POOLING]
                if abs(distance) > radius:
                    uniform_sum, uniform_count = (
                        uniform_sum + 255 * (distance < 0),
                        uniform_count + 1,
                    )
                    continue
            # Within one brick, the projection is approximately affine.
            u0, v0 = np.float32(u + 0.5), np.float32(v + 0.5)
            ux, vx = (
                np.float32((p[0, 0] - u * p[2, 0]) / depth),
                np.float32((p[1, 0] - v * p[2, 0]) / depth),
            )
            uy, vy = (
                np.float32((p[0, 1] - u * p[2, 1]) / depth),
                np.float32((p[1, 1] - v * p[2, 1]) / depth),
            )
            uz, vz = (
                np.float32((p[0, 2] - u * p[2, 2]) / depth),
                np.float32((p[1, 2] - v * p[2, 2]) / depth),
            )
            width, height = np.int32(sizes[view, 0]), np.int32(sizes[view, 1])
            for i in range(voxel_count):
                column = np.int32(u0 + ux * offsets[0, i] + uy * offsets[1, i] + uz * offsets[2, i])
                row = np.int32(v0 + vx * offsets[0, i] + vy * offsets[1, i] + vz * offsets[2, i])
                inside = (column > 0) & (column < width) & (row > 0) & (row < height)
                index[i] = row * stride + column if inside else 0
                visible_count[i] += inside
            for i in range(voxel_count):
                alpha_sum[i] += alpha_mask[index[i]] * (index[i] > 0)
        for i in range(voxel_count):
            count = visible_count[i] + uniform_count
            if count >= MIN_VISIBLE_FRACTION * len(projections):
                scores[brick, i] = (alpha_sum[i] + uniform_sum) / count
    return scores.reshape(-1, BRICK_SIZE, BRICK_SIZE, BRICK_SIZE)
