"""The window's key for the start-of-shift check."""

from tests.cli.test_window import Desk, display, pytestmark  # noqa: F401
from tests.runs import sim, table, wait_until

# ruff: noqa: F811 - the fixture `display` is imported


def test_the_key_begins_a_check_and_then_cancels_it(spawn, display, tmp_path):
    job = "{part: {outer_diameter_px: {min: 90}}, shift_check: {parts: 1000, required: true}}"
    (tmp_path / "job.yaml").write_text(job)

    def with_job(*arguments, **options):
        return spawn(*arguments, "--config", "job.yaml", **options)

    def said(kind):
        return [row["message"] for row in table(tmp_path / "out/events.csv") if row["kind"] == f"shift check {kind}"]

    desk = Desk(with_job, display, tmp_path / "out", sim())
    assert "Nothing can begin" not in wait_until(lambda: said("due"))[0]
    desk.press("c")
    wait_until(lambda: said("begun"))
    desk.press("c")
    assert "on request" in wait_until(lambda: said("cancelled"))[0]
    desk.quit()
