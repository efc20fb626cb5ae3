from pathlib import Path

from phytomer.io.atomic import write_text


def test_a_replace_that_is_briefly_denied_is_retried(tmp_path, monkeypatch):
    denials, original_replace = [PermissionError(13, "Access is denied")] * 3, Path.replace

    def replace_after_denials(source, destination):
        if denials:
            raise denials.pop()
        original_replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_after_denials)
    write_text(tmp_path / "table.csv", "rows")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["rows"] and not denials
