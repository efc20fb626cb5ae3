"""A correction follows its scan's content, whatever the scan is called."""

import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import phytomer
from phytomer.batch.scheduler import execute_job
from phytomer.simulate.scan_artifacts import sample_rotation
from tests.helpers import merge_top_leaves, read_plant_rows, run_cli


@pytest.fixture(scope="module")
def scans():
    """Point arrays of plants with five leaves, which their point counts tell apart."""
    return [
        phytomer.simulate_maize(seed, leaves=5, points=2000 + 10 * seed).cloud.points
        for seed in range(6)
    ]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Worker processes would take most of these tests' time, and other tests cover them.
    monkeypatch.setattr(
        "phytomer.batch.runner.run_jobs", lambda jobs, *_: ((job, execute_job(job)) for job in jobs)
    )


def run_segment(*arguments, output="out", exit_code=0):
    result = run_cli("segment", *arguments, "-o", output)
    assert result.exit_code == exit_code, result.stderr
    return read_plant_rows(Path(output))


def get_corrections(rows):
    corrected = {name: row for name, row in rows.items() if row["status"] == "corrected"}
    return {name: int(row["leaf_count"]) for name, row in corrected.items()}


def correct_first_scan(scans):
    phytomer.write("week1/p1.ply", scans[0])
    run_segment("week1")
    merge_top_leaves("out/clouds/p1.ply", 2)


@pytest.mark.parametrize("second_directory", ["week2", "week1"])
def test_another_scan_of_the_same_name_gets_its_own_result(scans, second_directory, caplog):
    correct_first_scan(scans)
    phytomer.write(f"{second_directory}/p1.ply", scans[1])
    rows = run_segment(second_directory)
    assert not get_corrections(rows) and int(rows["p1"]["points"]) == len(scans[1])
    assert "Your correction of p1" in caplog.text
    shutil.rmtree("out/.work")
    phytomer.write("week1/p1.ply", scans[0])
    assert get_corrections(run_segment("week1")) == {"p1": 2}


def test_a_correction_follows_a_new_name_a_rename_and_a_move(scans):
    correct_first_scan(scans)
    phytomer.write("week2/p1.ply", scans[1])
    assert get_corrections(run_segment("week1", "week2")) == {"week1/p1": 2}
    Path("week1/p1.ply").rename("week2/renamed.ply")
    assert get_corrections(run_segment("week2")) == {"renamed": 2}
    assert sorted(path.name for path in Path("out/clouds").rglob("*.ply")) == [
        "p1.ply",
        "renamed.ply",
    ]


def test_copies_of_one_scan_keep_their_own_corrections(scans):
    phytomer.write("week1/copy.ply", scans[0])
    correct_first_scan(scans)
    assert get_corrections(run_segment("week1")) == {"p1": 2}
    merge_top_leaves("out/clouds/copy.ply", 3)
    assert get_corrections(run_segment("week1")) == {"p1": 2, "copy": 3}


def test_the_prediction_and_the_correction_can_each_be_restored(scans):
    phytomer.write("week1/p1.ply", scans[0])
    run_segment("week1")
    prediction = Path("out/clouds/p1.ply").read_bytes()
    merge_top_leaves("out/clouds/p1.ply", 2)
    run_segment("week1")
    (directory,) = Path("out/corrections").iterdir()
    assert (directory / "predicted.ply").read_bytes() == prediction
    Path("out/clouds/p1.ply").unlink()
    assert not get_corrections(run_segment("week1"))
    shutil.copy(directory / "corrected.ply", "out/clouds/p1.ply")
    assert get_corrections(run_segment("week1")) == {"p1": 2}


def test_a_cloud_saved_over_another_plants_is_not_measured_as_that_plant(scans):
    correct_first_scan(scans)
    shutil.copy("out/clouds/p1.ply", "open-in-editor.ply")
    Path("out/clouds/p1.ply").unlink()
    phytomer.write("week2/p1.ply", scans[1])
    run_segment("week2")
    shutil.copy("open-in-editor.ply", "out/clouds/p1.ply")
    rows = run_segment("week2")
    assert not get_corrections(rows) and int(rows["p1"]["points"]) == len(scans[1])
    assert get_corrections(run_segment("week1")) == {"p1": 2}


@pytest.mark.parametrize("edit", ["crop", "shuffle", "transform"])
def test_a_correction_may_also_change_the_points(scans, edit):
    correct_first_scan(scans)
    cloud, rng = phytomer.read("out/clouds/p1.ply"), np.random.default_rng(0)
    if edit == "transform":
        cloud = cloud.select_points(rng.permutation(np.argsort(cloud.points[:, 2])[:1500]))
        cloud.points = np.round(10 * cloud.points @ sample_rotation(rng) + 100, 4)
    else:
        cloud = cloud.select_points(rng.permutation(len(cloud))[: 900 if edit == "crop" else None])
    phytomer.write("out/clouds/p1.ply", cloud)
    assert get_corrections(run_segment("week1")) == {"p1": 2}


def test_a_correction_with_an_older_date_is_noticed_without_ctime(scans):
    correct_first_scan(scans)
    run_segment("week1")
    merge_top_leaves("out/clouds/p1.ply", 1)
    os.utime("out/clouds/p1.ply", (1e9, 1e9))
    (entry_path,) = Path("out/.work").glob("*.json")
    entry_times = entry_path.stat().st_atime_ns, entry_path.stat().st_mtime_ns
    os.utime(entry_path, ns=entry_times)  # Its ctime is now the later one, as on Windows.
    assert get_corrections(run_segment("week1")) == {"p1": 1}


def test_a_name_that_differs_only_in_case_does_not_share_a_working_copy(scans):
    correct_first_scan(scans)
    phytomer.write("week2/P1.ply", scans[1])
    assert not get_corrections(run_segment("week2"))
    assert [path.name for path in Path("out/clouds").iterdir()] == ["P1.ply"]
    assert get_corrections(run_segment("week1")) == {"p1": 2}


def test_an_edit_saved_during_a_run_is_not_overwritten(scans, monkeypatch):
    phytomer.write("week1/p1.ply", scans[0])
    run_segment("week1")
    segment = phytomer.segment

    def edit_then_segment(*arguments, **options):
        merge_top_leaves("out/clouds/p1.ply", 2)
        return segment(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(phytomer, "segment", edit_then_segment)
        run_segment("week1", "--units", "cm", exit_code=1)
    assert get_corrections(run_segment("week1", "--units", "cm")) == {"p1": 2}


def test_the_users_own_copy_of_a_correction_is_left_alone(scans):
    correct_first_scan(scans)
    Path("out/clouds/p1.ply").rename(backup_path := Path("out/clouds/p1-backup.ply"))
    assert not get_corrections(run_segment("week1")) and backup_path.exists()


def test_a_correction_of_footage_keeps_its_scale_and_its_video(scans, monkeypatch):
    def reconstruct_from_scans(job, settings):
        job.directory.get_camera_directory(job.name).mkdir(parents=True, exist_ok=True)
        return phytomer.Cloud(scans[int(job.source.read_text())], units="cm"), {"message": ""}

    monkeypatch.setattr(
        "phytomer.batch.tasks.labelling.reconstruct_footage", reconstruct_from_scans
    )
    for name, content in (("a.mp4", "0"), ("b.mp4", "1")):
        Path(name).write_text(content)
    run_segment("*.mp4")
    merge_top_leaves("out/clouds/a.ply", 2)
    shutil.copy("out/clouds/a.ply", "out/clouds/b.ply")
    Path("a.mp4").rename("c.mp4")
    rows = run_segment("*.mp4")
    assert get_corrections(rows) == {"c": 2} and rows["c"]["unit"] == "cm"
    assert rows["c"]["vertical"] == "given"
    cloud = phytomer.read("out/clouds/c.ply")
    cloud.points = cloud.points @ sample_rotation(np.random.default_rng(0))
    phytomer.write("out/clouds/c.ply", cloud)
    assert run_segment("*.mp4")["c"]["vertical"] == "stem"


def test_a_failed_rescan_leaves_no_cloud_to_measure_and_loses_none(scans):
    for name, points in zip(("p1", "p2"), scans, strict=False):
        phytomer.write(f"scans/{name}.ply", points)
    run_segment("scans")
    prediction = Path("out/clouds/p1.ply").read_bytes()
    Path("scans/p1.ply").write_text("truncated")
    assert run_segment("scans", exit_code=1)["p1"]["status"] == "failed"
    assert run_cli("measure", "out", "-o", "measured").exit_code == 0
    assert list(read_plant_rows(Path("measured"))) == ["p2"]
    assert Path("out/superseded/p1.ply").read_bytes() == prediction
    phytomer.write("scans/p1.ply", scans[2])
    run_segment("scans")
    assert not Path("out/superseded/p1.ply").exists()


def relabel_plot(path, new_numbers):
    cloud = phytomer.read(path)
    cloud.fields["scalar_plant"] = np.array(new_numbers)[cloud.fields["scalar_plant"].astype(int)]
    phytomer.write(path, cloud)


def test_corrections_stay_with_their_plants_when_the_plot_is_edited(plot):
    original = run_segment(plot, "--plot")
    merge_top_leaves("out/clouds/north/003.ply", 2)
    relabel_plot("out/clouds/north.ply", [0, 0, 2, 3, 4, 5, 6])
    rows = run_segment(plot, "--plot")
    assert get_corrections(rows) == {"north/003": 2} and "north/001" not in rows
    assert not Path("out/clouds/north/001.ply").exists()
    relabel_plot("out/clouds/north.ply", [0, 0, 1, 2, 3, 4, 5])
    rows = run_segment(plot.rename("south.ply"), "--plot")
    assert get_corrections(rows) == {"south/002": 2}
    assert [float(row["base_x"]) for row in rows.values()] == pytest.approx(
        [float(row["base_x"]) for row in original.values()][1:], abs=1
    )


def test_an_edited_single_plant_follows_its_plant(plot):
    run_cli("split", plot, "-o", "out")
    plant = phytomer.read("out/single-plants/north/003.ply")
    phytomer.write("out/single-plants/north/003.ply", plant.points[::2])
    relabel_plot("out/clouds/north.ply", [0, 3, 2, 1, 4, 5, 6])
    assert run_cli("split", plot, "-o", "out").exit_code == 0
    edited, other = (phytomer.read(f"out/single-plants/north/00{n}.ply") for n in (1, 3))
    assert np.array_equal(edited.points, plant.points[::2]) and len(other) > 1.5 * len(edited)


@pytest.fixture
def release_outputs():
    """Unpack what release 0.3.0 (c0d133a) wrote for simulated plants, less its `report/`.

    In `plants`, p1 was corrected to 3 leaves and run again, and then p2 to 2 leaves. In `plot`,
    north/003 was corrected to 2 leaves.
    """
    with zipfile.ZipFile(Path(__file__).with_name("data") / "release-0.3.0.zip") as archive:
        archive.extractall()


@pytest.mark.parametrize("has_cache", [True, False])
def test_directories_of_the_last_release_open_with_their_corrections(release_outputs, has_cache):
    for output, expected in (("plants", {"p1": 3, "p2": 2}), ("plot", {"north/003": 2})):
        released_rows = read_plant_rows(Path(output))
        if not has_cache:
            shutil.rmtree(f"{output}/.work")
        rows = run_segment("--config", f"{output}/run.json", output=output)
        assert get_corrections(rows) == expected and rows.keys() == released_rows.keys()
        for name in rows.keys() - {"p2"}:
            assert float(rows[name]["height"]) == pytest.approx(
                float(released_rows[name]["height"]), rel=0.03
            )
    assert run_cli("measure", "plants", "-o", "measured").exit_code == 0


@pytest.mark.parametrize("has_cache", [True, False])
def test_corrections_of_the_last_release_follow_swapped_names(release_outputs, has_cache):
    if not has_cache:
        shutil.rmtree("plants/.work")
    for source, destination in (("p1", "moved"), ("p3", "p1"), ("p2", "p3")):
        Path(f"scans/{source}.ply").rename(f"scans/{destination}.ply")
    assert get_corrections(run_segment("scans", output="plants")) == {"moved": 3, "p3": 2}


@pytest.mark.parametrize("seed", range(8))
def test_random_operations_never_mix_up_scans_or_lose_an_edit(scans, seed):
    rng = random.Random(seed)
    paths = [Path(directory, f"p{number}.ply") for directory in "ab" for number in (1, 2)]
    scan_indices, leaf_counts, working_copies = {}, {}, {}

    def run_and_check(inputs):
        rows = run_segment(*inputs)
        assert sorted(Path(row["source"]) for row in rows.values()) == sorted(inputs)
        working_copies.clear()
        for name, row in rows.items():
            working_copies[name] = index = scan_indices[Path(row["source"])]
            assert np.array_equal(phytomer.read(f"out/clouds/{name}.ply").points, scans[index])
            assert int(row["points"]) == len(scans[index])
            assert get_corrections(rows).get(name) == leaf_counts.get(index)

    for _ in range(40):
        operation = rng.choice(["run", "run", "edit", "rename", "write", "write", "delete"])
        path, other_path = rng.sample(paths, 2)
        if operation == "write":  # It adds a scan, or replaces one.
            scan_indices[path] = rng.choice(sorted({*range(6)} - {*scan_indices.values()}))
            phytomer.write(path, scans[scan_indices[path]])
        elif operation == "run" and scan_indices:
            run_and_check(rng.sample(sorted(scan_indices), rng.randint(1, len(scan_indices))))
        elif operation == "edit" and working_copies:
            name, index = rng.choice(sorted(working_copies.items()))
            leaf_counts[index] = max(leaf_counts.get(index, 4) - 1, 1)
            merge_top_leaves(f"out/clouds/{name}.ply", leaf_counts[index])
        elif operation == "rename" and path in scan_indices:
            other_path.parent.mkdir(exist_ok=True)
            scan_indices[path.replace(other_path)] = scan_indices.pop(path)
        elif operation == "delete" and scan_indices.pop(path, None) is not None:
            path.unlink()
    scan_indices = {Path(f"all/s{index}.ply"): index for index in range(6)}
    for path, index in scan_indices.items():
        phytomer.write(path, scans[index])
    run_and_check(list(scan_indices))


def test_a_correction_keeps_the_units_that_its_source_states(scans):
    phytomer.write("scans/p1.ply", phytomer.Cloud(scans[0] / 100, units="m"))
    run_segment("scans")
    merge_top_leaves("out/clouds/p1.ply", 2)
    corrected = run_segment("scans")["p1"]
    assert (corrected["status"], corrected["unit"]) == ("corrected", "cm")
    expected = phytomer.measure(phytomer.read("out/clouds/p1.ply"), units="m")
    assert float(corrected["height"]) == expected.traits["height"]
