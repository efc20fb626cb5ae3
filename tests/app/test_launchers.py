"""The macOS launcher, run by `sh` beside a stand-in for `run.py`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY_ROOT


@pytest.fixture
def launcher(tmp_path):
    (directory := tmp_path / "my plants").mkdir()
    (directory / "run.py").write_text("import sys; print(sys.argv[1:])")
    return Path(shutil.copy(REPOSITORY_ROOT / "phytomer-macos.command", directory))


def run_launcher(launcher, programs):
    """Run `launcher` with only `programs`, by name, on its path."""
    (binary_directory := launcher.with_name("bin")).mkdir()
    for name, path in (programs | {"dirname": shutil.which("dirname")}).items():
        (binary_directory / name).symlink_to(path)
    environment = {"PATH": str(binary_directory)}
    return subprocess.run([launcher], env=environment, input="\n", capture_output=True, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="the launcher is a shell script")
def test_the_launcher_starts_the_app(launcher):
    result = run_launcher(launcher, {"python3": sys.executable})
    assert (result.returncode, result.stdout) == (0, "['app']\n")


@pytest.mark.skipif(sys.platform == "win32", reason="the launcher is a shell script")
def test_the_launcher_says_where_to_get_python(launcher):
    launcher.write_text(launcher.read_text().replace("/bin/python3", "/bin/missing"))
    result = run_launcher(launcher, {})
    assert result.returncode == 1 and "https://www.python.org/downloads/" in result.stdout


def test_the_windows_launcher_has_windows_line_endings():
    content = (REPOSITORY_ROOT / "phytomer-windows.bat").read_bytes()
    assert content.count(b"\n") == content.count(b"\r\n") > 0
