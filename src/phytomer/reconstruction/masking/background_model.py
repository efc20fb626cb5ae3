"""Background estimation for a static camera: the temporal mode of each pixel."""

import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.reconstruction.capture.exposure import match_exposure
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.capture.static_camera import compute_motion_mask, sample_indices
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.parallel import map_parallel

SAMPLE_COUNT = 24
# Colours match within `COLOR_TOLERANCE` levels. Green is probably plant, so its votes weigh less.
COLOR_TOLERANCE, GREEN_WEIGHT = 8, 0.25


def estimate_background(frames: Frames) -> np.ndarray | None:
    """Return the (H, W, 3) static background of `frames`; None if the camera moves."""
    if compute_motion_mask(frames) is None:
        return None
    reference, indices = frames.read_rgb(0), sample_indices(frames, min(SAMPLE_COUNT, len(frames)))
    stack = np.array(
        map_parallel(lambda index: match_exposure(frames.read_rgb(index), reference), indices)
    )
    return _compute_pixel_modes(stack, np.array(map_parallel(is_green, list(stack))))


@compile_kernel
def _compute_pixel_modes(stack: np.ndarray, green: np.ndarray) -> np.ndarray:
    """Return each pixel's modal colour in `stack` (N, H, W, 3); `green` (N, H, W) is downweighted.

    The background is the mode even where it is mostly occluded, since the plant's colour at a pixel
    changes as it turns.
    """
    image_count, modes = len(stack), np.empty_like(stack[0])
    for y in range(modes.shape[0]):
        for x in range(modes.shape[1]):
            best_votes = -1.0
            for a in range(image_count):
                match_count = red_sum = green_sum = blue_sum = 0
                for b in range(image_count):
                    difference = 0
                    for k in range(3):
                        difference = max(
                            difference, abs(np.int32(stack[a, y, x, k]) - stack[b, y, x, k])
                        )
                    if difference <= COLOR_TOLERANCE:
                        match_count, red_sum = match_count + 1, red_sum + stack[b, y, x, 0]
                        green_sum, blue_sum = (
                            green_sum + stack[b, y, x, 1],
                            blue_sum + stack[b, y, x, 2],
                        )
                votes = (match_count - 1) * (GREEN_WEIGHT if green[a, y, x] else 1.0)
                if votes > best_votes:
                    best_votes = votes
                    modes[y, x, 0], modes[y, x, 1] = (
                        red_sum / match_count + 0.5,
                        green_sum / match_count + 0.5,
                    )
                    modes[y, x, 2] = blue_sum / match_count + 0.5
                if best_votes > image_count / 2:
                    break
    return modes
