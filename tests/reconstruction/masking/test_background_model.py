"""Static background estimation."""

import numpy as np

from phytomer.reconstruction.masking import background_model
from tests.reconstruction.helpers import make_texture


def test_mostly_occluded_background_is_recovered():
    rng, room = np.random.default_rng(0), make_texture(0, (20, 20, 3))
    plant = rng.integers((20, 90, 10), (80, 200, 70), (24, 20, 20, 3), np.uint8)
    is_occluded = rng.permuted(np.indices((24, 20, 20))[0] >= 7, axis=0)
    stack = np.where(is_occluded[..., None], plant, room)
    assert (
        np.abs(background_model._compute_pixel_modes(stack, is_occluded).astype(int) - room).max()
        <= background_model.COLOR_TOLERANCE
    )
