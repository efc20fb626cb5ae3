"""Division of the coarse depth maps into plant, support (pot, soil and ground) and surroundings."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from phytomer.reconstruction.masking.coarse_depth import MIN_INVERSE_DEPTH, DepthMaps
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.parallel import map_parallel

# Lengths are in scene units. The voxel grid spans -1 to 1 on each axis.
GRID_SIDE, VOTING_VIEWS = 128, 28
# A support is wider than this in the image. A stem is narrower, and stands out by `THIN_RELIEF`.
SUPPORT_WIDTH, THIN_RELIEF = 0.035, 0.02
# Stereo spreads an organ's depth over the plain background beside it. Such pixels differ from the
# surrounding background by less than this many levels.
MIN_CONTRAST = 16
SOIL_RELIEF = 0.03  # Clods and mounds rise this far above the ground plane.
MAX_DEPTH_STEP = 0.05  # The range of a smooth inverse depth over 3 x 3 pixels.
MIN_VOTES, MIN_SLICE_VOXELS = 4, 6
# A support has this fraction of the largest one's voxels, within bounds. The background between
# close stems takes their depth, and forms smaller solids.
MIN_RELATIVE_SIZE, MIN_SUPPORT_VOXELS = 0.05, (20, 60)
MIN_FOLIAGE_FRACTION, UPPER_FOLIAGE_QUANTILE = 0.1, 0.75
MIN_SOIL_AREA, MAX_SOIL_THICKNESS = 80, 3  # In voxels.
# Unless it is green, foliage is within this RGB distance of the colour of the top of the plant.
TOP_FRACTION, MIN_TOP_PIXELS, FOLIAGE_COLOR_DISTANCE = 0.2, 200, 40


class SupportVolume(NamedTuple):
    """The space that pots and soil occupy."""

    voxels: np.ndarray
    """The boolean voxel grid."""
    foliage_color: np.ndarray | None
    """The RGB of a plant that is not green. Leaves may hang into the volume."""

    def contains_points(self, points: np.ndarray, colors: np.ndarray) -> np.ndarray:
        """Test which `points` (..., 3) are in the volume, and by their `colors` are no leaves."""
        return self.voxels.take(_index_voxels(points)) & ~_is_foliage(colors, self.foliage_color)


class SceneLayers(NamedTuple):
    """The (V, H, W) layers of the pixels of `depth`."""

    depth: DepthMaps
    support: SupportVolume
    is_plant: np.ndarray
    """Pixels with a confirmed depth on the plant. Thin organs may be missing, or too wide."""
    background_inverse_depths: np.ndarray
    """The scene without the plant, interpolated where it is hidden or unknown."""
    occluder_inverse_depths: np.ndarray
    """The confirmed part of it; 0 elsewhere."""


def separate_layers(depth: DepthMaps) -> SceneLayers:
    """Assign each pixel of `depth` to the plant, its support or the surroundings."""
    scene, indices = depth.views.scene, range(len(depth.views))
    pixels = map_parallel(lambda view: _describe_pixels(depth, view), indices)
    voting = indices[:: max(len(indices) // VOTING_VIEWS, 1)]
    voxels, colors, is_wide = (
        np.concatenate([values(view)[pixels[view].is_object] for view in voting])
        for values in (
            lambda v: pixels[v].voxel,
            lambda v: depth.colors[v],
            lambda v: pixels[v].is_wide,
        )
    )
    foliage_color = _estimate_foliage_color(voxels, colors)
    is_foliage = _is_foliage(colors, foliage_color)
    volume = _find_support_volume(voxels, is_wide & ~is_foliage, is_foliage, scene.ground.height)
    volume[
        ..., : int((scene.ground.height + scene.ground.thickness + SOIL_RELIEF + 1) * GRID_SIDE / 2)
    ] |= scene.ground.is_observed

    def assign_pixels(view: int) -> tuple[np.ndarray, ...]:
        described, is_consistent = pixels[view], depth.is_consistent[view]
        inverse_depth = cv2.medianBlur(depth.inverse_depths[view], 3)
        is_pot = described.is_in_region & volume.take(described.voxel)
        is_pot &= ~_is_foliage(depth.colors[view], foliage_color)
        is_background = (
            (depth.inverse_depths[view] > 0)
            & (inverse_depth > 0)
            & (is_pot | ~described.is_in_region)
        )
        # Unconfirmed depths are mismatches, except in large patches, as at the side of the image.
        is_smooth = (
            cv2.morphologyEx(inverse_depth, cv2.MORPH_GRADIENT, np.ones((3, 3))) < MAX_DEPTH_STEP
        )
        is_background &= is_consistent | (cv2.erode(is_smooth.view(np.uint8), np.ones((5, 5))) > 0)
        background = fill_holes(inverse_depth, is_background)
        return (
            described.is_object & ~is_pot,
            np.maximum(background, MIN_INVERSE_DEPTH),
            background
            * cv2.morphologyEx(
                (is_background & is_consistent).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5))
            ),
        )

    layers = map(np.array, zip(*map_parallel(assign_pixels, indices), strict=True))
    return SceneLayers(depth, SupportVolume(volume, foliage_color), *layers)


def fill_holes(image: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return `image` (H, W, ...) as float32, filled outside `is_known` (H, W) by push-pull."""
    image = image.astype(np.float32)
    if min(is_known.shape) < 2 or is_known.all():
        image[~is_known] = image[is_known].mean(axis=0) if is_known.any() else 0
        return image
    mask = is_known.astype(np.uint8)
    weights, sums = cv2.pyrDown(mask.astype(np.float32)), cv2.pyrDown(cv2.copyTo(image, mask))
    means = sums / np.maximum(weights, 1e-6).reshape(weights.shape + (1,) * (image.ndim - 2))
    filled = cv2.pyrUp(fill_holes(means, weights > 0.05), dstsize=mask.shape[::-1])
    return cv2.copyTo(image, mask, filled)


def find_distinct_pixels(rgb: np.ndarray, is_behind: np.ndarray) -> np.ndarray:
    """Test which pixels of `rgb` (H, W, 3) differ in colour from the nearby ones of `is_behind`."""
    is_known = cv2.erode(is_behind.view(np.uint8), np.ones((3, 3)))[::2, ::2] > 0
    surroundings = fill_holes(rgb[::2, ::2], is_known).astype(np.uint8)
    difference = cv2.absdiff(rgb, cv2.resize(surroundings, rgb.shape[1::-1]))
    return cv2.inRange(difference, np.zeros(3, int), np.full(3, MIN_CONTRAST)) == 0


class _Pixels(NamedTuple):
    """(H, W) properties of the pixels of one view."""

    voxel: np.ndarray
    """The flat index into the voxel grid."""
    is_in_region: np.ndarray
    is_object: np.ndarray
    """In the plant region, confirmed, and distinct from the surrounding background."""
    is_wide: np.ndarray


def _describe_pixels(depth: DepthMaps, view: int) -> _Pixels:
    scene, points, inverse_depth = (
        depth.views.scene,
        depth.compute_points(view),
        depth.inverse_depths[view],
    )
    x, y, z = np.moveaxis(points, 2, 0)
    is_central, heights = x * x + y * y < scene.radius**2, z - scene.ground.height
    is_in_region = is_central & (heights > scene.ground.thickness) & (z < 1)
    is_distinct = find_distinct_pixels(depth.colors[view], (inverse_depth > 0) & ~is_in_region)
    window = (round(SUPPORT_WIDTH / depth.views.pixel_size) | 1,) * 2
    filled = fill_holes(inverse_depth, inverse_depth > 0)
    relief = cv2.morphologyEx(filled, cv2.MORPH_TOPHAT, np.ones(window, np.uint8))
    is_wide = cv2.blur((is_in_region & is_distinct).astype(np.float32), window) > 0.6
    return _Pixels(
        _index_voxels(points),
        is_in_region,
        is_in_region & is_distinct & depth.is_consistent[view],
        is_wide & (relief < THIN_RELIEF * filled**2),
    )


def _index_voxels(points: np.ndarray) -> np.ndarray:
    cells = ((points + 1) * (GRID_SIDE / 2)).clip(0, GRID_SIDE - 1).astype(np.int32)
    return (cells[..., 0] * GRID_SIDE + cells[..., 1]) * GRID_SIDE + cells[..., 2]


def _estimate_foliage_color(voxels: np.ndarray, colors: np.ndarray) -> np.ndarray | None:
    """Return the median of the highest `colors` (N, 3), or None if the plant is green."""
    levels = voxels % GRID_SIDE
    if not len(levels):
        return None
    low, high = np.quantile(levels, (0.001, 0.999))
    # Below the centre of the views, the highest object is the pot of a plant too thin to match.
    top_colors = colors[levels > max(high - TOP_FRACTION * (high - low), GRID_SIDE / 2)]
    if len(top_colors) < MIN_TOP_PIXELS or is_green(top_colors).mean() > TOP_FRACTION:
        return None
    return np.median(top_colors, axis=0)


def _is_foliage(colors: np.ndarray, foliage_color: np.ndarray | None) -> np.ndarray:
    if foliage_color is None:
        return is_green(colors)
    return is_green(colors) | (
        np.square(colors - foliage_color).sum(axis=-1) < FOLIAGE_COLOR_DISTANCE**2
    )


def _find_support_volume(
    voxels: np.ndarray, votes: np.ndarray, is_foliage: np.ndarray, ground_height: float
) -> np.ndarray:
    """Return the voxel mask of the supports and the space below, from boolean `votes` (N,)."""
    shape = (GRID_SIDE,) * 3
    totals, positives = (
        np.bincount(indices, minlength=GRID_SIDE**3).reshape(shape)
        for indices in (voxels, voxels[votes])
    )
    is_solid = (positives >= MIN_VOTES) & (positives > totals / 2)
    # A stem with the soil's colour round it is a spike on the support: it is narrow in each slice.
    in_slice = np.zeros((3, 3, 3), np.bool_)
    in_slice[..., 1] = True
    labels = ndimage.label(is_solid, in_slice)[0]
    extents = [max(x.stop - x.start, y.stop - y.start) for x, y, _ in ndimage.find_objects(labels)]
    is_solid = (np.array([0, *extents]) >= MIN_SLICE_VOXELS)[labels]
    labels, label_count = ndimage.label(is_solid, np.ones((3, 3, 3)))
    if not label_count:
        return is_solid
    sizes = np.bincount(labels[is_solid])
    mean_levels = np.bincount(labels[is_solid], np.nonzero(is_solid)[2]) / np.maximum(sizes, 1)
    # A ripe canopy is wide and not green either, but it is above the middle of the scene. So is the
    # soil of a tall pot, but that is below the upper leaves, and is a wide, level sheet.
    levels, ground_level = voxels % GRID_SIDE, (ground_height + 1) * GRID_SIDE / 2
    max_level = max(ground_level + np.quantile(levels, 0.999), GRID_SIDE) / 2
    is_support = mean_levels < max_level
    if is_foliage.mean() > MIN_FOLIAGE_FRACTION:
        x, y, _ = np.nonzero(is_solid)
        columns = np.unique((labels[is_solid] * GRID_SIDE + x) * GRID_SIDE + y)
        areas = np.bincount(columns // GRID_SIDE**2)
        is_soil = (areas >= MIN_SOIL_AREA) & (sizes < MAX_SOIL_THICKNESS * areas)
        is_support |= is_soil & (
            mean_levels < np.quantile(levels[is_foliage], UPPER_FOLIAGE_QUANTILE)
        )
    is_support &= sizes >= np.clip(MIN_RELATIVE_SIZE * sizes.max(), *MIN_SUPPORT_VOXELS)
    # A rim is thin, so it is included by dilation. Soil is not dilated upward, into the stem.
    solid = ndimage.maximum_filter(is_support[labels], (5, 5, 1))
    return np.maximum.accumulate(solid[..., ::-1], axis=2)[..., ::-1].copy()
