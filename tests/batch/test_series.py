"""Tracking and the experiment's tables in a batch run."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import phytomer
from phytomer.batch.output_directory import OutputDirectory
from tests.helpers import merge_top_leaves, read_plant_rows, read_table, run_cli

PATTERN = ("--pattern", "maize_{treatment}_{id}_D{day}")


@pytest.fixture
def arguments(tmp_path):
    """The arguments of a run on two treatments of two simulated plants, on four dates."""
    options = ("--dates", 4, "--interval", 3, "--points", 2000, "--seed", 200)
    run_cli("simulate", "growth", "-o", tmp_path / "scans", *options)
    return ["measure", tmp_path / "scans", "-o", tmp_path / "out", "--units", "cm", "--jobs", 1]


def test_the_tables_describe_each_subject_and_treatment(tmp_path, arguments):
    assert run_cli(*arguments, *PATTERN).exit_code == 0
    output = tmp_path / "out"
    leaves = [row for row in read_table(output / "organs.csv") if row["organ"] == "leaf"]
    assert all(int(row["track_id"]) == int(row["instance"]) - 1 for row in leaves)
    assert len(read_table(output / "subjects.csv")) == len({row["subject"] for row in leaves}) == 4
    rates = [
        float(row["elongation_rate"])
        for row in read_table(output / "growth.csv")
        if (row["track_id"], row["treatment"]) == ("3", "control")
    ]
    summary = {
        (r["treatment"], r["day"], r["trait"]): r for r in read_table(output / "summary.csv")
    }
    row = summary["control", "", "leaf_3_elongation_rate"]
    assert (row["subject_count"], row["unit"]) == ("2", "cm per day")
    assert float(row["mean"]) == pytest.approx(np.mean(rates), 1e-4)
    assert float(row["standard_error"]) == pytest.approx(abs(rates[0] - rates[1]) / 2, 1e-3)
    heights = [float(summary[name, "9.0", "height"]["mean"]) for name in ("control", "drought")]
    assert heights[0] > heights[1]

    command_line = [sys.executable, "-X", "importtime", "-m", "phytomer", *map(str, arguments)]
    rerun = subprocess.run([*command_line, *PATTERN], capture_output=True, text=True, check=True)
    assert "numba" not in rerun.stderr and "scipy" not in rerun.stderr
    assert not list(output.glob("*.backup-*"))

    run_cli(*arguments)
    assert not (output / "growth.csv").exists() and (output / "growth.backup-1.csv").exists()


def test_a_new_date_and_a_correction_carry_through(tmp_path, arguments):
    name, output = "maize_control_plant1_D06", tmp_path / "out"
    held_back = (tmp_path / f"scans/{name}.ply").rename(tmp_path / "held-back.ply")
    run_cli(*arguments, *PATTERN)
    original = phytomer.read(held_back)
    merge_top_leaves(held_back.rename(tmp_path / f"scans/{name}.ply"), 2)
    assert f"[1/1] {name}" in run_cli(*arguments, *PATTERN).stdout
    row = read_plant_rows(output)[name]
    assert row["status"] == "check" and re.match("leaf [23] is missing", row["message"])

    phytomer.write(output / f"clouds/{name}.ply", original)
    run_cli(*arguments, *PATTERN)
    row = read_plant_rows(output)[name]
    assert row["status"] == "corrected" and "leaf" not in row["message"]
    assert read_table(output / "growth.csv")[2]["date_count"] == "3"


def test_dates_that_are_added_to_a_cached_run_give_the_same_tracks(tmp_path, arguments):
    run_cli(*arguments)
    entry = OutputDirectory(tmp_path / "out").get_result_path("maize_control_plant1_D03")
    assert json.loads(entry.read_text())["result"]["descriptor"] is None
    assert "[1/" not in run_cli(*arguments, *PATTERN).stdout
    run_cli(*arguments, *PATTERN, "-o", tmp_path / "dated")
    for table in ("organs.csv", "growth.csv"):
        assert read_table(tmp_path / "out" / table) == read_table(tmp_path / "dated" / table)


def test_scans_that_stay_ambiguous_are_marked_and_left_out(tmp_path, arguments):
    run_cli(*arguments, "--pattern", "maize_*_{id}_D{day}")
    row = read_plant_rows(tmp_path / "out")["maize_control_plant1_D00"]
    assert (row["status"], row["subject"]) == ("check", "")
    assert "maize_drought_plant1_D00" in row["message"]
    assert not (tmp_path / "out/growth.csv").exists()


def test_a_foreign_summary_is_not_overwritten(tmp_path, scan):
    (tmp_path / "summary.csv").write_text("mine")
    assert run_cli("measure", scan, "-o", tmp_path).exit_code == 2
    assert (tmp_path / "summary.csv").read_text() == "mine"
