from dataclasses import replace

import numpy as np
import pytest

import phytomer
from phytomer.evaluation.shoot_metrics import score_shoot
from phytomer.plots import scene_frame
from phytomer.plots.label_propagation import propagate_labels
from phytomer.plots.pipeline import split_points
from phytomer.settings.plots import SplitSettings
from phytomer.simulate.plots import PlotLayout, compose_plot
from phytomer.simulate.pot_and_ground import build_panel, sample_stake
from phytomer.simulate.scan_artifacts import sample_rotation
from phytomer.simulate.surfaces import sample_surfaces

LAYOUT = PlotLayout(row_count=2, plants_per_row=5, ground_point_count=8000)


@pytest.fixture(scope="module")
def plants():
    return [phytomer.simulate_maize(seed, leaves=7, points=2500).cloud.points for seed in range(5)]


def build_plot(plants, **overrides):
    return compose_plot(plants, replace(LAYOUT, **overrides), np.random.default_rng(0))


def run_split(points, **settings):
    return split_points(points, SplitSettings(**settings))


def test_plant_numbers_rows_and_bases_match_the_layout(plants):
    plot = build_plot(plants, missing_fraction=0.2)
    result = run_split(plot.points)
    assert result.plant.dtype == np.int32 and np.mean(result.plant == plot.plant) > 0.95
    assert np.linalg.norm(result.bases - plot.bases, axis=1).max() < 3
    assert result.rows.tolist() == plot.rows.tolist()
    assert result.row_positions.tolist() == [
        p + 1 for n in np.bincount(plot.rows) for p in range(n)
    ]
    assert np.abs(result.frame.axes - np.eye(3)).max() < 0.06
    assert np.abs(result.frame.to_local(plot.bases)[:, 2]).max() < 1


@pytest.mark.parametrize(
    ("overrides", "source"),
    [
        ({"slope": 0.3}, "ground"),
        ({"relief": 6, "roughness": 1}, "ground"),
        ({"ground_point_count": 0, "slope": 0.15}, "stem"),
        ({"ground_point_count": 0, "row_count": 1, "plants_per_row": 8}, "stem"),
    ],
)
def test_segmentation_is_invariant_to_pose_unit_and_offset(plants, overrides, source):
    plot = build_plot(plants, **overrides)
    pose = sample_rotation(np.random.default_rng(1))
    result, transformed = (
        run_split(plot.points),
        run_split(plot.points @ pose / 100 + [6e5, 4e6, 300]),
    )
    assert len(transformed.bases) == len(plot.bases) and transformed.vertical_source == source
    assert score_shoot(transformed.plant, plot.plant).f1 > 0.93
    assert score_shoot(transformed.plant, result.plant).f1 > 0.98
    assert transformed.frame.axes[2] @ pose[2] > 0.95


@pytest.mark.parametrize("ground_point_count", [0, 8000])
def test_up_option_sets_the_frame_z_axis(plants, ground_point_count):
    plot = build_plot(plants, slope=0.2, ground_point_count=ground_point_count)
    result = run_split(plot.points[:, [0, 2, 1]] * [1, -1, 1], up="-y")
    assert result.vertical_source == "given" and np.allclose(result.frame.axes[2], [0, -1, 0])
    assert score_shoot(result.plant, plot.plant).f1 > 0.93


def test_outliers_and_non_finite_points_get_label_zero(plants):
    plot = build_plot(plants)
    outliers = np.random.default_rng(0).uniform([-60, -60, -20], [160, 120, 120], (400, 3))
    points = np.vstack([[[np.nan, 0, 0], [1e7, 0, 0]], outliers, plot.points])
    result = run_split(points)
    assert not result.plant[:2].any() and np.mean(result.plant[2:402] == 0) > 0.85
    assert len(result.bases) == 10 and score_shoot(result.plant[402:], plot.plant).f1 > 0.93
    assert np.array_equal(run_split(points).plant, result.plant)


def test_posts_are_neither_plants_nor_parts_of_plants(plants):
    plot, rng = build_plot(plants, slope=0), np.random.default_rng(0)
    height = 1.6 * plot.points[:, 2].max()
    posts = [
        sample_stake(rng, plot.bases[2] + [8, 5, 0], height, 0.6),
        sample_stake(rng, plot.bases[-1] + [30, 0, 0], height, 2.5),
    ]
    result = run_split(np.vstack([sample_surfaces(posts, 4000, rng).points, plot.points]))
    assert len(result.bases) == 10 and np.mean(result.plant[:4000] == 0) > 0.99
    assert score_shoot(result.plant[4000:], plot.plant).f1 > 0.93


@pytest.mark.parametrize("kind", ["wall", "post between plants", "post beside a plant"])
def test_no_plant_that_contains_a_wall_or_a_short_post_is_ok(plants, kind):
    plot, rng = build_plot(plants, slope=0), np.random.default_rng(0)
    height = 0.6 * plot.points[:, 2].max()
    surface = {
        "wall": build_panel(plot.bases[-1] + [25, 0, 0], np.array([0, 0, height]), 20, 0),
        "post between plants": sample_stake(rng, plot.bases[1:3].mean(axis=0), height, 2),
        "post beside a plant": sample_stake(rng, plot.bases[4] + [20, 0, 0], height, 1.5),
    }[kind]
    points = np.vstack([sample_surfaces([surface], 2000, rng).points, plot.points])
    result = phytomer.split_plot(points)
    is_ok = np.array([False, *(row["status"] == "ok" for row in result.plants)])
    assert is_ok[result.plant[:2000]].mean() < 0.1 and is_ok.sum() >= 7


def test_a_small_plot_is_not_taken_for_one_plant(plants):
    plot = phytomer.split_plot(build_plot(plants, row_count=1, plants_per_row=3).points)
    assert plot.plant_count == 3 and not any("one plant" in row["message"] for row in plot.plants)


@pytest.mark.parametrize("name", ["maize/laser/syau-34", "crops/tomato/tomato1_drought_plant1_D12"])
def test_real_single_plant_whose_leaves_pass_as_plants_is_not_ok(data, name):
    plot = phytomer.split_plot(phytomer.read(data / f"{name}.ply"))
    assert all("seems to be of one plant" in row["message"] for row in plot.plants)


def test_real_single_plant_with_one_accepted_stem_raises_cloud_error(data):
    with pytest.raises(phytomer.CloudError, match="for a single plant, use segment"):
        phytomer.split_plot(phytomer.read(data / "crops/tomato/tomato1_control2_plant1_D12.ply"))


def test_plant_with_occluded_base_is_detected_with_a_warning(plants):
    plot = build_plot(plants, slope=0, plant_spacing=40)
    result = run_split(plot.points[(plot.plant != 3) | (plot.points[:, 2] > 14)])
    assert len(result.bases) == 10
    assert [any("foot" in message for message in warnings) for warnings in result.warnings].count(
        True
    ) == 1
    assert "foot" in result.warnings[2][-1]


@pytest.mark.parametrize(
    ("build_points", "cause"),
    [
        (lambda plants: plants[0][:50], "at least 200 points"),
        (lambda plants: np.ones((500, 3)), "same coordinates"),
        (lambda plants: plants[0] * [1, 0, 0], "no plants|neither ground nor|fewer than two"),
        (lambda plants: plants[0] * [1, 1, 0], "no plants"),
        (lambda plants: (plot := build_plot(plants)).points[plot.plant == 0], "no plants"),
        (lambda plants: plants[0], "fewer than two"),
        (lambda plants: build_plot(plants, row_count=1, plants_per_row=1).points, "fewer than two"),
        (lambda plants: np.random.default_rng(0).random((9000, 3)), "neither ground nor"),
    ],
)
def test_non_plot_cloud_raises_cloud_error_with_the_cause(plants, build_points, cause):
    with pytest.raises(phytomer.CloudError, match=cause):
        run_split(build_points(plants))


def test_plot_in_which_every_stem_base_is_occluded_is_still_segmented(plants):
    plot = build_plot(plants, slope=0, plant_spacing=40)
    result = run_split(plot.points[(plot.plant == 0) | (plot.points[:, 2] > 14)])
    assert np.linalg.norm(result.bases[:, None] - plot.bases, axis=2).min(axis=0).max() < 5
    assert all(any("foot" in message for message in warnings) for warnings in result.warnings)


def test_a_line_perpendicular_to_up_raises_cloud_error():
    points = np.random.default_rng(0).random((1000, 3)) * [1, 0, 0]
    with pytest.raises(phytomer.CloudError, match="flat"):
        run_split(points, up="z")


def test_a_coordinate_that_would_overflow_raises_cloud_error(plants):
    with pytest.raises(phytomer.CloudError, match=r"magnitude 1e\+200"):
        run_split(np.vstack([plants[0], [0, -1e200, 0]]))


def test_a_stem_that_loses_all_its_nodes_is_not_a_plant(plants, monkeypatch):
    def propagate_without_last_stem(canopy, candidates):
        labels = propagate_labels(canopy, candidates)
        return np.where(labels == 9, 8, labels)

    monkeypatch.setattr("phytomer.plots.pipeline.propagate_labels", propagate_without_last_stem)
    plot = phytomer.split_plot(build_plot(plants).points)
    assert plot.plant_count == 9 and all(row["points"] > 0 for row in plot.plants)


@pytest.mark.parametrize("name", ["syau-41", "syau-49", "syau-5"])
def test_real_single_plant_whose_leaves_pass_as_ground_raises_cloud_error(data, name):
    with pytest.raises(phytomer.CloudError, match="for a single plant, use segment"):
        phytomer.split_plot(phytomer.read(data / f"maize/laser/{name}.ply"))


@pytest.mark.parametrize(("name", "min_f1"), [("rows-young", 0.93), ("rows-mature", 0.85)])
def test_real_plants_with_overlapping_leaves_are_separated(data, name, min_f1):
    cloud = phytomer.read(data / f"plot/{name}.ply")
    result = run_split(cloud.points)
    assert np.bincount(result.rows).tolist() == [0, 8, 8, 8]
    assert score_shoot(result.plant, cloud.fields["scalar_plant"]).f1 >= min_f1


def test_real_scan_without_ground_yields_forty_plants(data):
    result = run_split(phytomer.read(data / "plot/maize-40.txt").points)
    stems = np.loadtxt(data / "plot/maize-40-stems.txt")[:, :2]
    assert len(result.bases) == 40 and result.rows.max() == 3
    assert np.linalg.norm(result.bases[:, None, :2] - stems, axis=2).min(axis=0).max() < 0.3


@pytest.mark.parametrize("sample_size", [60, 10_000])
def test_a_large_plot_is_right_even_if_its_coarse_sample_fails(plants, monkeypatch, sample_size):
    monkeypatch.setattr(scene_frame, "COARSE_SAMPLE_POINTS", sample_size)
    plot = build_plot(plants)
    assert np.mean(run_split(plot.points).plant == plot.plant) > 0.95
