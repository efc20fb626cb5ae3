"""Content-addressed disk cache for the outputs of the reconstruction stages."""

import hashlib
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phytomer.errors import ReadError
from phytomer.io.atomic import open_atomic

type Arrays = dict[str, np.ndarray]

# Part of every key. Increment it when a stage's output or layout changes, to invalidate old
# entries.
VERSION = "11"


@dataclass(frozen=True)
class StageCache:
    """A cache `directory`, and the `key` that identifies the inputs of its entries."""

    directory: Path
    key: str = VERSION

    def derive(self, files: Iterable[Path], *, include_names: bool = True) -> StageCache:
        """Return a cache whose key also covers the content, and optionally names, of `files`."""
        digest = hashlib.sha256(self.key.encode())
        for path in files:
            try:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise ReadError(f"{path.name} cannot be read: {error.strerror}") from error
            digest.update(path.name.encode(errors="replace") if include_names else b"")
        return StageCache(self.directory, digest.hexdigest()[:16])

    def get_path(self, name: str) -> Path:
        """Return the path of the entry `name` under this key."""
        return self.directory / f"{self.key}-{name}"

    def load_or_compute(self, stage: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays of `stage`; call `compute` if they are missing or corrupt."""
        path = self.get_path(f"{stage}.npz")
        corruption_errors = (OSError, ValueError, EOFError, zipfile.BadZipFile)
        with (
            suppress(*corruption_errors),
            path.open("rb") as cached_file,
            np.load(cached_file) as arrays,
        ):
            return dict(arrays)
        arrays = compute()
        with open_atomic(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
        return arrays
