"""Writing of the CSV tables, with a backup of any that was edited or would lose rows."""

import json
import logging
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.source_digests import read_json_state
from phytomer.errors import WriteError
from phytomer.io.atomic import copy_file, write_text
from phytomer.io.digests import compute_digest
from phytomer.traits.schema import TableSchema, Variable, describe_variables
from phytomer.traits.table import Row, format_csv_lines


class TableContent(NamedTuple):
    """The columns and the rows of one table."""

    variables: tuple[Variable, ...]
    rows: Iterable[Row]


def write_tables(
    directory: OutputDirectory,
    schema: TableSchema,
    plants: list[Row],
    organs: Iterable[Row],
    row_keys: Iterable[str],
    branches: Iterable[Row] = (),
    experiment_tables: dict[str, TableContent] | None = None,
) -> None:
    """Write `plants.csv`, `variables.csv` and the other tables; one that fails stops no other.

    `row_keys` identify the measured scans. An earlier table is backed up if it was edited, or if
    it has a scan or a column that the new one lacks. One that this run does not write becomes a
    backup, so that it is not taken for a result of this run.
    """
    row_keys = list(row_keys)
    contents = {
        "plants.csv": TableContent(schema.plants, plants),
        "organs.csv": TableContent(schema.organs, organs),
        **({"branches.csv": TableContent(schema.branches, branches)} if schema.branches else {}),
        **(experiment_tables or {}),
    }
    variables = describe_variables(
        {name: content.variables for name, content in contents.items()},
        {row["unit"] for row in plants},
    )
    tables: dict[str, tuple[list[str], Iterable[Row], list[str]]] = {
        name: ([variable.column for variable in content.variables], content.rows, row_keys)
        for name, content in contents.items()
    }
    tables["variables.csv"] = (list(variables[0]), variables, [])
    state, error_messages = read_json_state(state_path := directory.get_state_path("tables")), []
    for name, (columns, rows, keys) in tables.items():
        path, previous = directory.path / name, state.get(name, {})
        try:
            is_replaceable = not path.exists() or (
                compute_digest([path]) == previous.get("digest")
                and {*previous["keys"]} <= {*columns, *keys}
            )
            backup_path = None if is_replaceable else _back_up_table(path)
            # Excel needs the byte-order mark to read UTF-8.
            write_text(path, format_csv_lines(columns, rows), "utf-8-sig")
        except (WriteError, OSError) as error:
            error_messages.append(
                f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error)
            )
            continue
        state[name] = {"digest": compute_digest([path]), "keys": [*columns, *keys]}
        if backup_path and compute_digest([backup_path]) == state[name]["digest"]:
            backup_path.unlink()
        elif backup_path:
            logging.getLogger("phytomer").warning(
                f"The earlier {name} may hold edits or other rows; it is saved as {backup_path}"
            )
    for name in [name for name in state if name not in tables]:
        try:
            if (path := directory.path / name).exists():
                backup_path = _back_up_table(path)
                path.unlink()
                message = f"This run has no {name}; the earlier one is saved as {backup_path}"
                logging.getLogger("phytomer").warning(message)
            del state[name]
        except WriteError, OSError:
            error_messages.append(f"{path} is outdated, but cannot be removed")
    write_text(state_path, json.dumps(state))
    if error_messages:
        raise WriteError(
            f"{error_messages[0]}. If it is open in Excel, close it. The results are kept, so the "
            "same command will now only write the tables"
        )


def _back_up_table(path: Path) -> Path:
    """Copy `path` to a new numbered backup, unless the last one is identical. Returns that path."""
    numbers = count(1)
    last_path = None
    while (backup_path := path.with_stem(f"{path.stem}.backup-{next(numbers)}")).exists():
        last_path = backup_path
    if last_path and compute_digest([last_path]) == compute_digest([path]):
        return last_path
    copy_file(path, backup_path)
    return backup_path
