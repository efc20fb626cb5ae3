"""Pot detection."""

import numpy as np
import pytest

from phytomer.cloud import Organ
from phytomer.reconstruction.scene.pot import find_pot
from phytomer.simulate.surfaces import UP, Surface, sample_surfaces, spherical_to_cartesian


@pytest.mark.parametrize("power", [2, 20])
def test_round_or_square_pot_is_detected_but_not_a_canopy(power):
    rng = np.random.default_rng(0)
    ring = spherical_to_cartesian(np.pi / 2, np.linspace(0, 2 * np.pi, 200))
    ring /= np.linalg.norm(ring, power, axis=1, keepdims=True)
    grid = np.array([7 * ring - 15 * UP, 10 * ring, 10 * ring + 2 * UP])
    walls = [Surface(g, Organ.NOT_PLANT, 0) for g in (grid, np.array([0 * ring, 10 * ring]))]
    pot, canopy = (
        sample_surfaces(walls, 50_000, rng).points,
        rng.normal((0, 0, 45), 10, (100_000, 3)),
    )
    is_foliage = np.zeros(150_000, np.bool_)
    detected = find_pot(np.vstack([pot, canopy]), is_foliage)
    assert detected.width == pytest.approx(20, rel=0.03)
    assert detected.center == pytest.approx(np.zeros(3), abs=0.3)
    assert find_pot(canopy, is_foliage[: len(canopy)]) is None
