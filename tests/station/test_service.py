"""The shipped unit, started as systemd would start it."""

import os
import re
import select
import shlex
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template
from types import SimpleNamespace

import psutil
import pytest

from lastream.sources import open_source
from lastream.station.systemd import SystemdNotifier
from lastream.values.errors import SourceError
from tests.isolation import ISOLATED, can_isolate
from tests.manual import examples
from tests.runs import ROOT, table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")

UNIT = (ROOT / "config/lastream.service").read_text()


def service(folder):
    """The unit's command and environment, with this folder for /etc/lastream, and the user's own cache."""
    lines = re.findall(r"(?m)^Environment=(?!XDG)(.*)", UNIT) + (folder / "environment").read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    command = re.search(r"(?m)^ExecStart=/opt/lastream/bin/(.*)", UNIT)[1].replace("/etc/lastream", str(folder))
    words = [Template(word).substitute(variables) for word in shlex.split(command)]
    own = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CACHE_HOME") if name in os.environ}
    (folder / "job.yaml").write_text("source: {open_timeout_s: 60}")
    return [sys.executable, "-m", *words], own | variables


@pytest.mark.slow
def test_a_password_reaches_the_camera_and_no_command_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as camera:
        address = f"rtsp://127.0.0.1:{camera.getsockname()[1]}/main?password=hunter2"
        (tmp_path / "environment").write_text(f"LASTREAM_SOURCE={address}")
        command, environment = service(tmp_path)
        station = psutil.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        camera.settimeout(200)
        with camera.accept()[0] as connection:
            request = connection.recv(4096).decode()
            shown = [process.cmdline() for process in [station, *station.children(recursive=True)]]
    error = station.communicate()[1]
    assert address in request
    assert "Cannot open rtsp://127.0.0.1" in error
    assert "hunter2" not in f"{shown} {error}"


@pytest.mark.slow
def test_the_manuals_steps_pass_the_login_profiles_gentl_path_to_the_service(tmp_path):
    if os.environ.get("CI") != "true" and not (find_spec("genicam") and can_isolate()):
        pytest.skip("needs genicam and a network namespace")
    producers = Path(find_spec("genicam").origin).parent
    (tmp_path / ".profile").write_text(f"export GENICAM_GENTL64_PATH='{producers}'")
    steps = re.findall(r".*> /etc/lastream/environment", examples("unattended.md", "Run unattended", "sh")[0])
    script = "\n".join(steps).replace("/etc/lastream/", "").replace("/dev/video0", "genicam:1")
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}, check=True)
    command, environment = service(tmp_path)
    command += ["--max-frames", "5", "--out", "run"]
    subprocess.run([*ISOLATED, *command], env=environment, cwd=tmp_path, check=True)
    assert len(table(tmp_path / "run/frames.csv")) == 5


def test_an_empty_variable_is_named(monkeypatch):
    monkeypatch.setenv("LASTREAM_SOURCE", " ")
    with pytest.raises(SourceError, match="LASTREAM_SOURCE is not set, or is empty"):
        open_source("env:LASTREAM_SOURCE")


@pytest.mark.parametrize(("watched", "pings"), [(os.getpid, True), (os.getppid, False)], ids=["itself", "its parent"])
def test_only_the_process_that_is_watched_pings(watched, pings, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # a free abstract name
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        monkeypatch.setenv("WATCHDOG_USEC", "1000000")
        monkeypatch.setenv("WATCHDOG_PID", str(watched()))
        SystemdNotifier(SimpleNamespace(is_awake=True)).ping()
        assert bool(select.select([systemd], [], [], 0)[0]) == pings
