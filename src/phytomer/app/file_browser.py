"""Directory listings for the page's file chooser. They give names, never a file's content."""

import os
from pathlib import Path
from typing import Any

from phytomer.errors import ReadError
from phytomer.io.input_discovery import SYSTEM_NAMES
from phytomer.io.run_directory import read_run_command

MAX_ENTRY_COUNT = 2000


def resolve_path(text: str) -> Path:
    """Return the absolute path for `text`, which Windows' "Copy as path" puts in quotes."""
    return Path(os.path.abspath(os.path.expanduser(text.strip().strip('"'))))  # noqa: PTH111


def list_directory(text: str) -> dict[str, Any]:
    """List the directory `text`, or its nearest existing ancestor; by default the home directory.

    Subdirectories come first, and hidden entries are left out.
    """
    path = resolve_path(text) if text else Path.home()
    try:
        directory = next(item for item in (path, *path.parents, Path.home()) if item.is_dir())
        with os.scandir(directory) as iterator:
            entries = sorted(
                (not os.path.isdir(entry), entry.name.lower(), entry.name)  # noqa: PTH112
                for entry in iterator
                if entry.name[0] != "." and entry.name.lower() not in SYSTEM_NAMES
            )
    except OSError as error:
        raise ReadError(f"{path} cannot be listed: {error.strerror}") from error
    return {
        "path": str(directory),
        "parent": str(directory.parent) if directory.parents else None,
        "hasResults": bool(read_run_command(directory)),
        "entries": [
            {"name": name, "path": str(directory / name), "isDirectory": not is_file}
            | {"hasResults": not is_file and bool(read_run_command(directory / name))}
            for is_file, _, name in entries[:MAX_ENTRY_COUNT]
        ],
        "unlistedCount": max(len(entries) - MAX_ENTRY_COUNT, 0),
        "shortcuts": _list_shortcuts(),
    }


def _list_shortcuts() -> list[tuple[str, str]]:
    """Return the title and the path of the user's standard directories, and of each drive."""
    home = Path.home()
    paths = {"Home": home} | {name: home / name for name in ("Desktop", "Documents", "Downloads")}
    drives = getattr(os, "listdrives", lambda: ["/"])()
    paths |= {drive: Path(drive) for drive in drives} | {"Volumes": Path("/Volumes")}
    return [(title, str(path)) for title, path in paths.items() if path.is_dir()]
