"""Depth map fusion: a geometric consistency filter, then voxel averaging."""

from typing import NamedTuple, Self

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.sampling import voxelize
from phytomer.reconstruction.masking.visual_hull import VisualHull
from phytomer.reconstruction.mvs.plane_sweep import CODES_PER_PLANE, PLANE_SPACING
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

# A depth is checked in the views nearest to these angles on either side, in degrees.
CHECK_ANGLES = (5, 10, 15, 22, 30)
# This many of them must agree within `DEPTH_TOLERANCE` voxels.
MIN_CONSISTENT_VIEWS, DEPTH_TOLERANCE = 3, 2.5
POINT_SPACING = 1.5  # The spacing of the fused points, in voxels.


class FusedPoints(NamedTuple):
    """N points in the hull's voxel coordinates."""

    points: np.ndarray
    colors: np.ndarray
    view_directions: np.ndarray
    """(N, 3) mean direction to the cameras that observed each point."""
    weights: np.ndarray
    """(N,) number of pixels averaged into each point."""

    def select_rows(self, selected: np.ndarray) -> Self:
        """Return the points at the indices or mask `selected`."""
        return type(self)(*(values[selected] for values in self))


def back_project_depths(
    views: UndistortedViews, view: int, hull: VisualHull, depths: np.ndarray, stride: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the camera centre, ray directions (N, 3) and depths (N,) of `view`, in voxels.

    The rays pass through every `stride`-th row and column that has a depth in `depths` (V, H, W).
    """
    projection = hull.convert_projections(views.projections)[view]
    inverse_projection = np.linalg.inv(projection[:, :3])
    rows, columns = stride * np.array(np.nonzero(depths[view, ::stride, ::stride] > 0))
    return (
        -inverse_projection @ projection[:, 3],
        np.column_stack([columns, rows, np.ones(len(rows))]) @ inverse_projection.T,
        depths[view, rows, columns] * (PLANE_SPACING / CODES_PER_PLANE),
    )


def filter_depth_map(
    views: UndistortedViews, view: int, hull: VisualHull, depths: np.ndarray, rgb: np.ndarray
) -> FusedPoints:
    """Back-project the depths of `view` that are consistent with the other `depths` (V, H, W).

    `rgb` (N, 3) holds the colours of the pixels that have a depth, in row-major order.
    """
    projections = hull.convert_projections(views.projections)
    source_views = views.select_neighbors(view, CHECK_ANGLES).ravel()
    camera_center, directions, reference_depths = back_project_depths(views, view, hull, depths)
    mean_depths = _average_consistent_depths(
        reference_depths, directions, camera_center, source_views, projections, depths
    )
    is_consistent = mean_depths > 0
    points = camera_center + mean_depths[is_consistent, None] * directions[is_consistent]
    return merge_points(
        [FusedPoints(points, rgb[is_consistent], -directions[is_consistent], np.ones(len(points)))]
    )


def merge_points(parts: list[FusedPoints]) -> FusedPoints:
    """Return the weighted mean of `parts` in each voxel of `POINT_SPACING`."""
    *values, weights = map(np.concatenate, zip(*parts, strict=True))
    voxel_index = voxelize(values[0].astype(np.float64), POINT_SPACING).voxel_index.astype(np.intp)
    totals = np.bincount(voxel_index, weights)
    points, colors, view_directions = (
        np.column_stack([np.bincount(voxel_index, weights * column) / totals for column in value.T])
        for value in values
    )
    return FusedPoints(
        *(value.astype(np.float32) for value in (points, colors, view_directions, totals))
    )


@compile_kernel
def compute_depth_residual(
    projections: np.ndarray, depths: np.ndarray, view: int, x: float, y: float, z: float
) -> float:
    """Return how far behind (x, y, z) the surface in `depths[view]` lies, in voxels.

    Where `view` has no depth, the surface is taken to be at its camera.
    """
    p = projections[view]
    depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
    u = (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth + 0.5
    v = (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth + 0.5
    if 0 <= u < depths.shape[2] and 0 <= v < depths.shape[1]:
        return float(depths[view, int(v), int(u)] * (PLANE_SPACING / CODES_PER_PLANE) - depth)
    return float(-depth)


@compile_kernel
def _average_consistent_depths(
    reference_depths: np.ndarray,
    directions: np.ndarray,
    camera_center: np.ndarray,
    source_views: np.ndarray,
    projections: np.ndarray,
    depths: np.ndarray,
) -> np.ndarray:
    """Return each depth's mean over consistent views; 0 if too few, or free space is violated."""
    mean_depths = np.zeros(len(reference_depths))
    for i in range(len(reference_depths)):
        x, y = (
            camera_center[0] + reference_depths[i] * directions[i, 0],
            camera_center[1] + reference_depths[i] * directions[i, 1],
        )
        z = camera_center[2] + reference_depths[i] * directions[i, 2]
        residual_sum, consistent_count, violation_count = 0.0, 0, 0
        for source_view in source_views:
            residual = compute_depth_residual(projections, depths, source_view, x, y, z)
            if abs(residual) < DEPTH_TOLERANCE:
                residual_sum, consistent_count = residual_sum + residual, consistent_count + 1
            violation_count += residual > 2 * DEPTH_TOLERANCE
        if consistent_count >= MIN_CONSISTENT_VIEWS and consistent_count > violation_count:
            mean_depths[i] = reference_depths[i] + residual_sum / (consistent_count + 1)
    return mean_depths
