"""The command line. Commands import their heavy modules only when they run."""

import gc
import io
import logging
import os
import sys

import click

from phytomer import __version__
from phytomer.batch.logs import log_to_stderr
from phytomer.cli import (
    batch_commands,
    demo,
    evaluate,
    export,
    marker,
    simulate,
    train,
)
from phytomer.cli.app import start_app
from phytomer.cli.options import build_command


@click.group(
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    }
)
@click.version_option(__version__, message="phytomer %(version)s", help="Show the version.")
def root_command() -> None:
    """3D plant phenotyping: from scans and videos to organs and their traits."""


for name, command in (
    ("app", start_app),
    ("segment", batch_commands.segment_plants),
    ("count", batch_commands.count_plant_siliques),
    ("reconstruct", batch_commands.reconstruct_plants),
    ("split", batch_commands.split_plots),
    ("measure", batch_commands.measure_plants),
    ("evaluate", evaluate.evaluate_labels),
    ("export", export.export_plants),
    ("demo", demo.run_demo),
    ("marker", marker.write_marker_page),
    ("train", train.train_siliques),
    ("train-shoots", train.train_shoots),
):
    root_command.add_command(build_command(name, command))

simulators = click.Group("simulate", help="Make plants with known labels and traits.")
for name, simulator in (
    ("maize", simulate.write_maize),
    ("rapeseed", simulate.write_rapeseed),
    ("growth", simulate.write_growth),
    ("video", simulate.render_video),
):
    simulators.add_command(build_command(name, simulator))
root_command.add_command(simulators)


def main() -> None:
    """Run the command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows redirects in a legacy code page.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    log_to_stderr(logging.INFO)
    # Most of a short run is importing. BLAS threads are never used but spin as they start, and
    # the collector would scan the modules' objects again and again, and once more at exit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)
    try:
        root_command(prog_name="phytomer")
    finally:
        gc.freeze()
