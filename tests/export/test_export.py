"""Organ meshes and topology, read back from their files."""

import numpy as np
import pytest
import trimesh

import phytomer
from tests.helpers import read_table, run_cli


@pytest.fixture(scope="module")
def mature_maize():
    simulated = phytomer.simulate_maize(2, leaves=9, ear=True, tassel=True, points=12_000)
    points = simulated.cloud.points[:, [1, 2, 0]] * 10
    return phytomer.measure(phytomer.Cloud(points, fields=simulated.cloud.fields), units="mm")


@pytest.fixture(scope="module")
def rapeseed():
    return phytomer.measure(
        phytomer.simulate_rapeseed(1, siliques=90, spacing=0.2).cloud, units="cm"
    )


def read_meshes(path):
    return trimesh.load_scene(path, split_objects=True, group_material=False).geometry


def read_mtg(path):
    """Return each entity's features, with its `label`, its `axis` and the entity that bears it."""
    header, *lines = path.read_text().partition("MTG:\n")[2].splitlines()
    entities, last_by_depth, axis_by_depth = [], {}, {}
    for cells in (line.split("\t") for line in lines):
        depth, code = next((index, cell) for index, cell in enumerate(cells) if cell)
        entity = {key: cell for key, cell in zip(header.split("\t"), cells, strict=True) if cell}
        entity["label"] = code.lstrip("^/<+")
        entity["bearer"] = last_by_depth[depth - 1] if code.startswith("+") else None
        if entity["label"].startswith("A"):
            axis_by_depth[depth] = int(entity["label"][1:])
        entity["axis"], last_by_depth[depth] = axis_by_depth.get(depth), entity
        entities.append(entity)
    return entities


@pytest.mark.parametrize(("suffix", "cm_per_unit", "up_axis"), [("glb", 100, 1), ("obj", 1, 2)])
def test_meshes_have_the_measured_sizes(tmp_path, mature_maize, suffix, cm_per_unit, up_axis):
    mature_maize.export(path := tmp_path / f"plant.{suffix}")
    meshes = read_meshes(path)
    assert {"stem", "ear_11", "tassel_12"} < set(meshes) and len(meshes) == 12
    for row in mature_maize.organs[1:10]:
        mesh = meshes[f"leaf_{row['instance']}"]
        assert mesh.area * cm_per_unit**2 == pytest.approx(row["area"], rel=0.01)
        assert len(mesh.faces) < 500
    height = phytomer.read(path).points[:, up_axis].max() * cm_per_unit
    assert height == pytest.approx(mature_maize.traits["height"], rel=0.02)


def test_the_mtg_lists_the_leaves_in_order_along_the_stem(tmp_path, mature_maize):
    mature_maize.export(tmp_path / "plant.mtg")
    entities = read_mtg(tmp_path / "plant.mtg")
    leaves = [entity for entity in entities if entity["label"].startswith("L")]
    assert [int(leaf["rank"]) for leaf in leaves] == list(range(1, 10))
    for leaf, row in zip(leaves, mature_maize.organs[1:], strict=False):
        assert float(leaf["area"]) == row["area"]
        assert float(leaf["bearer"]["ZZ"]) == pytest.approx(row["insertion_height"], abs=1)
    lengths = [float(entity["length"]) for entity in entities if entity["label"].startswith("I")]
    assert sum(lengths) == pytest.approx(mature_maize.traits["stem_length"], rel=0.01)


def test_rapeseed_has_its_branches_and_siliques(tmp_path, rapeseed):
    rapeseed.export(tmp_path / "plant.mtg")
    entities = [entity for entity in read_mtg(tmp_path / "plant.mtg") if entity["bearer"]]
    bearers = {entity["label"]: entity["bearer"]["axis"] for entity in entities}
    siliques = [row for row in rapeseed.organs if row["organ"] == "silique"]
    expected = {f"S{row['instance']}": row["branch"] or 1 for row in siliques}
    expected |= {f"A{row['branch']}": row["parent"] for row in rapeseed.branches[1:]}
    assert bearers == expected and len(rapeseed.branches) > 1

    rapeseed.export(tmp_path / "plant.obj")
    meshes = read_meshes(tmp_path / "plant.obj")
    assert len(meshes) == len(siliques) + len(rapeseed.branches)
    mesh, row = meshes[f"silique_{siliques[0]['instance']}"], siliques[0]
    assert mesh.area == pytest.approx(np.pi * row["width"] * row["length"], rel=0.25)


def test_the_command_exports_a_run_in_its_units_and_its_files_are_no_inputs(tmp_path, scan):
    (sheet := tmp_path / "sheet.csv").write_text("plant,units\nP1,mm\n")
    run_cli("segment", scan, "-o", output := tmp_path / "out", "--metadata", sheet)
    assert run_cli("export", output, "--format", "obj").exit_code == 0
    meshes = read_meshes(output / "export/P1.obj")
    for row in read_table(output / "organs.csv")[1:]:
        assert meshes[f"leaf_{row['instance']}"].area == pytest.approx(float(row["area"]), rel=0.01)
    run_cli("measure", output, "-o", tmp_path / "again")
    assert len(read_table(tmp_path / "again/plants.csv")) == 1


def test_an_unknown_format_or_directory_is_refused(tmp_path, mature_maize):
    with pytest.raises(phytomer.SettingError, match=r"\.glb"):
        mature_maize.export(tmp_path / "plant.stl")
    assert "not an output directory" in run_cli("export", tmp_path).stderr
    assert run_cli("export", tmp_path, "--format", "stl").exit_code == 2
