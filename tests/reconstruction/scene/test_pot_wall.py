"""The fit of a pot's wall to the image edges at its contours."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.scene import pot_wall
from phytomer.reconstruction.scene.pot_wall import SCALES, fit_wall
from phytomer.reconstruction.sfm.ground_plane import GroundPlane

ANGLES = np.linspace(0, 2 * np.pi, 20, endpoint=False)
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
NOISE = np.random.default_rng(0).uniform(0, 0.4, (len(ANGLES), len(SCALES), 20))


def test_leaning_tapered_wall_is_found_outside_the_edges_of_its_soil():
    expected_scales, expected_lean = np.linspace(0.95, 0.7, 20), (0.09, -0.06)
    contours = expected_scales + np.outer(DIRECTIONS @ expected_lean, np.linspace(0, 1, 20))
    offsets = SCALES[:, None] - contours[:, None]
    is_soil = (offsets < 0) & (np.arange(20) < 6)

    scales, lean = fit_wall(NOISE + 0.5 * ((np.abs(offsets) < 0.015) | is_soil), DIRECTIONS)

    assert scales == pytest.approx(expected_scales, abs=0.05)
    assert lean == pytest.approx(expected_lean, abs=0.031)


def test_noise_gives_no_wall():
    assert fit_wall(NOISE, DIRECTIONS) is None


def test_wall_reaches_the_rim_and_fringes_beyond_and_above_it_are_removed(monkeypatch):
    grid = np.mgrid[-0.1:0.14:0.002, -0.1:0.1:0.002, 0:1].reshape(3, -1).T
    is_fringe = (grid[:, 0] > 0) & (np.abs(grid[:, 1]) < 0.008)
    points = grid[(np.hypot(grid[:, 0], grid[:, 1]) < 0.1) | is_fringe]
    points = np.vstack([points, np.outer(np.arange(0, 0.05, 0.0005), (0, 0, 1))])
    is_support = np.ones(len(points), np.bool_)
    pot = DenseCloud(points, 0 * points, 0 * points, is_support, ~is_support, np.array(0.001))
    scene = SimpleNamespace(ground=GroundPlane(np.eye(3)[2], -0.2, 0.01))
    views = MagicMock(**{"__len__.return_value": 1})
    monkeypatch.setattr(pot_wall.UndistortedViews, "from_scene", lambda *_: views)
    monkeypatch.setattr(pot_wall, "_measure_edges", lambda *arguments: (arguments[3],) * 2)
    monkeypatch.setattr(pot_wall, "fit_wall", lambda axis, _: (np.ones(len(axis)), np.zeros(2)))
    monkeypatch.setattr(pot_wall, "_sample_colors", lambda *arguments: 0 * arguments[2])

    completed = pot_wall.complete_pot_wall(pot, np.zeros(3), scene).points

    assert np.hypot(completed[:, 0], completed[:, 1]).max() < 0.11
    assert completed[:, 2].max() < 0.025
    assert completed[:, 2].min() < -0.18 and np.diff(np.sort(completed[:, 2])).max() < 0.006
