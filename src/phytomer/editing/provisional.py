"""The traits of a plant in pod directly after an edit, from fitting only the siliques it touched.

Measuring the whole plant takes seconds, most of them for siliques and branches that are unchanged.
"""

import numpy as np

from phytomer.cloud import FIRST_ORGAN, STEM, Organ
from phytomer.editing.operations import Labels
from phytomer.geometry.transforms import Frame, compute_norms
from phytomer.traits.canopy import compute_silique_traits, summarize_siliques
from phytomer.traits.schema import SILIQUE_VARIABLES
from phytomer.traits.shoot import MIN_ORGAN_POINTS, build_organ_rows
from phytomer.traits.silique import fit_silique
from phytomer.traits.table import Missing, Row, build_row_in_units

UPRIGHT_FRAME = Frame(np.zeros(3), np.eye(3))


def update_organ_rows(
    rows: list[Row],
    points: np.ndarray,
    before: Labels,
    after: Labels,
    frame: Frame,
    units: str | None,
) -> list[Row]:
    """Return the organ `rows` of the labels `before`, updated for the labels `after`.

    `points` (N, 3) are in `units`, and `frame` is the plant's upright frame. A changed silique
    lacks the traits that depend on its branch.
    """
    changed_numbers, unchanged_rows = after.find_changed_instances(before), {}
    for row in rows:
        if row["instance"] == STEM or row["instance"] not in changed_numbers:
            unchanged_rows[row["instance"]] = row

    def measure_organ(number: int, values: Row) -> Row:
        if number >= FIRST_ORGAN and values["organ"] == Organ.SILIQUE.name.lower():
            local_points = frame.to_local(np.unique(points[after.instance == number], axis=0))
            if len(local_points) >= MIN_ORGAN_POINTS:
                silique = fit_silique(local_points)
                if np.diff(compute_norms(silique.axis[[0, -1]]))[0] < 0:  # It points from the base.
                    silique = silique.reverse()
                values |= compute_silique_traits(silique, np.zeros(3), UPRIGHT_FRAME, frame)
        values |= {"instance": number}
        return build_row_in_units(SILIQUE_VARIABLES, values, units, frame.scale) | {"note": ""}

    return [
        unchanged_rows.get(number) or measure_organ(number, values)
        for number, values in build_organ_rows(*after).items()
    ]


def summarize_organ_rows(rows: list[Row]) -> Row:
    """Return the plant's columns that follow from its organ `rows` alone, in their units."""
    siliques = [row for row in rows if row["organ"] == Organ.SILIQUE.name.lower()]
    summary = summarize_siliques(
        [
            {column: Missing() if value is None else value for column, value in row.items()}
            for row in siliques
            if row["length"] is not None
        ]
    )
    values = {key: None if isinstance(value, Missing) else value for key, value in summary.items()}
    return values | {"silique_count": len(siliques)}
