"""Export of every plant of an output directory."""

import csv
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import phytomer
from phytomer.batch.corrections import is_edited
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.source_digests import read_json_state
from phytomer.errors import PhytomerError, ReadError, SettingError
from phytomer.io.run_directory import read_run_command
from phytomer.traits.table import Row, unescape_cell


def export_directory(path: Path, file_format: str) -> Iterator[tuple[str, Path | PhytomerError]]:
    """Export the plants of the output directory `path`. Yields each name with its file or error.

    The clouds are measured again, so corrections are exported even if no run has seen them.
    """
    if (command := read_run_command(path)) not in ("segment", "measure", "count"):
        raise SettingError(f"{path} is not an output directory of segment, measure or count")
    directory = OutputDirectory(path)
    run_settings = json.loads((path / "run.json").read_bytes())["settings"]
    tracked_rows: dict[str, dict[int, Row]] = {}
    for row in _read_table(path / "organs.csv"):
        if row.get("track_id"):
            columns = {key: row[key] for key in ("track_id", "azimuth", "points")}
            tracked_rows.setdefault(row["plant"], {})[int(row["instance"])] = columns
    for row in _read_table(path / "plants.csv"):
        if row["status"] == "failed":
            continue
        name = row["plant"]
        try:
            plant = measure_output_cloud(directory, row, run_settings, command == "count")
            _restore_tracks(plant, tracked_rows.get(name, {}))
            plant.export(export_path := directory.get_export_path(name, file_format))
            yield name, export_path
        except PhytomerError as error:
            yield name, error


def measure_output_cloud(
    directory: OutputDirectory, row: Row, run_settings: dict[str, Any], has_siliques: bool
) -> phytomer.Plant:
    """Measure the cloud of the plant `row` as its run did, with its own units and vertical."""
    cached = read_json_state(directory.get_result_path(row["plant"])).get("result", {})
    settings = cached.get("scan_settings") or run_settings
    cloud = phytomer.read(cloud_path := directory.get_cloud_path(row["plant"]))
    units = settings.get("units") or cloud.units
    if bool(units) != (row["unit"] == "cm"):
        raise ReadError("its units are no longer in the result cache; repeat the run")
    organs = "siliques" if has_siliques else run_settings.get("organs")
    plant = phytomer.measure(
        replace(cloud, units=None), units=units, up=settings.get("up"), organs=organs
    )
    if (base := settings.get("base")) and not is_edited(cloud_path):
        plant = replace(plant, _base_estimate=np.array(base))
    return plant


def _restore_tracks(plant: phytomer.Plant, tracked_rows: dict[int, Row]) -> None:
    """Copy the series' columns from `tracked_rows` to the organs that are unedited since."""
    for row in plant.organs:
        tracked = tracked_rows.get(row["instance"])
        if tracked and tracked["points"] == str(row["points"]):
            azimuth = float(tracked["azimuth"]) if tracked["azimuth"] else None
            row |= {"track_id": int(tracked["track_id"]), "azimuth": azimuth}


def _read_table(path: Path) -> Iterator[Row]:
    """Yield the rows of the CSV table `path`, without the apostrophes that escape formulas."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if not {"plant", "unit"} <= {*(reader.fieldnames or ())}:
                raise ReadError(f"{path} is not as phytomer wrote it; repeat the run")
            yield from (row | {"plant": unescape_cell(row["plant"])} for row in reader)
    except (OSError, UnicodeError, csv.Error) as error:
        raise ReadError(f"{path} cannot be read; repeat the run") from error
