"""The `phytomer train` and `phytomer train-shoots` commands."""

from importlib.util import find_spec
from pathlib import Path

from phytomer.cli.options import WRONG_USAGE, exit_with_error, inputs_argument, output_option
from phytomer.cli.output import print_shoot_scores
from phytomer.settings.shoots import TrainSettings
from phytomer.settings.siliques import SiliqueTrainSettings


@inputs_argument(
    required=False, metavar="[INPUT]...", help="Labelled clouds, or directories of them."
)
@output_option()
def train_siliques(inputs: list[Path], output: Path, settings: SiliqueTrainSettings) -> None:
    """Train the networks of `count`, or fine-tune them, on labelled or simulated plants.

    Labels are 0 for stem and 1 for silique, as in CloudCompare text, or those that phytomer writes.
    Run the same command again to resume from the last checkpoint.
    """
    _require_torch()
    from phytomer.training.siliques.command import run_silique_training

    for method, scores in run_silique_training(inputs, output, settings).items():
        mean_iou = sum(scores.values()) / len(scores)
        print(f"{method} method: mean IoU {mean_iou:.3f} on {len(scores)} test plants")
    print(f"Use it with: phytomer count --model {output / 'model.npz'}")


@inputs_argument()
@output_option()
def train_shoots(inputs: list[Path], output: Path, settings: TrainSettings) -> None:
    """Fine-tune the networks of `segment`, or train them, on labelled and simulated plants.

    An input is a labelled cloud, a directory of them, an output directory of `segment` (its
    corrected plants), or a CSV manifest with the columns file, source, subject and crop.
    Run the same command again to resume from the last checkpoint.
    """
    _require_torch()
    from phytomer.training.shoots.command import run_shoot_training

    for kind, scores in run_shoot_training(inputs, output, settings).items():
        held_out = "it" if kind == "fold" else "its source"
        print(f"Each plant, scored by a model that was not trained on {held_out}:")
        print_shoot_scores(scores)
    print(f"Use it with: phytomer segment --model {output / 'model.npz'}")


def _require_torch() -> None:
    if find_spec("torch") is None:
        exit_with_error(
            'training needs PyTorch; in the phytomer directory run: pip install ".[train]"',
            WRONG_USAGE,
        )
