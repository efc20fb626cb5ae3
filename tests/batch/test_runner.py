"""Many inputs: resuming, failures, spreadsheets, settings files and workers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from filelock import FileLock

import phytomer
from tests.helpers import TIMEOUT_SECONDS, read_table, run_cli, wait_until

OUTPUT_NAMES = ("plants.csv", "organs.csv", "variables.csv", "report.html")


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Twelve scans on two dates, and the output directory of an uninterrupted run."""
    root = tmp_path_factory.mktemp("trial")
    for day, date in enumerate(("2026-05-01", "2026-05-08")):
        for n in range(6):
            plant = phytomer.simulate_maize(n, leaves=4 + 2 * day, points=4000)
            phytomer.write(root / "scans" / date / f"P{n}.ply", plant.cloud.points)
    assert run_cli("segment", root / "scans", "-o", root / "complete").exit_code == 0
    return root


def read_outputs(directory):
    return [(directory / name).read_bytes() for name in OUTPUT_NAMES]


def start_module(*arguments):
    command_line = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.Popen(
        command_line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def list_processed_inputs(result):
    return [line.split()[1].rstrip(":") for line in result.stdout.splitlines() if line[0] == "["]


def test_a_second_run_does_only_what_changed(tmp_path, trial):
    scans, output_directory = shutil.copytree(trial / "scans", tmp_path / "scans"), tmp_path / "out"
    shutil.copytree(trial / "complete", output_directory)
    assert list_processed_inputs(run_cli("segment", scans, "-o", output_directory)) == []
    shutil.copy2(scans / "2026-05-08/P0.ply", scans / "2026-05-01/P0.ply")
    assert list_processed_inputs(run_cli("segment", scans, "-o", output_directory)) == [
        "2026-05-01/P0"
    ]
    (output_directory / "clouds/2026-05-01/P3.ply").unlink()
    assert list_processed_inputs(run_cli("segment", scans, "-o", output_directory)) == [
        "2026-05-01/P3"
    ]
    assert read_table(output_directory / "plants.csv")[0]["leaf_count"] == "6"
    scan_path = scans / "2026-05-01/P1.ply"
    for units, expected in (("mm", ["P1"]), ("mm", []), ("cm", ["P1"])):
        assert (
            list_processed_inputs(
                run_cli("segment", scan_path, "-o", output_directory, "--units", units)
            )
            == expected
        )


def test_after_a_kill_the_same_command_gives_the_same_tables(tmp_path, trial):
    process = start_module("phytomer", "segment", trial / "scans", "-o", tmp_path)
    wait_until(lambda: len(list(tmp_path.glob(".work/*.json"))) >= 3)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=TIMEOUT_SECONDS)  # This ends only once the workers have, too.
    assert workers and not (tmp_path / "plants.csv").exists()
    (temporary_path := tmp_path / "clouds/.0123456789ab.part").write_text("half")
    assert len(list_processed_inputs(run_cli("segment", trial / "scans", "-o", tmp_path))) <= 9
    assert (
        read_outputs(tmp_path) == read_outputs(trial / "complete") and not temporary_path.exists()
    )


def test_a_killed_worker_fails_one_plant(tmp_path, trial):
    process = start_module("phytomer", "segment", trial / "scans", "-o", tmp_path, "--jobs", 2)
    children = psutil.Process(process.pid).children
    # Of the children, only a worker that has started has a second thread.
    wait_until(lambda: [child for child in children() if child.num_threads() > 1])[0].kill()
    output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    failed = [row for row in read_table(tmp_path / "plants.csv") if row["status"] == "failed"]
    assert process.returncode == 1 and "Traceback" not in output and "\x1b" not in output
    assert len(failed) == 1 and "killed" in failed[0]["message"]


def test_dask_gives_the_same_tables_though_a_worker_dies(tmp_path, trial):
    scheduler_file, output_directory = tmp_path / "scheduler.json", tmp_path / "out"
    local_options = ("--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", scheduler_file)
    dashboard_options = ("--dashboard-address", "127.0.0.1:0")
    cluster = [start_module("dask", "scheduler", "--port", 0, *local_options, *dashboard_options)]
    try:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        for _ in range(2):
            cluster.append(
                start_module(
                    "dask",
                    "worker",
                    "--no-nanny",
                    "--nthreads",
                    1,
                    *local_options,
                    *dashboard_options,
                )
            )
        address = json.loads(scheduler_file.read_text())["address"]
        process = start_module(
            "phytomer", "segment", trial / "scans", "-o", output_directory, "--scheduler", address
        )
        wait_until(lambda: len(list(output_directory.glob(".work/*.json"))) >= 2)
        cluster[1].kill()
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    finally:
        for member in cluster:
            member.kill()
            member.communicate()
    assert process.returncode == 0, output
    assert read_outputs(output_directory) == read_outputs(trial / "complete")


def test_on_dask_a_job_that_kills_its_worker_fails_alone(tmp_path, trial):
    # As a preload, this runs in each worker before its first job.
    crash_on_first_plant = (
        "import os, phytomer.batch.tasks.base as base\n"
        "base.Task.run = lambda task, job, run=base.Task.run: (\n"
        "    os._exit(1) if job.name == 'P0' else run(task, job))\n"
    )
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        # By default, the cluster closes a worker that takes over 15 s to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            preload=[crash_on_first_plant],
        ) as cluster,
    ):
        options = ("-o", tmp_path, "--scheduler", cluster.scheduler_address)
        assert run_cli("segment", trial / "scans/2026-05-01", *options).exit_code == 1
    rows = read_table(tmp_path / "plants.csv")
    assert [row["status"] == "failed" for row in rows] == [True] + [False] * 5, rows
    assert "killed" in rows[0]["message"]


def test_a_second_run_on_the_directory_is_refused(trial):
    with FileLock(trial / "complete/.work/lock"):
        result = run_cli("segment", trial / "scans", "-o", trial / "complete")
    assert result.exit_code == 1 and "another run" in result.stderr


def test_a_table_that_cannot_be_replaced_loses_no_work(tmp_path, scan, monkeypatch):
    def deny_replacing_plants_table(temporary_path, destination):
        if destination.name == "plants.csv":
            raise PermissionError(13, "Access is denied")
        os.replace(temporary_path, destination)  # noqa: PTH105

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", deny_replacing_plants_table)
        result = run_cli("segment", scan, "-o", output_directory := tmp_path / "out")
    assert (
        result.exit_code == 1
        and "Excel" in result.stderr
        and (output_directory / "organs.csv").exists()
    )
    assert not list(output_directory.rglob("*.part"))
    assert list_processed_inputs(run_cli("segment", scan, "-o", output_directory)) == []
    assert read_table(output_directory / "plants.csv")[0]["leaf_count"] == "5"


@pytest.mark.skipif(sys.platform == "win32", reason="the size of files is limited through Unix")
def test_a_full_disk_leaves_nothing_half_written(tmp_path, scan):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    command_line = [
        sys.executable,
        "-m",
        "phytomer",
        "segment",
        scan,
        "-o",
        output_directory := tmp_path / "out",
    ]
    result = subprocess.run(
        command_line, capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert result.returncode == 1 and "cannot be written" in result.stderr
    assert "Traceback" not in result.stderr and not [
        *output_directory.rglob("*.part"),
        *output_directory.rglob("*.ply"),
    ]


def test_a_spreadsheet_and_a_pattern_join_the_tables(tmp_path, trial, caplog):
    spreadsheet = tmp_path / "sheet.csv"
    spreadsheet.write_text(
        "Plant;genotype;height;Units;exclude\nP0;=B73;-3;;\nP1;Mo17;;;yes\n"
        "2026-05-08/P2;W22;;MM;\nP9;lost;;;\n"
    )
    output_directory = shutil.copytree(trial / "complete", tmp_path / "out")
    options = ("--metadata", spreadsheet, "--pattern", "{date}/{id}")
    assert list_processed_inputs(
        run_cli("segment", trial / "scans", "-o", output_directory, *options)
    ) == ["2026-05-08/P2"]
    assert "match no input: P9" in caplog.text
    rows = {row["plant"]: row for row in read_table(output_directory / "plants.csv")}
    first = rows["2026-05-01/P0"]
    assert len(rows) == 10 and (first["date"], first["id"]) == ("2026-05-01", "P0")
    assert (first["genotype"], first["sheet_height"]) == ("'=B73", "-3")
    assert [name for name, row in rows.items() if row["unit"] == "cm"] == ["2026-05-08/P2"]
    assert read_table(output_directory / "organs.csv")[0]["genotype"] == "'=B73"


def test_settings_come_from_toml_or_an_earlier_run(tmp_path, scan):
    config = tmp_path / "settings.toml"
    config.write_text(
        'units = "m"\n[segment]\nmethod = "published"\nmax-points = 4096\nup = [0,0,1]'
    )
    run_cli("segment", scan, "-o", first := tmp_path / "a", "--config", config, "--units", "mm")
    settings = json.loads((first / "run.json").read_text())["settings"]
    assert (settings["units"], settings["max_points"], settings["up"]) == ("mm", 4096, "0,0,1")
    assert run_cli("segment", "--config", first / "run.json", "-o", tmp_path / "b").exit_code == 0
    assert read_outputs(first) == read_outputs(tmp_path / "b")
    config.write_text("unit = 'mm'")
    for command, file in (("segment", config), ("count", first / "run.json")):
        result = run_cli(command, scan, "-o", tmp_path / "c", "--config", file)
        assert result.exit_code == 2 and str(file) in result.stderr


def test_wildcards_are_expanded_and_spreadsheets_are_not_inputs(tmp_path, scan):
    scan.with_name("sheet.csv").write_text("plant,genotype\nP1,B73\n")
    for input_path in (scan.with_name("P*.ply"), scan.parent):
        assert run_cli("segment", input_path, "-o", tmp_path / "out").exit_code == 0
        assert [row["plant"] for row in read_table(tmp_path / "out/plants.csv")] == ["P1"]


def test_a_plot_is_split_and_its_plants_are_segmented(tmp_path, plot):
    output_directory = tmp_path / "cut"
    assert "[1/1] north: 6 plants" in run_cli("split", plot, "-o", output_directory).stdout
    rows, labelled = (
        read_table(output_directory / "plants.csv"),
        phytomer.read(output_directory / "clouds/north.ply"),
    )
    assert [(row["row"], row["place"]) for row in rows] == [(r, p) for r in "12" for p in "123"]
    number = labelled.fields["scalar_plant"]
    fourth = phytomer.read(output_directory / f"single-plants/{rows[3]['plant']}.ply")
    assert np.array_equal(fourth.points, labelled.points[number == 4])

    number[number == 2] = 0  # The user takes out a weed.
    phytomer.write(output_directory / "clouds/north.ply", labelled)
    run_cli("split", plot, "-o", output_directory)
    assert [row["status"] for row in read_table(output_directory / "plants.csv")] == [
        "corrected"
    ] * 5
    assert len(list(output_directory.glob("single-plants/north/*"))) == 5

    (spreadsheet := tmp_path / "sheet.csv").write_text("plant,soil\nnorth,clay\nnorth/002,sand\n")
    command_line = (
        "segment",
        plot,
        "--plot",
        "-o",
        output_directory := tmp_path / "out",
        "--metadata",
        spreadsheet,
    )
    assert (
        run_cli(*command_line).exit_code == 0
        and list_processed_inputs(run_cli(*command_line)) == []
    )
    rows = read_table(output_directory / "plants.csv")
    assert [(row["leaf_count"], row["vertical"]) for row in rows] == [("5", "ground")] * 6
    assert [row["soil"] for row in rows] == ["clay", "sand", *["clay"] * 4]
    assert len(read_table(output_directory / "organs.csv")) == 36


def test_a_run_json_with_earlier_defaults_of_the_unused_method_is_accepted(tmp_path, scan):
    settings = {"method": "auto", "line_threshold": 1.0, "min_line_share": 0.4, "units": "cm"}
    (config := tmp_path / "run.json").write_text(
        json.dumps({"command": "count", "settings": settings})
    )
    assert run_cli("count", scan, "-o", tmp_path / "out", "--config", config).exit_code == 0
    assert read_table(tmp_path / "out/plants.csv")[0]["unit"] == "cm"
