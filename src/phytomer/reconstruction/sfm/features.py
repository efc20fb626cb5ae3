"""RootSIFT extraction, image pair selection and mutual nearest-neighbour matching."""

from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from phytomer.geometry.jit import compile_kernel
from phytomer.reconstruction.capture.decoding import downscale_image
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.capture.static_camera import compute_motion_mask
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel

# The pixels per image for SIFT and the patch tracks. Upright features use a quarter of them.
SIFT_PIXELS = 1920 * 1080
SIFT_FEATURE_COUNT, UPRIGHT_FEATURE_COUNT = 2500, 600
# Upright features are maxima of the Hessian's determinant at this sigma in pixels, in each octave.
HESSIAN_SIGMA, OCTAVE_COUNT, DESCRIPTOR_SIZE = 1.8, 2, 4.0
MIN_BLOB_RESPONSE = 0.01  # That of a blob whose contrast is about one grey level.
MAX_CURVATURE_RATIO = 10  # As in SIFT: a more elongated feature slides along its edge.
CONTRAST_THRESHOLD = 0.012  # A third of the default, to detect the weave and folds of dark cloth.
# Gamma correction moves an image's mean level toward `TARGET_MEAN`.
TARGET_MEAN, GAMMA_RANGE = 0.4, (0.6, 1.6)
# A grid cell holds at most `CELL_QUOTA` times the mean feature count while other cells have more.
GRID_SIZE, CELL_QUOTA = 8, 4
LOWE_RATIO = 0.85
# Each image is matched with those at these offsets, and with the most similar ones.
SEQUENTIAL_OFFSETS, RETRIEVAL_COUNT, RETRIEVAL_FEATURES = (1, 2, 3, 5), 4, 120
# A match displaced by less than this fraction of the image is static background or a border.
MIN_DISPLACEMENT = 0.003


class Features(NamedTuple):
    """The features of one image, strongest first."""

    keypoints: np.ndarray
    """(N, 2) positions, as fractions of the image's width and height."""
    descriptors: np.ndarray
    """(N, 128) uint8 RootSIFT of norm 512. Integer dot products are exact in any order."""
    gray: np.ndarray
    """The gamma-corrected greyscale image, of at most `SIFT_PIXELS`."""


def extract_features(
    frames: Frames, progress: ProgressCallback, *, is_upright: bool = False
) -> list[Features]:
    """Extract the features of `frames`, except on a static background.

    With `is_upright`, they are invariant to neither rotation nor scale, and cost a tenth.
    """
    motion_mask = compute_motion_mask(frames)

    def extract_image(index: int) -> Features:
        gray = frames.read_gray(index, SIFT_PIXELS)
        gray = correct_gamma(downscale_image(gray, np.sqrt(SIFT_PIXELS / gray.size)))
        return describe_image(gray, motion_mask, is_upright=is_upright)

    return map_parallel(extract_image, range(len(frames)), "features", progress)


def describe_image(gray: np.ndarray, mask: np.ndarray | None, *, is_upright: bool) -> Features:
    """Return the features of the (H, W) image `gray`, within a `mask` of any resolution."""
    keypoints, descriptors = (_describe_upright if is_upright else _describe_invariant)(gray, mask)
    root_sift = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-9))
    return Features(keypoints, (512 * root_sift).round().clip(0, 255).astype(np.uint8), gray)


def _create_sift(max_features: int) -> cv2.SIFT:
    return cv2.SIFT.create(
        max_features, 3, CONTRAST_THRESHOLD, MAX_CURVATURE_RATIO, 1.6, cv2.CV_8U, True
    )


def _describe_invariant(gray: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the relative positions (N, 2) and descriptors of SIFT features within `mask`."""
    size = gray.shape[::-1]
    detections, descriptors = _create_sift(
        2 * SIFT_FEATURE_COUNT if mask is None else 0
    ).detectAndCompute(gray, None if mask is None else cv2.resize(mask, size))
    if not detections:
        return np.empty((0, 2)), np.empty((0, 128))
    keypoints = (np.array([point.pt for point in detections]) + 0.5) / size
    responses = np.array([point.response for point in detections])
    best = _select_by_grid(keypoints, responses, SIFT_FEATURE_COUNT)
    return keypoints[best], descriptors[best]


def _describe_upright(gray: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the relative positions (N, 2) and upright descriptors of blobs within `mask`."""
    gray = downscale_image(gray, np.sqrt(SIFT_PIXELS / 4 / gray.size))
    image: np.ndarray = gray.astype(np.float32)
    rows = []
    for octave in range(OCTAVE_COUNT):
        image = cv2.GaussianBlur(image, (0, 0), HESSIAN_SIGMA)
        blobs = _detect_blobs(image) * (2**octave, 2**octave, 1)
        rows.append(np.insert(blobs, 3, octave, axis=1))
        image = image[::2, ::2]
    blobs = np.concatenate(rows)
    if mask is not None:
        columns, lines = blobs[:, :2].astype(int).T
        blobs = blobs[cv2.resize(mask, gray.shape[::-1])[lines, columns] > 0]
    keypoints = (blobs[:, :2] + 0.5) / gray.shape[::-1]
    best = _select_by_grid(keypoints, blobs[:, 2], UPRIGHT_FEATURE_COUNT)
    detections = [
        cv2.KeyPoint(x, y, DESCRIPTOR_SIZE * 2**octave, 0, 0, int(octave))
        for x, y, _, octave in blobs[best].tolist()
    ]
    descriptors = _create_sift(0).compute(gray, detections)[1] if detections else np.empty((0, 128))
    return keypoints[best], descriptors


@compile_kernel
def _detect_blobs(image: np.ndarray) -> np.ndarray:
    """Return the (N, 3) subpixel x, y and value of the maxima of the Hessian's determinant."""
    height, width = image.shape
    response, blobs, count = np.zeros_like(image), np.empty((image.size // 4, 3)), 0
    max_trace_ratio = (MAX_CURVATURE_RATIO + 1) ** 2 / MAX_CURVATURE_RATIO
    for y in range(1, height - 1):
        above, row, below = image[y - 1], image[y], image[y + 1]
        for x in range(width - 2):
            xx = row[x] + row[x + 2] - row[x + 1] - row[x + 1]
            yy = above[x + 1] + below[x + 1] - row[x + 1] - row[x + 1]
            xy = np.float32(0.25) * (above[x] + below[x + 2] - above[x + 2] - below[x])
            response[y, x + 1] = xx * yy - xy * xy
    for y in range(4, height - 4):
        for x in range(4, width - 4):
            peak, left, right = response[y, x], response[y, x - 1], response[y, x + 1]
            if peak <= max(left, right, MIN_BLOB_RESPONSE):
                continue
            up, down = response[y - 1, x], response[y + 1, x]
            if peak <= max(up, response[y - 1, x - 1], response[y - 1, x + 1]) or peak <= max(
                down, response[y + 1, x - 1], response[y + 1, x + 1]
            ):
                continue
            trace = image[y, x - 1] + image[y, x + 1] + image[y - 1, x] + image[y + 1, x]
            if (trace - 4 * image[y, x]) ** 2 < max_trace_ratio * peak:
                blobs[count, 0] = x + (right - left) / (2 * (2 * peak - left - right))
                blobs[count, 1] = y + (down - up) / (2 * (2 * peak - up - down))
                blobs[count, 2], count = peak, count + 1
    return blobs[:count]


def correct_gamma(gray: np.ndarray) -> np.ndarray:
    """Brighten or darken the uint8 image `gray` toward `TARGET_MEAN`."""
    mean = np.clip(cv2.mean(gray)[0] / 255, 0.01, 0.99)
    gamma = np.clip(np.log(TARGET_MEAN) / np.log(mean), *GAMMA_RANGE)
    return cv2.LUT(gray, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))


def select_image_pairs(features: list[Features]) -> list[tuple[int, int]]:
    """Return sequential pairs, and retrieved ones for loop closure and unordered photos."""
    image_count = len(features)
    top_descriptors = [view.descriptors[:RETRIEVAL_FEATURES] for view in features]
    similarity = np.zeros((image_count, image_count))
    all_pairs = list(combinations(range(image_count), 2))
    scores = map_parallel(
        lambda pair: len(_match_mutual_nearest(top_descriptors[pair[0]], top_descriptors[pair[1]])),
        all_pairs,
    )
    similarity[np.triu_indices(image_count, 1)] = scores
    retrieved = np.argsort(-(similarity + similarity.T), axis=1, kind="stable")[:, :RETRIEVAL_COUNT]
    pairs = {
        (a, (a + offset) % image_count) for a in range(image_count) for offset in SEQUENTIAL_OFFSETS
    }
    pairs |= {(a, int(b)) for a in range(image_count) for b in retrieved[a]}
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})


def match_features(a: Features, b: Features) -> np.ndarray:
    """Return the (M, 2) keypoint indices of the matches between `a` and `b` that moved."""
    pairs = _match_mutual_nearest(a.descriptors, b.descriptors)
    displacements = np.linalg.norm(a.keypoints[pairs[:, 0]] - b.keypoints[pairs[:, 1]], axis=1)
    return pairs[displacements > MIN_DISPLACEMENT]


def _match_mutual_nearest(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return (M, 2) indices of the mutual nearest descriptors that pass the ratio test."""
    if min(len(a), len(b)) < 2:
        return np.empty((0, 2), np.uint32)
    products = a.astype(np.float32) @ b.astype(np.float32).T
    rows, nearest = np.arange(len(a)), products.argmax(axis=1)
    best = products[rows, nearest]
    is_mutual = best >= products.max(axis=0)[nearest]
    products[rows, nearest] = 0
    is_distinct = 512**2 - best < LOWE_RATIO**2 * (512**2 - products.max(axis=1))
    return np.column_stack([rows, nearest])[is_mutual & is_distinct].astype(np.uint32)


def _select_by_grid(keypoints: np.ndarray, responses: np.ndarray, max_features: int) -> np.ndarray:
    """Return the indices of the `max_features` strongest `keypoints`, with a quota per cell."""
    order = np.argsort(-responses, kind="stable")
    cells = (keypoints[order] * GRID_SIZE).astype(int).clip(0, GRID_SIZE - 1) @ [1, GRID_SIZE]
    by_cell = np.argsort(cells.astype(np.uint8), kind="stable")
    rank = np.empty(len(order), int)
    rank[by_cell] = np.arange(len(order)) - np.searchsorted(cells[by_cell], cells[by_cell])
    is_over_quota = rank >= CELL_QUOTA * max_features / GRID_SIZE**2
    return order[np.argsort(is_over_quota, kind="stable")[:max_features]]
