"""Recognition of videos and photos by their suffix."""

from pathlib import Path

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".mts", ".m2ts", ".webm")
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".tif", ".tiff")
UNSUPPORTED_VIDEO_SUFFIXES = (
    *(".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".vob", ".3gp", ".ogv", ".mxf"),
    *(".insv", ".360", ".braw", ".hevc", ".h264"),
)
UNSUPPORTED_PHOTO_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
    *(".webp", ".avif", ".jxl", ".bmp"),
)
# Among other inputs, a directory with fewer photos holds snapshots of plants, not an orbit.
MIN_ORBIT_PHOTOS = 10


def list_photos(directory: Path, suffixes: tuple[str, ...] = PHOTO_SUFFIXES) -> list[Path]:
    """Return the files directly in `directory` that have one of `suffixes`, sorted, not hidden."""
    paths = sorted(directory.iterdir())
    return [path for path in paths if path.suffix.lower() in suffixes and path.name[0] != "."]


def list_footage(directory: Path) -> list[Path]:
    """Return the photos of the orbit in `directory`, or its video clips if it has few photos."""
    photos = list_photos(directory)
    clips = list_photos(directory, VIDEO_SUFFIXES) if len(photos) < MIN_ORBIT_PHOTOS else []
    return clips or photos


def is_footage(path: Path) -> bool:
    """Return whether the input at `path` is a video or a photo directory, and not a cloud."""
    return path.suffix.lower() in (*VIDEO_SUFFIXES, *UNSUPPORTED_VIDEO_SUFFIXES) or path.is_dir()


def describe_unsupported_footage(path: Path) -> str | None:
    """Return what to export if the footage at `path` is in a format that is not read."""
    if path.is_dir():
        photos = [] if list_photos(path) else list_photos(path, UNSUPPORTED_PHOTO_SUFFIXES)
        return f"{photos[0].suffix} photos are not supported; export JPEG" if photos else None
    if path.suffix.lower() in UNSUPPORTED_VIDEO_SUFFIXES:
        return f"{path.suffix} videos are not supported; export MP4 (H.264 or HEVC)"
    return None
