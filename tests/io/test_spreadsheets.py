"""Metadata and count spreadsheets, as people save them."""

import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phytomer
from phytomer.io.spreadsheets import is_spreadsheet, read_spreadsheet

CLEAN = "plant,genotype,n\nP1,Müller 玉米,12\nP2,B73,7\n"
EXPECTED = {"P1": {"genotype": "Müller 玉米", "n": "12"}, "P2": {"genotype": "B73", "n": "7"}}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        ("Trial 7, spring,,\n,,\n" + CLEAN + ",,\n\n").encode(),
        ("Plant\n" + CLEAN.replace("plant", " Plant ").replace("\n", ",,\n")).encode(),
        '"genotype","PLANT","n"\n"Müller 玉米", "P1","12"\n\nB73 ,P2,7\nB73,P2,7'.encode(),
    ],
)
def test_a_spreadsheet_reads_the_same_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "sheet.CSV").write_bytes(data)
    assert is_spreadsheet(path) and read_spreadsheet(path) == EXPECTED


def test_a_workbook_keeps_whole_numbers_dates_and_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Trial 7"], [], ["Plant", "date", "dose"], [7, datetime.date(2026, 5, 1), 0.5]):
        workbook.active.append(row)
    workbook.active.append([8, datetime.date(2026, 5, 2)])
    workbook.active.merge_cells("C4:C5")
    workbook.save(path := tmp_path / "sheet.xlsx")
    assert read_spreadsheet(path) == {
        "7": {"date": "2026-05-01", "dose": "0.5"},
        "8": {"date": "2026-05-02", "dose": "0.5"},
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"name,n\nP1,3\n", "no column named plant"),
        (b"plant,n\nP1,3\nP1,4\n", "P1 has two different rows"),
        (b"plant,n,N\nP1,3,4\n", "2 columns named n"),
        (b"plant,n\nP1,3,5\n", "row 2 has more cells"),
        ("plant,genotype\nP1,Müller\n".encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_an_ambiguous_spreadsheet_is_refused_with_the_cause(tmp_path, data, cause):
    (path := tmp_path / "sheet.csv").write_bytes(data)
    with pytest.raises(phytomer.ReadError, match=cause):
        read_spreadsheet(path)


@given(st.binary(max_size=60), st.sampled_from([".csv", ".xlsx"]))
def test_any_bytes_give_a_spreadsheet_or_a_read_error(tmp_path_factory, data, suffix):
    (path := tmp_path_factory.mktemp("fuzz") / f"s{suffix}").write_bytes(b"plant,n\n" + data)
    try:
        assert all(set(row) == {"n"} for row in read_spreadsheet(path).values())
    except phytomer.ReadError as error:
        cause = str(error).removeprefix(f"{path}: ")
        assert cause not in ("", str(error)) and len(cause.splitlines()) == 1


def test_a_cloud_with_a_plant_column_or_title_is_not_a_spreadsheet(tmp_path):
    for text in ("x,y,z,plant\n1,2,3,4\n", "plant 7\n1 2 3\n", "Plant\n1,2,3\n4,5,6\n"):
        (path := tmp_path / "cloud.csv").write_text(text)
        assert not is_spreadsheet(path)


def test_manual_counts_score_a_table_of_results(tmp_path):
    (tmp_path / "plants.csv").write_text("plant,silique_count\nA,99\nB,1275\nC,\n")
    (spreadsheet := tmp_path / "hand.csv").write_text(
        "Plant;who;Pods\na;me;100\nB;me;1.250\nD;me;5\n"
    )
    result = phytomer.evaluate(tmp_path, spreadsheet)
    assert result.mape == pytest.approx(0.015) and result.r2 > 0.99
    assert list(result.failures) == ["D"] and result.f1 is None
