"""Metric scale and origin of the output, from a known length or from the marker."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from phytomer.cloud import find_finite_points
from phytomer.errors import CloudError
from phytomer.geometry.transforms import Frame, compute_norms
from phytomer.reconstruction.masking.color_masks import is_green
from phytomer.reconstruction.scene import marker_board
from phytomer.reconstruction.scene.pot import find_pot
from phytomer.reconstruction.sfm.normalization import NormalizedScene
from phytomer.settings.reconstruction import MARKER_SQUARE_CM, ReconstructSettings

# A supplied length and the marker may disagree by this fraction without a warning.
MAX_DIFFERENCE = 0.1
# The distances between the marker's squares may disagree by this fraction without a warning.
MAX_DISAGREEMENT = 0.015


class MetricFrame(NamedTuple):
    """The output `frame`, in cm if its scale has a `source`, and otherwise in scene units."""

    frame: Frame
    source: str | None
    warnings: list[str]


def estimate_metric_frame(
    points: np.ndarray,
    colors: np.ndarray,
    is_support: np.ndarray,
    base: np.ndarray,
    scene: NormalizedScene,
    settings: ReconstructSettings,
) -> MetricFrame:
    """Put the origin at the `base` of `points` (N, 3); scale by `settings`, or else the marker."""
    marker_estimate, warnings = (
        _estimate_marker_scale(scene.marker_corners, settings.marker_size),
        [],
    )
    if settings.plant_height is not None:
        source, cm_per_unit = "plant height", settings.plant_height / (points[:, 2].max() - base[2])
    elif settings.pot_diameter is not None:
        if (pot := find_pot(points, is_green(colors) & ~is_support)) is None:
            raise CloudError(
                "the pot's rim was not found; give plant_height, or film the whole rim of "
                "a pot that differs in colour from what is behind it"
            )
        source, cm_per_unit = "pot diameter", settings.pot_diameter / pot.width
    elif marker_estimate is not None:
        source, cm_per_unit = "marker", marker_estimate[0]
        if not marker_estimate[1]:
            warnings.append("the scale is uncertain: lay one marker flat, with all squares in view")
    else:
        source, cm_per_unit = None, 1.0
        if np.isfinite(scene.marker_corners).any():
            warnings.append("too little of the marker was seen for a scale: keep it in view")
    if marker_estimate is not None and abs(cm_per_unit / marker_estimate[0] - 1) > MAX_DIFFERENCE:
        warnings.append(
            f"the {source} gives {cm_per_unit / marker_estimate[0]:.2f} times the marker's scale"
        )
    return MetricFrame(Frame(base, np.eye(3), 1 / cm_per_unit), source, warnings)


def _estimate_marker_scale(corners: np.ndarray, square_cm: float) -> tuple[float, bool] | None:
    """Return the cm per unit of `corners` (24, 3), and whether the squares agree on it.

    Uses the squares' centres, which blur and ink spread do not move. None with fewer than two.
    """
    centers = corners.reshape(-1, 4, 3).mean(axis=1)
    pairs = np.array(list(combinations(np.flatnonzero(find_finite_points(centers)), 2)))
    if not len(pairs):
        return None
    measured, expected = (
        compute_norms(positions[pairs[:, 0]] - positions[pairs[:, 1]])
        for positions in (centers, marker_board.SQUARE_CENTERS)
    )
    scale = (expected @ expected) / (expected @ measured)
    is_consistent = (
        len(pairs) > 1 and np.abs(scale * measured / expected - 1).max() < MAX_DISAGREEMENT
    )
    return float(scale * square_cm / MARKER_SQUARE_CM), bool(is_consistent)
