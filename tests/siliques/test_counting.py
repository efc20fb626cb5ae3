"""Counting, measuring and scoring siliques."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import phytomer
from benchmarks.siliques import run_trial, simulate_unseen_plants
from phytomer.evaluation.silique_metrics import score_siliques, summarize_silique_scores
from phytomer.simulate.scan_artifacts import sample_rotation
from tests.helpers import read_table, run_cli

# Each case is a method and a seed of `sample_noise_cloud`. The auto method rejects seed 0.
AUTO_NOISE_CASES = [("auto", seed) for seed in (1, 2, 3)]
PUBLISHED_NOISE_CASES = [("published", seed) for seed in range(4)]


def sample_noise_cloud(seed):
    """Return Gaussian noise: dense for odd seeds, and elongated for seeds 2 and 3."""
    points = np.random.default_rng(seed).normal(size=((100, 3000)[seed % 2], 3))
    return points * [1, 1, (1, 30)[seed // 2]]


@pytest.fixture(scope="module")
def rapeseed():
    return phytomer.simulate_rapeseed(5, siliques=60, spacing=0.25, leaves=2, pot=True)


@pytest.fixture(scope="module")
def prediction(rapeseed):
    return phytomer.count_siliques(rapeseed.cloud, units="cm")


def test_unseen_plants_are_counted_and_measured():
    trials = [run_trial(plant) for plant in simulate_unseen_plants(32)]
    summary = summarize_silique_scores([result.score for result in trials])
    errors = np.concatenate([result.errors for result in trials])
    length_error, width_error, angle_error = np.nanmedian(errors, axis=0)
    assert summary.mape <= 0.01 and summary.f1 >= 0.97 and summary.mean_iou >= 0.95
    assert length_error <= 0.04 and width_error <= 0.08 and angle_error <= 8
    confidences, is_right = np.concatenate([result.confidences for result in trials]).T
    is_lowest = confidences <= np.quantile(confidences, 0.1)
    assert np.mean(is_lowest[is_right == 0]) >= 0.8
    assert confidences.mean() == pytest.approx(is_right.mean(), abs=0.01)


def test_siliques_are_numbered_by_height_and_the_pot_is_not_plant(rapeseed, prediction):
    rows = [row for row in prediction.organs if row["organ"] == "silique"]
    assert [row["instance"] for row in rows] == list(range(2, 2 + prediction.silique_count))
    assert np.all(np.diff([row["height"] for row in rows]) >= 0)
    assert np.mean(prediction.instance[rapeseed.organ == 0] == 0) > 0.95
    assert prediction.traits["height"] == pytest.approx(rapeseed.traits["height"], 0.03)
    centroid = rapeseed.cloud.points[prediction.instance == 10].mean(axis=0)
    assert np.linalg.norm(centroid - [rows[8][axis] for axis in "xyz"]) < rows[8]["length"] / 5


def test_results_are_invariant_to_pose_units_and_point_order(rapeseed, prediction):
    rng = np.random.default_rng(0)
    order = rng.permutation(len(rapeseed.cloud))
    points = 10 * rapeseed.cloud.points[order] @ sample_rotation(rng) + 1e5
    transformed = phytomer.count_siliques(points, units="mm")
    assert transformed.silique_count == prediction.silique_count
    assert np.mean(transformed.organ == prediction.organ[order]) > 0.99
    expected_length = prediction.traits["silique_length"]
    assert transformed.traits["silique_length"] == pytest.approx(expected_length, 0.01)


def test_a_single_view_gives_the_full_silique_width():
    plant = phytomer.simulate_rapeseed(1, siliques=40, views=1, spacing=0.1, noise=0.03)
    measured_width = phytomer.measure(plant.cloud).traits["silique_width"]
    assert measured_width == pytest.approx(plant.traits["silique_width"], 0.05)


def test_a_mostly_hidden_silique_has_no_width_and_does_not_bias_the_mean():
    simulated = phytomer.simulate_rapeseed(2, siliques=40, views=1, spacing=0.15)
    plant = phytomer.measure(simulated.cloud)
    hidden = [row for row in plant.organs[1:] if row["length"] and row["width"] is None]
    assert 0 < len(hidden) < 12 and all("hidden" in row["note"] for row in hidden)
    assert plant.traits["silique_width"] == pytest.approx(simulated.traits["silique_width"], 0.07)


def test_a_dgcnn_of_release_0_3_keeps_its_line_defaults_and_gives_the_manual_count(data):
    cloud = phytomer.read(data / "siliques/arabidopsis-30.ply")
    options = {
        "method": "published",
        "model": str(Path(__file__).with_name("data") / "dgcnn-0.3.0.npz"),
    }
    default = phytomer.count_siliques(cloud, **options)
    explicit = phytomer.count_siliques(cloud, line_threshold=1, min_line_share=0.4, **options)
    assert default.silique_count == 30
    np.testing.assert_array_equal(default.instance, explicit.instance)


def test_the_published_method_counts_a_small_densely_sampled_plant(data):
    cloud = phytomer.read(data / "siliques/scan-2018-11-16.ply")
    assert 24 <= phytomer.count_siliques(cloud, "published").silique_count <= 32


def test_the_published_method_counts_a_scan_without_holes():
    plant = phytomer.simulate_rapeseed(5, siliques=100, spacing=0.25, holes=0)
    predicted = phytomer.count_siliques(plant.cloud, "published", units="cm")
    scores = phytomer.evaluate(predicted, plant)
    assert scores.mape < 0.08 and scores.mean_iou > 0.8
    assert predicted.traits["height"] == pytest.approx(plant.traits["height"], 0.05)


def test_the_published_method_does_not_split_sparsely_labelled_siliques_into_strips():
    (plant,) = simulate_unseen_plants(1, (100, 140), 601)
    score = run_trial(plant, method="published", max_points=4096).score
    assert score.found_count == pytest.approx(score.true_count, 0.05) and score.f1 > 0.9


def test_counts_of_real_arabidopsis_and_of_rapeseed_without_siliques(data):
    directory = data / "siliques"
    arabidopsis = phytomer.count_siliques(phytomer.read(directory / "arabidopsis-30.ply"))
    assert 27 <= arabidopsis.silique_count <= 33
    young_plants = [
        phytomer.count_siliques(phytomer.read(path)) for path in (directory / "no-pods").iterdir()
    ]
    assert [plant.traits["silique_count"] for plant in young_plants] == [0] * 8


def test_simulate_count_correct_and_evaluate_a_scan_without_holes(tmp_path):
    ground_truth, output = tmp_path / "ground_truth", tmp_path / "output"
    options = "--siliques", 40, "--seed", 5, "--holes", 0
    assert run_cli("simulate", "rapeseed", "-o", ground_truth, *options).exit_code == 0
    assert "40 siliques" in run_cli("count", ground_truth, "-o", output, "--units", "cm").stdout
    (plant,), organs = read_table(output / "plants.csv"), read_table(output / "organs.csv")
    branches = read_table(output / "branches.csv")
    variables = {row["variable"] for row in read_table(output / "variables.csv")}
    assert variables == {*plant, *organs[0], *branches[0]}
    assert len(branches) == len(read_table(ground_truth / "branches.csv"))
    assert sum(int(row["silique_count"]) for row in branches) == 40
    scores = json.loads(run_cli("evaluate", output, ground_truth, "--json").stdout)
    assert scores["f1"] == scores["branches"]["counts_right"] == 1
    assert "Axis counts right: 100%" in run_cli("evaluate", output, ground_truth).stdout
    assert re.search(r"\b0\.00%", run_cli("evaluate", output, ground_truth / "plants.csv").stdout)

    cloud = phytomer.read(cloud_path := output / "clouds/rapeseed-5.ply")
    cloud.fields["scalar_instance"][cloud.fields["scalar_instance"] == 7] = 1
    phytomer.write(cloud_path, cloud)
    assert run_cli("count", ground_truth, "-o", output, "--units", "cm").exit_code == 0
    assert run_cli("measure", output, "-o", tmp_path / "measured").exit_code == 0
    for directory, status in ((output, "corrected"), (tmp_path / "measured", "ok")):
        (row,) = read_table(directory / "plants.csv")
        assert (row["status"], row["silique_count"]) == (status, "39") and "leaf_count" not in row


def test_a_scan_with_holes_is_counted_exactly():
    plant = phytomer.simulate_rapeseed(5, siliques=40)
    predicted = phytomer.count_siliques(plant.cloud, units="cm")
    assert (predicted.silique_count, phytomer.evaluate(predicted, plant).f1) == (40, 1)


def test_errors_that_cancel_in_the_count_reduce_f1():
    ground_truth = np.repeat([0, 2, 3, 4], 10)
    predicted = np.repeat([0, 0, 2, 2, 2, 2, 3, 4], 5)
    score = score_siliques(predicted, ground_truth, np.maximum(ground_truth, 1))
    assert (score.found_count, score.true_count, score.f1, score.mean_iou) == (3, 3, 0, 1)


def test_sparse_isotropic_noise_raises_cloud_error():
    with pytest.raises(phytomer.CloudError, match="no plant"):
        phytomer.count_siliques(sample_noise_cloud(0))


@pytest.mark.parametrize(("method", "seed"), AUTO_NOISE_CASES + PUBLISHED_NOISE_CASES)
def test_noise_gives_no_siliques_and_status_check(method, seed):
    plant = phytomer.count_siliques(sample_noise_cloud(seed), method)
    assert sum(row["organ"] == "silique" for row in plant.organs) == 0
    assert (plant.traits["silique_count"], plant.status) == (0, "check")
    assert plant.picture()


@pytest.mark.xfail(strict=True, reason="27: the youngest fruit is stouter than the bud limit")
def test_the_youngest_fruit_of_a_real_stem_is_not_taken_for_a_bud(data):
    cloud = phytomer.read(data / "siliques/arabidopsis-30.ply")
    assert 28 <= phytomer.count_siliques(cloud).silique_count <= 30
