"""Triangle meshes to point clouds: vertex welding and area-uniform surface sampling."""

from collections.abc import Collection

import numpy as np

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.sampling import find_unique_points
from phytomer.io.columns import Columns, build_cloud, find_axis_names, select_rows

# A sampled mesh has at least as many points as a typical scan of one plant.
MIN_MESH_POINTS = 20_000
# Vertices crowd along leaf margins and in curved regions, which biases leaf width. Uniform samples
# outnumber them by this factor, up to a count that is six times the working resolution.
SAMPLES_PER_VERTEX, MAX_SAMPLES = 10, 120_000
# The vertices alone represent a surface whose area exceeds this many squared edge lengths.
DENSE_AREA_RATIO = 50_000
# The additive recurrence of the R2 low-discrepancy sequence on the unit square.
R2_INCREMENTS = np.array([0.7548776662466927, 0.5698402909980532])


def triangulate_polygons(indices: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Fan-triangulate polygons, given their concatenated vertex `indices`, into a (T, 3) array."""
    if (lengths == 3).all():
        return indices.reshape(-1, 3)
    fan_sizes = np.maximum(lengths - 2, 0)
    apexes = np.repeat(lengths.cumsum() - lengths, fan_sizes)
    seconds = apexes + np.arange(len(apexes)) - np.repeat(fan_sizes.cumsum() - fan_sizes, fan_sizes)
    return indices[np.stack([apexes, seconds + 1, seconds + 2], axis=1)]


def check_vertex_indices(indices: np.ndarray, vertex_count: int) -> None:
    """Raise `ReadError` unless all `indices` are in `range(vertex_count)`."""
    if indices.size and not 0 <= indices.min() <= indices.max() < vertex_count:
        raise ReadError(f"a face uses a vertex that is not among its {vertex_count:,}")


def build_mesh_cloud(
    columns: Columns,
    triangles: np.ndarray,
    interpolated_names: Collection[str] = (),
    always_weld: bool = False,
) -> Cloud:
    """Return the welded vertices of a mesh, followed by area-uniform samples of its surface.

    `columns` holds the vertex attributes, and (T, 3) `triangles` indexes them. A sample copies its
    nearest corner's attributes, except `interpolated_names`. A dense mesh gets no samples, and is
    welded only if `always_weld` is set.
    """
    axes = find_axis_names(columns)
    vertex_count = len(columns[axes[0]])
    check_vertex_indices(triangles, vertex_count)
    # If most vertices are in no face, the file is a point cloud with annotations such as cameras.
    if not len(triangles) or vertex_count > 2 * triangles.size:
        return build_cloud(columns)
    triangles = triangles.view(np.uint32) if triangles.dtype == np.int32 else triangles
    triangles = np.require(triangles, np.uint32, ["C", "A", "W"])  # One kernel signature.
    vertices = np.stack([columns[name] for name in axes], axis=1, dtype=np.float64)
    areas, weighted_edge_sum = _measure_triangles(vertices, triangles)
    total_area = areas.sum()
    is_dense = total_area**2 >= DENSE_AREA_RATIO * weighted_edge_sum
    if is_dense and not always_weld:
        return build_cloud(columns, vertices)
    welded = np.flatnonzero(find_unique_points(vertices))
    if is_dense:
        return build_cloud(select_rows(columns, welded))

    sample_count = min(SAMPLES_PER_VERTEX * len(welded), MAX_SAMPLES)
    ranks = np.arange(max(sample_count, MIN_MESH_POINTS - len(welded))) + 0.5
    sampled = triangles.take(np.searchsorted(areas.cumsum(), ranks / len(ranks) * total_area), 0)
    weights, nearest = _interpolate_samples(vertices, sampled, ranks)
    result, source_rows = {}, np.append(welded, nearest)
    for name, values in columns.items():
        if name in (*axes, *interpolated_names):
            doubles = np.array(values, np.float64)
            result[name] = np.append(
                doubles[welded], _interpolate_values(doubles, sampled, weights)
            )
        else:
            result[name] = values.take(source_rows)
    return build_cloud(result)


@compile_kernel
def _measure_triangles(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the triangles' areas (0 if not finite) and the sum of area x longest edge squared."""
    areas, weighted_edge_sum = np.zeros(len(triangles)), 0.0
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        ab_squared = ac_squared = dot_product = 0.0
        for axis in range(3):
            ab, ac = vertices[b, axis] - vertices[a, axis], vertices[c, axis] - vertices[a, axis]
            ab_squared += ab * ab
            ac_squared += ac * ac
            dot_product += ab * ac
        area = np.sqrt(ab_squared * ac_squared - dot_product * dot_product) / 2
        if 0 < area < np.inf:  # Fast-math reassociation would optimise `np.isfinite` away.
            bc_squared = ab_squared + ac_squared - 2 * dot_product
            areas[index] = area
            weighted_edge_sum += area * max(ab_squared, ac_squared, bc_squared)
    return areas, weighted_edge_sum


@compile_kernel
def _interpolate_samples(
    vertices: np.ndarray, triangles: np.ndarray, ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Place a sample in each of N `triangles`, at the terms `ranks` of the R2 sequence.

    Returns the (2, N) barycentric weights of corners 1 and 2, and each sample's nearest vertex.
    """
    weights, nearest = np.empty((2, len(ranks))), np.zeros(len(ranks), np.intp)
    for index in range(len(ranks)):
        u, v = ranks[index] * R2_INCREMENTS[0], ranks[index] * R2_INCREMENTS[1]
        u, v = u - np.floor(u), v - np.floor(v)
        if u + v > 1:
            u, v = 1 - u, 1 - v
        weights[0, index], weights[1, index] = u, v
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        min_distance = np.inf
        for corner in (a, b, c):
            distance = 0.0
            for axis in range(3):
                origin = vertices[a, axis]
                offset = u * (vertices[b, axis] - origin) + v * (vertices[c, axis] - origin)
                distance += (origin + offset - vertices[corner, axis]) ** 2
            if distance < min_distance:
                min_distance, nearest[index] = distance, corner
    return weights, nearest


@compile_kernel
def _interpolate_values(
    values: np.ndarray, triangles: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Interpolate per-vertex `values` in N `triangles`, with (2, N) barycentric `weights`."""
    interpolated = np.empty(len(triangles))
    for index in range(len(triangles)):
        origin = values[triangles[index, 0]]
        first, second = values[triangles[index, 1]] - origin, values[triangles[index, 2]] - origin
        interpolated[index] = origin + (weights[0, index] * first + weights[1, index] * second)
    return interpolated
