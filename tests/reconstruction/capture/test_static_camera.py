"""Static camera detection."""

import cv2
import numpy as np
import pytest

from phytomer.reconstruction.capture import static_camera
from tests.reconstruction.helpers import make_texture


@pytest.mark.parametrize("background", ["cloth", "shelf"])
@pytest.mark.parametrize("is_static", [False, True])
def test_static_camera_is_detected_on_plain_backgrounds(background, is_static):
    images = []
    for view in range(static_camera.SAMPLE_COUNT):
        image = make_texture(0 if is_static else view, (360, 640)) // 12 + 20
        if background == "shelf":
            shelf, image = 10 * (image[:, :100] - 20), np.full_like(image, 30)
            image[:, :100] = shelf
        images.append(cv2.line(image, (320, 350), (120 + 40 * view, 40), 150, 3))
    assert static_camera.is_camera_static(images) == is_static
