"""Selection of the points that project into a polygon."""

import numpy as np
from PIL import Image, ImageDraw

# The polygon is rasterized this finely across its bounding box: more than a screen has pixels.
RASTER_SIZE = 2048


def select_lasso_points(
    points: np.ndarray, origin: np.ndarray, axes: np.ndarray, polygon: np.ndarray
) -> np.ndarray:
    """Return the mask (N,) of the `points` (N, 3) inside `polygon` (V, 2), at any depth.

    A point's image coordinates are `axes` (2, 3) times its offset from `origin` (3,).
    """
    lower, extent = polygon.min(axis=0), np.ptp(polygon, axis=0)
    mask = np.zeros(len(points), np.bool_)
    if len(polygon) < 3 or not extent.all():
        return mask
    scale = (RASTER_SIZE - 1) / extent
    raster = Image.new("1", (RASTER_SIZE, RASTER_SIZE))
    ImageDraw.Draw(raster).polygon(((polygon - lower) * scale).ravel().tolist(), 1)
    columns, rows = ((axes @ (points - origin).T).T - lower).T * scale[:, None]
    in_box = (columns >= 0) & (columns < RASTER_SIZE) & (rows >= 0) & (rows < RASTER_SIZE)
    mask[in_box] = np.asarray(raster)[rows[in_box].astype(int), columns[in_box].astype(int)]
    return mask
