"""`phytomer marker`."""

from pathlib import Path

from phytomer.cli.options import output_option
from phytomer.settings.reconstruction import MarkerSettings


@output_option(default="marker.pdf", required=False, metavar="FILE", help="A .pdf or .png file.")
def write_marker_page(settings: MarkerSettings, output: Path) -> None:
    """Write the marker page that gives a video its scale."""
    from phytomer.reconstruction.scene.marker_board import write_marker_board

    write_marker_board(output, settings)
    print(f"Print {output} at 100%, and lay it flat beside the pot.")
