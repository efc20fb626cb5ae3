"""Unique names for inputs, and matching of those names to the rows of a spreadsheet."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path, PurePosixPath

from phytomer.errors import ReadError
from phytomer.io import READERS, UNSUPPORTED_FORMATS
from phytomer.io.media import VIDEO_SUFFIXES

INPUT_SUFFIXES = frozenset((*READERS, *UNSUPPORTED_FORMATS, *VIDEO_SUFFIXES))


def get_input_stem(path: Path) -> str:
    """Return a directory's name, or a file's without its extension (`.txt.gz` counts as one)."""
    if path.is_dir():
        return path.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def assign_unique_names(depths: dict[Path, int]) -> dict[Path, str]:
    """Name each absolute path in `depths` by that many trailing parts, without its extension.

    Files that differ only in their extension keep it. Other clashing names get more parts.
    """
    depths = dict(depths)
    stems = {path: path.parent / get_input_stem(path) for path in depths}
    stem_counts = Counter(fold_name(str(stem)) for stem in stems.values())
    parts = {
        path: (
            path.drive.strip(":\\"),
            *(path if stem_counts[fold_name(str(stem))] > 1 else stem).parts[1:],
        )
        for path, stem in stems.items()
    }
    while True:
        names = {path: "/".join(filter(None, parts[path][-depths[path] :])) for path in depths}
        name_counts = Counter(map(fold_name, names.values()))
        clashing = [path for path, name in names.items() if name_counts[fold_name(name)] > 1]
        if not clashing:
            return names
        for path in clashing:
            if depths[path] > len(path.parts):
                raise ReadError(f"{path}: another input has the same name but for letter case")
            depths[path] += 1


def match_names(names: Iterable[str], row_keys: Iterable[str]) -> dict[str, str]:
    """Map each of the input `names` to the spreadsheet row in `row_keys` that refers to it, if any.

    A row's key is the name or its last parts. Letter case, Unicode normalization and a file
    extension are ignored, and so are leading zeros, which Excel drops.
    """
    row_keys = list(row_keys)
    with_suffix, without_suffix = defaultdict(list), defaultdict(list)
    for key in row_keys:
        path = PurePosixPath(fold_name(key.replace("\\", "/")))
        with_suffix[_split_parts(path)].append(key)
        without_suffix[_split_parts(_strip_input_suffixes(path))].append(key)
    matches, exact_keys = {}, set(row_keys)
    for name in names:
        path = PurePosixPath(fold_name(name))
        stem = _strip_input_suffixes(path)
        lookups = [(with_suffix, path)] * (stem != path) + [(without_suffix, stem)]
        tails = (
            index[_split_parts(variant)[start:]]
            for index, variant in lookups
            for start in range(len(variant.parts))
        )
        candidates = [name] if name in exact_keys else next(filter(None, tails), [])
        if stem != path:  # A row for the same stem with another extension is another input's.
            candidates = [key for key in candidates if _has_compatible_suffix(key, path.suffix)]
        if len(candidates) > 1:
            raise ReadError(f"the rows {' and '.join(candidates)} could each mean {name}; keep one")
        if candidates:
            matches[name] = candidates[0]
    return matches


def fold_name(name: str) -> str:
    """Return `name` as Windows and macOS compare file names: caseless, with composed accents."""
    return unicodedata.normalize("NFC", name.casefold())


def hash_name(name: str) -> str:
    """Return a hexadecimal file stem for `name`, which needs no escaping in paths or URLs."""
    return sha256(name.encode(errors="replace")).hexdigest()[:16]


def _strip_input_suffixes(path: PurePosixPath) -> PurePosixPath:
    while path.suffix in INPUT_SUFFIXES:
        path = path.with_suffix("")
    return path


def _has_compatible_suffix(row_key: str, suffix: str) -> bool:
    return PurePosixPath(row_key.lower()).suffix not in INPUT_SUFFIXES - {suffix}


def _split_parts(path: PurePosixPath) -> tuple[str, ...]:
    return tuple(part.lstrip("0") if part.isdigit() else part for part in path.parts)
