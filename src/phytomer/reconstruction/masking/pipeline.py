"""The masking stage's entry point: coarse depth, parallax, colour, warp correction and alpha."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from phytomer.geometry.transforms import compute_norms
from phytomer.reconstruction.capture.exposure import match_exposure
from phytomer.reconstruction.capture.frames import WORKING_PIXELS
from phytomer.reconstruction.masking.background_model import estimate_background
from phytomer.reconstruction.masking.background_prediction import (
    Evidence,
    compute_evidence,
    resize_image,
)
from phytomer.reconstruction.masking.coarse_depth import compute_depth_maps
from phytomer.reconstruction.masking.color_model import (
    compute_matte,
    fit_color_model,
    recompute_alpha_mask,
)
from phytomer.reconstruction.masking.masked_views import (
    MaskedViews,
    Silhouettes,
    measure_mean_width,
    sample_silhouettes,
)
from phytomer.reconstruction.masking.scene_layers import SceneLayers, separate_layers
from phytomer.reconstruction.masking.support_sampling import sample_support
from phytomer.reconstruction.masking.visual_hull import Occluders
from phytomer.reconstruction.masking.warp_correction import estimate_warp_fields, has_thin_organs
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.sfm.normalization import NormalizedScene
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

# Pixels per view: for the scene's depth, and for the evidence, the colours and the warp fields.
DEPTH_PIXELS, EVIDENCE_PIXELS = 110_000, 1920 * 1080
MAX_INVERSE_DEPTH = 2.2  # Of the nearest surface searched for, in inverse scene units.
STATIC_TOLERANCE = 8  # In grey levels: a pixel this close to a static background has no depth.
COLOR_MODEL_VIEWS, MAX_VIEWS, CROP_POINTS = 20, 100, 20_000
# Views are downscaled to fit a total pixel budget, which bounds the memory, and a budget of hull
# voxels, which bounds the time.
MAX_TOTAL_PIXELS, MAX_HULL_VOXELS = 450_000_000, 60_000_000
# Stereo's time grows with the cube of the resolution, which broad leaves do not need. Views are
# downscaled to a mean silhouette width in pixels, but to no less than a scale. These are for plants
# with thin organs, and for others, whose masks are first denoised over a window of pixels.
THIN_WIDTH_AND_SCALE, BROAD_WIDTH_AND_SCALE, NOISE_WINDOW = (24, 0.6), (20, 0.5), 13
CROP_MARGIN = 0.04  # Round the coarse hull, in scene units.


def compute_masks(
    scene: NormalizedScene, progress: ProgressCallback
) -> tuple[MaskedViews, Silhouettes]:
    """Segment the plant in undistorted views of `scene`, cropped to it and aligned.

    Also returns a few uncropped silhouettes, for the completeness check.
    """
    make_views = partial(UndistortedViews.from_scene, scene, max_views=MAX_VIEWS)
    full_views, background = make_views(EVIDENCE_PIXELS), estimate_background(scene.frames)
    images = _collect_images(full_views, full_views.read_rgb)
    layers = _compute_layers(full_views, images, make_views(DEPTH_PIXELS), background, progress)
    occluders = Occluders(layers.depth.views.projections, layers.occluder_inverse_depths)

    def predict_view(view: int, box: np.ndarray | None = None) -> Evidence:
        box = np.append((0, 0), full_views.sizes[view]) if box is None else box
        return compute_evidence(full_views, images, layers, background, view, box)

    samples = np.unique(np.arange(COLOR_MODEL_VIEWS) * len(full_views) // COLOR_MODEL_VIEWS)
    model = fit_color_model(
        full_views,
        images,
        map_parallel(predict_view, samples.tolist()),
        occluders,
        samples,
        progress,
    )
    points = model.plant_points[:: len(model.plant_points) // CROP_POINTS + 1]
    support = sample_support(layers, full_views, images, points)
    # A voxel outside a crop is not carved by that view, so the coarse hull bounds the search.
    radius = min(compute_norms(points[:, :2]).max() + CROP_MARGIN, scene.radius)
    make_views = partial(
        UndistortedViews.from_scene, replace(scene, radius=radius), max_views=MAX_VIEWS
    )
    full_views = make_views(EVIDENCE_PIXELS)
    sample_views = full_views.select_views(samples)
    silhouettes = sample_silhouettes(sample_views, model.alpha_masks)
    is_thin = has_thin_organs(
        sample_views, model.alpha_masks, occluders.select_views(samples), model.volume
    )
    max_pixels = min(
        _compute_pixel_budget(make_views(WORKING_PIXELS), points, model.volume),
        _compute_sufficient_pixels(full_views, model.alpha_masks, is_thin),
    )
    final_views = make_views(max_pixels).crop_to_points(points, CROP_MARGIN)
    if (factor := full_views.pixel_size / final_views.pixel_size) < 1:
        full_views = make_views(max_pixels)
        images = _collect_images(
            full_views,
            lambda view: resize_image(images[view], factor, tuple(full_views.sizes[view, ::-1])),
        )

    crops = full_views.crop_to_points(points, CROP_MARGIN)
    corners = (full_views.intrinsics - crops.intrinsics)[:, :2, 2].round().astype(int)

    def segment_crop(view: int) -> tuple[np.ndarray, np.ndarray]:
        left, top, right, bottom = box = np.append(corners[view], corners[view] + crops.sizes[view])
        rgb = np.ascontiguousarray(images[view, top:bottom, left:right])
        matte = compute_matte(rgb, predict_view(view, box), model.lookup_table)
        return store_mask(view, rgb, matte.alpha_mask), matte.cues

    def segment_final_view(view: int) -> np.ndarray:
        rgb, view_cues = views.read_rgb(view), views.resample_image(view, cues[view], crops)
        return store_mask(view, rgb, recompute_alpha_mask(rgb, view_cues, model.lookup_table))

    def store_mask(view: int, rgb: np.ndarray, alpha_mask: np.ndarray) -> np.ndarray:
        """Write `alpha_mask` into the current `alpha_masks`. Return its pixels' colours."""
        alpha_masks[view, : len(rgb), : rgb.shape[1]] = alpha_mask
        return rgb.reshape(-1, 3).take(np.flatnonzero(alpha_mask > 0), axis=0)

    views, indices, alpha_masks = crops, range(len(crops)), crops.allocate_images(np.uint8)
    results = map_parallel(segment_crop, indices, "parallax", progress)
    colors, cues = map(list, zip(*results, strict=True))
    images.resize(0, refcheck=False)
    if is_thin:
        warp_fields = estimate_warp_fields(crops, alpha_masks, occluders, progress)
        final_views = replace(final_views, warp_fields=warp_fields)
    if final_views.warp_fields.any() or factor > 1:
        views, alpha_masks = final_views, final_views.allocate_images(np.uint8)
        colors = map_parallel(segment_final_view, indices, "masks", progress)
    return MaskedViews(views, alpha_masks, colors, occluders, support, is_thin), silhouettes


def _collect_images(views: UndistortedViews, read_rgb: Callable[[int], np.ndarray]) -> np.ndarray:
    """Return the (V, H, W, 3) array of `read_rgb(view)` for all `views`."""
    images = views.allocate_images(np.uint8, 3)

    def write_image(view: int) -> None:
        width, height = views.sizes[view]
        images[view, :height, :width] = read_rgb(view)

    map_parallel(write_image, range(len(views)))
    return images


def _compute_layers(
    full_views: UndistortedViews,
    images: np.ndarray,
    views: UndistortedViews,
    background: np.ndarray | None,
    progress: ProgressCallback,
) -> SceneLayers:
    """Separate the layers in the small `views`, from the `images` of `full_views`."""
    colors, is_static = views.allocate_images(np.uint8, 3), views.allocate_images(np.bool_)

    def prepare_view(view: int) -> None:
        factor = views.intrinsics[view, 0, 0] / full_views.intrinsics[view, 0, 0]
        colors[view] = rgb = resize_image(images[view], factor, colors.shape[1:3])
        if background is not None:
            difference = cv2.absdiff(
                rgb, match_exposure(views.undistort_image(view, background), rgb)
            )
            is_static[view] = cv2.dilate(difference, np.ones((3, 3))).max(axis=2) < STATIC_TOLERANCE

    map_parallel(prepare_view, range(len(views)))
    limits = np.tile([0, MAX_INVERSE_DEPTH], (len(views), 1))
    return separate_layers(compute_depth_maps(views, colors, progress, limits, is_static))


def _compute_sufficient_pixels(
    views: UndistortedViews, alpha_masks: np.ndarray, is_thin: bool
) -> float:
    """Return the pixel count of the uncropped `views` that makes organs wide enough.

    Unless the plant `is_thin`, the thin parts of `alpha_masks` (S, H, W) are noise and are ignored.
    """
    masks = alpha_masks[::2] >= 128
    if not is_thin:
        masks = np.array([cv2.medianBlur(mask.view(np.uint8), NOISE_WINDOW) for mask in masks])
    width, min_scale = THIN_WIDTH_AND_SCALE if is_thin else BROAD_WIDTH_AND_SCALE
    scale = max(width / max(measure_mean_width(masks), 1), min_scale)
    return scale**2 * views.sizes.prod(axis=1).max()


def _compute_pixel_budget(views: UndistortedViews, points: np.ndarray, volume: float) -> float:
    """Return the largest pixel count of the uncropped `views` at which both budgets hold.

    `points` (N, 3) and `volume` describe the coarse hull, in scene units.
    """
    total_pixels = len(views) * views.crop_to_points(points, CROP_MARGIN).sizes.max(axis=0).prod()
    fraction = min(
        1,
        MAX_TOTAL_PIXELS / total_pixels,
        (MAX_HULL_VOXELS * views.pixel_size**3 / volume) ** (2 / 3),
    )
    return fraction * views.sizes.prod(axis=1).max()
