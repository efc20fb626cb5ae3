"""Every entry of an input directory is an input, or is named with the reason why it is not."""

import json
import shutil
import sys
import unicodedata

import av
import pytest

from phytomer.io.input_discovery import InputDiscovery
from phytomer.io.input_names import match_names
from tests.helpers import read_plant_rows, run_cli

PHOTOS = [f"IMG_{number:04}.JPG" for number in range(60)]


def create_files(directory, names, content="content"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def discover_names(directory):
    discovery = InputDiscovery(footage=True)
    return list(discovery.find_inputs([directory])), [path.name for path in discovery.skipped]


@pytest.mark.parametrize(
    ("other_names", "content"),
    [
        (["notes.txt"], "Watered at 9.\nPot 3, 4 and 5 moved."),
        (["notes.txt"], ""),
        (["calibration.csv"], "1200,0,640\n0,1200,360\n0,0,1\n"),
        (["clip.mp4"], "video"),
        (["photos.zip"], "archive"),
        ([name.replace("JPG", "mp4") for name in PHOTOS], "video"),
        ([name.replace("JPG", "MOV") for name in PHOTOS], "video"),
    ],
)
@pytest.mark.parametrize("searched", [".", "plant"])
def test_photos_beside_notes_or_clips_are_one_plant(tmp_path, other_names, content, searched):
    create_files(tmp_path / "plant", PHOTOS)
    create_files(tmp_path / "plant", other_names, content)
    assert discover_names(tmp_path / searched) == (["plant"], other_names)


def test_snapshots_beside_many_videos_or_a_scan_are_named_as_skipped(tmp_path):
    create_files(tmp_path / "a", [*PHOTOS[:12], "1.mp4", "2.MKV"])
    create_files(tmp_path / "b", [*PHOTOS[:12], "scan.txt.gz"])
    assert discover_names(tmp_path) == (["a/1", "a/2", "b/scan"], PHOTOS[:12] * 2)


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege on Windows")
def test_directory_links_are_followed_once(tmp_path):
    create_files(tmp_path, ["scans/real/p1.ply", "elsewhere/p2.ply", "unrelated.ply"])
    links = {"alias": "scans/real", "linked": "elsewhere", "real/loop": "scans", "up": "."}
    for link, target in (links | {"linked/again": "elsewhere"}).items():
        (tmp_path / "scans" / link).symlink_to(tmp_path / target)
    assert discover_names(tmp_path / "scans") == (
        ["linked/p2", "real/p1"],
        ["alias", "again", "loop", "up"],
    )


def test_a_run_fails_unsupported_scans_and_names_what_it_did_not_read(tmp_path, scan):
    skipped = ["$RECYCLE.BIN/old.ply", "System Volume Information/a.ply", "plan.docx", "notes.txt"]
    create_files(scan.parent, [*skipped, "p2.usdz", "p3.wmv", *(f"p4/{n}.CR2" for n in range(12))])
    result = run_cli("segment", scan.parent, "-o", output := tmp_path / "out")
    rows = read_plant_rows(output)
    assert result.exit_code == 1 and rows.pop("P1")["status"] == "ok"
    assert list(rows) == ["p2", "p3", "p4"]
    assert all(row["status"] == "failed" and "export" in row["message"] for row in rows.values())
    assert all(name.partition("/")[0] in result.stdout for name in skipped)
    assert len(json.loads((output / "run.json").read_bytes())["skipped"]) == len(skipped)


def test_decomposed_accents_match_the_spreadsheet_and_the_pattern(tmp_path, scan):
    scan.rename(scan.with_name(unicodedata.normalize("NFD", "maïs-é.ply")))
    (spreadsheet := tmp_path / "sheet.csv").write_text("plant,units\nMaïs-é,mm\n", "utf-8")
    options = ("--metadata", spreadsheet, "--pattern", "maïs-{id}")
    run_cli("segment", scan.parent, "-o", tmp_path / "out", *options)
    (row,) = read_plant_rows(tmp_path / "out").values()
    assert (row["unit"], row["id"]) == ("cm", "é")


def test_long_videos_with_snapshots_are_not_live_photos(tmp_path):
    with av.open(tmp_path / "p0.mov", "w") as container:
        stream = container.add_stream("mpeg4", rate=1, width=16, height=16)
        for frame in [av.VideoFrame(16, 16, "yuv420p") for _ in range(20)] + [None]:
            container.mux(stream.encode(frame))
    names = [f"p{number}" for number in range(10)]
    create_files(tmp_path, [f"{name}.jpg" for name in names])
    for name in names[1:]:
        shutil.copy(tmp_path / "p0.mov", tmp_path / f"{name}.mov")
    assert discover_names(tmp_path)[0] == names


def test_an_empty_directory_among_wildcard_matches_is_skipped(tmp_path):
    create_files(tmp_path, ["a/notes.txt"])
    create_files(tmp_path, ["b/organised.txt"], "nan nan nan\n" * 9 + "1 2 3\n")
    assert discover_names(tmp_path / "*") == (["organised"], ["notes.txt", "a"])


def test_rows_match_names_by_their_last_parts():
    names = ["day1/P1", "day2/P1", "day1/P2", "007"]
    rows = ["day2\\p1.PLY", "P1", "7", "other"]
    assert match_names(names, rows) == {"day1/P1": "P1", "day2/P1": rows[0], "007": "7"}


def test_rows_match_names_that_keep_their_extension():
    names = ["a.ply", "a.glb", "b.ply", "b.glb"]
    assert match_names(names, ["A", "B.glb"]) == {"a.ply": "A", "a.glb": "A", "b.glb": "B.glb"}
