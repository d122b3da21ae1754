from contextlib import closing
from dataclasses import replace

import httpx
import pytest
from playwright.sync_api import expect

from hintrl.evaluation.log import EvaluationLog, GradedProblem
from hintrl.reports.stored import as_group
from hintrl_services.common.database import Database, parse_url
from tests.support import history
from tests.support.browser import chromium, page_on
from tests.support.history import LEARNT, MARKUP
from tests.support.processes import hintrl, serve
from tests.support.runs import select

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def served(database_url):
    history.write(database_url, MARKUP)
    with serve("dashboard", "--db", database_url) as dashboard:
        dashboard.run = f"/runs/{select(database_url, 'SELECT key FROM runs')[0][0]}"
        yield dashboard


def test_a_click_on_a_curve_leads_to_the_failed_try_beside_the_hinted_retry(browser, served):
    with page_on(browser, served.url) as page:
        page.goto("/")
        expect(page.locator("canvas")).to_have_count(10)
        expect(page.locator(".waiting")).to_contain_text("learner waited 75% of the time, and the sampler 25%. They")
        page.locator("[data-chart=reward] .u-over").click()
        expect(page.locator("h1")).to_have_text("Groups of step 2")
        page.get_by_label("Show").select_option("rescued")
        expect(page.locator(".tries")).to_have_text(["plain 0/4 → hint 2/4"])
        page.locator(".question").click()

        first, retry = page.locator(".stage").nth(0), page.locator(".stage").nth(1)
        expect(retry.locator(".heading")).to_contain_text("Trained on without the hint")
        assert first.bounding_box()["y"] == retry.bounding_box()["y"]
        expect(retry.locator(".response .katex")).to_have_count(4)
        expect(retry.locator(".tokens span")).to_have_text(["S"] * 4)
        expect(retry.locator(".tokens .shade2").first).to_have_attribute("title", "log-ratio +2.00")
        expect(first.locator(".tokens")).to_have_count(0)

        page.goto("/")
        page.locator("[data-chart=held_out] .u-over").click(position={"x": 3, "y": 50})
        expect(page.locator("h1")).to_have_text("Held-out answers after step 0")


def test_markup_in_data_and_output_stays_text_even_without_the_content_policy(browser, served):
    with page_on(browser, served.url, bypass_csp=True) as page:
        run = served.run
        for path in ("/", run, *(f"{run}/{tab}" for tab in ("groups", "problems", "hints", f"problems/{LEARNT.id}"))):
            page.goto(f"{path}?q={'<img src' * ('problems/' not in path)}", wait_until="networkidle")
            expect(page.locator("main")).to_contain_text("<script>window.ran=1</script>")
            assert page.locator("img, [href^=javascript]").count() == 0
            assert page.evaluate("window.ran") is None


def test_code_and_feedback_are_shown_as_written_and_no_function_of_the_run_is_loaded(browser, tmp_path):
    (tmp_path / "checker.py").write_text(f"open('{tmp_path}/ran', 'w')\ndef f(completion, problem): return 1")
    function, url = f"{tmp_path}/checker.py:f", f"sqlite:///{tmp_path}/audit.db"
    settings = {"reward__function": function, "reward__bonus": [{"name": "short", "function": function}]}
    with closing(Database(parse_url(url))) as database, history.recording(database, "code", **settings) as audit:
        audit.record_step(rows := history.program_step())
        audit.record_step(history.program_step(replace(history.PROGRAM, kind="math"), 2))
        graded = GradedProblem("item", history.PROGRAM, as_group(rows.groups[0], "").rollouts)
        EvaluationLog(audit, 0).save_samples("test", [graded])
    run = f"/runs/{select(url, 'SELECT key FROM runs')[0][0]}"
    with serve("dashboard", "--db", url) as served, page_on(browser, served.url, bypass_csp=True) as page:
        problem = f"{run}/problems/{history.PROGRAM.id}"
        for path, formulas in ((f"{problem}?step=2", 2), (f"{run}/held-out?q=failed", 0), (f"{problem}?step=1", 0)):
            page.goto(path, wait_until="networkidle")
            expect(page.locator(".katex")).to_have_count(formulas)  # only outside the code, and never in a code task
            assert page.locator(".response .block").last.inner_text() == history.CODE
            assert page.locator(".feedback").all_inner_texts() == [history.FEEDBACK]
            assert (page.locator("img, main b").count(), page.evaluate("window.ran")) == (0, None)
        expect(page.locator("article").last).to_contain_text("short -0.25")
        expect(page.locator(".statement pre")).to_have_text(f"# {MARKUP} assert 0")
        page.goto(run)
        expect(page.locator("[data-chart=bonuses] small")).to_contain_text("short")
        expect(page.locator("[data-chart=by_file] canvas")).to_be_visible()
    for command in ("list", "show", "compare", "export", "verify"):
        assert "Traceback" not in hintrl("runs", command, "--db", url).stderr
    assert not (tmp_path / "ran").exists()


def test_filters_and_search(served):
    def rows(tab, **filters):
        reply = httpx.get(f"{served.url}{served.run}/{tab}", params=filters)
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]
        return reply.text.count("<tr>") - ("<thead>" in reply.text)

    assert [rows("groups", show=show) for show in ("", "rescued", "not rescued", "solved at once", "cut off")] == [
        8,
        2,
        2,
        4,
        1,
    ]
    assert [rows("groups", q=q) for q in ("USELESS", "100%_s", "%", "_", "' OR 1=1 --", "\0", "SUM(")] == [
        2,
        3,
        3,
        3,
        0,
        0,
        0,
    ]
    assert (rows("groups", q="SUM(", step=2), rows("groups", step=""), rows("groups", page=2)) == (1, 8, 0)
    assert [rows("problems", show=show) for show in ("", "never solved", "learnt from a hint")] == [3, 1, 1]
    assert [rows("hints", show=show) for show in ("", "rescues", "never rescues")] == [2, 1, 1]
    assert (rows("held-out"), rows("held-out", show="right", step=0), rows("held-out", dataset="other")) == (2, 1, 0)
    assert "commonest <code>2</code>" in httpx.get(f"{served.url}{served.run}/problems").text
    for path, status in {"/groups?show=x": 422, f"/groups?step={2**63}": 422, "/problems/x": 404, "x": 404}.items():
        reply = httpx.get(served.url + served.run + path)
        assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_curves_are_overlaid_and_grow_while_a_run_writes(browser, served, database_url):
    with closing(Database(parse_url(database_url))) as database, history.recording(database, "live") as audit:
        for step in (1, 2, 3):
            audit.record_step(history.step_rows(step, history.STEPS[0]))
        with page_on(browser, served.url) as page:
            page.goto("/")
            expect(page.locator("#legend span")).to_have_text(["live", MARKUP])
            audit.record_step(history.step_rows(4, history.STEPS[1]))
            expect(page.locator("[data-chart=reward]")).to_have_attribute("data-steps", "4")
            page.get_by_label("Plot live").uncheck()
            expect(page.locator("#legend span")).to_have_text([MARKUP])


def test_the_key_is_a_bearer_token_or_a_browsers_password(browser, tmp_path):
    history.write(f"sqlite:///{tmp_path}/audit.db")
    with serve("dashboard", "--db", tmp_path, api_key="open:sesame") as served:
        for path in ("/", "/v1/curves", "/static/style.css", "/metrics"):
            for wrong in (None, ("open:sesame", "")):
                assert httpx.get(served.url + path, auth=wrong).status_code == 401
            assert httpx.get(served.url + path, headers={"Authorization": "Bearer open:sesame"}).status_code == 200
        with page_on(browser, served.url, http_credentials={"username": "me", "password": "open:sesame"}) as page:
            page.goto("/")
            expect(page.locator("#legend")).to_have_text("story")
