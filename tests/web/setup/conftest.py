import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from lastream.config.links.web import WEB_SECRET, WebSettings
from tests.peers import free_port
from tests.runs import wait_until


class SetupClient:
    """Makes the requests that the page makes."""

    def __init__(self, port):
        self.port = port

    def request(self, path, body=None, headers=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            method = "GET" if body is None else "POST"
            connection.request(method, path, data, {"X-Lastream": "-"} if headers is None else headers)
            answer = connection.getresponse()
            return answer.status, answer.read()

    def view(self):
        return json.loads(self.request("/api/picture")[1].partition(b"\n")[0])

    def do(self, step, **arguments):
        """Run a step to its end, and return what went wrong. That is an empty string if nothing did."""
        status, answer = self.request(f"/api/{step}", arguments)
        wait_until(lambda: not self.view()["busy"], 120)
        return answer.decode() if status != 200 else self.state()["problem"]

    def save(self, name="job", anyway=False):
        """Save the job. Return what went wrong, or the doubts that stopped it, or an empty string if it was saved."""
        problem = self.do("save", name=name, despite=self.state()["doubts"] if anyway else [])
        return problem or " ".join(self.state()["doubts"])

    def state(self):
        return json.loads(self.request("/api/state")[1])


class Setup(SetupClient):
    """`lastream setup` in this process."""

    def __init__(self, stack, source, job, host):
        from lastream.web.setup.draft import Draft
        from lastream.web.setup.feed import open_feed
        from lastream.web.setup.server import SetupServer
        from lastream.web.setup.steps import Steps

        super().__init__(free_port())
        self.draft = Draft(job)
        self.url = f"http://127.0.0.1:{self.port}/"
        feed = stack.enter_context(closing(open_feed(str(source), self.draft.config)))
        self.steps = Steps(feed, self.draft)
        stack.enter_context(closing(SetupServer(self.steps, WebSettings(host=host, port=self.port))))


@pytest.fixture
def open_setup(tmp_path, monkeypatch):
    monkeypatch.delenv(WEB_SECRET, raising=False)
    (tmp_path / "jobs").mkdir()
    with ExitStack() as stack:
        yield lambda source, host="127.0.0.1", name="job": Setup(stack, source, tmp_path / f"jobs/{name}.yaml", host)
