"""Detection of posts and stakes: straight tubes with a bare top. Lengths are in crop heights."""

import numpy as np

from phytomer.geometry.jit import map_in_threads
from phytomer.geometry.transforms import compute_norms
from phytomer.geometry.tubes import trace_straight_tube

# A post's top is the highest point within this horizontal distance, which also bounds its width.
SEARCH_RADIUS = 0.15
# A post is at least this tall, and its axis is first fitted to a top segment of this length.
MIN_POST_HEIGHT, TOP_LENGTH, LAYER_THICKNESS = 0.5, 0.1, 0.025
# Of the layers from the ground to the top, at least this fraction contain the tube, and at most
# this fraction have nodes right beside it. Leaves adjoin a stem in most layers.
MIN_OCCUPIED_FRACTION, MAX_CONTACT_FRACTION = 0.85, 0.4
# The horizontal drift of the axis per unit height.
MAX_SLOPE = 0.2


def find_post_nodes(nodes: np.ndarray, heights: np.ndarray, spacing: float) -> np.ndarray:
    """Return the mask (N,) of the `nodes` (N, 3) on posts.

    z runs along the stems, `heights` (N,) are above the ground, and `spacing` is the voxel size.
    """
    from scipy.ndimage import maximum_filter

    cells = ((nodes[:, :2] - nodes[:, :2].min(axis=0)) / SEARCH_RADIUS).astype(np.int64) + 1
    shape = tuple(cells.max(axis=0) + 2)
    cell_index = np.ravel_multi_index(tuple(cells.T), shape)
    max_heights = np.zeros(np.prod(shape), heights.dtype)
    np.maximum.at(max_heights, cell_index, heights)
    is_peak = (max_heights == maximum_filter(max_heights.reshape(shape), 3).ravel())[cell_index]
    tops = np.flatnonzero(
        is_peak & (heights == max_heights[cell_index]) & (heights > MIN_POST_HEIGHT)
    )
    order = np.argsort(cell_index.astype(np.min_scalar_type(len(max_heights))), kind="stable")
    sorted_cells, is_post = cell_index[order], np.zeros(len(nodes), np.bool_)

    def find_nodes_under(top: int) -> np.ndarray:
        first_cells = cell_index[top] - 1 + shape[1] * np.arange(-1, 2)
        bounds = sorted_cells.searchsorted([first_cells, first_cells + 3]).T
        nearby = np.concatenate([order[start:stop] for start, stop in bounds])
        offsets = nodes.take(nearby, axis=0)[:, :2] - nodes[top, :2]
        return nearby[_fit_post(offsets, heights[top] - heights[nearby], heights[top], spacing)]

    for post_nodes in map_in_threads(find_nodes_under, tops.tolist()):
        is_post[post_nodes] = True
    return is_post


def _fit_post(offsets: np.ndarray, depths: np.ndarray, height: float, spacing: float) -> np.ndarray:
    """Return the mask (M,) of the post under a top at `height`; all false if there is none.

    The nodes are at horizontal `offsets` (M, 2) from the top, and at `depths` (M,) below it.
    """
    is_seed = depths < TOP_LENGTH
    is_seed[is_seed] = compute_norms(offsets.compress(is_seed, axis=0)) < SEARCH_RADIUS
    no_post = np.zeros(len(depths), np.bool_)
    if np.count_nonzero(is_seed) < TOP_LENGTH / spacing:
        return no_post
    if (tube := trace_straight_tube(offsets, depths, is_seed, spacing)) is None:
        return no_post
    line, radius, distances = tube
    if np.hypot(*line[0]) > MAX_SLOPE:
        return no_post
    is_inlier, layers = distances < radius, depths // LAYER_THICKNESS
    occupied_fraction, contact_fraction = (
        len(np.unique(layers[mask])) * LAYER_THICKNESS / height
        for mask in (is_inlier, ~is_inlier & (distances < radius + 2 * spacing))
    )
    is_post = (
        occupied_fraction >= MIN_OCCUPIED_FRACTION and contact_fraction <= MAX_CONTACT_FRACTION
    )
    return is_inlier if is_post else no_post
