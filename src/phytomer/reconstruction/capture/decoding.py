"""Video and photo decoding to 8-bit RGB, with HDR tone mapping and size limits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import av
import av.filter
import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image

from phytomer.errors import ReadError
from phytomer.reconstruction.parallel import get_thread_count

MIN_SIDE, MAX_PIXELS = 160, 120_000_000
MAX_FRAMES = 20_000  # Five minutes at 60 frames a second.
PQ, HLG = 16, 18  # The HDR transfer functions, as H.273 numbers them.
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
RECOPY_ADVICE = "copy it from the camera again"
DURATION_ADVICE = "film one turn round the plant in 20 to 60 seconds"
DAMAGED_VIDEO_MESSAGE = (
    f"the video is damaged or is not MP4, MOV, MKV, WebM, AVI or MTS; {RECOPY_ADVICE}"
)
# Only these demuxers may run, so that a playlist under a video's name opens no other file.
OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts"}
MAX_MISSING_SECONDS = 1.0  # A video that ends this long before its declared duration is truncated.
# For each EXIF orientation: the anticlockwise quarter turns that make a photo upright, and whether
# it is then mirrored.
ORIENTATIONS = {
    1: (0, False), 2: (0, True), 3: (2, False), 4: (2, True),
    5: (3, True), 6: (3, False), 7: (1, True), 8: (1, False),
}  # fmt: skip

pi_heif.register_heif_opener(decode_threads=1)


class Video:
    """A video file that is decoded sequentially. Its container is identified by content."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.expected_frame_count = 0
        """The number of video packets to be shown; set once decoding has begun."""
        self.decoded_frame_count = 0
        """The number of frames that the latest `decode_frames` has yielded."""
        self.pixel_aspect_ratio = 1.0
        """A pixel's width over its height; set once decoding has begun."""
        self.is_damaged = False
        """Whether part of the file is missing or corrupt; final once decoding has ended."""

    def decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield every decodable frame, deinterlaced. Raise `ReadError` if there is none."""
        self.decoded_frame_count = 0
        with self._open_container() as container:
            self._scan_packets(container)
        with self._open_container() as container:
            for frame in _deinterlace(self._decode_stream(container)):
                _check_size(self.path, round(frame.width * self.pixel_aspect_ratio), frame.height)
                self.decoded_frame_count += 1
                yield frame
        if not self.decoded_frame_count:
            raise ReadError(DAMAGED_VIDEO_MESSAGE)

    @contextmanager
    def _open_container(self) -> Iterator[av.container.InputContainer]:
        """Open the file. An FFmpeg error within the context ends it and sets `is_damaged`."""
        with ExitStack() as stack:
            try:
                file = stack.enter_context(self.path.open("rb"))
                container = av.open(file, "r", container_options=OPEN_OPTIONS)
            except (av.FFmpegError, OSError, ValueError) as error:
                raise ReadError(DAMAGED_VIDEO_MESSAGE) from error
            try:
                yield stack.enter_context(container)
            except av.FFmpegError, OSError, ValueError:
                self.is_damaged = True

    def _scan_packets(self, container: av.container.InputContainer) -> None:
        """Count the frames and detect truncation, without decoding.

        The header's frame count is unusable: it is often absent, and it ignores an edit list.
        """
        if not container.streams.video:
            raise ReadError("the file has no video stream")
        stream = container.streams.video[0]
        self.pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self.expected_frame_count, unread_count, end_time = 0, len(stream.index_entries), 0.0
        for packet in container.demux():
            if packet.size and packet.stream_index == stream.index:
                self.expected_frame_count += not packet.is_discard
                self.is_damaged |= packet.is_corrupt
                unread_count -= 1
            if self.expected_frame_count > MAX_FRAMES:
                raise ReadError(f"the video has over {MAX_FRAMES:,} frames; {DURATION_ADVICE}")
            ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            end_time = max(end_time, float(ticks * (packet.time_base or 0)))
        missing_seconds = (container.duration or 0) / av.time_base - end_time
        self.is_damaged |= unread_count > 0 or missing_seconds > MAX_MISSING_SECONDS

    def _decode_stream(self, container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        """Yield the frames of the first video stream, skipping packets that fail to decode."""
        stream = container.streams.video[0]
        if stream.cctx is None:
            raise ReadError("the video's codec cannot be decoded; export it as H.264 or HEVC")
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", get_thread_count()
        for packet in container.demux(stream):
            try:
                for frame in packet.decode():
                    self.is_damaged |= frame.is_corrupt
                    yield frame
            except av.InvalidDataError:
                self.is_damaged = True


def _deinterlace(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield one progressive frame for each of `frames`, by YADIF once one is interlaced."""
    for frame in frames:
        if frame.interlaced_frame:
            break
        yield frame
    else:
        return
    graph = av.filter.Graph()
    source = graph.add_buffer(
        None, frame.width, frame.height, frame.format, time_base=frame.time_base
    )
    graph.link_nodes(source, graph.add("yadif"), graph.add("buffersink")).configure()
    for interlaced in chain([frame], frames, [None]):  # None flushes the filter.
        graph.vpush(interlaced)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()


def make_thumbnail(frame: av.VideoFrame, max_side: int) -> np.ndarray:
    """Return `frame` in greyscale, unrotated, at most `max_side` pixels on its long side."""
    if frame.format.name in ("yuv420p", "yuvj420p"):  # Plane 0 is the luma image.
        plane: Any = frame.planes[0]
        gray: np.ndarray = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[
            :, : frame.width
        ]
    else:
        gray = frame.to_ndarray(format="gray")
    return downscale_image(gray, max_side / max(gray.shape)).copy()


def convert_to_rgb(frame: av.VideoFrame, pixel_aspect_ratio: float = 1.0) -> np.ndarray:
    """Return `frame` as upright (H, W, 3) uint8 RGB. PQ and HLG are tone-mapped to SDR.

    The width is resampled by `pixel_aspect_ratio`, which makes the pixels square.
    """
    if frame.color_trc in (PQ, HLG):
        linear = _build_linear_lut(frame.color_trc)[
            np.asarray(frame.to_ndarray(format="rgb48le"), np.uint16)
        ]
        linear = np.maximum(cv2.transform(linear, BT2020_TO_BT709), 0)
        rgb = cv2.convertScaleAbs(cv2.pow(linear / (1 + linear), 1 / 2.2), alpha=255)
    else:
        rgb = frame.to_ndarray(format="rgb24")
    size = round(frame.width * pixel_aspect_ratio), frame.height
    if size[0] != frame.width:
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_CUBIC)
    return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)))


def read_photo(path: Path) -> tuple[np.ndarray, int]:
    """Decode a photo to (H, W, 3) uint8 RGB as stored, and return its EXIF orientation, 1 to 8.

    The format (JPEG, PNG, HEIC or TIFF) is identified by content, whatever the suffix.
    """
    try:
        with Image.open(path) as image:
            _check_size(path, *image.size)
            image.load()  # Decoding a TIFF or HEIC applies the orientation, and resets the tag.
            photo: Image.Image = image
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip.
                photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
            elif photo.mode == "F":  # Floating-point grey, from 0 to 1.
                photo = photo.point(lambda level: 255 * level)
            rgb = np.asarray(photo if photo.mode == "RGB" else photo.convert("RGB"))
            return rgb, orientation if orientation in ORIENTATIONS else 1
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise ReadError(f"{path.name} is damaged or is not a photo; {RECOPY_ADVICE}") from error


def apply_orientation(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return the stored `image` (H, W, ...) as a viewer shows it, given its EXIF `orientation`."""
    quarter_turns, is_mirrored = ORIENTATIONS[orientation]
    return np.ascontiguousarray(np.rot90(image, quarter_turns)[:, :: -1 if is_mirrored else 1])


def downscale_image(image: np.ndarray, factor: float) -> np.ndarray:
    """Resize `image` by `factor` with area interpolation, unless `factor` is 1 or more."""
    if factor >= 1:
        return image
    size = round(image.shape[1] * factor), round(image.shape[0] * factor)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


@cache
def _build_linear_lut(transfer: int) -> np.ndarray:
    """Tabulate linear light for each 16-bit code (ITU-R BT.2100); diffuse white is about 2."""
    code = np.linspace(0, 1, 2**16)
    if transfer == HLG:
        highlights = (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(code <= 0.5, code**2 / 3, highlights) / 0.265
    else:
        root = code ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        linear = ratio ** (1 / 0.1593017578125) * 10_000 / 203
    return (2 * linear).astype(np.float32)


def _check_size(path: Path, width: int, height: int) -> None:
    if min(width, height) < MIN_SIDE or width * height > MAX_PIXELS:
        raise ReadError(
            f"{path.name} has {width} x {height} pixels; use from {MIN_SIDE} pixels a side "
            f"to {MAX_PIXELS // 10**6} megapixels"
        )
