"""The self-occlusion of whole and one-sided scans."""

import numpy as np
import pytest

import phytomer
from phytomer.simulate.scan_artifacts import keep_visible_points, sample_rotation
from phytomer.simulate.surfaces import LabelledPoints
from phytomer.training.augmentation import estimate_sample_spacing


@pytest.mark.parametrize("seed", range(4))
def test_one_view_is_reported_in_any_pose_and_the_whole_plant_is_not(seed):
    rng, plant = np.random.default_rng(seed), phytomer.simulate_maize(seed, leaves=8)
    whole = LabelledPoints(plant.cloud.points, plant.organ, plant.instance)
    view = keep_visible_points(whole, 1, estimate_sample_spacing(whole.points), rng, 2)
    messages = [phytomer.segment(c.points @ sample_rotation(rng)).message for c in (whole, view)]
    assert ["one side" in message for message in messages] == [False, True]
