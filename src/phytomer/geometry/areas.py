"""Projected area by scanline rasterization."""

import numpy as np

from phytomer.geometry.jit import compile_kernel

# Pixels along the longer side of the raster; the area error is then about 0.2%.
RASTER_SIZE = 700


def compute_projected_area(grids: list[np.ndarray]) -> float:
    """Compute the area of the union of `grids` projected onto the xy plane.

    Each grid is a (rows, columns, 3) array of surface vertices. The area is in their units squared.
    """
    triangles = np.concatenate(
        [
            np.stack([grid[:-1, :-1, :2], corner[..., :2], grid[1:, 1:, :2]], axis=2).reshape(
                -1, 3, 2
            )
            for grid in grids
            for corner in (grid[1:, :-1], grid[:-1, 1:])
        ]
    )
    triangles -= triangles.min(axis=(0, 1))
    pixel_size = triangles.max() / RASTER_SIZE or 1.0
    return float(np.count_nonzero(_rasterize_triangles(triangles / pixel_size)) * pixel_size**2)


@compile_kernel
def _rasterize_triangles(triangles: np.ndarray) -> np.ndarray:
    """Return the mask of pixels covered by `triangles` (T, 3, 2), in pixel coordinates."""
    mask = np.zeros((RASTER_SIZE + 2, RASTER_SIZE + 2), np.bool_)
    for t in triangles:
        low, high = min(t[0, 1], t[1, 1], t[2, 1]), max(t[0, 1], t[1, 1], t[2, 1])
        for row in range(int(low) + 1, int(high) + 1):
            left, right = RASTER_SIZE + 1.0, 0.0
            for a in range(3):
                b = (a + 1) % 3
                if (t[a, 1] < row) != (t[b, 1] < row):
                    x = t[a, 0] + (row - t[a, 1]) / (t[b, 1] - t[a, 1]) * (t[b, 0] - t[a, 0])
                    left, right = min(left, x), max(right, x)
            for column in range(int(left) + 1, int(right) + 1):
                mask[row, column] = True
    return mask
