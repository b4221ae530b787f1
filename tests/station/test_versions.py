"""A job's id, its history, and saves that are whole or not at all."""

import json
import os
import shutil
from pathlib import Path

import cv2
import pytest

import lastream
from lastream.config.history import History
from lastream.config.job import Job
from lastream.config.loading import load_version
from lastream.config.revision import look_key
from lastream.station.admission import load_and_admit, save_job
from lastream.values.errors import ConfigError
from tests.nests import nest, saved
from tests.runs import manifest, sim, table
from tests.teaching.drawn import picture, save, tablet

STORED = Path(__file__).parents[1] / "stored"
WASHER = "part:\n  outer_diameter_px: {min: 79, max: 81}  # from the drawing\n"


class Killed(BaseException):
    """Nothing handles it, so nothing is tidied up, as after `kill -9`."""


def id_of(job):
    return lastream.Pipeline(job).job_id


def unwrapped(text):
    return " ".join(text.split())


@pytest.fixture
def use(cli, tmp_path):
    """A function that judges one washer with a job, and returns its row."""
    folder = saved(tmp_path / "washer", [nest(40)])

    def judge(job="job.yaml"):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        outcome = cli("inspect", folder, "--config", job, "--out", "out")
        assert (outcome.status, outcome.err) == (0, "")
        return table(tmp_path / "out/parts.csv")[0]

    return judge


@pytest.fixture
def released(tmp_path):
    """A job with a look and a calibration, as 0.2.0 wrote them."""
    for name in ("look.yaml", "look.appearance.json", "camera.yaml"):
        shutil.copy(STORED / "version_2" / name, tmp_path)
    with (tmp_path / "look.yaml").open("a") as file:
        file.write("\ncalibration: {file: camera.yaml}\n")
    return tmp_path / "look.yaml"


@pytest.fixture
def taught(cli, tmp_path):
    good = save(tmp_path / "good", [picture(tablet, seed) for seed in range(6)])
    assert cli("teach", good, "--parts", 3, "--out", "job.yaml").status == 0
    return tmp_path / "job.yaml"


def test_the_id_changes_only_with_settings_that_decide_a_verdict():
    limits = {"outer_diameter_px": {"min": 79, "max": 81}}
    alike = [
        {"part": limits},
        {"part": {"outer_diameter_px": {"nominal": "80.0", "tolerance": 1}, "guard_sigmas": 3}},
        {"part": limits, "outputs": {"web": {"port": 9}}, "storage": {"quota_gb": 1}, "shift_check": {"parts": 9}},
    ]
    others = [
        {"part": limits | {"guard_sigmas": 2}},
        {"part": limits, "calibration": {"mm_per_px": 0.1}},
        {"part": limits, "source": {"exposure_ms": 2}},
        {"part": limits, "detector": {"min_radius_px": 9}},
    ]
    assert len({Job.of(job).id for job in alike}) == 1
    assert len({Job.of(job).id for job in (alike[0], *others)}) == 1 + len(others)


def test_an_edit_by_hand_is_a_version_once_it_is_used_and_can_be_undone(cli, tmp_path, use, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "engineer")
    job = tmp_path / "job.yaml"
    job.write_text(WASHER)
    first = use()["job_id"]
    job.write_text(WASHER.replace("81", "79.5") + "outputs: {web: {port: 8123}}  # the wall screen\n")
    assert "has not been used yet" in cli("history", job).out
    assert len(History(job).entries()) == 1
    tightened = use()
    listed = unwrapped(cli("history", job).out)
    assert (tightened["verdict"], tightened["job_id"] in listed, first in listed) == ("FAIL", True, True)
    assert "engineer@" in listed and "edited by hand" in listed
    assert "part.outer_diameter_px.max was 81, is 79.5" in listed

    assert cli("history", job, "--restore", first[:5].upper()).status == 0
    assert (use()["verdict"], use()["job_id"]) == ("PASS", first)
    assert "# from the drawing" in job.read_text()
    assert "outputs: {web: {port: 8123}}  # the wall screen" in job.read_text()
    assert [entry.job_id for entry in History(job).entries()] == [first, tightened["job_id"], first]


def test_a_restore_keeps_an_edit_that_was_never_used_and_mends_a_ruined_file(cli, tmp_path, use):
    job = tmp_path / "job.yaml"
    job.write_text(WASHER)
    first = use()["job_id"]
    job.write_text(WASHER.replace("81", "82"))
    unused = id_of(job)
    assert cli("history", job, "--restore", first).status == 0
    job.write_bytes(b"\0" * 99)
    assert "cannot be used" in cli("history", job).out
    assert cli("history", job, "--restore", unused).status == 0
    assert use()["job_id"] == unused


def test_a_version_is_one_file_that_another_station_runs_and_restores(cli, tmp_path, released):
    version = save_job(released, released.read_text(), {}, "a test")
    there = tmp_path / "there"
    there.mkdir()
    carried = shutil.copy(History(released).file_of(version.job_id), there / "caps.job.json")
    shutil.rmtree(tmp_path / ".lastream-versions")
    assert id_of(carried) == version.job_id == id_of(released)

    (there / "camera.yaml").write_text("another job's calibration")
    assert cli("history", there / "caps.yaml", "--restore", carried).status == 0
    shutil.rmtree(there / ".lastream-versions")
    assert id_of(there / "caps.yaml") == version.job_id
    assert (there / "camera.yaml").read_text() == "another job's calibration"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-200], "is damaged"),
        (lambda text: text.replace('"max": 81.0', '"max": 91.0'), "was changed since"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "later format"),
        (lambda text: "[]", "is damaged"),
    ],
)
def test_a_version_that_is_not_whole_is_refused(tmp_path, change, cause):
    job = tmp_path / "job.yaml"
    job.write_text(WASHER)
    file = tmp_path / "a.job.json"
    file.write_text(change(load_version(job).as_file().decode()))
    with pytest.raises(ConfigError, match=cause):
        Job.of(file)


def test_a_picture_that_was_replaced_comes_back_under_a_free_name(cli, tmp_path):
    job, reference = tmp_path / "job.yaml", tmp_path / "light.png"
    cv2.imwrite(str(reference), nest(40))
    first = save_job(job, "lighting: {watch: true, reference: light.png}\n", {}, "a test").job_id
    cv2.imwrite(str(reference), nest(30))
    replaced = reference.read_bytes()
    assert id_of(job) != first
    assert cli("history", job, "--restore", first).status == 0
    assert (id_of(job), reference.read_bytes(), "light-2.png" in job.read_text()) == (first, replaced, True)


def test_added_parts_are_a_new_version_of_a_released_job_too(cli, tmp_path, taught):
    shutil.rmtree(tmp_path / ".lastream-versions")
    before, text = id_of(taught), taught.read_text()
    assert cli("teach", "good", "--add", "--config", taught).status == 0
    assert id_of(taught) != before and taught.read_text() != text
    assert "of 3 parts, is m" in History(taught).entries()[-1].changes[0]
    assert cli("history", taught, "--restore", before).status == 0
    assert (id_of(taught), taught.read_text()) == (before, text)


def test_a_copy_stays_as_it_was_when_the_first_is_taught_again(cli, tmp_path, taught):
    copy = shutil.copy(taught, tmp_path / "copy.yaml")
    before = id_of(copy)
    assert cli("teach", "good", "--out", taught, "--overwrite").status == 0
    assert id_of(copy) == before != id_of(taught)


def test_a_saved_job_that_is_cut_short_anywhere_is_refused(taught):
    text = taught.read_text()
    for end in (*range(0, len(text) - 2, 37), len(text) - 2):
        taught.write_text(text[:end])
        with pytest.raises(ConfigError, match=r"cut short|is empty"):
            load_version(taught)
    taught.write_bytes(b"\xef\xbb\xbf" + (text + "storage: {quota_gb: 5}\n").replace("\n", "\r\n").encode())
    assert load_version(taught).config.storage.quota_gb == 5


def test_a_kill_at_any_step_of_a_save_leaves_the_old_job_or_the_new(tmp_path, released, taught, monkeypatch):
    """Every file is written under another name and then renamed, so only a kill at a rename needs testing."""
    files = {
        look_key(): (tmp_path / "job.appearance.json").read_bytes(),
        ("calibration", "file"): (STORED / "version_1/camera.yaml").read_bytes(),
    }
    text = taught.read_text() + "calibration: {file: camera.yaml}\n"
    rename = os.replace
    old = id_of(released)
    found = []
    for allowed in range(99):
        folder = tmp_path / f"kill-{allowed}"
        folder.mkdir()
        for name in ("look.yaml", "look.appearance.json", "camera.yaml"):
            shutil.copy(tmp_path / name, folder)
        left = iter(range(allowed))

        def rename_or_die(*names, left=left):
            if next(left, None) is None:
                raise Killed
            rename(*names)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", rename_or_die)
            try:
                new = save_job(folder / "look.yaml", text, files, "a test").job_id
            except Killed:
                new = None
        found.append(load_and_admit(folder / "look.yaml", pytest.fail).id)
        latest = History(folder / "look.yaml").entries()[-1]
        assert (latest.job_id, latest.how) == (found[-1], "first seen" if found[-1] == old else "a test")
        if new:
            break
    assert found == sorted(found, key=[old, new].index) and found.count(old) > 3 and found.count(new) > 1


def test_a_save_that_was_killed_after_it_replaced_the_job_is_no_edit_by_hand(tmp_path, monkeypatch):
    job = tmp_path / "job.yaml"
    save_job(job, "counting: {batch: 1}\n", {}, "first")
    with monkeypatch.context() as killed:
        killed.setattr(History, "finish_save", lambda _: None)
        save_job(job, "counting: {batch: 2}\n", {}, "second")
    save_job(job, "counting: {batch: 3}\n", {}, "third")
    assert [entry.how for entry in History(job).entries()] == ["first", "second", "third"]


def test_a_save_deletes_the_drafts_that_killed_saves_left_long_ago(tmp_path):
    job = tmp_path / "job.yaml"
    save_job(job, WASHER, {}, "a test")
    history_folder = History(job).folder
    abandoned = [folder / ".lastream-1.new" for folder in (tmp_path, history_folder.parent, history_folder)]
    users_own = tmp_path / "job.new"
    for path in (*abandoned, users_own):
        path.touch()
        os.utime(path, (1e9, 1e9))
    being_written = tmp_path / ".lastream-2.new"
    being_written.touch()
    save_job(job, WASHER.replace("81", "82"), {}, "a test")
    assert set(tmp_path.rglob("*.new")) == {users_own, being_written}


def test_a_history_that_cannot_be_kept_is_only_a_warning(cli, tmp_path, use):
    (tmp_path / "job.yaml").write_text(WASHER)
    use()
    log = tmp_path / ".lastream-versions/job.yaml/history.json"
    log.write_text(json.dumps({"entries": 5}))
    status, _, err = cli("inspect", "washer", "--config", "job.yaml", "--out", "damaged")
    assert (status, "is not recorded" in err, "history.json is damaged" in unwrapped(err)) == (0, True, True)
    shutil.rmtree(tmp_path / ".lastream-versions")
    (tmp_path / ".lastream-versions").touch()
    status, _, err = cli("inspect", "washer", "--config", "job.yaml", "--out", "blocked")
    assert (status, "Cannot write the job's history" in unwrapped(err)) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nothing.yaml"], "There is no job"),
        (["."], "is a folder"),
        (["job.yaml", "--restore", "abc"], "has no version abc"),
        (["job.yaml", "--restore", ""], "has no version"),
        (["job.yaml", "--restore", "gone.job.json"], "Cannot read the job"),
        (["a.job.json"], "is never changed"),
    ],
)
def test_history_explains_bad_input(cli, tmp_path, arguments, cause):
    (tmp_path / "job.yaml").write_text(WASHER)
    status, _, err = cli("history", *arguments)
    assert (status, cause in unwrapped(err), (tmp_path / "job.yaml").read_text()) == (1, True, WASHER)


def test_a_job_that_needs_its_stations_file_is_listed_and_restored(cli, tmp_path):
    (tmp_path / "station.yaml").write_text("calibration: {mm_per_px: 0.5}\ncounting: {line: {x_px: 99}}")
    job = tmp_path / "jobs/1.yaml"
    job.parent.mkdir()
    ids = []
    for most in (41, 42):
        job.write_bytes(f"part:\r\n  outer_diameter_mm: {{min: 39, max: {most}}}\r\n".encode())
        assert cli("run", sim(frames=1), "--jobs", "jobs", "--config", "station.yaml", "--out", most).status == 0
        ids.append(manifest(tmp_path / str(most))["job_id"])
    assert f"Now      {ids[1]}\n" in cli("history", job).out
    assert cli("history", job, "--restore", ids[0]).status == 0
    assert [entry.job_id for entry in History(job).entries()] == [*ids, ids[0]]
    assert b"max: 41}\r\n" in job.read_bytes()
