"""Classification of the files in an input directory as clouds, videos, photos or other files."""

import json
import re
from enum import Enum
from pathlib import Path

from phytomer.io import READERS, UNSUPPORTED_FORMATS, media
from phytomer.io.spreadsheets import is_spreadsheet

# Suffixes that notes and logs have too, so that only the content tells them from a cloud.
AMBIGUOUS_SUFFIXES = (".txt", ".csv", ".tsv")
SNIFF_BYTES = 1 << 16
# A line that holds three or more numbers.
POINT_ROW = re.compile(r"^.*?\d(?:[^\w\n]{0,2}[ \t,;|]+[^\w\n]{0,3}\d[\d.e+-]*){2}", re.MULTILINE)
# A cloud has a point on most lines; a note with a few numbers in it does not.
MIN_POINT_ROW_FRACTION = 0.5
MAX_SNIFFED_LINE_LENGTH = 200
COLMAP_CAMERA_FILES = ("cameras.txt", "images.txt", "frames.txt", "rigs.txt")
CLOUDCOMPARE_MAGIC = b"CCB"


class FileType(Enum):
    """What a file holds. Each value is the reason given when a command does not read that type."""

    CLOUD = "clouds, which this command does not take"
    VIDEO = "videos, which this command does not take"
    PHOTO = "photos, which this command does not take"
    SPREADSHEET = "spreadsheets; join one to the tables with --metadata"
    NOTE = "text that is not a table of points"
    OTHER = "not a scan, a video or a photo"


def classify_file(path: Path) -> FileType:
    """Return the type of `path`. Unsupported scan and video formats count as clouds and videos."""
    suffix = path.suffix.lower()
    if suffix in (*media.VIDEO_SUFFIXES, *media.UNSUPPORTED_VIDEO_SUFFIXES):
        return FileType.VIDEO
    if suffix in (*media.PHOTO_SUFFIXES, *media.UNSUPPORTED_PHOTO_SUFFIXES):
        return FileType.PHOTO
    if is_spreadsheet(path):
        return FileType.SPREADSHEET
    if suffix in AMBIGUOUS_SUFFIXES and _is_note(path):
        return FileType.NOTE
    if suffix == ".gz":
        suffix = Path(path.stem).suffix.lower()
    is_cloud = suffix in READERS or suffix in UNSUPPORTED_FORMATS
    is_cloudcompare = suffix == ".bin" and _read_prefix(path).startswith(CLOUDCOMPARE_MAGIC)
    return FileType.CLOUD if is_cloud or is_cloudcompare else FileType.OTHER


def _is_note(path: Path) -> bool:
    """Return whether `path` is prose. An empty or unreadable file may be a broken scan."""
    if path.name in COLMAP_CAMERA_FILES and path.with_name("points3D.txt").exists():
        return True
    prefix = _read_prefix(path)
    lines = prefix.decode(json.detect_encoding(prefix), "replace").splitlines()
    lines = [line[:MAX_SNIFFED_LINE_LENGTH] for line in lines if line.strip(" \t,;")]
    point_row_count = len(POINT_ROW.findall("\n".join(lines).lower().replace("nan", "0")))
    return point_row_count < MIN_POINT_ROW_FRACTION * len(lines)


def _read_prefix(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(SNIFF_BYTES)
    except OSError:
        return b""
