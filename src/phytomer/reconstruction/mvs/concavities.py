"""Detection of the parts of a tube's surface that span a concavity, in voxel coordinates.

Silhouettes cannot show a concavity, so a rolled leaf has the isosurface of a closed tube. Stereo
sees through its open side, to the inside of the blade.
"""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.neighbors import KDTree
from phytomer.reconstruction.mvs.fusion import compute_depth_residual
from phytomer.reconstruction.mvs.plane_sweep import WINDOW_RADIUS
from phytomer.reconstruction.mvs.tube_surface import MAX_THICKNESS, TubeSurface

# The matching window puts a convex surface up to its radius too deep. So stereo resolves neither a
# shallower concavity nor the inside of a thinner tube.
MIN_CONCAVITY_DEPTH = float(WINDOW_RADIUS)
# A concavity is this many times as deep as the opposite side. A solid tube without texture is
# matched on its axis, which is equally deep from both sides.
MIN_DEPTH_RATIO = 1.3
MIN_FACING_COSINE = 0.7  # Only views within 45 degrees of a point's normal look into a concavity.
NEIGHBOR_COUNT = 48  # Depths are averaged over this many surface points.


class KeyDepths(NamedTuple):
    """The quantized depths of the K key views, as `compute_depth_map` writes them."""

    projections: np.ndarray
    """(K, 3, 4) matrices from voxel coordinates to homogeneous pixel coordinates."""
    codes: np.ndarray
    """(K, H, W) uint16."""


def find_concavities(surface: TubeSurface, key_depths: KeyDepths) -> np.ndarray:
    """Return the mask of the points of `surface` through which `key_depths` see."""
    is_concave = np.zeros(len(surface.points), np.bool_)
    rows = np.flatnonzero(surface.radii > MIN_CONCAVITY_DEPTH)
    if len(rows) <= NEIGHBOR_COUNT:
        return is_concave
    points, normals, radii = surface.select_rows(rows)
    projections = key_depths.projections
    centers = -np.linalg.solve(projections[..., :3], projections[..., 3:])[..., 0]
    neighbors = KDTree(points).query(NEIGHBOR_COUNT).index

    def average_depths(side_points: np.ndarray, side_normals: np.ndarray) -> np.ndarray:
        sums, counts = _sum_depths(side_points, side_normals, centers, *key_depths)
        return sums[neighbors].sum(axis=1) / np.maximum(counts[neighbors].sum(axis=1), 1)

    depths = average_depths(points, normals)
    opposite_depths = average_depths(points - 2 * radii[:, None] * normals, -normals)
    is_concave[rows] = depths > np.maximum(MIN_CONCAVITY_DEPTH, MIN_DEPTH_RATIO * opposite_depths)
    return is_concave


@compile_kernel
def _sum_depths(
    points: np.ndarray,
    normals: np.ndarray,
    centers: np.ndarray,
    projections: np.ndarray,
    codes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) sum of the observed depths under `points`, along `normals`, and their count.

    A view counts if its camera, in `centers` (K, 3), faces the point and nothing occludes it.
    """
    sums, counts = np.zeros(len(points), np.float32), np.zeros(len(points), np.int32)
    for view in range(len(projections)):
        for i in range(len(points)):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            dx, dy, dz = centers[view, 0] - x, centers[view, 1] - y, centers[view, 2] - z
            cosine = (dx * normals[i, 0] + dy * normals[i, 1] + dz * normals[i, 2]) / np.sqrt(
                dx * dx + dy * dy + dz * dz
            )
            if cosine > MIN_FACING_COSINE:
                residual = compute_depth_residual(projections, codes, view, x, y, z)
                if -MIN_CONCAVITY_DEPTH < residual < MAX_THICKNESS:
                    sums[i] += cosine * residual
                    counts[i] += 1
    return sums, counts
