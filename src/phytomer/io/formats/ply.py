"""PLY point clouds, meshes and Gaussian splats, and the checksummed PLY of an output directory."""

import zlib
from dataclasses import dataclass, field, replace
from itertools import islice
from os import fstat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from phytomer.cloud import AxisTransform, Cloud
from phytomer.errors import ReadError
from phytomer.io.atomic import open_atomic
from phytomer.io.columns import (
    Columns,
    build_cloud,
    check_column_count,
    check_point_count,
    check_truncation,
    extract_columns,
)
from phytomer.io.formats.ply_lists import FACE_INDEX_NAMES, Property, parse_element
from phytomer.io.formats.splats import decode_compressed_splats, decode_splats, is_splat
from phytomer.io.text_records import cast_column, parse_records
from phytomer.settings.base import CM_PER_UNIT

TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "float": "f4", "double": "f8",
}  # fmt: skip
SIZED_TYPES = {f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)}
TYPE_NAMES = {np.dtype(code): name for name, code in TYPES.items()}
BYTE_ORDERS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
MAX_HEADER_LINES, MAX_HEADER_LINE_BYTES = 10_000, 10_000
PREAMBLE = b"ply\nformat binary_little_endian 1.0\n"
CHECKSUM_PREAMBLE = PREAMBLE + b"comment phytomer crc32 %08x\n"
# Rows per block when records are split into columns, so that each block stays in the CPU cache.
TRANSPOSE_ROWS = 2048


@dataclass
class Element:
    """One table of a PLY file: `count` records of `properties`."""

    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    @property
    def has_lists(self) -> bool:
        """Whether the records can vary in size."""
        return any(item.length_dtype is not None for item in self.properties)


@dataclass
class Header:
    """A parsed header. `units` and `file_transform` come from phytomer's own comments."""

    encoding: str = ""
    elements: list[Element] = field(default_factory=list)
    line_count: int = 0
    units: str | None = None
    file_transform: AxisTransform | None = None


def read_cloud(path: Path) -> Cloud:
    """Read ASCII or binary PLY of either byte order, keeping each scalar vertex property."""
    with path.open("rb") as file:
        header = _read_header(file)
        vertex = next((element for element in header.elements if element.name == "vertex"), None)
        if vertex is None or not vertex.properties:
            raise ReadError("it holds no vertices")
        check_point_count(vertex.count)
        check_column_count(len(vertex.properties))
        if not vertex.count:
            raise ReadError("it holds no points")
        for face in (e for e in header.elements if e.name == "face" and e.count):
            if not any(item.name in FACE_INDEX_NAMES for item in face.properties):
                raise ReadError("its header is damaged: its faces have no vertex_indices")
        tables, polygons = _read_elements(file, header)
    columns = tables["vertex"]
    if "packed_position" in columns:
        cloud = build_cloud(decode_compressed_splats(columns, tables.get("chunk", {})))
    elif is_splat(columns):
        cloud = build_cloud(decode_splats(columns))
    elif polygons:
        from phytomer.io.meshes import build_mesh_cloud, triangulate_polygons

        cloud = build_mesh_cloud(columns, triangulate_polygons(*polygons))
    else:
        cloud = build_cloud(columns)
    cloud.units, cloud.file_transform = header.units, header.file_transform
    return cloud


def write_cloud(file: BinaryIO, cloud: Cloud, suffix: str) -> None:
    """Write `cloud` as little-endian binary PLY."""
    file.writelines([PREAMBLE, *_serialize_cloud(cloud)])


def write_with_checksum(path: Path, cloud: Cloud) -> None:
    """Write a result with a CRC-32 comment, by which a later run detects edits.

    Colours are reduced to 8 bits, since CloudCompare's PLY reader truncates wider ones.
    """
    if cloud.colors is not None and cloud.colors.dtype == np.uint16 and cloud.colors.max() > 255:
        cloud = replace(cloud, colors=(cloud.colors >> 8).astype(np.uint8))
    header, records = _serialize_cloud(cloud)
    checksum = zlib.crc32(records, zlib.crc32(header))
    with open_atomic(path) as file:
        file.writelines([CHECKSUM_PREAMBLE % checksum, header, records])


def has_valid_checksum(path: Path) -> bool:
    """Return whether `write_with_checksum` wrote `path` and its content is unchanged."""
    with path.open("rb") as file:
        preamble, checksum = file.read(len(CHECKSUM_PREAMBLE % 0)), 0
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return preamble == CHECKSUM_PREAMBLE % checksum


def _serialize_cloud(cloud: Cloud) -> tuple[bytes, memoryview]:
    """Return the header lines that follow the preamble, and the binary vertex records."""
    columns = extract_columns(cloud)
    types = {name: _select_storage_type(values) for name, values in columns.items()}
    table = np.empty(len(cloud), [(name, dtype.newbyteorder("<")) for name, dtype in types.items()])
    for name, values in columns.items():
        table[name] = values
    lines = [f"comment phytomer units {cloud.units}"] if cloud.units else []
    if cloud.file_transform:
        numbers = (*cloud.file_transform.scales, *cloud.file_transform.offsets)
        lines.append(f"comment phytomer file_transform {' '.join(map(repr, numbers))}")
    lines.append(f"element vertex {len(cloud)}")
    lines += [f"property {TYPE_NAMES[dtype]} {name}" for name, dtype in types.items()]
    return "\n".join([*lines, "end_header\n"]).encode(), table.data


def _read_header(file: BinaryIO) -> Header:
    """Parse the header, leaving `file` at the first record."""
    if file.readline(MAX_HEADER_LINE_BYTES).decode("utf-8-sig", "replace").strip().lower() != "ply":
        raise ReadError("it is not a PLY file: its first line is not 'ply'")
    header = Header()
    elements = header.elements
    for header.line_count in range(2, MAX_HEADER_LINES):
        if not (line := file.readline(MAX_HEADER_LINE_BYTES)):
            break
        match line.decode(errors="replace").split() if line.endswith(b"\n") else []:
            case ["format", encoding, *_]:
                header.encoding = encoding
            case ["comment", "phytomer", "units", units] if units in CM_PER_UNIT:
                header.units = units
            case ["comment", "phytomer", "file_transform", *tokens] if len(tokens) == 6:
                numbers = tuple(map(float, tokens))
                header.file_transform = AxisTransform(numbers[:3], numbers[3:])
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name, int(count)))
            case ["property", "list", length_type, value_type, name] if elements:
                dtypes = (_parse_type(value_type, header), _parse_type(length_type, header))
                elements[-1].properties.append(Property(name, *dtypes))
            case ["property", value_type, *tokens] if elements and tokens:
                dtype = _parse_type(value_type, header)
                elements[-1].properties.append(Property(" ".join(tokens), dtype))
            case ["element" | "property", *_]:
                raise ReadError(f"line {header.line_count} of its header is damaged")
            case ["end_header"]:
                if header.encoding not in BYTE_ORDERS:
                    raise ReadError(f"its header names an unknown format, {header.encoding!r}")
                return header
    raise ReadError("the file is truncated: its header does not end")


def _parse_type(name: str, header: Header) -> np.dtype:
    """Return the dtype of the PLY type `name`, in the byte order of `header`."""
    if name not in TYPES and name not in SIZED_TYPES:
        raise ReadError(f"its header names an unknown type, {name[:30]!r}")
    return np.dtype(TYPES.get(name, name)).newbyteorder(BYTE_ORDERS.get(header.encoding, "="))


def _read_elements(
    file: BinaryIO, header: Header
) -> tuple[dict[str, Columns], tuple[np.ndarray, np.ndarray] | None]:
    """Read up to the vertex and face elements, whichever is later.

    Returns the scalar columns by element name, and the faces' concatenated indices and lengths.
    """
    elements = [element for element in header.elements if element.count and element.properties]
    while elements[-1].name not in ("vertex", "face"):
        elements.pop()
    tables, polygons, line_number = {}, None, header.line_count + 1
    for element in elements:
        body = None
        if header.encoding == "ascii":
            lines = islice(filter(bytes.strip, file), min(element.count, 2**31))
            body = file.read() if element is elements[-1] else b"".join(lines)
        if element.has_lists:
            tables[element.name], indices, lengths = _read_list_element(file, body, element)
            polygons = (indices, lengths) if element.name == "face" else polygons
        else:
            tables[element.name] = _read_scalar_element(file, body, element, line_number)
        line_number += element.count
    return tables, polygons


def _read_scalar_element(
    file: BinaryIO, ascii_body: bytes | None, element: Element, first_line: int
) -> Columns:
    """Read fixed-size records from `ascii_body`, or from the binary `file` if that is None."""
    record_type = np.dtype([(item.name, item.dtype) for item in element.properties])
    if ascii_body is not None:
        return parse_records(ascii_body, record_type, element.count, first_line)
    remaining_bytes = fstat(file.fileno()).st_size - file.tell()
    check_truncation(remaining_bytes // record_type.itemsize, element.count)
    if not is_splat(dict.fromkeys(record_type.names or (), np.empty(0))):
        records = np.fromfile(file, record_type, element.count)
        return {item.name: records[item.name] for item in element.properties}
    # A splat has about 60 properties; a strided pass over all records for each would be slow.
    columns = {item.name: np.empty(element.count, item.dtype) for item in element.properties}
    for start in range(0, element.count, TRANSPOSE_ROWS):
        row_count = min(TRANSPOSE_ROWS, element.count - start)
        records = np.frombuffer(file.read(row_count * record_type.itemsize), record_type)
        for name, column in columns.items():
            column[start : start + row_count] = records[name]
    return columns


def _read_list_element(
    file: BinaryIO, ascii_body: bytes | None, element: Element
) -> tuple[Columns, np.ndarray, np.ndarray]:
    """Read variable-size records; return the scalar columns, face indices and face lengths."""
    if ascii_body is None:
        start = file.tell()
        parsed = parse_element(file.read(), 0, element.count, element.properties)
        file.seek(start + parsed.end_offset)
        return parsed[:3]
    from phytomer.io.numeric_text import parse_tokens

    # The numbers of an ASCII element are a binary element in which every type is a double.
    double = np.dtype(np.float64)
    properties = [
        Property(name, double, None if length_dtype is None else double)
        for name, _, length_dtype in element.properties
    ]
    parsed = parse_element(parse_tokens(ascii_body).tobytes(), 0, element.count, properties)
    dtypes = {item.name: item.dtype for item in element.properties}
    scalars = {name: cast_column(values, dtypes[name]) for name, values in parsed.scalars.items()}
    return scalars, parsed.face_indices, parsed.face_lengths


def _select_storage_type(values: np.ndarray) -> np.dtype:
    """Return the PLY type for `values`. PLY has no 64-bit integers."""
    if values.dtype in TYPE_NAMES:
        return values.dtype
    fits_int32 = values.dtype.kind in "iu" and np.array_equal(values.astype(np.int32), values)
    return np.dtype(np.int32 if fits_int32 else np.float64)
