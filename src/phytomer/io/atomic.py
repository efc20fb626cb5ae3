"""Atomic file writes and moves: a file appears complete or not at all."""

import codecs
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copyfileobj
from typing import BinaryIO

from phytomer.errors import WriteError

# On Windows, a virus scanner or OneDrive holds a new file open for some milliseconds.
REPLACE_TIMEOUT_SECONDS = 2


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block ends without an exception."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("x+b") as file:
            yield file
        _replace_with_retries(temporary_path, path)
    except OSError as error:
        raise WriteError(f"{path} cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str | Iterable[str], encoding: str = "utf-8") -> None:
    """Write a string or lines to `path` atomically. Unencodable characters become `?`."""
    with open_atomic(path) as file:
        file.writelines(
            codecs.iterencode([text] if isinstance(text, str) else text, encoding, "replace")
        )


def copy_file(source: Path, destination: Path) -> None:
    """Copy the content of `source` to `destination` atomically."""
    with open_atomic(destination) as output, source.open("rb") as file:
        copyfileobj(file, output)


def move_file(source: Path, destination: Path) -> None:
    """Rename `source` to `destination` on the same file system, creating its directory."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        _replace_with_retries(source, destination)
    except OSError as error:
        raise WriteError(f"{source} cannot be moved: {error.strerror or error}") from error


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files of `open_atomic` that a killed run left under `directory`."""
    for temporary_path in directory.rglob(f".{'[0-9a-f]' * 12}.part"):
        temporary_path.unlink(missing_ok=True)


def _replace_with_retries(source: Path, destination: Path) -> None:
    try:
        source.replace(destination)
    except PermissionError:
        import tenacity  # Only here: the import takes longer than most writes.

        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PermissionError),
            wait=tenacity.wait_exponential(0.005, max=0.25),
            stop=tenacity.stop_after_delay(REPLACE_TIMEOUT_SECONDS),
            reraise=True,
        )(source.replace, destination)
