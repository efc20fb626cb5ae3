"""The printed marker board."""

import re

import cv2
import numpy as np
import pytest
from PIL import Image

from phytomer.reconstruction.scene import marker_board
from tests.helpers import run_cli


def test_marker_prints_at_true_size(tmp_path):
    for name in ("m.png", "m.pdf"):
        assert run_cli("marker", "-o", tmp_path / name).exit_code == 0
    with Image.open(tmp_path / "m.png") as page:
        gray, cm = np.asarray(page.convert("L")), 2.54 / page.info["dpi"][0]
    squares, indices, _ = cv2.aruco.ArucoDetector(marker_board.DICTIONARY).detectMarkers(gray)
    corners = np.reshape(squares, (6, 4, 2))[np.ravel(indices).argsort()] * cm
    assert np.allclose(np.ptp(corners, axis=1), 7, atol=0.02)
    assert np.allclose(
        corners.mean(axis=1) - (21 / 2, 29.7 / 2), marker_board.SQUARE_CENTERS, atol=0.02
    )
    box = re.search(rb"MediaBox \[ 0 0 (\S+) (\S+)", (tmp_path / "m.pdf").read_bytes())
    assert [float(side) / 72 * 2.54 for side in box.groups()] == pytest.approx([21, 29.7])
    assert run_cli("marker", "-o", tmp_path / "m.txt").exit_code == 2
