"""Plane-sweep stereo, restricted to the foreground pixels and to the visual hull."""

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.reconstruction.masking.visual_hull import BRICK_SIZE, MIN_SCORE, VisualHull, get_score
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

# Source views are nearest to these angles on either side of the reference view, in degrees. Wider
# baselines share too little surface.
BASELINES = (5, 11, 19)
# Planes are this many voxels apart, which is less than a pixel at the widest baseline.
PLANE_SPACING = 3.0
# Depths are quantized to uint16 in these subdivisions of `PLANE_SPACING`; 0 means no depth.
CODES_PER_PLANE = 16
TILE_SIZE, WINDOW_RADIUS = 32, 4  # In pixels. Costs are aggregated over a square window.
# A tile with this much foreground is no thin organ, and is sampled in a checkerboard pattern.
DENSE_TILE_FRACTION = 0.7
# In grey levels: the truncation of the matching cost, and the cost of a hull score of zero. Above
# `SURFACE_SCORE` the silhouette cost is zero, or it would push the surface into the hull.
MAX_COST, SILHOUETTE_COST, SURFACE_SCORE = 30.0, 30.0, 222
# The side with the lower cost has this weight, since the other may be occluded.
BEST_SIDE_WEIGHT = 0.75


def compute_depth_map(
    views: UndistortedViews,
    view: int,
    hull: VisualHull,
    bricks: np.ndarray,
    textures: np.ndarray,
    mask: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the quantized depth of each `mask` pixel of `view` to `out` (H, W).

    Only planes that cut `bricks` (B, 3) of `hull` are searched.
    `textures` (V, H, W) holds the images to match, from `compute_texture`.
    """
    projections = hull.convert_projections(views.projections)
    reference, source_views = (
        projections[view],
        views.select_neighbors(view, BASELINES).ravel(),
    )
    inverse_projection = np.linalg.inv(reference[:, :3])
    camera_center = -inverse_projection @ reference[:, 3]
    # Pixel (x, y) projects into a source view at depth * rotation @ (x, y, 1) + translation.
    rotations = (projections[source_views, :, :3] @ inverse_projection).astype(np.float32)
    translations = (projections[source_views] @ np.append(camera_center, 1)).astype(np.float32)
    projected = (bricks * BRICK_SIZE + (BRICK_SIZE - 1) / 2) @ reference[:, :3].T + reference[:, 3]
    planes = _select_tile_planes(
        projected[projected[:, 2] > 2 * BRICK_SIZE], views.intrinsics[view, 0, 0], *mask.shape
    )
    _sweep_planes(
        *(out, mask, planes, textures, view, source_views, views.sizes, rotations, translations),
        *(inverse_projection, camera_center, hull.grid, hull.scores),
    )


@compile_kernel
def _select_tile_planes(bricks: np.ndarray, focal: float, height: int, width: int) -> np.ndarray:
    """Return the (tile rows, tile columns, planes) mask of planes that cut projected `bricks`."""
    brick_radius, max_depth = 0.87 * BRICK_SIZE, bricks[:, 2].max() if len(bricks) else 0.0
    plane_count = min(
        int((max_depth + brick_radius) / PLANE_SPACING) + 2, 2**16 // CODES_PER_PLANE - 1
    )
    planes = np.zeros((-(-height // TILE_SIZE), -(-width // TILE_SIZE), plane_count), np.bool_)
    for b in range(len(bricks)):
        depth = bricks[b, 2]
        x, y, radius = bricks[b, 0] / depth, bricks[b, 1] / depth, brick_radius * focal / depth
        first, last = (
            int((depth - brick_radius) / PLANE_SPACING),
            min(int((depth + brick_radius) / PLANE_SPACING) + 2, plane_count),
        )
        for row in range(
            max(int(y - radius) // TILE_SIZE, 0), min(int(y + radius) // TILE_SIZE + 1, len(planes))
        ):
            for column in range(
                max(int(x - radius) // TILE_SIZE, 0),
                min(int(x + radius) // TILE_SIZE + 1, planes.shape[1]),
            ):
                planes[row, column, first:last] = True
    return planes


@compile_kernel
def _sweep_planes(
    out: np.ndarray,
    mask: np.ndarray,
    planes: np.ndarray,
    textures: np.ndarray,
    view: int,
    source_views: np.ndarray,
    sizes: np.ndarray,
    rotations: np.ndarray,
    translations: np.ndarray,
    inverse_projection: np.ndarray,
    camera_center: np.ndarray,
    grid: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Select each pixel's depth, tile by tile, by winner-takes-all on the aggregated gain.

    The gain is `MAX_COST` minus the matching and silhouette costs.
    """
    span = TILE_SIZE + 2 * WINDOW_RADIUS
    capacity, max_cost = span * span, np.float32(MAX_COST)
    xs, ys, levels = (
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.float32),
    )
    directions, candidates = np.empty((capacity, 3)), np.empty(capacity, np.int32)
    silhouette_costs, samples = np.empty(capacity, np.float32), np.empty((3, capacity), np.float32)
    side_costs, scratch = np.empty((2, capacity), np.float32), np.empty((4, capacity), np.float32)
    gains, sums = np.zeros((span, span), np.float32), np.empty((2, span, span), np.float32)
    # Per pixel: the best gain, the gains one plane before and after it, and the latest gain.
    peak_gains, best_planes = (
        np.empty((4, TILE_SIZE, TILE_SIZE), np.float32),
        np.empty((TILE_SIZE, TILE_SIZE), np.int32),
    )
    for row in range(planes.shape[0]):
        for column in range(planes.shape[1]):
            top, left, pixel_count = (
                row * TILE_SIZE - WINDOW_RADIUS,
                column * TILE_SIZE - WINDOW_RADIUS,
                0,
            )
            tile_mask = mask[
                row * TILE_SIZE : (row + 1) * TILE_SIZE,
                column * TILE_SIZE : (column + 1) * TILE_SIZE,
            ]
            is_dense = bool(np.count_nonzero(tile_mask) > DENSE_TILE_FRACTION * TILE_SIZE**2)
            for y in range(max(top, 0), min(top + span, mask.shape[0])):
                for x in range(max(left, 0), min(left + span, mask.shape[1])):
                    if mask[y, x] and not (is_dense and (x + y) % 2):
                        xs[pixel_count], ys[pixel_count], levels[pixel_count] = (
                            x,
                            y,
                            textures[view, y, x],
                        )
                        for a in range(3):
                            directions[pixel_count, a] = (
                                inverse_projection[a, 0] * x
                                + inverse_projection[a, 1] * y
                                + inverse_projection[a, 2]
                            )
                        pixel_count += 1
            if not pixel_count:
                continue
            peak_gains[:], best_planes[:], previous_plane = 0, -2, -2
            for plane in range(planes.shape[2]):
                if not planes[row, column, plane]:
                    continue
                candidate_count = 0
                for i in range(pixel_count):
                    score = 0
                    for depth in ((plane - 0.25) * PLANE_SPACING, (plane + 0.25) * PLANE_SPACING):
                        px, py = (
                            camera_center[0] + depth * directions[i, 0],
                            camera_center[1] + depth * directions[i, 1],
                        )
                        score = max(
                            score,
                            get_score(
                                grid, scores, px, py, camera_center[2] + depth * directions[i, 2]
                            ),
                        )
                    if score >= MIN_SCORE:
                        candidates[candidate_count], silhouette_costs[candidate_count] = (
                            i,
                            SILHOUETTE_COST * max(SURFACE_SCORE - score, 0) / 255,
                        )
                        (
                            samples[0, candidate_count],
                            samples[1, candidate_count],
                            samples[2, candidate_count],
                        ) = (
                            xs[i],
                            ys[i],
                            levels[i],
                        )
                        candidate_count += 1
                if not candidate_count:
                    continue
                side_costs[:, :candidate_count] = 0
                for n in range(len(source_views)):
                    _accumulate_costs(
                        side_costs[2 * n // len(source_views)],
                        samples,
                        candidate_count,
                        np.float32(plane * PLANE_SPACING),
                        rotations[n],
                        translations[n],
                        textures[source_views[n]],
                        sizes[source_views[n]],
                        scratch,
                    )
                gains[:] = 0
                for j in range(candidate_count):
                    min_side, max_side = (
                        min(side_costs[0, j], side_costs[1, j]),
                        max(side_costs[0, j], side_costs[1, j]),
                    )
                    cost = (
                        (BEST_SIDE_WEIGHT * min_side + (1 - BEST_SIDE_WEIGHT) * max_side)
                        * 2
                        / len(source_views)
                    )
                    gain = max_cost - cost - silhouette_costs[j]
                    gains[ys[candidates[j]] - top, xs[candidates[j]] - left] = max(gain, 1e-3)
                _aggregate_gains(gains, sums)
                _update_best_planes(
                    gains, sums[1], peak_gains, best_planes, plane, previous_plane == plane - 1
                )
                previous_plane = plane
            _write_depths(
                out[row * TILE_SIZE :, column * TILE_SIZE :],
                peak_gains,
                best_planes,
                tile_mask,
                is_dense,
            )


@compile_kernel
def _accumulate_costs(
    costs: np.ndarray,
    samples: np.ndarray,
    count: int,
    depth: np.float32,
    rotation: np.ndarray,
    translation: np.ndarray,
    texture: np.ndarray,
    size: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add to `costs` the truncated absolute difference from `texture` at `depth`.

    `samples` (3, N) holds the x, y and grey level of the first `count` reference pixels.
    """
    ux, uy, u0 = (
        depth * rotation[0, 0],
        depth * rotation[0, 1],
        depth * rotation[0, 2] + translation[0],
    )
    vx, vy, v0 = (
        depth * rotation[1, 0],
        depth * rotation[1, 1],
        depth * rotation[1, 2] + translation[1],
    )
    wx, wy, w0 = (
        depth * rotation[2, 0],
        depth * rotation[2, 1],
        depth * rotation[2, 2] + translation[2],
    )
    xs, ys, us, vs = samples[0], samples[1], scratch[0], scratch[1]
    for j in range(count):
        w = np.float32(1) / (wx * xs[j] + wy * ys[j] + w0)
        us[j], vs[j] = (ux * xs[j] + uy * ys[j] + u0) * w, (vx * xs[j] + vy * ys[j] + v0) * w
    right, bottom, one = np.float32(size[0] - 1), np.float32(size[1] - 1), np.uint32(1)
    for j in range(count):
        u, v = us[j], vs[j]
        if not ((u >= 0) & (u < right) & (v >= 0) & (v < bottom)):
            costs[j] += np.float32(MAX_COST / 2)
            continue
        x, y = np.uint32(u), np.uint32(v)
        s, t = u - np.float32(x), v - np.float32(y)
        a, b = np.float32(texture[y, x]), np.float32(texture[y, x + one])
        c, d = np.float32(texture[y + one, x]), np.float32(texture[y + one, x + one])
        upper, lower = a + (b - a) * s, c + (d - c) * s
        costs[j] += min(abs(upper + (lower - upper) * t - samples[2, j]), np.float32(MAX_COST))


@compile_kernel
def _aggregate_gains(gains: np.ndarray, sums: np.ndarray) -> None:
    """Box-filter `gains` separably, leaving each tile pixel's window sum in `sums[1]`."""
    for y in range(TILE_SIZE + 2 * WINDOW_RADIUS):
        for x in range(TILE_SIZE):
            total = np.float32(0)
            for offset in range(2 * WINDOW_RADIUS + 1):
                total += gains[y, x + offset]
            sums[0, y, x] = total
    for y in range(TILE_SIZE):
        for x in range(TILE_SIZE):
            total = np.float32(0)
            for offset in range(2 * WINDOW_RADIUS + 1):
                total += sums[0, y + offset, x]
            sums[1, y, x] = total


@compile_kernel
def _update_best_planes(
    gains: np.ndarray,
    sums: np.ndarray,
    peak_gains: np.ndarray,
    best_planes: np.ndarray,
    plane: int,
    is_consecutive: bool,
) -> None:
    """Update `best_planes` and `peak_gains` with the aggregated gains `sums` of `plane`."""
    for y in range(TILE_SIZE):
        for x in range(TILE_SIZE):
            total = sums[y, x]
            if best_planes[y, x] == plane - 1:
                peak_gains[2, y, x] = total
            if total > peak_gains[0, y, x] and gains[y + WINDOW_RADIUS, x + WINDOW_RADIUS] > 0:
                peak_gains[0, y, x], peak_gains[1, y, x] = (
                    total,
                    peak_gains[3, y, x] * is_consecutive,
                )
                peak_gains[2, y, x], best_planes[y, x] = 0, plane
            peak_gains[3, y, x] = total


@compile_kernel
def _write_depths(
    out: np.ndarray,
    peak_gains: np.ndarray,
    best_planes: np.ndarray,
    mask: np.ndarray,
    is_dense: bool,
) -> None:
    """Write depths to `out`, refined between planes by a parabola through `peak_gains`."""
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            source_x = x ^ 1 if is_dense and (x + y) % 2 else x
            if mask[y, x] and best_planes[y, source_x] > 0:
                peak, before, after = (
                    peak_gains[0, y, source_x],
                    peak_gains[1, y, source_x],
                    peak_gains[2, y, source_x],
                )
                offset = (after - before) / max(2 * (2 * peak - before - after), 1e-3)
                out[y, x] = (
                    best_planes[y, source_x] + min(max(offset, -0.5), 0.5)
                ) * CODES_PER_PLANE + 0.5
