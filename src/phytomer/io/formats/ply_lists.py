"""PLY elements with list properties, whose records vary in size: faces, or per-vertex views."""

import struct
from typing import NamedTuple

import numpy as np

from phytomer.errors import ReadError
from phytomer.io.columns import Columns, make_contiguous

FACE_INDEX_NAMES = ("vertex_indices", "vertex_index")
MAX_LIST_LENGTH = 100_000


class Property(NamedTuple):
    """A property's name and value type, and for a list the type of its length prefix."""

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None


class ParsedElement(NamedTuple):
    """An element's scalar properties and polygons, and the byte offset after its last record."""

    scalars: Columns
    face_indices: np.ndarray
    """The concatenated values of the property in `FACE_INDEX_NAMES`; empty if there is none."""
    face_lengths: np.ndarray
    end_offset: int


def parse_element(
    data: bytes, offset: int, count: int, properties: list[Property]
) -> ParsedElement:
    """Parse `count` records from byte `offset` of `data`. Lists other than faces are skipped."""
    # Most meshes have only triangles: try a fixed record type with the first record's list lengths.
    _, first_lengths, _ = _scan_records(data, offset, 1, properties)
    fields: list[tuple[str, np.dtype, tuple[int, ...]]] = []
    for index, (_, dtype, length_dtype) in enumerate(properties):
        if length_dtype is not None:
            fields.append((f"length{index}", length_dtype, ()))
        fields.append((f"values{index}", dtype, (int(first_lengths[0, index]),)))
    record_type = np.dtype(fields)
    end_offset = offset + count * record_type.itemsize
    records = np.frombuffer(data, record_type, count, offset) if end_offset <= len(data) else None
    if records is not None and any(
        (records[f"length{index}"] != first_lengths[0, index]).any()
        for index, item in enumerate(properties)
        if item.length_dtype is not None
    ):
        records = None
    if records is None:
        offsets, lengths, end_offset = _scan_records(data, offset, count, properties)
    else:
        lengths = np.broadcast_to(first_lengths, (count, len(properties)))

    scalars, face_indices, face_lengths = {}, np.empty(0, np.intp), np.empty(0, np.intp)
    for index, (name, dtype, length_dtype) in enumerate(properties):
        if length_dtype is not None and name not in FACE_INDEX_NAMES:
            continue
        if records is None:
            values = _gather_values(data, dtype, offsets[:, index], lengths[:, index])
        else:
            values = make_contiguous(records[f"values{index}"]).reshape(-1)
        if length_dtype is None:
            scalars[name] = values
        else:
            is_float = dtype.kind == "f"
            face_indices = np.nan_to_num(values).clip(-1, 2**32).astype(int) if is_float else values
            face_lengths = lengths[:, index]
    return ParsedElement(scalars, face_indices, face_lengths, end_offset)


def _scan_records(
    data: bytes, offset: int, count: int, properties: list[Property]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the (count, P) byte offsets and lengths of the properties, and the end offset."""
    layouts = [
        (dtype.itemsize, None if length_dtype is None else _build_struct(length_dtype))
        for _, dtype, length_dtype in properties
    ]
    offsets, lengths = [], []
    for _ in range(count):
        for item_size, prefix in layouts:
            length = 1
            if prefix and offset + prefix.size <= len(data):
                (length,) = prefix.unpack_from(data, offset)
                if not 0 <= length <= MAX_LIST_LENGTH:
                    raise ReadError(f"the file is damaged: a list claims {length:,} values")
            offset += prefix.size if prefix else 0
            offsets.append(offset)
            lengths.append(length)
            offset += int(length) * item_size
        if offset > len(data):
            raise ReadError("the file is truncated: it ends before its last face or vertex")
    return np.reshape(offsets, (count, -1)), np.array(lengths, np.intp).reshape(count, -1), offset


def _gather_values(
    data: bytes, dtype: np.dtype, offsets: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Concatenate the runs of `lengths` values of `dtype` that start at the byte `offsets`."""
    run_starts = offsets - (lengths.cumsum() - lengths) * dtype.itemsize
    value_offsets = np.repeat(run_starts, lengths) + np.arange(lengths.sum()) * dtype.itemsize
    values_by_offset = np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))
    return values_by_offset[value_offsets]


def _build_struct(dtype: np.dtype) -> struct.Struct:
    """Return the `struct` format of one value of `dtype`, with its byte order."""
    code = {"l": "q", "L": "Q"}.get(dtype.char, dtype.char) if dtype.itemsize == 8 else dtype.char
    return struct.Struct((">" if dtype.byteorder == ">" else "<") + code)
