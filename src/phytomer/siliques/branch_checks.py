"""Quality warnings about the traced branches of a plant in pod."""

from typing import Any, NamedTuple

import numpy as np

from phytomer.geometry.curves import compute_arc_lengths, evaluate_curve
from phytomer.geometry.neighbors import KDTree

# Two axes touch within the sum of their diameters. A crossing at right angles touches over at most
# twice that sum; axes that touch over more than this many sums run along each other.
MAX_CONTACT_LENGTH = 2.7
# A branch of a higher order is more often a piece of another one that a gap has cut off.
MAX_ORDER = 2
# An axis without siliques is reported above this fraction of the longest axis's length.
MAX_BARE_LENGTH = 0.18
SAMPLES_PER_DIAMETER, MAX_SAMPLE_COUNT = 2, 2000


class SampledAxis(NamedTuple):
    """An axis as `points` (V, 3) that are `spacing` apart, in the input's coordinates."""

    points: np.ndarray
    spacing: float
    diameter: float


def check_branches(rows: list[dict[str, Any]], curves: dict[int, np.ndarray]) -> tuple[str, ...]:
    """Return a warning that names the branches whose number or parent may be wrong.

    `rows` are those of `branches.csv`, and `curves` their centrelines (V, 3) by branch number.
    """
    parents = {row["branch"]: row["parent"] for row in rows}
    axes = {
        row["branch"]: _sample_axis(row, curves[row["branch"]]) for row in rows if row["diameter"]
    }
    numbers = {row["branch"] for row in rows if row["order"] > MAX_ORDER}
    for number, axis in axes.items():
        tree = KDTree(axis.points)
        numbers.update(
            *(
                (number, other)
                for other in axes
                if other > number
                and parents[other] != number
                and _is_running_along(axes[other], axis, tree)
            )
        )
    if not numbers:
        return ()
    names = ", ".join(map(str, sorted(numbers)))
    return (f"the branching may be wrong where axes touch or have gaps; see branches {names}",)


def check_bare_axes(rows: list[dict[str, Any]]) -> tuple[str, ...]:
    """Return a warning that names the long axes in `rows` that bear no silique."""
    limit = MAX_BARE_LENGTH * max((row["length"] for row in rows), default=0)
    numbers = [row["branch"] for row in rows if row["length"] > limit and not row["silique_count"]]
    if not numbers:
        return ()
    names = ", ".join(map(str, numbers))
    return (f"an axis without siliques may be a stake or a label's stick; see branches {names}",)


def _sample_axis(row: dict[str, Any], curve: np.ndarray) -> SampledAxis:
    """Sample the evenly spaced `curve` (V, 3) finely enough for the diameter in its `row`."""
    length, relative_diameter = compute_arc_lengths(curve)[-1], row["diameter"] / row["length"]
    count = min(int(SAMPLES_PER_DIAMETER / relative_diameter) + 2, MAX_SAMPLE_COUNT)
    points = evaluate_curve(curve, np.linspace(0, 1, count))
    return SampledAxis(points, length / (count - 1), relative_diameter * length)


def _is_running_along(axis: SampledAxis, other: SampledAxis, other_tree: KDTree) -> bool:
    """Return whether `axis` touches `other`, whose points are in `other_tree`, over a length."""
    distance = axis.diameter + other.diameter
    contact_count = np.count_nonzero(other_tree.query_within(axis.points, distance) >= 0)
    return bool(contact_count * axis.spacing > MAX_CONTACT_LENGTH * distance)
