import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from lastream.config import load_config
from lastream.config.job import Job
from lastream.config.version import Version
from lastream.kernels.loading import kernel_groups, warm_up
from lastream.sources import open_source
from lastream.station.run import Run, RunOptions
from tests.peers import free_port


class WatchedRun:
    """A production line: a run with a live page, in this process. It has not started yet."""

    def __init__(self, folder, source, job, port, checks, out="run", lot=None):
        self.port = port or free_port()
        self.job = folder / "job.yaml"
        self.url = f"http://127.0.0.1:{self.port}/"
        self.job.write_text(job or "{}", encoding="utf-8")
        config = load_config(self.job)
        warm_up(kernel_groups("la", True))
        self.source = open_source(str(source), config.source, config.simulator)
        options = RunOptions(out=folder / out, config_file=self.job, web_port=self.port, lot=lot)
        self.run = Run(self.source, Job(Version(config, "job"), checks), options)
        self.station = self.run.station
        self.parts_csv = folder / out / "parts.csv"
        self.totals = None
        self._started = False

    def start(self):
        self._started = True
        self.station.start()
        return self

    def finish(self):
        if not self._started:
            self.start()
        self.totals = self.totals or self.station.finish()

    def request(self, path, method="GET", body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=20)) as connection:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            return answer.status, answer.read()

    def figures(self):
        """Return the JSON of the page's next update."""
        return json.loads(self.request("/live")[1].partition(b"\n")[0])


@pytest.fixture
def open_line(tmp_path):
    with ExitStack() as stack:

        def opened(source, job="", port=None, checks=(), **options):
            line = WatchedRun(tmp_path, source, job, port, checks, **options)
            stack.callback(line.finish)
            return line

        yield opened
