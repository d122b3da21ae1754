"""Headless Chromium that can reach one address, and notes everything that goes wrong in a page."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import find_program


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("google-chrome") or find_program("chromium"))


@contextmanager
def page_on(browser, url, **options):
    with browser.new_context(base_url=url, viewport={"width": 1400, "height": 900}, **options) as context:
        page, troubles = context.new_page(), []
        context.route(
            lambda to: not to.startswith(url), lambda route: (troubles.append(route.request.url), route.abort())
        )
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        yield page
        assert troubles == []
