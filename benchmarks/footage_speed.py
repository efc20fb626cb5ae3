"""The time and memory of a reconstruction, beside those of release 0.3.0.

Set `PHYTOMER_BASELINE` to the `src` directory of a checkout of 0.3.0 for the comparison.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.common import build_environment, print_table
from benchmarks.field_footage import VIDEO
from benchmarks.reconstruction import PHOTOS
from benchmarks.rendered_videos import BRANCHED_4K
from phytomer.settings.reconstruction import VideoSettings
from phytomer.simulate.video import write_video

# The main thread waits while a pool works, so its CPU time is the part that uses one core. Unlike
# `ru_maxrss`, Linux's `VmHWM` is not inherited from the parent.
MEASUREMENT_SCRIPT = (
    "import re, sys, time, phytomer;"
    "phytomer.reconstruct(sys.argv[1]);"
    "peak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1];"
    "print([time.process_time(), time.thread_time(), int(peak) / 2**20])"
)
WARM_UP_VIDEO = VideoSettings("maize", seed=1, leaves=4, size=960, seconds=5, fps=10)


class Cost(NamedTuple):
    cpu_seconds: float
    serial_seconds: float
    peak_gigabytes: float
    elapsed_seconds: float

    @property
    def two_core_seconds(self) -> float:
        """The elapsed time on two idle cores, if all but the serial part uses both."""
        return (self.cpu_seconds + self.serial_seconds) / 2


def measure_cost(source: Path, package_directory: str | None = None) -> Cost:
    """Reconstruct `source` in a new process, with the package in `package_directory` if given."""
    environment = build_environment(package_directory)
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, str(source)]
    start = time.perf_counter()
    values = json.loads(subprocess.check_output(command, env=environment))
    return Cost(*values, time.perf_counter() - start)


def format_costs(cost: Cost, baseline: Cost | None) -> list[str]:
    cells = [f"{cost.elapsed_seconds:.0f} s"]
    if baseline:
        cells.append(f"{baseline.elapsed_seconds:.0f} s")
        cells.append(f"{cost.elapsed_seconds / baseline.elapsed_seconds:.2f}")
        cells.append(f"{cost.cpu_seconds / baseline.cpu_seconds:.2f}")
    serial_fraction = cost.serial_seconds / cost.two_core_seconds
    return [*cells, f"{serial_fraction:.0%}", f"{cost.peak_gigabytes:.1f} GB"]


def main() -> None:
    baseline_directory, rows = os.environ.get("PHYTOMER_BASELINE"), []
    with TemporaryDirectory() as directory:
        write_video(warm_up := Path(directory) / "warm-up.mp4", WARM_UP_VIDEO)
        write_video(rendered := Path(directory) / "4k.mp4", BRANCHED_4K)
        for package_directory in {None, baseline_directory}:
            measure_cost(warm_up, package_directory)  # Compiles the kernels.
        sources = {"basil": PHOTOS / "basil" / "images", "Greenhouse": VIDEO, "4K, 30 s": rendered}
        for name, source in sources.items():
            baseline = measure_cost(source, baseline_directory) if baseline_directory else None
            rows.append([name, *format_costs(measure_cost(source), baseline)])
    comparison = ["In 0.3.0", "Ratio", "Ratio of CPU time"] if baseline_directory else []
    header = ["Footage", "Elapsed", *comparison, "On one core", "Peak memory"]
    print_table("Reconstruction speed", header, rows)
