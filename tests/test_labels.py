"""The field `instance` alone decides a correction, as the docs promise."""

import numpy as np
import pytest

import phytomer
from phytomer import Organ
from tests.helpers import read_plant_rows, run_cli


@pytest.fixture(scope="module")
def mature_plant():
    return phytomer.measure(phytomer.simulate_maize(1, ear=True, tassel=True, points=6000).cloud)


def relabel_points(plant, selected, **values):
    cloud = plant.labelled
    for name, value in values.items():
        cloud.fields[f"scalar_{name}"] = np.where(selected, value, cloud.fields[f"scalar_{name}"])
    traits = phytomer.measure(cloud).traits
    return traits["leaf_count"] - plant.leaf_count, traits["ear_count"], traits["tassel_count"]


def test_an_ear_with_a_new_number_is_a_leaf(mature_plant):
    new_number = mature_plant.instance.max() + 1
    assert relabel_points(mature_plant, mature_plant.organ == Organ.EAR, instance=new_number) == (
        1,
        0,
        1,
    )


def test_points_take_the_class_of_the_organ_whose_number_they_get(mature_plant):
    is_ear, is_leaf = (mature_plant.organ == organ for organ in (Organ.EAR, Organ.LEAF))
    assert relabel_points(mature_plant, is_ear, instance=2) == (0, 0, 1)
    ear_number, leaf_count = mature_plant.instance[is_ear][0], mature_plant.leaf_count
    assert relabel_points(mature_plant, is_leaf, instance=ear_number) == (-leaf_count, 1, 1)


def test_the_organ_field_still_changes_a_class(mature_plant):
    assert relabel_points(mature_plant, mature_plant.instance == 3, organ=4, instance=99) == (
        -1,
        2,
        1,
    )
    assert relabel_points(mature_plant, mature_plant.organ == Organ.EAR, organ=2) == (1, 0, 1)


def test_a_leaf_with_a_new_number_is_counted_as_a_silique(tmp_path):
    plant = phytomer.simulate_rapeseed(siliques=20, leaves=3, spacing=0.3)
    phytomer.write(scan_path := tmp_path / "p1.ply", plant.cloud.points)
    run_cli("count", scan_path, "-o", output := tmp_path / "out")
    expected = int(read_plant_rows(output)["p1"]["silique_count"]) + 1
    cloud = phytomer.read(output / "clouds/p1.ply")
    instance = cloud.fields["scalar_instance"]
    instance[instance == instance[cloud.fields["scalar_organ"] == Organ.LEAF][0]] = 500
    phytomer.write(output / "clouds/p1.ply", cloud)
    run_cli("count", scan_path, "-o", output)
    run_cli("measure", output, "-o", measured := tmp_path / "measured")
    for directory in (output, measured):
        assert int(read_plant_rows(directory)["p1"]["silique_count"]) == expected
