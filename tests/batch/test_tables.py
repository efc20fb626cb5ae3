"""No table that holds a user's edits or other scans' rows is overwritten without a backup."""

import shutil

import phytomer
from tests.helpers import read_table, run_cli


def test_an_edited_table_is_backed_up_once(tmp_path, scan, caplog):
    run_cli("segment", scan, "-o", output := tmp_path / "out")
    original = (output / "plants.csv").read_bytes()
    (output / "plants.csv").write_bytes(edited := original.replace(b"\r\n", b",mine\r\n"))
    for _ in range(2):
        assert run_cli("segment", scan, "-o", output).exit_code == 0
    (backup,) = output.glob("*.backup-*")
    assert backup.read_bytes() == edited and str(backup) in caplog.text
    assert (output / "plants.csv").read_bytes() == original


def test_a_table_is_backed_up_only_if_it_would_lose_rows(tmp_path, scan):
    run_cli("segment", scan, "-o", output := tmp_path / "out")
    phytomer.write(scan.with_name("P2.ply"), phytomer.simulate_maize(points=2000).cloud)
    run_cli("segment", scan.parent, "-o", output, "--units", "cm")
    shutil.rmtree(output / ".work")
    run_cli("segment", scan.parent, "-o", output, "--units", "cm")
    assert not list(output.glob("*.backup-*"))
    run_cli("segment", scan, "-o", output, "--units", "cm")
    for table in ("plants", "organs"):
        rows = read_table(output / f"{table}.backup-1.csv")
        assert {row["plant"] for row in rows} == {"P1", "P2"}


def test_a_mistyped_input_is_refused_before_anything_is_written(tmp_path, scan):
    run_cli("segment", scan, "-o", output := tmp_path / "out")
    before = {path: path.read_bytes() for path in output.rglob("*.*") if path.is_file()}
    for mistyped in ("inn", "scans/Q*.ply"):
        result = run_cli("segment", scan, tmp_path / mistyped, "-o", output)
        assert result.exit_code == 2 and mistyped in result.stderr.replace("\\", "/")
    assert before == {path: path.read_bytes() for path in output.rglob("*.*") if path.is_file()}
