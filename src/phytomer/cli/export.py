"""`phytomer export`."""

import sys
from pathlib import Path

import click

from phytomer.cli.options import PATH_TYPE, SOME_FAILED

FORMATS = ("glb", "obj", "mtg")


@click.argument(
    "directory",
    type=PATH_TYPE,
    metavar="DIR",
    help="An output directory of segment, measure or count.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="glb",
    help="Meshes, or the topology (mtg).",
)
def export_plants(directory: Path, file_format: str) -> None:
    """Write each plant's organ meshes or its topology to DIR/export."""
    from phytomer.batch.export import export_directory

    has_failures = False
    for name, outcome in export_directory(directory, file_format):
        if isinstance(outcome, Path):
            print(outcome, flush=True)
        else:
            print(f"error: {name} is not exported: {outcome}", file=sys.stderr)
            has_failures = True
    if has_failures:
        sys.exit(SOME_FAILED)
