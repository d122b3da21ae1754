"""Finding one's way, and reading what a model wrote."""

import httpx
from playwright.sync_api import expect

from tests.support import history
from tests.support.browser import page_on
from tests.support.dashboard import LONG_FORMULA, TRICKY, cells, loading
from tests.support.history import LEARNT, MARKUP
from tests.support.processes import hintrl, serve

NEWEST = "/runs/11"


def open_problem(page, run, question):
    page.goto(f"/runs/{run}/groups?q={question}")
    with loading(page):
        page.locator(".question").last.click()


def test_a_wrong_address_gives_a_page_with_a_way_back_and_a_program_gets_json(open_page, url):
    failures = {
        "/nope": (404, "there is no such page"),
        "/?page=0": (422, "page: Input should be greater than or equal to 1"),
        "/runs/shared/groups?step=abc": (422, "step: Input should be a valid integer"),
        f"/runs/shared/groups?step={2**63}": (422, "step: Input should be less than"),
        "/runs/shared/hints?sort=1;--": (422, "sort must be one of: hint, problems"),
        "/runs/shared/hints?show=x": (422, "show must be one of: rescues, never rescues"),
        "/runs/shared/groups?hint=999999": (404, "no such hint"),
        "/runs/shared/problems/x": (404, "no such group"),
        "/runs/shared/held-out/x": (404, "no such held-out problem"),
        "/runs/<b>gone": (404, "there is no run '<b>gone'"),
    }
    page = open_page(url)  # not watched, as a browser logs each of these as an error
    with httpx.Client(base_url=url) as http:
        for path, (status, message) in failures.items():
            assert page.goto(path).status == status
            expect(page.locator("main")).to_contain_text(message)
            assert ((reply := http.get(path)).status_code, list(reply.json())) == (status, ["error"])
        page.get_by_role("link", name="All runs").click()
        expect(page.locator("h1")).to_have_text("Runs")


def test_the_short_key_opens_a_run_and_a_deleted_run_hides_no_other(page):
    page.goto("/runs/shared")
    short_key = page.locator("#plotted .muted").inner_text().split()[-1]
    page.goto(f"/runs/{short_key}/hints")
    expect(page.locator(".run-name")).to_have_text("shared")
    page.goto(f"/?run={'0' * 32}&run={short_key}")
    expect(page.locator(".finding")).to_contain_text("Not plotted: there is no run '0000")
    expect(page.locator("#legend span")).to_have_text(["shared"])


def test_after_back_the_controls_agree_with_the_page(page):
    page.goto("/runs/shared/hints")
    with loading(page):
        page.get_by_label("Show").select_option("never rescues")
    page.get_by_label("Search").fill("harder")
    with loading(page):
        page.keyboard.press("Enter")
    for show, count in (("never rescues", "1 hint"), ("", "54 hints")):
        page.go_back(wait_until="commit")
        expect(page.locator(".count").first).to_have_text(count)
        expect(page.get_by_label("Show")).to_have_value(show)
        expect(page.get_by_label("Search")).to_have_value("")
    page.goto("/?run=shared")
    with loading(page):
        page.get_by_label("Plot code").click()
    page.go_back(wait_until="commit")
    expect(page.locator("#legend span")).to_have_text(["shared"])
    expect(page.get_by_label("Plot code")).not_to_be_checked()


def test_the_keyboard_reaches_the_charts_and_no_change_loses_the_focus(page):
    def press(key):
        with loading(page):
            page.keyboard.press(key)

    page.goto("/runs/shared/hints")
    page.get_by_label("Show").focus()
    press("ArrowDown")
    press("ArrowDown")
    assert len(cells(page)) == 1
    page.get_by_role("link", name="Tries").focus()
    press("Enter")
    press("Enter")
    assert page.url.endswith("sort=tries")

    page.goto("/?run=11")
    page.get_by_label("Plot shared").focus()
    press("Space")
    expect(page.get_by_label("Plot shared")).to_be_focused()
    expect(page.locator("#legend span")).to_have_count(2)
    page.get_by_label("Smoothing").focus()
    chart = page.locator("[data-chart=reward]")
    for key, tip in (("Tab", f"{MARKUP}, step 3: 0.5"), ("Home", "step 1: 0.167"), ("ArrowDown", "shared, step 1: 0")):
        page.keyboard.press(key)
        expect(chart.locator(".tip")).to_contain_text(tip)
    for key, is_zoomed in (("+", True), ("-", False)):
        page.keyboard.press(key)
        expect(chart.get_by_text("Reset zoom")).to_be_visible(visible=is_zoomed)
    page.keyboard.press("ArrowRight")
    press("Enter")
    expect(page.locator("header, h1")).to_contain_text(["shared", "Groups of step 2"])


def test_typesetting_changes_and_hides_nothing_and_raw_text_is_a_click_away(page):
    open_problem(page, "methods", "Tricky")
    typeset = page.locator(".response .katex-html")
    expect(typeset).to_have_text(["50%+10", "2 1/2"])
    assert typeset.last.text_content().startswith("2\N{NO-BREAK SPACE}1/2")
    shown = page.locator(".response").all_inner_texts()
    assert shown[:2] + shown[4:] == ["It costs $8.", *TRICKY[1:2], *TRICKY[4:]]
    page.get_by_role("button", name="Raw text").click()
    assert page.locator(".response").all_inner_texts() == TRICKY
    page.get_by_role("button", name="Raw text").click()
    expect(typeset.first).to_be_visible()


def test_no_page_is_wider_than_a_phone_and_a_long_formula_leaves_the_verdict_in_sight(page):
    fits = "[...document.querySelectorAll('html, .scroll, .text')].every(box => box.scrollWidth <= box.clientWidth + 1)"
    page.goto("/runs/shared/held-out?dataset=long")
    expect(page.locator(".after .response")).to_have_text(LONG_FORMULA, use_inner_text=True)
    page.wait_for_function(fits)
    expect(page.locator(".after .chip")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 360, "height": 700})
    tabs = (f"{NEWEST}/{tab}" for tab in ("groups", "problems", "hints", "held-out", f"problems/{LEARNT.id}"))
    for path in ("/", "/sweeps?folder=study", *tabs):
        page.goto(path)
        assert page.evaluate(fits), path


def test_a_token_has_the_sign_of_the_hint_gap_and_a_retry_without_colours_says_why(page):
    page.goto(f"{NEWEST}/problems/{LEARNT.id}?step=2")
    expect(page.locator(".heading").last).to_contain_text("hint gap -0.13")
    expect(page.locator(".tokens span")).to_have_text(["S"] * 4)
    title = "log-ratio -2.00: 7.39× likelier with the hint"
    expect(page.locator(".tokens .shade2").first).to_have_attribute("title", title)
    for run, question, reason in (
        ("shared", "Pairs 0", "all the answers are right, so none has an advantage"),
        ("shared", "Riddle 0", "all have the same reward"),
        ("methods", "Ladder", "this try was not trained on"),
    ):
        open_problem(page, run, question)
        expect(page.locator(".no-colours").first).to_contain_text(reason)


def test_a_partial_rollout_names_the_weights_that_drew_each_part(page):
    open_problem(page, "methods", "Partial")
    expect(page.locator("article").first).to_contain_text("weights of step 3, then step 4 from token 2")


def test_markup_in_data_and_output_stays_text_even_without_the_content_policy(browser, url):
    with page_on(browser, url, bypass_csp=True) as page:
        lists = [f"{NEWEST}/{tab}?q=<img src" for tab in ("groups", "problems", "hints")]
        for path in ("/?q=<img src", NEWEST, "/sweeps?folder=study", *lists, f"{NEWEST}/problems/{LEARNT.id}"):
            page.goto(path)
            expect(page.locator("main")).to_contain_text("<script>window.ran=1</script>")
            expect(page.locator("#legend span, .typeset, [data-tex]").first).to_be_attached()
            page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            assert page.locator("img, [href^=javascript]").count() == 0
            assert page.evaluate("window.ran") is None


def test_code_feedback_and_bonuses_are_shown_and_no_function_of_the_run_is_loaded(browser, url, audit_folder):
    with page_on(browser, url, bypass_csp=True) as page:
        problem = f"/runs/code/problems/{history.PROGRAM.id}"
        for path, formulas in ((f"{problem}?step=2", 2), ("/runs/code/held-out?q=failed", 0), (f"{problem}?step=1", 0)):
            page.goto(path)
            assert page.locator("[data-tex]").count() == formulas  # only outside the code, and never in a code task
            expect(page.locator(".katex")).to_have_count(formulas)
            assert page.locator(".response .block").last.inner_text() == history.CODE
            assert page.locator(".feedback").all_inner_texts() == [history.FEEDBACK]
            assert (page.locator("img, main b").count(), page.evaluate("window.ran")) == (0, None)
        expect(page.locator("article").last).to_contain_text("bonus -0.0625 (short -0.25)")
        expect(page.locator(".statement pre")).to_have_text(f"# {MARKUP} assert 0")
        page.goto("/runs/code")
        expect(page.locator("[data-chart=bonuses] small")).to_contain_text("short")
        expect(page.locator("[data-chart=by_file] canvas")).to_be_visible()
    for command in ("list", "show code", "compare code", "export code", "verify code"):
        assert "Traceback" not in hintrl("runs", *command.split(), "--db", audit_folder).stderr
    assert not (audit_folder / "ran").exists()


def test_the_key_is_a_bearer_token_or_a_browsers_password(browser, audit_folder):
    with serve("dashboard", "--db", audit_folder, api_key="open:sesame") as served:
        with httpx.Client(base_url=served.url) as http:
            for path in ("/", "/v1/curves", "/static/style.css", "/metrics"):
                for wrong in (None, ("open:sesame", "")):
                    assert http.get(path, auth=wrong).status_code == 401
                assert http.get(path, headers={"Authorization": "Bearer open:sesame"}).status_code == 200
        with page_on(browser, served.url, http_credentials={"username": "me", "password": "open:sesame"}) as page:
            page.goto("/?run=shared")
            expect(page.locator("#legend")).to_have_text("shared")


def test_docs_list_a_services_routes_without_the_network(browser, url, reward_url):
    expected = {url: ["GET /v1/curves", "sort in the query"], reward_url: ["POST /v1/rewards", "items: list of"]}
    for service, words in expected.items():
        with page_on(browser, service) as page:  # which fails if anything else is asked for
            for path in ("/redoc", "/docs"):
                page.goto(path)
                assert all(each in page.locator("body").inner_text() for each in words)
