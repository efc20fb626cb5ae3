"""Simulated phone camera: intrinsics, a hand-held orbit, motion blur and sensor noise."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from phytomer.geometry.transforms import compute_cross_product, normalize_vectors
from phytomer.settings.reconstruction import VideoSettings
from phytomer.simulate.surfaces import UP, spherical_to_cartesian

RELATIVE_FOCAL_LENGTH = 0.8  # As a fraction of the image's long side.
CAMERA_ELEVATION = np.radians(18)
MAX_FRAME_FRACTION = 0.92  # The subject spans at most this fraction of the frame.
JITTER_ANGLE, JITTER_SECONDS = np.radians(0.35), 0.15
DRIFT, DRIFT_SECONDS = 0.025, 1.2  # Relative drift of the distance and the angular speed.
# The blur's length as a fraction of the image's long side, and its correlation time.
MOTION_BLUR_RANGE, MOTION_BLUR_SECONDS = (0.003, 0.009), 0.07
LENS_BLUR_SIGMA = 0.7  # In pixels.


class CameraState(NamedTuple):
    """One frame's camera pose in the plant's coordinates, its exposure gain and its motion blur."""

    rotation: np.ndarray
    """World to camera: x right, y down, z forward."""
    center: np.ndarray
    turntable_angle: float
    """The turntable's rotation of the plant, in radians."""
    exposure: float
    motion_blur: np.ndarray
    """The blur vector (2,) in pixels; zero in a sharp frame."""


def compute_frame_size(settings: VideoSettings) -> tuple[int, int]:
    """Return the 16:9 frame's width and height in pixels, both even, as H.264 requires."""
    long_side, short_side = 2 * (settings.size // 2), 2 * round(settings.size * 9 / 32)
    return (long_side, short_side) if settings.landscape else (short_side, long_side)


def build_intrinsics(width: int, height: int) -> np.ndarray:
    """Return the camera matrix (3, 3) for `width` x `height` pixels.

    Pixel centres are at integer coordinates.
    """
    focal_length = RELATIVE_FOCAL_LENGTH * max(width, height)
    return np.array(
        [[focal_length, 0, (width - 1) / 2], [0, focal_length, (height - 1) / 2], [0, 0, 1]]
    )


def compute_orbit(subject_points: np.ndarray, settings: VideoSettings) -> tuple[np.ndarray, float]:
    """Return the look-at target (3,) and the orbit distance for `subject_points` (N, 3).

    The distance is the least at which they are in frame from every azimuth.
    """
    target = UP * (subject_points[:, 2].min() + subject_points[:, 2].max()) / 2
    size = np.array(compute_frame_size(settings))
    half_fov_tangents = MAX_FRAME_FRACTION * size / (2 * RELATIVE_FOCAL_LENGTH * size.max())
    distance = 0.0
    for view_offset in spherical_to_cartesian(
        np.pi / 2 - CAMERA_ELEVATION, np.linspace(0, 2 * np.pi, 24)
    ):
        camera_points = (subject_points - target) @ _build_look_rotation(-view_offset).T
        distance = max(
            distance,
            (np.abs(camera_points[:, :2]) / half_fov_tangents - camera_points[:, 2:]).max(),
        )
    return target, distance


def sample_trajectory(
    rng: np.random.Generator, target: np.ndarray, distance: float, settings: VideoSettings
) -> list[CameraState]:
    """Sample a camera state for each frame of an orbit at `distance` around `target` (3,).

    With a turntable the camera is static, and only the angular speed and the exposure drift.
    """
    frame_count = max(round(settings.seconds * settings.fps), 1)

    def sample_smooth_noise(seconds: float, channel_count: int) -> np.ndarray:
        """Sample unit-RMS noise (frame_count, channel_count) with correlation time `seconds`."""
        sigma = seconds * settings.fps
        noise = gaussian_filter1d(
            rng.standard_normal((frame_count, channel_count)), sigma, axis=0, mode="wrap"
        )
        return noise / np.sqrt(np.square(noise).mean())

    angular_speed, exposure = (
        1 + sample_smooth_noise(DRIFT_SECONDS, 2) * (4 * DRIFT, settings.exposure_drift)
    ).T
    angles = np.radians(settings.orbit) * angular_speed.cumsum() / angular_speed.sum()
    is_handheld = not settings.turntable and settings.orbit > 0
    view_offsets = spherical_to_cartesian(np.pi / 2 - CAMERA_ELEVATION, angles)
    centers = target + distance * (
        view_offsets + is_handheld * DRIFT * sample_smooth_noise(DRIFT_SECONDS, 3)
    )
    jitter_rotations = is_handheld * JITTER_ANGLE * sample_smooth_noise(JITTER_SECONDS, 3)
    is_blurred = (
        sample_smooth_noise(MOTION_BLUR_SECONDS, 1)[:, 0].argsort().argsort()
        < settings.blurred * frame_count
    )
    blur_lengths = is_blurred * rng.uniform(*MOTION_BLUR_RANGE, frame_count) * settings.size
    blur_vectors = blur_lengths[:, None] * normalize_vectors(
        rng.normal(0, (1, 0.6), (frame_count, 2))
    )
    return [
        CameraState(
            cv2.Rodrigues(jitter_rotations[i])[0] @ _build_look_rotation(target - centers[i]),
            centers[i],
            -angles[i] * settings.turntable,
            exposure[i],
            blur_vectors[i],
        )
        for i in range(frame_count)
    ]


def apply_defocus(
    image: np.ndarray, inverse_depth: np.ndarray, focus_distance: float, sigma: float
) -> np.ndarray:
    """Blur `image` (H, W, 3) by up to `sigma` where `inverse_depth` (H, W) is out of focus."""
    weights = np.minimum(np.square(inverse_depth * np.float32(focus_distance) - 1), 1)
    # Blur the sharp and the defocused layer apart, so that the plant has no halo.
    sums, totals = (
        cv2.GaussianBlur(layer, (0, 0), sigma) for layer in (image * weights[..., None], weights)
    )
    blurred = (sums / np.maximum(totals, 1e-4)[..., None]).astype(np.uint8)
    return cv2.blendLinear(blurred, image, weights, 1 - weights)


def apply_geometric_distortion(
    image: np.ndarray, distortion: float, readout_shift: np.ndarray
) -> np.ndarray:
    """Resample the pinhole `image` (H, W, 3) with radial `distortion` and a rolling shutter.

    The image moves by `readout_shift` (2,) pixels between the first row's exposure and the last's.
    """
    height, width = image.shape[:2]
    x = np.arange(width, dtype=np.float32) - (width - 1) / 2
    y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    scale = 1 - distortion * (x * x + y * y) / (RELATIVE_FOCAL_LENGTH * max(width, height)) ** 2
    columns, rows = (
        offsets * scale + (side - 1) / 2 - float(shift) * y / height
        for offsets, side, shift in zip((x, y), (width, height), readout_shift, strict=True)
    )
    return cv2.remap(image, columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def apply_sensor_model(image: np.ndarray, state: CameraState, noise: np.ndarray) -> np.ndarray:
    """Apply motion blur, lens blur, exposure and `noise` (centred on 128) to `image` (H, W, 3)."""
    if state.motion_blur.any():
        kernel_radius = int(np.abs(state.motion_blur).max() / 2) + 1
        kernel_pixels = kernel_radius + np.outer(
            np.linspace(-0.5, 0.5, 8 * kernel_radius), state.motion_blur
        ).round().astype(int)
        kernel = np.zeros((2 * kernel_radius + 1, 2 * kernel_radius + 1), np.float32)
        np.add.at(kernel, (kernel_pixels[:, 1], kernel_pixels[:, 0]), 1 / len(kernel_pixels))
        image = cv2.filter2D(image, -1, kernel)
    image = cv2.GaussianBlur(image, (3, 3), LENS_BLUR_SIGMA)
    return cv2.addWeighted(image, state.exposure, noise, 1, -128)


def _build_look_rotation(forward: np.ndarray) -> np.ndarray:
    """Return the world-to-camera rotation (3, 3) that looks along `forward` (3,), without roll."""
    forward = normalize_vectors(forward)
    right = normalize_vectors(compute_cross_product(forward, UP))
    return np.array([right, compute_cross_product(forward, right), forward])
