"""Parsing of the ASCII records of PLY and PCD files, whose header declares their columns."""

from contextlib import suppress

import numpy as np

from phytomer.io.columns import check_truncation

# NumPy parses this many bytes in less time than Polars takes to import.
MAX_SMALL_BODY_BYTES = 1 << 21


def parse_records(
    body: bytes, record_type: np.dtype, row_count: int, first_line: int
) -> dict[str, np.ndarray]:
    """Parse `row_count` space-delimited rows into columns named and typed by `record_type`."""
    names = record_type.names or ()
    table = _parse_small_table(body, row_count, len(names))
    if table is None:
        from phytomer.io.numeric_text import Dialect, parse_table

        table = parse_table(body, Dialect(" ", False), len(names), first_line, row_limit=row_count)
    check_truncation(len(table[0]), row_count)
    return {name: cast_column(v, record_type[name]) for name, v in zip(names, table, strict=True)}


def cast_column(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast float64 `values` to their declared `dtype`, unless that is a floating-point type."""
    # Text can hold more digits than the declared float, as map coordinates do: keep them.
    with np.errstate(invalid="ignore"):
        return values if dtype.kind == "f" else np.nan_to_num(values).astype(dtype)


def _parse_small_table(body: bytes, row_count: int, column_count: int) -> list[np.ndarray] | None:
    """Return the float64 columns of `body`, or None if it is large or its rows are irregular."""
    if len(body) <= MAX_SMALL_BODY_BYTES and (rows := body.split(b"\n", row_count)[:row_count]):
        with suppress(ValueError):
            if rows[0].strip():  # NumPy warns of a table without data.
                table = np.loadtxt(rows, ndmin=2, comments=None)
                return list(table.T.copy()) if table.shape == (row_count, column_count) else None
    return None
