"""Scene normalization: orient, centre and scale a COLMAP model by its camera trajectory.

The scene frame has z up and its origin where the optical axes converge. One scene unit is the
median camera distance from that origin.
"""

from dataclasses import dataclass

import numpy as np
import pycolmap

from phytomer.cloud import find_finite_points
from phytomer.errors import CloudError
from phytomer.geometry.transforms import (
    Frame,
    build_frame_along_axis,
    compute_norms,
)
from phytomer.reconstruction.capture.decoding import ORIENTATIONS
from phytomer.reconstruction.capture.frames import Frames
from phytomer.reconstruction.sfm.colmap_io import get_registered_images
from phytomer.reconstruction.sfm.ground_plane import (
    MIN_THICKNESS,
    GroundPlane,
    find_ground_plane,
    fit_marker_plane,
)

# The plant lies within this fraction of the radius of the camera orbit.
PLANT_RADIUS_FRACTION = 0.72
MAX_AZIMUTH_GAP = 200  # In degrees. With a wider gap, silhouettes constrain the shape too little.
# Without an observed ground, the plane is put this far below the lowest percentile of the points.
# With fewer points, as on a thin plant before a busy background, it bounds nothing.
GROUND_MARGIN, MIN_POINTS = 0.05, 200
PITCH_WEIGHT = 0.3  # Of the spread in pitch against the roll, among candidates for the vertical.
FULL_ORBIT_ADVICE = "walk a full circle round the plant, keeping it in the middle of the image"
EMPTY_SCENE_MESSAGE = f"nothing stands in the middle of the views; {FULL_ORBIT_ADVICE}"


@dataclass(frozen=True)
class NormalizedScene:
    """The registered images and the sparse points, in the scene frame: the SfM stage's output."""

    frames: Frames
    model: pycolmap.Reconstruction
    images: list[pycolmap.Image]
    poses: np.ndarray
    """(V, 3, 4) world-to-camera matrices of `images`."""
    centers: np.ndarray
    """(V, 3) camera centres."""
    points: np.ndarray
    """(N, 3) sparse points."""
    marker_corners: np.ndarray
    """(24, 3) corners of the marker's squares; NaN where unobserved."""
    ground: GroundPlane
    """The table or the floor; if none was observed, a plane below the points."""
    radius: float
    """The plant's maximum distance from the z axis."""
    max_azimuth_gap: float
    """The widest angle round the plant without a view, in degrees."""

    def is_in_plant_region(self, points: np.ndarray) -> np.ndarray:
        """Return the mask of `points` (N, 3) in the cylinder that bounds the plant and pot."""
        is_above_ground = points[:, 2] > self.ground.height + self.ground.thickness
        return is_above_ground & (compute_norms(points[:, :2]) < self.radius) & (points[:, 2] < 1)


def normalize_scene(
    frames: Frames, model: pycolmap.Reconstruction, marker_corners: np.ndarray
) -> NormalizedScene:
    """Transform `model` in place, and `marker_corners` (24, 3) with it, to the scene frame."""
    images = get_registered_images(model)
    poses, centers, points = _extract_arrays(model, images)
    target = intersect_lines(centers, poses[:, 2, :3])
    distance = float(np.median(compute_norms(centers - target)))
    orientations = [frames.get_orientation(image.name) for image in images]
    up_axis = estimate_up_axis(poses[:, :, :3], orientations)
    frame = build_frame_along_axis(centers, target, up_axis, distance)
    transform_model(model, frame)
    poses, centers, points = _extract_arrays(model, images)
    azimuths = np.sort(np.degrees(np.arctan2(centers[:, 1], centers[:, 0])))
    azimuth_gap = float(np.diff(azimuths, append=azimuths[0] + 360).max())
    if azimuth_gap > MAX_AZIMUTH_GAP or np.median(poses[:, 2, 3]) <= 0:
        raise CloudError(
            f"the views cover only {360 - azimuth_gap:.0f} degrees; {FULL_ORBIT_ADVICE}"
        )
    radius = PLANT_RADIUS_FRACTION * float(np.median(compute_norms(centers[:, :2])))
    marker_corners, central_points = (
        frame.to_local(marker_corners, np.float64),
        points[compute_norms(points[:, :2]) < radius],
    )
    corners = marker_corners[find_finite_points(marker_corners)]
    low_points = central_points[central_points[:, 2] < 0]
    ground = find_ground_plane(low_points) if len(low_points) else None
    if ground is None and len(corners):
        ground = fit_marker_plane(corners, central_points)
    if ground is None:
        lowest = (
            np.quantile(central_points[:, 2], 0.01) if len(central_points) >= MIN_POINTS else -1
        )
        ground_height = max(float(lowest) - GROUND_MARGIN, -1)
        ground = GroundPlane(np.eye(3)[2], ground_height, MIN_THICKNESS, is_observed=False)
    transform_model(model, frame := build_frame_along_axis(centers, np.zeros(3), ground.normal))
    marker_corners, ground = (
        frame.to_local(marker_corners, np.float64),
        ground._replace(normal=np.eye(3)[2]),
    )
    return NormalizedScene(
        frames,
        model,
        images,
        *_extract_arrays(model, images),
        marker_corners,
        ground,
        radius,
        azimuth_gap,
    )


def transform_model(model: pycolmap.Reconstruction, frame: Frame) -> None:
    """Express `model` in `frame`, in place."""
    shift = -frame.axes @ frame.origin / frame.scale
    model.transform(pycolmap.Sim3d(1 / frame.scale, pycolmap.Rotation3d(frame.axes), shift))


def _extract_arrays(
    model: pycolmap.Reconstruction, images: list[pycolmap.Image]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the poses (V, 3, 4), camera centres (V, 3) and sparse points (N, 3)."""
    points = [model.point3D(point_id).xyz for point_id in sorted(model.point3D_ids())]
    return (
        np.array([image.cam_from_world().matrix() for image in images]),
        np.array([image.projection_center() for image in images]),
        np.array(points).reshape(-1, 3),
    )


def intersect_lines(origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the least-squares intersection of lines from `origins` along `directions` (N, 3)."""
    projectors = np.eye(3) - directions[:, :, None] * directions[:, None, :]
    return np.linalg.lstsq(projectors.sum(axis=0), np.einsum("nij,nj->i", projectors, origins))[0]


def estimate_up_axis(rotations: np.ndarray, orientations: list[int]) -> np.ndarray:
    """Return the orbit's axis from `rotations` (V, 3, 3), and their images' EXIF `orientations`.

    A hand-held camera pitches far more than it rolls, so one axis of each image is horizontal. The
    orientation is only a hint at which: a phone that points downward often records it wrongly.
    """
    x_axes, y_axes, forward = rotations.transpose(1, 0, 2)
    turns = [ORIENTATIONS[orientation][0] for orientation in orientations]
    down = np.array([y_axes, -x_axes, -y_axes, x_axes])[turns, np.arange(len(turns))]

    def compute_cost(axis: np.ndarray) -> float:
        roll = np.minimum(np.abs(x_axes @ axis), np.abs(y_axes @ axis)).mean()
        return float(roll + PITCH_WEIGHT * (forward @ axis).std())

    planar_sets = (x_axes, y_axes, down, np.cross(down, forward), forward - forward.mean(axis=0))
    axis = min((np.linalg.eigh(axes.T @ axes)[1][:, 0] for axes in planar_sets), key=compute_cost)
    for _ in range(3):
        horizontal = np.where(
            (np.abs(x_axes @ axis) < np.abs(y_axes @ axis))[:, None], x_axes, y_axes
        )
        axis = np.linalg.eigh(horizontal.T @ horizontal)[1][:, 0]
    return axis * (1 if (down + forward).mean(axis=0) @ axis < 0 else -1)
