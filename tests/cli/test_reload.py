"""A recipe that changes while the station runs, and identities across restarts."""

import signal
import sys

import pytest

from tests.runs import line_count, manifest, sim, table, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses SIGUSR1")]

BELT = sim(min_diameter_px=48, max_diameter_px=48, speed_px_per_frame=5)
FITS = "record: {min_free_mb: 0}\npart: {outer_diameter_px: {min: 47, max: 49}}"
TOO_TIGHT = FITS.replace("max: 49", "max: 47.5")


def test_a_reload_is_checked_spares_parts_in_view_and_replays_exactly(spawn, tmp_path):
    job, run = tmp_path / "job.yaml", tmp_path / "run"
    job.write_text(FITS)
    process = spawn("run", BELT, "--config", job, "--out", run, "--no-display", "--record")
    wait_until(lambda: line_count(run / "parts.csv") > 2)
    attempts = {
        FITS.replace("49", "4"): "must be less than max",
        FITS.replace("_px", "_mm"): "needs a calibration",
        FITS + "\ndetector: {min_radius_px: 10}": "detector changed",
        "": "is empty",
        "{}": "only a restart",
        TOO_TIGHT: "Recipe 2 judges",
    }
    for text, answer in attempts.items():
        job.write_text(text)
        process.send_signal(signal.SIGUSR1)
        wait_until(lambda answer=answer: answer in (run / "events.csv").read_text())
    wait_until(lambda: (run / "parts.csv").read_text().count("FAIL") > 1)
    process.terminate()
    assert process.wait(60) == 0

    (change,) = table(run / "recipes.csv")
    confirmed = {row["track_id"]: int(row["frame"]) for row in reversed(table(run / "circles.csv"))}
    parts = [part for part in table(run / "parts.csv") if part["crossed"] == "true"]
    for part in parts:
        is_old = confirmed[part["part_id"]] < int(change["frame"])
        assert (part["recipe"], part["verdict"]) == (("1", "PASS") if is_old else ("2", "FAIL"))
    assert any(part["recipe"] == "1" and int(part["frame"]) >= int(change["frame"]) for part in parts)

    assert spawn("replay", run, "--fast", "--no-display", "--out", "again").wait(60) == 0
    assert (tmp_path / "again/parts.csv").read_bytes() == (run / "parts.csv").read_bytes()


def test_two_starts_never_give_the_same_identity(cli, tmp_path):
    uids = []
    for name in "ab":
        assert cli("run", sim(frames=30), "--out", name).status == 0
        rows = table(tmp_path / name / "parts.csv")
        assert [row["uid"] for row in rows] == [f"{manifest(name)['run_id']}-{row['part_id']}" for row in rows]
        uids += [row["uid"] for row in rows]
    assert len(set(uids)) == len(uids) > 2
