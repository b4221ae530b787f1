import pytest

from tests.offline.reports.folders import words


@pytest.fixture
def report(cli, tmp_path, monkeypatch):
    """The words of a report in UTC. Charts are slow and have none, so the tests with a browser draw them."""
    monkeypatch.setattr("lastream.offline.reports.page.draw_charts", lambda *_: b"<svg/>")

    def make(*arguments):
        outcome = cli("report", "--zone", "UTC", *arguments)
        assert outcome.status == 0, outcome.err
        return words(tmp_path / "report.html")

    return make
