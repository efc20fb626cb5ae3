"""PCD, the Point Cloud Library's format."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np
from pypcd4.pypcd4 import Encoding, MetaData

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.columns import (
    COLORS,
    Columns,
    build_cloud,
    check_column_count,
    check_point_count,
    check_truncation,
)
from phytomer.io.text_records import parse_records

MAX_HEADER_LINES, MAX_HEADER_LINE_BYTES = 1000, 100_000
# LZF encodes at most 264 bytes in 3.
MAX_LZF_RATIO = 88


def read_cloud(path: Path) -> Cloud:
    """Read an ASCII, binary or LZF-compressed file, and unpack its `rgb` or `rgba` field."""
    with path.open("rb") as file:
        lines = _read_header_lines(file)
        header = _parse_header(lines)
        check_point_count(header.points)
        check_column_count(sum(header.count))
        record_type = header.build_dtype()
        remaining_bytes = os.fstat(file.fileno()).st_size - file.tell()
        if header.data == Encoding.ASCII:
            table = parse_records(file.read(), record_type, header.points, len(lines) + 1)
        elif header.data == Encoding.BINARY:
            check_truncation(remaining_bytes // record_type.itemsize, header.points)
            records = np.frombuffer(file.read(header.points * record_type.itemsize), record_type)
            table = {name: records[name] for name in record_type.names or ()}
        else:
            table = _read_compressed(file, header, record_type, remaining_bytes)
    columns: Columns = {}
    for name, values in table.items():
        if name.lower() in ("rgb", "rgba") and record_type[name].itemsize == 4:
            packed = values.astype(record_type[name].newbyteorder("<")).view(np.uint8)
            columns |= zip(COLORS, packed.reshape(-1, 4).T[2::-1], strict=True)
        elif not name.startswith(("_", "#")):  # Padding.
            columns[name] = values
    return build_cloud(columns)


def _read_header_lines(file: BinaryIO) -> list[str]:
    lines = []
    for _ in range(MAX_HEADER_LINES):
        line = file.readline(MAX_HEADER_LINE_BYTES)
        lines.append(line.decode(errors="replace").strip("\ufeff \t\r\n"))
        if lines[-1].startswith("DATA"):
            return lines
    raise ReadError("it is not a PCD file, or is truncated: its header has no DATA")


def _parse_header(lines: list[str]) -> MetaData:
    """Parse header `lines` of any PCD version, with PCL's defaults for the omitted entries."""
    entries = {tokens[0].upper(): tokens[1:] for tokens in map(str.split, lines) if tokens}
    entries.pop("VERSION", None)
    fields = entries.setdefault("FIELDS", entries.get("COLUMNS", []))
    defaults = {"SIZE": "4", "TYPE": "F", "COUNT": "1"}
    entries = {key: [value] * len(fields) for key, value in defaults.items()} | entries
    if "WIDTH" in entries and "POINTS" not in entries:
        entries["POINTS"] = [str(int(entries["WIDTH"][0]) * int(entries.get("HEIGHT", "1")[0]))]
    entries.setdefault("WIDTH", entries.get("POINTS", []))
    return MetaData.parse_header([" ".join([key, *values]) for key, values in entries.items()])


def _read_compressed(
    file: BinaryIO, header: MetaData, record_type: np.dtype, remaining_bytes: int
) -> Columns:
    """Decompress data that is stored field by field, each as a (points, count) array."""
    compressed_size, size = struct.unpack("<II", file.read(8))
    is_consistent = size == header.points * record_type.itemsize <= MAX_LZF_RATIO * compressed_size
    if compressed_size > remaining_bytes or not is_consistent:
        raise ReadError("the file is damaged or truncated: its packed points do not fit its header")
    data = lzf.decompress(file.read(compressed_size), size) if size else b""
    columns: Columns = {}
    names, offset = list(record_type.names or ()), 0
    for count in header.count:
        values = np.frombuffer(data, record_type[names[0]], header.points * count, offset)
        columns |= dict(zip(names[:count], values.reshape(-1, count).T, strict=True))
        names, offset = names[count:], offset + values.nbytes
    return columns
