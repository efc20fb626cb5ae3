"""Software rendering for a pinhole camera: z-buffered triangles and a ray-cast room."""

from typing import NamedTuple

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.geometry.transforms import normalize_vectors

NEAR_PLANE = 1.0  # In cm. Triangles that come closer to the camera are culled.
TEXTURE_SIZE = 64  # The period of the 3D noise texture, in cells; a power of two.


class Mesh(NamedTuple):
    """`triangles` (T, 3) of vertex indices, and each vertex's attributes.

    `points`, `normals` and RGB `colors` are (V, 3); `texture_strength` (V,) scales the noise
    texture.
    """

    triangles: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    colors: np.ndarray
    texture_strength: np.ndarray


def triangulate_grid(
    grid: np.ndarray, color: np.ndarray | tuple[float, ...], texture_strength: float
) -> Mesh:
    """Return a mesh with two triangles for each patch of `grid` (R, C, 3)."""
    row_count, column_count = grid.shape[:2]
    corner_indices = (
        np.arange(row_count - 1)[:, None] * column_count + np.arange(column_count - 1)
    ).reshape(-1, 1, 1)
    triangles = corner_indices + np.array(
        [[0, 1, column_count], [1, column_count + 1, column_count]]
    )
    normals = normalize_vectors(np.cross(*np.gradient(grid, axis=(0, 1))))
    return Mesh(
        triangles.reshape(-1, 3),
        grid.reshape(-1, 3),
        normals.reshape(-1, 3),
        np.broadcast_to(color, grid.shape).reshape(-1, 3),
        np.full(row_count * column_count, texture_strength),
    )


def merge_meshes(meshes: list[Mesh]) -> Mesh:
    """Concatenate `meshes` into one mesh."""
    vertex_offsets = np.cumsum([0] + [len(mesh.points) for mesh in meshes[:-1]])
    reindexed = [
        mesh._replace(triangles=mesh.triangles + offset)
        for mesh, offset in zip(meshes, vertex_offsets, strict=True)
    ]
    return Mesh(*map(np.concatenate, zip(*reindexed, strict=True)))


@compile_kernel
def draw_triangles(
    image: np.ndarray,
    inverse_depth: np.ndarray,
    triangles: np.ndarray,
    screen_vertices: np.ndarray,
    vertex_attributes: np.ndarray,
    texture: np.ndarray,
) -> None:
    """Rasterize `triangles` (T, 3) into `image` (H, W, 3) and the z-buffer `inverse_depth` (H, W).

    `screen_vertices` (V, 3) are column, row and 1 / depth. `vertex_attributes` (V, 7) are the
    shaded RGB colour, the coordinates in the 3D `texture`, and the texture's strength.
    """
    height, width = inverse_depth.shape
    interpolated = np.empty(7)
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        ax, ay, aw = screen_vertices[a, 0], screen_vertices[a, 1], screen_vertices[a, 2]
        bx, by, bw = screen_vertices[b, 0], screen_vertices[b, 1], screen_vertices[b, 2]
        cx, cy, cw = screen_vertices[c, 0], screen_vertices[c, 1], screen_vertices[c, 2]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0 or min(aw, bw, cw) <= 0 or max(aw, bw, cw) > 1 / NEAR_PLANE:
            continue
        left, right = max(int(min(ax, bx, cx) + 1), 0), min(int(max(ax, bx, cx)) + 1, width)
        for y in range(max(int(min(ay, by, cy) + 1), 0), min(int(max(ay, by, cy)) + 1, height)):
            for x in range(left, right):
                u = ((bx - x) * (cy - y) - (cx - x) * (by - y)) / area
                v = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) / area
                w = u * aw + v * bw + (1 - u - v) * cw
                if u < 0 or v < 0 or u + v > 1 or w <= inverse_depth[y, x]:
                    continue
                inverse_depth[y, x] = w
                u, v = u * aw / w, v * bw / w
                for k in range(7):
                    interpolated[k] = (
                        u * vertex_attributes[a, k]
                        + v * vertex_attributes[b, k]
                        + (1 - u - v) * vertex_attributes[c, k]
                    )
                gain = 1 + interpolated[6] * _sample_texture(
                    texture, interpolated[3], interpolated[4], interpolated[5]
                )
                for k in range(3):
                    image[y, x, k] = min(max(interpolated[k] * gain, 0.0), 255.0)


@compile_kernel
def _sample_texture(texture: np.ndarray, x: float, y: float, z: float) -> float:
    index_mask = TEXTURE_SIZE - 1
    return texture[int(x + 1e6) & index_mask, int(y + 1e6) & index_mask, int(z + 1e6) & index_mask]


@compile_kernel
def draw_room(
    image: np.ndarray,
    pixel_to_ray: np.ndarray,
    camera_center: np.ndarray,
    box_min: np.ndarray,
    box_max: np.ndarray,
    face_textures: np.ndarray,
) -> None:
    """Ray-cast the inside of the box from `box_min` to `box_max` into `image` (H, W, 3).

    `pixel_to_ray` (3, 3) maps (column, row, 1) to a direction from `camera_center`. `face_textures`
    (5, S, S, 3) are four walls, then the floor and ceiling; they are sampled bilinearly.
    """
    scale = (face_textures.shape[1] - 1.001) / (box_max - box_min)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            dx = pixel_to_ray[0, 0] * x + pixel_to_ray[0, 1] * y + pixel_to_ray[0, 2]
            dy = pixel_to_ray[1, 0] * x + pixel_to_ray[1, 1] * y + pixel_to_ray[1, 2]
            dz = pixel_to_ray[2, 0] * x + pixel_to_ray[2, 1] * y + pixel_to_ray[2, 2]
            tx = abs(((box_max[0] if dx > 0 else box_min[0]) - camera_center[0]) / dx)
            ty = abs(((box_max[1] if dy > 0 else box_min[1]) - camera_center[1]) / dy)
            tz = abs(((box_max[2] if dz > 0 else box_min[2]) - camera_center[2]) / dz)
            t = min(tx, ty, tz)
            px = abs(camera_center[0] + t * dx - box_min[0]) * scale[0]
            py = abs(camera_center[1] + t * dy - box_min[1]) * scale[1]
            pz = abs(camera_center[2] + t * dz - box_min[2]) * scale[2]
            if t == tz:
                face_index, u, v = 4, px, py
            elif t == tx:
                face_index, u, v = int(dx > 0), py, pz
            else:
                face_index, u, v = 2 + int(dy > 0), px, pz
            i, j = np.uint32(v), np.uint32(u)
            u_weight, v_weight = np.float32(u - j), np.float32(v - i)
            for k in range(3):
                first_row = (
                    face_textures[face_index, i, j, k] * (1 - u_weight)
                    + face_textures[face_index, i, j + 1, k] * u_weight
                )
                second_row = (
                    face_textures[face_index, i + 1, j, k] * (1 - u_weight)
                    + face_textures[face_index, i + 1, j + 1, k] * u_weight
                )
                image[y, x, k] = first_row + (second_row - first_row) * v_weight
