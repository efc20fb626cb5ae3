"""Digests of file content."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def compute_digest(paths: Iterable[Path]) -> str:
    """Return the hexadecimal SHA-1 of the concatenated content of `paths`."""
    digest = hashlib.sha1(usedforsecurity=False)
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
