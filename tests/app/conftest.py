import shutil

import pytest

import phytomer
from tests.helpers import run_cli


@pytest.fixture(scope="session")
def trial(tmp_path_factory):
    """One subject's labelled scans on three dates, and in `out` the results of `measure`."""
    root = tmp_path_factory.mktemp("trial")
    options = ("--dates", 3, "--interval", 3, "--points", 3000)
    run_cli("simulate", "growth", "-o", root / "simulated", *options)
    for index, path in enumerate(sorted((root / "simulated").rglob("*control_plant1*.ply"))):
        phytomer.write(root / f"scans/A_D{3 * index}.ply", phytomer.read(path))
    options = ("--units", "cm", "--pattern", "{id}_D{day}", "--jobs", 1)
    assert run_cli("measure", root / "scans", "-o", root / "out", *options).exit_code == 0
    return root


@pytest.fixture
def output_directory(trial, tmp_path):
    return shutil.copytree(trial / "out", tmp_path / "out")
