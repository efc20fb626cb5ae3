"""A light triangle mesh for each organ."""

from typing import NamedTuple

import numpy as np

from phytomer.export.model import Axis, OrganModel, PlantModel
from phytomer.geometry.clusters import group_indices
from phytomer.geometry.curves import build_tube_grid, evaluate_curve
from phytomer.geometry.sampling import sample_farthest_points
from phytomer.geometry.transforms import (
    compute_cross_product,
    compute_norms,
    compute_principal_axes,
)

TUBE_SIDE_COUNT, MAX_AXIS_RING_COUNT = 8, 24
# A silique's radius over its maximum, at evenly spaced points from the pedicel to the beak's tip.
SILIQUE_PROFILE = np.array([0.5, 1, 1, 1, 1, 0.6, 0.1])
# Pedicels are too thin to measure; this is a typical ratio of their width to the silique's.
PEDICEL_WIDTH_RATIO = 0.25
# An organ without a fitted surface is covered by rectangles, each of about this many points.
MAX_PATCH_COUNT, MIN_PATCH_POINTS = 150, 12
# The area is nearly linear in the width, so this many rescalings converge.
AREA_ITERATIONS = 4


class OrganMesh(NamedTuple):
    """The `vertices` (V, 3) and `faces` (F, 3) of the organ `name`, whose type is `organ`."""

    name: str
    organ: str
    vertices: np.ndarray
    faces: np.ndarray


def build_organ_meshes(model: PlantModel) -> list[OrganMesh]:
    """Return a mesh for each axis of `model`, and for each organ that has enough points."""
    meshes = []
    for axis in model.axes:
        rings = evaluate_curve(
            np.column_stack([axis.curve, axis.radii]),
            np.linspace(0, 1, min(len(axis.curve), MAX_AXIS_RING_COUNT)),
        )
        grids = [_build_tube(rings[:, :3], rings[:, 3])]
        grids += _fit_patches(model.stem_remainder) if axis.parent is None else []
        grids += [
            _build_pedicel(axis, organ.centerline[0], organ.row["width"])
            for organ in model.organs
            if organ.axis_number == axis.number
            and _is_tubular(organ)
            and organ.centerline is not None
        ]
        name = "stem" if axis.parent is None else f"branch_{axis.number}"
        meshes.append(OrganMesh(name, "stem", *triangulate_grids(grids)))
    for organ in model.organs:
        if grids := _build_organ_grids(organ):
            meshes.append(OrganMesh(organ.name, organ.row["organ"], *triangulate_grids(grids)))
    return meshes


def triangulate_grids(grids: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and the non-degenerate triangles of `grids`, each (R, C, 3)."""
    vertices, faces, start = np.concatenate([grid.reshape(-1, 3) for grid in grids]), [], 0
    for grid in grids:
        index = start + np.arange(grid[..., 0].size).reshape(grid.shape[:2])
        quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], axis=-1)
        faces.append(quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
        start += index.size
    triangles = np.concatenate(faces)
    areas = _compute_triangle_areas(vertices, triangles)
    used, triangles = np.unique(triangles[areas > 1e-9 * areas.max()], return_inverse=True)
    return vertices[used], triangles.reshape(-1, 3)


def _build_organ_grids(organ: OrganModel) -> list[np.ndarray]:
    if organ.grid is not None:
        return [_scale_blade_width(organ.grid, organ.row["area"])]
    if _is_tubular(organ) and organ.centerline is not None:
        axis = evaluate_curve(organ.centerline, np.linspace(0, 1, len(SILIQUE_PROFILE)))
        return [_build_tube(axis, SILIQUE_PROFILE * organ.row["width"] / 2)]
    return _fit_patches(organ.points)


def _is_tubular(organ: OrganModel) -> bool:
    return organ.row["organ"] == "silique" and bool(organ.row["width"])


def _build_pedicel(axis: Axis, silique_base: np.ndarray, silique_width: float) -> np.ndarray:
    """Return a thin tube from the nearest point of `axis` to `silique_base` (3,)."""
    samples = evaluate_curve(axis.curve, np.linspace(0, 1, 4 * len(axis.curve)))
    origin = samples[compute_norms(samples - silique_base).argmin()]
    radii = np.full(2, PEDICEL_WIDTH_RATIO * silique_width / 2)
    return _build_tube(np.array([origin, silique_base]), radii, side_count=3)


def _scale_blade_width(grid: np.ndarray, area: float | None) -> np.ndarray:
    """Scale the blade `grid` (V, K, 3) about its midrib until it has the measured `area`.

    The measured widths are corrected for noise, folds and the thickness of a scanned shell, which
    the smoothed cross-sections of `grid` are not. The upper side faces up.
    """
    midrib = grid[:, grid.shape[1] // 2, None]
    for _ in range(AREA_ITERATIONS if area else 0):
        mesh_area = _compute_triangle_areas(*triangulate_grids([grid])).sum()
        grid = midrib + (grid - midrib) * (area or 0) / mesh_area
    normals = compute_cross_product(np.diff(midrib[:, 0], axis=0), (grid[:, -1] - grid[:, 0])[1:])
    return grid if normals[:, 2].sum() >= 0 else grid[:, ::-1]


def _build_tube(
    axis: np.ndarray, radii: np.ndarray, side_count: int = TUBE_SIDE_COUNT
) -> np.ndarray:
    """Return a tube with outward faces and the surface area of a circular one of `radii` (V,)."""
    perimeter_ratio = np.sinc(1 / side_count)
    reference = compute_principal_axes(axis)[2]
    return build_tube_grid(axis, radii / perimeter_ratio, reference, side_count=side_count)[:, ::-1]


def _fit_patches(points: np.ndarray) -> list[np.ndarray]:
    """Cover `points` (N, 3) with rectangles (2, 2, 3) that have the covariance of their points."""
    patch_count = min(len(points) // MIN_PATCH_POINTS, MAX_PATCH_COUNT)
    if not patch_count:
        return []
    patches = []
    for indices in group_indices(sample_farthest_points(points.astype(np.float32), patch_count)[1]):
        if len(indices) > 3:
            variances, axes = np.linalg.eigh(np.cov(points[indices].T))
            half_sides = (axes * np.sqrt(3 * variances.clip(0))).T[1:]
            corners = np.array([[[-1, -1], [-1, 1]], [[1, -1], [1, 1]]]) @ half_sides
            patches += [points[indices].mean(axis=0) + corners] * bool(variances[1] > 0)
    return patches


def _compute_triangle_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    first, second, third = vertices[faces.T]
    return compute_norms(compute_cross_product(second - first, third - first)) / 2
