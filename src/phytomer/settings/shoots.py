"""The settings of `segment`, of its simulator and of its training."""

from dataclasses import dataclass

from phytomer.errors import SettingError
from phytomer.settings.base import (
    CM_PER_UNIT,
    LabelSettings,
    MethodSettings,
    Settings,
    define_setting,
)

GRASS_CROPS = ("maize", "sorghum", "wheat")
CROPS = (*GRASS_CROPS, "tobacco", "tomato")
OTHER_CROP = "other"
# The default step counts of `train-shoots`, from pretrained and from random weights.
FINE_TUNING_STEPS, FULL_TRAINING_STEPS = 400, 5500


@dataclass(frozen=True)
class SegmentSettings(MethodSettings):
    """The settings of `segment`. The published method is DFSP (Wang et al. 2023)."""

    crop: str = define_setting("maize", "The species.", choices=(*CROPS, OTHER_CROP))
    model: str | None = define_setting(
        None, "A model.npz from train-shoots, for auto. Default: the one that ships with phytomer."
    )
    max_points: int = define_setting(
        15_000,
        "The point budget. Clouds more than a tenth larger are downsampled to it.",
        bounds=(256, 200_000),
        published=True,
    )
    mu: float = define_setting(
        0.3,
        "Where the stem ends, as a fraction of the plant's height.",
        bounds=(0, 1),
        published=True,
    )
    k_feature: int = define_setting(
        64, "The neighbour count of the shape feature (K_f).", bounds=(3, 256), published=True
    )
    k_ends: int = define_setting(
        32, "The neighbour count for detecting organ ends.", bounds=(2, 256), published=True
    )
    alpha_ends: float = define_setting(
        5.0, "Alpha for organ ends.", bounds=(1, 100), published=True
    )
    beta_ends: float = define_setting(
        0.85, "Beta for organ ends.", bounds=(0.001, 0.999), published=True
    )
    k_leaves: int = define_setting(
        32, "The neighbour count for separating leaves.", bounds=(2, 256), published=True
    )
    alpha_leaves: float = define_setting(9.0, "Alpha for leaves.", bounds=(1, 100), published=True)
    beta_leaves: float = define_setting(
        0.85, "Beta for leaves.", bounds=(0.001, 0.999), published=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "published" and self.model is not None:
            raise SettingError("model is a setting of the auto method, not of the published one")


@dataclass(frozen=True)
class MaizeSettings(Settings):
    """The settings of `simulate maize`."""

    seed: int = define_setting(0, "The random seed.", bounds=(0, 2**32 - 1))
    leaves: int | None = define_setting(
        None, "Leaves on the plant. Default: random.", bounds=(2, 20)
    )
    points: int = define_setting(15_000, "Points in the cloud.", bounds=(1000, 20_000_000))
    noise: float = define_setting(0.03, "Standard deviation of the noise, in cm.", bounds=(0, 2))
    gaps: int = define_setting(3, "Holes in the scan.", bounds=(0, 100))
    pot: bool = define_setting(False, "Add a pot.")
    ear: bool = define_setting(False, "A mature plant with an ear.")
    tassel: bool = define_setting(False, "A mature plant with a tassel.")
    colors: bool = define_setting(False, "Colour the points.")


@dataclass(frozen=True)
class GrowthSettings(Settings):
    """The settings of `simulate growth`."""

    seed: int = define_setting(0, "The random seed.", bounds=(0, 2**32 - 1))
    crop: str = define_setting("maize", "The species.", choices=("maize", "sorghum"))
    dates: int = define_setting(6, "Scans of each plant.", bounds=(2, 100))
    interval: int = define_setting(2, "Days between scans.", bounds=(1, 30))
    points: int = define_setting(6000, "Points in each cloud.", bounds=(1000, 20_000_000))
    units: str = define_setting("cm", "The unit of the clouds.", choices=tuple(CM_PER_UNIT))


@dataclass(frozen=True)
class TrainSettings(LabelSettings):
    """The settings of `train-shoots`."""

    crop: str | None = define_setting(
        None,
        "The species of the scans that are in no manifest. Default: that of the output directory, "
        "or the name of a parent directory, or else maize.",
        choices=(*CROPS, OTHER_CROP),
    )
    start: str = define_setting(
        "shipped", "The initial weights: shipped (fine-tuning), random, or a model.npz."
    )
    steps: int | None = define_setting(
        None,
        f"Training steps. Default: {FINE_TUNING_STEPS}, or {FULL_TRAINING_STEPS} from random "
        "weights.",
        bounds=(1, 1_000_000),
    )
    batch: int = define_setting(4, "The examples in each step.", bounds=(1, 256))
    epochs: int = define_setting(
        2, "How many times each augmented example is used.", bounds=(1, 10_000)
    )
    folds: int = define_setting(
        0,
        "Cross-validation folds: also train this many models, each scored on its held-out plants.",
        bounds=(0, 20),
    )
    source_folds: int = define_setting(
        0, "Like folds, but each model is scored on whole held-out sources.", bounds=(0, 20)
    )
    device: str = define_setting(
        "auto", "auto uses CUDA if PyTorch finds it.", choices=("auto", "cpu", "cuda")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("folds", "source_folds"):
            if getattr(self, name) == 1:
                raise SettingError(f"{name} is 1; give 0 for no cross-validation, or 2 or more")

    @property
    def step_count(self) -> int:
        """`steps`, or its default for `start`."""
        return self.steps or (FULL_TRAINING_STEPS if self.start == "random" else FINE_TUNING_STEPS)
