import pytest

from phytomer.batch.subjects import resolve_design


def resolve_rows(columns, rows, failed=()):
    """Return the design of `rows`, which hold a scan's name and then its cells in `columns`."""
    plants = [
        dict(zip(["plant", *columns], row, strict=True))
        | {"status": "failed" if row[0] in failed else "ok"}
        for row in rows
    ]
    return resolve_design(plants, {column: column for column in columns})


@pytest.mark.parametrize("id_column", ["id", "plant_id", "Plant ID", "pot"])
def test_an_id_that_recurs_on_a_date_is_told_apart_by_the_treatment(id_column):
    rows = [
        (f"{treatment}{number}{day}", f"{treatment}{day}{number}", treatment, f"p{number}", day)
        for treatment in ("wet", "dry")
        for number in (1, 2)
        for day in ("02", "04", "10")
    ]
    design = resolve_rows(["barcode_of_scan", "treatment", id_column, "day"], rows)
    assert set(design.subjects.values()) == {"wet/p1", "wet/p2", "dry/p1", "dry/p2"}
    assert (design.factors, design.days["dry210"], design.conflicts) == (["treatment"], 10, {})


def test_without_an_id_the_rest_of_the_name_is_the_subject():
    rows = [(f"plant{n}_D{day}", day) for n in ("02", "04") for day in ("02", "04")]
    assert set(resolve_rows(["day"], rows).subjects.values()) == {"plant02", "plant04"}


def test_a_repeated_scan_is_named_and_shatters_no_series(caplog):
    rows = [(f"{n}{day}", n, day, "xy"[day == "2"]) for n in "AB" for day in "123"]
    rows.append(("A2-again", "A", "2", "x"))
    design = resolve_rows(["id", "day", "operator"], rows)
    assert set(design.conflicts) == {"A2", "A2-again"} and "A2, A2-again" in caplog.text
    assert set(design.subjects.values()) == {"A", "B"} and design.factors == []
    assert not resolve_rows(["id", "day", "operator"], rows, failed=["A2"]).conflicts


def test_weeks_become_days_and_times_of_day_are_pooled():
    assert resolve_rows(["id", "week"], [("a", "A", "W2")]).days == {"a": 14}
    rows = [("a", "A", "2026-05-08 06:00"), ("b", "B", "2026-05-08 18:00")]
    design = resolve_rows(["id", "date"], rows)
    assert (design.days, design.pooled_days) == ({"a": 0.25, "b": 0.75}, {"a": 0, "b": 0})


def test_ambiguous_dates_give_no_days(caplog):
    design = resolve_rows(["id", "date"], [("a", "A", "05/08/2026"), ("b", "A", "06/08/2026")])
    assert design.days == {} and "day and month is ambiguous" in caplog.text
