from unittest.mock import Mock

import cv2
import numpy as np

from phytomer.reconstruction.sfm.matching import find_epipolar_inliers


def test_a_failed_assertion_in_opencv_loses_only_that_pair(monkeypatch):
    rng = np.random.default_rng(0)
    first = rng.uniform(0, 1000, (60, 2))
    second = first + rng.uniform(10, 90, (60, 1)) * (1, 0)
    assert len(find_epipolar_inliers(first, second, 1)) == 60
    monkeypatch.setattr(cv2, "findFundamentalMat", Mock(side_effect=cv2.error))
    assert not len(find_epipolar_inliers(first, second, 1))
