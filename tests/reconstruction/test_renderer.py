"""The video renderer's background, wind and lens options."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.settings.reconstruction import VideoSettings
from phytomer.simulate import camera
from phytomer.simulate.video import build_scene

SETTINGS = VideoSettings(siliques=20, size=480, seconds=2, fps=10, blurred=0, noise=0)


@pytest.fixture(scope="module")
def scene():
    return build_scene(replace(SETTINGS, background="foliage", neighbors=2))


def render_with(scene, **options):
    return replace(scene, settings=replace(scene.settings, **options)).render_frame(3).astype(int)


def test_foliage_has_a_green_hedge_and_neighbors_clear_of_the_plant(scene):
    image = scene.render_frame(0)
    assert is_green(image[:80]).mean() > 0.7 and is_green(image[-40:]).mean() < 0.3
    radii = [np.hypot(*mesh.points[:, :2].T) for mesh in (scene.subject, *scene.neighbors)]
    assert len(radii) == 3 and min(map(np.min, radii[1:])) > 0.99 * radii[0].max()


def test_wind_moves_the_top_and_not_the_pot(scene):
    scene = replace(scene, neighbors=[])
    is_changed = (render_with(scene, wind=1.0) != render_with(scene)).any(axis=2)
    assert is_changed[:240].sum() > 100 and not is_changed[-100:].any()


def test_defocus_blurs_the_hedge(scene):
    sharp, blurred = (np.diff(render_with(scene, defocus=sigma)[:60], axis=1) for sigma in (0, 3))
    assert np.abs(blurred).mean() < 0.6 * np.abs(sharp).mean()


@pytest.mark.parametrize(
    ("distortion", "readout_shift", "expected"), [(0.2, 0, (164, 164)), (0, 20, (166, 160))]
)
def test_lens_and_rolling_shutter_displace_a_dot(distortion, readout_shift, expected):
    image = cv2.circle(np.zeros((201, 201, 3), np.uint8), (160, 160), 3, (255, 255, 255), -1)
    warped = camera.apply_geometric_distortion(image, distortion, np.array([readout_shift, 0]))
    # Radial distortion moves the dot out by 60 * 0.2 * (92 / 161) ** 2 pixels on each axis.
    assert np.argwhere(warped[..., 0] > 127).mean(axis=0)[::-1] == pytest.approx(expected, abs=0.5)


def test_exposure_drifts_by_the_requested_amount():
    states = camera.sample_trajectory(
        np.random.default_rng(0), np.zeros(3), 100, replace(SETTINGS, exposure_drift=0.2)
    )
    assert max(abs(state.exposure - 1) for state in states) > 0.1
