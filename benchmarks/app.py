"""The app's response times in headless Chromium, on simulated plants."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from playwright.sync_api import Browser, sync_playwright

import phytomer
from benchmarks.common import print_table, run_command
from tests.app.helpers import AppServer

EXPERIMENT_PLANT_COUNT, OPENING_COUNT, WARM_UP_SECONDS = 1000, 5, 8
# Resolves in the first frame after the edit is shown as saved. The lasso is the view's top third.
EDIT_SCRIPT = """async (kind) => {
  const { describeLasso } = await import("app/editor/frames.js");
  const page = phytomer.editorPage, { view } = page.panel, [width, height] = view.size;
  const [first, second] = page.data.organs.slice(3).map((row) => row.point);
  const polygon = [[0, 0], [width, 0], [width, height / 3], [0, height / 3]];
  const edit = {
    merge: { points: (globalThis.tips ??= [first, second]) },
    split: { points: tips },
    class: { points: [first], organ_class: "stem" },
    add: { points: [globalThis.removedPoint] },
    lasso: { lasso: describeLasso(view, page.displayFrame, polygon), organ_class: "not_plant" },
  }[kind];
  if (kind === "class") globalThis.removedPoint = first;
  const status = document.getElementById("save-status"), start = performance.now();
  page.submitEdit({ kind, ...edit });
  do await new Promise(requestAnimationFrame); while (status.textContent === "Saving…");
  if (status.textContent !== "Saved") throw new Error(status.textContent);
  return (performance.now() - start) / 1000;
}"""
GALLERY_SCRIPT = "() => document.querySelector('.card img')?.naturalWidth && performance.now()"
EDIT_KINDS = ("merge", "split", "class", "add", "lasso", "undo", "redo", "revert")


def main() -> None:
    with TemporaryDirectory() as directory, sync_playwright() as driver:
        options = {"executable_path": shutil.which("chromium"), "args": ["--disable-gpu"]}
        browser = driver.chromium.launch(**options)
        benchmark_edits(browser, Path(directory))
        benchmark_opening(browser, write_experiment(Path(directory)))
    print(f"\nLoad average: {psutil.getloadavg()[0]:.1f} on {os.process_cpu_count()} cores")


def read_cpu_seconds() -> float:
    """Return the CPU time of the server, the browser and all other living child processes.

    Unlike the elapsed time, it hardly depends on what else the machine does.
    """
    seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:2])
    return seconds


def benchmark_edits(browser: Browser, root: Path) -> None:
    rows = []
    for command, species, plant in (
        ("segment", "Maize", phytomer.simulate_maize(1, leaves=10, points=15_000, colors=True)),
        ("segment", "Maize", phytomer.simulate_maize(1, leaves=12, points=500_000, colors=True)),
        ("count", "Rapeseed", phytomer.simulate_rapeseed(siliques=420)),
    ):
        cloud, output = (
            phytomer.Cloud(plant.cloud.points, plant.cloud.colors),
            root / f"{len(rows)}",
        )
        phytomer.write(root / "plant.ply", cloud)
        run_command(command, root / "plant.ply", "-o", output, "--units", "cm")
        with AppServer(output) as server, browser.new_page() as page:
            page.set_viewport_size({"width": 1280, "height": 600})
            page.goto(f"{server.address}#plant=plant")
            page.wait_for_selector("#view[data-state=ready]")
            time.sleep(WARM_UP_SECONDS)  # A user looks at the plant first.
            times = []
            for kind in EDIT_KINDS:
                cpu_start, start = read_cpu_seconds(), time.perf_counter()
                seconds = page.evaluate(EDIT_SCRIPT, kind)
                cpu_seconds = read_cpu_seconds() - cpu_start
                server.call("refresh")
                times.append((seconds, cpu_seconds, time.perf_counter() - start))
                page.wait_for_selector("#measuring", state="hidden")
                time.sleep(1)
        medians, maxima = np.median(times, axis=0), np.max(times, axis=0)
        cells = [
            f"{median:.2f} ({worst:.2f}) s" for median, worst in zip(medians, maxima, strict=True)
        ]
        rows.append([species, f"{len(cloud):,}", *cells])
    header = ["Plant", "Points", "Saved and shown", "CPU time", "Tables written"]
    print_table(f"Median (and slowest) of {len(EDIT_KINDS)} kinds of edit", header, rows)


def write_experiment(root: Path) -> Path:
    phytomer.write(root / "small.ply", phytomer.simulate_maize(leaves=3, points=1000).cloud)
    (scans := root / "scans").mkdir()
    for number in range(EXPERIMENT_PLANT_COUNT):
        shutil.copy(root / "small.ply", scans / f"line{number % 10}_{number}.ply")
    run_command("measure", scans, "-o", output := root / "experiment", "--pattern", "{line}_{id}")
    return output


def benchmark_opening(browser: Browser, output: Path) -> None:
    rows = []
    with AppServer(output) as server:
        for name, address in (
            ("The app", server.address),
            ("`report.html`", (output / "report.html").as_uri()),
        ):
            times = []
            for _ in range(OPENING_COUNT):
                with browser.new_page(viewport={"width": 1280, "height": 600}) as page:
                    time.sleep(1)  # The new tab's process starts.
                    cpu_start = read_cpu_seconds()
                    page.goto(address, wait_until="commit")
                    milliseconds = page.wait_for_function(GALLERY_SCRIPT).json_value()
                    times.append((milliseconds / 1000, read_cpu_seconds() - cpu_start))
            cells = [f"{seconds:.2f} s" for seconds in np.median(times, axis=0)]
            rows.append([name, EXPERIMENT_PLANT_COUNT, *cells])
    print_table("Opening an experiment", ["Page", "Plants", "Gallery shown", "CPU time"], rows)
