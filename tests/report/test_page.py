"""The report and the notebook view, tested in Chromium."""

import pytest
from playwright.sync_api import expect

import phytomer
from tests.browsers import count_colored_pixels, launch_browser, open_page, wait_for_view
from tests.helpers import read_table, run_cli

SPECIAL_CHARACTER_NAME = "=1+1 <b>玉米"


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page


@pytest.fixture(scope="module")
def trial_address(tmp_path_factory):
    """The report of five plants in two groups: one has no units, and one has failed."""
    root = tmp_path_factory.mktemp("trial")
    for name, leaf_count in (("A", 6), ("B", 3), ("C", 5), ("D", 4)):
        plant = phytomer.simulate_maize(leaves=leaf_count, points=3000, colors=name == "A")
        phytomer.write(root / f"scans/{name}.ply", plant.cloud)
    (root / "scans/E.ply").touch()
    rows = "plant,line,units\nA,wild type,cm\nB,wild type,cm\nC,wild type,cm\nD,mutant,\n"
    (root / "sheet.csv").write_text(rows)
    options = ("--metadata", root / "sheet.csv", "--jobs", 1)
    run_cli("measure", root / "scans", "-o", root / "out", *options)
    return (root / "out/report.html").as_uri()


def test_sorting_and_browsing_work_by_keyboard(trial_address, page):
    page.goto(trial_address)
    page.get_by_role("tab", name="Table").press("Enter")
    names = page.locator("#table td:first-child")
    page.get_by_role("button", name="Leaf number").press("Enter")
    expect(names).to_have_text(list("BDCAE"))
    page.keyboard.press("Space")
    expect(names).to_have_text(list("ACDBE"))
    page.get_by_label("Filter plants").fill("wild")
    expect(names).to_have_text(list("ACB"))

    page.locator("#table tbody tr").first.press("Enter")
    for expected_name in "CBA":
        page.locator("#organs tbody tr").first.press("ArrowRight")
        expect(page.locator("#plant-name")).to_have_text(expected_name)
    page.locator("#organs tbody tr").first.press("ArrowDown")
    expect(page.locator("#view")).to_have_attribute("data-selected", "2")
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="Internode")).to_be_focused()
    page.locator("#organs tbody tr").first.press("Escape")
    expect(page.locator("#table tbody tr").first).to_be_focused()


def test_back_and_reload_keep_the_tab_the_filter_and_the_plant(trial_address, page):
    page.goto(trial_address)
    page.get_by_role("tab", name="Table").click()
    page.get_by_label("Filter plants").fill("wild")
    page.locator("#table td").first.click()
    page.locator("#organs tr", has_text="leaf 2").click()
    page.get_by_label("Colour by").select_option("scan")
    page.reload()
    expect(page.locator("#plant-name")).to_have_text("A")
    expect(page.locator("#view")).to_have_attribute("data-selected", "3")
    expect(page.get_by_label("Colour by")).to_have_value("scan")
    page.keyboard.press("ArrowRight")  # B has no colours, so the select must not offer them.
    expect(page.locator("#organs tbody tr")).to_have_count(4)
    expect(page.get_by_label("Colour by")).to_have_count(0)
    page.go_back()
    expect(page.locator("#table td:first-child")).to_have_text(list("ABC"))
    expect(page.get_by_label("Filter plants")).to_have_value("wild")


def test_filter_matches_statuses_groups_and_reasons(trial_address, page):
    page.goto(trial_address)
    for query, expected_names in (("fail", "E"), ("muta", "D"), ("is empty", "E"), ("ok", "ABCD")):
        page.get_by_label("Filter plants").fill(query)
        expect(page.locator(".card b")).to_have_text(list(expected_names))
    page.get_by_label("Filter plants").fill("to check")
    expect(page.locator(".empty")).to_contain_text("No plant matches")
    page.get_by_role("button", name="Clear the filter").click()
    expect(page.locator(".card")).to_have_count(5)


def test_a_plant_in_another_unit_is_labelled_and_noted(trial_address, page):
    page.goto(f"{trial_address}#tab=table")
    expect(page.locator("#table tbody tr").first).to_contain_text("the file is empty")
    expect(page.locator("#table thead")).not_to_contain_text("cm")
    expect(page.locator("#table tbody tr").last).to_contain_text("input unit")
    page.get_by_role("tab", name="Distributions").click()
    note = page.locator("figure", has_text="Plant height").locator("summary")
    expect(note).to_have_text("Not shown: 1 failed, 1 in another unit")


def test_report_opens_a_plant_and_highlights_the_selected_leaf(tmp_path, scan, page):
    phytomer.write(
        scan.with_name(f"{SPECIAL_CHARACTER_NAME}.ply"), phytomer.simulate_maize(leaves=7).cloud
    )
    scan.with_name("z-empty.ply").touch()
    run_cli("segment", scan.parent, "-o", tmp_path / "out", "--units", "cm")
    page.goto((tmp_path / "out/report.html").as_uri())
    names = page.locator(".card b").all_text_contents()
    assert sorted(names) == [SPECIAL_CHARACTER_NAME, "P1", "z-empty"]
    assert names.index("z-empty") < names.index("P1")

    page.get_by_role("tab", name="Distributions").click()
    expect(page.locator("figure")).to_have_count(8)
    page.get_by_role("tab", name="Table").click()
    for expected_name in ("P1", SPECIAL_CHARACTER_NAME):
        page.get_by_role("button", name="Leaf number").click()
        expect(page.locator("#table td").first).to_have_text(expected_name)

    page.locator("#table td").first.click()
    expect(page.locator("#plant-name")).to_have_text(SPECIAL_CHARACTER_NAME)
    wait_for_view(page)
    unselected_count = count_colored_pixels(page.locator("#view").screenshot())
    page.locator("#organs tr", has_text="leaf 3").click()
    expect(page.locator("#view")).to_have_attribute("data-selected", "4")
    wait_for_view(page)
    assert 100 < count_colored_pixels(page.locator("#view").screenshot()) < unselected_count / 2

    page.keyboard.press("ArrowRight")
    expect(page.locator("#plant-name")).not_to_have_text(SPECIAL_CHARACTER_NAME)


def test_groups_and_dates_are_charted_with_escaped_labels(tmp_path, page):
    for name, leaf_count in (("day3/A", 4), ("day3/B", 5), ("day10/A", 6), ("day10/B", 7)):
        plant = phytomer.simulate_maize(leaves=leaf_count, points=3000)
        phytomer.write(tmp_path / f"scans/{name}.ply", plant.cloud)
    (metadata_path := tmp_path / "sheet.csv").write_text(
        "plant,genotype\nA,<b>wild</b>\nB,mutant\n"
    )
    metadata_options = ("--metadata", metadata_path, "--pattern", "{day}/{id}")
    run_cli("measure", tmp_path / "scans", "-o", tmp_path / "out", *metadata_options)
    page.goto((tmp_path / "out/report.html").as_uri())
    expect(page.get_by_role("tab", name="Map")).to_be_hidden()
    page.get_by_role("tab", name="Groups").click()
    expect(page.locator("#groups .chart").first.locator(".xtick")).to_have_text(
        ["<b>wild</b>", "mutant"]
    )
    page.get_by_role("tab", name="Over time").click()
    expect(page.locator("#time .legend").first).to_be_visible()
    traces = page.locator("#time .chart").first.evaluate("c => c.data.map((t) => [t.x, t.y])")
    subject_traces = [[[3, 10, None], [4, 6, None]], [[3, 10, None], [5, 7, None]]]
    assert traces == [*subject_traces, [[3, 10], [4, 6]], [[3, 10], [5, 7]]]


def test_growth_charts_name_omitted_scans_and_download_as_svg(tmp_path, page):
    scans, output = tmp_path / "scans", tmp_path / "out"
    run_cli("simulate", "growth", "-o", scans, "--dates", 4, "--interval", 3, "--points", 2000)
    (scans / "maize_drought_plant2_D09.ply").write_text("")
    options = ("--pattern", "maize_{treatment}_{id}_D{day}", "--units", "cm", "--jobs", 1)
    run_cli("measure", scans, "-o", output, *options)
    page.goto((output / "report.html").as_uri())
    page.get_by_role("tab", name="Growth").click()
    page.get_by_label("Leaf", exact=True).select_option("3")
    figure = page.locator("#growth figure").first
    expect(figure.locator(".ytitle")).to_have_text("Leaf length (cm)")
    expect(figure.locator(".omitted")).to_contain_text("failed: maize_drought_plant2_D09")
    means = figure.locator(".chart").evaluate("c => c.data.find((t) => t.name == 'control')")
    rows = [
        row
        for row in read_table(output / "summary.csv")
        if (row["group"], row["trait"]) == ("control", "leaf_3_length")
    ]
    assert means["y"] == pytest.approx([float(row["mean"]) for row in rows], 1e-4)
    assert means["error_y"]["array"][-1] == pytest.approx(float(rows[-1]["standard_error"]), 1e-3)
    with page.expect_download() as download:
        figure.get_by_role("button", name="SVG").click()
    assert "Time (days)" in download.value.path().read_text("utf-8")

    page.get_by_role("tab", name="Subjects").click()
    expect(page.locator(".dates canvas[data-drawn]")).to_have_count(4)
    assert count_colored_pixels(page.locator(".dates canvas").last.screenshot()) > 200


def test_plot_map_marker_opens_its_plant(tmp_path, plot, page):
    run_cli("split", plot, "-o", tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    page.get_by_role("tab", name="Map").click()
    page.locator(".plot button", has_text="5").click()
    expect(page.locator("#plant-name")).to_have_text("north/005")
    wait_for_view(page)


def test_clicking_a_row_selects_its_silique(page):
    plant = phytomer.measure(phytomer.simulate_rapeseed(siliques=30, spacing=0.4).cloud)
    page.set_content(plant._repr_html_())
    frame = page.frame_locator("iframe")
    view = frame.locator("#view")
    wait_for_view(frame)
    whole_plant = view.screenshot()
    frame.locator("tr", has_text="silique 12").click()
    expect(view).to_have_attribute("data-selected", "13")
    wait_for_view(frame)
    # The camera goes to it, so one silique covers as much as several did.
    assert count_colored_pixels(view.screenshot()) > count_colored_pixels(whole_plant) / 5
    frame.get_by_role("button", name="Reset view").click()
    wait_for_view(frame)
    assert count_colored_pixels(view.screenshot()) == pytest.approx(
        count_colored_pixels(whole_plant), rel=0.1
    )


def test_notebook_view_renders_offline(maize, page):
    page.set_content(phytomer.measure(maize.cloud)._repr_html_())
    frame = page.frame_locator("iframe")
    wait_for_view(frame)
    expect(frame.locator("tbody tr")).to_have_count(6)
