"""Terminal output: the progress and summary of a batch, and tables of scores."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phytomer.cli.options import SOME_FAILED

if TYPE_CHECKING:
    from phytomer.batch.runner import JobReport
    from phytomer.batch.tasks.base import Task
    from phytomer.evaluation.compare import SiliqueEvaluation
    from phytomer.evaluation.shoot_metrics import ShootScore

# A progress line shows the first of these columns that the row has.
COUNT_NOUNS = {"leaf_count": "leaves", "silique_count": "siliques", "points": "points"}
MAX_SKIPPED_PATHS_PER_REASON = 20


def run_and_print(task: Task[Any], inputs: list[Path], output: Path, subtitle: str = "") -> None:
    """Run a batch with a line for each input, print a summary, and set the exit status."""
    from phytomer.batch.runner import run_batch

    with _show_progress() as on_job_end:
        plants, skipped = run_batch(task, inputs, output, on_job_end, subtitle)
    _print_skipped(skipped)
    counts = Counter(row["status"] for row in plants)
    if counts["failed"] < len(plants):
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        print(f"{summary}. Open {output / 'report.html'}")
    if counts["failed"]:
        sys.exit(SOME_FAILED)


@contextmanager
def _show_progress() -> Iterator[Callable[[JobReport], None]]:
    """Yield a callback that prints each job's line and, on a terminal, advances a progress bar."""
    if not sys.stdout.isatty():
        yield _print_job
        return
    from rich.progress import Progress

    with Progress(transient=True, speed_estimate_period=3600) as bar:
        bar_task = bar.add_task("Working", total=None)

        def advance_bar(report: JobReport) -> None:
            _print_job(report)
            if report.number == 1:  # The workers' start-up must not count in the time estimate.
                bar.reset(bar_task, total=report.total, completed=1)
            bar.update(bar_task, completed=report.number)

        yield advance_bar


def _print_job(report: JobReport) -> None:
    row, line = report.rows[0], f"[{report.number}/{report.total}] {report.name}: "
    if row["status"] == "failed":
        print(f"error: {row['source']}: {row['message']}", file=sys.stderr)
    elif row["plant"] != report.name:
        print(f"{line}{len(report.rows)} plants", flush=True)
    else:
        line += next(f"{row[key]} {noun}" for key, noun in COUNT_NOUNS.items() if key in row)
        if row.get("dropped_points"):
            line += f"; dropped {row['dropped_points']} rows with NaN or infinite coordinates"
        if row["status"] != "ok":
            line += f"; {row['status']}: {row['message']}"
        print(line, flush=True)


def _print_skipped(skipped: dict[Path, str]) -> None:
    """Print one line for each reason in `skipped`, with the paths that it applies to."""
    paths_by_reason = defaultdict(list)
    for path, reason in skipped.items():
        paths_by_reason[reason].append(str(path))
    for reason, paths in paths_by_reason.items():
        listed = ", ".join(paths[:MAX_SKIPPED_PATHS_PER_REASON])
        if unlisted_count := len(paths[MAX_SKIPPED_PATHS_PER_REASON:]):
            listed += f" and {unlisted_count} more, which run.json lists"
        print(f"Not read ({reason}): {listed}")


def print_silique_scores(result: SiliqueEvaluation) -> None:
    """Print a line for each plant, then the means. A dash marks what the truth does not give."""

    def format_cell(value: float | None, format_spec: str) -> str:
        return f"{'-' if value is None else format(value, format_spec):>9}"

    metrics = ("precision", "recall", "f1", "mean_iou")
    width = max(len(name) for name in [*result.scores, "plant"])
    print(f"{'plant':{width}}", *(f"{header:>9}" for header in ("true", "found", *metrics)))
    for name, score in result.scores.items():
        counts = (format_cell(count, "d") for count in (score.true_count, score.found_count))
        print(f"{name:{width}}", *counts, *(format_cell(vars(score)[m], ".3f") for m in metrics))
    print(f"{'mean':{width + 20}}", *(format_cell(vars(result)[m], ".3f") for m in metrics))
    mape, r2 = format_cell(result.mape, ".2%").strip(), format_cell(result.r2, ".3f").strip()
    print(f"Plants: {result.plants}. Count error (MAPE): {mape}; R²: {r2}.")
    if branches := result.branches:
        angle = format_cell(branches.angle_error, ".1f").strip()
        length = format_cell(branches.length_error, ".1%").strip()
        print(
            f"Axis counts right: {branches.counts_right:.0%}. Median branch angle error: {angle}°; "
            f"length error: {length}. Silique error per axis: {branches.silique_error:.2f}."
        )


def print_shoot_scores(scores: dict[str, ShootScore]) -> None:
    """Print a line for each plant, then the means."""
    from phytomer.evaluation.shoot_metrics import summarize_shoot_scores

    width = max(len(name) for name in [*scores, "plant"])
    print(f"{'plant':{width}}  precision  recall     F1  true leaves  found leaves")
    for name, score in scores.items():
        print(
            f"{name:{width}}  {score.precision:9.3f}  {score.recall:6.3f}  {score.f1:5.3f}  "
            f"{score.true_leaves:11}  {score.found_leaves:12}"
        )
    means = summarize_shoot_scores(list(scores.values()))
    print(f"{'mean':{width}}  {means.precision:9.3f}  {means.recall:6.3f}  {means.f1:5.3f}")
    print(
        f"Plants: {means.plants}. Leaf count right: {means.leaf_count_right:.0%}; "
        f"within one: {means.leaf_count_within_one:.0%}."
    )
