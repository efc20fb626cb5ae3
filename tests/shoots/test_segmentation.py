"""Stem and leaf segmentation of simulated plants."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phytomer
from benchmarks.common import LabelledScan
from benchmarks.hard_inputs import find_visible_rows
from phytomer import Organ
from phytomer.geometry.curves import build_tube_grid
from phytomer.geometry.transforms import compute_principal_axes
from phytomer.networks.weights import load_weights, save_weights
from phytomer.shoots.auto.confidence import Confidence, Evidence, add_agreement
from phytomer.shoots.auto.model import DEFAULT_MODEL_PATH
from phytomer.shoots.auto.quality_checks import MIN_CONFIDENCE, check_confidence
from phytomer.simulate import pot_and_ground
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.simulate.surfaces import UP, Surface, sample_surfaces

METHODS = ["auto", "published"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("change", ["units", "order", "repeats", "offset", "pose"])
@settings(max_examples=5)
@given(seed=st.integers(0, 1000), point_count=st.sampled_from([3000, 8000, 40_000]))
def test_labels_are_invariant_to(method, change, seed, point_count):
    rng = np.random.default_rng(seed)
    points = phytomer.simulate_maize(seed, points=point_count).cloud.points
    rows = {
        "order": rng.permutation(point_count),
        "repeats": np.concatenate(
            [np.arange(point_count), rng.integers(point_count // 4, size=point_count)]
        ),
    }.get(change, np.arange(point_count))
    changed = {
        "units": points * rng.choice([0.01, 10, 1 / 2.54]),
        "offset": points / 100 + [636_000, 4_849_000, 400],
        "pose": points @ sample_rotation(rng),
    }.get(change, points[rows])
    before, after = (phytomer.segment(p, method).instance for p in (points, changed))
    assert np.mean(before[rows] != after) <= 0.01


@pytest.mark.parametrize("point_count", [2000, 15_000, 300_000])
def test_a_potted_plant_in_any_pose_is_segmented_at_any_density(point_count):
    ground_truth = phytomer.simulate_maize(5, leaves=6, points=point_count, pot=point_count > 2000)
    plant = phytomer.segment(
        ground_truth.cloud.points @ sample_rotation(np.random.default_rng(point_count))
    )
    assert phytomer.evaluate(plant, ground_truth).f1 > 0.9 and plant.leaf_count == 6
    assert np.mean((plant.organ == 0) == (ground_truth.organ == 0)) > 0.98
    assert np.linalg.norm(plant.base) < 0.05 * ground_truth.traits["height"]


def test_ears_and_the_tassel_are_numbered_after_the_leaves():
    ground_truth = phytomer.simulate_maize(2, leaves=10, ear=True, tassel=True)
    plant = phytomer.segment(ground_truth.cloud)
    assert [row["organ"] for row in plant.organs] == ["stem", *["leaf"] * 10, "ear", "tassel"]
    assert np.mean(plant.instance == ground_truth.instance) > 0.93


def test_a_small_plant_on_a_wide_ground_plane_is_segmented(maize):
    ground = np.random.default_rng(0).uniform([-300, -300, -0.1], [300, 300, 0.1], (400_000, 3))
    plant = phytomer.segment(np.vstack([maize.cloud.points, ground]))
    assert phytomer.evaluate(plant, np.pad(maize.instance, (0, len(ground)))).f1 > 0.88


def test_sparse_leaves_on_a_dense_stem_are_not_outliers(maize):
    dense = phytomer.simulate_maize(3, leaves=5, points=400_000)
    stem = dense.cloud.points[dense.instance == 1]
    plant = phytomer.segment(np.vstack([maize.cloud.points, stem]))
    assert phytomer.evaluate(plant.instance[:5000], maize).f1 > 0.9


def test_two_plants_in_one_cloud_get_status_check(maize):
    points = maize.cloud.points
    assert phytomer.segment(np.vstack([points, points + np.array([10, 25, 0])])).status == "check"


def test_a_clean_plant_is_ok_with_a_confidence_for_each_organ(maize):
    plant = phytomer.segment(maize.cloud, units="cm")
    assert plant.status == "ok" and MIN_CONFIDENCE <= plant.traits["confidence"] <= 1
    assert all(0.5 < row["confidence"] <= 1 for row in plant.organs)
    assert phytomer.measure(plant).traits["confidence"] is None


def test_a_low_confidence_names_the_least_certain_organ():
    organs = np.array([Organ.NOT_PLANT, Organ.STEM, Organ.LEAF, Organ.LEAF])
    (message,) = check_confidence(Confidence(0.5, np.array([0.9, 0.8, 0.4])), organs)
    assert "instance 3 (leaf)" in message


def test_a_leaf_that_other_samplings_split_has_a_low_agreement():
    samplings = [np.array(row) for row in ([1, 2, 2, 2, 2], [1, 2, 2, 3, 3], [1, 3, 3, 2, 2])]
    organs = [np.minimum(np.arange(row.max() + 1), Organ.LEAF) for row in samplings]
    evidence = add_agreement(samplings, organs, [Evidence({}, {})] * 3)
    assert evidence.plant["count_agreement"] == pytest.approx(1 / 3)
    assert evidence.plant["worst_agreement"] == 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("factor", "units"), [(1, "m"), (0.01, "mm")])
def test_an_impossible_size_gets_status_check(maize, method, factor, units):
    plant = phytomer.segment(maize.cloud.points * factor, method, units=units)
    assert plant.status == "check" and "--units" in plant.message


@pytest.mark.parametrize("relative_height", [0.9, 1.3])
def test_a_stake_beside_the_stem_is_not_plant(maize, relative_height):
    rng, expected = np.random.default_rng(1), phytomer.segment(maize.cloud).traits
    height = relative_height * expected["height"]
    stake = pot_and_ground.sample_stake(rng, np.array([3.0, 2, 0]), height, 0.4)
    points = np.vstack([sample_surfaces([stake], 1000, rng).points, maize.cloud.points])
    plant = phytomer.segment(points @ sample_rotation(rng))
    assert np.mean(plant.instance[:1000] == 0) > 0.85
    for name in ("leaf_count", "height", "leaf_area", "stem_diameter"):
        assert plant.traits[name] == pytest.approx(expected[name], rel=0.1)


def test_half_a_plant_gets_status_check(maize):
    points = maize.cloud.points
    azimuth = compute_principal_axes(points * [1, 1, 0])[0]
    assert "cut off" in phytomer.segment(points[points @ azimuth > 0]).message


def test_most_plants_without_their_top_are_reported_as_cut_off():
    clouds = [phytomer.simulate_maize(seed).cloud.points for seed in range(8)]
    plants = [phytomer.segment(p[p[:, 2] < 0.7 * p[:, 2].max()]) for p in clouds]
    assert sum("cut off" in plant.message for plant in plants) > len(plants) / 2


def test_real_tillers_get_status_check_with_the_cause(data):
    plant = phytomer.segment(phytomer.read(data / "crops/wheat/wheat.ply"), crop="wheat")
    assert "several stems" in plant.message


def test_a_stake_that_touches_the_stem_is_not_plant(maize):
    rng, expected = np.random.default_rng(2), phytomer.segment(maize.cloud).traits
    base = np.array([expected["stem_diameter"] / 2 + 0.5, 0, 0])
    axis = base + np.linspace(0, 1.2 * expected["height"], 3)[:, None] * UP
    stake = Surface(build_tube_grid(axis, np.full(3, 0.4), base), Organ.NOT_PLANT, 0)
    plant = phytomer.segment(
        np.vstack([sample_surfaces([stake], 1000, rng).points, maize.cloud.points])
    )
    assert not plant.instance[:1000].any()
    for name in ("leaf_count", "height", "leaf_area", "stem_diameter"):
        assert plant.traits[name] == pytest.approx(expected[name], rel=0.1)


def test_a_scan_from_one_side_gets_status_check():
    simulated = phytomer.simulate_maize(5, leaves=8)
    scan = LabelledScan("simulated", simulated.cloud.points, simulated.instance)
    visible_rows = find_visible_rows(scan, np.random.default_rng(0))
    assert "one side" in phytomer.segment(scan.points[visible_rows]).message
    assert "one side" not in phytomer.segment(scan.points).message


def test_a_model_without_defect_layers_gives_the_same_labels(tmp_path, maize):
    weights = load_weights(DEFAULT_MODEL_PATH, "")
    label = {key: x for key, x in weights["label"].items() if not key.startswith("defect.")}
    save_weights(path := tmp_path / "model.npz", weights | {"label": label})
    plant = phytomer.segment(maize.cloud, model=path)
    assert np.array_equal(plant.instance, phytomer.segment(maize.cloud).instance)
    assert "cut off" not in plant.message and "one side" not in plant.message


def test_ground_and_outliers_are_labelled_not_plant(maize):
    rng = np.random.default_rng(0)
    ground = sample_surfaces([pot_and_ground.sample_ground(rng, 90)], 150_000, rng).points
    outliers = rng.uniform([-90, -90, 0], [90, 90, 90], (300, 3))
    plant = phytomer.segment(np.vstack([maize.cloud.points, ground, outliers, [[1e7, 0, 0]]]))
    assert phytomer.evaluate(plant, np.pad(maize.instance, (0, 150_301))).f1 > 0.88
    assert np.mean(plant.organ[-301:] == Organ.NOT_PLANT) > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_the_up_option_sets_the_vertical(maize, method):
    plant = phytomer.segment(maize.cloud.points[:, [0, 2, 1]] * [1, -1, 1], method, up="-y")
    assert plant.traits["vertical"] == "given"
    assert plant.traits["height"] == pytest.approx(maize.traits["height"], 0.03)


def test_a_larger_mu_gives_a_longer_stem(maize):
    short_stem, long_stem = (phytomer.segment(maize.cloud, "published", mu=mu) for mu in (0.1, 0.3))
    assert (long_stem.organ == Organ.STEM).sum() > 1.5 * (short_stem.organ == Organ.STEM).sum()


def test_filtered_and_nan_points_keep_their_rows_as_not_plant(maize):
    points = np.vstack([[np.nan, 0, 0], [0, 0, -40], [0, 0, -40], [45, 45, 0], maize.cloud.points])
    plant = phytomer.segment(points, "published", box="-99,99,-99,99,-5,99", outlier_sd=8)
    assert plant.instance[:4].tolist() == [0] * 4 and np.mean(plant.instance[4:] > 0) > 0.995
    assert plant.traits["dropped_points"] == 1


def test_label_fields_are_never_read_and_the_input_is_not_changed(maize):
    before = maize.cloud.points.copy()
    assert np.array_equal(phytomer.segment(maize.cloud).instance, phytomer.segment(before).instance)
    assert np.array_equal(maize.cloud.points, before)


@pytest.mark.parametrize(
    "points",
    [np.random.default_rng(0).normal(size=(5000, 3)), np.random.default_rng(0).random((150, 3))],
)
def test_random_noise_raises_cloud_error(points):
    with pytest.raises(phytomer.CloudError, match="no plant"):
        phytomer.segment(points)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.empty((0, 3)), "too few"),
        (np.ones((5000, 3)), "too few"),
        (np.random.default_rng(0).random((5000, 2)) @ [[1, 2, 3], [0, 1, -1]], "flat"),
        (np.zeros((500, 2)), "N x 3"),
        ("plant.ply", "N x 3"),
    ],
)
def test_degenerate_input_raises_cloud_error(method, points, message):
    with pytest.raises(phytomer.CloudError, match=message):
        phytomer.segment(points, method)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "best"},
        {"crop": "rice"},
        {"up": "0,0,0"},
        {"box": "1,2,3"},
        {"mu": 0.5},
        {"method": "published", "mu": float("nan")},
        {"method": "published", "k_ends": 2.5},
        {"colour": True},
    ],
)
def test_an_invalid_setting_is_named_in_the_error(maize, options):
    with pytest.raises(phytomer.SettingError, match=list(options)[-1]):
        phytomer.segment(maize.cloud, **options)
