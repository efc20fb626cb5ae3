"""The examples in the docs, run on the files that they name."""

import re
import shlex
import shutil

import pytest

import phytomer
from phytomer.cli import root_command
from tests.helpers import REPOSITORY_ROOT, run_cli

PAGES = sorted(path.name for path in (REPOSITORY_ROOT / "docs").glob("*.md"))
# These take minutes at the size that the docs give. Their own tests run them on small inputs.
PARSE_ONLY = re.compile(r"\btrain\b|\.mp4|\.mov|photos|reconstruct|--model", re.IGNORECASE)


def find_code_blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (REPOSITORY_ROOT / "docs" / page).read_text("utf-8"), re.S
    )


@pytest.fixture
def working_directory(tmp_path, monkeypatch, request, maize, plot):
    monkeypatch.chdir(tmp_path)
    plant = maize
    if request.node.callspec.params["page"] == "siliques.md":
        plant = phytomer.simulate_rapeseed(siliques=20, spacing=0.3)
    phytomer.write("scans/P1.ply", plant.cloud.points)
    phytomer.write("labelled/P1.ply", plant.cloud.with_labels(label=plant.instance - 1))
    phytomer.write("plot.laz", phytomer.read(plot))
    (tmp_path / "hand-counts.csv").write_text("plant,silique_count\nP1,20\n")


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "sh")])
def test_the_commands_run(page, working_directory):
    previous_command = None
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        words = shlex.split(line.replace("python run.py", "phytomer"), comments=True)
        if words[:1] != ["phytomer"] or words[1] == "benchmark":
            continue
        if PARSE_ONLY.search(line):
            command, arguments = root_command, words[1:]
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            assert command.make_context("phytomer", arguments).params
            continue
        if "-o results" in line and previous_command != (previous_command := words[1]):
            shutil.rmtree("results", ignore_errors=True)  # Each command has a directory of its own.
        result = run_cli(*words[1:])
        assert result.exit_code == 0, f"{line}\n{result.stderr}"
    if page == "growth.md":  # Its figure is drawn from the results of its commands.
        exec("".join(find_code_blocks(page, "py")), names := {})
        assert [trace.name for trace in names["figure"].data] == ["control", "drought"]


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_the_python_examples_run(page, working_directory):
    lines = "".join(find_code_blocks(page, "python")).splitlines()
    exec("\n".join(line for line in lines if not PARSE_ONLY.search(line)), names := {})
    assert any(isinstance(value, phytomer.Plant | phytomer.Plot) for value in names.values())


def test_every_link_leads_to_a_page_and_a_heading():
    for path in [REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
            target = path.parent / file if file else path
            assert target.exists(), f"{path.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = {
                    re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                    for heading in headings
                }
                assert anchor in slugs, f"{path.name}: {file}#{anchor}"
