"""The live page in Chromium."""

import json
import math
import threading
from collections import Counter

import cv2
import numpy as np
import pytest

from lastream.outputs.health import Fault
from lastream.pipeline import Pipeline
from lastream.values.errors import SourceError
from tests.browser import browser, needs_browser, page  # noqa: F401
from tests.peers import free_port, listens, needs
from tests.runs import ROOT, belt, sim, table, wait_until

# ruff: noqa: F811 - the fixture `page` is imported
pytestmark = [pytest.mark.slow, needs_browser, needs(modules=["tornado", "prometheus_client"])]

WASHERS = {"min_diameter_px": 48, "max_diameter_px": 48, "speed_px_per_frame": 8}
RECIPE = "calibration: {mm_per_px: 0.25}\npart: {outer_diameter_mm: {min: 11.7, max: 12.3}, rim_defect_mm: {max: 0.4}}"
MARKUP = "<b>x</b>"


def wait_for_state(page, state):
    page.wait_for_selector(f"body[data-state={state}]")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def counts_in(page, name):
    return dict(zip(texts(page, f"#{name} dt"), map(int, texts(page, f"#{name} dd")), strict=True))


def watch_to_the_end(page, line):
    """Start the run with the page open, wait for its end, and return the rows of the parts that crossed."""
    page.goto(line.url)
    page.wait_for_selector("#run:has-text('Run')")
    assert page.inner_text("#state").startswith("Starting")
    assert line.start().station.done.wait(60)
    line.finish()
    wait_for_state(page, "ended")
    rows = table(line.parts_csv)
    crossed = [row for row in rows if row["crossed"] == "true"]
    assert texts(page, "#counted, #uncrossed") == [str(len(crossed)), str(len(rows) - len(crossed))]
    return crossed


def charted_diameters(page):
    pairs = (title.removeprefix("Part ").split(": ") for title in texts(page, ".outer_diameter title"))
    return {part: float(value) for part, value in pairs}


def test_the_numbers_are_those_of_parts_csv(page, open_line):
    line = open_line(sim(frames=240, bad_share=0.4, min_fault_px=3, max_fault_px=4, **WASHERS), RECIPE)
    rows = watch_to_the_end(page, line)
    verdicts = Counter(row["verdict"] for row in rows)
    assert verdicts["PASS"] > 2
    assert verdicts["FAIL"] > 2
    for verdict in ("PASS", "FAIL", "UNKNOWN"):
        assert page.inner_text(f"#{verdict}") == str(verdicts[verdict])
    assert page.inner_text("#yield") == f"{math.floor(1000 * verdicts['PASS'] / len(rows)) / 10}%"
    assert counts_in(page, "reasons") == Counter(
        name.replace("_", " ") for row in rows for name in row["reasons"].split()
    )
    assert charted_diameters(page) == {
        row["part_id"]: float(row["outer_diameter_mm"]) for row in rows if row["outer_diameter_mm"]
    }
    assert texts(page, ".outer_diameter text.limit") == ["11.7", "12.3"]
    rejects = [row for row in reversed(rows) if row["verdict"] != "PASS"][:8]
    for card, row in zip(texts(page, "#rejects li"), rejects, strict=True):
        assert card.startswith(f"{row['verdict']} {row['reasons'].split()[0].replace('_', ' ')}")
        assert f"{row['detail']}Part {row['part_id']} " in card
    widths = page.evaluate("Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))")
    assert widths == [cv2.imread(str(line.run.folder / row["crop"])).shape[1] for row in rejects]
    assert page.evaluate("[picture.width, picture.height]") == [800, 500]
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_with_no_recipe_it_counts_and_a_file_name_stays_text(page, open_line, tmp_path):
    frames = tmp_path / MARKUP
    simulated = belt(frames=60, **WASHERS)
    frames.mkdir(parents=True)
    for index in range(60):
        cv2.imwrite(str(frames / f"{index:03}.png"), simulated.render(index))
    rows = watch_to_the_end(page, open_line(frames))
    assert rows
    assert charted_diameters(page) == pytest.approx(
        {r["part_id"]: float(r["outer_diameter_px"]) for r in rows}, abs=1e-3
    )
    assert page.inner_text("#source").endswith(MARKUP)
    assert not any(page.is_visible(part) for part in ("#yield", "#PASS", "#latest", "footer b", "text.limit"))


def test_classes_are_counted_and_their_names_stay_text(page, open_line, tmp_path):
    model = (ROOT / "config/examples/fasteners.json").read_text().replace('"nut"', json.dumps(MARKUP))
    (tmp_path / "model.json").write_text(model)
    job = "simulator: {seed: 3, frames: 90, bad_share: 0.7, faults: [nut]}\n"
    rows = watch_to_the_end(page, open_line("sim:", job + "identify: {model: model.json}\npart: {class: washer}"))
    classes = Counter(row["class"] for row in rows if not row.get("piece_of"))
    assert classes[MARKUP]
    assert Counter(counts_in(page, "classes")) == classes
    assert MARKUP in page.inner_text("#rejects")
    assert not page.locator("b", has_text="x").count()


def test_limits_follow_a_reload_and_a_part_on_a_limit_is_unknown(page, open_line):
    line = open_line(sim(**WASHERS), RECIPE).start()
    page.goto(line.url)
    page.wait_for_selector("path.part.PASS", state="attached")
    first = page.inner_text("#job-id")
    line.job.write_text(RECIPE.replace("12.3", "12.0"))  # the parts' very size
    line.run.reload()
    page.wait_for_selector("#run:has-text('recipe 2')")
    page.wait_for_selector("#rejects li.UNKNOWN")
    assert texts(page, ".outer_diameter text.limit") == ["11.7", "12"]
    assert page.locator("path.part.UNKNOWN").count()
    assert page.inner_text("#yield") != "100.0%"
    assert page.inner_text("#job-id") != first
    assert first in page.inner_text("#earlier-rows")
    assert texts(page, "#earlier-rows td")[-1] == "100.0%"


def test_faults_never_look_like_an_empty_belt(page, open_line, monkeypatch):
    line = open_line(sim(**WASHERS), RECIPE).start()
    page.goto(line.url)
    wait_for_state(page, "running")
    assert page.inner_text("#p99").endswith(" ms")
    assert not page.inner_text("#veil")
    assert "allow_commands" in page.inner_text("#read-only")
    assert not any(page.is_visible(part) for part in ("#lot-name", "#begin-check"))

    line.station.health.watch(Fault.LIGHTING, lambda: MARKUP)
    wait_for_state(page, "fault")
    assert texts(page, "#state, #causes") == ["Fault: still counting", f"lighting: {MARKUP}"]

    moving = threading.Event()
    real_step = Pipeline.step

    def stuck_step(*arguments, **options):
        moving.wait(30)
        return real_step(*arguments, **options)

    monkeypatch.setattr(Pipeline, "step", stuck_step)
    wait_for_state(page, "blind")
    assert page.inner_text("#state") == "Stuck: not counting"
    moving.set()
    wait_for_state(page, "fault")

    def unplugged(source):
        raise SourceError("The cable is out.")

    monkeypatch.setattr(type(line.source), "read", unplugged)
    wait_for_state(page, "blind")
    assert page.inner_text("#state") == "No picture: not counting"
    assert "The cable is out." in page.inner_text("#causes")
    assert page.inner_text("#veil")
    assert not any(map(str.isdigit, "".join(texts(page, "#in-view, #fps, #p99"))))


def test_a_killed_station_shows_as_such_and_the_page_follows_the_next(page, spawn, open_line):
    port = free_port()
    station = spawn("run", sim(), "--no-display", "--web", port)
    wait_until(lambda: listens(port))
    page.goto(f"http://127.0.0.1:{port}/")
    wait_for_state(page, "running")
    first = page.inner_text("#run")
    station.kill()
    wait_for_state(page, "offline")
    assert page.inner_text("#veil") == "Not live"
    assert "These figures are from" in page.inner_text("#causes")
    assert not any(map(str.isdigit, page.inner_text("#fps")))
    assert f"http://127.0.0.1:{port}/ for this machine only" in station.communicate()[1]
    open_line(sim(), port=port).start()
    wait_for_state(page, "running")
    assert page.inner_text("#run") != first


def test_a_run_with_only_a_python_check_shows_its_verdicts_and_its_reason(page, open_line):
    line = open_line(sim(frames=120, **WASHERS), checks=[lambda view: None if view.part.id % 2 else "Tâche bleue"])
    rows = watch_to_the_end(page, line)
    failed = sum(row["verdict"] == "FAIL" for row in rows)
    assert [page.inner_text(name) for name in ("#PASS", "#FAIL")] == [str(len(rows) - failed), str(failed)]
    assert page.is_visible("#yield")
    assert page.is_visible("#rejects li img")
    assert counts_in(page, "reasons") == {"Tâche bleue": failed}
    assert charted_diameters(page) == {row["part_id"]: float(row["outer_diameter_px"]) for row in rows}


def test_rejects_can_be_held_filtered_gone_back_through_and_enlarged(page, open_line):
    faults = {"bad_share": 1, "faults": ["burr", "oversize"], "min_fault_px": 4, "max_fault_px": 5, "parts_in_view": 8}
    line = open_line(sim(**WASHERS | faults), RECIPE).start()
    page.goto(line.url)
    wait_until(lambda: line.figures()["counted"] > 34)
    page.click("#hold")
    page.wait_for_selector("#older")
    first = texts(page, "#rejects li")
    counted = line.figures()["counted"]
    wait_until(lambda: line.figures()["counted"] > counted + 2)
    assert texts(page, "#rejects li") == first
    assert len(first) == 24
    page.click("#older")
    page.wait_for_selector("#older", state="hidden")
    oldest = next(row for row in table(line.parts_csv) if row["crossed"] == "true")
    assert f"Part {oldest['part_id']} " in texts(page, "#rejects li")[-1]
    page.select_option("#reason", "burr")
    wait_until(lambda: all("outer rim" in card for card in texts(page, "#rejects li")))
    page.locator("#rejects li").last.click()
    assert "is over 0.4" in page.inner_text("#large")
    assert page.locator("#large img").bounding_box()["width"] > 500
    picture = cv2.imdecode(np.frombuffer(line.request("/" + page.get_attribute("#large img", "src"))[1], np.uint8), 1)
    assert (picture[..., 2].astype(int) - picture[..., 1] > 60).sum() > 20  # the red ring


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (1920, 1080), (3840, 2160), (360, 740)])
def test_a_wall_screen_needs_no_scrolling_and_a_phone_shows_rejects_near_the_top(page, open_line, width, height):
    line = open_line(sim(frames=150, paced=False, bad_share=0.7, min_fault_px=3, **WASHERS), RECIPE)
    page.set_viewport_size({"width": width, "height": height})
    watch_to_the_end(page, line)
    card = page.locator("#rejects li").first.bounding_box()
    assert card["y"] + card["height"] < height
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert width < 1000 or page.evaluate("document.documentElement.scrollHeight") == height


def test_a_stopped_belt_and_an_error_are_named_and_an_ended_run_later_shows_as_offline(page, open_line, monkeypatch):
    line = open_line(sim(speed_px_per_frame=0, start_fill=1)).start()
    page.clock.install()
    page.goto(line.url)
    wait_for_state(page, "still")
    monkeypatch.setattr(Pipeline, "run_deferred", lambda _: 1 / 0)
    line.station.done.wait(60)
    line.finish()
    wait_for_state(page, "failed")
    assert "division by zero" in page.inner_text("#causes")
    page.clock.fast_forward(20_000)
    wait_for_state(page, "offline")
    assert "no other has begun. division by zero" in page.inner_text("#causes")


def test_a_slow_link_gets_smaller_pictures_and_no_alarm(page, open_line):
    line = open_line(sim(noise_levels=8)).start()
    page.goto(line.url)
    wait_for_state(page, "running")
    link = {"offline": False, "latency": 0, "downloadThroughput": 20_000, "uploadThroughput": 20_000}
    noting = "() => (window.alarm ||= document.body.dataset.state === 'offline')"
    page.evaluate(f"new MutationObserver({noting}).observe(document.body, {{attributes: true}})")
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", link)
    wait_until(lambda: page.evaluate("picture.width") == 480)
    assert not page.evaluate("window.alarm")


def test_each_product_has_its_named_chart(page, open_line):
    products = {
        name: {"outer_diameter_px": {"nominal": size, "tolerance": 2.5}} for name, size in ((MARKUP, 43), ("big", 49))
    }
    watch_to_the_end(page, open_line(sim(frames=200, paced=False), json.dumps({"part": {"products": products}})))
    assert texts(page, "#charts h2 span:first-child") == [f"{name}: Outer diameter, px" for name in products]
    assert texts(page, "#charts text.limit") == ["40.5", "45.5", "46.5", "51.5"]


def test_the_page_triggers_and_lists_a_picture_with_too_few_parts(page, open_line):
    line = open_line(
        sim(), "counting: {mode: triggered, expect_parts: 50}\noutputs: {web: {allow_commands: true}}"
    ).start()
    page.goto(line.url)
    wait_for_state(page, "running")
    page.click("#trigger")
    page.wait_for_selector("#rejects li:has-text('where 50 belong') img")
    assert texts(page, "#what, #counted, #FAIL") == ["Triggers", "1", "1"]
    assert page.inner_text("#result-verdict") == "FAIL"
    assert not page.inner_text("#veil")

    line.station.hold(True)  # as in a changeover, when a trigger gets no picture
    line.station.trigger()
    line.station.hold(False)
    page.wait_for_selector("#result.UNKNOWN")
    assert texts(page, "#result-verdict, #result-reasons, #veil") == ["UNKNOWN", "no picture", "No picture"]
    assert page.locator("#result-verdict").bounding_box()["height"] > 50
    assert not page.evaluate("picture.getContext('2d').getImageData(0, 0, 1280, 720).data.some(Boolean)")
    page.click("#trigger")
    page.wait_for_selector("#result.FAIL:has-text('Trigger 2')")
    assert not page.inner_text("#veil")
