"""HTML rendering of the report and of the notebook's 3D view. Neither makes network requests."""

import filecmp
import html
import json
from base64 import b64encode
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader

from phytomer import __version__
from phytomer.io.atomic import copy_file, write_text
from phytomer.io.input_names import hash_name
from phytomer.traits.schema import (
    GROWTH_VARIABLES,
    SCHEMAS,
    SUBJECT_VARIABLES,
    TableSchema,
    get_scale_name,
)
from phytomer.traits.table import Row, Table

if TYPE_CHECKING:
    from phytomer.report.preview import Preview

TEMPLATE_DIRECTORY = Path(__file__).with_name("assets")
ASSET_DIRECTORY = "report"  # Beside report.html: Plotly, and each plant's thumbnail and script.
# Colours one or two indices apart differ in both hue and lightness.
LEAF_COLORS = (
    (46, 160, 87), (50, 115, 200), (235, 125, 35), (150, 95, 200), (30, 180, 185),
    (215, 65, 80), (150, 190, 45), (230, 115, 180), (30, 125, 135), (125, 170, 240),
)  # fmt: skip
ORGAN_COLORS = {
    "not_plant": (200, 196, 190),
    "stem": (115, 86, 60),
    "ear": (240, 190, 20),
    "tassel": (160, 45, 95),
}
FOLIAGE_COLOR = (170, 190, 165)  # The leaves of a plant in pod.
SCRIPT_PREFIX, SCRIPT_SUFFIX = "receivePlant(", ");\n"


def find_plotly_script() -> Path:
    """Return the path of Plotly's JavaScript without importing the package, which is slow."""
    module_spec = find_spec("plotly")
    if module_spec is None or module_spec.origin is None:
        raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
    return Path(module_spec.origin).with_name("package_data") / "plotly.min.js"


def get_asset_stem(name: str) -> str:
    """Return the relative path of plant `name`'s thumbnail and script, without an extension."""
    return f"{ASSET_DIRECTORY}/{hash_name(name)}"


def describe_plant_view(
    organs: Table, preview: Preview, branches: Table, overlays: Sequence[str] = ()
) -> dict[str, Any]:
    """Return what the viewer shows of one plant. `overlays` are data URLs of keyframe images."""
    tables = {"organs": organs, "branches": branches, "overlays": list(overlays)}
    return tables | preview.serialize()


def replace_non_finite(data: Any) -> Any:
    """Return a copy of the JSON `data` with None for NaN and infinity, which browsers refuse."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)


def format_plant_script(view: dict[str, Any]) -> str:
    """Return a script that passes `view`, from `describe_plant_view`, to the report.

    A page opened from `file://` can load scripts, but cannot fetch data.
    """
    return f"{SCRIPT_PREFIX}{json.dumps(view)}{SCRIPT_SUFFIX}"


def parse_plant_script(script: str) -> dict[str, Any]:
    """Return the `view` of `format_plant_script`. Raises `ValueError` for any other script."""
    return dict(json.loads(script.removeprefix(SCRIPT_PREFIX).removesuffix(SCRIPT_SUFFIX)))


def build_report_data(
    schema: TableSchema,
    plants: list[Row],
    group_columns: list[str],
    maps: list[dict[str, Any]],
    subtitle: str,
    series: dict[str, Any],
) -> dict[str, Any]:
    """Return what the report and the app show of an experiment whose rows are `plants`.

    `group_columns` are the user's metadata columns. Each of `maps` has a plot's name (`plot`), the
    asset stem of its image (`files`), and each plant's position in it as fractions (`marks`).
    `series` has the days, the tracks and the growth traits, from `describe_series`.
    """
    data = build_column_metadata(schema) | {
        "plants": [row | {"files": get_asset_stem(row["plant"])} for row in plants],
        "groups": group_columns,
        "maps": maps,
        "series": series,
        "subtitle": subtitle,
    }
    return replace_non_finite(data)


def write_report(output_directory: Path, data: dict[str, Any]) -> None:
    """Write `report.html` for `data`, from `build_report_data`, and a copy of Plotly."""
    source, copy = find_plotly_script(), output_directory / ASSET_DIRECTORY / "plotly.min.js"
    if not (copy.exists() and filecmp.cmp(source, copy, shallow=False)):
        copy_file(source, copy)
    page = _render_template("report.html", data=data, version=__version__)
    write_text(output_directory / "report.html", page)


def render_notebook_page(kind: str, organs: Table, preview: Preview, branches: Table) -> str:
    """Return one plant's 3D view as an iframe, which isolates its scripts and styles.

    `kind` is a key of `SCHEMAS`.
    """
    data = {
        "plant": describe_plant_view(organs, preview, branches),
        "metadata": build_column_metadata(SCHEMAS[kind]),
    }
    page = _render_template("notebook.html", data=replace_non_finite(data))
    return (
        f'<iframe srcdoc="{html.escape(page)}" style="width:100%;height:560px;border:0"></iframe>'
    )


def build_column_metadata(schema: TableSchema) -> dict[str, Any]:
    """Return the columns that the page displays, their definitions, and the organs' colours."""
    variables = {
        table: {
            variable.column: {"trait": variable.trait, "method": variable.method}
            | {"units": {name: get_scale_name(variable, name) for name in ("cm", "input")}}
            for variable in columns
        }
        for table, columns in (
            ("plants", schema.plants),
            ("organs", schema.organs),
            ("branches", schema.branches),
            ("growth", GROWTH_VARIABLES + SUBJECT_VARIABLES),
        )
    }
    return {
        "traits": schema.report_plant_columns,
        "organTraits": schema.report_organ_columns,
        "variables": variables,
        "palette": {"leaves": LEAF_COLORS, "organs": ORGAN_COLORS, "foliage": FOLIAGE_COLOR},
    }


def _render_template(template_name: str, **values: Any) -> str:
    """Render a page with its modules inside it, since `file://` forbids importing them by path."""
    imports = {
        f"report/{path.relative_to(TEMPLATE_DIRECTORY).as_posix()}": "data:text/javascript;base64,"
        + b64encode(path.read_bytes()).decode()
        for path in sorted(TEMPLATE_DIRECTORY.rglob("*.js"))
    }
    environment = Environment(loader=FileSystemLoader(TEMPLATE_DIRECTORY), autoescape=True)
    return environment.get_template(template_name).render(import_map={"imports": imports}, **values)
