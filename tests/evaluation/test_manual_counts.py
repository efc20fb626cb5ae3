import pytest

import phytomer


def evaluate_count(directory, cell, header="silique_count"):
    (directory / "plants.csv").write_text("plant,silique_count\nP1,100\n")
    (path := directory / "manual.csv").write_text(f"plant;{header}\nP1;{cell}\n")
    return phytomer.evaluate(directory, path)


@pytest.mark.parametrize("header", ["silique_count", "pods"])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("1.20E+02", 120),
        ("1,20E+02", 120),
        ("1.2e2", 120),
        ("1.20E+002", 120),
        ("1.200E+03", 1200),
        ("1.15E+02", 115),
        ("0.00E+00", 0),
        ("1,200", 1200),
        ("120.0", 120),
    ],
)
def test_integers_are_parsed_in_spreadsheet_number_formats(tmp_path, header, cell, expected):
    assert evaluate_count(tmp_path, cell, header).scores["P1"].true_count == expected


@pytest.mark.parametrize("cell", ["1.205E+02", "5E-01", "-1.20E+02", "1E+999", "1.2E", "12.5"])
def test_fractional_negative_and_malformed_counts_raise_read_error(tmp_path, cell):
    with pytest.raises(phytomer.ReadError, match=r"the count of P1 is .*, not a whole number"):
        evaluate_count(tmp_path, cell)
