"""Trait rows and tables: unit conversion, missing values and CSV formatting."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from phytomer.settings.base import CM_PER_UNIT
from phytomer.traits.schema import SCALES, Variable, drop_input_columns

type Row = dict[str, Any]
# A spreadsheet evaluates a cell that starts with one of these as a formula.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
SIGNIFICANT_DIGITS = 6


class Missing(str):
    """A placeholder for a trait's value, whose text says why it could not be measured."""


class Table(list[Row]):
    """A list of rows, each a dict by column. A trait that could not be measured is None."""

    def to_pandas(self) -> Any:
        """Return the table as a pandas data frame. pandas must be installed."""
        import pandas

        return pandas.DataFrame(list(self))

    def to_polars(self) -> Any:
        """Return the table as a Polars data frame."""
        import polars

        return polars.DataFrame(list(self), infer_schema_length=None)


def build_row(variables: Iterable[Variable], values: Row, unit_length: float = 1.0) -> Row:
    """Return a row with a column for each of `variables`, taken from `values`.

    Lengths, areas and volumes are multiplied by the matching power of `unit_length`. A `Missing`
    becomes None, and its reason goes into `note`.
    """
    row: Row = {}
    missing_columns: dict[str, list[str]] = defaultdict(list)
    for variable in variables:
        value = values.get(variable.column)
        if isinstance(value, Missing):
            missing_columns[value].append(variable.column)
            value = None
        elif value is not None and variable.scale == "count":
            value = int(value)
        elif value is not None and variable.scale != "text":
            value = float(value) * unit_length ** SCALES[variable.scale][0]
            if variable.scale != "position":  # Map coordinates need all their digits.
                value = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        row[variable.column] = value
    row["note"] = "; ".join(
        f"{', '.join(columns)}: {reason}" for reason, columns in missing_columns.items()
    )
    return row


def build_row_in_units(
    variables: tuple[Variable, ...], values: Row, units: str | None, scale: float = 1.0
) -> Row:
    """Build a result's row from `values`, whose unit of length is `scale` times `units`.

    The row is in cm, or in the input's units if `units` is None.
    """
    unit_length = scale * (CM_PER_UNIT[units] if units else 1)
    return build_row(
        drop_input_columns(variables), values | {"unit": "cm" if units else "input"}, unit_length
    )


def format_csv_lines(columns: list[str], rows: Iterable[Row]) -> Iterator[str]:
    """Yield the CSV lines of `columns` and `rows`, escaping formulas with a leading apostrophe."""
    for row in chain([dict(zip(columns, columns, strict=True))], rows):
        cells = map(row.get, columns)
        line = io.StringIO()
        csv.writer(line).writerow(f"'{cell}" if _is_formula(cell) else cell for cell in cells)
        yield line.getvalue()


def unescape_cell(cell: str) -> str:
    """Return the text that `format_csv_lines` wrote as `cell`."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(cell: Any) -> bool:
    has_prefix = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES)
    return has_prefix and not re.fullmatch(r"-\d+([.,]\d+)?", cell)
