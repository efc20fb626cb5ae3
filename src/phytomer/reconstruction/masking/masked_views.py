"""The masking stage's output: undistorted views with foreground masks, as plain data."""

from typing import NamedTuple

import cv2
import numpy as np

from phytomer.reconstruction.masking.visual_hull import Occluders
from phytomer.reconstruction.sfm.undistortion import UndistortedViews

SILHOUETTE_PIXEL_SIZE = 0.002  # In scene units.


class Silhouettes(NamedTuple):
    """A few downscaled foreground masks, against which the finished cloud is checked."""

    masks: np.ndarray
    """(S, h, w) bool."""
    projections: np.ndarray
    """(S, 3, 4) matrices from the scene frame to homogeneous pixel coordinates."""
    organ_width: np.ndarray
    """The masks' mean width in pixels before downscaling, as a 0-dimensional array."""


class SupportSamples(NamedTuple):
    """N unmerged depth samples of the pots, the soil and the ground, in the scene frame."""

    points: np.ndarray
    colors: np.ndarray
    view_directions: np.ndarray
    """(N, 3) direction to the camera of each sample."""
    pixel_size: float


class MaskedViews(NamedTuple):
    """V pinhole `views`, and the plant's pixels in each."""

    views: UndistortedViews
    alpha_masks: np.ndarray
    """(V, H, W) uint8 foreground alpha, in an array from `views.allocate_images`."""
    colors: list[np.ndarray]
    """For each view, the (N, 3) uint8 RGB of its pixels with nonzero alpha, in row-major order."""
    occluders: Occluders
    support: SupportSamples
    has_thin_organs: bool = True
    """Whether organs that are a few pixels wide make up a part of the plant."""


def sample_silhouettes(views: UndistortedViews, alpha_masks: np.ndarray) -> Silhouettes:
    """Return the `alpha_masks` (V, H, W) of `views`, max-pooled so that thin organs remain."""
    stride = max(round(SILHOUETTE_PIXEL_SIZE / views.pixel_size), 1)
    masks = [
        cv2.dilate(mask, np.ones((stride, stride)))[::stride, ::stride] for mask in alpha_masks
    ]
    projections = views.projections / [[stride], [stride], [1]]
    width = np.array(measure_mean_width(alpha_masks[::2] >= 128))
    return Silhouettes(np.array(masks) >= 128, projections, width)


def measure_mean_width(masks: np.ndarray) -> float:
    """Return the mean length of the horizontal runs of the binary `masks` (V, H, W), in pixels."""
    edge_count = int(np.count_nonzero(masks[..., 1:] != masks[..., :-1]))
    return 2 * int(np.count_nonzero(masks)) / max(edge_count, 1)
