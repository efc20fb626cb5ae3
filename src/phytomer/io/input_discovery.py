"""Discovery of inputs among files, directories and wildcards, with a reason for each omission."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from phytomer.errors import ReadError, SettingError
from phytomer.io.file_types import AMBIGUOUS_SUFFIXES, FileType, classify_file
from phytomer.io.input_names import assign_unique_names, fold_name
from phytomer.io.media import MIN_ORBIT_PHOTOS
from phytomer.io.run_directory import SINGLE_PLANTS, is_output_entry, read_run_command

# The clip of a Live Photo lasts up to 3 s; an orbit takes several times as long.
MAX_LIVE_PHOTO_SECONDS = 5
# Beside photos, these hold the photos themselves or their poses far more often than a scan.
PHOTO_COMPANION_SUFFIXES = (".zip", ".npy", ".npz")
# Beside photos, a smaller text file is a log or a calibration: a plant has hundreds of rows.
MIN_TEXT_CLOUD_BYTES = 10_000
SYSTEM_NAMES = frozenset(
    ("$recycle.bin", "recycler", "system volume information", "__macosx", "lost+found", "@eadir")
) | {"#recycle", "thumbs.db", "desktop.ini"}


@dataclass
class InputDiscovery:
    """A search for the inputs of one command."""

    labelled: bool = False
    """Whether an output directory stands for its labelled clouds, even if it holds other inputs."""
    clouds: bool = True
    footage: bool = False
    """Whether videos and photo directories are inputs."""
    join_clips: bool = False
    """Whether a directory with several videos is one input."""
    skipped: dict[Path, str] = field(default_factory=dict)
    """The reason why each entry of the searched directories is not an input."""
    _visited: dict[Path, Path] = field(default_factory=dict)

    def find_inputs(self, paths: Sequence[Path]) -> dict[str, Path]:
        """Return the inputs at and below `paths`, by their unique names.

        Raises `SettingError` if one of `paths` does not exist.
        """
        sources: dict[Path, Path] = {}
        depths: dict[Path, int] = {}
        for path in _expand_wildcards(paths):
            root, inputs = self._search_directory(path) if path.is_dir() else (path, [path])
            for source in inputs:
                absolute_path = Path(os.path.abspath(source))
                sources.setdefault(absolute_path, source)
                depths.setdefault(absolute_path, len(source.relative_to(root).parts) or 1)
        if paths and not sources:
            expected = ", ".join(["clouds"] * self.clouds + ["videos or photos"] * self.footage)
            raise ReadError(f"{paths[0]}: the directory holds no {expected}")
        self.skipped = {
            path: reason
            for path, reason in self.skipped.items()
            if Path(os.path.abspath(path)) not in sources
        }
        return {name: sources[path] for path, name in assign_unique_names(depths).items()}

    def _search_directory(self, directory: Path) -> tuple[Path, list[Path]]:
        """Return the directory that names are relative to, and the inputs below it."""
        command, root = read_run_command(directory), directory
        self._visited = {}
        inputs = [] if command and self.labelled else list(self._walk(root, root))
        if command and not inputs:
            root /= SINGLE_PLANTS if command == "split" and not self.labelled else "clouds"
            inputs = list(self._walk(root, root))
            self.skipped.pop(directory, None)
        if not inputs:
            photos = [
                path
                for path in self.skipped
                if path.parent == root and classify_file(path) is FileType.PHOTO
            ]
            if not (self.footage and photos):
                self.skipped[directory] = "directories that hold no input"
                return root, []
            inputs = [root]
            for photo in photos:
                del self.skipped[photo]
        return root, inputs

    def _walk(self, directory: Path, root: Path) -> Iterator[Path]:
        """Yield the inputs below `directory` in name order, following links without cycles."""
        target, root_target = directory.resolve(), root.resolve()
        if directory != root and root_target.is_relative_to(target):
            self.skipped[directory] = "links to a directory that holds them"
            return
        is_link = directory != root and target != directory.parent.resolve() / directory.name
        is_repeat = is_link and target.is_relative_to(root_target) and not _is_hidden(target, root)
        if is_repeat or self._visited.setdefault(target, directory) != directory:
            self.skipped[directory] = "links to a directory that is read under another name"
            return
        try:
            entries = sorted(directory.iterdir(), key=lambda path: path.name)
        except OSError as error:
            self.skipped[directory] = f"directories that cannot be listed ({error.strerror})"
            return
        if read_run_command(directory):
            self.skipped[directory] = "the results of an earlier run"
            entries = [path for path in entries if not is_output_entry(path.name)]
        files, subdirectories = [], []
        for path in entries:
            if path.name[0] == "." or path.name.lower() in SYSTEM_NAMES:
                self.skipped[path] = "hidden or system files"
            elif path.is_dir():
                subdirectories.append(path)
            elif path.exists() and not path.is_file():
                self.skipped[path] = FileType.OTHER.value
            else:
                files.append(path)
        yield from self._select_inputs(directory, files)
        for subdirectory in subdirectories:
            yield from self._walk(subdirectory, root)

    def _select_inputs(self, directory: Path, files: list[Path]) -> list[Path]:
        """Return the inputs among the `files` of `directory`, or the directory for its photos."""
        by_type = defaultdict(list)
        for path in files:
            by_type[file_type := classify_file(path)].append(path)
            self.skipped[path] = file_type.value
        clouds = by_type[FileType.CLOUD] if self.clouds else []
        videos, photos = (
            (by_type[FileType.VIDEO], by_type[FileType.PHOTO]) if self.footage else ([], [])
        )
        photo_stems = {fold_name(photo.stem) for photo in photos}
        live_clips = {video for video in videos if _is_live_photo_clip(video, photo_stems)}
        self.skipped |= dict.fromkeys(sorted(live_clips), "the clips of Live Photos")
        videos = [video for video in videos if video not in live_clips]
        is_orbit = len(photos) >= MIN_ORBIT_PHOTOS * max(len(videos), 1)
        if is_orbit and all(map(_is_photo_companion, clouds)):
            reason = "beside a plant's photos; name each as an input to read it"
            self.skipped |= dict.fromkeys(clouds + videos, reason)
            inputs, read_files = [directory], photos
        else:
            reason = f"photos beside scans or videos, or fewer than {MIN_ORBIT_PHOTOS} together"
            self.skipped |= dict.fromkeys(photos, reason)
            inputs = read_files = sorted(clouds + videos, key=lambda path: path.name)
            if self.join_clips and len(videos) > 1 and len(photos) < MIN_ORBIT_PHOTOS:
                inputs = [directory, *clouds]
        for path in read_files:
            del self.skipped[path]
        return inputs


def discover_inputs(paths: Sequence[Path], labelled: bool = False) -> dict[str, Path]:
    """Return the clouds at and below `paths` by their unique names; see `InputDiscovery`."""
    return InputDiscovery(labelled).find_inputs(paths)


def _expand_wildcards(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield `paths` with wildcards expanded, which Windows leaves to the program."""
    for path in paths:
        matches = [str(path)] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not matches:
            raise SettingError(f"{path}: no such file or directory")
        yield from map(Path, matches)


def _is_hidden(target: Path, root: Path) -> bool:
    return any(part[0] == "." for part in target.relative_to(root.resolve()).parts)


def _is_live_photo_clip(video: Path, photo_stems: set[str]) -> bool:
    if fold_name(video.stem) not in photo_stems:
        return False
    import av

    try:
        with video.open("rb") as file, av.open(file, "r") as container:
            return (container.duration or 0) <= MAX_LIVE_PHOTO_SECONDS * av.time_base
    except OSError, av.FFmpegError:  # A plant's video must fail, but an orbit's clip must not.
        return len(photo_stems) >= MIN_ORBIT_PHOTOS


def _is_photo_companion(path: Path) -> bool:
    """Return whether `path`, beside photos, is more likely to describe them than to be a scan."""
    is_text = path.suffix.lower() in AMBIGUOUS_SUFFIXES and path.is_file()
    is_small_text = is_text and path.stat().st_size < MIN_TEXT_CLOUD_BYTES
    is_sparse_model = path.name == "points3D.txt"
    return is_small_text or is_sparse_model or path.suffix.lower() in PHOTO_COMPANION_SUFFIXES
