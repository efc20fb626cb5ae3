"""A compact description of one scan's leaves, from which a series is tracked without its clouds."""

from typing import Any, NamedTuple

import numpy as np

# Indices into the keypoints of a leaf, and into its sizes.
COLLAR, CENTROID, TIP = range(3)
LENGTH, WIDTH, ROOT_AREA, MAJOR_DEVIATION, MINOR_DEVIATION = range(5)


class ScanDescriptor(NamedTuple):
    """The L leaves of a scan, by rank, in its upright frame with the stem base at the origin."""

    instances: np.ndarray
    """(L,) instance numbers."""
    keypoints: np.ndarray
    """(L, 3, 3) collar, centroid and tip."""
    normals: np.ndarray
    """(L, 3) unit vectors of arbitrary sign."""
    sizes: np.ndarray
    """(L, 5) length, width, square root of the area, and two principal standard deviations."""
    signatures: np.ndarray
    """(L, K) fine shape, in units of its typical daily change; log sizes, attitude and moments."""
    stem: np.ndarray
    """(3, 3) base, centroid and top."""

    def serialize(self) -> dict[str, Any]:
        """Return the fields as nested lists, for JSON."""
        return {name: values.tolist() for name, values in self._asdict().items()}

    @classmethod
    def deserialize(cls, fields: dict[str, Any]) -> ScanDescriptor:
        """Return the descriptor that `serialize` converted to `fields`."""
        return cls(**{name: np.array(values) for name, values in fields.items()})
