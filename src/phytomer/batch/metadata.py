"""The user's own columns, from a spreadsheet and from a pattern in the inputs' paths."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from phytomer.errors import ReadError, SettingError
from phytomer.io.input_names import get_input_stem, match_names
from phytomer.io.media import is_footage
from phytomer.io.spreadsheets import Spreadsheet, read_spreadsheet
from phytomer.settings.base import ScanSettings
from phytomer.settings.batch import BatchSettings
from phytomer.settings.reconstruction import ReconstructSettings
from phytomer.traits.schema import TableSchema, Variable
from phytomer.traits.table import Row

TRUE_VALUES, FALSE_VALUES = ("yes", "y", "true", "1", "x"), ("", "no", "n", "false", "0")
# The columns that give footage its scale, and the setting that each stands for.
SCALE_COLUMNS = {
    "plant_height": "plant_height",
    "height": "plant_height",
    "pot_diameter": "pot_diameter",
}


@dataclass
class Metadata:
    """The user's cells for each input, and for each plant of a plot, by name."""

    spreadsheet: Spreadsheet = field(default_factory=dict)
    values: dict[str, Row] = field(default_factory=dict)
    matched_keys: set[str] = field(default_factory=set)
    path: str | None = None

    @classmethod
    def from_settings(cls, settings: BatchSettings, sources: dict[str, Path]) -> Metadata:
        """Read the spreadsheet and apply the pattern of `settings` to `sources`."""
        try:
            spreadsheet = read_spreadsheet(Path(settings.metadata)) if settings.metadata else {}
        except ReadError as error:
            raise SettingError(str(error)) from error
        metadata = cls(spreadsheet, path=settings.metadata)
        if settings.pattern:
            metadata.values = _parse_paths(settings.pattern, sources)
        metadata.join_rows({name: metadata.values.get(name, {}).get("id") for name in sources})
        return metadata

    def join_rows(self, ids: dict[str, str | None]) -> None:
        """Give each name in `ids` the spreadsheet row for that name, or else for its id."""
        try:
            keys_by_name = match_names(ids, self.spreadsheet)
            keys_by_id = match_names(filter(None, ids.values()), self.spreadsheet)
        except ReadError as error:
            raise SettingError(f"{self.path}: {error}") from error
        for name, plant_id in ids.items():
            if key := keys_by_name.get(name) or keys_by_id.get(plant_id or ""):
                self.matched_keys.add(key)
                self.values[name] = self.spreadsheet[key] | self.values.get(name, {})

    def is_excluded(self, name: str) -> bool:
        """Return whether the column `exclude` leaves `name` out."""
        value = self._get_setting_cells(name).get("exclude", "").lower()
        if value not in TRUE_VALUES + FALSE_VALUES:
            raise SettingError(f"{self.path}: exclude is {value!r} for {name}; give yes or no")
        return value in TRUE_VALUES

    def apply_to_settings(self, name: str, source: Path, settings: BatchSettings) -> BatchSettings:
        """Return `settings` with the units or the scale that the row of `name` gives."""
        cells = {column: cell for column, cell in self._get_setting_cells(name).items() if cell}
        changes: dict[str, Any] = {}
        try:
            if is_footage(source) and isinstance(settings, ReconstructSettings):
                if scales := {
                    setting: _parse_length(column, cells[column])
                    for column, setting in SCALE_COLUMNS.items()
                    if column in cells
                }:
                    # A row may have both; the height is the longer, so its error matters less.
                    preferred = next(iter(scales))
                    changes = dict.fromkeys(SCALE_COLUMNS.values()) | {preferred: scales[preferred]}
            elif isinstance(settings, ScanSettings) and "units" in cells:
                changes = {"units": cells["units"].lower()}
            return replace(settings, **changes)
        except SettingError as error:
            raise SettingError(f"{self.path}: for {name}, {error}") from error

    def build_variables(self, schema: TableSchema) -> dict[str, Variable]:
        """Map each of the user's headers to a column, prefixed if `schema` has that name."""
        reserved = {variable.column.lower() for variable in schema.plants + schema.organs}
        reserved.add("files")
        variables = {}
        for row in (*self.values.values(), *self.spreadsheet.values()):
            for header in [key for key in row if key not in variables]:
                column = header
                while column.lower() in reserved:
                    column = f"sheet_{column}"
                reserved.add(column.lower())
                variables[header] = Variable(column, header, "text", "From your sheet or the path.")
        return variables

    def log_unmatched_rows(self) -> None:
        """Name the spreadsheet rows that no input has matched."""
        unmatched_keys = (key for key in self.spreadsheet if key not in self.matched_keys)
        _log_names(f"rows of {self.path} match no input", unmatched_keys)

    def _get_setting_cells(self, name: str) -> dict[str, str]:
        """Return the cells of `name` by normalized header: `Height (cm)` becomes `height`."""
        return {
            re.sub(r"[ _]*[(\[]?cm[)\]]?$", "", header.lower()).replace(" ", "_"): cell
            for header, cell in self.values.get(name, {}).items()
        }


def _parse_length(column: str, cell: str) -> float:
    try:
        return float(cell.lower().removesuffix("cm").replace(",", "."))
    except ValueError:
        raise SettingError(f"{column} is {cell!r}; give a number of cm") from None


def _parse_paths(pattern: str, sources: dict[str, Path]) -> dict[str, Row]:
    """Match `pattern` against the end of each source's path, with or without its extension."""
    tokens = re.split(r"\{(\w+)\}", unicodedata.normalize("NFC", pattern).replace("\\", "/"))
    columns = tokens[1::2]
    if not columns or len(set(columns)) < len(columns):
        raise SettingError(
            f"pattern is {pattern!r}; name each column once, as in '{{date}}/{{id}}'"
        )
    literals = [re.escape(token).replace(r"\*", "[^/]*") for token in tokens[::2]]
    expression = re.compile("(?:^|/)" + "([^/]+?)".join(literals) + "$", re.IGNORECASE)
    values: dict[str, Row] = {}
    for name, source in sources.items():
        path = source.absolute()
        for variant in (path.parent / get_input_stem(path), path):
            if match := expression.search(unicodedata.normalize("NFC", variant.as_posix())):
                values.setdefault(name, dict(zip(columns, match.groups(), strict=True)))
    unmatched_names = (name for name in sources if name not in values)
    _log_names(f"inputs do not fit the pattern {pattern}", unmatched_names)
    return values


def _log_names(description: str, names: Iterable[str]) -> None:
    if listed := ", ".join(names):
        logging.getLogger("phytomer").warning(f"These {description}: {listed}")
