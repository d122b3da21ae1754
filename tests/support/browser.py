"""Headless Chromium that can reach only this machine, and notes everything that goes wrong in a page."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import find_program

WIDE = {"width": 1400, "height": 900}
_OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextmanager
def chromium():
    program = shutil.which("google-chrome") or find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*_OFFLINE, "--disable-gpu"])


@contextmanager
def watched(page, url):
    """Fails if the page reports an error, or asks for anything but `url`."""
    troubles = []
    listeners = {
        "request": lambda request: request.url.startswith((url, "data:")) or troubles.append(request.url),
        "pageerror": lambda error: troubles.append(error),
        "console": lambda message: message.type == "error" and troubles.append(message.text),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert troubles == []


@contextmanager
def page_on(browser, url, **options):
    with (
        browser.new_context(base_url=url, viewport=WIDE, **options) as context,
        watched(context.new_page(), url) as page,
    ):
        yield page
