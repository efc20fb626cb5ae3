"""What differs on Windows. These run everywhere, and `.ci/run` repeats them under Wine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY_ROOT, merge_top_leaves, read_plant_rows, run_cli

# The limit of Windows without the long path setting, less the terminating null.
MAX_PATH_LENGTH = 259


def test_redirected_output_is_utf8_and_workers_start(tmp_path, scan):
    scan.with_name("玉米.ply").write_bytes(scan.read_bytes())
    scan.with_name("损坏.ply").write_bytes(b"damaged")
    command = [sys.executable, "-m", "phytomer", "segment", scan.parent, "-o", tmp_path / "结果"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, capture_output=True, env=environment)
    assert result.returncode == 1
    assert "玉米: 5 leaves" in result.stdout.decode() and "损坏" in result.stderr.decode()


@pytest.mark.skipif(os.name != "nt", reason="only Windows locks an open file")
def test_a_table_that_another_process_holds_open_loses_no_work(tmp_path, scan):
    arguments = "segment", scan, "-o", (output := tmp_path / "out")
    assert run_cli(*arguments).exit_code == 0
    merge_top_leaves(output / "clouds/P1.ply", 2)
    script = "import sys; file = open(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", script, output / "plants.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        result = run_cli(*arguments)
    assert result.exit_code == 1 and "close it" in result.stderr
    assert run_cli(*arguments).exit_code == 0
    assert read_plant_rows(output)["P1"]["leaf_count"] == "2"


@pytest.mark.skipif(os.name != "nt", reason="the launcher is a batch file")
@pytest.mark.parametrize("has_python", [True, False])
def test_the_launcher_starts_the_app_or_says_where_to_get_python(tmp_path, has_python):
    (directory := tmp_path / "my plants").mkdir()
    (directory / "run.py").write_text("import sys; print(sys.argv[1:])")
    command = [
        os.environ["COMSPEC"],
        "/c",
        shutil.copy(REPOSITORY_ROOT / "phytomer-windows.bat", directory),
    ]
    environment = os.environ | {"PATH": str(Path(sys.executable).parent) if has_python else "."}
    result = subprocess.run(command, env=environment, input="\n", capture_output=True, text=True)
    assert result.returncode == (0 if has_python else 1)
    assert ("['app']" if has_python else "python.org/downloads") in result.stdout


def test_paths_near_the_length_limit_work(tmp_path, scan):
    directory = tmp_path / ("d" * (MAX_PATH_LENGTH - len(f"{tmp_path}//out/variables.csv")))
    directory.mkdir()
    arguments = "segment", scan.rename(directory / "P1.ply"), "-o", directory / "out"
    assert run_cli(*arguments).exit_code == 0
    merge_top_leaves(directory / "out/clouds/P1.ply", 2)
    assert run_cli(*arguments).exit_code == 0
    assert read_plant_rows(directory / "out")["P1"]["status"] == "corrected"
