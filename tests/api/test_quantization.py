from dataclasses import replace

import numpy as np
import pytest

import phytomer
from phytomer.api.quantization import estimate_coordinate_step


def quantize_cloud(cloud, step):
    return replace(cloud, points=np.round(cloud.points / step) * step)


@pytest.mark.parametrize("function", [phytomer.segment, phytomer.measure])
def test_coarse_step_warns_and_empties_the_unresolved_traits(maize, function):
    plant = function(quantize_cloud(maize.cloud, 0.6), units="cm")
    assert plant.status == "check" and "coordinate step of 0.6 cm" in plant.message
    assert plant.traits["leaf_area"] is None and "step of 0.6 cm" in plant.traits["note"]
    assert all(row["area"] is None for row in plant.organs)
    expected = function(maize.cloud, units="cm").traits["height"]
    assert plant.traits["height"] == pytest.approx(expected, rel=0.03)


def test_fine_step_changes_neither_status_nor_traits(maize):
    plant = phytomer.measure(quantize_cloud(maize.cloud, 0.1))
    expected = phytomer.measure(maize.cloud).traits["leaf_area"]
    assert plant.status == "ok" and plant.traits["leaf_area"] == pytest.approx(expected, rel=0.03)


def test_coarse_step_empties_silique_width_but_not_length():
    rapeseed = phytomer.simulate_rapeseed(siliques=20, spacing=0.3)
    step = phytomer.measure(rapeseed.cloud).traits["silique_width"] / 2
    plant = phytomer.count_siliques(quantize_cloud(rapeseed.cloud, step))
    assert plant.status == "check" and f"step of {step:.3g} input units" in plant.message
    assert plant.traits["silique_width"] is None and plant.traits["silique_length"] > 0


def test_float32_map_coordinates_have_the_step_of_their_largest_axis(maize):
    points = (maize.cloud.points / 100 + [20_000, 300_000, 100]).astype(np.float32)
    assert estimate_coordinate_step(points.astype(np.float64)) == 2**-5


def test_failure_on_collapsed_coordinates_names_the_step(maize):
    with pytest.raises(phytomer.CloudError, match=r"too few points.*coordinate step of 25 cm"):
        phytomer.segment(quantize_cloud(maize.cloud, 25), units="cm")


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_continuous_coordinates_have_no_step(maize, repeat_count):
    assert estimate_coordinate_step(np.repeat(maize.cloud.points[:300], repeat_count, 0)) == 0


@pytest.mark.parametrize(
    ("name", "step"), [("grid-1cm.las", "1 cm"), ("map-float32.ply", "3.12 cm")]
)
def test_shared_cases_report_their_step(data, name, step):
    plant = phytomer.segment(phytomer.read(data / "cases" / name), units="m")
    assert f"step of {step}" in plant.message and plant.traits["leaf_area"] is None


def test_real_scans_raise_no_false_alarm(data):
    paths = [*data.glob("maize/*/*.ply"), *data.glob("crops/*/*.ply")]
    assert len(paths) > 100
    for path in paths:
        assert phytomer.measure(phytomer.read(path)).status == "ok", path
