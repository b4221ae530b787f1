"""Lanes, batches and grades through restarts, changes of job and replays."""

import pytest

from lastream.config.folder import JobFolder
from lastream.config.loading import load_version
from lastream.station.admission import restore, save_job
from lastream.station.memory import restore_state
from lastream.station.state_file import StateFile
from lastream.values.frame import Frame
from tests.nests import nest, running, saved, sized
from tests.runs import line_count, manifest, table, wait_until
from tests.shifts import BAD, GOOD, JOB, bench
from tests.station.test_jobs import choose
from tests.station.test_triggers import Camera

GRADES = {"by": "outer_diameter_px", "from": {"010": 0, "=A": 76}}
SORTING = {"counting": JOB["counting"] | {"lanes": [50], "batch": 3}, "grades": GRADES}
SORTED = JOB | SORTING | {"storage": {"station": "line"}}


def places(folder):
    """Each part's batch and its place in it, as "BATCH.PLACE"."""
    return [f"{row['batch']}.{row['batch_place']}" for row in table(folder / "parts.csv") if row["batch"]]


def assert_replays(cli, folder):
    again = folder.with_name("again")
    outcome = cli("replay", folder, "--fast", "--out", again)
    assert outcome.status == 0, outcome
    for name in ("parts.csv", "triggers.csv"):
        assert table(again / name) == table(folder / name)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_part_filled_batch_goes_on_after_a_restart_and_the_replay_is_exact(cli, tmp_path, is_killed):
    file = StateFile(tmp_path, "line")
    with bench(SORTED, tmp_path / "first", lot="A") as first:
        at_start = file.path.read_bytes()
        first.show(GOOD, GOOD, BAD, GOOD, GOOD)
    if is_killed:
        file.path.write_bytes(at_start)
    with bench(SORTED | {"part": sized(40.1)}, tmp_path / "second", record=True) as second:
        second.show(GOOD, GOOD, GOOD)
    assert places(second.folder) == ["2.2", "2.3", "3.1"]
    assert second.events("batch") == [("batch", "Going on with batch 2, at 1 of 3.")]
    assert_replays(cli, second.folder)
    totals = [(each.parts.lanes, each.parts.grades, each.parts.batches) for _, each in restore_state(file)[0].totals]
    assert totals == [({"2": 5}, {"=A": 4, "010": 1}, 1), ({"2": 3}, {"=A": 3}, 1)]
    stored = manifest(first.folder)["totals"]
    assert (stored["lanes"], stored["grades"], stored["batches"]) == ({"1": 0, "2": 5}, {"010": 1, "=A": 4}, 1)


def test_another_lot_ends_the_batch_even_if_it_has_no_part(tmp_path):
    for number, (lot, wanted) in enumerate([("A", ["1.1"]), ("B", []), ("A", ["1.1"])]):
        with bench(SORTED, tmp_path / f"{number}", lot=lot) as station:
            station.show(*[GOOD] * len(wanted))
        assert places(station.folder) == wanted


def test_jobs_that_differ_only_in_grades_replay_apart_with_the_numbers_of_their_triggers(cli, tmp_path):
    def write(name, grade):
        job = SORTED | {"grades": GRADES | {"from": {grade: 0}}}
        (tmp_path / "jobs" / name).write_text(str(job))

    def trigger(number, picture):
        rows = line_count(run.folder / "triggers.csv")
        assert run.controls.trigger(number)
        camera.frames.put(picture)
        wait_until(lambda: line_count(run.folder / "triggers.csv") > rows)

    (tmp_path / "jobs").mkdir()
    write("1.yaml", "a")
    write("2.yaml", "b")
    jobs = JobFolder(tmp_path / "jobs")
    camera = Camera(on_request=True)
    good = Frame(nest(40))
    with running(camera, jobs.start(), tmp_path / "run", jobs=jobs, record=True) as run:
        trigger(7, good)
        trigger(8, "it was lost")
        write("1.yaml", "c")
        choose(run, 1)
        trigger(0, good)
        choose(run, 2)
        trigger(65535, good)
    rows = table(run.folder / "parts.csv")
    assert [row["grade"] for row in rows] == ["a", "c", "b"] and len({row["job_id"] for row in rows}) == 1
    assert places(run.folder) == ["1.1", "1.2", "1.1"]
    assert [row["trigger"] for row in table(run.folder / "triggers.csv")] == ["7", "8", "", "65535"]
    assert_replays(cli, run.folder)


def test_a_batch_goes_on_from_one_still_to_the_next(cli, tmp_path):
    (tmp_path / "job.yaml").write_text("counting: {lanes: 2, lanes_from: left, batch: 3}\n" + f"grades: {GRADES}")
    outcome = cli("inspect", saved(tmp_path / "stills", [nest(40, 36)] * 2), "--config", "job.yaml", "--out", "run")
    assert places(tmp_path / "run") == ["1.1", "1.2", "1.3", "2.1"]
    assert {(row["lane"], row["grade"]) for row in table(tmp_path / "run/parts.csv")} == {("1", "'=A"), ("2", "010")}
    assert "Lanes 1: 2, 2: 2 Grades 010: 2, =A: 2 Batches 1 filled" in " ".join(outcome.out.split())


def test_a_restore_leaves_the_grades_as_they_are(tmp_path):
    path = tmp_path / "job.yaml"
    grades = "grades: {by: x_px, from: {%s: 0}}\n"
    old = save_job(path, f"part: {sized(40)}\n" + grades % "old", {}, "test")
    save_job(path, f"part: {sized(30)}\n" + grades % "new", {}, "test")
    restore(path, old)
    assert (load_version(path).job_id, load_version(path).config.grades.names) == (old.job_id, ("new",))
