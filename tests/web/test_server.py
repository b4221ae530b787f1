"""The page's server: metrics, refusals, and what viewers cost."""

import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import cv2
import numpy as np
import pytest

from lastream.outputs.crops import thumbnail
from lastream.outputs.display import Display
from lastream.web.rejects import JPEG_QUALITY, THUMBNAIL_PX
from tests.peers import free_port, listening_addresses, listens, needs
from tests.runs import PACKAGE, ROOT, sim, table, wait_until

pytestmark = [pytest.mark.slow, needs(modules=["tornado", "prometheus_client"])]

BELT = {"min_diameter_px": 48, "max_diameter_px": 48, "speed_px_per_frame": 8, "bad_share": 0.4, "min_fault_px": 3}
RECIPE = "part: {outer_diameter_px: {min: 47, max: 49}, rim_defect_px: {max: 1.5}}"

SORTING = "\ncounting: {lanes: 2, batch: 2}\ngrades: {by: x_px, from: {010: 0}}"


def metrics_of(line):
    lines = line.request("/metrics")[1].decode().splitlines()
    return {name: float(value) for name, value in (text.rsplit(" ", 1) for text in lines if text[0] != "#")}


def wait_for_frames(line, count):
    target = line.station.health.frames + count
    wait_until(lambda: line.station.health.frames > target)


@needs("promtool")
def test_metrics_are_valid_and_agree_with_the_tables(open_line, tmp_path):
    model = (ROOT / "config/examples/fasteners.json").read_text().replace('"nut"', r'"a \"b\" \\ <é>"')
    (tmp_path / "model.json").write_text(model, encoding="utf-8")
    line = open_line(sim(frames=120, **BELT), RECIPE + "\nidentify: {model: model.json}" + SORTING)
    assert metrics_of(line)["lastream_ready"] == metrics_of(line)['lastream_classes_total{class="washer"}'] == 0
    line.start()
    wait_until(lambda: metrics_of(line)["lastream_ready"])
    line.station.done.wait(60)
    line.figures()
    found = metrics_of(line)
    subprocess.run(["promtool", "check", "metrics"], input=line.request("/metrics")[1], check=True)
    line.finish()
    crossed = [row for row in table(line.parts_csv) if row["crossed"] == "true"]
    assert found["lastream_parts_total"] == len(crossed) > 3
    for verdict, count in Counter(row["verdict"] for row in crossed).items():
        assert found[f'lastream_verdicts_total{{verdict="{verdict}"}}'] == count
    for lane in "12":
        assert found[f'lastream_lanes_total{{lane="{lane}"}}'] == sum(row["lane"] == lane for row in crossed)
    assert found['lastream_grades_total{grade="010"}'] == len(crossed)
    assert found["lastream_batches_total"] == sum(row["verdict"] == "PASS" for row in crossed) // 2
    assert r'lastream_classes_total{class="a \"b\" \\ <é>"}' in found
    latencies_ms = [float(row["latency_ms"]) for row in table(line.run.folder / "frames.csv")]
    assert found["lastream_frames_total"] == len(latencies_ms)
    assert found["lastream_latency_seconds_sum"] == pytest.approx(sum(latencies_ms) / 1e3, abs=1e-3)
    within = found['lastream_latency_seconds_bucket{le="0.005"}']
    assert sum(ms < 4.99 for ms in latencies_ms) <= within <= sum(ms < 5.01 for ms in latencies_ms)


def test_it_serves_only_the_page_and_only_on_loopback(open_line):
    line = open_line(sim())
    assert listening_addresses(line.port) == ["127.0.0.1"]
    for path in ("/", "/live", "/metrics", "/rejects/1.jpg"):
        assert line.request(path, Host="example.test")[0] == 403
        assert line.request(path, Host="127.0.0.1.example.test:80")[0] == 403
        assert line.request(path, "POST")[0] == 405
    for host in ("localhost:9000", "LOCALHOST", "[::1]:9000"):
        assert line.request("/", Host=host)[0] == 200
    for path in ("/parts.csv", "/run.json", "/../routes.py", "/rejects/../run.json", "/rejects/1.jpg"):
        assert line.request(path)[0] == 404


def test_a_picture_is_drawn_only_for_viewers_and_once_for_all(open_line, monkeypatch):
    line = open_line(sim())
    drawn = []
    real_draw = Display.draw

    def counted_draw(*arguments):
        drawn.append(1)
        return real_draw(*arguments)

    monkeypatch.setattr(Display, "draw", counted_draw)
    wait_for_frames(line.start(), 30)
    line.request("/metrics")
    assert not drawn
    with ThreadPoolExecutor(6) as viewers:
        updates = list(viewers.map(lambda _: line.request("/live")[1], range(24)))
    wait_for_frames(line, 30)
    assert len(drawn) == len(set(updates)) < 12


def test_stalled_viewers_hold_up_nothing_and_make_way(open_line, monkeypatch):
    monkeypatch.setattr("lastream.web.server.MAX_CONNECTIONS", 4)
    line = open_line(sim()).start()
    with ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(("127.0.0.1", line.port), 20)) for _ in range(6)]
        assert stalled[0].recv(1) == stalled[1].recv(1) == b""
        for viewer in stalled[2:]:
            viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            viewer.sendall(b"GET /live HTTP/1.1\r\nHost: localhost\r\n\r\n" * 50)
        wait_for_frames(line, 40)
        assert line.figures()["state"] == "running"
        line.finish()
    assert not any(output.lost or output.failed for output in line.totals.outputs)
    assert not listens(line.port)


def test_the_stand_in_viewer_follows_a_run_to_its_end(open_line):
    from tools.benchmarks import viewer

    assert set(viewer.FILES) == {
        f"/{file.name}".removesuffix("index.html") for file in (PACKAGE / "web/page").iterdir()
    }
    line = open_line(sim(**BELT), RECIPE).start()
    wait_until(lambda: line.figures()["rejects"])
    with subprocess.Popen([sys.executable, viewer.__file__, str(line.port)], stdout=subprocess.PIPE) as process:
        try:
            assert int(process.stdout.readline()) > 5000
            line.finish()
            assert process.wait(20) == 0
        finally:
            process.kill()


def test_the_port_on_the_command_line_wins_and_the_recipe_still_reloads(open_line):
    line = open_line(sim(), f"{RECIPE}\noutputs: {{web: {{host: localhost, port: {free_port()}}}}}").start()
    line.run.reload()
    wait_until(lambda: line.figures()["recipe"] == 2)


def test_a_port_in_use_is_an_error_before_any_folder(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        (tmp_path / "job.yaml").write_text(f"outputs: {{web: {{port: {port}}}}}")
        for options in (("run", sim(), "--config", "job.yaml"), ("demo", "--web", port)):
            outcome = cli(*options, "--out", "run")
            assert outcome.status == 1
            assert f"port {port}: Address already in use" in " ".join(outcome.err.split())
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_is_an_error_before_any_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tornado", None)
    outcome = cli("run", sim(), "--web", free_port(), "--out", "run")
    assert outcome.status == 1
    assert "extra 'web'" in outcome.err
    assert not (tmp_path / "run").exists()


def test_a_large_12_bit_crop_becomes_a_small_bright_thumbnail():
    picture = cv2.imdecode(
        np.frombuffer(thumbnail(np.full((1000, 2000), 4000, np.uint16), THUMBNAIL_PX, JPEG_QUALITY), np.uint8), 0
    )
    assert picture.shape == (160, 320)
    assert picture.min() > 240


@needs("promtool")
def test_metrics_count_the_reasons_of_a_python_check(open_line):
    line = open_line(sim(frames=90, paced=False), checks=[lambda view: "Tâche"]).start()
    assert line.station.done.wait(60)
    counted = line.figures()["counted"]
    subprocess.run(["promtool", "check", "metrics"], input=line.request("/metrics")[1], check=True)
    found = metrics_of(line)
    assert found['lastream_reasons_total{reason="Tâche"}'] == found['lastream_verdicts_total{verdict="FAIL"}']
    assert found["lastream_parts_total"] == found['lastream_verdicts_total{verdict="FAIL"}'] == counted > 0


@pytest.mark.parametrize(
    ("web", "secret", "headers", "status"),
    [
        ("{}", "", {"X-Lastream": "-"}, 403),
        ("{allow_commands: true}", "", {}, 403),
        ("{allow_commands: true}", "", {"X-Lastream": "-", "Origin": "http://example.test"}, 403),
        ("{allow_commands: true}", "", {"X-Lastream": "-"}, 200),
        ("{}", "twelve letters", {"X-Lastream": "a guess"}, 401),
        ("{}", "twelve letters", {"X-Lastream": "twelve%20letters"}, 200),
    ],
)
def test_the_page_is_read_only_unless_commands_are_allowed(open_line, monkeypatch, web, secret, headers, status):
    monkeypatch.setenv("LASTREAM_WEB_SECRET", secret)
    line = open_line(sim(), f"counting: {{mode: triggered}}\noutputs: {{web: {web}}}").start()
    assert line.request("/trigger", "POST", **headers)[0] == status
    line.finish()
    assert line.totals.triggers.counted == (status == 200)


def test_off_loopback_commands_need_a_secret(open_line, monkeypatch):
    monkeypatch.delenv("LASTREAM_WEB_SECRET", raising=False)
    from lastream.web import server

    listen = server._listen
    monkeypatch.setattr(server, "_listen", lambda host, port: listen("127.0.0.1", port))
    line = open_line(
        sim(), "counting: {mode: triggered}\noutputs: {web: {host: 0.0.0.0, allow_commands: true}}"
    ).start()
    status, why = line.request("/trigger", "POST", **{"X-Lastream": "-"})
    assert status == 403
    assert b"needs a secret" in why
