"""`phytomer demo`."""

from pathlib import Path

from phytomer.cli.options import output_option
from phytomer.cli.output import run_and_print
from phytomer.settings.batch import SegmentCommand
from phytomer.settings.shoots import MaizeSettings


@output_option(default="phytomer-demo", required=False)
def run_demo(output: Path) -> None:
    """A first run: simulate a potted maize plant, then segment and measure it."""
    print("This plant is simulated. For your own scans: phytomer segment SCANS -o DIR", flush=True)
    from phytomer.batch.simulation import write_simulation
    from phytomer.batch.tasks.labelling import SegmentTask

    scan_path = output / "simulated-maize.ply"
    plant = write_simulation(
        scan_path, MaizeSettings(seed=1, leaves=8, points=20_000, pot=True, colors=True)
    )
    subtitle = "A simulated maize plant · lengths in cm"
    print(f"The simulator gave it {plant.traits['leaf_count']} leaves.")
    run_and_print(SegmentTask(SegmentCommand(units="cm")), [scan_path], output, subtitle)
