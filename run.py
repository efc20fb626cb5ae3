"""Set phytomer up in .venv beside this file, and run it. This needs only Python.

python run.py app                      any phytomer command
python run.py test [PYTEST OPTIONS]    the tests
python run.py lint                     ruff and mypy
python run.py benchmark [SECTIONS]     accuracy and speed
"""

import hashlib
import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAM = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ENVIRONMENT / PROGRAM
VERSION = (ROOT / ".python-version").read_text("utf-8").strip()
UV = "uv==0.14.0"
# Each task's extra, and the modules that it runs. The user's arguments go to the last one.
TASKS = {
    "test": ("test", [["pytest", "--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile"]]),
    "lint": ("test", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
    "benchmark": ("benchmark", [["benchmarks"]]),
}


def has_right_python() -> bool:
    """Whether .venv is there, and runs the Python that the dependencies have builds for."""
    if not PYTHON.exists():
        return False
    answer = subprocess.run([PYTHON, "--version"], capture_output=True, text=True)
    return answer.stdout.startswith(f"Python {VERSION}.")


def create() -> None:
    """Make .venv anew. Where this Python is another version, uv finds or fetches the right one."""
    make = ["-m", "venv", "--clear", ENVIRONMENT]
    if sysconfig.get_python_version() == VERSION:
        subprocess.run([sys.executable, *make], check=True)
        return
    print(f"phytomer runs on Python {VERSION}; if you have none, uv downloads it.", flush=True)
    with TemporaryDirectory() as directory:
        venv.create(directory, with_pip=True)
        module = [Path(directory, PROGRAM), "-m"]
        subprocess.run([*module, "pip", "install", "--quiet", UV], check=True)
        run = [*module, "uv", "run", "--no-project", "--python", VERSION, "python", *make]
        subprocess.run(run, cwd=ROOT, check=True)


def install(extra: str) -> None:
    """Install the pinned packages, unless that was done since the pins last changed."""
    names = ("pyproject.toml", "constraints.txt", ".python-version")
    pins = b"".join((ROOT / name).read_bytes() for name in names)
    done = ENVIRONMENT / f"installed-{hashlib.sha256(pins + bytes(ROOT)).hexdigest()[:12]}-{extra}"
    if done.exists():
        return
    print("Installing into .venv; this takes a few minutes, once.", flush=True)
    if not has_right_python():
        create()
    target = f".[{extra}]" if extra else "."
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", target]
    subprocess.run(pip, cwd=ROOT, check=True)
    done.touch()


def main(arguments: list[str]) -> None:
    """Run one of `TASKS`, or else phytomer."""
    task, directory = arguments[0] if arguments else "", None
    if task in TASKS:
        (extra, modules), arguments, directory = TASKS[task], arguments[1:], ROOT
    else:
        on_cluster = any(argument.startswith("--scheduler") for argument in arguments)
        extra = "train" if task.startswith("train") else "dask" if on_cluster else ""
        modules = [["phytomer"]]
    try:
        install(extra)
    except subprocess.CalledProcessError:
        sys.exit("phytomer could not be set up; see above. The first start needs the internet.")
    if task == "app":  # On Ctrl+C it finishes its tables, and must not be killed meanwhile.
        signal.signal(signal.SIGINT, lambda *_: None)
    for module in [*modules[:-1], modules[-1] + arguments]:
        subprocess.run([PYTHON, "-m", *module], cwd=directory, check=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
