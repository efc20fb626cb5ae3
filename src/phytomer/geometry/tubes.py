"""Tracing of a straight tube that runs roughly along one coordinate axis."""

from typing import NamedTuple

import numpy as np

# A tube's 90th percentile of distance from the axis is within this factor of the median, plus the
# point spacing.
MAX_RADIUS_RATIO = 1.3


class StraightTube(NamedTuple):
    """The axis `line` (2, 2), slope then intercept; the outer `radius`; and point `distances`."""

    line: np.ndarray
    radius: float
    distances: np.ndarray


def trace_straight_tube(
    offsets: np.ndarray, positions: np.ndarray, is_seed: np.ndarray, spacing: float
) -> StraightTube | None:
    """Fit a tube to the `is_seed` points (N,) and extend it toward larger `positions` (N,).

    `offsets` (N, 2) are the other two coordinates, and `spacing` is the point spacing. Returns None
    if the seed is not a tube.
    """
    design = np.column_stack([positions, np.ones(len(positions))])

    def fit_line(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        line = np.linalg.lstsq(design.compress(mask, axis=0), offsets.compress(mask, axis=0))[0]
        squares = np.square(offsets - design @ line)
        return line, np.sqrt(squares[:, 0] + squares[:, 1])

    line, distances = fit_line(is_seed)
    median_distance, outer_distance = np.quantile(distances[is_seed], [0.5, 0.9])
    if outer_distance > MAX_RADIUS_RATIO * median_distance + spacing:
        return None
    radius, start, step = (
        outer_distance + spacing,
        positions[is_seed].min(),
        np.ptp(positions[is_seed]),
    )
    while start + step < positions.max() and step > 0:
        step *= 1.5
        line, distances = fit_line(
            (distances < radius) & (positions >= start) & (positions < start + step)
        )
    return StraightTube(line, float(radius), distances)
