import numpy as np
import pytest

import phytomer

POINTS = [[1.5, -2.25, 3.0], [4.0, 5.5, 6.125]]
REGULAR_TEXT = "1.5 -2.25 3\n4 5.5 6.125\n"


def read_text(tmp_path, text, name="a.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return phytomer.read(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        REGULAR_TEXT,
        REGULAR_TEXT.strip(),
        REGULAR_TEXT.replace(" ", "\t"),
        REGULAR_TEXT.replace(" ", ","),
        REGULAR_TEXT.replace(" ", ", "),
        REGULAR_TEXT.replace(" ", ";").replace(".", ","),
        REGULAR_TEXT.replace(" ", "\t").replace(".", ","),
        REGULAR_TEXT.replace(".", ","),
        REGULAR_TEXT.replace("\n", "\r\n"),
        REGULAR_TEXT.replace("\n", "\r"),
        ("x y z\n" + REGULAR_TEXT).replace("\n", "\r"),
        "Plot 7 2027\n" + REGULAR_TEXT,
        "\ufeff" + REGULAR_TEXT,
        "  1.5   -2.25  3  \n\n\n 4\t 5.5   6.125\n\n",
        "1.5,-2.25,3,\n,,,\n4,5.5,6.125,\n",
        "1.5\t-2.25\t3\t\n4\t5.5\t6.125\t\n",
        "//X Y Z\n2\n" + REGULAR_TEXT,
        "Maize scan, plot 7, 2027\n\nx y z\n" + REGULAR_TEXT,
        "# Points as x y z in mm\n" + REGULAR_TEXT,
        "2027 01 02\nx y z\n" + REGULAR_TEXT,
        "# made by a scanner\n1.5 -2.25 3\n# second half\n4 5.5 6.125\n",
        '"X (mm)","Y (mm)","Z (mm)"\n"1.5","-2.25","3"\n"4","5.5","6.125"\n',
        "Z;x;Y\n3;1,5;-2,25\n6,125;4;5,5\n",
        ",x,y,z\n0,1.5,-2.25,3\n1,4,5.5,6.125\n",
        "ID,x,y,z\nfirst,1.5,-2.25,3\nsecond,4,5.5,6.125\n",
        'ID,x,y,z\n"one, two",1.5,-2.25,3\nthree,4,5.5,6.125\n',
        'x,y,z\n"1,5","-2,25",3\n4,"5,5","6,125"\n',
        'Scan 1.2\nx;y;z\n"1,5";-2,25;3\n4;5,5;"6,125"\n',
        'Scan 1.2\nx;y;z\n"1,5";-2,25;3\n;;\n4;5,5;"6,125"\n',
        "1.5e0 -225E-2 +3\n4 5.5 6.125\n",
    ],
)
def test_dialect_variants_parse_to_the_same_points(tmp_path, text):
    cloud = read_text(tmp_path, text)
    assert cloud.points.tolist() == POINTS and cloud.dropped == 0


@pytest.mark.parametrize(
    "row", ["nan,1,2", "1,NaN,2", "1,2,inf", "1,,2", "NA,NA,NA", "#DIV/0!,1,2"]
)
@pytest.mark.parametrize("is_first", [True, False])
def test_rows_without_coordinates_are_dropped_and_counted(tmp_path, row, is_first):
    rows = REGULAR_TEXT.replace(" ", ",")
    cloud = read_text(tmp_path, f"{row}\n{rows}" if is_first else f"{rows}{row}\n")
    assert cloud.points.tolist() == POINTS and cloud.dropped == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("7 8x 9\n" + REGULAR_TEXT, "line 1 has '8x'"),
        ("x y z\n7 \u22128 9\n" + REGULAR_TEXT, "line 2 has '\u22128'"),
        ("1,2,\n3,4,\n", "no points with finite"),
        (REGULAR_TEXT + "7 8\n", "line 3 is truncated"),
        (REGULAR_TEXT + "\n7 8 9 10\n", "line 4 has 4 values"),
        (REGULAR_TEXT + "7 eight 9\n", "line 3 has 'eight'"),
        ("x,y,z\n1,5,2,5,3,5\n", "header names 3 columns"),
        ("5\n" + REGULAR_TEXT, "2 of its 5 points"),
        ("x,y,height\n1,2,3\n", "no z"),
        ("1,250\t2.5\t3\n", "thousands"),
        ('"1,250",2.5,3\n', "thousands"),
        ('"1,250","2","3"\n"4","5.5","6"\n', "thousands"),
        ("1;2;3\n1,250;2;3\n4;5.5;6\n", "thousands"),
        ("1 2\n3 4\n", "no row with x, y and z"),
        ("".join(f"{i} 0.5 {i % 3} 0.7\n" for i in range(20)), "is a row index"),
    ],
)
def test_malformed_or_ambiguous_text_raises_with_the_cause(tmp_path, text, cause):
    with pytest.raises(phytomer.ReadError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "1 2 3 255 51 0\n"),
        ("a.txt", "1 2 3 1.0 0.2 0.0\n"),
        ("a.txt", "1 2 3 0 0.6 -0.8 255 51 0\n"),
        ("a.txt", "//X Y Z B G R\n1 2 3 0 51 255\n"),
        ("a.pts", "1\n1 2 3 17 255 51 0\n"),
    ],
)
def test_color_columns_are_detected(tmp_path, name, text):
    assert np.array_equal(read_text(tmp_path, text, name).colors, [[255, 51, 0]])


@pytest.mark.parametrize(
    "last_row", ["7\t8  9 ", "7,0 8 9", '"7" 8 9', "\n# the end\n7 8 9\n", "7 8 9\r\n\x1a"]
)
def test_irregular_last_row_does_not_truncate_a_long_file(tmp_path, last_row):
    cloud = read_text(
        tmp_path, '\ufeff\r\nScan "7\n\nx y z\r\n' + "1 2 3\r\n" * 40_000 + last_row, "[a].txt"
    )
    assert cloud.points.tolist() == [[1, 2, 3]] * 40_000 + [[7, 8, 9]]


@pytest.mark.parametrize(
    ("last_row", "cause"),
    [("7 8", "is truncated"), ("7 8 9 1", "has 4 values"), ("7 8 9x", "has '9x'")],
)
def test_malformed_row_in_a_long_file_reports_its_line_number(tmp_path, last_row, cause):
    with pytest.raises(phytomer.ReadError, match=f"line 40001 {cause}"):
        read_text(tmp_path, REGULAR_TEXT * 20_000 + last_row)


@pytest.mark.parametrize("block_bytes", range(1, 12))
def test_result_is_independent_of_block_size(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("phytomer.io.numeric_text.BLOCK_BYTES", block_bytes)
    assert read_text(tmp_path, REGULAR_TEXT.replace("5.5 ", "5.5  ")).points.tolist() == POINTS
    with pytest.raises(phytomer.ReadError, match="line 4 has 'oops'"):
        read_text(tmp_path, REGULAR_TEXT + "\n7 oops 9\n")


COLMAP_ROWS = "".join(f"{7 * i + 3} 0.5{i} -1.25 3.5 40 160 60 0.71 1 {i} 2 9\n" for i in range(30))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("points3D.txt", "# 3D point list with one line of data per point:\n" + COLMAP_ROWS),
        ("renamed.xyz", COLMAP_ROWS),
        ("crlf.txt", COLMAP_ROWS.replace("\n", "\r\n")),
        ("images.txt", "# Image list with two lines of data per image:\n1 1 0 0 0 0 0 0 1\n"),
    ],
)
def test_colmap_model_is_rejected_with_a_remedy(tmp_path, name, text):
    with pytest.raises(phytomer.ReadError, match=r"COLMAP sparse model.*as PLY"):
        read_text(tmp_path, text, name)


def test_plain_table_named_like_a_colmap_file_is_read(tmp_path):
    assert read_text(tmp_path, REGULAR_TEXT, "points3D.txt").points.tolist() == POINTS
