"""Ground filtering: a RANSAC plane, a height map over it, and the ground layer's thickness."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from phytomer.errors import CloudError
from phytomer.geometry.jit import compile_kernel, run_in_parallel
from phytomer.geometry.sampling import voxelize_to_count
from phytomer.geometry.transforms import Frame, build_frame_along_axis, fit_plane
from phytomer.plots.knn_graph import build_knn_graph

# The plane is fitted to this few nodes, so that clods and noise are smaller than their spacing.
PLANE_NODE_COUNT, PLANE_HYPOTHESES, REFIT_ITERATIONS = 15_000, 150, 4
# Cosine of the maximum angle between the plane's normal and `up`, or an inlier's normal.
MIN_SLOPE_COSINE = 0.8
# The height map's cell size: a fraction of the scene height, but at least several node spacings.
CELL_HEIGHT_RATIO, CELL_SPACING_RATIO, MAX_GRID_SIZE = 0.08, 2.5, 1500
# In scene heights: the widest ground patch that leaves occlude, and the maximum height of ground
# above the local minimum.
MAX_OCCLUSION_WIDTH, MAX_GROUND_RISE = 0.8, 0.1
# The ground's thickness, in standard deviations of its points from the height map.
THICKNESS_SIGMAS = 3.5
# Minimum (density contrast with the layer above, coverage) of a ground layer: either bare soil,
# even in patches, or weedy soil under nearly the whole scene.
CONTRAST_COVERAGE_THRESHOLDS = ((10.0, 0.15), (2.0, 0.9))
# Minimum ratio of the node count above the ground layer to that below it.
MIN_ABOVE_BELOW_RATIO = 3.0


@dataclass(frozen=True)
class GroundModel:
    """The ground as `height_map`, a grid over the xy plane of `frame` from `grid_origin`."""

    frame: Frame
    grid_origin: np.ndarray
    cell_size: float
    height_map: np.ndarray
    thickness: float = -np.inf
    """Points up to this height are ground. It is -inf if the scan contains no ground."""

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        """Compute the height of `points` (N, 3) above the bilinearly interpolated `height_map`."""
        return self.locate_points(points)[0]

    def compute_cell_indices(self, points: np.ndarray) -> np.ndarray:
        """Compute the flat index in `height_map` of the cell under each of `points` (N, 3)."""
        return self.locate_points(points)[1]

    def locate_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heights (N,) of `points` (N, 3), and the flat indices (N,) of their cells."""
        heights, cells = np.empty(len(points), np.float32), np.empty(len(points), np.int32)
        grid = self.grid_origin, 1 / self.cell_size, self.height_map
        local = self.frame.to_local(points)
        run_in_parallel(_interpolate_height_map, len(points), local, *grid, heights, cells)
        return heights, cells

    def compute_coverage(self, nodes: np.ndarray) -> float:
        """Compute the fraction of the cells occupied by `nodes` (N, 3) that contain ground."""
        heights, cells = self.locate_points(nodes)
        ground_cells = cells[np.abs(heights) <= self.thickness]
        return len(np.unique(ground_cells)) / len(np.unique(cells))


@compile_kernel
def _interpolate_height_map(
    start: int,
    stop: int,
    points: np.ndarray,
    grid_origin: np.ndarray,
    inverse_size: float,
    height_map: np.ndarray,
    heights: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Fill `heights` and `cells` for rows `start` to `stop`; the grid's border is extended."""
    row_count, column_count = height_map.shape
    for i in range(start, stop):
        x = min(max((points[i, 0] - grid_origin[0]) * inverse_size - 0.5, 0.0), row_count - 1.0)
        y = min(max((points[i, 1] - grid_origin[1]) * inverse_size - 0.5, 0.0), column_count - 1.0)
        row, column = int(x), int(y)
        next_row, next_column = min(row + 1, row_count - 1), min(column + 1, column_count - 1)
        u, v = x - row, y - column
        near = (1 - v) * height_map[row, column] + v * height_map[row, next_column]
        far = (1 - v) * height_map[next_row, column] + v * height_map[next_row, next_column]
        heights[i] = points[i, 2] - (1 - u) * near - u * far
        cells[i] = int(x + 0.5) * column_count + int(y + 0.5)


def find_ground(
    nodes: np.ndarray, spacing: float, points: np.ndarray, up: np.ndarray | None
) -> GroundModel | None:
    """Fit the ground to `points` (N, 3), or return None if they contain no ground layer.

    `nodes` (M, 3) are the points downsampled to `spacing`. `up` is the unit vertical, if known.
    """
    origin, normal = _fit_dominant_plane(nodes, up)
    best, max_support = None, 0.0
    for oriented_normal in (normal, -normal):
        if up is None or oriented_normal @ up > MIN_SLOPE_COSINE:
            ground = _fit_lower_envelope(
                nodes, build_frame_along_axis(nodes, origin, oriented_normal), spacing
            )
            ground = _center_in_ground_layer(ground, points, spacing)
            if (support := _compute_support(ground, nodes, spacing)) > max_support:
                best, max_support = ground, support
    return best


def estimate_ground_from_stems(nodes: np.ndarray, spacing: float, up: np.ndarray) -> GroundModel:
    """Estimate the removed ground from the lowest of the plants' `nodes` (N, 3).

    `spacing` is the node spacing. The plane starts perpendicular to `up`, and is refitted by ridge
    regression.
    """
    frame = build_frame_along_axis(nodes, nodes.mean(axis=0), up)
    for _ in range(REFIT_ITERATIONS):
        ground = _fit_lower_envelope(nodes, frame, spacing)
        heights = ground.compute_heights(nodes)
        low_nodes = nodes[heights < MAX_GROUND_RISE * np.quantile(heights, 0.99)]
        if not len(low_nodes) or heights.max() <= 0:
            raise CloudError("the cloud is flat: found no plants in it")
        local = frame.to_local(low_nodes, np.float64)
        center = local.mean(axis=0)
        # One row does not constrain the slope across it: the ridge term keeps that slope at zero.
        horizontal, vertical = (local - center)[:, :2], local[:, 2] - center[2]
        ridge = len(low_nodes) * (MAX_GROUND_RISE * heights.max()) ** 2 * np.eye(2)
        slope = np.linalg.solve(horizontal.T @ horizontal + ridge, horizontal.T @ vertical)
        frame = build_frame_along_axis(
            nodes, frame.to_world(center), np.append(-slope, 1) @ frame.axes
        )
    return ground


def compute_ground_normal(ground: GroundModel, nodes: np.ndarray) -> np.ndarray:
    """Return the upward normal of the least-squares plane through the `nodes` in `ground`."""
    heights = ground.compute_heights(nodes)
    _, normal = fit_plane(nodes[np.abs(heights) <= ground.thickness])
    return normal * np.sign(normal @ ground.frame.axes[2])


def _fit_dominant_plane(nodes: np.ndarray, up: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin and normal of the plane with the most inliers among `nodes`.

    Each hypothesis is a node's tangent plane, within the maximum slope of `up` if that is known.
    """
    coarse = build_knn_graph(voxelize_to_count(nodes, PLANE_NODE_COUNT).centroids)
    points, spacing = coarse.points, coarse.spacing
    seeds = (
        np.arange(len(points))
        if up is None
        else np.flatnonzero(np.abs(coarse.normals @ up) > MIN_SLOPE_COSINE)
    )
    best, max_support = (points[0], coarse.normals[0]), 0
    for node in seeds[:: len(seeds) // PLANE_HYPOTHESES + 1]:
        origin, normal = points[node], coarse.normals[node]
        for _ in range(REFIT_ITERATIONS):
            near_plane = np.abs(points @ normal - origin @ normal) < spacing
            is_parallel = np.abs(coarse.normals @ normal) > MIN_SLOPE_COSINE
            inliers = points.compress(near_plane & is_parallel, axis=0)
            if len(inliers) < 3:
                break
            origin, normal = fit_plane(inliers)
            normal = normal.astype(np.float32)
        if len(inliers) > max_support:
            best, max_support = (origin, normal), len(inliers)
    return best


def _fit_lower_envelope(nodes: np.ndarray, frame: Frame, spacing: float) -> GroundModel:
    """Fit a smooth height map in `frame` under `nodes`, by minimum filtering."""
    local = frame.to_local(nodes)
    height = max(float(np.ptp(np.quantile(local[:, 2], [0.002, 0.998]))), spacing)
    grid_origin, extent = local[:, :2].min(axis=0), np.ptp(local[:, :2], axis=0)
    cell_size = max(
        CELL_HEIGHT_RATIO * height, CELL_SPACING_RATIO * spacing, extent.max() / MAX_GRID_SIZE
    )
    min_heights = np.full((extent // cell_size).astype(int) + 1, np.inf)
    ground = GroundModel(frame, grid_origin, float(cell_size), min_heights)
    np.minimum.at(
        min_heights.reshape(-1), ground.compute_cell_indices(nodes), local[:, 2].astype(np.float64)
    )
    # A cell far below its neighbourhood contains a reflection artefact, not ground.
    neighborhood_low = ndimage.rank_filter(
        min_heights, 2, size=2 * round(MAX_OCCLUSION_WIDTH * height / cell_size / 2) + 3
    )
    min_heights[
        (min_heights < neighborhood_low - MAX_GROUND_RISE * height)
        & (neighborhood_low < np.median(local[:, 2]))
    ] = np.inf
    window_min = ndimage.minimum_filter(
        min_heights, 2 * round(MAX_OCCLUSION_WIDTH * height / cell_size / 2) + 1
    )
    is_ground = np.isfinite(min_heights) & (min_heights <= window_min + MAX_GROUND_RISE * height)
    return replace(
        ground,
        height_map=_fill_and_smooth(
            np.where(is_ground, min_heights, 0), is_ground.astype(np.float64)
        ),
    )


def _center_in_ground_layer(ground: GroundModel, points: np.ndarray, spacing: float) -> GroundModel:
    """Raise `ground` from the lower envelope of `points` to their mean; estimate its thickness."""
    (heights, cells), half_width = ground.locate_points(points), ground.cell_size
    for _ in range(REFIT_ITERATIONS):
        in_band = np.abs(heights) <= half_width
        if not in_band.any():
            break
        counts, sums = (
            np.bincount(cells[in_band], weights, ground.height_map.size).reshape(
                ground.height_map.shape
            )
            for weights in (None, heights[in_band])
        )
        # Weight the cells equally, so that one containing a stem does not dominate its neighbours.
        correction = _fill_and_smooth(sums / np.maximum(counts, 1), (counts > 0).astype(np.float64))
        ground = replace(ground, height_map=ground.height_map + correction)
        heights = ground.compute_heights(points)
        layer = np.flatnonzero(np.abs(heights) <= half_width)
        weights = 1 / np.maximum(counts.ravel()[cells[layer]], 1)
        if len(layer):
            sigma = np.quantile(
                np.abs(heights[layer]), 0.68, weights=weights, method="inverted_cdf"
            )
            half_width = min(max(THICKNESS_SIGMAS * float(sigma), spacing / 4), ground.cell_size)
    return replace(ground, thickness=half_width)


def _fill_and_smooth(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Fill the cells of `values` where `valid` is 0 from the nearest valid cell, then blur."""
    nearest = ndimage.distance_transform_edt(
        valid == 0, return_distances=False, return_indices=True
    )
    return ndimage.gaussian_filter(values[tuple(nearest)], 0.8, mode="nearest")


def _compute_support(ground: GroundModel, nodes: np.ndarray, spacing: float) -> float:
    """Return the count of `nodes` per unit thickness of the layer; 0 if it is not ground."""
    thickness = max(ground.thickness, spacing / 2)
    relative_heights = ground.compute_heights(nodes) / thickness
    inliers = np.abs(relative_heights) <= 1
    contrast = inliers.sum() / max(
        np.count_nonzero((relative_heights > 1) & (relative_heights <= 3)), 1
    )
    coverage = ground.compute_coverage(nodes)
    is_layer = any(
        contrast > min_contrast and coverage > min_coverage
        for min_contrast, min_coverage in CONTRAST_COVERAGE_THRESHOLDS
    )
    is_lowest = np.count_nonzero(relative_heights > 2) >= MIN_ABOVE_BELOW_RATIO * np.count_nonzero(
        relative_heights < -2
    )
    return inliers.sum() / thickness if is_layer and is_lowest else 0
