"""Addresses and refusals, on loopback. tools/drills/rtsp.py reads from a real server."""

import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from lastream.sources import SourceSettings, open_source, safe_name
from lastream.values.errors import SourceError

pytestmark = pytest.mark.slow


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def server():
    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(self.server.answer + b"\r\nCSeq: 1\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("rtsp://cam:8554/main", "rtsp://cam:8554/main"),
        ("rtsp://admin:hunter2@cam/main", "rtsp://cam/main"),
        ("rtsps://admin:hun@ter/2#?x@[::1]:322/main", "rtsps://[::1]:322/main"),
        ("rtsp://cam/main?u=admin&p=hunter2", "rtsp://cam/main?***"),
        ("rtsp://cam/main?password=hun@ter2", "rtsp://cam/main?***"),
        ("rtsp://cam/main?p=hun@ter2", "rtsp://***"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=admin_password=***"),
        ("rtsp://admin:hunter2", "rtsp://***"),
        ("rtsp//admin:hunter2@cam/main", "cam/main"),
        ("admin:hunter2@cam/main", "cam/main"),
        ("clips/belt@2x.mp4", "clips/belt@2x.mp4"),
        ("C:/clips/belt@2x.mp4", "C:/clips/belt@2x.mp4"),
        ("sim:frames=3", "sim:frames=3"),
    ],
)
def test_names_hold_no_secret(spec, name):
    assert safe_name(spec) == name


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("rtsp://admin:hunter2@", "refused"),
        (" RTSP://admin:hunter2@", "refused"),
        ("rtsp://127.0.0.1:hunter2/x@", "%2F"),
        ("rtsp:/admin:hunter2@", "address is not"),
        ("rtps://admin:hunter2@", "a source is"),
        ("admin:hunter2@", "a source is"),
    ],
)
def test_errors_name_the_cause_and_not_the_password(closed_port, start, cause):
    with pytest.raises(SourceError, match=cause) as error:
        open_source(f"{start}127.0.0.1:{closed_port}/main")
    assert "hunter2" not in str(error.value) and f"127.0.0.1:{closed_port}" in str(error.value)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"RTSP/1.0 401 Unauthorized", "password is wrong"),
        (b"RTSP/1.0 404 Not Found", "no stream at this path"),
        (b"RTSP/1.0 503 Unavailable", "status 503"),
        (b"HTTP/1.1 400 Bad Request", "not an RTSP server"),
    ],
)
def test_a_refusal_names_the_cause(server, answer, cause):
    server.answer = answer
    with pytest.raises(SourceError, match=cause):
        open_source(f"rtsp://admin:hunter2@127.0.0.1:{server.server_address[1]}/main")


def test_a_silent_server_ends_in_an_error():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(SourceError, match="does not answer"):
        open_source(f"rtsp://127.0.0.1:{silent.getsockname()[1]}/main", SourceSettings(open_timeout_s=0.1))


def test_the_libraries_own_logs_do_not_quote_the_password(closed_port):
    program = "import sys, lastream.sources as s; s.open_source(sys.argv[1])"
    verbose = {"OPENCV_LOG_LEVEL": "DEBUG", "OPENCV_VIDEOIO_DEBUG": "1", "OPENCV_FFMPEG_LOGLEVEL": "56"}
    command = [sys.executable, "-c", program, f"rtsp://admin:hunter2@127.0.0.1:{closed_port}/main"]
    run = subprocess.run(command, env=os.environ | verbose, capture_output=True, text=True)
    assert "refused" in run.stderr and "hunter2" not in run.stdout + run.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="FFmpeg is a plug-in there")
def test_ffmpeg_is_silent_in_a_program_that_has_opened_a_video_before(closed_port):
    program = """if True:
        import sys, cv2
        cv2.VideoCapture("recordings/washers.mp4").read()
        from lastream.sources.opencv import configure_opencv
        configure_opencv()
        cv2.VideoCapture(sys.argv[1], cv2.CAP_FFMPEG)
    """
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OPENCV_")}
    command = [sys.executable, "-c", program, f"rtsp://127.0.0.1:{closed_port}/main"]
    run = subprocess.run(command, env=plain, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert run.stdout + run.stderr == ""


INTERRUPTED_WHILE_OPENING = """
import sys, time
from lastream.sources import SourceSettings, open_source
from lastream.sources.driver_thread import exit_if_a_driver_hangs

class SlowShutdown:
    def __del__(self, sleep=time.sleep):
        sleep(3)

try:
    open_source(sys.argv[1], SourceSettings(open_timeout_s=2))
except KeyboardInterrupt:
    print("interrupted")
    sys.slow = SlowShutdown()
    exit_if_a_driver_hangs(130)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_while_opening_ends_the_process_without_an_abort():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        command = [sys.executable, "-c", INTERRUPTED_WHILE_OPENING, f"rtsp://127.0.0.1:{silent.getsockname()[1]}/a"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child, silent.accept()[0]:
            child.send_signal(signal.SIGINT)
            assert (child.communicate()[0], child.returncode) == ("interrupted\n", 130)
