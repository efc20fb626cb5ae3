"""Loading the networks of `count` from a model file."""

from pathlib import Path

from phytomer.errors import ReadError
from phytomer.networks.weights import Weights, build_numpy_network, load_weights
from phytomer.siliques.auto.contraction import ContractionNetwork
from phytomer.siliques.auto.skeleton_network import SkeletonNetwork
from phytomer.siliques.published.coordinate_dgcnn import CoordinateDGCNN
from phytomer.siliques.published.dgcnn import DGCNN

NETWORK_NAMES = {"auto": ("tubes", "skeleton"), "published": ("dgcnn",)}


def load_method_weights(method: str, path: str | Path | None = None) -> Weights:
    """Load the weights of `method` from the file at `path`, or the packaged ones if it is None."""
    weights = load_weights(path or Path(__file__).parent / method / "model.npz", "train")
    if not weights.keys() >= set(NETWORK_NAMES[method]):
        raise ReadError(f"the model {path} contains no networks for the {method} method")
    return {name: weights[name] for name in NETWORK_NAMES[method]}


def load_auto_networks(
    path: str | Path | None = None,
) -> tuple[ContractionNetwork, SkeletonNetwork]:
    """Load the two networks of the default method from `path` or the packaged model."""
    weights = load_method_weights("auto", path)
    return (
        build_numpy_network(ContractionNetwork, "tubes", weights["tubes"]),
        build_numpy_network(SkeletonNetwork, "skeleton", weights["skeleton"]),
    )


def load_dgcnn(path: str | Path | None = None) -> DGCNN | CoordinateDGCNN:
    """Load the network of the published method from `path` or the packaged model."""
    parameters = load_method_weights("published", path)["dgcnn"]
    if "align.residual" in parameters:
        return build_numpy_network(CoordinateDGCNN, "dgcnn", parameters)
    return build_numpy_network(DGCNN, "dgcnn", parameters)
