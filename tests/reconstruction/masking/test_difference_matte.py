"""Alpha matting against a predicted, textured background."""

import cv2
import numpy as np

from phytomer.reconstruction.masking.background_prediction import Evidence
from phytomer.reconstruction.masking.difference_matte import compute_difference_matte
from tests.reconstruction.helpers import GREEN, make_texture

STEM_WIDTH = 4


def test_blurred_stem_keeps_its_width_and_a_speckle_is_removed():
    background = np.dstack([make_texture(seed, (120, 120), sigma=4) for seed in range(3)])
    expected = np.zeros((120, 120), np.float32)
    expected[:, 58 : 58 + STEM_WIDTH] = expected[20:23, 20:23] = 1
    expected = cv2.GaussianBlur(expected, (0, 0), 0.8)[..., None]
    rgb = (expected * GREEN + (1 - expected) * background).round().astype(np.uint8)
    residuals = cv2.absdiff(rgb, background).max(axis=2)
    mask = cv2.dilate((residuals > 8).view(np.uint8), np.ones((3, 3)))

    matte = compute_difference_matte(
        rgb, mask, Evidence(None, background, residuals, False), mask >= 0, residuals > 16
    )

    is_opaque = matte[..., 0] >= 128
    assert matte[..., 1].all() and mask[:, 40:].sum(axis=1).mean() > 1.5 * STEM_WIDTH
    assert np.median(is_opaque.sum(axis=1)) == STEM_WIDTH and is_opaque[:, 59:61].mean() > 0.95
    assert not is_opaque[:, :40].any()
