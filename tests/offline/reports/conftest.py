import pytest

from lastream.config import load_config
from tests.offline.reports.folders import page_text
from tests.runs import ROOT


@pytest.fixture
def report(cli, tmp_path, monkeypatch):
    """A function that makes a report in UTC and returns its text. What it printed is then in its `out` and `err`.

    Charts are slow to draw and add no text, so only the tests with a browser draw them.
    """
    for chart in ("draw_study", "draw_scores", "draw_repeats"):
        monkeypatch.setattr(f"lastream.offline.reports.charts.{chart}", lambda *_: b"<svg/>")

    def make(*arguments):
        outcome = cli("report", "--zone", "UTC", *arguments)
        assert outcome.status == 0, outcome.err
        make.out, make.err = outcome.out, outcome.err
        return page_text(tmp_path / "report.html")

    return make


@pytest.fixture(scope="module")
def look_job():
    """A job with a taught look, whose limit is 1.2."""
    look = load_config(ROOT / "tests/stored/version_2/look.yaml").part.appearance.model_dump(mode="json")
    return {"part": {"appearance": {"model": look["model"], "max_score": 1.2}}}
