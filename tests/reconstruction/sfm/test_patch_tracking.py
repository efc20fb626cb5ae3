"""Lucas-Kanade patch alignment."""

import cv2
import numpy as np
import pytest

from phytomer.reconstruction.sfm import patch_tracking
from tests.reconstruction.helpers import make_texture


def test_warped_darker_patch_aligns_to_a_tenth_of_a_pixel():
    first, warp = make_texture(0, (100, 100)), np.array([[0.8, 0.1, 7.3], [-0.1, 1.1, 2.6]])
    second = cv2.warpAffine(cv2.convertScaleAbs(first, alpha=0.7), warp, (100, 100))
    window = slice(49 - patch_tracking.PATCH_RADIUS, 52 + patch_tracking.PATCH_RADIUS)
    expected = warp @ (50, 50, 1)
    initial_warps = np.array([[np.add(expected, (1.2, -0.9)), *warp.T[:2]]] * 2)
    images = np.array([first[window, window], make_texture(1, (100, 100))[window, window]])
    keypoints, correlation = patch_tracking._align_patches(
        images, second, initial_warps, patch_tracking.MAX_SHIFT
    )
    assert keypoints[0] == pytest.approx(expected, abs=0.1)
    assert correlation[0] > patch_tracking.MIN_CORRELATION > correlation[1]
