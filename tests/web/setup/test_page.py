"""The set-up in Chromium."""

import math

import pytest

import lastream
from lastream.config import load_config
from lastream.config.links.web import WEB_SECRET
from tests.browser import browser, needs_browser, page  # noqa: F401
from tests.nests import nest, saved
from tests.peers import free_port, listens, needs
from tests.runs import belt, sim, wait_until

# ruff: noqa: F811 - the fixture `page` is imported
pytestmark = [pytest.mark.slow, needs_browser, needs(modules=["tornado", "prometheus_client"])]

WASHERS = {"width_px": 480, "height_px": 300, "min_diameter_px": 64, "max_diameter_px": 64, "speed_px_per_frame": 12}
WASHERS |= {"parts_in_view": 6, "start_fill": 1, "exposure": 0.02}
MARKUP = "<b>x</b>"


def on_screen(page, x, y):
    return page.evaluate(
        "([x, y]) => { const p = new DOMPoint(x, y).matrixTransform(marks.getScreenCTM()); return [p.x, p.y] }", [x, y]
    )


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def test_from_nothing_to_a_running_job_that_rejects_the_bad_parts(page, spawn, tmp_path):
    port = free_port()
    process = spawn("setup", sim(**WASHERS, frames=260, paced=False), "--port", port, "--no-browser")
    wait_until(lambda: listens(port), 200)
    page.set_default_timeout(60_000)
    page.goto(f"http://127.0.0.1:{port}/")
    page.wait_for_selector("#meters li.good:has-text('Focus')")

    at_once = "link => { link.click(); return document.body.dataset.step }"
    assert page.locator("text=2 Where").evaluate(at_once) == "where"
    drag(page, on_screen(page, 260, 20), on_screen(page, 262, 280))
    page.wait_for_selector("#marks line[x1='260']", state="attached")
    page.click("text=3 Part")
    _, x, y = min(belt(**WASHERS, frames=260).placed(0), key=lambda at: abs(at.x - 240))
    page.mouse.click(*on_screen(page, x, y))
    page.wait_for_selector("#said-part:has-text('about 64 by 64 px')")
    page.click("text=4 Size")
    page.fill("[name=outer_mm]", "16")
    page.fill("[name=inner_mm]", "8")
    page.click("text=Measure the masters")
    page.wait_for_selector("#said-size:has-text('mm/px')")

    page.click("text=5 Teach")
    page.click("#run-good")
    page.wait_for_selector("#said-teach:has-text('parts used')")
    page.reload()
    assert page.locator("#gallery button").first.wait_for() is None and page.locator("#gallery button").count() > 20

    page.click("text=6 Limits")
    outer = page.locator("#charts > div", has_text="outer diameter")
    outer.locator("[name=nominal]").fill("15")
    outer.locator("[name=nominal]").press("Tab")
    page.wait_for_selector("#yield:has-text(': 0 %')")
    for name, value in (("nominal", "16"), ("tolerance", "0.2")):
        outer.locator(f"[name={name}]").fill(value)
        with page.expect_response("**/api/state"):
            outer.locator(f"[name={name}]").press("Tab")
    page.wait_for_selector("#charts [name=min][type=number] >> nth=0")
    grip = outer.locator(".grip.max").bounding_box()
    middle = grip["x"] + grip["width"] / 2, grip["y"] + 20
    with page.expect_response("**/api/state"):
        drag(page, middle, (middle[0] - 25, middle[1]))

    page.click("text=7 Try")
    page.click("#try")
    page.wait_for_selector("#tried:has-text('PASS')")
    page.fill("#saving [name=name]", "washers")
    page.click("#run")
    page.wait_for_selector("body[data-state]")
    assert "Parts " in process.communicate(timeout=120)[0] and process.returncode == 0

    config = load_config(tmp_path / "washers.yaml")
    limits = config.part.outer_diameter_mm
    assert (config.counting.line.x_px, limits.min) == (260, 15.8) and 16.08 < limits.max < 16.19
    mixed = belt(**WASHERS | {"start_fill": 0}, seed=5, bad_share=0.5, min_fault_px=3, max_fault_px=4)
    pipeline, outcomes = lastream.Pipeline(config), set()
    for index in range(200):
        for part in pipeline.step(mixed.render(index)).parts:
            truth = min(mixed.placed(part.frame), key=lambda at, p=part: math.dist((at.x, at.y), (p.x_px, p.y_px)))
            outcomes.add((bool(truth.part.fault), part.verdict == "PASS"))
    assert outcomes == {(True, False), (False, True)}


def test_a_name_stays_text_and_nothing_is_replaced_unasked(page, open_setup, tmp_path):
    setup = open_setup(saved(tmp_path / "<i>x", [nest(40)]))
    (mine := tmp_path / "jobs/b-x-b.yaml").write_text("# mine")
    page.goto(setup.url + "#save")
    page.wait_for_selector("#about:has-text('<i>x')")
    page.fill("#saving [name=name]", MARKUP)
    for accept in (False, True):
        with page.expect_event("dialog") as asked:
            page.click("[value=save]", no_wait_after=True)
        assert asked.value.message == "Replace b-x-b.yaml?" and mine.read_text() == "# mine"
        asked.value.accept() if accept else asked.value.dismiss()
    page.wait_for_selector("#saved:has-text('b-x-b.yaml')")
    assert mine.read_text() != "# mine" and not page.locator("i, b:text-is('x')").count()


def test_the_page_asks_for_the_secret_and_fits_a_tablet(page, open_setup, monkeypatch):
    monkeypatch.setenv(WEB_SECRET, "größer als zwölf")
    setup = open_setup(sim())
    page.on("dialog", lambda dialog: dialog.accept("größer als zwölf"))
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto(setup.url)
    page.wait_for_selector("#marks polygon")
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [768, 1024]
