"""The tables, whose SQL must give the same on both databases."""

import html
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.dashboard import GOOD, SHARED, USELESS, cells, loading
from tests.support.history import MARKUP

on_both = pytest.mark.parametrize("url", ["on_sqlite", "on_postgres"], indirect=True)


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        yield client


def rows_of(reply):
    """The text of the table's rows, without a browser."""
    body = reply.raise_for_status().text.partition("<tbody>")[2].partition("</table>")[0]
    return [
        tuple(" ".join(html.unescape(re.sub("<[^>]*>", "", cell)).split()) for cell in re.split("<td[^>]*>", row)[1:])
        for row in body.split("<tr")[1:]
    ]


def choose(page, label, option):
    with loading(page):
        page.get_by_label(label, exact=True).select_option(label=option)


@on_both
def test_a_hint_has_one_row_with_its_totals_over_all_its_problems(page, http):
    good = [GOOD, "50", "50", "46", "92.0%", "6", "32.0%", "-0.13"]
    page.goto("/runs/shared/hints")
    assert cells(page)[0] == good
    expect(page.locator("#totals")).to_have_text("Together they rescued 98 of 105 tries (93.3%).")
    choose(page, "Show", "never rescues")
    assert cells(page) == [[USELESS, "3", "3", "0", "0.0%", "0", "0.0%", "–"]]
    with loading(page):
        page.get_by_text(USELESS).click()
    assert [row[1] for row in cells(page)] == ["Riddle 0", "Riddle 1", "Riddle 2"]
    assert rows_of(http.get("/runs/shared/hints?q=Pairs 47")) == [tuple(good)]  # which it did not rescue


@on_both
def test_hints_are_totalled_rightly_for_ladders_distillation_prefixes_and_controls(http):
    def hints(show=""):
        return {row[0]: " ".join(row[1:]) for row in rows_of(http.get("/runs/methods/hints", params={"show": show}))}

    assert hints() == {
        "Concrete.": "2 2 2 100.0% 1 62.5% – 0",  # once as the second rung, and once as a remembered one
        "Vague. Ladder": "1 1 0 0.0% 0 0.0% – 0",
        "Concrete. other hint Control": "1 1 0 0.0% 0 0.0% – 0",
        "Concrete. distil Distilled": "1 0 – – – – – 1",
        "Whispered. distil Only distilled": "1 0 – – – – – 1",
        "First we prefix Always prefixed": "1 1 – – 0 50.0% – 0",  # no try had failed before it
    }
    assert set(hints("never rescues")) == {"Vague. Ladder", "Concrete. other hint Control"}
    problems = {row[0]: row[1:5] for row in rows_of(http.get("/runs/methods/problems"))}
    assert (problems["Rounds"], problems["Ladder"]) == (("1", "11", "1/12", "–"), ("1", "4", "0/4", "1/8"))


def test_a_click_on_a_head_sorts_the_whole_list_which_has_a_count_and_a_last_page(page):
    page.goto("/runs/shared/hints?page=2")
    expect(page.locator(".pager").first).to_contain_text("54 hints First Previous Page 2 of 2")
    for direction, first in (("descending", GOOD), ("ascending", "Own hint 0. Own 0")):
        with loading(page):
            page.get_by_role("link", name="Tries").click()
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", direction)
        assert cells(page)[0][0] == first
    with loading(page):
        page.locator("#page-last").click()
    assert page.url.endswith("?sort=tries&page=2")
    assert [row[2] for row in cells(page)] == ["1", "1", "3", "50"]


def value_of(cell, column):
    """What a column is sorted by, from the text of its cell."""
    if shares := re.findall(r"(\d+)/(\d+)", cell):
        return int(shares[-1][0]) / int(shares[-1][1])
    if column in ("before", "after") and "correct" in cell:
        return float(cell.startswith("correct"))
    number = re.match(r"(?:step )?([-+]?[\d,.]+)(?!\d*-)", cell)
    return None if cell in ("", "–") else float(number[1].replace(",", "")) if number else cell.casefold()


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("/runs/shared/groups?", len(SHARED) + 1),
        ("/runs/shared/problems?", len(SHARED) + 1),
        ("/runs/shared/hints?", 54),
        ("/runs/shared/held-out?", 6),
        ("/?", 11),
        ("/sweeps?folder=study&", 2),
    ],
)
@on_both
def test_every_column_of_every_table_sorts_it_across_pages(http, path, count):
    first = http.get(path).text
    links = re.findall(r'id="sort-(\w+)"\s+href="\?[^"]*sort=(-?)', first)
    assert len(links) == len(re.findall("<th ", first)) > 5
    lists = set()
    for place, (column, sign) in enumerate(links):
        pages = [http.get(f"{path}sort={sign}{column}&page={n + 1}") for n in range(1 + count // 50)]
        rows = [row for each in pages for row in rows_of(each)]
        lists.add(tuple(sorted(rows)))
        values = [value_of(row[place], column) for row in rows]
        known = [value for value in values if value is not None]
        assert values == sorted(known, reverse=bool(sign)) + [None] * (count - len(known)), column
    assert len(lists) == 1


@on_both
def test_a_filter_of_groups_counts_every_try(page, http):
    page.goto("/runs/shared/groups")
    choose(page, "Show", "cut off")
    assert [row[3] for row in cells(page)] == ["plain 0/4 → hint 0/4 1 cut off"] * 4
    expected = {
        "show=not used": ["Ladder", "Rounds", "Control"],
        "show=cut off": ["Ladder"],
        "show=all wrong": ["Ladder", "Rounds", "Distilled", "Only distilled", "Control", "Tricky"],
        "show=rescued": ["Ladder", "Remembered rung", "Rounds"],
        "show=not rescued": ["Control"],
        "show=distilled": ["Distilled", "Only distilled"],
        "show=dropped": [],
        "q=vague": ["Ladder"],
        "q=whispered": ["Only distilled"],
    }
    for query, questions in expected.items():
        assert [row[1] for row in rows_of(http.get(f"/runs/methods/groups?{query}"))] == questions, query


@on_both
def test_held_out_has_a_row_for_each_problem_with_before_and_after(page, http):
    page.goto("/runs/shared/held-out")
    choose(page, "Set", "pairs")
    expect(page.locator("#totals")).to_contain_text("40.0% were right at step 0 and 50.0% at step 2. 1 went from wrong")
    assert [row[-1] for row in cells(page)] == ["+50%", "-50%", "0", "0", "+50%"]
    choose(page, "Show", "wrong to right")
    expect(page.locator("#totals")).to_contain_text("problems that match the filter, 0.0% were right")
    ((_, question, _, before, after, _),) = cells(page)
    assert (question, before[:3], after[:3]) == ("Test 0", "0/2", "1/2")
    assert (before[-13:], after[-13:]) == ("Step 0 says 2", "Step 2 says 1")
    choose(page, "Before", "step 1")
    assert [row[1] for row in cells(page)] == ["Test 0", "Test 3", "Test 4"]
    page.get_by_text("Test 4").click()
    expect(page.locator("h2")).to_have_text(["Step 1: 0 of 2 right", "Step 2: 2 of 2 right"])
    expected = {
        "show=right to wrong": "1",
        "show=better": "04",
        "show=worse": "1",
        "q=0 says 1": "134",
        "step=7": "01234",
    }
    for query, numbers in expected.items():
        found = rows_of(http.get(f"/runs/shared/held-out?dataset=pairs&{query}"))
        assert "".join(row[1][-1] for row in found) == numbers, query


@on_both
def test_the_released_filters_and_search_work_and_a_search_is_only_text(http):
    (key,) = re.findall(r'data-run="(\w+)"', http.get("/", params={"q": MARKUP}).text)

    def rows(tab, **filters):
        reply = http.get(f"/runs/{key}/{tab}", params=filters)
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]
        return len(rows_of(reply))

    assert [rows("groups", show=show) for show in ("", "rescued", "not rescued", "solved at once")] == [8, 2, 2, 4]
    searches = {"USELESS": 2, "100%_s": 3, "%": 3, "_": 3, "' OR 1=1 --": 0, "\0": 0, "SUM(": 0}
    assert {q: rows("groups", q=q) for q in searches} == searches
    assert (rows("groups", q="SUM(", step=2), rows("groups", step=""), rows("groups", page=2)) == (1, 8, 0)
    assert [rows("problems", show=show) for show in ("", "never solved", "learnt from a hint")] == [3, 1, 1]
    assert [rows("hints", show=show) for show in ("", "rescues", "never rescues")] == [2, 1, 1]
    assert (rows("held-out"), rows("held-out", show="right", step=0), rows("held-out", dataset="other")) == (2, 1, 0)
    assert "commonest <code>2</code>" in http.get(f"/runs/{key}/problems").text


@on_both
def test_held_out_totals_leave_out_bad_golds_and_problems_that_one_step_lacks(http):
    reply = http.get("/runs/methods/held-out")
    assert [row[1] for row in rows_of(reply)] == ["Test 0", "Test 1", "Test 3", "Test 4"]
    assert re.findall(r"<strong>(.*?)</strong> (?:were right )?at step", reply.text) == ["25.0%", "75.0%"]


def test_a_run_without_an_evaluation_says_so(http):
    assert "This run has no evaluation" in http.get("/runs/unfinished/held-out").text


@on_both
def test_the_hints_headline_leaves_out_a_probes_control(http):
    assert "rescued <strong>2 of 3</strong> tries" in http.get("/runs/methods/hints").text


def test_a_search_ignores_case_beyond_ascii_and_a_text_without_spaces_is_not_cut_to_nothing(http):
    (row,) = rows_of(http.get("/runs/methods/problems", params={"q": "équation"}))
    assert row[0].count("一") > 50
