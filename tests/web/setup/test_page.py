"""The set-up in Chromium."""

import math

import pytest

import lastream
from lastream.config import load_config
from lastream.config.links.web import WEB_SECRET
from tests.browser import browser, needs_browser, page, tablet  # noqa: F401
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


def type_over(page, field, *texts):
    """Type over the field's text key by key, with Tab after each text."""
    field.click(click_count=3)
    for text in texts:
        page.keyboard.type(text, delay=15)
        page.keyboard.press("Tab")


def chart_of(page, title):
    return page.locator("#charts > div", has=page.locator("h3", has_text=title))


def field_texts(chart):
    return [field.input_value() for field in chart.locator("input").all()]


def teach(page):
    page.click("[href='#teach']")
    page.click("#run-good")
    page.wait_for_selector("#said-teach:has-text('parts used')")


def assert_teaching_is_outdated(page, change):
    page.wait_for_selector(f"#outdated:has-text('{change}')", state="attached")
    assert page.locator("nav .due").count() == 2
    assert not page.locator("#charts .bar, #gallery img, #tried li").count()


def test_a_new_job_is_set_up_revised_in_each_step_and_run_and_rejects_the_bad_parts(page, spawn, tmp_path):
    port = free_port()
    process = spawn("setup", sim(**WASHERS, frames=180, paced=False), "--port", port, "--no-browser")
    wait_until(lambda: listens(port), 200)
    page.set_default_timeout(60_000)
    page.goto(f"http://127.0.0.1:{port}/")
    page.wait_for_selector("#meters li.good:has-text('Focus')")

    at_once = "link => { link.click(); return document.body.dataset.step }"
    assert page.locator("[href='#where']").evaluate(at_once) == "where"
    page.click("[href='#size']")
    type_over(page, page.locator("[name=outer_mm]"), "32,0")
    page.click("text=Measure the masters")
    page.wait_for_selector("#said-size:has-text('mm/px')")
    teach(page)
    page.click("[href='#limits']")
    assert chart_of(page, "outer diameter").locator(".plot text").text_content().endswith(" % of parts")
    type_over(page, chart_of(page, "outer diameter").locator("[name=nominal]"), "16,0", "0,2")
    page.wait_for_selector("#yield:has-text(': 0 %')")
    page.click("[href='#save']")
    page.click("#run")
    page.wait_for_selector("#doubts:has-text('taught parts would pass')")

    page.click("[href='#where']")
    drag(page, on_screen(page, 260, 20), on_screen(page, 262, 280))
    assert_teaching_is_outdated(page, "the line")
    page.check("[value=region]")
    drag(page, on_screen(page, 30, 1), on_screen(page, 470, 299))
    assert_teaching_is_outdated(page, "the region")
    page.click("[href='#part']")
    _, x, y = min(belt(**WASHERS, frames=180).placed(0), key=lambda at: abs(at.x - 240))
    page.mouse.click(*on_screen(page, x, y))
    page.wait_for_selector("#said-part:has-text('about 64 by 64 px')")
    assert_teaching_is_outdated(page, "the part")
    page.click("[href='#size']")
    type_over(page, page.locator("[name=outer_mm]"), "16,0", "8,0")
    page.click("[href='#save']")
    page.click("#run")
    page.wait_for_selector("#unmeasured:has-text('still calibrated with 32 mm')")
    page.click("button:text('Measure the masters')")
    assert_teaching_is_outdated(page, "the size")
    assert not list(tmp_path.glob("*.yaml"))

    teach(page)
    page.reload()
    page.wait_for_selector("#gallery img")
    assert page.locator("#gallery img").count() > 15
    page.set_viewport_size({"width": 1366, "height": 650})
    assert page.evaluate("document.documentElement.scrollHeight") == 650  # only the step's panel scrolls
    page.set_viewport_size({"width": 1440, "height": 900})
    assert not page.locator("nav .due").count()
    page.click("[href='#limits']")
    outer = chart_of(page, "outer diameter")
    assert field_texts(outer) == ["15.8", "16.2", "16", "0.2"]
    grip = outer.locator(".grip.max").bounding_box()
    middle = grip["x"] + grip["width"] / 2, grip["y"] + 20
    drag(page, middle, (middle[0] - 25, middle[1]))
    page.click("[href='#save']")
    type_over(page, page.locator("#saving [name=name]"), "washers")
    page.click("#run")
    page.wait_for_selector("body[data-state]")
    assert "Parts " in process.communicate(timeout=120)[0]
    assert process.returncode == 0

    config = load_config(tmp_path / "washers.yaml")
    limits = config.part.outer_diameter_mm
    assert config.counting.line.x_px == 260
    assert config.counting.region.x_px == 30
    assert limits.min == 15.8
    assert 16.08 < limits.max < 16.19
    mixed = belt(**WASHERS | {"start_fill": 0}, seed=5, bad_share=0.5, min_fault_px=3, max_fault_px=4)
    pipeline = lastream.Pipeline(config)
    outcomes = set()
    for index in range(200):
        for part in pipeline.step(mixed.render(index)).parts:
            truth = min(mixed.placed(part.frame), key=lambda at, p=part: math.dist((at.x, at.y), (p.x_px, p.y_px)))
            outcomes.add((bool(truth.part.fault), part.verdict == "PASS"))
    assert outcomes == {(True, False), (False, True)}


def test_what_is_typed_in_a_limit_is_saved_or_else_refused_in_words(page, open_setup, tmp_path):
    job = tmp_path / "jobs/job.yaml"
    job.write_text("part: {outer_diameter_px: {min: 59, max: 61}, roundness_px: {max: 3}}")
    page.goto(open_setup(saved(tmp_path / "parts", [nest(40)])).url + "#limits")
    outer = chart_of(page, "outer diameter")
    type_over(page, outer.locator("[name=min]"), "70,5", "90", "80")  # the first alone is refused, being over the max
    assert field_texts(outer) == ["70.25", "89.75", "80", "9.75"]
    for text, words in (("1,000", "Write 1.000 or 1000"), ("0,1,", "not a number"), ("-1", "greater than or equal")):
        type_over(page, outer.locator("[name=tolerance]"), text)
        outer.locator(".mistake", has_text=words).wait_for()
        page.click("[href='#save']")
        page.click("[value=save]")
        page.wait_for_selector("body[data-step=limits] #problem:has-text('Not saved')")
        assert field_texts(outer)[3] == text
        assert "59" in job.read_text()
    type_over(page, outer.locator("[name=tolerance]"), "0,5", "1,25")  # the second is the next chart's
    page.click("[href='#save']")
    page.click("[value=save]")
    page.wait_for_selector("#saved:has-text('job_id')")
    assert load_config(job).part.outer_diameter_px.model_dump() == {"min": 79.5, "max": 80.5}
    assert load_config(job).part.roundness_px.max == 1.25
    assert [lastream.Pipeline(job).inspect(nest(radius)).parts[0].verdict for radius in (40, 40.5)] == ["PASS", "FAIL"]


def test_on_a_tablet_parts_are_enlarged_and_struck_out_and_a_tap_moves_no_limit(tablet, open_setup, tmp_path):
    page = tablet
    setup = open_setup(saved(tmp_path / "parts", [nest(40, x=90 + n, seed=n) for n in range(8)]))
    page.goto(setup.url)
    teach(page)
    page.locator("#gallery .zoom").first.tap()
    page.tap("#next")
    page.tap("#zoomed-strike")
    assert page.locator("#zoomed").bounding_box()["width"] > 500
    page.tap("#unzoom")
    page.wait_for_selector("#gallery div:nth-child(2).struck")
    page.tap("[href='#limits']")
    page.wait_for_selector("#yield:has-text('of the 7 good parts')")

    outer = chart_of(page, "outer diameter")
    taught = setup.draft.config.part.outer_diameter_px
    assert "80.0" in outer.locator(".scale text").all_text_contents()
    before = field_texts(outer)
    grip = outer.locator(".grip.max").bounding_box()
    middle = grip["x"] + grip["width"] / 2, grip["y"] + 20
    page.touchscreen.tap(middle[0] - 10, middle[1])
    assert field_texts(outer) == before
    drag(page, middle, (middle[0] - 20, middle[1]))
    outer.locator(".undo").wait_for()
    assert setup.draft.config.part.outer_diameter_px.max < taught.max
    outer.locator(".undo").tap()
    wait_until(lambda: field_texts(outer) == before)
    assert setup.draft.config.part.outer_diameter_px == taught
    assert outer.locator(".undo").is_hidden()

    page.tap("[href='#where']")
    page.check("[name=triggered]")
    type_over(page, page.locator("[name=expect_parts]"), "2")
    assert_teaching_is_outdated(page, "the mode and the number of parts")


def test_a_name_stays_text_and_nothing_is_replaced_unasked(page, open_setup, tmp_path):
    setup = open_setup(saved(tmp_path / "<i>x", [nest(40)]))
    mine = tmp_path / "jobs/b-x-b.yaml"
    mine.write_text("# mine")
    page.goto(setup.url + "#save")
    page.wait_for_selector("#about:has-text('<i>x')")
    page.fill("#saving [name=name]", MARKUP)
    page.click("[value=save]")
    page.wait_for_selector("#doubts:has-text('b-x-b.yaml exists')")
    assert mine.read_text() == "# mine"
    page.click("#anyway")
    page.wait_for_selector("#saved:has-text('b-x-b.yaml')")
    assert mine.read_text() != "# mine"
    assert not page.locator("i, b:text-is('x')").count()


def test_the_page_asks_for_the_secret_and_fits_a_tablet(page, open_setup, monkeypatch):
    monkeypatch.setenv(WEB_SECRET, "größer als zwölf")
    setup = open_setup(sim())
    page.on("dialog", lambda dialog: dialog.accept("größer als zwölf"))
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto(setup.url)
    page.wait_for_selector("#marks polygon")
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [768, 1024]
