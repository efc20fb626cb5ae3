"""Loading the networks of the default shoot method from a model file."""

from pathlib import Path

import numpy as np

from phytomer.networks.weights import Weights, build_numpy_network, load_weights
from phytomer.shoots.auto.network import (
    DEFECT_WIDTH,
    DEFECTS,
    MergeNetwork,
    ShootModel,
    ShootNetwork,
)

DEFAULT_MODEL_PATH = Path(__file__).with_name("model.npz")
# Models from release 0.3.0 have no defect layers. With these weights, they report a cut
# only where the geometric test finds one, and never a one-sided scan.
NEUTRAL_DEFECT_WEIGHTS = {
    f"defect.{name}{suffix}": np.zeros(shape[first_axis:], np.float32)
    for name, shape in (
        ("nodes", (ShootNetwork.ARCHITECTURES["label"].widths[0], DEFECT_WIDTH)),
        ("pooled", (DEFECT_WIDTH, DEFECT_WIDTH)),
        ("output", (DEFECT_WIDTH, len(DEFECTS))),
    )
    for first_axis, suffix in enumerate(("", ".bias"))
} | {"defect.output.bias": np.array([-3, -10], np.float32)}


def load_shoot_weights(path: str | Path | None = None) -> Weights:
    """Load the weights of the model file at `path`, or of the packaged model if it is None."""
    weights = load_weights(path or DEFAULT_MODEL_PATH, "train-shoots", ShootModel._fields)
    return weights | {"label": NEUTRAL_DEFECT_WEIGHTS | weights["label"]}


def load_shoot_model(path: str | Path | None = None) -> ShootModel:
    """Return the networks with the weights of `load_shoot_weights(path)`."""
    weights = load_shoot_weights(path)
    return ShootModel(
        build_numpy_network(ShootNetwork, "locate", weights["locate"]),
        build_numpy_network(ShootNetwork, "label", weights["label"]),
        build_numpy_network(MergeNetwork, "join", weights["join"]),
    )
