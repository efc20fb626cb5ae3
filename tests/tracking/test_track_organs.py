"""`phytomer.track_organs` on simulated series."""

from datetime import date, timedelta

import numpy as np
import pytest

import phytomer
from phytomer.api.track import describe_plant
from phytomer.evaluation.tracking_metrics import match_leaves, score_tracks
from phytomer.settings.shoots import GrowthSettings
from phytomer.simulate.growth import sample_growing_shoot, simulate_series
from phytomer.simulate.scan_artifacts import sample_rotation

SEED = 200  # The matcher was trained on other seeds.


@pytest.fixture(scope="module")
def simulated():
    """A plant whose first leaves die during the series."""
    return simulate_series(GrowthSettings(SEED, dates=12, interval=3, points=5000))


def measure_posed(scan, rng, labels=None):
    """Measure `scan` in a random pose, with its leaves' numbers shuffled."""
    labels = scan.instance if labels is None else labels
    numbers = np.append([0, 1], 2 + rng.permutation(labels.max()))
    points = scan.cloud.points @ sample_rotation(rng) + rng.normal(0, 50, 3)
    cloud = phytomer.Cloud(points, scan.cloud.colors, {"instance": numbers[labels]})
    return phytomer.measure(cloud, units="cm")


@pytest.fixture(scope="module")
def plants(simulated):
    rng = np.random.default_rng(0)
    return {day: measure_posed(scan, rng) for day, scan in simulated.items()}


@pytest.fixture(scope="module")
def series(plants):
    return phytomer.track_organs(plants.values(), plants)


def get_leaf_rows(plant, scan):
    """Return `plant`'s organ rows by the true leaf number in `scan`, from 1."""
    rows = {row["instance"]: row for row in plant.organs}
    matches = match_leaves(plant.instance, scan.instance)
    return {leaf - 1: rows[instance] for leaf, instance in matches.items() if instance}


def test_track_id_is_the_order_of_appearance_after_the_first_leaves_die(simulated, series):
    for plant, scan in zip(series, simulated.values(), strict=True):
        rows = get_leaf_rows(plant, scan)
        assert [row["track_id"] for row in rows.values()] == list(rows)
        assert plant.status == "ok"
    assert min(rows) > 1 and rows[min(rows)]["rank"] == 1


def test_azimuths_are_comparable_between_dates(simulated, series):
    shoot = sample_growing_shoot(np.random.default_rng(SEED), "maize")
    errors = [
        np.exp(1j * (np.radians(row["azimuth"]) - shoot.leaves[leaf - 1].azimuth))
        for plant, scan in zip(series, simulated.values(), strict=True)
        for leaf, row in get_leaf_rows(plant, scan).items()
        if row["azimuth"] is not None
    ]
    assert np.quantile(np.abs(np.angle(errors / np.mean(errors), deg=True)), 0.9) < 25


def test_growth_traits_match_the_simulation(series):
    shoot = sample_growing_shoot(np.random.default_rng(SEED), "maize")
    assert series.traits["phyllochron"] == pytest.approx(shoot.phyllochron, rel=0.08)
    for row, leaf in zip(series.growth[4:7], shoot.leaves[4:7], strict=True):
        expected_rate = leaf.final_length / (leaf.expansion_day - leaf.appearance_day)
        assert row["final_length"] == pytest.approx(leaf.final_length, rel=0.06)
        assert row["elongation_rate"] == pytest.approx(expected_rate, rel=0.25)
        assert row["appearance_day"] == pytest.approx(leaf.appearance_day, abs=1.5)
    assert series.growth[-1]["final_length"] < shoot.leaves[len(series.growth) - 1].final_length


def test_senescent_fraction_rises_before_a_leaf_dies(series):
    fractions = [row["senescent_fraction"] for row in series.organs if row["track_id"] == 1]
    assert fractions[0] == 0 and fractions[-1] > 0.5 and fractions == sorted(fractions)


def test_dates_in_any_order_give_the_same_tracks(plants, series):
    dates = [date(2026, 5, 8) + timedelta(day) for day in plants]
    reversed_series = phytomer.track_organs([*plants.values()][::-1], dates[::-1])
    assert [plant.organs for plant in reversed_series][::-1] == [plant.organs for plant in series]
    assert reversed_series.growth == series.growth
    assert all(row["track_id"] is None for plant in plants.values() for row in plant.organs)


@pytest.mark.parametrize("fault", ["missed", "split"])
def test_a_faulty_date_is_flagged_and_shifts_no_other_leaf(simulated, plants, series, fault):
    scan, days = simulated[12], [day for day in plants if day != 18]
    labels, is_leaf = scan.instance.copy(), scan.instance == 4
    distances = np.linalg.norm(scan.cloud.points - scan.cloud.points[labels == 1].mean(0), axis=1)
    if fault == "missed":
        labels[is_leaf] = 0
    else:
        labels[is_leaf & (distances > np.median(distances[is_leaf]))] = labels.max() + 1
    faulty = plants | {12: measure_posed(scan, np.random.default_rng(1), labels)}
    result = phytomer.track_organs([faulty[day] for day in days], days)
    assert [plant.status for plant in result] == ["check" if day == 12 else "ok" for day in days]
    assert "leaf 3 " in result[days.index(12)].message
    assert result[-1].organs[-1]["track_id"] == series[-1].organs[-1]["track_id"]
    assert result.growth[2]["final_length"] == pytest.approx(series.growth[2]["final_length"], 0.02)


def test_one_scan_is_numbered_by_rank(plants):
    (plant,) = phytomer.track_organs([plants[9]], [9])
    assert [row["track_id"] for row in plant.organs] == [row["rank"] for row in plant.organs]


@pytest.mark.parametrize(
    ("days", "message"),
    [([1], "a day for each"), ([1, 1], "distinct"), ([1, np.nan], "finite"), (["a", "b"], "'a'")],
)
def test_invalid_days_are_refused(plants, days, message):
    with pytest.raises(phytomer.SettingError, match=message):
        phytomer.track_organs([plants[0], plants[3]], days)


def test_accuracy_counts_swapped_reused_and_missing_ids_as_wrong():
    dates = [{2: 1, 3: 2}, {2: 1, 3: None, 4: 2}, {2: 3, 3: 2, 5: 4}]
    assert score_tracks(dates) == [True, False, False, False, True, True]


def test_a_withered_remnant_at_the_base_is_described_as_the_oldest_leaf(simulated):
    scan = list(simulated.values())[3]
    is_removed = (scan.instance == 2) & (np.cumsum(scan.instance == 2) > 8)
    points = scan.cloud.points.copy()
    points[scan.instance == 2, 2] = 0
    cloud = phytomer.Cloud(points[~is_removed], fields={"instance": scan.instance[~is_removed]})
    plant = phytomer.measure(cloud, up="z")
    assert plant.organs[1]["rank"] is None
    assert describe_plant(plant)["instances"][:2] == [2, 3]


def test_the_track_of_a_dead_maize_leaf_does_not_continue_in_the_whorl(data):
    paths = sorted((data / "series/maize-voxels").glob("*.ply"))[18:32]
    plants = [phytomer.segment(phytomer.read(path), units="mm") for path in paths]
    series = phytomer.track_organs(plants, [path.stem.rpartition("_")[2] for path in paths])
    ranks = [{row["track_id"]: row["rank"] for row in plant.organs} for plant in series]
    oldest_ranks = [scan[track] for scan in ranks for track in (1, 2, 3) if track in scan]
    assert max(oldest_ranks) == 3
    assert not {1, 2, 3} & ranks[-1].keys()
