"""Division of videos into short windows of frames, each of which gives one keyframe candidate."""

from collections.abc import Iterator
from itertools import batched, chain
from typing import NamedTuple

import av

from phytomer.reconstruction.capture.decoding import Video
from phytomer.reconstruction.parallel import ProgressCallback

# About 1.5 windows for each keyframe, which lets the selection even out the pace. A long video may
# hold a pause and a quick turn, so it has more windows, of `LONG_WINDOW_FRAMES` or more.
WINDOW_COUNT, LONG_WINDOW_FRAMES, MAX_WINDOW_COUNT = 130, 10, 500
COMPARED_FRAMES = 4  # At most this many frames of a window are compared for sharpness.
BACKGROUND_SAMPLES = 32  # Windows sampled to estimate a static background.


class FrameWindow(NamedTuple):
    """A few evenly spaced `frames` of one window, and their `indices` in all of the footage."""

    indices: list[int]
    frames: list[av.VideoFrame]
    pixel_aspect_ratio: float
    is_background_sample: bool


def decode_windows(videos: list[Video], progress: ProgressCallback) -> Iterator[FrameWindow]:
    """Decode `videos` in order, and yield their windows."""
    first_index = 0
    for video in videos:
        frames = enumerate(video.decode_frames(), first_index)
        first_frame, frame_count = next(frames), video.expected_frame_count
        total_count = len(videos) * frame_count
        window_size = max(
            min(round(total_count / WINDOW_COUNT), LONG_WINDOW_FRAMES),
            total_count // MAX_WINDOW_COUNT,
            1,
        )
        stride = -(-window_size // COMPARED_FRAMES)
        compared = (item for item in chain([first_frame], frames) if item[0] % stride == 0)
        interval = max(total_count // window_size // BACKGROUND_SAMPLES, 1)
        for rank, items in enumerate(batched(compared, round(window_size / stride), strict=False)):
            progress("keyframes", min(video.decoded_frame_count, frame_count), frame_count)
            indices, window_frames = map(list, zip(*items, strict=True))
            yield FrameWindow(
                indices, window_frames, video.pixel_aspect_ratio, rank % interval == 0
            )
        first_index += video.decoded_frame_count
