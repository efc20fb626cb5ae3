"""A run's tables and report, from its record, the result cache and the user's decisions."""

import json
from collections.abc import Callable, Iterator

from phytomer.batch.job import JobResult
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.result_cache import load_result
from phytomer.batch.review.decisions import Decisions
from phytomer.batch.review.track_edits import track_with_edits
from phytomer.batch.run_record import RunRecord
from phytomer.batch.series import describe_series
from phytomer.batch.subjects import resolve_design
from phytomer.batch.summary import build_experiment_tables
from phytomer.batch.tables import write_tables
from phytomer.io.atomic import write_text
from phytomer.report.page import build_report_data, write_report
from phytomer.traits.schema import merge_schemas
from phytomer.traits.table import Row


def rewrite_outputs(directory: OutputDirectory) -> None:
    """Write the outputs of the last run again, with each plant's current result."""
    record = RunRecord.load(directory)
    for index, row in enumerate(record.plants):
        if (job := record.jobs.get(row["plant"])) and (result := load_result(job)):
            record.plants[index] = result.plants[0]
    write_outputs(record)


def write_outputs(record: RunRecord) -> list[Row]:
    """Write the report and the tables, with the user's columns. Returns the final rows."""
    directory, jobs, values = record.directory, record.jobs, record.metadata.values
    schema = merge_schemas(record.task.select_schemas(list(record.schemas)))
    variables = record.metadata.build_variables(schema)
    plants, user_cells = [_add_run_columns(record, row) for row in record.plants], {}
    for row in plants:
        cells = values.get(row.get("plot", ""), {}) | values.get(row["plant"], {})
        user_cells[row["plant"]] = {variables[key].column: cell for key, cell in cells.items()}
    user_variables = tuple(variables.values())
    schema = schema._replace(
        plants=schema.plants + user_variables,
        organs=schema.organs + user_variables,
        branches=schema.branches and schema.branches + user_variables,
    )
    empty_row = dict.fromkeys(variable.column for variable in schema.plants)
    plants = [empty_row | row | user_cells[row["plant"]] for row in plants]
    design = resolve_design(plants, {v.column: v.trait for v in user_variables})
    series = track_with_edits(plants, jobs, design, directory)
    accepted_names = _mark_accepted(record, plants)

    def iterate_rows(get_rows: Callable[[JobResult], list[Row]]) -> Iterator[Row]:
        for name, job in jobs.items():
            if result := load_result(job):
                subject = {"subject": design.subjects.get(name)}
                yield from (row | subject | user_cells[name] for row in get_rows(result))

    units = sorted({"cm" if row["unit"] == "cm" else "the input's units" for row in plants})
    data = build_report_data(
        schema,
        [row | {"isAccepted": row["plant"] in accepted_names} for row in plants],
        [variable.column for variable in user_variables],
        record.plot_maps,
        record.subtitle or f"{record.task.title} · lengths in {' or '.join(units)}",
        describe_series(design, series),
    )
    write_report(directory.path, data)
    write_text(directory.get_state_path("report"), json.dumps(data))
    row_keys = [
        f"{row['plant']} {jobs[row.get('plot') or row['plant']].scan_digest}"
        for row in plants
        if row["status"] != "failed"
    ]
    organs = iterate_rows(lambda result: series.apply_to_organs(result.organs))
    branches = iterate_rows(lambda result: result.branches)
    tables = build_experiment_tables(schema, plants, user_variables, design, series)
    write_tables(directory, schema, plants, organs, row_keys, branches, tables)
    return plants


def _add_run_columns(record: RunRecord, row: Row) -> Row:
    """Return a job's `row` with its extra columns, and the warning about its plot."""
    row = row | record.extra_columns[row["plant"]]
    if (warning := record.plot_warnings.get(row["plant"])) and row["status"] in ("ok", "check"):
        row |= {"status": "check", "message": f"{warning}; {row['message']}".strip("; ")}
    return row


def _mark_accepted(record: RunRecord, plants: list[Row]) -> set[str]:
    """Give accepted `plants` that status in place, unless corrected. Returns their names."""
    names = (row["plant"] for row in plants if row["status"] != "failed")
    jobs = {name: job for name in names if (job := record.find_job(name))}
    accepted_names = Decisions(record.directory).list_accepted(jobs)
    for row in plants:
        if row["plant"] in accepted_names and row["status"] != "corrected":
            row["status"] = "accepted"
    return accepted_names
