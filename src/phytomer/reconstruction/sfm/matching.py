"""Geometric verification of feature matches, into a COLMAP database."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import pycolmap

from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.sfm.features import (
    SIFT_PIXELS,
    Features,
    match_features,
    select_image_pairs,
)

MAX_ERROR = 3.0  # The reprojection error of an inlier, in pixels of the SIFT images.
MIN_MATCHES, RANSAC_CONFIDENCE, RANSAC_TRIALS = 15, 0.999, 200


@contextmanager
def silence_colmap() -> Iterator[None]:
    """Suppress COLMAP's log messages, except fatal ones, within the context."""
    previous_level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, 3
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = previous_level


def compute_pixel_scale(sizes: np.ndarray) -> float:
    """Return the camera pixels per SIFT image pixel, for cameras of `sizes` (N, 2)."""
    return max(1.0, float(np.sqrt(sizes.prod(axis=1).max() / SIFT_PIXELS)))


def find_epipolar_inliers(first: np.ndarray, second: np.ndarray, max_error: float) -> np.ndarray:
    """Return the indices of the pixel pairs `first` and `second` (M, 2) that RANSAC accepts."""
    try:
        is_inlier = cv2.findFundamentalMat(
            first, second, cv2.USAC_FAST, max_error, RANSAC_CONFIDENCE, RANSAC_TRIALS
        )[1]
    except cv2.error:  # USAC fails an assertion on some degenerate sets of matches.
        is_inlier = None
    return np.empty(0, np.intp) if is_inlier is None else np.flatnonzero(is_inlier)


def write_verified_matches(
    database: pycolmap.Database,
    names: list[str],
    cameras: list[pycolmap.Camera],
    features: list[Features],
    progress: ProgressCallback,
) -> None:
    """Write images with IDs from 1, their keypoints and their RANSAC-verified matches.

    `names`, `cameras` and `features` have one item per image. `database` must hold the cameras.
    """
    sizes, image_ids = np.array([(camera.width, camera.height) for camera in cameras]), []
    keypoints = [view.keypoints * size for view, size in zip(features, sizes, strict=True)]
    for name, camera, pixels in zip(names, cameras, keypoints, strict=True):
        image_ids.append(database.write_image(pycolmap.Image(name, camera_id=camera.camera_id)))
        database.write_keypoints(image_ids[-1], pixels.astype(np.float32))

    max_error = MAX_ERROR * compute_pixel_scale(sizes)

    def verify_pair(pair: tuple[int, int]) -> np.ndarray:
        """Return the (M, 2) matches of `pair` that one fundamental matrix explains."""
        a, b = pair
        if len(matches := match_features(features[a], features[b])) < MIN_MATCHES:
            return matches[:0]
        pixels = keypoints[a][matches[:, 0]], keypoints[b][matches[:, 1]]
        return matches[find_epipolar_inliers(*pixels, max_error)]

    pairs = select_image_pairs(features)
    for (a, b), inliers in zip(
        pairs, map_parallel(verify_pair, pairs, "matches", progress), strict=True
    ):
        if len(inliers) >= MIN_MATCHES:
            geometry = pycolmap.TwoViewGeometry(
                config=pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED, inlier_matches=inliers
            )
            database.write_two_view_geometry(image_ids[a], image_ids[b], geometry)
