"""Accuracy bounds on real scans. The default method uses cross-validation models."""

import numpy as np
import pytest

import phytomer
from benchmarks import hard_inputs
from benchmarks.common import MAIZE_SETS, load_scans
from benchmarks.series import SUBJECT_MODELS
from phytomer.evaluation.shoot_metrics import summarize_shoot_scores

pytestmark = pytest.mark.usefixtures("data")


def find_scan(name):
    return next(scan for scan in load_scans([name.rpartition("/")[0]]) if scan.name == name)


def test_published_matches_its_authors_output(data):
    predicted = phytomer.segment(
        phytomer.read(data / "published/sample1.ply"), "published"
    ).instance
    reference = phytomer.read(data / "published/seg_sample1.ply").fields["intensity"].astype(int)
    overlaps = [np.bincount(predicted[reference == organ]) for organ in np.unique(reference)]
    assert len({counts.argmax() for counts in overlaps if counts.sum() > 10}) == 8
    assert sum(counts.max() for counts in overlaps) >= 0.98 * len(predicted)


def test_published_scores_as_its_authors_program_does_in_any_pose():
    rng = np.random.default_rng(0)
    plants = list(load_scans(["maize/laser"]))
    as_scanned = summarize_shoot_scores([scan.score_published() for scan in plants]).f1
    posed = summarize_shoot_scores(
        [scan.rotate_randomly(rng).score_published() for scan in plants]
    ).f1
    assert as_scanned == pytest.approx(0.871, abs=0.015)
    assert posed == pytest.approx(as_scanned, abs=0.01)


@pytest.fixture(scope="module")
def maize_scores():
    rng = np.random.default_rng(0)
    return {
        name: [scan.score(scan.rotate_randomly(rng).segment()) for scan in load_scans([name])]
        for name in MAIZE_SETS
    }


def test_auto_meets_its_accuracy_bounds_on_maize(maize_scores):
    summary = summarize_shoot_scores([s for scores in maize_scores.values() for s in scores])
    assert summary.f1 >= 0.94 and summary.leaf_count_right >= 0.85
    assert summary.leaf_count_within_one >= 0.97


@pytest.mark.parametrize("name", MAIZE_SETS)
def test_auto_meets_its_f1_bound_on_each_maize_set(request, maize_scores, name):
    if name == "maize/phone":
        reason = "0.899: two webbed leaves of plant-8 are taken for one"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    assert summarize_shoot_scores(maize_scores[name]).f1 >= 0.9


@pytest.mark.parametrize(("name", "min_f1"), [("sorghum", 0.92), ("tobacco", 0.9), ("tomato", 0.9)])
def test_auto_meets_its_f1_bound_on_other_crops(name, min_f1):
    assert (
        summarize_shoot_scores(
            [scan.score(scan.segment()) for scan in load_scans([f"crops/{name}"])]
        ).f1
        >= min_f1
    )


def test_soil_in_a_raw_phone_scan_is_labelled_not_plant(data):
    plant = phytomer.segment(phytomer.read(data / "formats/15.2.23_19.ply"), units="m")
    assert np.mean(plant.organ == 0) > 0.5 and 3 <= plant.leaf_count <= 5
    assert min(row["length"] for row in plant.organs if row["organ"] == "leaf") < 7


def test_the_diameter_of_a_flat_stem_is_stable(data):
    cloud, rng = phytomer.read(data / "maize/stages/W64A_31_1.ply"), np.random.default_rng(0)
    diameters = [
        phytomer.measure(cloud.select_points(rng.random(len(cloud)) > 0.01)).traits["stem_diameter"]
        for _ in range(4)
    ]
    assert np.ptp(diameters) < 0.05 * min(diameters) and max(diameters) < 2.5


def test_a_leafless_plant_gets_status_check(data):
    plant = phytomer.segment(phytomer.read(data / "branches/soybean/058A_E.ply"))
    assert "does the plant have leaves" in plant.message


def test_a_stem_that_resembles_a_stake_stays_in_the_plant():
    (scan,) = load_scans(["crops/cucumber"])
    plant = scan.segment()
    assert np.mean(plant.instance > 0) > 0.95 and plant.leaf_count >= 10
    assert plant.status == "check" or scan.score(plant).is_right


def test_a_rolled_leaf_that_resembles_a_stake_stays_in_the_plant(data):
    cloud = phytomer.read(data / "series/sorghum/sorghum_heat_plant1_D02.ply")
    plant = phytomer.segment(cloud, crop="sorghum", model=SUBJECT_MODELS["sorghum_heat_plant1"])
    assert plant.leaf_count == 3


def test_a_stake_whose_foot_resembles_the_base_is_removed():
    scan = hard_inputs.normalize_scan(find_scan("maize/laser/syau-67"))
    staked = hard_inputs.add_stake(scan, np.random.default_rng(len(scan.points)))
    plant = staked.segment()
    assert not plant.instance[len(scan.points) :].any()
    assert plant.leaf_count == 4


def test_a_part_of_a_thick_stem_is_no_stake():
    scan = find_scan("crops/tobacco/tobacco_control_plant2_D16")
    assert (scan.segment().instance[scan.ground_truth == 1] > 0).mean() > 0.95
