"""Image undistortion: pinhole views of a scene, scaled, cropped and optionally warped."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np

from phytomer.geometry.transforms import compute_norms, normalize_vectors
from phytomer.reconstruction.capture.decoding import downscale_image
from phytomer.reconstruction.sfm.colmap_io import get_camera
from phytomer.reconstruction.sfm.normalization import NormalizedScene

GRID_STEP = 16  # In pixels. Distortion is smooth, so it is evaluated on a grid and interpolated.
# A warp field is a square grid of nodes, whose spacing is in focal lengths.
WARP_NODES, WARP_NODE_SPACING = 41, 0.05
DISTANCE_PENALTY = 40  # In degrees, for each unit of the log-ratio of two camera distances.


def apply_projection(projection: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the pixel columns and rows (2, N) of `points` (N, 3) under `projection` (3, 4)."""
    # The coordinates are contiguous rows here, on which NumPy is several times faster.
    projected = projection[:, :3] @ points.T + projection[:, 3:]
    return projected[:2] / np.maximum(projected[2], 1e-9)


@dataclass(frozen=True)
class UndistortedViews:
    """V pinhole cameras, with the centre of the first pixel at (0, 0)."""

    scene: NormalizedScene
    image_indices: np.ndarray
    """(V,) indices into `scene.images`."""
    intrinsics: np.ndarray
    """(V, 3, 3) calibration matrices."""
    sizes: np.ndarray
    """(V, 2) width and height in pixels."""
    warp_fields: np.ndarray
    """(V, nodes, nodes, 2) offset of the observed from the projected position, in focal lengths."""

    @classmethod
    def from_scene(cls, scene: NormalizedScene, max_pixels: float, max_views: int) -> Self:
        """Return up to `max_views` evenly spaced, uncropped views of at most `max_pixels` each."""
        image_indices = np.unique(np.arange(max_views) * len(scene.images) // max_views)
        cameras = [get_camera(scene.images[i]) for i in image_indices]
        intrinsics = np.array([camera.calibration_matrix() for camera in cameras])
        sizes = np.array([(camera.width, camera.height) for camera in cameras])
        scale = np.minimum(np.sqrt(max_pixels / sizes.prod(axis=1)), 1)
        intrinsics[:, :2] *= scale[:, None, None]
        intrinsics[:, :2, 2] -= 0.5
        warp_fields = np.zeros((len(image_indices), WARP_NODES, WARP_NODES, 2))
        return cls(
            scene, image_indices, intrinsics, (sizes * scale[:, None]).astype(np.int64), warp_fields
        )

    def __len__(self) -> int:
        return len(self.image_indices)

    @property
    def projections(self) -> np.ndarray:
        """The (V, 3, 4) matrices from the scene frame to homogeneous pixel coordinates."""
        return self.intrinsics @ self.scene.poses[self.image_indices]

    @property
    def centers(self) -> np.ndarray:
        """The (V, 3) camera centres."""
        return self.scene.centers[self.image_indices]

    @property
    def pixel_size(self) -> float:
        """The footprint of a pixel at the plant, in scene units."""
        return 1 / float(np.median(self.intrinsics[:, 0, 0]))

    def select_views(self, indices: np.ndarray) -> Self:
        """Return the views at `indices`."""
        arrays = (self.image_indices, self.intrinsics, self.sizes, self.warp_fields)
        return type(self)(self.scene, *(values[indices] for values in arrays))

    def allocate_images(self, dtype: type, *channels: int) -> np.ndarray:
        """Return a (V, H, W, *channels) array of zeros, padded to the largest view."""
        return np.zeros((len(self), *self.sizes.max(axis=0)[::-1], *channels), dtype)

    def project_points(self, view: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels (N, 2) of `points` (N, 3) in `view`, and which are in bounds."""
        projection = self.intrinsics[view] @ self.scene.poses[self.image_indices[view]]
        pixels = apply_projection(projection, points).T
        return pixels, ((pixels >= 0) & (pixels <= self.sizes[view] - 1)).all(axis=1)

    def select_neighbors(self, view: int, angles: tuple[int, ...]) -> np.ndarray:
        """Return (2, len(angles)) distinct views at about `angles` degrees beside `view`."""
        directions = normalize_vectors(self.centers)
        separations = np.degrees(np.arccos(np.clip(directions @ directions[view], -1, 1)))
        is_left = np.cross(directions[view], directions)[:, 2] > 0
        selected = np.empty((2, len(angles)), np.int64)
        # A view from nearer or farther shows the plant at another scale, and matches it badly.
        log_distances = np.log(compute_norms(self.centers))
        penalties = DISTANCE_PENALTY * np.abs(log_distances - log_distances[view])
        separations[view] = np.inf
        for rank, angle in enumerate(angles):
            for side, on_side in enumerate((is_left, ~is_left)):
                selected[side, rank] = (
                    np.abs(separations - angle) + penalties + 3 * angle * ~on_side
                ).argmin()
                separations[selected[side, rank]] = np.inf
        return selected

    def compute_transfers(self, view: int, projections: np.ndarray) -> np.ndarray:
        """Return the (S, 3, 4) maps from (x, y, 1, inverse depth) in `view` to `projections`."""
        return projections @ np.linalg.inv(np.vstack([self.projections[view], (0, 0, 0, 1)]))

    def crop_to_points(self, points: np.ndarray, margin: float) -> Self:
        """Crop each view to the projection of `points` (N, 3), plus `margin` in scene units."""
        intrinsics, sizes = self.intrinsics.copy(), self.sizes.copy()
        for view, size in enumerate(self.sizes):
            pixels, border = self.project_points(view, points)[0], margin / self.pixel_size
            low = np.clip(pixels.min(axis=0) - border, 0, size - GRID_STEP).astype(int)
            high = np.clip(pixels.max(axis=0) + border, low + GRID_STEP, size).astype(int)
            intrinsics[view, :2, 2] -= low
            sizes[view] = high - low
        return replace(self, intrinsics=intrinsics, sizes=sizes)

    def compute_warp_coordinates(self, view: int, pixels: np.ndarray) -> np.ndarray:
        """Convert `pixels` (..., 2) of `view` to node coordinates of its warp field."""
        return self._normalize_pixels(view, pixels) / WARP_NODE_SPACING + WARP_NODES // 2

    def read_rgb(self, view: int) -> np.ndarray:
        """Return the undistorted (H, W, 3) uint8 image of `view`."""
        frames, image = self.scene.frames, self.scene.images[self.image_indices[view]]
        camera = get_camera(image)
        scale = self.intrinsics[view, 0, 0] / camera.focal_length_x
        min_pixels = round(scale**2 * camera.width * camera.height)
        return self.undistort_image(
            view, frames.read_rgb(frames.names.index(image.name), min_pixels)
        )

    def undistort_image(self, view: int, source: np.ndarray) -> np.ndarray:
        """Resample `source`, an uncropped image with lens distortion, to `view`."""
        camera = get_camera(self.scene.images[self.image_indices[view]])
        scale = self.intrinsics[view, 0, 0] / camera.focal_length_x
        source = downscale_image(source, scale * camera.width / source.shape[1])
        rays = self._normalize_pixels(view, self._build_warped_grid(view, self.sizes[view]))
        pixels = camera.img_from_cam(np.insert(rays, 2, 1, axis=2).reshape(-1, 3))
        pixels = pixels * source.shape[1::-1] / (camera.width, camera.height) - 0.5
        return _resample_image(source, np.nan_to_num(pixels).reshape(rays.shape), self.sizes[view])

    def resample_image(self, view: int, image: np.ndarray, source_views: Self) -> np.ndarray:
        """Resample `image` from `view` of the unwarped `source_views` to the same one of these."""
        rays = self._normalize_pixels(view, self._build_warped_grid(view, self.sizes[view]))
        intrinsics = source_views.intrinsics[view]
        return _resample_image(
            image, rays * intrinsics.diagonal()[:2] + intrinsics[:2, 2], self.sizes[view]
        )

    def warp_image(self, view: int, image: np.ndarray) -> np.ndarray:
        """Apply the warp field of `view` to an `image` that was undistorted without it."""
        size = np.array(image.shape[1::-1])
        return _resample_image(image, self._build_warped_grid(view, size), size)

    def _normalize_pixels(self, view: int, pixels: np.ndarray) -> np.ndarray:
        return (pixels - self.intrinsics[view, :2, 2]) / self.intrinsics[view].diagonal()[:2]

    def _build_warped_grid(self, view: int, size: np.ndarray) -> np.ndarray:
        """Return the warped pixel coordinates at every `GRID_STEP` pixels of an image of `size`."""
        # Pad by one cell, since upsampling the grid replicates its border.
        coordinates = (
            (np.arange(-1, side // GRID_STEP + 2) + 0.5) * GRID_STEP - 0.5 for side in size
        )
        grid = np.dstack(np.meshgrid(*coordinates))
        displacement = remap_image(
            self.warp_fields[view], self.compute_warp_coordinates(view, grid).astype(np.float32)
        )
        return grid + displacement * self.intrinsics[view, 0, 0]


def _resample_image(source: np.ndarray, grid: np.ndarray, size: np.ndarray) -> np.ndarray:
    pixels = cv2.resize(grid.astype(np.float32), None, fx=GRID_STEP, fy=GRID_STEP)
    return remap_image(source, pixels[GRID_STEP:, GRID_STEP:][: size[1], : size[0]])


def remap_image(source: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Sample `source` bilinearly at the float32 `pixels` (H, W, 2)."""
    no_map: Any = None  # `pixels` holds both coordinates, which some of OpenCV's stubs reject.
    return cv2.remap(source, pixels, no_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
