"""Keyframe selection by sharpness and ORB feature similarity (Qiao et al. 2023, section 2.3)."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import percentile_filter

from phytomer.errors import CloudError
from phytomer.reconstruction.capture.decoding import DURATION_ADVICE, downscale_image
from phytomer.reconstruction.capture.exposure import estimate_gain, match_exposure

THUMBNAIL_SIDE, FEATURE_SIDE, MAX_FEATURES = 960, 640, 600
# A view every four to five degrees of one turn. More cost time and add little.
MAX_KEYFRAMES, MIN_VIEWS = 84, 16
# A frame is blurred below this fraction of a high percentile of the sharpness in its window.
MIN_RELATIVE_SHARPNESS, SHARPNESS_WINDOW, SHARPNESS_PERCENTILE = 0.6, 9, 85
LOWE_RATIO = 0.7  # The ratio test of the best match against the second best.
# Matches displaced by less than this fraction of the frame show the same view, however few.
MIN_DISPLACEMENT = 0.002
# The paper's S1 as a fraction of its S2, which is found by bisection.
LOWER_BOUND_RATIO, SEARCH_STEPS = 0.85, 7
# Static pixels stay within this many grey levels of their median in this fraction of the frames.
STATIC_TOLERANCE, MIN_STATIC_FRACTION = 12, 0.8


class FrameFeatures(NamedTuple):
    """The sharpness and the ORB features of one video frame."""

    sharpness: float
    keypoints: np.ndarray
    """(N, 2) positions, as fractions of the long side."""
    descriptors: np.ndarray
    levels: np.ndarray
    """(N,) smoothed grey level at each keypoint."""
    thumbnail: np.ndarray | None


def measure_sharpness(gray: np.ndarray) -> float:
    """Return the variance of the Laplacian of the denoised (H, W) image `gray`, over its own."""
    laplacian = cv2.Laplacian(cv2.bilateralFilter(gray, 5, 20, 1.0), cv2.CV_16S)
    deviation, contrast = (cv2.meanStdDev(image)[1].item() for image in (laplacian, gray))
    return float((deviation / (contrast + 1)) ** 2)


def extract_frame_features(gray: np.ndarray, keep_thumbnail: bool) -> FrameFeatures:
    """Compute the sharpness and the ORB features of the (H, W) image `gray`."""
    thumbnail = downscale_image(gray, FEATURE_SIDE / max(gray.shape))
    orb = cv2.ORB.create(MAX_FEATURES, nlevels=3, edgeThreshold=19, fastThreshold=10)
    detections, descriptors = orb.detectAndCompute(thumbnail, None)
    keypoints = np.array([point.pt for point in detections], np.float32).reshape(-1, 2)
    thumbnail = cv2.blur(thumbnail, (3, 3))
    return FrameFeatures(
        measure_sharpness(gray),
        keypoints / max(thumbnail.shape),
        descriptors if detections else np.empty((0, 32), np.uint8),
        _sample_levels(thumbnail, keypoints),
        thumbnail if keep_thumbnail else None,
    )


def select_keyframes(frame_features: list[FrameFeatures]) -> list[int]:
    """Return the keyframe indices, at the lowest similarity bound that gives `MAX_KEYFRAMES`."""
    if len(frame_features) < MIN_VIEWS:
        raise CloudError(f"the video has only {len(frame_features)} frames; {DURATION_ADVICE}")
    sharpness = np.array([features.sharpness for features in frame_features])
    reference_sharpness = percentile_filter(
        sharpness, SHARPNESS_PERCENTILE, SHARPNESS_WINDOW, mode="reflect"
    )
    sharp_indices = np.flatnonzero(
        (sharpness >= MIN_RELATIVE_SHARPNESS * reference_sharpness) & (sharpness > 0)
    )
    if len(sharp_indices) < MIN_VIEWS:
        raise CloudError(
            f"only {len(sharp_indices)} of {len(frame_features)} frames are sharp; "
            "film for 20 to 60 seconds in bright light, and move slowly"
        )
    moving_features = _remove_static_features(frame_features)
    similarity = _build_similarity([moving_features[index] for index in sharp_indices])
    low, high = 0.0, 0.99
    selected = _select_greedily(similarity, sharpness[sharp_indices], high)
    for _ in range(SEARCH_STEPS if len(selected) > MAX_KEYFRAMES else 0):
        midpoint = (low + high) / 2
        candidates = _select_greedily(similarity, sharpness[sharp_indices], midpoint)
        if len(candidates) >= MAX_KEYFRAMES:
            high, selected = midpoint, candidates
        else:
            low = midpoint
    if len(selected) < MIN_VIEWS:
        raise CloudError(
            "the view hardly changes; walk once round the plant, or turn it on a turntable"
        )
    # The count is discontinuous in the bound, so drop the frames whose neighbours differ least.
    while len(selected) > MAX_KEYFRAMES:
        ranks = [(similarity(a, b), a - b) for a, b in zip(selected, selected[2:], strict=False)]
        del selected[1 + ranks.index(max(ranks))]
    return sharp_indices[selected].tolist()


def _select_greedily(
    similarity: Callable[[int, int], float], sharpness: np.ndarray, upper_bound: float
) -> list[int]:
    """Step from each keyframe to the sharpest frame whose `similarity` is within the bounds."""
    selected, count = [0], len(sharpness)
    while True:
        last = selected[-1]
        first = next(
            (i for i in range(last + 1, count) if similarity(last, i) <= upper_bound), None
        )
        if first is None:
            return selected
        end, limit = first + 1, min(count, first + 1 + (first - last) // 2)
        while end < limit and similarity(last, end) >= LOWER_BOUND_RATIO * upper_bound:
            end += 1
        selected.append(first + int(sharpness[first:end].argmax()))


def _build_similarity(frame_features: list[FrameFeatures]) -> Callable[[int, int], float]:
    """Return a memoized similarity of frame `a` to a later frame `b`: 1 until the view changes.

    After that change, matches with no displacement are only residual static background.
    """
    compare_frames = cache(lambda a, b: _compare_frames(frame_features[a], frame_features[b]))

    @cache
    def find_first_change(a: int) -> int:
        return next(
            (b for b in range(a + 1, len(frame_features)) if compare_frames(a, b)[1]),
            len(frame_features),
        )

    return lambda a, b: 1.0 if b < find_first_change(a) else compare_frames(a, b)[0]


def _compare_frames(a: FrameFeatures, b: FrameFeatures) -> tuple[float, bool]:
    """Return the fraction of matched features (the paper's formula 2), and whether they moved."""
    if min(len(a.keypoints), len(b.keypoints)) < 2:
        return 1.0, False
    distance, index = cv2.batchDistance(
        a.descriptors, b.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    is_distinct = distance[:, 0] < LOWE_RATIO * distance[:, 1]
    displacements = np.linalg.norm(
        a.keypoints[is_distinct] - b.keypoints[index[is_distinct, 0].astype(int)], axis=1
    )
    return float(is_distinct.mean()), bool(
        not is_distinct.any() or np.quantile(displacements, 0.8) >= MIN_DISPLACEMENT
    )


def find_static_pixels(images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) mask of static pixels in the greyscale `images`, and their median."""
    stack = np.array([match_exposure(image, images[0]) for image in images])
    median = np.median(stack, axis=0).astype(np.int16)
    return (np.abs(stack - median) < STATIC_TOLERANCE).mean(axis=0) >= MIN_STATIC_FRACTION, median


def _remove_static_features(frame_features: list[FrameFeatures]) -> list[FrameFeatures]:
    """Drop keypoints on a turntable's background, which would make all frames look similar."""
    images = [features.thumbnail for features in frame_features if features.thumbnail is not None]
    static, median = find_static_pixels(
        [image for image in images if image.shape == images[0].shape]
    )
    static = cv2.erode(static.astype(np.uint8), np.ones((5, 5), np.uint8))
    moving_features = []
    for features in frame_features:
        keypoints = features.keypoints * max(static.shape)
        background_levels = _sample_levels(median, keypoints)
        matches_background = (
            np.abs(
                background_levels
                - features.levels * estimate_gain(features.levels, background_levels)
            )
            < STATIC_TOLERANCE
        )
        is_moving = ~(matches_background & (_sample_levels(static, keypoints) > 0))
        moving_features.append(
            features._replace(
                keypoints=features.keypoints[is_moving], descriptors=features.descriptors[is_moving]
            )
        )
    return moving_features


def _sample_levels(image: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    columns, rows = np.minimum(keypoints.round(), np.array(image.shape[::-1]) - 1).astype(int).T
    return image[rows, columns]
