"""Counting with near-copies, supports, a second plant, or another crop in the cloud."""

import numpy as np
import pytest

import phytomer
from benchmarks.known_failures import simulate_staked_scan
from phytomer.siliques.quality_checks import compute_plant_confidence


@pytest.fixture(scope="module")
def rapeseed():
    return phytomer.simulate_rapeseed(3, siliques=60, branches=2, spacing=0.25)


def test_near_copies_do_not_change_the_count(rapeseed):
    points = rapeseed.cloud.points
    copies = np.random.default_rng(0).normal(points, 0.006, (5, *points.shape)).reshape(-1, 3)
    assert phytomer.count_siliques(copies).silique_count == pytest.approx(60, abs=2)


@pytest.mark.parametrize(("radius", "distance"), [(0.2, 2), (0.7, 5)])
def test_a_stake_and_a_label_are_not_plant(rapeseed, radius, distance):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, int(30_000 * radius))
    heights = rng.uniform(0, 30, len(angles))
    stake = np.column_stack([distance + radius * np.cos(angles), radius * np.sin(angles), heights])
    supports = rng.normal(
        np.vstack([stake, rng.uniform((1, -6, 12), (1, -2, 15), (2000, 3))]), 0.02
    )
    plant = phytomer.count_siliques(np.vstack([supports, rapeseed.cloud.points]))
    assert np.mean(plant.instance[: len(supports)] == 0) > 0.98
    assert np.mean(plant.instance[len(supports) :] == 0) < 0.03
    assert (plant.status, plant.traits["branch_count"]) == ("ok", 2)


def test_a_stake_that_stays_in_the_plant_gets_status_check():
    plant = phytomer.count_siliques(simulate_staked_scan(7001, taper=0.5)[0])
    assert plant.status == "check" and "may be a stake" in plant.message


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"views": 1}, "one side"), *(({"thickening": t}, "blurred or carved") for t in (0.25, 0.8))],
)
def test_a_scan_without_usable_widths_gets_status_check(options, cause):
    scan = phytomer.simulate_rapeseed(1, siliques=60, branches=2, **options)
    assert cause in phytomer.count_siliques(scan.cloud).message


@pytest.mark.parametrize("distance", [12, 40])
def test_two_plants_get_status_check(rapeseed, distance):
    points = rapeseed.cloud.points
    plant = phytomer.count_siliques(np.vstack([points, points + np.array([0, distance, 0])]))
    assert plant.status == "check" and "more than one plant" in plant.message


@pytest.mark.parametrize("name", ["maize/phone/plant-11.ply", "crops/wheat/wheat.ply"])
def test_cereals_get_status_check_with_the_cause(data, name):
    plant = phytomer.count_siliques(phytomer.read(data / name))
    assert plant.status == "check" and "leaves" in plant.message and "segment" in plant.message


def test_plant_confidence_allows_one_wrong_silique_in_twenty():
    confidences = dict(enumerate([0.5, 0.5] + [1.0] * 18))
    assert compute_plant_confidence(confidences) == pytest.approx(0.75)
