"""Reader for spreadsheets with one row per plant: Excel workbooks and delimited text."""

import csv
import io
import json
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from phytomer.errors import ReadError

KEY_COLUMN = "plant"
DELIMITERS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
# Far more than one row for each plant of any experiment.
MAX_BYTES = 50_000_000
# Titles and notes may take this many rows above the header.
MAX_TITLE_ROWS = 50

type Spreadsheet = dict[str, dict[str, str]]
type CellTable = list[list[str]]


def read_spreadsheet(path: Path) -> Spreadsheet:
    """Map each value of the column `plant` in `path` to its row's other cells, by header."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ReadError(f"a spreadsheet may have at most {MAX_BYTES:,} bytes")
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _index_rows_by_plant(_read_workbook(path))
        data = path.read_bytes()
        return _index_rows_by_plant(_parse_delimited(data.decode(json.detect_encoding(data))))
    except OSError as error:
        raise ReadError(f"{path}: {error.strerror or error}") from error
    except UnicodeError as error:
        raise ReadError(
            f"{path}: its encoding is unknown; save it as CSV UTF-8 or .xlsx"
        ) from error
    except (ReadError, csv.Error) as error:
        raise ReadError(f"{path}: {error}") from error


def is_spreadsheet(path: Path) -> bool:
    """Return whether `path` is a table of plants, as opposed to a table of points."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return path.suffix.lower() in WORKBOOK_SUFFIXES
    try:
        with path.open("rb") as file:
            prefix = file.read(1 << 14)
        table = _parse_delimited(prefix.decode(json.detect_encoding(prefix), "replace"))
    except OSError, csv.Error:
        return False
    header = [cell.strip().lower() for cell in table[_find_header_row(table) or 0]] if table else []
    # "plant" alone is a title above points; beside x, y and z, it is a per-point field.
    return sum(map(bool, header)) > 1 and not {"y", "z"} <= set(header)


def _read_workbook(path: Path) -> CellTable:
    """Return the cells of the one worksheet that has the key column; empty if none has."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        tables = [
            _read_worksheet(workbook.get_sheet_by_name(name, load_merged_cells=True))
            for name in workbook.sheet_names
        ]
    except CalamineError as error:
        raise ReadError(f"the workbook cannot be opened ({error})") from error
    tables = [table for table in tables if _find_header_row(table) is not None]
    if len(tables) > 1:
        raise ReadError(
            f"{len(tables)} of its worksheets have a column {KEY_COLUMN}; save one on its own"
        )
    return tables[0] if tables else []


def _read_worksheet(worksheet: Any) -> CellTable:
    """Return the cells as text. A cell merged across rows is repeated in each of them."""
    rows = worksheet.to_python(skip_empty_area=False)
    table = [[_format_cell(cell) for cell in row] for row in rows]
    for (top, column), (bottom, _) in worksheet.merged_cell_ranges or []:
        for row in table[top + 1 : bottom + 1]:
            row[column : column + 1] = table[top][column : column + 1]
    return table


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return (
        cell.isoformat(" ").removesuffix(" 00:00:00") if isinstance(cell, datetime) else str(cell)
    )


def _parse_delimited(text: str) -> CellTable:
    """Parse `text` with the delimiter that gives the widest header; empty if none gives one."""
    candidates = []
    for delimiter in DELIMITERS:
        lines = io.StringIO(text, newline="")
        table = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        if (header_index := _find_header_row(table)) is not None:
            candidates.append((len(table[header_index]), table))
    return max(candidates, key=lambda candidate: candidate[0], default=(0, []))[1]


def _find_header_row(table: CellTable) -> int | None:
    """Return the index of the fullest row that names the key column; a title may name it too."""
    cell_counts = {
        index: sum(bool(cell.strip()) for cell in row)
        for index, row in enumerate(table[:MAX_TITLE_ROWS])
        if KEY_COLUMN in (cell.strip().lower() for cell in row)
    }
    return max(cell_counts, key=cell_counts.__getitem__, default=None)


def _index_rows_by_plant(table: CellTable) -> Spreadsheet:
    if (header_index := _find_header_row(table)) is None:
        raise ReadError(f"it has no column named {KEY_COLUMN}")
    table = [[" ".join(cell.split()) for cell in row] for row in table]  # No-break spaces too.
    header = table[header_index]
    for name, count in Counter(cell.lower() for cell in header if cell).items():
        if count > 1:
            raise ReadError(f"it has {count} columns named {name}")
    key_index = [cell.lower() for cell in header].index(KEY_COLUMN)
    spreadsheet: Spreadsheet = {}
    for row_number, row in enumerate(table[header_index + 1 :], header_index + 2):
        cells = row + [""] * (len(header) - len(row))
        if any(cells[len(header) :]):
            raise ReadError(
                f"row {row_number} has more cells than the header; is a comma unquoted?"
            )
        if not (key := cells[key_index]) or cells[: len(header)] == header:
            continue
        values = {name: cells[i] for i, name in enumerate(header) if name and i != key_index}
        if spreadsheet.setdefault(key.removeprefix("'"), values) != values:
            raise ReadError(f"{key} has two different rows; the second is row {row_number}")
    return spreadsheet
