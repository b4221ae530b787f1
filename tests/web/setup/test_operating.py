"""From a run to its set-up and back, on one port."""

import json
import socket
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

import pytest

from lastream.config import load_config
from lastream.config.links.web import WEB_SECRET
from tests.browser import browser, needs_browser, page  # noqa: F401
from tests.desktop import OWN_CONSOLE, WINDOWS, press
from tests.peers import free_port, needs
from tests.runs import line_count, sim, table, wait_until

# ruff: noqa: F811 - the fixture `page` is imported
pytestmark = [pytest.mark.slow, needs(modules=["tornado", "prometheus_client"])]

SECRET = "twelve-letters"
BELT = sim(min_diameter_px=50, max_diameter_px=50, start_fill=1, speed_px_per_frame=10, exposure=0.02)
JOB = "part: {outer_diameter_px: {min: 45, max: 55}}\n"
NARROW = {"path": ["part", "outer_diameter_px"], "keys": {"min": 40, "max": 45}}


class StationProcess:
    def __init__(self, spawn, tmp_path, *options, **env):
        self.port = free_port()
        self._runs = tmp_path / "runs"
        command = "run", BELT, "--web", self.port, "--no-display", "--out", "runs/a", *options
        self.process = spawn(*command, env=env, **OWN_CONSOLE)

    def request(self, path, body=None, secret=SECRET):
        """The status is None while nothing listens."""
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as link:
            data = body if body is None or path == "/lot" else json.dumps(body)
            link.request("GET" if body is None else "POST", path, data, {"X-Lastream": secret})
            answer = link.getresponse()
            return answer.status, answer.read()
        assert self.process.poll() is None, self.process.stderr.read()
        return None, b""

    def state(self):
        """Wait for the set-up to answer, and return its state."""

        def body_if_served():
            status, body = self.request("/api/state")
            return body if status == 200 else None

        return json.loads(wait_until(body_if_served))

    def set_up(self):
        assert self.request("/setup", {})[0] == 200
        return self.state()

    def wait_for_parts(self, run):
        wait_until(lambda: self.request("/metrics")[0] == 200 and line_count(self._runs / run / "parts.csv") > 2, 200)

    def rows(self, run, *columns):
        rows = table(self._runs / run / "parts.csv")
        return {tuple(row[column] for column in columns) for row in rows if row["crossed"] == "true"}

    def stop(self):
        press("ctrl-break" if WINDOWS else "close", self.process)
        errors = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0, errors
        return errors


class SetupProcess(StationProcess):
    def __init__(self, spawn, **env):
        self.port = free_port()
        self.process = spawn("setup", BELT, "--port", self.port, "--no-browser", env=env, **OWN_CONSOLE)


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for systemd")
def test_an_engineer_goes_to_the_set_up_and_back_and_an_operator_cannot(spawn, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(JOB)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0lastream-test-{free_port()}")
        env = {WEB_SECRET: SECRET, "NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()}
        station = StationProcess(spawn, tmp_path, "--config", job, "--lot", "L 7", **env)
        station.wait_for_parts("a")
        assert station.request("/setup", {}, secret="-")[0] == 401

        job.write_text("part: [")
        assert station.request("/setup", {})[0] == 200
        wait_until(lambda: "the run goes on" in (tmp_path / "runs/a/events.csv").read_text())
        job.write_text(JOB)

        first_id = station.set_up()["job"]["id"]
        assert {station.request(f"/api/{step}", NARROW, "-")[0] for step in ("limit", "save", "leave")} == {401}
        assert station.request("/api/limit", NARROW)[0] == 200
        assert station.request("/api/leave", {})[0] == 200
        station.wait_for_parts("a-2")

        assert station.request("/lot", "L 8")[0] == 200
        wait_until(lambda: "L 8" in (tmp_path / "runs/a-2/parts.csv").read_text())
        station.set_up()
        assert station.request("/api/limit", NARROW)[0] == 200
        assert station.request("/api/save", {"name": "b"})[0] == 200
        doubts = wait_until(lambda: station.state()["doubts"])
        second_id = station.state()["job"]["id"]
        assert station.request("/api/save", {"name": "b", "despite": doubts, "run": True})[0] == 200
        station.wait_for_parts("a-3")
        station.stop()
        systemd.settimeout(60)
        assert [systemd.recv(99) for _ in range(4)] == [b"READY=1"] * 3 + [b"STOPPING=1"]
    assert [station.rows(run, "verdict", "job_id", "lot") for run in ("a", "a-2", "a-3")] == [
        {("PASS", first_id, "L 7")},
        {("PASS", first_id, "L 7"), ("PASS", first_id, "L 8")},
        {("FAIL", second_id, "L 8")},
    ]


@needs_browser
def test_under_a_folder_of_jobs_the_one_in_force_is_set_up(page, spawn, tmp_path):
    (tmp_path / "jobs").mkdir()
    for name in ("1-small", "2-large"):
        (tmp_path / f"jobs/{name}.yaml").write_text(JOB)
    station = StationProcess(spawn, tmp_path, "--jobs", "jobs", "--job", 2, **{WEB_SECRET: SECRET})
    station.wait_for_parts("a")
    page.set_default_timeout(60_000)
    page.on("dialog", lambda dialog: dialog.accept(SECRET))
    page.goto(f"http://127.0.0.1:{station.port}/")
    page.click("#set-up")
    page.wait_for_selector("#marks polygon")
    assert page.input_value("#saving [name=name]") == "2-large"
    assert station.request("/api/save", {"name": "large"})[0] == 200
    assert "must stay 2-large" in wait_until(lambda: station.state()["problem"])

    with socket.create_server(("127.0.0.1", 0)) as taken:
        modbus = f"outputs: {{modbus: {{host: 127.0.0.1, port: {taken.getsockname()[1]}}}}}\n"
        (tmp_path / "jobs/2-large.yaml").write_text(JOB + modbus)
        assert station.request("/api/leave", {})[0] == 200
        wait_until(lambda: "The run did not start" in station.state()["problem"])
    (tmp_path / "jobs/2-large.yaml").write_text(JOB)

    page.click("[href='#limits']")
    page.fill("#charts [name=max]", "56")
    page.click("[href='#save']")
    page.click("#run")
    page.wait_for_selector("#set-up")
    assert page.evaluate("sessionStorage.length") == 0
    station.wait_for_parts("a-2")
    station.stop()
    assert station.rows("a-2", "job") == {("2",)}
    assert station.rows("a-2", "job_id") != station.rows("a", "job_id")
    assert load_config(tmp_path / "jobs/2-large.yaml").part.outer_diameter_px.max == 56


@pytest.mark.parametrize(("secret", "status"), [("", 200), (SECRET, 401)])
def test_the_run_after_setup_takes_commands_from_whoever_could_use_the_set_up(spawn, tmp_path, secret, status):
    (tmp_path / "job.yaml").write_text(JOB)
    station = SetupProcess(spawn, **{WEB_SECRET: secret})
    station.state()
    assert station.request("/api/leave", {})[0] == 200
    wait_until(lambda: b"\nlastream_ready 1" in station.request("/metrics")[1], 200)
    assert station.request("/lot", "A-1", secret="-")[0] == status
    assert station.request("/lot", "A-2")[0] == 200
    assert (tmp_path / "job.yaml").read_text() == JOB
    station.stop()


def test_a_run_with_no_secret_has_no_set_up(spawn, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(JOB + "outputs: {web: {allow_commands: true}}\n")
    station = StationProcess(spawn, tmp_path, "--config", job, **{WEB_SECRET: ""})
    station.wait_for_parts("a")
    assert station.request("/setup", {})[0] in range(400, 500)
    assert "The set-up is at" not in station.stop()
