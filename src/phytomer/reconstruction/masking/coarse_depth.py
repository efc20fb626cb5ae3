"""Low-resolution depth of whole images by semi-global matching, without masks or colours."""

from typing import NamedTuple

import cv2
import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.sfm.features import correct_gamma
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

# In degrees. Depths are checked in the views nearest to `CHECK_ANGLES` on either side.
BASELINE_ANGLE, CHECK_ANGLES = 6, (5, 10, 16, 24)
BLOCK_SIZE, SMOOTHNESS_PENALTIES, UNIQUENESS_PERCENT, SPECKLE_PIXELS = 3, (100, 900), 8, 20
# Rectification stretches an image without bound as the baseline approaches the optical axis.
MAX_FORWARD_COSINE = 0.6
DISPARITY_TOLERANCE = 0.7  # In pixels: two estimates of a depth agree within it.
MIN_CONSISTENT_VIEWS = 3
MIN_INVERSE_DEPTH = 1e-3  # Stands for infinity, since 0 means unknown.


class DepthMaps(NamedTuple):
    """The depths of V `views`, in arrays from `views.allocate_images`."""

    views: UndistortedViews
    colors: np.ndarray
    """(V, H, W, 3) uint8 RGB."""
    inverse_depths: np.ndarray
    """(V, H, W) float32 in inverse scene units; 0 where unknown."""
    is_consistent: np.ndarray
    """(V, H, W) mask of the depths that other views confirm."""

    def compute_points(self, view: int) -> np.ndarray:
        """Return the (H, W, 3) float32 scene position of each pixel; far away where unknown."""
        rays = compute_pixel_grid(*self.inverse_depths.shape[1:]) @ np.linalg.inv(
            self.views.projections[view, :, :3]
        ).T.astype(np.float32)
        inverse_depth = np.maximum(self.inverse_depths[view], MIN_INVERSE_DEPTH)
        return self.views.centers[view].astype(np.float32) + rays / inverse_depth[..., None]


def compute_pixel_grid(height: int, width: int) -> np.ndarray:
    """Return the (height, width, 3) float32 homogeneous coordinates of each pixel."""
    grid = np.ones((height, width, 3), np.float32)
    grid[..., 0], grid[..., 1] = np.arange(width), np.arange(height)[:, None]
    return grid


def compute_depth_maps(
    views: UndistortedViews,
    colors: np.ndarray,
    progress: ProgressCallback,
    limits: np.ndarray,
    is_excluded: np.ndarray | None = None,
) -> DepthMaps:
    """Match each of `colors` (V, H, W, 3) with a view `BASELINE_ANGLE` to one side.

    `limits` (V, 2) bounds the inverse depths. Pixels of `is_excluded` (V, H, W) get no depth.
    """
    grays = [
        correct_gamma(cv2.cvtColor(rgb[:height, :width], cv2.COLOR_RGB2GRAY))
        for rgb, (width, height) in zip(colors, views.sizes, strict=True)
    ]
    inverse_depths, projections = views.allocate_images(np.float32), views.projections
    tolerance = DISPARITY_TOLERANCE * views.pixel_size / np.radians(BASELINE_ANGLE)

    def match_view(view: int) -> None:
        # Sides alternate, so that what one view cannot match is matched in the next.
        for source in views.select_neighbors(view, (BASELINE_ANGLE,))[:: 1 - 2 * (view % 2), 0]:
            matched = _match_pair(views, grays, view, source, limits[view])
            if matched.any():
                inverse_depths[view, : len(matched), : matched.shape[1]] = matched
                break

    def check_view(view: int) -> np.ndarray:
        sources = views.select_neighbors(view, CHECK_ANGLES).ravel()
        transfers = views.compute_transfers(view, projections[sources])
        return _find_consistent_depths(inverse_depths, view, sources, transfers, tolerance)

    map_parallel(match_view, range(len(views)), "scene depth", progress)
    if is_excluded is not None:
        inverse_depths[is_excluded] = 0
    is_consistent = np.array(map_parallel(check_view, range(len(views))))
    return DepthMaps(views, colors, inverse_depths, is_consistent)


def _match_pair(
    views: UndistortedViews, grays: list[np.ndarray], view: int, source: int, limits: np.ndarray
) -> np.ndarray:
    """Return the (H, W) inverse depth of `view` within `limits` (2,), from `source` alone."""
    (height, width), projections = grays[view].shape, views.projections
    offset = views.centers[source] - views.centers[view]
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
    right = normalize_vectors(offset)
    forward = normalize_vectors(np.linalg.solve(projections[view, :, :3], corners.mean(axis=0)))
    focal_length = views.intrinsics[view, 0, 0]
    disparity_scale = focal_length * compute_norms(offset)
    if abs(right @ forward) > MAX_FORWARD_COSINE or disparity_scale < 1:
        return np.zeros((height, width), np.float32)
    down = normalize_vectors(np.cross(forward, right))
    rectification = np.array([focal_length * right, focal_length * down, np.cross(right, down)])
    homographies = rectification @ np.linalg.inv(projections[[view, source], :, :3])
    corners = corners @ homographies[0].T
    corners = corners[:, :2] / np.maximum(corners[:, 2:], 0.3)
    min_disparity = int(disparity_scale * limits[0]) - 2
    disparity_count = 16 * int((disparity_scale * limits[1] - min_disparity) / 16 + 1)
    # The matcher gives no result in the first `disparity_count` columns, so they are padding.
    shifts = corners.min(axis=0) - [(disparity_count, 0), (disparity_count + min_disparity, 0)]
    homographies[:, :2] -= shifts[:, :, None] * homographies[:, 2:]
    size = (np.ptp(corners, axis=0) + np.array([disparity_count, 0])).astype(int).tolist()
    matcher = cv2.StereoSGBM.create(
        *(0, disparity_count, BLOCK_SIZE, *SMOOTHNESS_PENALTIES),
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=UNIQUENESS_PERCENT,
        speckleWindowSize=SPECKLE_PIXELS,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    rectified = [
        cv2.warpPerspective(grays[index], homography, size, borderMode=cv2.BORDER_REPLICATE)
        for index, homography in zip((view, source), homographies, strict=True)
    ]
    disparities = cv2.warpPerspective(
        matcher.compute(*rectified).astype(np.float32) / 16,
        homographies[0],
        (width, height),
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
    )
    depth_ratios = compute_pixel_grid(height, width) @ homographies[0, 2].astype(np.float32)
    inverse_depth = (disparities + min_disparity) * depth_ratios / np.float32(disparity_scale)
    return np.where(disparities > 0, np.maximum(inverse_depth, MIN_INVERSE_DEPTH), 0)


@compile_kernel
def _find_consistent_depths(
    inverse_depths: np.ndarray,
    view: int,
    sources: np.ndarray,
    transfers: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Test which depths of `view` enough `sources` confirm, and fewer contradict as free space."""
    height, width = inverse_depths.shape[1:]
    is_consistent = np.zeros((height, width), np.bool_)
    for y in range(height):
        for x in range(width):
            inverse_depth, consistent_count, violation_count = inverse_depths[view, y, x], 0, 0
            if inverse_depth <= 0:
                continue
            for n in range(len(sources)):
                t = transfers[n]
                w = 1 / (t[2, 0] * x + t[2, 1] * y + t[2, 2] + t[2, 3] * inverse_depth)
                u = (t[0, 0] * x + t[0, 1] * y + t[0, 2] + t[0, 3] * inverse_depth) * w + 0.5
                v = (t[1, 0] * x + t[1, 1] * y + t[1, 2] + t[1, 3] * inverse_depth) * w + 0.5
                if w > 0 and 0 <= u < width and 0 <= v < height:
                    observed = inverse_depths[sources[n], int(v), int(u)]
                    if observed > 0:
                        consistent_count += abs(observed - inverse_depth * w) < tolerance
                        violation_count += observed < inverse_depth * w - 3 * tolerance
            is_consistent[y, x] = consistent_count >= max(MIN_CONSISTENT_VIEWS, violation_count + 1)
    return is_consistent
