"""ArUco detection of the marker board, and triangulation of its corners."""

import cv2
import numpy as np
import pycolmap

from phytomer.cloud import find_finite_points
from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.parallel import ProgressCallback, map_parallel
from phytomer.reconstruction.scene import marker_board
from phytomer.reconstruction.sfm.colmap_io import compute_rays, get_camera, get_registered_images
from phytomer.reconstruction.sfm.normalization import intersect_lines

# The marker is searched for in `PROBE_VIEWS` views, and in `MAX_VIEWS` if it is detected.
PROBE_VIEWS, MAX_VIEWS = 10, 40
# A corner needs `MIN_RAYS` inlier rays, two of them `MIN_BASELINE` apart. Angles are in radians.
MIN_RAYS, MAX_RAY_ERROR, MIN_BASELINE = 3, 0.003, np.radians(15)


def triangulate_marker(
    frames: Frames, model: pycolmap.Reconstruction, progress: ProgressCallback
) -> np.ndarray:
    """Return the (24, 3) corners of the squares in the frame of `model`; NaN where unobserved."""
    images = get_registered_images(model)

    def collect_rays(view_count: int) -> np.ndarray:
        selected = [images[i] for i in np.unique(np.arange(view_count) * len(images) // view_count)]
        return np.array(
            map_parallel(
                lambda image: _detect_corner_rays(frames, image), selected, "marker", progress
            )
        )

    rays = collect_rays(PROBE_VIEWS)
    if np.isfinite(rays).any():
        rays = collect_rays(MAX_VIEWS)
    return np.array(
        [_triangulate_corner(corner[find_finite_points(corner)]) for corner in rays.swapaxes(0, 1)]
    )


def _detect_corner_rays(frames: Frames, image: pycolmap.Image) -> np.ndarray:
    """Return (24, 6) ray directions and origins for the corners in `image`; NaN if undetected."""
    gray, camera = frames.read_gray(frames.names.index(image.name)), get_camera(image)
    options = cv2.aruco.DetectorParameters()
    options.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    options.minMarkerPerimeterRate = 0.02
    # Seen at a low angle, the squares are close together.
    options.minMarkerDistanceRate = 0.05
    squares, marker_ids, _ = cv2.aruco.ArucoDetector(
        marker_board.DICTIONARY, options
    ).detectMarkers(gray)
    rays = np.full((len(marker_board.SQUARE_CENTERS), 4, 6), np.nan)
    for square, marker_id in zip(
        squares, map(int, np.ravel(marker_ids)) if len(squares) else [], strict=True
    ):
        if marker_id < len(rays):
            pixels = (
                (square.reshape(4, 2) + 0.5)
                * np.array([camera.width, camera.height])
                / gray.shape[::-1]
            )
            rays[marker_id, :, :3] = compute_rays(image, pixels)
            rays[marker_id, :, 3:] = image.projection_center()
    return rays.reshape(-1, 6)


def _triangulate_corner(rays: np.ndarray) -> np.ndarray:
    """Intersect `rays` (N, 6), rejecting the worst outlier in turn; NaN if too few remain."""
    while len(rays) >= MIN_RAYS and (rays[:, :3] @ rays[:, :3].T).min() < np.cos(MIN_BASELINE):
        point = intersect_lines(rays[:, 3:], rays[:, :3])
        errors = compute_norms(normalize_vectors(point - rays[:, 3:]) - rays[:, :3])
        if errors.max() < MAX_RAY_ERROR:
            return point
        rays = np.delete(rays, errors.argmax(), axis=0)
    return np.full(3, np.nan)
