"""The settings of `count`, of its simulator and of its training."""

from dataclasses import dataclass

from phytomer.errors import SettingError
from phytomer.settings.base import LabelSettings, MethodSettings, Settings, define_setting

PAPER_POINTS = 8192


@dataclass(frozen=True)
class CountSettings(MethodSettings):
    """The settings of `count`. The published method is that of Qiao et al. 2023."""

    model: str | None = define_setting(
        None, "A model.npz from train. Default: the one that ships with phytomer."
    )
    max_points: int = define_setting(
        PAPER_POINTS,
        "The maximum point count of DGCNN's input.",
        bounds=(256, 32_768),
        published=True,
    )
    mapping_radius: float = define_setting(
        1.8,
        "The radius for mapping silique labels to the dense cloud, in sparse point spacings.",
        bounds=(0.1, 10),
        published=True,
    )
    cluster_distance: float = define_setting(
        0.8,
        "The Euclidean clustering distance, in silique widths.",
        bounds=(0.05, 10),
        published=True,
    )
    line_threshold: float | None = define_setting(
        None,
        "The inlier distance of the RANSAC line fit, in silique widths. Default: 0.9, or 1 with a "
        "model of version 0.3.",
        bounds=(0.05, 10),
        published=True,
    )
    min_line_share: float | None = define_setting(
        None,
        "The minimum inlier count of a full-length line, as a fraction of a typical silique's. "
        "Default: 0.16, or 0.4 with a model of version 0.3.",
        bounds=(0.01, 1),
        published=True,
    )


@dataclass(frozen=True)
class RapeseedSettings(Settings):
    """The settings of `simulate rapeseed`."""

    seed: int = define_setting(0, "The random seed.", bounds=(0, 2**32 - 1))
    siliques: int | None = define_setting(
        None, "Siliques on the plant. Default: random, from 100 to 400.", bounds=(0, 3000)
    )
    branches: int | None = define_setting(
        None,
        "Branches beside the main raceme. Default: derived from the silique count.",
        bounds=(0, 12),
    )
    leaves: int = define_setting(0, "Leaves on the plant.", bounds=(0, 50))
    pot: bool = define_setting(False, "Add a pot.")
    arabidopsis: bool = define_setting(False, "Use the size and proportions of Arabidopsis.")
    spacing: float = define_setting(
        0.2, "The distance between points, in silique widths.", bounds=(0.03, 1)
    )
    noise: float = define_setting(
        0.06, "Standard deviation of the noise, in silique widths.", bounds=(0, 1)
    )
    holes: float = define_setting(0.1, "Holes in the scan, for each silique.", bounds=(0, 2))
    thickening: float = define_setting(
        0.0, "Added to every organ's radius, in silique widths.", bounds=(0, 2)
    )
    lost_pedicels: float = define_setting(
        0.0, "The fraction of pedicels missing from the scan.", bounds=(0, 1)
    )
    views: int | None = define_setting(
        None,
        "Keep only points visible from this many cameras. Default: all points.",
        bounds=(1, 36),
    )
    strays: float = define_setting(0.001, "Outliers, as a fraction of the points.", bounds=(0, 0.5))
    colors: bool = define_setting(False, "Colour the points.")
    secondary_branches: int = define_setting(
        0, "Second-order branches, distributed over the first-order ones.", bounds=(0, 40)
    )


@dataclass(frozen=True)
class SiliqueTrainSettings(LabelSettings):
    """The settings of `train`."""

    networks: str = define_setting(
        "both",
        "Train the networks of the auto method, the published method's DGCNN, or both.",
        choices=("both", "auto", "published"),
    )
    start: str = define_setting(
        "shipped", "The initial weights: shipped (fine-tuning), random, or a model.npz."
    )
    simulated: int = define_setting(0, "Simulated plants to add to your own.", bounds=(0, 100_000))
    epochs: int = define_setting(
        20, "Passes over the training plants and their augmented copies.", bounds=(1, 10_000)
    )
    copies: int = define_setting(
        6, "Samples for each input plant: the original and augmented copies.", bounds=(1, 100)
    )
    optimiser: str = define_setting(
        "adam",
        "adam is the paper's; muon converges faster from random weights.",
        choices=("adam", "muon"),
    )
    batch: int = define_setting(4, "The batch size.", bounds=(1, 256))
    max_points: int = define_setting(
        PAPER_POINTS, "The point count of DGCNN's input.", bounds=(256, 32_768)
    )
    device: str = define_setting(
        "auto", "auto uses CUDA if PyTorch finds it.", choices=("auto", "cpu", "cuda")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start == "random" and self.networks != "published" and not self.simulated:
            raise SettingError(
                "from random weights, the auto method needs simulated plants too; give simulated"
            )
