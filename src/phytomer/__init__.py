"""3D plant phenotyping: from a scan to organs and their traits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phytomer.errors import CloudError, PhytomerError, ReadError, SettingError, WriteError

if TYPE_CHECKING:
    from phytomer.api.count import count_siliques
    from phytomer.api.measure import measure
    from phytomer.api.plant import Plant
    from phytomer.api.plot import Plot, split_plot
    from phytomer.api.reconstruct import reconstruct
    from phytomer.api.segment import segment
    from phytomer.api.track import Series, track_organs
    from phytomer.cloud import Cloud, Organ
    from phytomer.evaluation.compare import evaluate
    from phytomer.io import read, write
    from phytomer.simulate.scans import simulate_maize, simulate_rapeseed

__version__ = "0.4.0"
__all__ = [
    "Cloud",
    "CloudError",
    "Organ",
    "PhytomerError",
    "Plant",
    "Plot",
    "ReadError",
    "Series",
    "SettingError",
    "WriteError",
    "count_siliques",
    "evaluate",
    "measure",
    "read",
    "reconstruct",
    "segment",
    "simulate_maize",
    "simulate_rapeseed",
    "split_plot",
    "track_organs",
    "write",
]

# Imported on first use, so that the command line starts without NumPy or Numba.
_LAZY_EXPORTS = {
    "api.count": ("count_siliques",),
    "api.reconstruct": ("reconstruct",),
    "api.measure": ("measure",),
    "api.plant": ("Plant",),
    "api.plot": ("Plot", "split_plot"),
    "api.segment": ("segment",),
    "api.track": ("Series", "track_organs"),
    "cloud": ("Cloud", "Organ"),
    "evaluation.compare": ("evaluate",),
    "io": ("read", "write"),
    "simulate.scans": ("simulate_maize", "simulate_rapeseed"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(import_module(f"phytomer.{module}"), name)
    raise AttributeError(f"module 'phytomer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
