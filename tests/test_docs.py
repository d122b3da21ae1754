import re
from pathlib import Path

from hintrl import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_configuration_page_is_what_the_settings_say():
    assert (ROOT / "docs/configuration.md").read_text() == reference.page(), "run `make docs`"
    assert "| None |" not in reference.page()


def test_every_test_that_the_docs_name_exists():
    defined = {
        name for file in (ROOT / "tests").rglob("*.py") for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert named <= defined
    assert len(named) > 10


def test_every_link_leads_to_a_page_and_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([\w/.-]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
            assert not anchor or anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
