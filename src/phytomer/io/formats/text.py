"""Delimited text tables of points (.txt, .xyz, .asc, .csv, .pts), with dialect detection."""

import codecs
import logging
import re
from pathlib import Path
from typing import BinaryIO

import polars as pl

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io.columns import (
    AXES,
    build_cloud,
    check_truncation,
    extract_columns,
    infer_column_names,
)
from phytomer.io.numeric_text import Dialect, parse_table, read_regular_table, replace_quoted_commas

# Tried in this order: a comma is a decimal mark only where it is not the delimiter.
DIALECTS = (Dialect(";", True), Dialect("\t", True), Dialect(" ", True), Dialect(",", False))
# The first row of numbers must come within this many lines and bytes.
MAX_PREAMBLE_LINES, HEAD_BYTES = 200, 1 << 17
AXIS_NAME = re.compile(
    r"(?:(?:point|pos|position|coord)s?[ _.:]?)?([xyz012])(?:[ _]([mc]?m|coord.*))?"
)
UNIT_SUFFIX = re.compile(r" *[(\[][^()\[\]]*[)\]]")  # Units in brackets.
COUNT_LINE = re.compile(rb"\n(\d+)[ \t\r]*(?=\n)")
# Distinguishes a scan from the notes and metadata that accompany it in an archive.
MIN_SCAN_ROWS = 50
COLMAP_HEADER = re.compile(rb"#\s*((3D point|Image|Camera) list with|POINT3D_ID)")
# POINT3D_ID, X, Y, Z, R, G, B and ERROR, then pairs of IMAGE_ID and POINT2D_IDX.
COLMAP_POINT = re.compile(rb"\d+( -?\d+[.e][-+.\de]+){3}( \d{1,3}){3} [-+.\de]+( \d+ \d+)*")


def read_cloud(path: Path) -> Cloud:
    """Detect the dialect and first data row; name the columns from the header or their values."""
    with path.open("rb") as file:
        raw_lines = _split_head(file.read(HEAD_BYTES))
    lines = [line.decode(errors="replace") for line in raw_lines]
    first_row, dialect, names = _find_table(lines)
    cells = dialect.split_cells(lines[first_row])
    column_count = len(names) or max(3, *(i for i, cell in enumerate(cells, 1) if cell))
    text_columns = [
        i for i, cell in enumerate(cells[:column_count]) if cell and not dialect.is_number(cell)
    ]
    text_columns = [i for i in text_columns if not names or names[i] not in AXES]
    declared_counts = [line for line in lines[:first_row] if line.strip().isdecimal()][-1:]
    is_pts = path.suffix.lower() == ".pts"
    line, table = lines[first_row].rstrip("\r"), None
    if not text_columns and line.replace('"', "") == dialect.separator.join(cells[:column_count]):
        table = read_regular_table(path, dialect, column_count, first_row, has_quotes='"' in line)
    if not table:
        data = path.read_bytes()
        body = _normalize_quotes(data)[sum(map(len, raw_lines[:first_row])) + first_row :]
        # In `body`, quoted decimal commas have become points.
        has_points = data.find(b".", -len(body)) >= 0
        del data
        if has_points and dialect.decimal_comma and not text_columns:
            _reject_thousands_separators(body, rb"\d+,\d[\d.]*")
        if is_pts and declared_counts:  # Each scan in the file starts with its count.
            declared_counts += [count.decode() for count in COUNT_LINE.findall(body)]
            body = COUNT_LINE.sub(b"\n", body)
        table = parse_table(body, dialect, column_count, first_row + 1, text_columns=text_columns)
    check_truncation(len(table[0]), sum(map(int, declared_counts)))
    names = names or infer_column_names(table, has_intensity=is_pts and len(table) in (4, 7))
    if text_columns:
        ignored_names = ", ".join(names[i] for i in text_columns)
        logging.getLogger("phytomer").warning(
            f"{path}: non-numeric columns are ignored: {ignored_names}"
        )
    return build_cloud({name: table[i] for i, name in enumerate(names) if i not in text_columns})


def is_point_table(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, has enough rows of points for a scan."""
    try:
        lines = [line.decode(errors="replace") for line in _split_head(head)]
        first_row, dialect, names = _find_table(lines)
    except ReadError:
        return False
    rows = (
        _is_data_row(dialect.split_cells(line), dialect, bool(names)) for line in lines[first_row:]
    )
    return sum(rows) >= MIN_SCAN_ROWS


def write_cloud(file: BinaryIO, cloud: Cloud, suffix: str) -> None:
    """Write full-precision rows under a CloudCompare header, or a plain one if `suffix` is .csv."""
    columns = extract_columns(cloud) | dict(zip(AXES, cloud.points.T, strict=True))
    separator = "," if suffix == ".csv" else " "
    file.write((("" if suffix == ".csv" else "//") + separator.join(columns) + "\n").encode())
    file.flush()
    pl.DataFrame(columns).write_csv(file, include_header=False, separator=separator)


def _split_head(head: bytes) -> list[bytes]:
    """Return the first `MAX_PREAMBLE_LINES` lines of `head`, unless it is a COLMAP model file."""
    raw_lines = _normalize_quotes(head).split(b"\n", MAX_PREAMBLE_LINES)[:MAX_PREAMBLE_LINES]
    rows = [line.strip() for line in raw_lines[:-1] or raw_lines if line.strip()]
    has_header = any(map(COLMAP_HEADER.match, rows[:5]))
    if has_header or (rows and all(map(COLMAP_POINT.fullmatch, rows))):
        raise ReadError(
            "it is part of a COLMAP sparse model (points3D.txt), too sparse to measure; export "
            "COLMAP's dense cloud as PLY, or pass the photos with --colmap"
        )
    return raw_lines


def _normalize_quotes(data: bytes) -> bytes:
    """Strip the BOM, convert CR line endings and replace commas in quoted cells with points."""
    data = data.removeprefix(codecs.BOM_UTF8)
    data = data if b"\n" in data else data.replace(b"\r", b"\n")
    if b'"' in data and (replaced := replace_quoted_commas(data)) != data:
        _reject_thousands_separators(data, rb'"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?"')
        return replaced
    return data


def _reject_thousands_separators(data: bytes, comma_pattern: bytes) -> None:
    """Raise `ReadError` if `comma_pattern` matches in `data` that also has decimal points."""
    if b"," in data and b"." in data and (match := re.search(comma_pattern, data)):
        rows = data[data.rfind(b"\n", 0, match.start()) + 1 :]
        if re.search(rb"\d\.\d", rows):
            raise ReadError(
                f"its numbers hold both points and commas, as in {match[0].decode()}; "
                "save it without thousands separators"
            )


def _find_table(lines: list[str]) -> tuple[int, Dialect, list[str]]:
    """Return the index of the first data row in `lines`, its dialect and any header names."""
    nonblank_lines = [
        (line_index, line) for line_index, line in enumerate(lines) if line.strip(" \t\r,;")
    ]
    header: list[str] = []
    for index, (line_index, line) in enumerate(nonblank_lines):
        if names := _parse_header(line):
            header = names
        # A title may look like numbers, such as a date, but then the header follows closely.
        elif header or not any(
            _parse_header(following_line)
            for _, following_line in nonblank_lines[index + 1 : index + 4]
        ):
            for dialect in DIALECTS:
                if _is_data_row(cells := dialect.split_cells(line), dialect, bool(header)):
                    _reject_malformed_first_row(nonblank_lines[:index], dialect, len(cells))
                    return line_index, dialect, _validate_column_names(header, cells, dialect)
    raise ReadError(
        f"no row with x, y and z was found in its first {MAX_PREAMBLE_LINES} lines; "
        "it must be UTF-8 text with three or more numbers on each line"
    )


def _reject_malformed_first_row(
    preceding_lines: list[tuple[int, str]], dialect: Dialect, column_count: int
) -> None:
    """Raise `ReadError` if the line before the table has `column_count` cells, all with digits."""
    for line_index, line in preceding_lines[-1:]:
        cells = dialect.split_cells(line)
        invalid_cells = [cell for cell in cells if cell and not dialect.is_number(cell)]
        has_digits = all(re.search(r"\d", cell) for cell in invalid_cells) and not _parse_header(
            line
        )
        if (
            has_digits
            and 0 < len(invalid_cells) < len(cells) == column_count
            and not line.startswith(("#", "//"))
        ):
            raise ReadError(
                f"line {line_index + 1} has {invalid_cells[0][:30]!r} where a number is expected"
            )


def _is_data_row(cells: list[str], dialect: Dialect, has_header: bool) -> bool:
    """Return whether `cells` has three numbers, one of which may be missing.

    They must be the first three unless `has_header` is set.
    """
    cells = cells if has_header else cells[:3]
    number_count = sum(dialect.is_number(cell) and not cell.endswith(",") for cell in cells)
    return number_count >= 3 or (number_count == 2 and "" in cells)


def _parse_header(line: str) -> list[str]:
    """Return the column names in `line` if they include x and y, else an empty list.

    Spellings such as `X (mm)`, `//X` and `pos_x` are normalised to `x`.
    """
    line = UNIT_SUFFIX.sub("", line.strip(" \r").lstrip("/#% "))
    for dialect in (*DIALECTS[:2], *DIALECTS[:1:-1]):  # Names may hold spaces, so those come last.
        names = []
        for cell in dialect.split_cells(line):
            match = None if cell.isdecimal() else AXIS_NAME.fullmatch(cell.lower())
            names.append(match[1].translate(str.maketrans("012", "xyz")) if match else cell)
        if {"x", "y"} <= {*names}:
            return names[: max(i for i, name in enumerate(names, 1) if name)]
    return []


def _validate_column_names(names: list[str], row: list[str], dialect: Dialect) -> list[str]:
    """Check header `names` against the first `row`, and make them unique and non-empty."""
    if names and (any(row[len(names) :]) or len(row) < len(names)):
        # Under commas, a row that is too long may be numbers split at their decimal commas.
        if dialect.separator != "," and " x y z " in f" {' '.join(names)} ":
            return []  # A comment such as "x y z in mm".
        raise ReadError(f"its header names {len(names)} columns, but its first row has {len(row)}")
    if any(names.count(axis) > 1 for axis in AXES):
        raise ReadError("its header names x, y or z twice; keep one of each")
    return [
        name if name and name not in names[:i] else f"{name or 'column'}_{i + 1}"
        for i, name in enumerate(names)
    ]
