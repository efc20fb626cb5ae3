"""The model file format: an NPZ archive of plain arrays, which loads without running code."""

import zipfile
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from phytomer.errors import ReadError
from phytomer.io.atomic import open_atomic
from phytomer.networks.layers import Network
from phytomer.networks.operations import Operations

type Parameters = dict[str, np.ndarray]
type Weights = dict[str, Parameters]  # Keyed by network name.
# Increment this when the features or the networks change, and keep reading the older versions.
MODEL_VERSION = 1


def save_weights(path: Path, weights: Weights) -> None:
    """Write `weights` to `path` atomically, as float16 arrays with keys `network/parameter`."""
    arrays: Parameters = {
        f"{network}/{name}": values.astype(np.float16)
        for network, parameters in weights.items()
        for name, values in parameters.items()
    }
    with open_atomic(path) as file:
        np.savez(file, allow_pickle=False, version=MODEL_VERSION, **arrays)


def load_weights(
    path: str | Path, command: str, required_networks: tuple[str, ...] = ()
) -> Weights:
    """Load the model at `path` as float32 arrays.

    Raise `ReadError`, naming the training `command`, unless it is a model with `required_networks`.
    """
    path = Path(path)
    format_error = ReadError(f"{path} is not a model that {command} wrote")
    try:
        weights = _read_archive(path.resolve(), path.stat().st_mtime_ns)
    except OSError as error:
        raise ReadError(f"the model {path} cannot be read: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise format_error from error
    if not weights.keys() >= set(required_networks):
        raise format_error
    return weights


def build_numpy_network[NetworkType: Network](
    network_type: type[NetworkType], name: str, parameters: Parameters
) -> NetworkType:
    """Return the network `name` of `network_type`, running on NumPy with `parameters`."""

    def get_weight(key: str, shape: tuple[int, ...]) -> np.ndarray:
        if key not in parameters or parameters[key].shape != shape:
            raise ReadError(f"the model is incomplete: it lacks {name}/{key} with shape {shape}")
        return parameters[key]

    return network_type(name, get_weight, Operations())


@lru_cache(maxsize=4)
def _read_archive(path: Path, _mtime_ns: int) -> Weights:
    """Read the weights at `path`. `_mtime_ns` invalidates the cache when the file changes."""
    with np.load(path, allow_pickle=False) as archive:
        if (version := archive["version"].item()) != MODEL_VERSION:
            advice = (
                "is from a newer phytomer; upgrade to use it"
                if version > MODEL_VERSION
                else "is from an older phytomer; train it again"
            )
            raise ReadError(
                f"the model {path} {advice} (format version {version}, expected {MODEL_VERSION})"
            )
        weights: Weights = defaultdict(dict)
        for key in sorted(archive.keys() - {"version"}):
            network, name = key.split("/")
            weights[network][name] = archive[key].astype(np.float32)
    return dict(weights)
