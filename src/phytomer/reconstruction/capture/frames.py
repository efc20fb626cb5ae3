"""The capture stage's entry point: photos or keyframes, resized and cached as JPEG files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from phytomer.errors import CloudError, ReadError
from phytomer.io.atomic import open_atomic
from phytomer.io.media import VIDEO_SUFFIXES, list_footage
from phytomer.reconstruction.capture import decoding
from phytomer.reconstruction.capture.frame_windows import FrameWindow, decode_windows
from phytomer.reconstruction.capture.keyframes import (
    MIN_VIEWS,
    THUMBNAIL_SIDE,
    FrameFeatures,
    extract_frame_features,
    measure_sharpness,
    select_keyframes,
)
from phytomer.reconstruction.parallel import ProgressCallback, imap_parallel, map_parallel
from phytomer.reconstruction.stage_cache import Arrays, StageCache

type ImageProperties = tuple[int, int, int]  # Width, height and EXIF orientation.

MAX_PHOTOS = 400
WORKING_PIXELS = 3840 * 2160  # Poses are not exact enough to gain from more than 4K.
JPEG_OPTIONS = [
    *(cv2.IMWRITE_JPEG_QUALITY, 97),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]


@dataclass(frozen=True)
class Frames:
    """The input images: the photos, or the keyframes of a video. Pixels are read on demand."""

    cache: StageCache
    """Holds the images. Its key covers the content of `source`."""
    names: list[str]
    sizes: np.ndarray
    """(N, 2) width and height of each image in the source, in pixels."""
    orientations: np.ndarray
    """(N,) EXIF orientations. Like COLMAP, all stages use the pixels as they are stored."""
    frame_count: int
    """The number of photos or video frames in the source."""
    is_damaged: bool
    """Whether some of them failed to decode."""
    source: Path
    upright_names: frozenset[str] = frozenset()
    """Photos to read with their EXIF orientation applied, to match a supplied COLMAP model."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def bits_per_frame(self) -> float:
        """The mean compressed size of a photo or video frame in `source`."""
        paths = list_footage(self.source) if self.source.is_dir() else [self.source]
        return 8 * sum(path.stat().st_size for path in paths) / self.frame_count

    def read_rgb(self, index: int, min_pixels: float = np.inf) -> np.ndarray:
        """Return image `index` as (H, W, 3) uint8 RGB, at half size if that has `min_pixels`."""
        return self._read_image(index, cv2.IMREAD_COLOR_RGB, min_pixels)

    def read_gray(self, index: int, min_pixels: float = np.inf) -> np.ndarray:
        """Return image `index` as (H, W) uint8 greyscale, at half size if that has `min_pixels`."""
        return self._read_image(index, cv2.IMREAD_GRAYSCALE, min_pixels)

    def get_orientation(self, name: str) -> int:
        """Return the EXIF orientation of the image `name` as it is read."""
        return 1 if name in self.upright_names else int(self.orientations[self.names.index(name)])

    def _read_image(self, index: int, mode: int, min_pixels: float) -> np.ndarray:
        size = self.sizes[index]
        # Halving an odd side would shift the pixels; a larger photo is cached at any size.
        if 4 * min_pixels <= size.prod() <= WORKING_PIXELS and not (size % 2).any():
            mode |= cv2.IMREAD_REDUCED_GRAYSCALE_2
        path = _get_image_path(self.cache, self.names[index])
        image = cv2.imdecode(np.fromfile(path, np.uint8), mode)
        if image is None:
            raise ReadError(f"{path} is damaged; delete its directory and run again")
        if self.names[index] in self.upright_names:
            return decoding.apply_orientation(image, int(self.orientations[index]))
        return image


def load_frames(source: Path, cache: StageCache, progress: ProgressCallback) -> Frames:
    """Run the capture stage on `source`, a video, or a directory of photos or of clips."""
    if source.is_dir():
        paths = list_footage(source)
        if paths and paths[0].suffix.lower() in VIDEO_SUFFIXES:
            return _load_keyframes(source, paths, cache, progress)
        return _load_photos(paths, cache, progress)
    if not source.is_file():
        raise ReadError("there is no such file or directory")
    if source.suffix.lower() not in VIDEO_SUFFIXES:
        raise ReadError(f"give a directory of photos, or a video: {', '.join(VIDEO_SUFFIXES)}")
    return _load_keyframes(source, [source], cache, progress)


def _load_photos(photos: list[Path], cache: StageCache, progress: ProgressCallback) -> Frames:
    """Cache every decodable file of `photos`."""
    if not MIN_VIEWS <= len(photos) <= MAX_PHOTOS:
        raise CloudError(
            f"the directory has {len(photos)} photos; take {MIN_VIEWS} to {MAX_PHOTOS}, "
            "best one every 5 degrees round the plant"
        )
    cache = cache.derive(photos)

    def prepare_image(path: Path) -> ImageProperties | ReadError:
        try:
            return _save_image(cache, _get_image_name(path), *decoding.read_photo(path))
        except ReadError as error:
            return error

    def prepare_images() -> Arrays:
        results = dict(
            zip(photos, map_parallel(prepare_image, photos, "photos", progress), strict=True)
        )
        errors = [result for result in results.values() if isinstance(result, ReadError)]
        if len(photos) - len(errors) < MIN_VIEWS:
            raise errors[0]
        properties = {
            _get_image_name(path): result
            for path, result in results.items()
            if isinstance(result, tuple)
        }
        return _build_manifest(properties, len(photos), bool(errors))

    return _load_cached_frames(photos[0].parent, cache, prepare_images)


def _load_keyframes(
    source: Path, clips: list[Path], cache: StageCache, progress: ProgressCallback
) -> Frames:
    """Cache the keyframes of the videos `clips`, whose frames are numbered consecutively.

    One pass caches the sharpest frame of each short window. Keyframes are then selected among these
    candidates, so that the thresholds adapt to all of the footage.
    """
    videos, cache = [*map(decoding.Video, clips)], cache.derive(clips, include_names=False)

    def prepare_candidate(window: FrameWindow) -> tuple[str, ImageProperties, FrameFeatures]:
        thumbnails = [decoding.make_thumbnail(frame, THUMBNAIL_SIDE) for frame in window.frames]
        best = int(np.argmax([*map(measure_sharpness, thumbnails)])) if len(thumbnails) > 1 else 0
        name = f"frame-{window.indices[best]:05}.jpg"
        rgb = decoding.convert_to_rgb(window.frames[best], window.pixel_aspect_ratio)
        features = extract_frame_features(thumbnails[best], window.is_background_sample)
        return name, _save_image(cache, name, rgb), features

    def prepare_images() -> Arrays:
        candidates = list(imap_parallel(prepare_candidate, decode_windows(videos, progress)))
        is_damaged, selected = any(video.is_damaged for video in videos), []
        try:
            selected = select_keyframes([features for _, _, features in candidates])
        except CloudError as error:
            if is_damaged:
                raise ReadError(f"the video is damaged; {decoding.RECOPY_ADVICE}") from error
            raise
        finally:
            for index in set(range(len(candidates))).difference(selected):
                _get_image_path(cache, candidates[index][0]).unlink(missing_ok=True)
        frame_count = sum(video.decoded_frame_count for video in videos)
        return _build_manifest(dict(candidates[i][:2] for i in selected), frame_count, is_damaged)

    return _load_cached_frames(source, cache, prepare_images)


def _load_cached_frames(
    source: Path, cache: StageCache, prepare_images: Callable[[], Arrays]
) -> Frames:
    """Load the manifest from `cache`; call `prepare_images` if it or an image is missing."""
    manifest = cache.load_or_compute("frames", prepare_images)
    if not all(_get_image_path(cache, name).is_file() for name in manifest["names"]):
        manifest = prepare_images()
    names, frame_count, is_damaged = (
        manifest[key].tolist() for key in ("names", "count", "damaged")
    )
    sizes, orientations = manifest["properties"][:, :2], manifest["properties"][:, 2]
    return Frames(cache, names, sizes, orientations, frame_count, is_damaged, source)


def _build_manifest(
    properties: dict[str, ImageProperties], frame_count: int, is_damaged: bool
) -> Arrays:
    values = {
        "names": [*properties],
        "properties": [*properties.values()],
        "count": frame_count,
        "damaged": is_damaged,
    }
    return {name: np.array(value) for name, value in values.items()}


def _get_image_name(path: Path) -> str:
    """Return the file name as valid Unicode, which COLMAP requires."""
    return path.name.encode(errors="replace").decode()


def _get_image_path(cache: StageCache, name: str) -> Path:
    return cache.get_path("frames") / f"{name}.jpg"


def _save_image(
    cache: StageCache, name: str, rgb: np.ndarray, orientation: int = 1
) -> ImageProperties:
    """Cache `rgb` with at most `WORKING_PIXELS`. Return the properties of the original."""
    height, width = rgb.shape[:2]
    resized = decoding.downscale_image(rgb, np.sqrt(WORKING_PIXELS / (width * height)))
    with open_atomic(_get_image_path(cache, name)) as file:
        file.write(
            cv2.imencode(".jpg", cv2.cvtColor(resized, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)[
                1
            ].tobytes()
        )
    return width, height, orientation
