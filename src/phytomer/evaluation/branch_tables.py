"""The branch numbers and branch table of an input of `evaluate`."""

import csv
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.evaluation.branch_metrics import BranchRows

COLUMN_TYPES = {"branch": int, "order": int, "silique_count": int, "length": float, "angle": float}
MAX_BRANCH_NUMBER = 1000


def get_branch_numbers(cloud: Cloud) -> np.ndarray | None:
    """Return the field `branch` (N,) of `cloud`, or None unless it holds branch numbers."""
    values = cloud.get_field("branch")
    if values is None or not np.all((values >= 0) & (values <= MAX_BRANCH_NUMBER)):
        return None
    return np.rint(values).astype(np.int32)


def read_branch_rows(cloud_path: Path) -> BranchRows:
    """Return the rows of `branches.csv` for a cloud in an output directory, or else no rows."""
    for directory in cloud_path.parents:
        table_path = directory.parent / "branches.csv"
        if directory.name == "clouds" and table_path.is_file():
            name = cloud_path.relative_to(directory).with_suffix("").as_posix()
            return _read_table(table_path, table_path.stat().st_mtime_ns).get(name, [])
    return []


@lru_cache(maxsize=2)
def _read_table(path: Path, _mtime_ns: int) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of `path` by plant. `_mtime_ns` invalidates the cache when it changes."""
    plants: dict[str, list[dict[str, Any]]] = {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                cells = {
                    key: parse(row[key]) if row[key] or parse is int else None
                    for key, parse in COLUMN_TYPES.items()
                }
                plants.setdefault(row["plant"], []).append(cells | {"unit": row["unit"]})
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ReadError(f"{path} is not a table of branches as phytomer writes it") from error
    return plants
