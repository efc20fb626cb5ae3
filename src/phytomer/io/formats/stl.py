"""STL meshes, binary and ASCII. Each triangle repeats its vertices, so they are always welded."""

import re
from pathlib import Path

import numpy as np

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.columns import AXES, check_point_count, check_truncation
from phytomer.io.meshes import build_mesh_cloud

HEADER_BYTES = 84
TRIANGLE_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_cloud(path: Path) -> Cloud:
    """Read the triangles and sample their surface."""
    data = path.read_bytes()
    # A binary header may start with `solid` too, but the triangle count or data then has a NUL.
    head = data[:1000]
    is_ascii = re.match(rb"(?i)(\xef\xbb\xbf)?\s*solid", head) and b"\0" not in head
    corners = _parse_ascii(data) if is_ascii else _parse_binary(data)
    columns = dict(zip(AXES, corners, strict=True))
    triangles = np.arange(len(corners[0]), dtype=np.uint32).reshape(-1, 3)
    return build_mesh_cloud(columns, triangles, always_weld=True)


def _parse_binary(data: bytes) -> list[np.ndarray]:
    """Return the x, y and z columns of all triangle corners."""
    if len(data) < HEADER_BYTES:
        raise ReadError("it is not an STL file, or is truncated inside its header")
    triangle_count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    stored_count = (len(data) - HEADER_BYTES) // TRIANGLE_RECORD.itemsize
    check_point_count(3 * triangle_count)
    check_truncation(3 * stored_count, 3 * triangle_count)
    records = np.frombuffer(data, TRIANGLE_RECORD, triangle_count, HEADER_BYTES)
    return [*records["corners"].reshape(-1, 3).T]


def _parse_ascii(data: bytes) -> list[np.ndarray]:
    """Return the x, y and z columns of all `vertex` statements."""
    from phytomer.io.numeric_text import Dialect, parse_table

    data = data.lower()
    rows = re.findall(rb"vertex[ \t]+([-+.,\dn][^\r\n]*)", data)
    if b"endsolid" not in data[data.rfind(b"endloop") + 1 :]:
        raise ReadError("the file is truncated: it does not end with endsolid")
    if len(rows) != 3 * data.count(b"endloop"):
        raise ReadError("the file is damaged: a facet does not have 3 vertices")
    try:
        return parse_table(b"\n".join(rows), Dialect(" ", True), 3, 1)
    except ReadError as error:
        raise ReadError(f"vertex {error}") from error
