"""Edits on disk: what a rerun, CloudCompare, a second tab and a restart see of them."""

import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
from filelock import FileLock

import phytomer
from phytomer.app.edit_request import EditRequest
from phytomer.app.plant_session import StaleVersionError
from phytomer.app.workspace import Workspace
from phytomer.batch.locks import DirectoryBusyError, ReviewLock
from phytomer.batch.output_directory import OutputDirectory
from phytomer.batch.outputs import rewrite_outputs
from phytomer.errors import CloudError, ReadError
from tests.helpers import merge_top_leaves, read_plant_rows, read_table, run_cli

NAME = "A_D6"


@pytest.fixture(autouse=True)
def write_tables_in_process(monkeypatch):
    """Spare each test the start of a worker, which the browser tests cover."""
    monkeypatch.setattr("phytomer.app.workspace.REFRESH_DELAY_SECONDS", 0)
    monkeypatch.setattr(Workspace, "_write_in_worker", lambda self: rewrite_outputs(self.directory))


@pytest.fixture
def workspace(output_directory):
    with closing(Workspace(output_directory)) as workspace:
        yield workspace


def submit_edit(workspace, view, kind, instances=(), name=NAME, **fields):
    points = [row["point"] for row in view["organs"] if row["instance"] in instances]
    request = EditRequest(plant=name, version=view["version"], kind=kind, points=points, **fields)
    return workspace.apply_edit(request)


def rerun(output_directory, *arguments):
    config = ("--config", output_directory / "run.json")
    return run_cli("measure", *arguments, *config, "-o", output_directory)


def read_tracks(output_directory, name=NAME):
    rows = [row for row in read_table(output_directory / "organs.csv") if row["plant"] == name]
    return {int(row["instance"]): int(row["track_id"]) for row in rows if row["track_id"]}


def test_tables_equal_those_of_the_command_line(workspace, output_directory):
    view = workspace.load_plant(NAME)
    view = submit_edit(workspace, view, "merge", (3, 4))
    submit_edit(workspace, view, "class", (2,), organ_class="ear")
    workspace.refresh_tables().result()
    row = read_plant_rows(output_directory)[NAME]
    assert (row["status"], row["ear_count"]) == ("corrected", "1")
    tables = {path: path.read_bytes() for path in output_directory.glob("*.csv")}
    assert "[1/" not in rerun(output_directory).stdout
    shutil.rmtree(output_directory / ".work")
    assert rerun(output_directory).exit_code == 0
    assert {path: path.read_bytes() for path in output_directory.glob("*.csv")} == tables


def test_undo_and_redo_survive_a_restart(workspace, output_directory):
    cloud_path, table_path = (
        output_directory / f"clouds/{NAME}.ply",
        output_directory / "plants.csv",
    )
    predicted_cloud, predicted_table = cloud_path.read_bytes(), table_path.read_bytes()
    submit_edit(workspace, workspace.load_plant(NAME), "merge", (3, 4))
    corrected_cloud = cloud_path.read_bytes()
    workspace.close()
    with closing(Workspace(output_directory)) as restarted:
        view = restarted.load_plant(NAME)
        for kind, expected_cloud in (
            ("undo", predicted_cloud),
            ("redo", corrected_cloud),
            ("revert", predicted_cloud),
            ("undo", corrected_cloud),
            ("undo", predicted_cloud),
        ):
            view = submit_edit(restarted, view, kind)
            assert cloud_path.read_bytes() == expected_cloud
        with pytest.raises(CloudError, match="nothing to undo"):
            submit_edit(restarted, view, "undo")
    assert table_path.read_bytes() == predicted_table


def test_two_tabs_lose_no_edit(workspace, output_directory):
    view = workspace.load_plant(NAME)
    submit_edit(workspace, view, "class", (2,), organ_class="ear")
    with closing(Workspace(output_directory)) as other:
        submit_edit(other, view, "class", (3,), organ_class="tassel")
    organs = [row["organ"] for row in workspace.load_plant(NAME)["organs"]]
    assert organs[:3] == ["stem", "ear", "tassel"]
    with pytest.raises(StaleVersionError):
        submit_edit(workspace, view, "undo")
    with pytest.raises(StaleVersionError):
        workspace.set_accepted(NAME, view["version"], True)


def test_an_edit_is_refused_during_a_run_and_a_run_waits_for_an_edit(workspace, output_directory):
    view = workspace.load_plant(NAME)
    with FileLock(output_directory / ".work/lock"), pytest.raises(DirectoryBusyError):
        submit_edit(workspace, view, "merge", (3, 4))
    assert workspace.load_plant(NAME)["version"] == view["version"]
    hold = ReviewLock(OutputDirectory(output_directory)).hold()
    hold.__enter__()
    threading.Timer(0.3, hold.__exit__, [None] * 3).start()
    assert rerun(output_directory).exit_code == 0


def test_an_edit_in_another_program_is_measured_and_can_be_reverted(workspace, output_directory):
    leaf_count = workspace.load_plant(NAME)["row"]["leaf_count"]
    merge_top_leaves(output_directory / f"clouds/{NAME}.ply", 2)
    workspace.refresh_tables().result()
    assert read_plant_rows(output_directory)[NAME]["leaf_count"] == "2"
    view = submit_edit(workspace, workspace.load_plant(NAME), "revert")
    assert (view["row"]["leaf_count"], view["isEdited"]) == (leaf_count, False)


def test_another_plant_saved_over_a_cloud_is_not_measured(workspace, output_directory):
    other_cloud = phytomer.read(output_directory / "clouds/A_D0.ply")
    phytomer.write(output_directory / f"clouds/{NAME}.ply", other_cloud)
    with pytest.raises(ReadError, match="run again"):
        workspace.load_plant(NAME)


def test_an_edit_that_leaves_no_stem_changes_nothing(workspace):
    view = workspace.load_plant(NAME)
    square = 1e6 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    lasso = {"origin": [0, 0, 0], "axes": np.eye(3)[:2].tolist(), "polygon": square.tolist()}
    with pytest.raises(CloudError, match="needs a stem"):
        submit_edit(workspace, view, "lasso", lasso=lasso, organ_class="not_plant")
    assert workspace.load_plant(NAME)["version"] == view["version"]


def test_tracks_and_acceptance_follow_a_renamed_scan(trial, workspace, output_directory, tmp_path):
    tracks, view = read_tracks(output_directory), workspace.load_plant(NAME)
    view = submit_edit(workspace, view, "track", (2,), track_id=tracks[3])
    workspace.set_accepted(NAME, view["version"], True)
    workspace.close()
    expected = tracks | {2: tracks[3], 3: tracks[2]}
    assert read_tracks(output_directory) == expected
    for path in (trial / "scans").iterdir():
        shutil.copy(path, tmp_path / path.name.replace("A_", "B_"))
    shutil.rmtree(output_directory / ".work")
    assert rerun(output_directory, *tmp_path.glob("*.ply")).exit_code == 0
    assert read_tracks(output_directory, "B_D6") == expected
    statuses = [row["status"] for row in read_plant_rows(output_directory).values()]
    assert [status == "accepted" for status in statuses] == [False, False, True]


def test_a_plant_of_a_plot_keeps_its_position_when_it_is_corrected(plot, tmp_path):
    run_cli("segment", plot, "-o", tmp_path / "plot", "--plot", "--jobs", 1)
    before = read_plant_rows(tmp_path / "plot")
    with closing(Workspace(tmp_path / "plot")) as workspace:
        submit_edit(workspace, workspace.load_plant("north/002"), "merge", (2, 3), "north/002")
    after = read_plant_rows(tmp_path / "plot")
    old_row, new_row = before.pop("north/002"), after.pop("north/002")
    assert after == before
    assert int(new_row["leaf_count"]) == int(old_row["leaf_count"]) - 1
    assert all(new_row[key] == old_row[key] for key in ("plot", "row", "place", "source"))
