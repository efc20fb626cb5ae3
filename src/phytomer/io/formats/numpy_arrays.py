"""NumPy `.npy` arrays and `.npz` archives. Pickled objects are never loaded."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.columns import (
    AXES,
    COLORS,
    NORMALS,
    Columns,
    build_cloud,
    check_column_count,
    check_point_count,
    infer_column_names,
)
from phytomer.io.formats.archives import check_zip_members

# The conventional keys of an `.npz`, in lower case.
POINT_KEYS = (
    "points", "xyz", "vertices", "verts", "coords", "coord", "coordinates", "positions",
    "pos", "point_cloud", "pointcloud", "pts", "pc",
)  # fmt: skip
TRIPLE_KEYS = dict.fromkeys(("colors", "colours", "color", "colour", "rgb", "rgba"), COLORS)
TRIPLE_KEYS |= dict.fromkeys(("normals", "normal"), NORMALS)
FACE_KEYS = ("faces", "triangles")
# About this many rows decide whether unnamed columns are colours or normals.
INFERENCE_ROWS = 500
BLOCK_BYTES = 1 << 18
PICKLE_MESSAGE = "it holds pickled Python objects, which are not loaded; save a numeric N x 3 array"


def read_cloud(path: Path) -> Cloud:
    """Read an (N, 3 or more) or structured array, or an archive of per-point arrays."""
    if path.suffix.lower() == ".npz":
        return _read_archive(path)
    with path.open("rb") as file:
        array = _read_array(file, path.stat().st_size)
    if array is None:
        raise ReadError(PICKLE_MESSAGE)
    return build_cloud(*_split_table(array))


def _read_array(file: IO[bytes], file_size: int) -> np.ndarray | None:
    """Read an array whose declared size fits in `file_size` bytes; None if it is pickled."""
    is_version_1 = npy_format.read_magic(file) == (1, 0)
    parse = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    shape, is_fortran_order, dtype = parse(file)
    if dtype.hasobject:
        return None
    check_point_count(max(shape, default=0))
    if (size := math.prod(shape) * dtype.itemsize) > file_size - file.tell():
        raise ReadError(f"the file is truncated: it is too short for an array of shape {shape}")
    buffer = np.empty(size, np.uint8)
    # A ZIP member is copied through an intermediate buffer, which should fit in the CPU cache.
    blocks = (buffer[start : start + BLOCK_BYTES] for start in range(0, size, BLOCK_BYTES))
    if sum(map(file.readinto, blocks)) < size:  # type: ignore[attr-defined]
        raise ReadError("the file is truncated inside an array")
    return buffer.view(dtype).reshape(shape, order="F" if is_fortran_order else "C")


def _split_table(array: np.ndarray) -> tuple[Columns, np.ndarray | None]:
    """Return the arguments of `build_cloud` for a structured, (N, K) or (K, N) `array`."""
    if array.dtype.names:
        fields = {name: array.reshape(-1)[name] for name in array.dtype.names}
        return {name: v for name, v in fields.items() if v.ndim == 1 and _is_numeric(v)}, None
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim != 2 or not _is_numeric(table) or table.shape[1] < 3:
        raise ReadError(
            f"its array has shape {array.shape} and type {array.dtype}; "
            "expected N x 3 numbers, or more columns after x, y and z"
        )
    # A table with far more columns than rows stores one point in each column.
    if len(table) >= 3 and table.shape[1] > max(10 * len(table), 99):
        table = table.T
    check_column_count(table.shape[1])
    names = infer_column_names([*table.T], stride=len(table) // INFERENCE_ROWS or 1)
    return dict(zip(names, table.T, strict=True)), table[:, :3]


def _read_archive(path: Path) -> Cloud:
    """Read the points of an `.npz`, and each other array that has one row for each point."""
    arrays, has_pickles = {}, False
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_zip_members(members)
        for member in members:
            with archive.open(member) as file:
                array = _read_array(file, member.file_size)
            has_pickles |= array is None
            if array is not None and array.ndim and (array.dtype.names or _is_numeric(array)):
                arrays[member.filename.removesuffix(".npy")] = array
    keys = {key.lower(): key for key in arrays}
    triangles = next((arrays.pop(keys[key]) for key in FACE_KEYS if key in keys), None)
    candidates = [keys[key] for key in POINT_KEYS if key in keys][:1] or [
        key
        for key, array in arrays.items()
        if key.lower() not in TRIPLE_KEYS and (array.ndim > 1 or array.dtype.names)
    ]
    if keys.keys() >= {*AXES}:
        columns, points = {axis: arrays.pop(keys[axis]).reshape(-1) for axis in AXES}, None
    elif len(candidates) == 1:
        columns, points = _split_table(arrays.pop(candidates[0]))
    elif has_pickles and not candidates:
        raise ReadError(PICKLE_MESSAGE)
    else:
        names = ", ".join(list(arrays)[:8]) or "none"
        raise ReadError(f"it has no array named points or xyz; its arrays are {names}")
    point_count = len(next(iter(columns.values()), ()))
    for key, array in arrays.items():
        if array.shape in ((point_count, 3), (point_count, 4)) and key.lower() in TRIPLE_KEYS:
            columns |= zip(TRIPLE_KEYS[key.lower()], array.T, strict=False)
        elif array.shape in ((point_count,), (point_count, 1)) and _is_numeric(array):
            columns[key] = array.reshape(-1)
    if triangles is None or triangles.shape[1:] != (3,) or triangles.dtype.kind not in "iu":
        return build_cloud(columns, points)
    from phytomer.io.meshes import build_mesh_cloud

    return build_mesh_cloud(columns, triangles)


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "fiub"
