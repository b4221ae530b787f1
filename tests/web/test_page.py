"""The live page in Chromium."""

import json
import math
import threading
from collections import Counter

import cv2
import pytest

from lastream.errors import SourceError
from lastream.outputs.health import Fault
from lastream.pipeline import Pipeline
from tests.browser import browser, needs_browser, page  # noqa: F401
from tests.peers import free_port, listens, needs
from tests.runs import ROOT, belt, sim, table, wait_until

# ruff: noqa: F811 - the fixture `page` is imported
pytestmark = [needs_browser, needs(modules=["tornado", "prometheus_client"])]

WASHERS = {"min_diameter_px": 48, "max_diameter_px": 48, "speed_px_per_frame": 8}
RECIPE = "calibration: {mm_per_px: 0.25}\npart: {outer_diameter_mm: {min: 11.7, max: 12.3}, rim_defect_mm: {max: 0.4}}"
MARKUP = "<b>x</b>"


def reach(page, state):
    page.wait_for_selector(f"body[data-state={state}]")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def listed(page, name):
    return dict(zip(texts(page, f"#{name} dt"), map(int, texts(page, f"#{name} dd")), strict=True))


def watch_to_the_end(page, line):
    """Gives the rows of the parts that crossed."""
    page.goto(line.url)
    page.wait_for_selector("#run:has-text('Run')")
    assert page.inner_text("#state").startswith("Starting")
    assert line.start().station.done.wait(60)
    line.finish()
    reach(page, "ended")
    rows = table(line.parts_csv)
    crossed = [row for row in rows if row["crossed"] == "true"]
    assert texts(page, "#counted, #uncrossed") == [str(len(crossed)), str(len(rows) - len(crossed))]
    return crossed


def charted(page):
    pairs = (title.removeprefix("Part ").split(": ") for title in texts(page, "#outer_diameter title"))
    return {part: float(value) for part, value in pairs}


def test_the_numbers_are_those_of_parts_csv(page, open_line):
    line = open_line(sim(frames=240, bad_share=0.4, min_fault_px=3, max_fault_px=4, **WASHERS), RECIPE)
    rows = watch_to_the_end(page, line)
    verdicts = Counter(row["verdict"] for row in rows)
    assert verdicts["PASS"] > 2 < verdicts["FAIL"]
    for verdict in ("PASS", "FAIL", "UNKNOWN"):
        assert page.inner_text(f"#{verdict}") == str(verdicts[verdict])
    assert page.inner_text("#yield") == f"{math.floor(1000 * verdicts['PASS'] / len(rows)) / 10}%"
    assert listed(page, "reasons") == Counter(name.replace("_", " ") for row in rows for name in row["reasons"].split())
    assert charted(page) == {
        row["part_id"]: float(row["outer_diameter_mm"]) for row in rows if row["outer_diameter_mm"]
    }
    assert texts(page, "#outer_diameter text.limit") == ["11.7", "12.3"]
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
    frames, simulated = tmp_path / MARKUP, belt(frames=60, **WASHERS)
    frames.mkdir(parents=True)
    for index in range(60):
        cv2.imwrite(str(frames / f"{index:03}.png"), simulated.render(index))
    rows = watch_to_the_end(page, open_line(frames))
    assert rows and charted(page) == pytest.approx(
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
    assert classes[MARKUP] and Counter(listed(page, "classes")) == classes
    assert MARKUP in page.inner_text("#rejects")
    assert not page.locator("b", has_text="x").count()


def test_limits_follow_a_reload_and_a_doubtful_part_is_no_pass(page, open_line):
    line = open_line(sim(**WASHERS), RECIPE).start()
    page.goto(line.url)
    page.wait_for_selector("path.part.PASS", state="attached")
    line.job.write_text(RECIPE.replace("12.3", "12.0"))  # the parts' very size
    line.run.reload()
    page.wait_for_selector("#rejects li.UNKNOWN")
    assert texts(page, "#outer_diameter text.limit") == ["11.7", "12"]
    assert page.get_attribute("path.limit", "d").count("M") == 3  # the lower limit, and the upper before and after
    assert page.inner_text("#run").endswith("recipe 2")
    assert page.locator("path.part.UNKNOWN").count() and page.inner_text("#yield") != "100.0%"


def test_faults_never_look_like_an_empty_belt(page, open_line, monkeypatch):
    line = open_line(sim(**WASHERS), RECIPE).start()
    page.goto(line.url)
    reach(page, "running")
    assert page.inner_text("#p99").endswith(" ms") and not page.inner_text("#veil")

    line.station.health.watch(Fault.LIGHTING, lambda: MARKUP)
    reach(page, "fault")
    assert texts(page, "#state, #causes") == ["Fault: still counting", f"lighting: {MARKUP}"]

    moving, answer = threading.Event(), Pipeline.step
    monkeypatch.setattr(Pipeline, "step", lambda *both, **how: moving.wait(30) and answer(*both, **how))
    reach(page, "blind")
    assert page.inner_text("#state") == "Stuck: not counting"
    moving.set()
    reach(page, "fault")

    def unplugged(source):
        raise SourceError("The cable is out.")

    monkeypatch.setattr(type(line.source), "read", unplugged)
    reach(page, "blind")
    assert page.inner_text("#state") == "No picture: not counting" and "The cable is out." in page.inner_text("#causes")
    assert page.inner_text("#veil") and not any(map(str.isdigit, "".join(texts(page, "#in-view, #fps, #p99"))))


def test_a_killed_station_shows_as_such_and_the_page_follows_the_next(page, spawn, open_line):
    port = free_port()
    station = spawn("run", sim(), "--no-display", "--web", port)
    wait_until(lambda: listens(port))
    page.goto(f"http://127.0.0.1:{port}/")
    reach(page, "running")
    first = page.inner_text("#run")
    station.kill()
    reach(page, "offline")
    assert page.inner_text("#veil") == "Not live" and "These figures are from" in page.inner_text("#causes")
    assert not any(map(str.isdigit, page.inner_text("#fps")))
    assert f"http://127.0.0.1:{port}/ for this machine only" in station.communicate()[1]
    open_line(sim(), port=port).start()
    reach(page, "running")
    assert page.inner_text("#run") != first


def test_a_run_with_only_a_python_check_shows_its_verdicts_and_its_word(page, open_line):
    line = open_line(sim(frames=120, **WASHERS), checks=[lambda view: None if view.part.id % 2 else "Tâche bleue"])
    rows = watch_to_the_end(page, line)
    failed = sum(row["verdict"] == "FAIL" for row in rows)
    assert [page.inner_text(name) for name in ("#PASS", "#FAIL")] == [str(len(rows) - failed), str(failed)]
    assert page.is_visible("#yield") and page.is_visible("#rejects li img")
    assert listed(page, "reasons") == {"Tâche bleue": failed}
    assert charted(page) == {row["part_id"]: float(row["outer_diameter_px"]) for row in rows}
