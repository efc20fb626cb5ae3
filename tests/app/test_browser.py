"""The app from an empty start to downloaded tables, in real browsers."""

import shlex

import numpy as np
import pytest
from filelock import FileLock
from playwright.sync_api import expect

import phytomer
from phytomer.batch.locks import REVIEW_LOCK
from phytomer.reconstruction.capture.decoding import Video
from phytomer.settings.reconstruction import VideoSettings
from phytomer.simulate.video import write_video
from tests.app.firefox import ENTER_KEY, launch_firefox
from tests.app.helpers import AppServer, click_points, draw_lasso, locate_points, wait_until_saved
from tests.browsers import launch_browser, open_page, wait_for_view
from tests.helpers import read_plant_rows, read_table, run_cli, wait_until

MARKUP = "<img src=x onerror=alert(1)>"
RUN_TIMEOUT_MILLISECONDS = 600_000


@pytest.fixture
def page():
    with launch_browser() as browser, open_page(browser, reduced_motion="reduce") as page:
        yield page


def add_input(page, path):
    page.get_by_label("Path of an input").fill(str(path))
    page.keyboard.press("Enter")


def start_run(page, button="Start"):
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.locator(".card").first).to_be_visible(timeout=RUN_TIMEOUT_MILLISECONDS)


def download_table(page, name):
    page.get_by_role("button", name="Download tables").click()
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    page.keyboard.press("Escape")
    return read_table(download.value.path())


def expect_trait(page, column, value):
    wait_until_saved(page)
    expect(page.locator(f"[data-trait={column}]")).to_have_text(str(value))


def read_instances(path):
    return phytomer.read(path).get_field("instance")


def list_from_tip(cloud, number):
    """Return the indices of the instance `number` of `cloud`, the farthest from the stem first."""
    instance = cloud.get_field("instance")
    indices, stem_points = np.flatnonzero(instance == number), cloud.points[instance == 1][::10]
    distances = np.linalg.norm(cloud.points[indices, None] - stem_points, axis=2).min(axis=1)
    return indices[np.argsort(-distances)]


def test_maize_is_run_corrected_and_found_again_after_a_kill(trial, tmp_path, page):
    output, name = tmp_path / "results", "A_D6"
    (tmp_path / "sheet.csv").write_text(f"plant,line\nA,{MARKUP}\n")
    with AppServer() as server:
        page.goto(server.address)
        page.get_by_role("button", name="Add…").click()
        page.get_by_label("Path", exact=True).fill(str(trial))
        page.keyboard.press("Enter")
        page.get_by_label("Select scans").check()
        page.get_by_role("button", name="Add 1 item").click()
        page.get_by_label("Units").select_option("cm")
        page.get_by_label("Spreadsheet", exact=True).fill(str(tmp_path / "sheet.csv"))
        page.get_by_label("Name pattern").fill("{id}_D{day}")
        page.get_by_label("Directory", exact=True).fill(str(output))
        page.reload()
        cells = page.locator(".run-preview tbody tr").last.locator("td")
        expect(cells).to_have_text([name, "scan", MARKUP, "A", "6"])
        command = shlex.split(page.locator("#command").text_content())
        (output / ".work").mkdir(parents=True)
        with FileLock(output / ".work" / REVIEW_LOCK):  # The run waits, however fast the machine.
            page.get_by_role("button", name="Start").click()
            expect(page.get_by_role("heading", name="Running")).to_be_visible()
            page.reload()
            page.get_by_role("button", name="Cancel").click()
            expect(page.get_by_role("heading", name="Cancelled")).to_be_visible()
        start_run(page, "Resume")

        rows = sorted(
            read_plant_rows(output).values(),
            key=lambda row: (row["status"] != "check", float(row["confidence"])),
        )
        page.locator("#review").click()
        expect(page.locator("#plant-name")).to_have_text(rows[0]["plant"])
        wait_for_view(page)
        page.keyboard.press("a")
        expect(page.locator("#plant-name")).to_have_text(rows[1]["plant"])
        page.keyboard.press("Escape")

        page.locator(".card", has_text=name).click()
        cloud = phytomer.read(cloud_path := output / f"clouds/{name}.ply")
        leaf_count = cloud.get_field("instance").max() - 1
        first, second, third = (list_from_tip(cloud, number) for number in (2, 3, 4))
        click_points(page, second)
        expect(page.locator("#organs [aria-selected=true] [title='instance 3']")).to_be_visible()
        page.keyboard.press("m")
        page.get_by_title("instance 4").click()
        expect_trait(page, "leaf_count", leaf_count - 1)
        page.keyboard.press("r")
        page.keyboard.press("s")
        click_points(page, second)
        click_points(page, third)
        expect_trait(page, "leaf_count", leaf_count)
        assert len(set(read_instances(cloud_path)[second[: len(second) // 2]])) == 1

        click_points(page, third)
        page.keyboard.press("c")
        page.get_by_role("button", name="Part of the stem").click()
        expect_trait(page, "leaf_count", leaf_count - 1)
        page.keyboard.press("r")
        page.keyboard.press("n")
        click_points(page, third)
        expect_trait(page, "leaf_count", leaf_count)
        page.keyboard.press("l")
        draw_lasso(page, locate_points(page, first[:10])[0])
        wait_until_saved(page)
        assert not read_instances(cloud_path)[first[:10]].any()
        page.get_by_label("Background").uncheck()
        assert not locate_points(page, first[:10])[1].any()
        page.keyboard.press("b")
        assert locate_points(page, first[:10])[1].any()
        page.keyboard.press("Control+z")
        wait_until_saved(page)
        assert read_instances(cloud_path)[first[:10]].all()
        page.keyboard.press("Control+y")
        wait_until_saved(page)

        (label := page.locator("#organs span[title]", has_text="leaf 1")).click()
        title = label.get_attribute("title")
        page.keyboard.press("t")
        page.get_by_role("button", name="Leaf 2").click()
        expect(page.locator("#organs [aria-selected=true]")).to_contain_text("leaf 2")
        page.get_by_role("button", name="Return to prediction").click()
        expect(page.locator("#plant-status")).not_to_contain_text("corrected")
        page.wait_for_function("!phytomer.editorPage.data.isEdited")
        with page.expect_response("**/experiment.json"):
            page.keyboard.press("Control+z")
        expect(
            page.locator("#organs tr", has_text="leaf 2").locator("span[title]")
        ).to_have_attribute("title", title)
        expected_table, expected_labels = (
            page.locator("#organs").inner_text(),
            read_instances(cloud_path),
        )
        page.goto("about:blank")

    with AppServer(output) as server:
        page.goto(f"{server.address}#plant={name}")
        expect(page.locator("#organs")).to_have_text(expected_table, use_inner_text=True)
        page.keyboard.press("Escape")
        plants = {row["plant"]: row for row in download_table(page, "plants.csv")}
        organs = download_table(page, "organs.csv")
        page.goto("about:blank")
    assert (plants[name]["status"], plants[name]["line"]) == ("corrected", MARKUP)
    assert rows[0]["plant"] == name or plants[rows[0]["plant"]]["status"] == "accepted"
    assert "[1/" not in run_cli(*command[1:]).stdout
    assert read_table(output / "organs.csv") == organs
    assert np.array_equal(read_instances(cloud_path), expected_labels)


def test_rapeseed_is_counted_and_corrected_by_keyboard(tmp_path, page):
    plant = phytomer.simulate_rapeseed(siliques=70, spacing=0.2)
    phytomer.write(tmp_path / "R1.ply", plant.cloud.points)
    with AppServer() as server:
        page.goto(server.address)
        page.get_by_label("Job").select_option("count")
        add_input(page, tmp_path / "R1.ply")
        start_run(page)
        page.locator(".card").press("Enter")
        count = int(page.locator("[data-trait=silique_count]").text_content())
        wait_for_view(page)
        for key in ("ArrowDown", "ArrowDown", "c", "ArrowDown", "Enter"):  # Part of the stem.
            page.keyboard.press(key)
        expect_trait(page, "silique_count", count - 1)
        wait_for_view(page)
        for key in ("n", "ArrowUp", "ArrowDown", "Space"):  # The view is centred on it.
            page.keyboard.press(key)
        expect_trait(page, "silique_count", count)
        expect(page.locator("#measuring")).to_be_hidden()
        page.get_by_label("Colour by").select_option("branch")
        expect(page.locator("#organs tbody tr").first).to_contain_text("main stem")
        page.keyboard.press("Escape")
        (row,), branches = download_table(page, "plants.csv"), download_table(page, "branches.csv")
        page.goto("about:blank")
    assert (row["status"], int(row["silique_count"])) == ("corrected", count)
    assert sum(int(branch["silique_count"]) for branch in branches) == pytest.approx(count, abs=3)
    cloud = phytomer.read(tmp_path / "R1-results/clouds/R1.ply")
    assert sorted(cloud.fields) == ["scalar_branch", "scalar_instance", "scalar_organ"]


def test_photos_are_reconstructed_and_keep_their_columns_when_corrected(tmp_path, page):
    settings = VideoSettings(
        "maize", 1, leaves=4, size=640, seconds=4, fps=8, blurred=0, landscape=True
    )
    write_video(tmp_path / "orbit.mp4", settings)
    (photos := tmp_path / "photos/P1").mkdir(parents=True)
    for index, frame in enumerate(Video(tmp_path / "orbit.mp4").decode_frames()):
        frame.to_image().save(photos / f"{index:03}.jpg", quality=95)
    with AppServer(photos.parent) as server:
        page.goto(server.address)
        expect(page.locator(".run-preview td")).to_have_text(["P1", "photos"])
        start_run(page)
        (before,) = download_table(page, "plants.csv")
        page.locator(".card").click()
        expect(page.locator("#overlays img")).to_have_count(3)
        page.keyboard.press("m")
        for name in ("leaf 1", "leaf 2"):
            page.locator("#organs tr", has_text=name).click()
        expect_trait(page, "leaf_count", int(before["leaf_count"]) - 1)
        page.keyboard.press("Escape")
        (after,) = download_table(page, "plants.csv")
        page.goto("about:blank")
    assert list(after) == list(before) and after["status"] == "corrected"
    assert all(after[key] == before[key] for key in ("unit", "vertical", "keyframes"))


def test_the_main_path_works_in_firefox(scan, tmp_path):
    is_view_ready = "$('#view')?.dataset.state === 'ready'"
    with AppServer() as server, launch_firefox(tmp_path / "profile") as page:
        page.navigate(server.address)
        page.click_element(".field-row input")
        page.type_text(f"{scan.parent}{ENTER_KEY}")
        page.click_element("#start")
        page.click_element(".card")
        cloud = phytomer.read(tmp_path / "scans-results/clouds/P1.ply")
        page.wait_until(is_view_ready)
        page.type_text("m")
        box = page.wait_until("$('#view').getBoundingClientRect()")
        for number in (2, 3):
            index = list_from_tip(cloud, number)[20]
            x, y = page.wait_until(f"phytomer.editorPage.panel.view.locatePoint({index})")
            page.click_position(box["x"] + x, box["y"] + y)
        page.wait_until("$('[data-trait=leaf_count]').textContent === '4'")
        page.type_text("a")
        page.wait_until("$('#review')?.disabled")
        page.click_element("[name=download]")
        page.click_element("dialog a")
        wait_until(lambda: (path := tmp_path / "profile/plants.csv").exists() and path.read_bytes())
        page.navigate((tmp_path / "scans-results/report.html").as_uri())
        page.click_element(".card")
        page.wait_until(is_view_ready)
    (row,) = read_table(tmp_path / "profile/plants.csv")
    assert (row["status"], row["leaf_count"]) == ("corrected", "4")
