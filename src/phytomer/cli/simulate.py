"""`phytomer simulate`."""

from pathlib import Path

import click

from phytomer.cli.options import output_option
from phytomer.settings.reconstruction import VideoSettings
from phytomer.settings.shoots import GrowthSettings, MaizeSettings
from phytomer.settings.siliques import RapeseedSettings

plants_output_option = output_option(
    metavar="PATH", help="A directory, or for one plant a .ply file."
)
plant_count_option = click.option(
    "--count", type=click.IntRange(1), default=1, help="Plants, with seeds counting up."
)


@plants_output_option
@plant_count_option
def write_maize(output: Path, settings: MaizeSettings, count: int) -> None:
    """Simulate maize plants in cm, with their true labels and traits."""
    _write_plants("maize", output, settings, count)


@plants_output_option
@plant_count_option
def write_rapeseed(output: Path, settings: RapeseedSettings, count: int) -> None:
    """Simulate plants in pod in cm, with their true labels and traits."""
    _write_plants("rapeseed", output, settings, count)


@output_option(help="A directory for the scans.")
@click.option("--count", type=click.IntRange(1), default=2, help="Plants in each treatment.")
def write_growth(output: Path, settings: GrowthSettings, count: int) -> None:
    """Simulate labelled scans of growing plants on several dates, in two treatments."""
    from phytomer.batch.simulation import write_growth_experiment

    write_growth_experiment(output, settings, count)
    print(f"Simulated {settings.crop}, in {settings.units}, is in {output}")


@output_option(metavar="FILE", help="An .mp4 file.")
def render_video(output: Path, settings: VideoSettings) -> None:
    """Render a phone video round a simulated plant, with the true surface, count and cameras."""
    from rich.console import Console
    from rich.progress import Progress

    from phytomer.simulate.video import get_ground_truth_paths, write_video

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Rendering")
        write_video(
            output,
            settings,
            lambda _, completed, total: bar.update(task, completed=completed, total=total),
        )
    cloud_path, traits_path = get_ground_truth_paths(output)
    print(f"The video is {output}; the truth is in {cloud_path} and {traits_path.name}")


def _write_plants(
    crop: str, output: Path, settings: MaizeSettings | RapeseedSettings, count: int
) -> None:
    from phytomer.batch.simulation import write_simulations

    write_simulations(output, settings, count)
    print(f"Simulated {crop}, in cm, is in {output}")
