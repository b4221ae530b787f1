"""Lots, the start-of-shift check and set-up on the live page."""

import json
from collections import Counter
from contextlib import closing
from itertools import cycle

import pytest

from lastream.config.links.web import WebSettings
from lastream.outputs.output import Event
from tests.browser import browser, needs_browser, page  # noqa: F401
from tests.peers import needs
from tests.runs import sim, table, wait_until
from tests.web.test_page import RECIPE, WASHERS, counts_in, texts, wait_for_state, watch_to_the_end
from tests.web.test_server import metrics_of

# ruff: noqa: F811 - the fixture `page` is imported
pytestmark = [pytest.mark.slow, needs(modules=["tornado", "prometheus_client"])]

BELT = sim(**WASHERS, parts_in_view=8)
COMMANDS = "\noutputs: {web: {allow_commands: true}}"
MARKUP_LOT = '=<img src=x onerror="throw 1">é'.ljust(64, "W")
SECRET = "twelve letters"
OWN_HEADER = {"X-Lastream": "none"}
NINE_REASONS = (
    "outer_diameter",
    "inner_diameter",
    "bore_offset",
    "roundness",
    "least_wall",
    "appearance",
    "unknown_class",
)
NINE_REASONS += ("scratch", "unrecognised")


def crossed_rows(line):
    return [row for row in table(line.parts_csv) if row["crossed"] == "true" and not row["shift_check"]]


def wait_for_more_parts(line, number=2):
    goal = line.figures()["counted"] + number
    wait_until(lambda: line.figures()["counted"] >= goal)


@needs_browser
def test_a_lot_is_typed_or_scanned_and_has_its_own_totals_through_a_restart(page, open_line):
    fails_odd_parts = [lambda view: "odd" if view.part.id % 2 else None]
    first = open_line(BELT, RECIPE + COMMANDS, checks=fails_odd_parts, lot="A").start()
    page.goto(first.url)
    wait_for_state(page, "running")
    wait_for_more_parts(first)
    page.click("#lot-name")
    for key in "B 1":
        page.keyboard.press(key)
        with page.expect_response("**/live"):  # an update comes between any two keys
            pass
    page.keyboard.press("Enter")
    page.wait_for_selector("#lot:text-is('B 1')")
    wait_for_more_parts(first)

    page.keyboard.type("x" * 65 + "\n")
    page.wait_for_selector("#refusal:has-text('up to 64')")
    page.focus("#begin-check")  # a reader does not care where the focus is, and may send Enter twice
    page.keyboard.type("A\n\n")
    page.wait_for_selector("#lot:text-is('A')")
    assert not page.is_visible("#refusal")
    wait_for_more_parts(first)
    first.finish()

    second = open_line(BELT, RECIPE + COMMANDS, first.port, fails_odd_parts, out="second").start()
    wait_for_more_parts(second)
    page.wait_for_selector(f"#run:has-text('{second.figures()['run']}')")
    second.finish()
    wait_for_state(page, "ended")
    rows = crossed_rows(first) + crossed_rows(second)
    lots = Counter(row["lot"] for row in rows)
    verdicts = Counter(row["verdict"] for row in rows if row["lot"] == "A")
    assert texts(page, "#job-name, #job-id, #lot, #counted") == ["job", rows[0]["job_id"], "A", str(lots["A"])]
    assert texts(page, "#PASS, #FAIL") == [str(verdicts["PASS"]), str(verdicts["FAIL"])]
    assert texts(page, "#earlier-rows td")[:3] == [f"job {rows[0]['job_id']}", "B 1", str(lots["B 1"])]
    assert [row["lot"] for row in table(first.run.folder / "lots.csv")] == ["A", "B 1", "A"]


def test_parts_count_for_the_version_and_lot_that_they_had_and_the_metrics_for_the_run(open_line):
    line = open_line(BELT, RECIPE + COMMANDS, checks=[lambda view: "odd"], lot="A").start()
    wait_for_more_parts(line)
    line.job.write_text(RECIPE.replace("12.3", "12.4") + COMMANDS)
    line.run.reload()
    wait_until(lambda: line.figures()["recipe"] == 2)
    wait_for_more_parts(line)
    assert line.request("/lot", "POST", '"é\\\r\n'.encode(), **OWN_HEADER)[0] == 200
    wait_until(lambda: line.figures()["lot"] == '"é\\')
    wait_for_more_parts(line)
    line.station.pause.set(True)
    wait_until(lambda: line.figures() and metrics_of(line)["lastream_parts_total"] == len(crossed_rows(line)))
    figures = line.figures()
    rows = crossed_rows(line)
    shown = {(each["job_id"], each["lot"]): each["counted"] for each in (figures, *figures["earlier"])}
    assert Counter(shown) == Counter((row["job_id"], row["lot"]) for row in rows)
    assert len(shown) >= 3
    reloaded_at = int(table(line.run.folder / "recipes.csv")[0]["frame"])
    assert any(row["recipe"] == "1" and int(row["frame"]) > reloaded_at for row in rows)
    own = [int(row["part_id"]) for row in rows if (row["job_id"], row["lot"]) == (figures["job_id"], figures["lot"])]
    assert figures["parts"]["charts"][0]["ids"] == own
    assert [int(card["id"]) for card in json.loads(line.request("/rejects")[1])] == own[::-1][:24]
    assert metrics_of(line)[rf'lastream_job_info{{job_id="{figures["job_id"]}",job_name="job",lot="\"é\\"}}'] == 1


@needs_browser
def test_an_operator_fails_cancels_and_passes_a_check_with_no_secret(page, open_line, monkeypatch):
    monkeypatch.setenv("LASTREAM_WEB_SECRET", SECRET)
    answer = [None]
    job = RECIPE + COMMANDS + "\nshift_check: {parts: 2, required: true}"
    line = open_line(BELT, job, checks=[lambda view: answer[0]]).start()
    page.goto(line.url)
    wait_for_state(page, "check-due")
    page.click("#begin-check")
    wait_for_state(page, "check-failed")
    assert "is known to be bad, but passed" in page.inner_text("#causes")
    line.station.hold(True)  # no part comes
    page.click("#begin-check")
    page.click("#cancel-check")
    page.wait_for_selector("#notice:has-text('cancelled')")
    answer[0] = "bad"
    line.station.hold(False)
    wait_for_more_parts(line, 8)  # until those that were looked at before have gone
    page.click("#begin-check")
    wait_for_state(page, "running")
    assert page.inner_text("#check").startswith("Check passed")
    assert not page.is_visible("#notice")
    page.route("**/check/begin", lambda route: route.abort())
    page.click("#begin-check")
    page.wait_for_selector("#refusal:has-text('did not answer')")
    line.finish()
    wait_for_state(page, "ended")
    assert not any(page.is_visible(part) for part in ("#refusal", "#lot-name", "#begin-check"))
    assert page.inner_text("#counted") == str(len(crossed_rows(line)))


@pytest.mark.parametrize(
    ("web", "secret", "operator", "set_up"),
    [
        ("{}", "", 403, 200),
        ("{}", SECRET, 401, 401),
        ("{allow_commands: true}", SECRET, 200, 401),
        ("{allow_commands: true, host: 0.0.0.0}", SECRET, 401, 401),
        ("{allow_commands: true, host: 0.0.0.0}", "", 403, 403),
    ],
)
def test_who_may_begin_a_lot_a_check_and_the_set_up(open_line, monkeypatch, web, secret, operator, set_up):
    from lastream.web import server

    listen = server._listen
    asked = []
    monkeypatch.setattr(server, "_listen", lambda host, port: listen("127.0.0.1", port))
    monkeypatch.setenv("LASTREAM_WEB_SECRET", secret)
    line = open_line(sim(), f"{RECIPE}\noutputs: {{web: {web}}}")
    line.run.controls.set_up = lambda: asked.append(True)
    for path, status in (
        ("/lot", operator),
        ("/check/begin", operator),
        ("/check/cancel", operator),
        ("/setup", set_up),
    ):
        assert line.request(path, "POST", b"A", **OWN_HEADER)[0] == status
        assert line.request(path, "POST", b"A")[0] == 403
        assert line.request(path, "POST", b"A", Origin="http://example.test", **OWN_HEADER)[0] == 403
    assert len(asked) == (set_up == 200)
    assert line.request("/trigger", "POST", **OWN_HEADER)[0] == (401 if secret else 403)
    assert line.request("/lot", "POST", b"\xff", **OWN_HEADER)[0] == (400 if operator == 200 else operator)


@needs_browser
def test_set_up_is_confirmed_asks_for_the_secret_and_opens_on_the_same_port(page, open_line, monkeypatch, tmp_path):
    from lastream.web.server import WebServer, application

    monkeypatch.setenv("LASTREAM_WEB_SECRET", SECRET)
    line = open_line(sim()).start()
    asked = []
    dialogs = []

    def answer_with_secret(dialog):
        dialogs.append(dialog.type)
        dialog.accept(SECRET)

    page.goto(line.url)
    wait_for_state(page, "running")
    assert not page.is_visible("#set-up")
    line.run.controls.set_up = lambda: asked.append(True)
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.click("#set-up")
    page.evaluate(f"sessionStorage.setItem('secret', '{SECRET}')")  # as an engineer left it
    page.on("dialog", answer_with_secret)
    page.click("#set-up")
    wait_until(lambda: page.title() and asked)
    assert dialogs == ["confirm", "prompt"]
    assert asked == [True]
    line.station.tell(Event("set-up refused", "The job is read-only."))
    page.wait_for_selector("#notice:has-text('read-only')")
    line.finish()
    (tmp_path / "index.html").write_text("<title>Another page</title><h1 id=other>Set-up</h1>")
    settings = WebSettings(port=line.port)
    with closing(WebServer(settings, application(settings, [], tmp_path))):
        page.wait_for_selector("#other")


@needs_browser
def test_nine_reasons_all_show_and_after_the_end_rejects_can_be_filtered_and_opened(page, open_line):
    products = {
        name: {"outer_diameter_px": {"nominal": size, "tolerance": 2.9}} for name, size in (("S", 43), ("L", 49))
    }
    reasons = {}
    next_reasons = cycle(NINE_REASONS)

    def in_turn(view):
        if view.part.id not in reasons:
            reasons[view.part.id] = next(next_reasons)
        return reasons[view.part.id]

    belt = sim(frames=200, paced=False, speed_px_per_frame=8, parts_in_view=8)
    grades = {"by": "outer_diameter_px", "from": {"<b>": 0, "010": 44, "1": 48}}
    job = {"part": {"products": products}, "counting": {"lanes": 4, "batch": 50}, "grades": grades}
    line = open_line(belt, json.dumps(job), checks=[in_turn], lot=MARKUP_LOT)
    rows = watch_to_the_end(page, line)
    for column, names in (("lane", "1234"), ("grade", grades["from"])):
        counts = Counter(row[column] for row in rows)
        assert list(counts_in(page, f"{column}s").items()) == [(name, counts[name]) for name in names]
    assert page.inner_text("#lot") == MARKUP_LOT
    assert len(counts_in(page, "reasons")) >= 9
    for width, height in ((1920, 950), (1366, 650), (390, 750)):
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        if width > 1000:
            assert page.evaluate("counts.scrollHeight <= counts.clientHeight")
            assert page.evaluate("document.documentElement.scrollHeight") == height

    page.select_option("#reason", "scratch")
    page.wait_for_selector("#only-kept")
    wanted = [row for row in reversed(rows) if "scratch" in row["reasons"]]
    assert len(wanted) > 1
    assert wanted[-1] not in rows[-8:]
    for card, row in zip(texts(page, "#rejects li"), wanted, strict=True):
        assert f"Part {row['part_id']} " in card
    page.locator("#rejects li").last.click()
    assert page.eval_on_selector("#large img", "image => image.decode().then(() => image.naturalWidth)") > 40
