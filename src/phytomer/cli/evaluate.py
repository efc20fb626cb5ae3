"""`phytomer evaluate`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from phytomer.cli.options import PATH_TYPE, SOME_FAILED
from phytomer.cli.output import print_shoot_scores, print_silique_scores
from phytomer.settings.base import LabelSettings


@click.argument("predicted", type=PATH_TYPE, help="An output directory, or labelled clouds.")
@click.argument(
    "truth",
    type=PATH_TYPE,
    help="The true labels, under the same names, or a table of silique counts.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
def evaluate_labels(predicted: Path, truth: Path, settings: LabelSettings, as_json: bool) -> None:
    """Score labelled clouds against true ones or counts. The label options describe the truth."""
    from phytomer.evaluation import compare

    result = compare.evaluate(predicted, truth, **asdict(settings))
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    elif isinstance(result, compare.SiliqueEvaluation):
        print_silique_scores(result)
    else:
        print_shoot_scores(result.scores)
    for name, cause in result.failures.items():
        print(f"error: {name} is not scored: {cause}", file=sys.stderr)
    if result.failures:
        sys.exit(SOME_FAILED)
