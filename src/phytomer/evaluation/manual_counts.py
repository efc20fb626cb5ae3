"""Comparison of predicted silique counts with a spreadsheet of manual counts."""

import re
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from phytomer.errors import CloudError, ReadError
from phytomer.evaluation.silique_metrics import SiliqueScore
from phytomer.io.input_names import match_names
from phytomer.io.spreadsheets import Spreadsheet, read_spreadsheet

COUNT_HEADERS = ("silique_count", "siliques", "count")
# An integer as spreadsheets display it: 1250, 1,250, 1.250, 1 250 or 1250.0.
INTEGER_PATTERN = re.compile(r"(\d+|[1-9]\d{0,2}(?:[,. \xa0\u202f']\d{3})+)(?:[.,]0{1,2})?")
# Scientific notation, with a decimal point or comma: 1.25E+03 or 1,25E+03.
SCIENTIFIC_PATTERN = re.compile(r"\d+(?:[.,]\d*)?[eE][+-]?0?\d{1,2}")


def score_manual_counts(
    predicted: Any, spreadsheet_path: Path
) -> tuple[dict[str, SiliqueScore], dict[str, str]]:
    """Score `predicted` against the counts at `spreadsheet_path`. Return scores and failures.

    `predicted` is an output directory, a table of plants, or one result if there is one count.
    """
    manual_counts = _extract_counts(read_spreadsheet(spreadsheet_path), spreadsheet_path)
    if isinstance(predicted, str | PathLike):
        table_path = Path(predicted) / "plants.csv" if Path(predicted).is_dir() else Path(predicted)
        predicted_counts = _extract_counts(read_spreadsheet(table_path), table_path)
    elif hasattr(predicted, "silique_count") and len(manual_counts) == 1:
        predicted_counts = dict.fromkeys(manual_counts, predicted.silique_count)
    else:
        raise CloudError("compare a spreadsheet of counts with the output directory of count")
    row_by_name = match_names(predicted_counts, manual_counts)
    name_by_row = {
        row: name for name, row in row_by_name.items() if list(row_by_name.values()).count(row) == 1
    }
    scores = {
        name_by_row[row]: SiliqueScore(manual_counts[row], predicted_counts[name_by_row[row]])
        for row in manual_counts
        if row in name_by_row
    }
    return scores, {
        row: "no single result has this name" for row in manual_counts if row not in name_by_row
    }


def _extract_counts(spreadsheet: Spreadsheet, path: Path) -> dict[str, int]:
    """Return the counts by plant, from a `COUNT_HEADERS` column or else the only integer one."""
    headers = list(next(iter(spreadsheet.values()), {}))
    named_columns = [
        header
        for name in COUNT_HEADERS
        for header in headers
        if header.lower().replace(" ", "_") == name
    ]
    numeric_columns = [
        header
        for header in headers
        if (cells := [row[header] for row in spreadsheet.values() if row[header]])
        and None not in map(_parse_count, cells)
    ]
    if not named_columns and len(numeric_columns) != 1:
        raise ReadError(f"{path}: name the column with the counts {COUNT_HEADERS[0]}")
    column, counts = (named_columns or numeric_columns)[0], {}
    for plant, row in spreadsheet.items():
        if (count := _parse_count(row[column])) is not None:
            counts[plant] = count
        elif row[column].upper() not in ("", "NA", "N/A", "#N/A", "-"):
            raise ReadError(f"{path}: the count of {plant} is {row[column]!r}, not a whole number")
    if not counts:
        raise ReadError(f"{path}: it contains no counts")
    return counts


def _parse_count(cell: str) -> int | None:
    """Parse the text `cell` as a non-negative integer, or return None if it is not one."""
    if SCIENTIFIC_PATTERN.fullmatch(cell):
        value = Decimal(cell.replace(",", "."))
        return int(value) if value == int(value) else None
    match = INTEGER_PATTERN.fullmatch(cell)
    return int(re.sub(r"\D", "", match[1])) if match else None
