"""The vertical from the cameras' rotations."""

import numpy as np
import pytest

from phytomer.reconstruction.sfm.normalization import estimate_up_axis

QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])


def make_orbit(pitch):
    """Return 60 upright world-to-camera rotations round z, `pitch` degrees downward."""
    azimuths, pitch = np.linspace(0, 2 * np.pi, 60, endpoint=False), np.radians(pitch)
    forward = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.full(60, -np.tan(pitch))])
    forward *= np.cos(pitch)
    right = np.column_stack([np.sin(azimuths), -np.cos(azimuths), 0 * azimuths])
    return np.stack([right, np.cross(forward, right), forward], axis=1)


@pytest.mark.parametrize("pitch", [0, 20, 55])
@pytest.mark.parametrize(
    ("rotated_count", "tagged_count"), [(0, 0), (0, 15), (15, 0), (15, 15), (60, 60)]
)
def test_sideways_photos_do_not_tilt_the_vertical(pitch, rotated_count, tagged_count):
    rotations = make_orbit(pitch)
    rotations[:rotated_count] = QUARTER_TURN @ rotations[:rotated_count]
    orientations = [6] * tagged_count + [1] * (60 - tagged_count)
    assert estimate_up_axis(rotations, orientations) == pytest.approx([0, 0, 1], abs=1e-3)
