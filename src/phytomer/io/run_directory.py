"""An output directory's `run.json`, and the lock that gives one run exclusive write access."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phytomer import __version__
from phytomer.errors import SettingError, WriteError
from phytomer.io.atomic import remove_temporary_files, write_text
from phytomer.io.media import is_footage

FORMAT_VERSION = 1
# Windows limits a plain path to 259 characters, and a run adds a name and up to 60 more.
MAX_PLAIN_DIRECTORY_LENGTH = 140
WORK_DIRECTORY = ".work"  # Hidden, so that input discovery skips it.
SINGLE_PLANTS, EXPORT_DIRECTORY = "single-plants", "export"
OUTPUT_FILES = (
    "run.json",
    "plants.csv",
    "organs.csv",
    "variables.csv",
    "report.html",
    "branches.csv",
    "growth.csv",
    "subjects.csv",
    "summary.csv",
)
CORRECTIONS, SUPERSEDED, PROVENANCE_FILE = "corrections", "superseded", "provenance.json"
OUTPUT_SUBDIRECTORIES = (
    "clouds",
    "report",
    "cameras",
    SINGLE_PLANTS,
    CORRECTIONS,
    SUPERSEDED,
    EXPORT_DIRECTORY,
)
TABLE_BACKUP = re.compile(
    r"(plants|organs|branches|growth|subjects|summary|variables)\.backup-\d+\.csv"
)


def extend_path_limit(directory: Path) -> Path:
    """Return `directory`, in extended-length form if Windows could refuse the paths inside it."""
    path = os.path.abspath(directory)
    if os.name != "nt" or len(path) <= MAX_PLAIN_DIRECTORY_LENGTH or path.startswith("\\\\?\\"):
        return directory
    return Path("\\\\?\\" + (f"UNC{path[1:]}" if path.startswith("\\\\") else path))


def is_output_entry(name: str) -> bool:
    """Return whether a run writes the file or subdirectory `name` in its output directory."""
    fixed_names = (*OUTPUT_FILES, *OUTPUT_SUBDIRECTORIES, PROVENANCE_FILE, WORK_DIRECTORY)
    return name in fixed_names or bool(TABLE_BACKUP.fullmatch(name))


def read_run_command(directory: Path) -> str | None:
    """Return the phytomer command that wrote `directory`, or None if there is none."""
    try:
        manifest = json.loads((directory / "run.json").read_bytes())
        return str(manifest["command"]) if manifest["program"] == "phytomer" else None
    except OSError, ValueError, KeyError, TypeError:
        return None


@contextmanager
def open_run_directory(
    directory: Path,
    command: str,
    settings: dict[str, Any],
    sources: Collection[Path] = (),
    **manifest_entries: Any,
) -> Iterator[None]:
    """Lock `directory` for one run of `command`, and write its `run.json`.

    Raises `SettingError` if the run could overwrite one of `sources` or a file of another program.
    """
    from filelock import FileLock, Timeout

    _check_overwrites(directory, command, sources)
    directory = extend_path_limit(directory)
    try:
        (directory / WORK_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / WORK_DIRECTORY / "lock", timeout=0)
        lock.acquire()
    except Timeout as error:
        raise WriteError(f"another run is writing to {directory}; let it finish") from error
    except OSError as error:
        raise WriteError(f"{directory} cannot be written: {error.strerror}") from error
    try:
        remove_temporary_files(directory)
        manifest = {
            "program": "phytomer",
            "format_version": FORMAT_VERSION,
            "program_version": __version__,
            "command": command,
            "settings": settings,
        }
        write_text(directory / "run.json", json.dumps(manifest | manifest_entries, indent=2) + "\n")
        yield
    finally:
        lock.release()


def _check_overwrites(directory: Path, command: str, sources: Collection[Path]) -> None:
    remedy = "choose another output directory"
    subdirectories = [directory.resolve() / name for name in OUTPUT_SUBDIRECTORIES]
    for source in sources:
        if not set(source.resolve().parents).isdisjoint(subdirectories):
            raise SettingError(f"{source} would be overwritten; {remedy}")
    if (previous_command := read_run_command(directory)) not in (None, command):
        raise SettingError(f"{directory} holds results of {previous_command}; {remedy}")
    if previous_command is None:
        for name in (*OUTPUT_FILES, PROVENANCE_FILE, *["cameras"] * any(map(is_footage, sources))):
            if (directory / name).exists():
                raise SettingError(
                    f"{directory / name} is not from phytomer and would be overwritten; {remedy}"
                )
