"""The traits of an architecture: rows for its branches, and columns for siliques and the plant."""

import numpy as np

from phytomer.geometry.transforms import Frame, compute_cross_product, normalize_vectors
from phytomer.traits.branching.architecture import Architecture
from phytomer.traits.table import Missing, Row

NO_BRANCH = Missing("its branch could not be followed")
LOWEST_SILIQUE = Missing("it is the lowest silique of its branch")
NO_RACEME = Missing("the axis has fewer than two siliques")
UNBRANCHED = Missing("the plant has no branch")


def build_branch_rows(
    architecture: Architecture, diameters: list[float], upright_frame: Frame
) -> list[Row]:
    """Return a row for each axis. `upright_frame` has its origin at the plant's base and z up."""
    rows: list[Row] = []
    attachments = architecture.attachments
    for index, (axis, diameter) in enumerate(zip(architecture.axes, diameters, strict=True)):
        positions = attachments.arc_lengths[attachments.axis_index == index]
        raceme_length = float(np.ptp(positions)) if len(positions) else 0
        row = {
            "branch": index + 1,
            "order": 0,
            "length": axis.length,
            "diameter": diameter,
            "raceme_length": raceme_length or NO_RACEME,
            "silique_count": len(positions),
            "silique_density": len(positions) / raceme_length if raceme_length else NO_RACEME,
        }
        if axis.parent >= 0:
            row |= {
                "parent": axis.parent + 1,
                "order": rows[axis.parent]["order"] + 1,
                "angle": axis.angle,
                "insertion_height": (axis.curve[0] - upright_frame.origin) @ upright_frame.axes[2],
            }
        rows.append(row)
    return rows


def summarize_branches(rows: list[Row]) -> Row:
    """Aggregate the branches' `rows` into plant traits."""
    heights = [row["insertion_height"] for row in rows if row["order"] == 1]
    return {
        "branch_count": len(heights),
        "main_raceme_length": rows[0]["raceme_length"],
        "first_branch_height": min(heights, default=UNBRANCHED),
    }


def compute_phyllotaxis(architecture: Architecture) -> list[Row]:
    """Return each silique's branch, and its internode and divergence angle from the one below.

    The angles run in the direction of each axis's own spiral, so that they are near 137.5 degrees
    on spirals of both hands.
    """
    axis_index, arc_lengths, origins, tangents = architecture.attachments
    columns = ("branch", "internode_length", "divergence_angle")
    rows: list[Row] = [dict.fromkeys(columns, NO_BRANCH) for _ in axis_index]
    offsets = np.array([silique.axis[0] for silique in architecture.siliques]).reshape(-1, 3)
    laterals = compute_cross_product(tangents, offsets - origins)
    for index in np.unique(axis_index[axis_index >= 0]).tolist():
        members = np.flatnonzero(axis_index == index)
        members = members[np.argsort(arc_lengths[members], kind="stable")]
        lower, upper = members[:-1], members[1:]
        directions = normalize_vectors(tangents[lower] + tangents[upper])
        first, second = (compute_cross_product(directions, laterals[i]) for i in (lower, upper))
        sines = (compute_cross_product(first, second) * directions).sum(axis=1)
        angles = np.arctan2(sines, (first * second).sum(axis=1))
        angles = np.degrees(angles if np.sin(angles).sum() >= 0 else -angles) % 360
        rows[members[0]] = dict.fromkeys(columns, LOWEST_SILIQUE) | {"branch": index + 1}
        for member, *values in zip(upper, np.diff(arc_lengths[members]), angles, strict=True):
            rows[member] = dict(zip(columns, (index + 1, *values), strict=True))
    return rows
