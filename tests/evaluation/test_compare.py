import numpy as np
import pytest

import phytomer


def test_scores_match_the_formulas():
    ground_truth = [0, 0, 1, 1, 1, 1, 2, 2, 3, 3]
    predicted = [0, 1, 1, 1, 1, 1, 7, 7, 7, 7]  # A pot point in the stem; two leaves merged.
    result = phytomer.evaluate(predicted, ground_truth)
    precision, recall = (4 / 5 + 1 / 2 + 0) / 3, (1 + 1 + 0) / 3
    assert (result.precision, result.recall) == pytest.approx((precision, recall))
    assert result.f1 == pytest.approx(2 * precision * recall / (precision + recall))
    assert (result.leaf_count_right, result.leaf_count_within_one) == (0, 1)


def test_the_non_plant_label_matches_no_organ():
    assert phytomer.evaluate([0, 0, 0, 0], [1, 1, 2, 2]).f1 == 0


def test_ears_and_tassels_count_as_stem():
    plant = phytomer.simulate_maize(ear=True, tassel=True, points=3000)
    result = phytomer.evaluate(plant, np.where(plant.organ > 2, 1, plant.instance))
    assert result.f1 == 1 and result.leaf_count_right == 1


def test_shuffled_points_are_matched_by_coordinates(maize):
    order = np.random.default_rng(0).permutation(len(maize.cloud))
    shuffled = phytomer.Cloud(maize.cloud.points[order], fields={"instance": maize.instance[order]})
    assert phytomer.evaluate(shuffled, maize.cloud).f1 == 1


def test_different_clouds_raise_cloud_error(maize):
    with pytest.raises(phytomer.CloudError, match="same cloud"):
        phytomer.evaluate(maize, phytomer.simulate_maize(points=2000))
