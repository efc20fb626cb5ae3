"""The commands that take many inputs and fill an output directory."""

from pathlib import Path

from phytomer.cli.options import inputs_argument, output_option
from phytomer.cli.output import run_and_print
from phytomer.settings.batch import (
    CountCommand,
    MeasureCommand,
    ReconstructCommand,
    SegmentCommand,
    SplitCommand,
)


@inputs_argument()
@output_option()
def segment_plants(inputs: list[Path], output: Path, settings: SegmentCommand) -> None:
    """Label the stem and leaves of single plants, and measure them."""
    from phytomer.batch.tasks.labelling import SegmentTask

    run_and_print(SegmentTask(settings), inputs, output)


@inputs_argument()
@output_option()
def count_plant_siliques(inputs: list[Path], output: Path, settings: CountCommand) -> None:
    """Count and measure the siliques of plants in pod."""
    from phytomer.batch.tasks.labelling import CountTask

    run_and_print(CountTask(settings), inputs, output)


@inputs_argument()
@output_option()
def measure_plants(inputs: list[Path], output: Path, settings: MeasureCommand) -> None:
    """Measure clouds that are already labelled, or corrected in CloudCompare."""
    from phytomer.batch.tasks.labelling import MeasureTask

    run_and_print(MeasureTask(settings), inputs, output)


@inputs_argument()
@output_option()
def reconstruct_plants(inputs: list[Path], output: Path, settings: ReconstructCommand) -> None:
    """Make a dense, upright cloud from each video or directory of photos."""
    from phytomer.batch.tasks.reconstruct import ReconstructTask

    run_and_print(ReconstructTask(settings), inputs, output)


@inputs_argument()
@output_option()
def split_plots(inputs: list[Path], output: Path, settings: SplitCommand) -> None:
    """Cut plots into single plants, each with its row and position."""
    from phytomer.batch.tasks.split import SplitTask

    run_and_print(SplitTask(settings), inputs, output)
