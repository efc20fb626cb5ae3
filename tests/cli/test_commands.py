import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import phytomer
from tests.helpers import read_table, run_cli


def test_segment_writes_every_output_and_keeps_the_input(tmp_path, scan, maize):
    output_directory = tmp_path / "out"
    assert run_cli("segment", scan, "-o", output_directory, "--units", "mm").exit_code == 0
    cloud = phytomer.read(output_directory / "clouds/P1.ply")
    assert np.array_equal(cloud.points, maize.cloud.points)
    assert np.array_equal(cloud.colors, maize.cloud.colors)
    assert np.array_equal(cloud.fields["scalar_instance_input"], maize.instance)
    assert np.array_equal(cloud.fields["scalar_instance"], phytomer.segment(maize.cloud).instance)
    (plant,), organs = (
        read_table(output_directory / "plants.csv"),
        read_table(output_directory / "organs.csv"),
    )
    assert (plant["plant"], plant["unit"], plant["leaf_count"]) == ("P1", "cm", "5")
    assert float(plant["height"]) == pytest.approx(maize.traits["height"] / 10, 0.02)
    assert [row["organ"] for row in organs] == ["stem"] + ["leaf"] * 5
    assert {row["variable"] for row in read_table(output_directory / "variables.csv")} == {
        *plant,
        *organs[0],
    }
    run = json.loads((output_directory / "run.json").read_text())
    assert run["format_version"] == 1 and run["settings"]["units"] == "mm"


def test_the_same_input_gives_the_same_files(tmp_path, scan):
    outputs = []
    for output_directory in (tmp_path / "a", tmp_path / "b", tmp_path / "a"):
        assert run_cli("segment", scan, "-o", output_directory).exit_code == 0
        outputs.append(
            {
                p.relative_to(output_directory): p.read_bytes()
                for p in output_directory.rglob("*")
                if p.is_file()
            }
        )
    assert {"plants.csv", "clouds/P1.ply"} <= {path.as_posix() for path in outputs[0]}
    assert outputs[0] == outputs[1] == outputs[2]


def test_a_bad_input_fails_alone_in_one_line(tmp_path, scan):
    (scan.parent / "empty.ply").touch()
    (tmp_path / "truncated.ply").write_bytes(scan.read_bytes()[:1000])
    result = run_cli("segment", scan.parent, tmp_path / "truncated.ply", "-o", tmp_path / "out")
    assert result.exit_code == 1
    assert f"error: {scan.parent / 'empty.ply'}: the file is empty" in result.stderr.splitlines()
    rows = read_table(tmp_path / "out/plants.csv")
    assert [row["status"] for row in rows] == ["ok", "failed", "failed"]


def test_a_setting_out_of_range_is_wrong_usage(tmp_path, scan):
    result = run_cli("segment", scan, "-o", tmp_path / "out", "--method", "published", "--mu", "3")
    assert result.exit_code == 2 and not (tmp_path / "out").exists()
    assert result.stderr == f"error: {scan}: mu is 3.0; give a number from 0 to 1\n"


def test_names_never_clash_and_results_are_not_read_as_input(tmp_path, scan, maize):
    for name in ("scans/day1/P1.ply", "scans/day1/P1.txt", "other/P1.ply", "other/v1.2.ply"):
        phytomer.write(tmp_path / name, maize.cloud)
    for _ in range(2):
        inputs, output_directory = (scan.parent, tmp_path / "other", scan), scan.parent / "out"
        assert run_cli("segment", *inputs, "-o", output_directory).exit_code == 0
        names = [row["plant"] for row in read_table(output_directory / "plants.csv")]
        assert names == ["scans/P1", "day1/P1.ply", "day1/P1.txt", "other/P1", "v1.2"]
        assert all((output_directory / f"clouds/{name}.ply").exists() for name in names)


def test_inputs_and_foreign_files_are_never_overwritten(tmp_path, scan):
    run_cli("segment", scan, "-o", output_directory := tmp_path / "out")
    assert run_cli("measure", output_directory / "clouds", "-o", output_directory).exit_code == 2
    (user_table := scan.parent / "plants.csv").write_text("my notes")
    assert run_cli("segment", scan, "-o", scan.parent).exit_code == 2
    assert user_table.read_text() == "my notes"
    before = (output_directory / "clouds/P1.ply").read_bytes()
    assert run_cli("simulate", "maize", "-o", output_directory / "clouds/P1.ply").exit_code == 2
    assert (output_directory / "clouds/P1.ply").read_bytes() == before


def test_a_corrected_cloud_is_measured_and_kept(tmp_path, scan):
    run_cli("segment", scan, "-o", output_directory := tmp_path / "out")
    cloud = phytomer.read(cloud_path := output_directory / "clouds/P1.ply")
    cloud.fields["scalar_instance"] = np.minimum(cloud.fields["scalar_instance"], 5).astype("f4")
    phytomer.write(cloud_path, cloud)
    edited = cloud_path.read_bytes()
    for directory, status in ((output_directory, "corrected"), (tmp_path / "again", "ok")):
        run_cli(
            *(
                ("segment", scan)
                if directory == output_directory
                else ("measure", output_directory)
            ),
            "-o",
            directory,
        )
        (row,) = read_table(directory / "plants.csv")
        assert (row["plant"], row["status"], row["leaf_count"]) == ("P1", status, "4")
    assert cloud_path.read_bytes() == edited


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids < in names")
def test_a_name_like_a_formula_stays_text_in_the_tables(tmp_path, scan):
    shutil.copy(scan, formula_path := tmp_path / "=1+1 <b>玉米.ply")
    run_cli("segment", formula_path, "-o", tmp_path / "out")
    for table in ("plants.csv", "organs.csv"):
        assert (tmp_path / "out" / table).read_bytes().startswith(b"\xef\xbb\xbfplant,")
        assert read_table(tmp_path / "out" / table)[0]["plant"] == "'=1+1 <b>玉米"


def test_simulate_then_segment_then_evaluate(tmp_path):
    truth, output_directory = tmp_path / "truth", tmp_path / "out"
    assert (
        run_cli("simulate", "maize", "-o", truth, "--count", 2, "--leaves", 5, "--pot").exit_code
        == 0
    )
    assert run_cli("segment", truth, "-o", output_directory).exit_code == 0
    result = json.loads(run_cli("evaluate", output_directory, truth, "--json").stdout)
    assert list(result["scores"]) == ["maize-0", "maize-1"] and result["f1"] > 0.9
    (output_directory / "clouds/maize-0.ply").unlink()
    result = run_cli("evaluate", output_directory, truth)
    assert result.exit_code == 1 and "maize-0" in result.stderr and "maize-1" in result.stdout


def test_the_demo_says_that_it_is_simulated(tmp_path):
    for _ in range(2):
        result = run_cli("demo", "-o", tmp_path)
        assert result.exit_code == 0 and "simulated" in result.stdout
    assert read_table(tmp_path / "plants.csv")[0]["leaf_count"] == "8"


def test_help_imports_nothing_heavy():
    command_line = [sys.executable, "-X", "importtime", "-m", "phytomer", "segment", "--help"]
    result = subprocess.run(command_line, capture_output=True, text=True, check=True)
    assert "--crop" in result.stdout and "numpy" not in result.stderr
