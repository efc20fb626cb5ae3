"""The source, subject and crop of each training scan, and the cross-validation folds."""

import csv
import json
import logging
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from phytomer.errors import ReadError, SettingError
from phytomer.io.formats.ply import has_valid_checksum
from phytomer.io.input_discovery import discover_inputs
from phytomer.io.run_directory import read_run_command
from phytomer.settings.shoots import CROPS, OTHER_CROP

MANIFEST_COLUMNS = ("file", "source", "subject", "crop")
# In a file name: a calendar date, a day such as _D08, or the middle number of NAME_31_1.
DATE_PATTERN = re.compile(
    r"[_ -]?\d{4}([_.-]?)\d\d\1\d\d(?!\d)|(?:^|[_ -])d(?:ay)?\d+$|_\d+(?=_\d+$)", re.IGNORECASE
)


class ScanRecord(NamedTuple):
    """A labelled scan. `source` names its scanner or data set, and `subject` its physical plant.

    A `fold` from 1 up fixes the subject's cross-validation fold.
    """

    path: Path
    source: str
    subject: str
    crop: str
    fold: int = 0


def discover_scans(inputs: list[Path], default_crop: str | None) -> list[ScanRecord]:
    """Return the scans of `inputs`: clouds, directories, output directories and CSV manifests.

    `default_crop` applies to the scans whose crop is not in a manifest.
    """
    records: list[ScanRecord] = []
    other_inputs = []
    for path in inputs:
        if _is_manifest(path):
            records += read_manifest(path)
        elif read_run_command(path) == "segment":
            records += _list_corrected_scans(path, default_crop)
        else:
            other_inputs.append(path)
    paths = list(discover_inputs(other_inputs, labelled=True).values()) if other_inputs else []
    crops = [default_crop or _find_directory_crop(path) for path in paths]
    if unknown_count := crops.count(None):
        logging.getLogger("phytomer").warning(
            f"{unknown_count} scans have no crop and are trained as maize; set --crop to change it"
        )
    records += [
        _infer_record(path, crop or "maize") for path, crop in zip(paths, crops, strict=True)
    ]
    # Sorted, so that the model does not depend on the order of the arguments.
    return sorted(set(records), key=lambda record: record.path.as_posix())


def read_manifest(path: Path) -> list[ScanRecord]:
    """Read the CSV file at `path`, with `MANIFEST_COLUMNS` and optionally the column `fold`.

    Its files are relative to its directory.
    """
    records = []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        for line_number, row in enumerate(csv.DictReader(file), 2):
            cells = [(row.get(column) or "").strip() for column in MANIFEST_COLUMNS]
            if not all(cells):
                raise ReadError(
                    f"{path}, line {line_number}: {MANIFEST_COLUMNS[cells.index('')]} is missing"
                )
            name, source, subject, crop = cells
            crop = crop.lower() if crop.lower() in CROPS else OTHER_CROP
            if not (fold := (row.get("fold") or "").strip() or "0").isdecimal():
                raise ReadError(f"{path}, line {line_number}: fold is {fold!r}, not a whole number")
            records.append(ScanRecord(path.parent / name, source, subject, crop, int(fold)))
    if not records:
        raise ReadError(f"the manifest {path} lists no scans")
    return records


def split_by_subject(records: list[ScanRecord], fold_count: int) -> list[list[ScanRecord]]:
    """Assign the subjects of `records` round-robin to folds, source by source."""
    ordered = sorted(records, key=lambda record: (record.source, record.crop, record.subject))
    subjects = dict.fromkeys(record.subject for record in ordered)
    _require_group_count(len(subjects), fold_count, "folds", "subjects")
    ranks = {subject: rank for rank, subject in enumerate(subjects)}
    ranks |= {record.subject: record.fold - 1 for record in records if record.fold}
    return [
        [record for record in records if ranks[record.subject] % fold_count == fold]
        for fold in range(fold_count)
    ]


def split_by_source(records: list[ScanRecord], fold_count: int) -> list[list[ScanRecord]]:
    """Assign whole sources to folds, largest first and in alternating directions."""
    sources = [source for source, _ in Counter(record.source for record in records).most_common()]
    _require_group_count(len(sources), fold_count, "source_folds", "sources")
    cycle = [*range(fold_count), *reversed(range(fold_count))]
    return [
        [record for record in records if cycle[sources.index(record.source) % len(cycle)] == fold]
        for fold in range(fold_count)
    ]


def _require_group_count(group_count: int, fold_count: int, setting: str, groups: str) -> None:
    if group_count < fold_count:
        raise SettingError(f"{setting} is {fold_count}, but the scans have {group_count} {groups}")


def _is_manifest(path: Path) -> bool:
    """Return whether `path` is a CSV file whose header has the column `file`."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return MANIFEST_COLUMNS[0] in next(csv.reader(file), [])


def _list_corrected_scans(directory: Path, default_crop: str | None) -> list[ScanRecord]:
    """Return the clouds of the output `directory` of `segment` that the user has edited."""
    paths = [path for path in (directory / "clouds").rglob("*.ply") if not has_valid_checksum(path)]
    if not paths:
        raise SettingError(
            f"{directory} has no corrected plants; to train on its predictions, "
            f"give {directory / 'clouds'}"
        )
    run_crop = json.loads((directory / "run.json").read_bytes())["settings"].get("crop", "maize")
    return [
        _infer_record(path, default_crop or run_crop)._replace(source=directory.as_posix())
        for path in paths
    ]


def _find_directory_crop(path: Path) -> str | None:
    return next((part.lower() for part in path.parts[::-1] if part.lower() in CROPS), None)


def _infer_record(path: Path, crop: str) -> ScanRecord:
    """Take the source from the directory, and the subject from the file name without its date.

    If the file name is only a date, the subject is the directory's name.
    """
    subject = DATE_PATTERN.sub("", path.stem) or path.parent.name
    return ScanRecord(path, path.parent.as_posix(), subject, crop)
