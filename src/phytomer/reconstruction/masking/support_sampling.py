"""Depth samples of the pot and the soil, from a closer crop if the pot is small in the images."""

from dataclasses import replace

import cv2
import numpy as np

from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.masking.background_prediction import resize_image
from phytomer.reconstruction.masking.coarse_depth import DepthMaps, compute_depth_maps
from phytomer.reconstruction.masking.masked_views import SupportSamples
from phytomer.reconstruction.masking.scene_layers import (
    SOIL_RELIEF,
    SceneLayers,
    find_distinct_pixels,
)
from phytomer.reconstruction.masking.visual_hull import OCTANTS
from phytomer.reconstruction.parallel import ignore_progress, map_parallel
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

VIEW_COUNT, CROP_PIXELS = 40, 50_000
MIN_ZOOM = 1.25  # A crop with less gain in resolution is not worth matching.
# In scene units: the pot is within this distance of the plant's axis, and the crop has this margin.
POT_RADIUS, CROP_MARGIN = 0.25, 0.04
MIN_SAMPLES = 200
FRINGE_KERNEL = np.ones((13, 13), np.uint8)  # Its radius is the widest fringe, in pixels.


def sample_support(
    layers: SceneLayers, views: UndistortedViews, images: np.ndarray, plant_points: np.ndarray
) -> SupportSamples:
    """Sample the support of `layers` under `plant_points` (N, 3), in the `images` of `views`."""
    selected = np.arange(0, len(views), max(round(len(views) / VIEW_COUNT), 1))
    samples = _collect_samples(layers, layers.depth, selected)
    # The plant that is filmed is the most central of those in `plant_points`.
    radii, scene = compute_norms(plant_points[:, :2]), views.scene
    axis = np.median(plant_points[radii < radii.min() + POT_RADIUS / 2, :2], axis=0)
    is_pot = samples.points[:, 2] > scene.ground.height + scene.ground.thickness + SOIL_RELIEF
    is_pot &= compute_norms(samples.points[:, :2] - axis) < POT_RADIUS
    if is_pot.sum() < MIN_SAMPLES:
        return samples
    low, high = np.quantile(samples.points[is_pot], (0.02, 0.98), axis=0)
    low[:2], high[:2] = np.minimum(low[:2], axis), np.maximum(high[:2], axis)
    low[2] -= SOIL_RELIEF
    corners = low + (high - low) * OCTANTS
    selected_views = views.select_views(selected)
    crops = selected_views.crop_to_points(corners, CROP_MARGIN)
    scale = min(np.sqrt(CROP_PIXELS / np.median(crops.sizes.prod(axis=1))), 1)
    if samples.pixel_size * scale / views.pixel_size < MIN_ZOOM:
        return samples

    intrinsics = crops.intrinsics * [[scale], [scale], [1]]
    intrinsics[:, :2, 2] += (scale - 1) / 2
    scaled = replace(crops, intrinsics=intrinsics, sizes=(crops.sizes * scale).astype(np.int64))
    colors = scaled.allocate_images(np.uint8, 3)

    def write_crop(crop: int) -> None:
        rgb = crops.resample_image(crop, images[selected[crop]], selected_views)
        colors[crop] = resize_image(rgb, scale, colors.shape[1:3])

    map_parallel(write_crop, range(len(selected)))
    depths = np.insert(corners, 3, 1, axis=1) @ scaled.projections[:, 2].T
    limits = np.column_stack([depths.max(axis=0) + CROP_MARGIN, depths.min(axis=0) - CROP_MARGIN])
    depth = compute_depth_maps(scaled, colors, ignore_progress, 1 / np.maximum(limits, POT_RADIUS))
    return _collect_samples(layers, depth, np.arange(len(selected)))


def _collect_samples(layers: SceneLayers, depth: DepthMaps, selected: np.ndarray) -> SupportSamples:
    """Return the confirmed depths of the `selected` views that are on the support of `layers`."""
    scene = depth.views.scene

    def sample_view(view: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points, colors = depth.compute_points(view), depth.colors[view]
        is_in_region = scene.is_in_plant_region(points.reshape(-1, 3)).reshape(points.shape[:2])
        is_pot = is_in_region & layers.support.contains_points(points, colors)
        # Stereo spreads the pot over a fringe of the background, which would widen the rim.
        outline = cv2.morphologyEx(is_pot.view(np.uint8), cv2.MORPH_CLOSE, FRINGE_KERNEL)
        is_pot &= find_distinct_pixels(colors, outline == 0) | (
            cv2.erode(outline, FRINGE_KERNEL) > 0
        )
        is_ground = np.abs(points[..., 2] - scene.ground.height) <= scene.ground.thickness
        is_ground &= scene.ground.is_observed & (
            np.hypot(points[..., 0], points[..., 1]) < scene.radius
        )
        is_sample = depth.is_consistent[view] & (is_pot | is_ground)
        camera_center = depth.views.centers[view].astype(np.float32)
        return points[is_sample], colors[is_sample], camera_center - points[is_sample]

    samples = map_parallel(sample_view, selected.tolist())
    points, colors, view_directions = map(np.concatenate, zip(*samples, strict=True))
    return SupportSamples(points, colors, view_directions, depth.views.pixel_size)
