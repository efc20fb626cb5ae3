"""The layout, the package and the docs."""

import ast
import subprocess
import sys

import pytest

from phytomer.traits.schema import (
    GROWTH_VARIABLES,
    SCHEMAS,
    SUBJECT_VARIABLES,
    SUMMARY_VARIABLES,
    get_scale_name,
)
from tests.helpers import REPOSITORY_ROOT

# Imports point down this list only.
LAYERS = [
    *("__main__", "cli", "app", "batch", "training", "api", "report", "evaluation", "simulate"),
    *("editing", "tracking", "export"),
    *("traits", "reconstruction", "plots", "siliques", "shoots", "networks", "preprocessing"),
    *("io", "geometry", "labels", "settings", "cloud", "errors"),
]


def test_imports_point_one_way():
    package = REPOSITORY_ROOT / "src/phytomer"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("phytomer."):
                assert LAYERS.index(node.module.split(".")[1]) >= layer, f"{path}: {node.module}"


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_traits_page_holds_the_definitions_in_the_code(schema):
    page = (REPOSITORY_ROOT / "docs/traits.md").read_text("utf-8")
    for variable in (
        SCHEMAS[schema].plants
        + SCHEMAS[schema].organs
        + SCHEMAS[schema].branches
        + GROWTH_VARIABLES
        + SUBJECT_VARIABLES
        + SUMMARY_VARIABLES
    ):
        scale = get_scale_name(variable, "cm")
        cells = (
            f"`{variable.column}`",
            variable.trait,
            scale,
            variable.method,
            variable.ontology_term,
        )
        assert f"| {' | '.join(cells)} |" in page


def test_the_demo_runs_from_a_wheel_and_explains_its_first_run(tmp_path):
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--target",
        tmp_path,
        REPOSITORY_ROOT,
    ]
    subprocess.run(pip, check=True)
    # `-m` puts the working directory first on the path, so this is the wheel's copy, with no cache.
    demo = [sys.executable, "-m", "phytomer", "demo"]
    runs = [subprocess.run(demo, cwd=tmp_path, capture_output=True, text=True) for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 0]
    assert ["compiling" in run.stderr for run in runs] == [True, False]
    assert (tmp_path / "phytomer-demo/report.html").exists()
