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
    yield from _watched_page(browser, viewport={"width": 1440, "height": 900})


@pytest.fixture
def tablet(browser):
    yield from _watched_page(browser, viewport={"width": 768, "height": 1024}, has_touch=True)


def _watched_page(browser, **device):
    """The test fails if a script throws, or if the page asks another machine for anything."""
    faults = []

    def note_foreign(request):
        address = urlsplit(request.url)
        if address.scheme not in ("file", "data", "blob") and address.hostname != "127.0.0.1":
            faults.append(request.url)

    with browser.new_context(**device) as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("request", note_foreign)
        yield opened
    assert not faults
