"""A single scan in a gzip file or ZIP archive, extracted to a temporary directory."""

import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from isal import igzip

from phytomer.cloud import Cloud
from phytomer.errors import ReadError
from phytomer.io import READERS, TEXT_FORMATS, UNSUPPORTED_FORMATS, dispatch_reader

MAX_UNPACKED_BYTES = 8 * 10**9
# Scans compress by a factor of 2 to 20, and decompression bombs by about 1,000. Small files are
# exempt, since they cost nothing and can be very repetitive.
MAX_COMPRESSION_RATIO, RATIO_EXEMPT_BYTES = 100, 50 * 10**6
BLOCK_BYTES = 1 << 20
ARCHIVE_SUFFIXES = (".gz", ".zip", ".tar")
ENCRYPTED_FLAG = 1


def read_cloud(path: Path) -> Cloud:
    """Extract the scan in `path` and read it with the reader for its own suffix."""
    with TemporaryDirectory(prefix="phytomer-") as directory:
        extract = _extract_gzip if path.suffix.lower() == ".gz" else _extract_zip
        scan_path = extract(path, Path(directory))
        try:
            return dispatch_reader(scan_path)
        except ReadError as error:
            raise ReadError(f"{scan_path.name}: {error}") from error


def check_zip_members(members: Iterable[zipfile.ZipInfo]) -> None:
    """Raise `ReadError` unless `members` can be extracted within the size limits.

    `zipfile` stops at a member's declared size, so these limits also hold for a false header.
    """
    unpacked_bytes = packed_bytes = 0
    for member in members:
        is_deflated = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & ENCRYPTED_FLAG or not is_deflated:
            raise ReadError(
                f"{member.filename} is encrypted or not compressed with Deflate; unpack it first"
            )
        unpacked_bytes += member.file_size
        packed_bytes += member.compress_size
    _check_unpacked_size(unpacked_bytes, packed_bytes)


def _check_unpacked_size(unpacked_bytes: int, packed_bytes: int) -> None:
    ratio_limit = max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * packed_bytes)
    if unpacked_bytes > min(MAX_UNPACKED_BYTES, ratio_limit):
        raise ReadError(
            f"its unpacked size exceeds the limit of {MAX_UNPACKED_BYTES / 10**9:g} GB or "
            f"{MAX_COMPRESSION_RATIO} times its packed size; if it is a scan, unpack it first"
        )


def _extract_gzip(path: Path, directory: Path) -> Path:
    """Decompress `path` into `directory`. Without a known inner suffix, the content is text."""
    suffix = Path(path.stem).suffix.lower()
    if suffix in ARCHIVE_SUFFIXES:
        raise ReadError(f"nested archives ({suffix}.gz) are not supported; unpack it first")
    has_format = suffix in READERS or suffix in UNSUPPORTED_FORMATS
    target = directory / (path.stem if has_format else f"{path.stem}.txt")
    with path.open("rb") as packed, igzip.open(packed) as source, target.open("wb") as unpacked:
        while block := source.read(BLOCK_BYTES):
            _check_unpacked_size(unpacked.tell() + len(block), packed.tell())
            unpacked.write(block)
    return target


def _extract_zip(path: Path, directory: Path) -> Path:
    """Extract the archive's only scan into `directory`, with the files that a glTF may refer to."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if _is_user_file(member)]
        scan = _select_scan(archive, members)
        companions = members if READERS[_get_suffix(scan)] == "gltf" else [scan]
        check_zip_members(companions)
        # `extract` strips drive letters, leading slashes and `..`, and creates no symbolic links.
        paths = [Path(archive.extract(member, directory)) for member in companions]
        return paths[companions.index(scan)]


def _select_scan(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo]) -> zipfile.ZipInfo:
    """Return the one scan among `members`. Text counts only if it starts with rows of points."""
    readable = [m for m in members if READERS.get(_get_suffix(m)) not in (None, "archives")]
    scans = readable if len(members) == 1 else [m for m in readable if _is_scan(archive, m)]
    if len(scans) > 1:
        names = ", ".join(member.filename for member in scans[:3]) + ", ..." * (len(scans) > 3)
        raise ReadError(f"it holds {len(scans)} scans ({names}); unpack it and use the directory")
    if scans:
        return scans[0]
    for member in members:
        if remedy := UNSUPPORTED_FORMATS.get(_get_suffix(member)):
            raise ReadError(f"{member.filename}: {remedy}")
    if readable and all(member in readable for member in members):
        return max(readable, key=lambda member: member.file_size)  # Its reader names the fault.
    raise ReadError("it holds no point cloud or mesh; if it holds photos or videos, unpack it")


def _is_scan(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    if _get_suffix(member) not in TEXT_FORMATS:
        return True
    from phytomer.io.formats.text import HEAD_BYTES, is_point_table

    check_zip_members([member])
    with archive.open(member) as file:
        return is_point_table(file.read(HEAD_BYTES))


def _is_user_file(member: zipfile.ZipInfo) -> bool:
    """Return whether `member` is neither a directory, a hidden file nor macOS metadata."""
    path = PurePosixPath(member.filename.replace("\\", "/"))
    return not (member.is_dir() or path.name.startswith(".") or "__MACOSX" in path.parts)


def _get_suffix(member: zipfile.ZipInfo) -> str:
    return PurePosixPath(member.filename).suffix.lower()
