"""glTF 2.0 and GLB: the scene graph flattened to one mesh or point cloud in world coordinates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.columns import AXES, COLORS, Columns, check_point_count, select_rows
from phytomer.io.formats.gltf_buffers import GltfAsset
from phytomer.io.formats.gltf_colors import (
    read_texture_coordinates,
    read_vertex_colors,
    sample_texture,
)
from phytomer.io.meshes import build_mesh_cloud, check_vertex_indices

# Primitive modes. Those in between are lines, which scans use only for annotations.
POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 0, 4, 5, 6
NO_TEXTURE = -1
# The values of vertices whose primitive lacks a column that another primitive has.
DEFAULT_VALUES: dict[str, np.generic] = dict.fromkeys(COLORS, np.uint8(128))
DEFAULT_VALUES |= {"u": np.float32(0), "v": np.float32(0), "texture": np.int32(NO_TEXTURE)}


class Geometry(NamedTuple):
    """Vertex attributes, and the (T, 3) triangles that index them."""

    columns: Columns
    triangles: np.ndarray


def read_cloud(path: Path) -> Cloud:
    """Read every mesh instance of the default scene, sample its surface and look up its colours.

    The units stay unknown: the specification says metres, but unscaled scans are exported too.
    """
    asset = GltfAsset(path)
    instances = [
        (primitive, matrices)
        for mesh_index, matrices in _traverse_scene(asset)
        for primitive in asset.document["meshes"][mesh_index]["primitives"]
        if "POSITION" in primitive["attributes"] and not POINTS < _get_mode(primitive) < TRIANGLES
    ]
    if not instances:
        raise ReadError("its scene holds no mesh or points")
    accessors = asset.document["accessors"]
    check_point_count(
        sum(
            max(accessors[p["attributes"]["POSITION"]]["count"], _count_indices(asset, p) // 6)
            * len(matrices)
            for p, matrices in instances
        )
    )
    parts = []
    for primitive, matrices in instances:
        geometry = _read_primitive(asset, primitive, drop_unused=len(instances) > 1)
        parts += [_transform_geometry(geometry, matrix) for matrix in matrices]
    columns, triangles = _merge_geometries(parts)
    cloud = build_mesh_cloud(columns, triangles, ("u", "v") if "texture" in columns else ())
    if "texture" in columns:
        _apply_textures(asset, cloud)
    return cloud


def _get_mode(primitive: dict[str, Any]) -> int:
    return primitive.get("mode", TRIANGLES)


def _count_indices(asset: GltfAsset, primitive: dict[str, Any]) -> int:
    return (
        asset.document["accessors"][primitive["indices"]]["count"] if "indices" in primitive else 0
    )


def _traverse_scene(asset: GltfAsset) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each node's mesh index with the (M, 4, 4) world matrices of its instances."""
    document = asset.document
    nodes = document.get("nodes", [])
    if not nodes:
        yield from ((index, np.eye(4)[None]) for index in range(len(document.get("meshes", []))))
        return
    if scenes := document.get("scenes"):
        roots = scenes[document.get("scene", 0)].get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    stack, visited = [(index, np.eye(4)) for index in reversed(roots)], set()
    while stack:
        index, matrix = stack.pop()
        if index in visited:
            raise ReadError(f"the file is damaged: node {index} has two parents or is in a cycle")
        visited.add(index)
        node = nodes[index]
        if "matrix" in node:
            matrix = matrix @ np.reshape(node["matrix"], (4, 4), order="F")
        elif node.keys() & {"translation", "rotation", "scale"}:
            matrix = matrix @ _compose_matrices(node)[0]
        stack += [(child, matrix) for child in reversed(node.get("children", []))]
        if instancing := node.get("extensions", {}).get("EXT_mesh_gpu_instancing"):
            attributes = instancing["attributes"].items()
            transforms = {name.lower(): asset.read_accessor(i) for name, i in attributes}
            yield node["mesh"], matrix @ _compose_matrices(transforms)
        elif "mesh" in node:
            yield node["mesh"], matrix[None]


def _compose_matrices(transforms: dict[str, Any]) -> np.ndarray:
    """Return (M, 4, 4) matrices T R S from `translation`, `rotation` (x, y, z, w) and `scale`."""
    defaults = {"translation": (0, 0, 0), "rotation": (0, 0, 0, 1), "scale": (1, 1, 1)}
    translations, quaternions, scales = (
        np.array(transforms.get(name, default), np.float64, ndmin=2)
        for name, default in defaults.items()
    )
    quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
    skew = np.cross(np.eye(3), quaternions[:, None, :3])
    rotations = np.eye(3) + 2 * (quaternions[:, 3, None, None] * skew + skew @ skew)
    matrices = np.tile(np.eye(4), (max(map(len, (translations, rotations, scales))), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotations * scales[:, None], translations
    return matrices


def _read_primitive(asset: GltfAsset, primitive: dict[str, Any], drop_unused: bool) -> Geometry:
    """Read a primitive in local coordinates.

    `drop_unused` omits the vertices that it does not index: primitives may share one accessor.
    """
    positions = asset.read_accessor(primitive["attributes"]["POSITION"])
    columns = dict(zip(AXES, positions.T, strict=True))
    if (colors := read_vertex_colors(asset, primitive)) is not None:
        columns |= zip(COLORS, np.broadcast_to(colors, positions.shape).T, strict=True)
    if texture := read_texture_coordinates(asset, primitive):
        texture_index, uv = texture
        columns |= {"u": uv[:, 0], "v": uv[:, 1]}
        columns["texture"] = np.full(len(positions), texture_index, np.int32)
    if any(len(values) != len(positions) for values in columns.values()):
        raise ReadError("the file is damaged: a primitive's attributes differ in length")
    mode = _get_mode(primitive)
    if "indices" in primitive:
        indices = asset.read_accessor(primitive["indices"])[:, 0]
        if drop_unused or mode == POINTS:
            check_vertex_indices(indices, len(positions))
            is_used = np.zeros(len(positions), np.bool_)
            is_used[indices] = True
            if not is_used.all():
                columns, indices = select_rows(columns, is_used), (is_used.cumsum() - 1)[indices]
    else:
        indices = np.arange(0 if mode == POINTS else len(positions))
    if mode == POINTS or len(indices) < 3:
        return Geometry(columns, np.empty((0, 3), np.uint32))
    if mode == TRIANGLES:
        return Geometry(columns, indices[: len(indices) // 3 * 3].reshape(-1, 3))
    apexes = indices[:-2] if mode == TRIANGLE_STRIP else np.full(len(indices) - 2, indices[0])
    return Geometry(columns, np.stack([apexes, indices[1:-1], indices[2:]], axis=1))


def _transform_geometry(geometry: Geometry, matrix: np.ndarray) -> Geometry:
    if np.array_equal(matrix, np.eye(4)):
        return geometry
    positions = matrix[:3, :3] @ np.array([geometry.columns[axis] for axis in AXES], np.float64)
    positions += matrix[:3, 3:]
    return geometry._replace(columns=geometry.columns | dict(zip(AXES, positions, strict=True)))


def _merge_geometries(parts: list[Geometry]) -> Geometry:
    """Concatenate `parts`, offsetting their indices and filling in the columns that some lack."""
    if len(parts) == 1:
        return parts[0]
    counts = [len(part.columns["x"]) for part in parts]
    columns = {
        name: np.concatenate(
            [
                part.columns[name] if name in part.columns else np.full(count, DEFAULT_VALUES[name])
                for part, count in zip(parts, counts, strict=True)
            ]
        )
        for name in dict.fromkeys(name for part in parts for name in part.columns)
    }
    offsets = np.cumsum([0, *counts[:-1]]).astype(np.uint32)
    triangles = [part.triangles + offset for part, offset in zip(parts, offsets, strict=True)]
    return Geometry(columns, np.concatenate(triangles))


def _apply_textures(asset: GltfAsset, cloud: Cloud) -> None:
    """Replace the fields `texture`, `u` and `v` of `cloud` with texel colours, in place."""
    texture_indices, u, v = (cloud.fields.pop(name) for name in ("texture", "u", "v"))
    for index in range(len(asset.document["textures"])):
        mask = texture_indices == index
        rows = slice(None) if mask.all() else mask
        if mask.any() and (texels := sample_texture(asset, index, u[rows], v[rows])) is not None:
            if cloud.colors is None:
                cloud.colors = np.full(cloud.points.shape, DEFAULT_VALUES["red"])
            cloud.colors[rows] = texels
