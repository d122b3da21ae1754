"""Curves of runs and of sweeps, also while the audit changes."""

import json
import os
from contextlib import closing

import pytest
from playwright.sync_api import expect

from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from tests.support import history
from tests.support.browser import page_on
from tests.support.dashboard import cells, loading
from tests.support.history import MARKUP
from tests.support.processes import serve


def colours(page, count):
    expect(page.locator("#legend span")).to_have_count(count)
    return dict(
        page.locator("#legend span").evaluate_all("all => all.map(it => [it.textContent, it.style.borderColor])")
    )


def write_in(folder, name, steps=history.STEPS[2:]):
    folder.mkdir()
    return history.write(f"sqlite:///{folder}/audit.db", name, steps)


def test_a_click_on_a_curve_leads_to_the_failed_try_beside_the_hinted_retry(page):
    page.goto("/?run=11")
    area, reset = page.locator("[data-chart=reward] .u-over"), page.locator("[data-chart=reward] .reset")
    area.drag_to(area, source_position={"x": 10, "y": 50}, target_position={"x": 80, "y": 50}, steps=3)
    reset.click()  # a drag zooms, and follows no link
    area.click()
    expect(page.locator("h1")).to_have_text("Groups of step 2")
    page.wait_for_load_state()
    page.get_by_label("Show").select_option("rescued")
    expect(page.locator(".tries")).to_have_text(["plain 0/4 → hint 2/4"])
    page.locator(".question").click()
    first, retry = page.locator(".stage").nth(0), page.locator(".stage").nth(1)
    expect(retry.locator(".heading")).to_contain_text("Trained on without the hint")
    expect(retry.locator(".response .katex")).to_have_count(4)
    assert first.bounding_box()["y"] == retry.bounding_box()["y"]
    expect(first.locator(".tokens")).to_have_count(0)

    page.goto("/?run=11")
    page.locator("[data-chart=held_out] .u-over").click(position={"x": 3, "y": 50})
    expect(page.locator("h1")).to_have_text("Held-out answers after step 0")


def test_every_runs_waiting_time_is_in_sight(page):
    page.goto("/?run=11&run=shared&run=1&run=2")
    expect(page.locator(".waiting")).to_contain_text(["learner waited 75% of the time, and the sampler 25%. They"] * 4)
    assert page.locator("#time").evaluate("box => box.scrollHeight <= box.clientHeight")
    page.locator("[data-chart=waits] .plot").press("End")
    expect(page.locator("[data-chart=waits] .tip")).to_have_text(f"{MARKUP}, learner, step 3: 900")


def test_a_comparison_keeps_its_ticks_colours_and_smoothing_and_its_link_has_them(page):
    page.goto("/?run=code&run=shared&run=11")
    before = colours(page, 3)
    with loading(page):
        page.get_by_label("Plot code").click()
    assert colours(page, 2).items() < before.items()
    page.get_by_label("Smoothing").fill("0.5")
    with loading(page):
        page.get_by_role("link", name="Reward").click()
    page.get_by_label("Search").fill("methods")
    with loading(page):
        page.keyboard.press("Enter")
    with loading(page):
        page.get_by_label("Plot methods").click()
    page.goto(page.url)
    assert colours(page, 3) == {"methods": before.pop("code"), **before}
    for key in ("ArrowDown", "End"):
        page.locator("[data-chart=reward] .plot").press(key)
    expect(page.locator("[data-chart=reward] .tip")).to_have_text("shared, step 2: 0.5 (smoothed: 0.333)")


@pytest.mark.parametrize("url", ["on_sqlite", "on_postgres"], indirect=True)
def test_a_sweep_has_a_row_and_a_band_over_seeds_for_each_arm(page):
    page.goto("/sweeps")
    with loading(page):
        page.get_by_label("Folder").select_option("study")
    expect(page.locator(".finding")).to_have_text("left out, as not finished (1): unfinished")
    assert [row[1:7] for row in cells(page)] == [
        ["grpo", "3", "10.0", "33.3 (-4.6 to 71.3)", "–", "–"],
        [MARKUP, "3", "10.0", "73.3 (35.4 to 111.3)", "+40.0 (+15.2 to +64.8)", "0.02"],
    ]
    chart = page.locator("[data-chart=held_out]")
    chart.locator(".plot").press("End")
    expect(chart.locator(".tip")).to_have_text("grpo, step 2: 0.333 (3 seeds, 0.2 to 0.5)")
    pale = """canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
        .filter((value, place) => place % 4 === 3 && value === 0x26).length"""
    assert chart.locator("canvas").evaluate(pale) > 5000  # the bands' pixels
    page.goto("/sweeps?folder=study&metric=entropy&smooth=2&x=time")
    band = json.loads(page.locator("[data-chart=entropy]").get_attribute("data-bands"))[0]
    assert [band[name] for name in ("x", "low", "mean", "high")] == [[20, 40], [1, 1.5], [2, 2.5], [3, 3.5]]
    page.goto("/sweeps?folder=study&by=ram")
    expect(page.locator(".empty")).to_contain_text("no run has a setting ram; did you mean arm?")


@pytest.fixture
def folder_page(browser, tmp_path):
    """A page on an empty folder of runs. `page.clock.fast_forward` brings on its next reading."""
    with serve("dashboard", "--db", tmp_path) as served, page_on(browser, served.url) as page:
        page.clock.install()
        yield page


def test_the_list_and_the_curves_follow_runs_as_they_begin_grow_and_end(folder_page, tmp_path):
    page, row = folder_page, folder_page.locator("tbody tr").first
    page.goto("/")
    expect(page.locator(".empty").first).to_contain_text("There is no run yet")
    (tmp_path / "live").mkdir()
    database = Database(parse_database_url(f"sqlite:///{tmp_path}/live/audit.db"))
    with closing(database), history.recording(database, "twin") as audit:
        audit.record_step(history.step_rows(1, {history.EASY: ["1222"]}))
        page.clock.fast_forward(3000)
        expect(row.locator("td")).to_contain_text(["running", "1", "25.0%", "–"])
        (colour,) = colours(page, 1).values()
        page.get_by_label("Plot twin").focus()
        audit.record_step(history.step_rows(2, {history.EASY: ["1112"]}))
        history.evaluate(audit, 2, "12")
    page.clock.fast_forward(3000)
    expect(row.locator("td")).to_contain_text(["finished", "2", "75.0%", "50.0%"])
    expect(page.locator("[data-chart=reward]")).to_have_attribute("data-steps", "2")
    expect(page.get_by_label("Plot twin")).to_be_focused()

    key = row.get_attribute("data-run")
    write_in(tmp_path / "second", "twin")
    page.clock.fast_forward(3000)
    assert colours(page, 2)[f"twin ({key[:8]})"] == colour  # and runs of one name are told apart
    assert len({row[1] for row in cells(page)}) == 2


def test_a_truncated_audit_is_skipped_with_a_note(folder_page, tmp_path):
    page = folder_page
    for name in ("whole", "halved", "emptied", "never read"):
        write_in(tmp_path / name, name)
    os.truncate(tmp_path / "never read/audit.db", 5000)
    page.goto("/")
    colours(page, 3)
    served = page.url
    page.goto("about:blank")
    os.truncate(tmp_path / "halved/audit.db", (tmp_path / "halved/audit.db").stat().st_size // 2)
    os.truncate(tmp_path / "emptied/audit.db", 0)
    page.goto(served)
    assert [row[1] for row in cells(page)] == list(colours(page, 1)) == ["whole"]
    notes = sorted(page.locator(".finding").all_inner_texts(), key=lambda note: note.split("/")[-2])
    assert [note.split("/")[-2] for note in notes] == ["emptied", "halved", "never read"]
    assert page.goto("/runs/whole/groups").ok
