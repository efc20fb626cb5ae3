import numpy as np
import pytest

from phytomer.geometry import curves


def test_curve_fit_preserves_arc_length_under_noise_and_a_gap():
    rng = np.random.default_rng(0)
    parameters = np.concatenate([rng.uniform(0, 0.45, 800), rng.uniform(0.55, 1, 800)])
    arc = np.column_stack([np.cos(2 * parameters), np.sin(2 * parameters)]) + rng.normal(
        0, 0.02, (1600, 2)
    )
    assert curves.compute_arc_lengths(curves.fit_curve(parameters, arc, 41, 0.03))[
        -1
    ] == pytest.approx(2, 0.01)
