"""`verify`, and the challenge set that every change of a job is tried on."""

import errno
import os
import shutil
from contextlib import suppress
from itertools import count
from unittest import mock

import pytest
import yaml

from lastream.config.folder import JobFolder
from lastream.config.history import History
from lastream.config.job import Job
from lastream.outputs.controls import JobState, Refusal
from lastream.pipeline import Pipeline
from lastream.sources import open_source
from lastream.station import stills
from lastream.station.admission import NewEscapeError, load_and_admit, restore
from lastream.station.challenge import challenge_pictures, new_escapes
from lastream.values.errors import OutputError
from tests.nests import nest, running, saved
from tests.parts import spot
from tests.runs import sim, table, wait_until
from tests.scenes import canvas, disc, expose, paint
from tests.teaching.drawn import picture, save, tablet

SOUND = "part: {outer_diameter_px: {min: 79, max: 81}}\n"
LOOSE = SOUND.replace("81", "85")
BELT = sim(min_diameter_px=80, max_diameter_px=80)


def unwrapped(text):
    return " ".join(text.split())


@pytest.fixture
def job(tmp_path):
    saved(tmp_path / "good", [nest(40, seed=seed) for seed in range(4)])
    saved(tmp_path / "bad", [nest(42), nest(36)])
    path = tmp_path / "jobs/1-washer.yaml"
    path.parent.mkdir()
    path.write_text(SOUND)
    return path


@pytest.fixture
def kept(cli, job):
    """The job, with the folders good and bad as its challenge set."""
    assert cli("verify", job, "--good", "good", "--bad", "bad", "--keep").status == 0
    return job


def loosen(job):
    job.write_text(job.read_text().replace("max: 81", "max: 85"))


def test_verify_names_each_picture_that_is_wrong(cli, tmp_path, job):
    assert cli("verify", job, "--good", "good", "--bad", "bad").status == 0
    job.write_text(LOOSE)
    status, out, err = cli("verify", job, "--good", "good", "--bad", "bad", "--keep")
    assert (status, "0000.png passes" in out, "0001.png" in out, "1 of 2 pictures rejected" in out) == (1, 1, 0, 1)
    assert ("Nothing was kept" in unwrapped(err), job.read_text()) == (True, LOOSE)

    shutil.copy(tmp_path / "bad/0001.png", tmp_path / "good/small.png")
    status, out, _ = cli("verify", job, "--good", "good")
    assert (status, "REJECTED small.png: FAIL" in out, "4 of 5 pictures passed" in out) == (1, True, True)
    assert cli("verify", job, "--good", "good", "--min-good", 80).status == 0


def test_a_bad_picture_that_is_empty_or_unreadable_proves_nothing(cli, tmp_path, job):
    saved(tmp_path / "odd", [nest()])
    (tmp_path / "odd/cut.png").write_bytes(b"\x89PNG")
    status, out, _ = cli("verify", job, "--bad", "odd")
    assert (status, "no part was found in 0000.png" in out, "UNJUDGED" in out, "0 of 2" in out) == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("radii", "mode", "status"),
    [((40, 40), "line", 0), ((40, 36), "line", 1), ((40,), "line", 1), ((40, 40), "triggered", 1)],
)
def test_a_part_that_the_border_cuts_does_not_fail_a_good_picture_of_a_belt(cli, tmp_path, job, radii, mode, status):
    saved(tmp_path / "cut", [nest(*radii, x=10)])
    job.write_text(SOUND + f"counting: {{mode: {mode}}}")
    assert cli("verify", job, "--good", "cut").status == status


def test_a_triggered_picture_is_judged_as_a_whole(cli, tmp_path, job):
    saved(tmp_path / "packs", [nest(40, 36), nest(40), nest()])
    assert cli("verify", job, "--bad", "packs").status == 1
    job.write_text(SOUND + "counting: {mode: triggered, expect_parts: 2}")
    assert cli("verify", job, "--bad", "packs").status == 0


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (SOUND, [], "has no challenge set"),
        (SOUND, ["--bad", "nowhere"], "There is no nowhere"),
        (SOUND, ["--bad", "jobs"], "holds no images"),
        (SOUND, ["--good", "good", "--min-good", "nan"], "must be from 0 to 100"),
        ("detector: {seed: 1}", ["--bad", "bad"], "gives no verdicts"),
    ],
)
def test_verify_explains_bad_input(cli, job, text, options, cause):
    job.write_text(text)
    status, _, err = cli("verify", job, *options)
    assert (status, cause in unwrapped(err)) == (1, True)


def test_a_kept_set_is_found_from_anywhere_and_changes_no_id(cli, tmp_path, kept, monkeypatch):
    plain = tmp_path / "plain.yaml"
    plain.write_text(SOUND)
    assert Job.of(kept).id == Job.of(plain).id
    monkeypatch.chdir(tmp_path / "good")
    status, out, _ = cli("verify", kept)
    assert (status, "2 of 2 pictures rejected" in out, "4 of 4 pictures passed" in out) == (0, True, True)


@pytest.mark.parametrize("drops_challenge_set", [False, True])
def test_an_edit_that_makes_an_escape_is_refused_by_every_command(cli, tmp_path, kept, drops_challenge_set):
    sound = Job.of(kept).id
    if drops_challenge_set:
        kept.write_text(LOOSE)
    else:
        loosen(kept)
    for command in (
        ("run", BELT, "--config", kept),
        ("run", BELT, "--jobs", "jobs"),
        ("inspect", "good", "--config", kept),
    ):
        status, _, err = cli(*command)
        assert (status, "0000.png passes" in unwrapped(err), f"--restore {sound}" in unwrapped(err)) == (1, True, True)
    assert not (tmp_path / "recordings").exists()
    assert cli("history", kept, "--restore", sound).status == 0
    assert cli("verify", kept).status == 0


def test_a_restore_that_fails_at_any_step_does_not_let_a_refused_edit_in(tmp_path, kept, monkeypatch):
    sound = History(kept).latest()
    loosen(kept)
    loose_id = Job.of(kept).id
    rename = os.replace
    for failing in count():
        job = shutil.copytree(kept.parent, tmp_path / f"full-{failing}") / kept.name
        renames = count()

        def rename_or_fail(*names, renames=renames, failing=failing):
            if next(renames) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            rename(*names)

        with monkeypatch.context() as patch, suppress(OutputError):
            patch.setattr(os, "replace", rename_or_fail)
            restore(job, sound)
        if Job.of(job).id == loose_id:
            with pytest.raises(NewEscapeError):
                load_and_admit(job, pytest.fail)
            continue
        load_and_admit(job, pytest.fail)
        edit, restored = History(job).entries()[-2:]
        assert (edit.job_id, edit.changes[0]) == (loose_id, "part.outer_diameter_px.max was 81, is 85")
        assert (restored.how, restored.changes) == ("restored", ["part.outer_diameter_px.max was 85, is 81"])
        if next(renames) <= failing:
            break
    assert failing > 3


def damage_history(job):
    (History(job).folder / "history.json").write_text("{")


def test_with_a_damaged_history_a_job_starts_only_if_it_rejects_its_challenge_set(tmp_path, kept):
    damage_history(kept)
    warnings = []
    load_and_admit(kept, warnings.append)
    assert "history.json is damaged" in warnings[0]
    loosen(kept)
    with pytest.raises(NewEscapeError, match=r"0000\.png passes.*\n.*history\.json is damaged"):
        load_and_admit(kept, pytest.fail)
    shutil.rmtree(tmp_path / "bad")
    with pytest.raises(NewEscapeError, match="bad parts cannot be read"):
        load_and_admit(kept, pytest.fail)


@pytest.mark.slow
@pytest.mark.parametrize("lose_history", [damage_history, lambda job: shutil.rmtree(History(job).folder)])
def test_with_no_history_a_reload_is_compared_with_the_running_version(tmp_path, kept, lose_history):
    with running(open_source(BELT), kept, tmp_path / "run", config_file=kept) as run:
        lose_history(kept)
        kept.write_text(LOOSE)  # it drops the challenge set too
        answer = run.controls.reload().result(timeout=60)
    assert "0000.png passes" in answer.refusal


def test_a_restore_that_makes_an_escape_is_refused(cli, job):
    job.write_text(LOOSE)
    loose = Job.of(job).id
    assert cli("inspect", "good", "--config", job).status == 0
    job.write_text(SOUND)
    assert cli("verify", job, "--bad", "bad", "--keep").status == 0
    before = job.read_text()
    status, _, err = cli("history", job, "--restore", loose)
    assert (status, "0000.png passes" in unwrapped(err), job.read_text()) == (1, True, before)


def test_an_old_escape_refuses_no_change_but_a_missing_set_does(cli, tmp_path, kept):
    shutil.copy(tmp_path / "good/0000.png", tmp_path / "bad/subtle.png")
    kept.write_text(kept.read_text().replace("max: 81", "max: 81.5"))
    assert cli("inspect", "good", "--config", kept).status == 0
    shutil.rmtree(tmp_path / "bad")
    assert cli("inspect", "good", "--config", kept).status == 0
    loosen(kept)
    status, _, err = cli("inspect", "good", "--config", kept)
    assert (status, "cannot be tried on the known bad parts" in unwrapped(err)) == (1, True)


@pytest.mark.slow
def test_teaching_may_not_make_an_escape(cli, tmp_path):
    def stamped(_):
        return [*tablet(""), (spot(6, 20, 0), (197, 197, 197))]

    save(tmp_path / "good", [picture(tablet, seed) for seed in range(12)])
    save(tmp_path / "bad", [picture(stamped, seed) for seed in range(40, 48)])
    assert cli("teach", "good").status == 0
    assert cli("verify", "recipe.yaml", "--bad", "bad", "--keep").status == 0
    before = {path: path.read_bytes() for path in tmp_path.glob("recipe.*")}
    for options in (("--add", "--config", "recipe.yaml"), ("--overwrite",)):
        status, _, err = cli("teach", "bad", *options)
        assert (status, "8 known bad parts would pass" in unwrapped(err)) == (1, True), err
    assert {path: path.read_bytes() for path in tmp_path.glob("recipe.*")} == before
    assert cli("teach", "good", "--config", "recipe.yaml", "--out", "elsewhere/new.yaml").status == 0
    assert cli("verify", "elsewhere/new.yaml").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_reload_is_tried_recorded_and_saved_once(cli, tmp_path, kept, in_folder):
    jobs = JobFolder(kept.parent) if in_folder else None
    first = Job.of(kept).id
    text = kept.read_text()
    out = tmp_path / "run"
    tighter = text.replace("max: 81", "max: 80.9")
    with running(open_source(BELT), jobs.start() if jobs else kept, out, jobs=jobs, config_file=kept) as run:
        loosen(kept)
        run.reload()
        wait_until(lambda: "0000.png passes" in (out / "events.csv").read_text())
        if in_folder:
            wait_until(lambda: run.controls.job.state is JobState.REFUSED)
            assert run.controls.job.refusal is Refusal.NEW_ESCAPE
        for number, version in enumerate((tighter, text, tighter), 1):
            kept.write_text(version)
            run.reload()
            wait_until(lambda number=number: len(table(out / "recipes.csv")) == number)
        second = Job.of(kept).id
        wait_until(lambda: any(row["recipe"] == "4" for row in table(out / "parts.csv")))
    assert [row["job_id"] for row in table(out / "recipes.csv")] == [second, first, second]
    assert [path.name for path in (out / "jobs").iterdir()] == [f"{second}.job.json"]
    assert all(row["job_id"] == (second, first)[int(row["recipe"]) % 2] for row in table(out / "parts.csv"))
    assert "part.outer_diameter_px.max was 81, is 80.9" in (out / "events.csv").read_text()
    assert [entry.job_id for entry in History(kept).entries()][-4:] == [first, second, first, second]


def test_a_change_that_stops_finding_one_of_a_pictures_bad_parts_is_refused(cli, tmp_path, job):
    image = canvas()
    paint(image, 80, 120, disc(44))
    paint(image, 240, 120, disc(36))
    saved(tmp_path / "two", [expose(image)])
    assert cli("verify", job, "--bad", "two", "--keep").status == 0
    job.write_text(job.read_text() + "counting: {region: {x_px: 0, y_px: 0, width_px: 160, height_px: 240}}\n")
    with pytest.raises(NewEscapeError, match=r"x 240, y 120 of 0000\.png is no longer found"):
        load_and_admit(job, print)


@pytest.mark.parametrize(
    ("mode", "old", "new", "judgements", "escaped"),
    [
        ("line", SOUND, SOUND, 4, []),
        ("triggered", SOUND, SOUND, 2, []),
        ("triggered", SOUND, LOOSE, 3, ["0000.png"]),
        ("triggered", LOOSE, LOOSE, 3, []),
    ],
)
def test_a_change_reads_each_bad_picture_once_and_asks_the_old_job_only_if_that_can_matter(
    tmp_path, job, mode, old, new, judgements, escaped
):
    old_job, new_job = (Job.of(yaml.safe_load(text) | {"counting": {"mode": mode}}) for text in (old, new))
    with (
        mock.patch.object(stills, "read_image", wraps=stills.read_image) as read_image,
        mock.patch.object(Pipeline, "inspect", autospec=True, side_effect=Pipeline.inspect) as inspect,
    ):
        escapes = new_escapes(old_job, new_job, challenge_pictures(tmp_path / "bad", "bad"))
    assert [escape.still.name for escape in escapes] == escaped
    assert (read_image.call_count, inspect.call_count) == (2, judgements)
