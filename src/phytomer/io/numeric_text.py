"""Parsing of delimited numeric text with Polars, shared by all text-based formats."""

import io
import mmap
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl

from phytomer.errors import ReadError
from phytomer.io.columns import check_column_count, check_point_count

# How spreadsheets, R and Windows programs write a missing number.
MISSING_VALUE = re.compile(r"(?i)n/?a|null|none|#n/a|#[a-z/0]+[!?]|-?nan\(ind\)|-?1\.#(qnan|ind)0*")
BLOCK_BYTES = 1 << 18
IS_DELIMITER = np.isin(np.arange(256), list(b",;\t\r\n"))


class Dialect(NamedTuple):
    """A delimiter and decimal mark. A space as `separator` matches any run of whitespace."""

    separator: str
    decimal_comma: bool

    def split_cells(self, line: str) -> list[str]:
        """Split `line` into cells, stripped of whitespace and quotes."""
        cells = line.split(None if self.separator == " " else self.separator)
        return [cell.strip().strip('"') for cell in cells]

    def is_number(self, cell: str) -> bool:
        """Return whether `cell` is a number or a missing-value marker."""
        try:
            float(cell.replace(",", ".") if self.decimal_comma else cell)
        except ValueError:
            return bool(MISSING_VALUE.fullmatch(cell))
        return cell.isascii() and "_" not in cell


def read_regular_table(
    path: Path, dialect: Dialect, column_count: int, skip_lines: int, *, has_quotes: bool
) -> list[np.ndarray] | None:
    """Parse the file after `skip_lines` lines into float64 columns, on Polars' fast path.

    Returns None unless every line has exactly `column_count` numbers, all with one decimal mark.
    They may be in quotes if `has_quotes` is set.
    """
    check_column_count(column_count)
    try:
        with path.open("rb") as file:
            options = {
                "decimal_comma": not _contains_point(file, skip_lines),
                "quote_char": '"' if has_quotes else None,
            }
            frame = _parse_csv(file, dialect, column_count, skip_lines=skip_lines, **options)
    except pl.exceptions.PolarsError:
        return None
    check_point_count(len(frame))
    if frame.is_empty() or any(column.has_nulls() for column in frame):
        return None
    return [column.to_numpy() for column in frame]


def parse_table(
    body: bytes,
    dialect: Dialect,
    column_count: int,
    first_line: int,
    row_limit: int | None = None,
    text_columns: Collection[int] = (),
) -> list[np.ndarray]:
    """Parse `body` into `column_count` float64 columns, skipping blank rows and comments.

    Empty cells and the columns indexed by `text_columns` are NaN. Any other non-numeric cell, or a
    row of another length, raises `ReadError` with its line number, counted from `first_line`. At
    most `row_limit` rows are parsed.
    """
    check_column_count(column_count)
    body = _normalize_text(body, dialect)
    if row_limit is not None:
        body = _take_first_rows(body, row_limit)
    check_point_count(_count_character(body, "\n"))
    if body.isspace() or not body:
        return [np.empty(0)] * column_count
    # Polars takes the column count from the first row, so prepend one that has `column_count`.
    template_row = dialect.separator.join("0" * column_count).encode() + b"\n"
    lenient_options = {
        "ignore_errors": True,
        "truncate_ragged_lines": True,
        "encoding": "utf8-lossy",
    }
    frame = _parse_csv(template_row + body, dialect, column_count, **lenient_options)[1:]
    # Lenient parsing turns a malformed cell into null, so validate each row that has one.
    has_null = frame.select(
        pl.any_horizontal(pl.nth(sorted({*range(column_count)} - {*text_columns})).is_null())
    )
    null_rows = np.flatnonzero(has_null.to_series().to_numpy())
    line_ends = _find_line_ends(b"\n" + body if len(null_rows) else b"")
    is_data_row, separator_count = (
        np.ones(len(frame), np.bool_),
        (len(frame) - len(null_rows)) * (column_count - 1),
    )
    for row in null_rows.tolist():
        line = body[line_ends[row] : line_ends[row + 1]].decode(errors="replace")
        is_data_row[row] = _validate_row(
            line, dialect, column_count, first_line + row, text_columns
        )
        separator_count += line.count(dialect.separator)
    if _count_character(body, dialect.separator) != separator_count:
        for line_number, raw_line in enumerate(io.BytesIO(body), first_line):
            if raw_line.count(dialect.separator.encode()) >= column_count:
                _validate_row(
                    raw_line.decode(errors="replace"),
                    dialect,
                    column_count,
                    line_number,
                    text_columns,
                )
    frame = frame if is_data_row.all() else frame.filter(is_data_row)
    return [column.to_numpy() for column in frame]


def parse_tokens(body: bytes) -> np.ndarray:
    """Parse all whitespace-separated numbers of `body` as float64; other tokens become NaN."""
    one_per_line = body.translate(bytes.maketrans(b" \t\r", b"\n\n\n"))
    while b"\n\n" in one_per_line:
        one_per_line = one_per_line.replace(b"\n\n", b"\n")
    source = b"0\n" + one_per_line.removeprefix(b"\n")  # Polars rejects an empty input.
    return _parse_csv(source, Dialect(" ", False), 1, ignore_errors=True).to_series().to_numpy()[1:]


def replace_quoted_commas(text: bytes) -> bytes:
    """Return `text` with a point in place of each comma in a quoted cell."""
    stream, blocks = io.BytesIO(text), []
    while lines := stream.read(BLOCK_BYTES) + stream.readline():
        codes = np.frombuffer(bytearray(b"\n" + lines + b"\n\n"), np.uint8)
        marks = np.flatnonzero((codes == ord('"')) | (codes == ord("\n")))[:-1]
        is_quote = codes[marks] == ord('"')
        is_opening, is_closing = (is_quote & IS_DELIMITER[codes[marks + step]] for step in (-1, 1))
        is_quoted = np.repeat(is_opening[:-1] & is_closing[1:], np.diff(marks))
        codes[:-2][is_quoted & (codes[:-2] == ord(","))] = ord(".")
        blocks.append(codes[1:-2].tobytes())
    return b"".join(blocks)


def _parse_csv(
    source: BinaryIO | bytes, dialect: Dialect, column_count: int, **options: Any
) -> pl.DataFrame:
    schema = {f"column_{i + 1}": pl.Float64 for i in range(column_count)}
    options.setdefault("quote_char", None)
    return pl.read_csv(
        source, schema=schema, has_header=False, separator=dialect.separator, **options
    )


def _contains_point(file: BinaryIO, skip_lines: int) -> bool:
    """Return whether the non-empty `file` has a point after `skip_lines` lines."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for _ in range(skip_lines):
            data.readline()
        return data.find(b".") >= 0


def _normalize_text(body: bytes, dialect: Dialect) -> bytes:
    """Return `body` with single separators, decimal points and no quotes, and the same lines."""
    is_space_delimited = dialect.separator == " "
    replacements = {b"\r": b"", b'"': b"", b"\x1a": b"", b"\0": b""}
    replacements |= {b"\t": b" "} if is_space_delimited else {b" ": b""}
    replacements |= {b",": b"."} if dialect.decimal_comma else {}
    for old, new in replacements.items():
        if old in body:
            body = body.replace(old, new)
    if not body.endswith(b"\n"):
        body += b"\n"
    if is_space_delimited and _has_redundant_spaces(body):
        while b"  " in body:
            body = body.replace(b"  ", b" ")
        body = body.replace(b"\n ", b"\n").replace(b" \n", b"\n").removeprefix(b" ")
    return body


def _iterate_blocks(body: bytes, overlap: int = 0) -> Iterator[np.ndarray]:
    """Yield `body` as uint8 blocks, so that temporary masks are small and stay in the CPU cache."""
    codes = np.frombuffer(body, np.uint8)
    return (
        codes[start : start + BLOCK_BYTES + overlap] for start in range(0, len(codes), BLOCK_BYTES)
    )


def _has_redundant_spaces(body: bytes) -> bool:
    whitespace_masks = (block <= ord(" ") for block in _iterate_blocks(body, overlap=1))
    return body[0] <= ord(" ") or any(
        (is_whitespace[1:] & is_whitespace[:-1]).any() for is_whitespace in whitespace_masks
    )


def _count_character(body: bytes, character: str) -> int:
    """Count `character` in `body`, several times faster than `bytes.count`."""
    return sum(int(np.count_nonzero(block == ord(character))) for block in _iterate_blocks(body))


def _find_line_ends(body: bytes) -> np.ndarray:
    ends = [
        np.flatnonzero(block == ord("\n")) + i * BLOCK_BYTES
        for i, block in enumerate(_iterate_blocks(body))
    ]
    return np.concatenate([np.empty(0, np.intp), *ends])


def _take_first_rows(body: bytes, row_limit: int) -> bytes:
    """Truncate `body` after `row_limit` non-empty lines."""
    ends = _find_line_ends(body)
    ends = ends[np.diff(ends, prepend=-1) > 1]
    return body[: ends[:row_limit].max(initial=-1) + 1]


def _validate_row(
    line: str, dialect: Dialect, column_count: int, line_number: int, text_columns: Collection[int]
) -> bool:
    """Return whether `line` is data, not a blank or comment; raise `ReadError` if malformed."""
    cells = dialect.split_cells(line)
    if not any(cells) or (line.startswith(("#", "//")) and not dialect.is_number(cells[0])):
        return False
    if len(cells) < column_count or any(cells[column_count:]):
        problem = "is truncated: it has" if len(cells) < column_count else "has"
        raise ReadError(
            f"line {line_number} {problem} {len(cells)} values where {column_count} are expected"
        )
    for column, cell in enumerate(cells):
        if cell and column not in text_columns and not dialect.is_number(cell):
            raise ReadError(f"line {line_number} has {cell[:30]!r} where a number is expected")
    return True
