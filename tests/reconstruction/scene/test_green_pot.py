"""Detection of a pot that has the plant's colour."""

import numpy as np
import pytest

from phytomer.cloud import Organ
from phytomer.reconstruction.mvs.postprocessing import DenseCloud
from phytomer.reconstruction.scene.green_pot import mark_green_pot
from phytomer.simulate.surfaces import UP, Surface, sample_surfaces, spherical_to_cartesian
from tests.reconstruction.helpers import GREEN

COLORS = np.uint8([GREEN, GREEN, (70, 50, 38)])  # Of a stem, a pot or leaves, and soil.
STEM_PROFILE = [(0.5, 0), (0.5, 60)]


def mark_profiles(profiles, power=2):
    """Mark the surfaces that revolve `profiles`. Return the support mask and the samples."""
    ring = spherical_to_cartesian(np.pi / 2, np.linspace(0, 2 * np.pi, 200))
    ring /= np.linalg.norm(ring, power, axis=1, keepdims=True)
    surfaces = [
        Surface(
            np.array([radius * ring + height * UP for radius, height in profile]), Organ.LEAF, i
        )
        for i, profile in enumerate(profiles)
    ]
    samples = sample_surfaces(surfaces, 60_000, np.random.default_rng(0))
    colors, no_points = COLORS[samples.instance], np.zeros(60_000, np.bool_)
    dense = DenseCloud(
        samples.points, colors, 0 * samples.points, no_points, no_points, np.ones(())
    )
    return mark_green_pot(dense, np.arange(60_000)).is_support, samples


@pytest.mark.parametrize("power", [2, 20])
def test_round_or_square_pot_is_marked_without_the_stem(power):
    profiles = [STEM_PROFILE, [(7, -15), (10, 0), (10, 2)], [(0, 0), (10, 0)]]
    is_support, samples = mark_profiles(profiles, power)
    assert is_support[samples.instance == 1].all()
    assert is_support[samples.instance == 2].all()
    assert not is_support[(samples.instance == 0) & (samples.points[:, 2] > 0.5)].any()


@pytest.mark.parametrize(
    "profile",
    [[(0.5, 0), (10, 2), (10, 4)], [(0.5, 10), (10, 20)], [(0.5, 20), (10, 24), (11, 21)]],
    ids=["rosette", "whorl", "umbel"],
)
def test_a_ring_of_leaves_is_no_pot(profile):
    assert not mark_profiles([STEM_PROFILE, profile])[0].any()
