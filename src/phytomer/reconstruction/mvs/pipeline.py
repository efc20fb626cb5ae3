"""The MVS stage's entry point: visual hull, depth maps, fusion, tomography and the surface."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from phytomer.errors import CloudError
from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking.masked_views import MaskedViews
from phytomer.reconstruction.masking.visual_hull import (
    BRICK_SIZE,
    NO_PLANT_MESSAGE,
    VisualHull,
    carve_hull,
)
from phytomer.reconstruction.mvs.concavities import KeyDepths
from phytomer.reconstruction.mvs.fusion import (
    FusedPoints,
    back_project_depths,
    filter_depth_map,
    merge_points,
)
from phytomer.reconstruction.mvs.plane_sweep import compute_depth_map
from phytomer.reconstruction.mvs.postprocessing import (
    MIN_PIXELS,
    MIN_POINTS,
    DenseCloud,
    build_support_surface,
    build_surface,
)
from phytomer.reconstruction.mvs.texture import (
    BROAD_LEAF_FILTER,
    THIN_ORGAN_FILTER,
    compute_texture,
)
from phytomer.reconstruction.mvs.tomography import estimate_densities
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

FUSION_BATCH_SIZE = 12  # The views that are merged at once, which bounds the memory.
# Only key views search the whole hull. The others search where the nearest ones found a surface.
KEY_VIEW_STRIDE, GUIDE_VIEW_COUNT = 4, 2
# A brick needs this many of their pixels, sampled at this stride: fewer are mismatches.
MIN_GUIDE_SAMPLES, GUIDE_PIXEL_STRIDE = 2, 2


def compute_dense_cloud(masked: MaskedViews, progress: ProgressCallback) -> DenseCloud:
    """Reconstruct the surface of the foreground of `masked`, whose arrays are freed on the way."""
    with ThreadPoolExecutor(1) as pool:  # This fills the cores during stereo's serial steps.
        support = pool.submit(build_support_surface, masked.support)
        hull, fused, key_depths = _run_stereo(masked, progress)
    progress("surface", 0, 1)
    fused = fused.select_rows(fused.weights >= MIN_PIXELS)
    densities = estimate_densities(masked.views, masked.alpha_masks, hull, fused.points)
    masked.alpha_masks.resize(0, refcheck=False)
    dense = build_surface(hull, densities, fused, key_depths, support.result())
    progress("surface", 1, 1)
    return dense


def _run_stereo(
    masked: MaskedViews, progress: ProgressCallback
) -> tuple[VisualHull, FusedPoints, KeyDepths]:
    """Return the visual hull of `masked`, its fused depth maps, and those of its key views."""
    views, alpha_masks, colors, occluders, _, has_thin_organs = masked
    texture_filter = THIN_ORGAN_FILTER if has_thin_organs else BROAD_LEAF_FILTER
    indices, textures = range(len(views)), views.allocate_images(np.uint8)

    def prepare_view(view: int) -> np.ndarray:
        """Write the texture, and keep the colours of opaque pixels. Return their flat indices."""
        alpha_mask = alpha_masks[view, : views.sizes[view, 1], : views.sizes[view, 0]]
        rgb, (rows, columns) = (
            np.zeros((*alpha_mask.shape, 3), np.uint8),
            np.nonzero(alpha_mask > 0),
        )
        rgb[rows, columns], is_opaque = colors[view], alpha_mask[rows, columns] >= 128
        textures[view, : len(rgb), : rgb.shape[1]] = compute_texture(
            rgb, alpha_mask, texture_filter
        )
        colors[view] = colors[view][is_opaque]
        return (rows * textures.shape[2] + columns)[is_opaque].astype(np.int32)

    def sweep_view(view: int) -> None:
        mask = np.zeros(depths.shape[1:], np.bool_)
        mask.flat[foreground_indices[view]] = True
        bricks = (
            hull.bricks
            if view in key_views
            else _find_observed_bricks(views, view, key_views, hull, depths)
        )
        compute_depth_map(views, view, hull, bricks, textures, mask, depths[view])

    def filter_view(view: int) -> FusedPoints:
        rgb = colors[view][depths[view].take(foreground_indices[view]) > 0]
        return filter_depth_map(views, view, hull, depths, rgb)

    foreground_indices = map_parallel(prepare_view, indices)
    hull = carve_hull(views, alpha_masks, views.pixel_size, occluders, progress)
    depths = views.allocate_images(np.uint16)
    key_views = sorted({*indices[::KEY_VIEW_STRIDE], indices[-1]})
    map_parallel(sweep_view, key_views, "key depth", progress)
    map_parallel(sweep_view, [view for view in indices if view not in key_views], "depth", progress)
    fused: list[FusedPoints] = []
    for start in range(0, len(views), FUSION_BATCH_SIZE):
        batch = indices[start : start + FUSION_BATCH_SIZE]
        fused = [merge_points(fused + map_parallel(filter_view, batch))]
        progress("fusion", batch.stop, len(views))
    colors.clear()
    if np.count_nonzero(fused[0].weights > 2) < MIN_POINTS:
        raise CloudError(NO_PLANT_MESSAGE)
    key_projections = hull.convert_projections(views.projections[key_views])
    return hull, fused[0], KeyDepths(key_projections, depths[key_views])


def _find_observed_bricks(
    views: UndistortedViews, view: int, key_views: list[int], hull: VisualHull, depths: np.ndarray
) -> np.ndarray:
    """Return the (B, 3) bricks that hold the `depths` of the `key_views` nearest to `view`."""
    distances, points = compute_norms(views.centers[key_views] - views.centers[view]), []
    for key_view in np.take(key_views, distances.argsort()[:GUIDE_VIEW_COUNT]):
        camera_center, directions, ray_depths = back_project_depths(
            views, key_view, hull, depths, GUIDE_PIXEL_STRIDE
        )
        points.append(camera_center + ray_depths[:, None] * directions)
    cells = (
        ((np.concatenate(points) + 0.5) / BRICK_SIZE)
        .astype(int)
        .clip(0, np.array(hull.grid.shape) - 1)
    )
    counts = np.bincount(hull.grid[tuple(cells.T)], minlength=len(hull.scores))
    return hull.bricks[counts[1:] >= MIN_GUIDE_SAMPLES]
