import phytomer
from phytomer.settings.shoots import GrowthSettings
from phytomer.simulate.growth import simulate_series


def test_an_emerging_leaf_is_last_though_it_starts_below_an_older_collar():
    scan = simulate_series(GrowthSettings(1, "sorghum", dates=4))[6]
    points = scan.cloud.points.copy()
    points[scan.instance == scan.instance.max(), 2] -= 1
    plant = phytomer.measure(phytomer.Cloud(points, fields=scan.cloud.fields), up="z")
    *_, older, emerging = leaves = plant.organs[1:]
    assert emerging["insertion_height"] < older["insertion_height"]
    assert [row["rank"] for row in leaves] == [1, 2, 3, 4]


def test_real_sorghum_is_ranked_in_order_of_appearance(data):
    for path in sorted((data / "series/sorghum").glob("*control_plant2*")):
        leaves = phytomer.measure(phytomer.read(path)).organs[1:]
        assert [row["rank"] for row in leaves] == [row["instance"] - 1 for row in leaves], path.name
