"""Wavefront OBJ meshes and point clouds, with vertex colours."""

import codecs
import re
from pathlib import Path

import numpy as np

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.geometry.jit import compile_kernel
from phytomer.io.columns import AXES, COLORS, check_truncation
from phytomer.io.meshes import build_mesh_cloud, triangulate_polygons
from phytomer.io.numeric_text import Dialect, parse_table

NEWLINE, SPACE, MINUS, SLASH, HASH, ZERO, NINE, VERTEX_KEYWORD, FACE_KEYWORD = b"\n -/#09vf"


def read_cloud(path: Path) -> Cloud:
    """Read the `v` and `f` statements and sample the surface. Textures and normals are ignored."""
    data = b"\n" + path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n") + b"\n"
    rows = re.findall(rb"\n[ \t]*v[ \t]([^\n#]*)", data)
    if not rows:
        raise ReadError("it holds no vertices")
    if declared := re.search(rb"# Vertices: (\d+)", data[:1000]):  # MeshLab's header.
        check_truncation(len(rows), int(declared[1]))
    try:
        table = _parse_vertices(rows)
    except ReadError:
        table = _parse_vertices(_pad_missing_colors(rows))
    columns = dict(zip(AXES + COLORS if len(table) >= 6 else AXES, table, strict=False))
    if b"\\\n" in data:  # Join the continuation lines of face statements.
        data = re.sub(rb"(?<=[\d \t])\\\n+(?=[ \t]*[-\d])", b" ", data)
    indices, lengths = _parse_faces(np.frombuffer(data, np.uint8))
    return build_mesh_cloud(columns, triangulate_polygons(indices, lengths))


def _parse_vertices(rows: list[bytes]) -> list[np.ndarray]:
    """Parse `rows`, the arguments of `v` statements, into as many columns as the first has."""
    try:
        return parse_table(b"\n".join(rows), Dialect(" ", False), max(len(rows[0].split()), 3), 1)
    except ReadError as error:
        raise ReadError(f"vertex {error}") from error


def _pad_missing_colors(rows: list[bytes]) -> list[bytes]:
    """Give `rows` one width: objects in one file may have or lack a weight, colours and alpha."""
    cell_rows = [row.split() for row in rows]
    width = 6 if any(len(cells) >= 6 for cells in cell_rows) else 3
    padded = (cells[:3] + [b"0"] * 3 if len(cells) in (3, 4) else cells for cells in cell_rows)
    return [b" ".join(cells[:width]) for cells in padded]


@compile_kernel
def _parse_faces(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated 0-based vertex indices of all `f` statements, and their lengths.

    `data` is the file's bytes, and ends in a newline. A negative index is relative to the vertices
    read so far. A malformed index becomes -1.
    """
    indices, lengths = np.empty(len(data) // 2, np.int64), np.empty(len(data) // 2, np.int64)
    index_count = face_count = vertex_count = position = 0
    while position < len(data) - 1:
        keyword = data[position]
        position += 1
        if keyword <= SPACE:
            continue
        if keyword == VERTEX_KEYWORD and data[position] <= SPACE:
            vertex_count += 1
        elif keyword == FACE_KEYWORD and data[position] <= SPACE:
            first_index = index_count
            while data[position] != NEWLINE and data[position] != HASH:
                if data[position] <= SPACE:
                    position += 1
                    continue
                is_relative, value = data[position] == MINUS, 0
                position += is_relative
                while ZERO <= data[position] <= NINE and value < 2**32:
                    value = 10 * value + data[position] - ZERO
                    position += 1
                index = vertex_count - value if is_relative else value - 1
                is_valid = data[position] <= SPACE or data[position] in (SLASH, HASH)
                indices[index_count] = index if is_valid else -1
                index_count += 1
                while data[position] > SPACE and data[position] != HASH:
                    position += 1
            lengths[face_count] = index_count - first_index
            face_count += 1
        while data[position] != NEWLINE:
            position += 1
    return indices[:index_count], lengths[:face_count]
