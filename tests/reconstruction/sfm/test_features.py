"""Upright features."""

import cv2
import numpy as np

from phytomer.reconstruction.sfm import features
from tests.reconstruction.helpers import make_texture


def test_upright_features_match_a_shifted_image_to_a_fraction_of_a_pixel():
    image, shift = make_texture(0, (240, 320), sigma=3), np.array([7.4, -3.3])
    shifted = cv2.warpAffine(image, np.column_stack([np.eye(2), shift]), (320, 240))
    a, b = (features.describe_image(gray, None, is_upright=True) for gray in (image, shifted))
    rows, columns = features.match_features(a, b).T
    errors = np.abs((b.keypoints[columns] - a.keypoints[rows]) * (320, 240) - shift)
    assert len(rows) > 200 and np.median(errors) < 0.15
