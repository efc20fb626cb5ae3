"""The tables of an experiment: `growth.csv`, `subjects.csv` and `summary.csv`."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from phytomer.batch.series import TrackedSeries
from phytomer.batch.subjects import Design
from phytomer.batch.tables import TableContent
from phytomer.traits.schema import (
    GROWTH_VARIABLES,
    ORGAN_VARIABLES,
    SUBJECT_VARIABLES,
    SUMMARY_VARIABLES,
    TableSchema,
    Variable,
    get_scale_name,
)
from phytomer.traits.table import Row, build_row

SUBJECT_TRAITS = ("phyllochron", "height_growth_rate", "relative_growth_rate")
LEAF_TRAITS = ("appearance_day", "elongation_rate", "tip_elongation_rate", "final_length")


class Observation(NamedTuple):
    """One subject's `value` of `trait`. `plant` is a row of that subject, for its user columns."""

    plant: Row
    is_dated: bool
    trait: str
    unit: str
    value: float | None


def build_experiment_tables(
    schema: TableSchema,
    plants: list[Row],
    user_variables: tuple[Variable, ...],
    design: Design,
    series: TrackedSeries,
) -> dict[str, TableContent]:
    """Return, by file name, the tables that `design` allows for the rows `plants` of `schema`."""
    rows_by_subject: dict[str, list[Row]] = defaultdict(list)
    for row in plants:
        rows_by_subject[row["subject"]] += [row] * (row["plant"] in series.scans)
    constant_variables = [
        variable
        for variable in user_variables
        if variable.column != design.time_column
        and all(
            len({row[variable.column] for row in rows}) < 2 for rows in rows_by_subject.values()
        )
    ]
    tables = {}
    for name, variables, rows in (
        ("growth.csv", GROWTH_VARIABLES, series.leaves),
        ("subjects.csv", SUBJECT_VARIABLES, series.subjects),
    ):
        if rows:
            sourced_rows = [(row, rows_by_subject[row["subject"]][0]) for row in rows]
            tables[name] = _join_user_columns(variables, sourced_rows, constant_variables)
    if design.time_column or design.factors:
        observations = _iterate_observations(schema, plants, design, series)
        columns = {*design.factors, design.time_column} - {"day"}
        tables["summary.csv"] = _join_user_columns(
            SUMMARY_VARIABLES,
            list(_summarize_observations(observations, design)),
            [variable for variable in user_variables if variable.column in columns],
        )
    return tables


def _join_user_columns(
    variables: tuple[Variable, ...], rows: list[tuple[Row, Row]], user_variables: list[Variable]
) -> TableContent:
    """Return a table of `variables`, in which each row also has `user_variables` of its source.

    `rows` are pairs of a row and its source. A user column whose name is taken gets a prefix.
    """
    reserved = {variable.column for variable in variables}
    renamed = {
        v.column: v._replace(column=f"sheet_{v.column}") if v.column.lower() in reserved else v
        for v in user_variables
    }
    return TableContent(
        (*variables, *renamed.values()),
        [row | {v.column: source[key] for key, v in renamed.items()} for row, source in rows],
    )


def _iterate_observations(
    schema: TableSchema, plants: list[Row], design: Design, series: TrackedSeries
) -> Iterator[Observation]:
    """Yield each scan's traits and leaf lengths, then each subject's growth traits."""
    variables = {
        variable.column: variable
        for variable in (*ORGAN_VARIABLES, *GROWTH_VARIABLES, *SUBJECT_VARIABLES, *schema.plants)
    }
    subject_plants = {}
    for row in plants:
        is_undated = design.time_column and not row[design.time_column]
        if row["status"] == "failed" or row["plant"] in design.conflicts or is_undated:
            continue
        subject_plants[row["subject"]] = row
        for column in schema.report_plant_columns:
            unit = get_scale_name(variables[column], row["unit"])
            yield Observation(row, True, column, unit, row[column])
        unit = get_scale_name(variables["length"], row["unit"])
        for track_id, length in series.leaf_lengths.get(row["plant"], {}).items():
            yield Observation(row, True, f"leaf_{track_id}_length", unit, length)
    for rows, columns in ((series.subjects, SUBJECT_TRAITS), (series.leaves, LEAF_TRAITS)):
        for row in rows:
            prefix = f"leaf_{row['track_id']}_" if "track_id" in row else ""
            for column in columns:
                unit = get_scale_name(variables[column], row["unit"])
                plant = subject_plants[row["subject"]]
                yield Observation(plant, False, prefix + column, unit, row[column])


def _summarize_observations(
    observations: Iterator[Observation], design: Design
) -> Iterator[tuple[Row, Row]]:
    """Yield each row of `summary.csv`, with the user's cells for its group and date."""
    samples = defaultdict(list)
    cells: dict[tuple[Any, ...], tuple[float | None, Row]] = {}
    for plant, is_dated, trait, unit, value in observations:
        if value is None:
            continue
        label = (plant[design.time_column] if is_dated and design.time_column else None) or ""
        day = design.pooled_days.get(plant["plant"]) if is_dated else None
        group = tuple(plant[column] or "" for column in design.factors)
        key = (group, not is_dated, day or 0, label if day is None else "")
        samples[key, trait, unit].append(value)
        cells.setdefault(key, (day, plant | {design.time_column or "": label}))
    for (key, trait, unit), values in sorted(samples.items(), key=lambda item: item[0][0]):
        day, plant = cells[key]
        error = np.std(values, ddof=1) / sqrt(len(values)) if len(values) > 1 else None
        row = {"group": "/".join(key[0]) if design.factors else "all", "day": day, "trait": trait}
        row |= {"unit": unit, "subject_count": len(values), "mean": np.mean(values)}
        yield build_row(SUMMARY_VARIABLES, row | {"standard_error": error}), plant
