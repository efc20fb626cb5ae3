"""Self-occlusion of a scan: from the direction of its only camera, no point hides another."""

from functools import cache

import numpy as np

from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.geometry.transforms import compute_cross_product, compute_norms, normalize_vectors
from phytomer.shoots.auto.downsampling import WorkingCloud

# Opposite views are equivalent, so these cover a hemisphere, about 8 degrees apart.
VIEW_COUNT = 300
# In point spacings: the width of a pixel, and the depth between two points that hide each other.
PIXEL_WIDTH, MIN_DEPTH_GAP = 0.5, 3.0
# Pixel coordinates wrap round at this power of two.
BUFFER_WIDTH = 256
# Added to each hidden fraction, so that the ratio of two is defined without any occlusion.
MIN_HIDDEN_FRACTION = 0.001
# The work for one point in one view, relative to a k-NN query.
RELATIVE_POINT_COST = 0.01


def compute_occlusion_ratio(cloud: WorkingCloud, is_plant: np.ndarray) -> float:
    """Return the least fraction of hidden `is_plant` points (N,) in any view, over the median.

    It is about 0.45 for a whole plant, and 0.1 for a scan from one side.
    """
    points = cloud.points[is_plant]
    spacing = np.median(compute_norms(cloud.points[cloud.neighbors.index[is_plant, 4]] - points))
    columns = np.ascontiguousarray(points.T) / np.float32(PIXEL_WIDTH * spacing + 1e-9)
    counts, view_cost = np.empty(VIEW_COUNT), RELATIVE_POINT_COST * len(points)
    run_in_parallel(
        _count_hidden_points, VIEW_COUNT, columns, _build_view_axes(), counts, row_cost=view_cost
    )
    fractions = counts / len(points) + MIN_HIDDEN_FRACTION
    return float(fractions.min() / np.median(fractions))


@cache
def _build_view_axes() -> np.ndarray:
    """Return the column, row and depth axes (V, 3, 3) of views on a Fibonacci hemisphere."""
    steps = np.arange(VIEW_COUNT) + 0.5
    heights, azimuths = steps / VIEW_COUNT, np.pi * (3 - 5**0.5) * steps
    radii = np.sqrt(1 - heights**2)
    depth = np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
    column = normalize_vectors(compute_cross_product(depth, np.array([0.0, 0, 1])))
    return np.stack([column, compute_cross_product(depth, column), depth], 1).astype(np.float32)


@compile_kernel
def _count_hidden_points(
    start: int, stop: int, columns: np.ndarray, view_axes: np.ndarray, counts: np.ndarray
) -> None:
    """Fill `counts` (V,) for the views from `start` to `stop`.

    A point of `columns` (3, N) is counted if it is far from the others in its pixel.
    """
    mask = np.int32(BUFFER_WIDTH - 1)
    pixels, depths = np.empty(columns.shape[1], np.uint16), np.empty(columns.shape[1], np.float32)
    # The least and the greatest depth in each pixel. NaN, in an empty one, fails any comparison.
    buffer = np.full((BUFFER_WIDTH * BUFFER_WIDTH, 2), np.nan, np.float32)
    max_gap = np.float32(MIN_DEPTH_GAP / PIXEL_WIDTH)
    for view in range(start, stop):
        axes, hidden_count = view_axes[view], 0
        for i in range(len(pixels)):  # Apart from the next loop, this one vectorizes.
            x, y, z = columns[0, i], columns[1, i], columns[2, i]
            column = np.int32(np.floor(axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z))
            row = np.int32(np.floor(axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z))
            pixels[i] = (row & mask) * BUFFER_WIDTH + (column & mask)
            depths[i] = axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z
        for i in range(len(pixels)):
            depth, near, far = depths[i], buffer[pixels[i], 0], buffer[pixels[i], 1]
            hidden_count += (near - depth > max_gap) | (depth - far > max_gap)
            buffer[pixels[i], 0] = near if near < depth else depth
            buffer[pixels[i], 1] = far if far > depth else depth
        for pixel in pixels:
            buffer[pixel, 0] = buffer[pixel, 1] = np.nan
        counts[view] = hidden_count
