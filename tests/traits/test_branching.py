"""The tree of axes, the siliques on each, and their traits."""

import numpy as np
import pytest

import phytomer
from benchmarks.branches import score_soybeans, simulate_branched_plants
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.traits import canopy


def sample_tube(start, end, radius, rng):
    """Return points on the cylinder from `start` to `end`, about 0.1 apart."""
    axis = np.subtract(end, start)
    point_count = int(600 * radius * np.linalg.norm(axis))
    normals = np.cross(axis, rng.normal(size=(point_count, 3)))
    normals *= radius / np.linalg.norm(normals, axis=1, keepdims=True)
    return start + rng.random((point_count, 1)) * axis + normals


def measure_tubes(*tubes):
    """Measure a stem of (start, end, radius) `tubes` in a random pose."""
    rng = np.random.default_rng(0)
    points = np.vstack([sample_tube(*tube, rng) for tube in tubes]) @ sample_rotation(rng)
    cloud = phytomer.Cloud(points).with_labels(instance=np.ones(len(points), np.int32))
    return phytomer.measure(cloud, organs="siliques", units="cm")


@pytest.fixture(scope="module")
def rapeseed():
    options = {"branches": 4, "secondary_branches": 3, "spacing": 0.3, "views": 4}
    return phytomer.simulate_rapeseed(2, siliques=120, **options)


@pytest.fixture(scope="module")
def measured(rapeseed):
    return phytomer.measure(rapeseed.cloud, units="cm")


def test_axes_of_each_order_match_the_ground_truth(rapeseed, measured):
    assert [row["order"] for row in measured.branches] == [0, 1, 1, 1, 1, 2, 2, 2]
    assert measured.traits["branch_count"] == rapeseed.traits["branch_count"] == 4
    scores = phytomer.evaluate(measured, rapeseed).branches
    assert scores.angle_error < 6 and scores.length_error < 0.04 and scores.silique_error < 1
    true_branch = rapeseed.cloud.get_field("branch")
    assert np.mean(measured.labelled.get_field("branch") == true_branch) > 0.95
    for column in ("main_raceme_length", "first_branch_height"):
        assert measured.traits[column] == pytest.approx(rapeseed.traits[column], 0.1)


@pytest.mark.parametrize(
    ("column", "tolerance"), [("internode_length", 0.2), ("divergence_angle", 5), ("volume", 0.05)]
)
def test_silique_traits_match_the_ground_truth(rapeseed, measured, column, tolerance):
    expected = {row["instance"]: row[column] for row in rapeseed.organs}
    pairs = [(row[column], expected.get(row["instance"])) for row in measured.organs]
    errors = np.abs(np.diff(np.array(pairs, float)))
    assert np.isfinite(errors).sum() > 100 and np.nanmedian(errors) < tolerance


def test_crossing_branches_stay_separate():
    plant = measure_tubes(
        ((0, 0, 0), (0, 0, 70), 0.4),
        ((0, 0, 15), (20, 0, 60), 0.25),
        ((0, 0, 30), (25, 0, 45), 0.25),
    )
    assert [row["parent"] for row in plant.branches] == [None, 1, 1]
    assert [row["length"] for row in plant.branches] == pytest.approx([70, 49.2, 29.2], 0.04)
    assert [row["angle"] for row in plant.branches[1:]] == pytest.approx([24, 59], abs=3)
    assert [row["diameter"] for row in plant.branches] == pytest.approx([0.8, 0.5, 0.5], 0.1)


def test_gaps_in_the_stem_and_at_a_junction_are_bridged():
    plant = measure_tubes(
        ((0, 0, 0), (0, 0, 40), 0.4), ((0, 0, 47), (0, 0, 70), 0.3), ((3, 0, 24), (18, 0, 44), 0.25)
    )
    assert [row["length"] for row in plant.branches] == pytest.approx([70, 30], 0.04)
    assert plant.traits["first_branch_height"] == pytest.approx(20, abs=1.5)
    assert plant.branches[0]["silique_count"] == 0 and plant.traits["main_raceme_length"] is None


def test_an_unbranched_stem_has_one_row():
    plant = measure_tubes(((0, 0, 0), (0, 0, 30), 0.3))
    assert (len(plant.branches), plant.traits["branch_count"]) == (1, 0)
    assert "first_branch_height: the plant has no branch" in plant.traits["note"]


def test_real_soybean_branches_match_the_manual_angles(data):
    f_score, _, correlation, _ = score_soybeans(sorted((data / "branches/soybean").iterdir())[::5])
    assert f_score >= 0.92 and correlation >= 0.8


def test_the_main_stem_runs_straight_through_a_narrow_fork():
    (simulated,) = simulate_branched_plants(range(124, 125))
    plant = phytomer.measure(simulated.cloud, units="cm")
    assert [row["order"] for row in plant.branches] == [row["order"] for row in simulated.branches]
    expected_count = simulated.branches[0]["silique_count"]
    assert plant.branches[0]["silique_count"] == pytest.approx(expected_count, abs=2)


def test_a_branch_that_crosses_the_main_raceme_keeps_its_parent():
    (simulated,) = simulate_branched_plants(range(202, 203))
    plant = phytomer.measure(simulated.cloud, units="cm")
    assert [row["parent"] for row in plant.branches] == [
        row["parent"] for row in simulated.branches
    ]


def test_a_dense_plant_has_the_same_traits_when_subsampled(monkeypatch):
    cloud = phytomer.simulate_rapeseed(3, siliques=20, spacing=0.1).cloud
    expected = phytomer.measure(cloud, units="cm")
    expected_traits = expected.traits
    monkeypatch.setattr(canopy, "MIN_TOTAL_POINTS", 1)
    plant = phytomer.measure(cloud, units="cm")
    assert plant.traits["silique_length"] != expected_traits["silique_length"]
    assert [row["points"] for row in plant.organs] == [row["points"] for row in expected.organs]
    for column in ("height", "silique_length", "silique_width", "branch_count"):
        assert plant.traits[column] == pytest.approx(expected_traits[column], 0.005)
