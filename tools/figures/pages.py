"""Takes the manual's screenshots of the set-up, the live page and the report. Needs Chromium.

python -m tools.figures.pages
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

from tests.peers import free_port, listens

DOCS = Path(__file__).parents[2] / "docs"
LASTREAM = [sys.executable, "-m", "lastream"]
WASHERS = "sim:colour=true,min_diameter_px=80,max_diameter_px=80,parts_in_view=14,start_fill=1,frames=400,paced=false"


@contextmanager
def serving(page: Page, folder: str, *command: str) -> Iterator[None]:
    """Run a command that serves a page, and open that page. The command must end with its option for the port."""
    port = free_port()
    process = subprocess.Popen([*LASTREAM, *command, str(port)], cwd=folder)
    try:
        while process.poll() is None and not listens(port):
            time.sleep(0.2)
        page.goto(f"http://127.0.0.1:{port}/")
        yield
    finally:
        process.terminate()
        process.wait()


def draw_setup(page: Page, folder: str) -> None:
    with serving(page, folder, "setup", WASHERS, "--no-browser", "--port"):
        page.click("text=4 Size")
        page.fill("[name=outer_mm]", "20")
        page.fill("[name=inner_mm]", "10")
        page.click("text=Measure the masters")
        page.wait_for_selector("#said-size:has-text('mm/px')")
        page.click("text=5 Teach")
        page.click("#run-good")
        page.wait_for_selector("#said-teach:has-text('parts used')")
        page.click("text=6 Limits")
        page.wait_for_timeout(1500)
        page.screenshot(path=DOCS / "setup.jpg", quality=75)


def draw_run(page: Page, folder: str) -> None:
    with serving(page, folder, "demo", "--no-display", "--out", "monday", "--web"):
        page.wait_for_timeout(30_000)
        page.screenshot(path=DOCS / "web.jpg", quality=75)
    subprocess.run([*LASTREAM, "report", "monday"], cwd=folder, check=True)
    page.set_viewport_size({"width": 1000, "height": 1100})
    page.goto(Path(folder, "report.html").as_uri())
    page.screenshot(path=DOCS / "report.png")


if __name__ == "__main__":
    with sync_playwright() as playwright, TemporaryDirectory() as scratch:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        opened = browser.new_page(viewport={"width": 1366, "height": 768})
        opened.set_default_timeout(120_000)
        draw_setup(opened, scratch)
        draw_run(opened, scratch)
