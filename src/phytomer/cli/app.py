"""`phytomer app`."""

import sys
from pathlib import Path

import click

from phytomer.cli.options import PATH_TYPE


@click.argument(
    "directory",
    type=PATH_TYPE,
    required=False,
    metavar="[DIR]",
    help="Results to open, or scans to run.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port; 0 takes a free one.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def start_app(directory: Path | None, port: int, no_browser: bool) -> None:
    """Run, review and correct in the browser, on this computer."""
    import threading
    import webbrowser

    from phytomer.app.server import serve_app

    def announce_address(address: str) -> None:
        print(f"phytomer is at {address}", flush=True)
        print("Keep this window open while you work. Ctrl+C stops it.", file=sys.stderr)
        if not no_browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve_app(directory, port, announce_address)
