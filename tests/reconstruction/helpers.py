"""Synthetic images and hulls for the reconstruction tests."""

import cv2
import numpy as np

from phytomer.reconstruction.masking.visual_hull import BRICK_SIZE, VisualHull

GREEN = (60, 140, 50)


def make_image():
    """Return a dark (192, 256, 3) image with a green top left corner."""
    rgb = np.full((192, 256, 3), 30, np.uint8)
    rgb[:64, :64] = GREEN
    return rgb


def make_texture(seed, shape, sigma=2):
    """Return uint8 Gaussian noise of `shape`, blurred by `sigma` pixels."""
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), None, sigma)
    return (110 + 35 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def build_hull(scores):
    """Return the hull of dense `scores`, six bricks a side, offset by one brick on each axis."""
    bricks = np.argwhere(np.ones((6, 6, 6))) + 1
    grid = np.pad(np.arange(1, len(bricks) + 1, dtype=np.int32).reshape(6, 6, 6), 1)
    scores = (
        scores.reshape((6, BRICK_SIZE) * 3)
        .transpose(0, 2, 4, 1, 3, 5)
        .reshape(-1, *(BRICK_SIZE,) * 3)
    )
    scores = np.concatenate([0 * scores[:1], scores]).astype(np.uint8)
    return VisualHull(np.zeros(3), 1.0, bricks, grid, scores)
