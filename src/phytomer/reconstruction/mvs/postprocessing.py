"""The final surface: isosurfaces for thin organs, and smoothed stereo points elsewhere."""

from typing import NamedTuple, Self

import numpy as np

from phytomer.geometry.local_pca import compute_local_pca
from phytomer.geometry.neighbors import KDTree
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.reconstruction.masking.masked_views import SupportSamples
from phytomer.reconstruction.masking.visual_hull import VisualHull
from phytomer.reconstruction.mvs.components import compute_bounds, label_components
from phytomer.reconstruction.mvs.concavities import KeyDepths, find_concavities
from phytomer.reconstruction.mvs.fusion import POINT_SPACING, FusedPoints, merge_points
from phytomer.reconstruction.mvs.leaf_edges import extend_outlines
from phytomer.reconstruction.mvs.tube_surface import (
    TubeSurface,
    extract_tube_surface,
    is_outside_tubes,
)

# A fused point needs `MIN_PIXELS`, and this fraction of the largest weight among its neighbours:
# near-surface noise has less weight than the surface.
MIN_PIXELS, MIN_RELATIVE_WEIGHT, NEIGHBOR_COUNT = 2, 0.25, 24
# A fused point confirms a tube if its distance from the axis is within this fraction of the radius
# plus this margin in voxels.
AXIS_RADIUS_FRACTION, AXIS_MARGIN = 0.6, 2.5
# The tube surface supersedes fused points within these distances, in voxels.
NORMAL_MARGIN, TANGENT_MARGIN = 3.0, 1.2
# A tube point needs a fused point within its radius or `SUPPORT_DISTANCE` voxels; otherwise it is a
# phantom volume. Within `NOISE_DISTANCE` of a tube, fused points outside its surface are noise.
SUPPORT_DISTANCE, NOISE_DISTANCE = 4.0, 12.0
# That is so only below this fraction of the weight on the tube's axis. A stem that continues beyond
# the end of its tube has as much.
MAX_NOISE_WEIGHT = 0.5
MIN_TUBE_LENGTH = 12  # In voxels. A shorter piece is noise in the densities.
MIN_POINTS = 500  # A cloud with fewer points holds no plant.
type SupportSurface = tuple[np.ndarray, np.ndarray, np.ndarray]  # Points, colours and normals.


class DenseCloud(NamedTuple):
    """Oriented, coloured points in the scene frame, (N, 3) each: the MVS stage's output."""

    points: np.ndarray
    colors: np.ndarray
    normals: np.ndarray
    is_support: np.ndarray
    """(N,) mask of the points on a pot, the soil or the ground."""
    is_tube: np.ndarray
    """(N,) mask of the points on a thin organ that the silhouettes confirm."""
    spacing: np.ndarray
    """The hull's voxel size in scene units, as a 0-dimensional array."""

    def select_rows(self, selected: np.ndarray) -> Self:
        """Return the points at the indices or mask `selected`."""
        points, colors, normals, is_support, is_tube = (values[selected] for values in self[:-1])
        return type(self)(points, colors, normals, is_support, is_tube, self.spacing)

    def append_points(
        self, points: np.ndarray, colors: np.ndarray, normals: np.ndarray, *, is_support: bool
    ) -> Self:
        """Return the cloud with more `points` (M, 3), on the support or else on a tube."""
        flags = np.full(len(points), is_support)
        added = points, colors.astype(np.uint8), normals, flags, ~flags
        points, colors, normals, flags, is_tube = map(
            np.concatenate, zip(self[:-1], added, strict=True)
        )
        return type(self)(points, colors, normals, flags, is_tube, self.spacing)


def build_surface(
    hull: VisualHull,
    densities: np.ndarray,
    fused: FusedPoints,
    key_depths: KeyDepths,
    support: SupportSurface,
) -> DenseCloud:
    """Combine the tubes that `fused` confirms, the other `fused` points and `support`.

    The tubes are those of `densities`, which has the layout of `hull.scores`, without the parts
    through which `key_depths` see.
    """
    surface, tree = extract_tube_surface(hull, densities), KDTree(fused.points)
    axis_neighbors = tree.query(1, surface.axis)
    is_confirmed = (
        axis_neighbors.distance[:, 0] < AXIS_RADIUS_FRACTION * surface.radii + AXIS_MARGIN
    )
    surface = surface.select_rows(is_confirmed)
    is_supported = tree.query(1, surface.points).distance[:, 0] < np.maximum(
        SUPPORT_DISTANCE, surface.radii
    )
    surface, color_rows = surface.select_rows(is_supported), axis_neighbors.index[is_confirmed, 0]
    is_long = _find_long_tubes(surface.points)
    surface, surface_colors = (
        surface.select_rows(is_long),
        fused.colors[color_rows[is_supported][is_long]],
    )

    fused = _remove_surface_noise(fused)
    if len(surface.points):
        fused = fused.select_rows(~_is_superseded(fused, surface, hull.grid, densities))
    is_solid = ~find_concavities(surface, key_depths)
    surface, surface_colors = surface.select_rows(is_solid), surface_colors[is_solid]
    points, normals = _smooth_points(fused)
    rows = np.arange(len(points))
    if len(points):
        outline_points, sources = extend_outlines(points, hull)
        points, rows = np.concatenate([points, outline_points]), np.append(rows, sources)
    points = hull.origin + hull.voxel_size * np.concatenate([surface.points, points])
    support_points, support_colors, support_normals = support
    return DenseCloud(
        np.concatenate([points, support_points]),
        np.concatenate([surface_colors, fused.colors[rows], support_colors])
        .round()
        .astype(np.uint8),
        np.concatenate([surface.normals, normals[rows], support_normals]),
        np.repeat([False, True], [len(points), len(support_points)]),
        np.arange(len(points) + len(support_points)) < len(surface.points),
        np.array(hull.voxel_size),
    )


def _find_long_tubes(points: np.ndarray) -> np.ndarray:
    """Return the mask of the `points` (N, 3) in components of at least `MIN_TUBE_LENGTH`."""
    if len(points) < 2:
        return np.zeros(len(points), np.bool_)
    component = label_components(points, POINT_SPACING)
    low, high = compute_bounds(points, component)
    return (compute_norms(high - low) >= MIN_TUBE_LENGTH)[component]


def build_support_surface(samples: SupportSamples) -> SupportSurface:
    """Merge and denoise the `samples` of the pot and the soil."""
    if len(samples.points) >= MIN_POINTS:
        weights = np.ones(len(samples.points))
        fused = merge_points(
            [FusedPoints(samples.points / samples.pixel_size, *samples[1:3], weights)]
        )
        fused = fused.select_rows(fused.weights >= MIN_PIXELS)
        if len(fused.points) > NEIGHBOR_COUNT:
            fused = _remove_surface_noise(fused)
            points, normals = _smooth_points(fused)
            return points * samples.pixel_size, fused.colors, normals
    return np.empty((0, 3)), np.empty((0, 3)), np.empty((0, 3))


def _is_superseded(
    fused: FusedPoints, surface: TubeSurface, grid: np.ndarray, densities: np.ndarray
) -> np.ndarray:
    """Return the mask of the `fused` points that the tube `surface` covers, or are its noise."""
    points = fused.points
    neighbors = KDTree(surface.points).query(1, points)
    nearest = surface.select_rows(neighbors.index[:, 0])
    normal_offset = ((points - nearest.points) * nearest.normals).sum(axis=1)
    tangent_offset = np.sqrt(np.maximum(neighbors.distance[:, 0] ** 2 - normal_offset**2, 0))
    tolerance = TANGENT_MARGIN + np.abs(normal_offset) / 2  # The normals are not exact.
    is_covered = (
        (-nearest.radii - 1 < normal_offset)
        & (normal_offset < NORMAL_MARGIN)
        & (tangent_offset < tolerance)
    )
    axis_weights = fused.weights[KDTree(points).query(4, nearest.axis).index].max(axis=1)
    is_noise = (neighbors.distance[:, 0] < NOISE_DISTANCE) & (
        fused.weights < MAX_NOISE_WEIGHT * axis_weights
    )
    return is_covered | is_noise & is_outside_tubes(points, grid, densities)


def _remove_surface_noise(fused: FusedPoints) -> FusedPoints:
    max_weights = np.concatenate(
        [
            fused.weights[chunk.index].max(axis=1)
            for chunk in KDTree(fused.points).iterate_neighbors(NEIGHBOR_COUNT)
        ]
    )
    return fused.select_rows(fused.weights >= MIN_RELATIVE_WEIGHT * max_weights)


def _smooth_points(fused: FusedPoints) -> tuple[np.ndarray, np.ndarray]:
    """Project points toward their local PCA planes, weighted by planarity; also return normals."""
    if not len(fused.points):
        return fused.points, fused.view_directions
    pca_chunks = [
        compute_local_pca(fused.points, chunk.index)
        for chunk in KDTree(fused.points).iterate_neighbors(NEIGHBOR_COUNT)
    ]
    center, _, eigenvalues, normal = map(np.concatenate, zip(*pca_chunks, strict=True))
    normal = normalize_vectors(
        np.where(normal.any(axis=1, keepdims=True), normal, fused.view_directions)
    )
    normal *= np.where((normal * fused.view_directions).sum(axis=1, keepdims=True) < 0, -1, 1)
    planarity = np.clip(2 - 3 * eigenvalues[:, 2] / (eigenvalues[:, 1] + 1e-9), 0, 1)
    offsets = ((fused.points - center) * normal).sum(axis=1)
    return fused.points - (planarity * offsets)[:, None] * normal, normal
