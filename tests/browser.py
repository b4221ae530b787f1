"""Chromium, driven by Playwright. A test module imports `page` and `browser`, and is marked `needs_browser`."""

import shutil
from urllib.parse import urlsplit

import pytest

from tests.peers import needs

needs_browser = needs("chromium", modules=["playwright"])
OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    yield from _checked_page(browser, viewport={"width": 1440, "height": 900})


@pytest.fixture
def tablet(browser):
    yield from _checked_page(browser, viewport={"width": 768, "height": 1024}, has_touch=True)


def _checked_page(browser, **device):
    """Yield a page. The test fails if a script on it throws, or if it asks another machine for anything."""
    problems = []

    def note_if_foreign(request):
        address = urlsplit(request.url)
        if address.scheme not in ("file", "data", "blob") and address.hostname != "127.0.0.1":
            problems.append(request.url)

    with browser.new_context(**device) as context:
        opened = context.new_page()
        opened.on("pageerror", problems.append)
        opened.on("request", note_if_foreign)
        yield opened
    assert not problems
