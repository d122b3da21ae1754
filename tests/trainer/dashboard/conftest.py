import uuid
from functools import cache

import psycopg
import pytest
from playwright.sync_api import expect

from tests.support import dashboard
from tests.support.browser import WIDE, chromium, watched
from tests.support.processes import serve

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, since Playwright keeps an event loop running."""
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def audit_folder(tmp_path_factory):
    """Its reward function leaves the file `ran` if anything loads it."""
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "checker.py").write_text(f"open('{folder}/ran', 'w')\ndef f(completion, problem): return 1")
    dashboard.write(f"sqlite:///{folder}/audit.db", f"{folder}/checker.py:f")
    return folder


@pytest.fixture(scope="session")
def on_sqlite(_isolated, audit_folder):
    with serve("dashboard", "--db", audit_folder) as served:
        yield served.url


@pytest.fixture(scope="session")
def on_postgres(_isolated, postgres):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres.url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    with serve("dashboard", "--db", dashboard.write(f"{postgres.url}/{name}")) as served:
        yield served.url


@pytest.fixture
def url(request):
    """The dashboard on SQLite, unless a test's parameter names the other."""
    return request.getfixturevalue(getattr(request, "param", "on_sqlite"))


@pytest.fixture(scope="module")
def open_page(browser):
    """Returns one page for each address, since a new one takes as long as a test."""
    return cache(lambda url: browser.new_page(base_url=url, viewport=WIDE))


@pytest.fixture
def page(open_page, url):
    with watched(open_page(url), url) as opened:
        yield opened
    opened.set_viewport_size(WIDE)
    opened.goto("about:blank")
