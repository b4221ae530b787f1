"""What a quota deletes, and what it must leave."""

import os
import shutil
from contextlib import suppress

import pytest

from lastream.config.sections import StorageSettings
from lastream.outputs.quota import open_quota
from lastream.outputs.quota_ledger import Kind
from lastream.outputs.run_folder import write_manifest
from lastream.outputs.table import Segments
from lastream.system.files import RecordFile
from lastream.values.errors import OutputError
from tests.desktop import WINDOWS, open_in_excel

SIZE = 200_000  # four of these fit in a megabyte


class Session:
    """A run that writes files by hand."""

    def __init__(self, folder, source="camera", **settings):
        self.folder = folder
        self.quota = open_quota(folder, StorageSettings(**{"quota_mb": 1} | settings), source)
        folder.mkdir()
        write_manifest(folder, {"run_id": folder.name})
        (folder / "parts.csv").write_text("part_id\n")
        self.quota.begin(folder, folder.name, ["run.json", "parts.csv"])

    def write(self, name, kind=Kind.VIDEO, finish=True):
        path, data = self.folder / name, (name.encode() * SIZE)[:SIZE]
        path.parent.mkdir(exist_ok=True)
        self.quota.claim(path, kind, SIZE, data[:10])
        path.write_bytes(data)
        if finish:
            self.quota.release(path)
        self.quota.tend()
        return path

    def flood(self):
        for number in range(6):
            self.write(f"flood-{number}", Kind.CROP)


def test_video_goes_first_then_logs_then_events_and_crops_last_each_oldest_first(tmp_path):
    run = Session(tmp_path / "run", quota_mb=1.4)
    kinds = [Kind.CROP, Kind.EVENTS, Kind.LOG, Kind.VIDEO, Kind.LOG, Kind.VIDEO]
    left = {number: run.write(f"old-{number}", kind) for number, kind in enumerate(kinds)}
    order = []
    for number in range(6):
        run.write(f"new-{number}", Kind.CROP)
        order.append([old for old in list(left) if not left[old].exists() and left.pop(old)])
    assert order == [[3], [5], [2], [4], [1], [0]]


@pytest.mark.parametrize("killed", [False, True])
def test_the_quota_spans_earlier_runs(tmp_path, killed):
    first = Session(tmp_path / "first")
    video = first.write("raw/video", finish=not killed)
    first.quota.close() if killed else first.quota.finish()
    second = Session(tmp_path / "second")
    assert video.exists()
    second.flood()
    assert not video.exists()
    assert (first.folder / "parts.csv").exists()


def replace_with_the_same_size(path):
    path.unlink()
    path.write_bytes(bytes(SIZE))
    os.utime(path, (1, 1))
    return path


def move_and_link(path, target):
    with suppress(OSError):
        path.symlink_to(path.rename(target), target.is_dir())
    if not path.is_symlink():
        assert WINDOWS
        pytest.skip("Windows makes links only with a privilege, and Wine makes none")


def replace_with_a_link(path):
    move_and_link(path, path.parents[2] / "moved")
    return path


def link_its_folder(path):
    move_and_link(path.parent, path.parents[2] / "moved")
    return path


def link_its_run(path):
    move_and_link(path.parents[1], path.parents[2] / "moved")
    return path


def copy_beside_it(path):
    return shutil.copy2(path, path.with_name("0000000001.frames"))


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    "meddle", [replace_with_the_same_size, replace_with_a_link, link_its_folder, link_its_run, copy_beside_it]
)
def test_a_users_file_is_never_deleted(tmp_path, meddle, killed):
    first = Session(tmp_path / "first")
    video = first.write("raw/0000000000.frames", finish=not killed)
    first.quota.close()
    theirs = meddle(video)
    Session(tmp_path / "second").flood()
    assert theirs.stat().st_size == SIZE


def test_a_file_that_is_open_elsewhere_still_counts_and_goes_once_it_is_closed(tmp_path):
    run = Session(tmp_path / "run")
    log = run.write("log", Kind.LOG)
    with open_in_excel(log):
        run.flood()
        assert (log.exists(), run.quota.tend()) == (True, None)
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 1e6
    run.write("one more", Kind.CROP)
    assert not log.exists()


@pytest.mark.skipif(WINDOWS, reason="Windows lets nobody replace an open file")
def test_a_file_that_is_saved_over_an_open_one_is_the_users(tmp_path):
    run = Session(tmp_path / "run")
    segments = Segments(run.quota, Kind.LOG, 4000)
    segments.append(lambda: run.folder / "log", b"row")
    (tmp_path / "edited").write_text("row, and a remark")
    (tmp_path / "edited").replace(run.folder / "log")
    segments.close()
    run.flood()
    assert (run.folder / "log").exists()


def test_a_quota_that_the_disk_cannot_hold_is_told_of(tmp_path):
    assert "Lower the quota" in Session(tmp_path / "run", quota_mb=1e9).quota.tend()


def test_a_later_run_in_a_killed_runs_place_is_not_taken_for_it(tmp_path):
    first = Session(tmp_path / "first")
    video = first.write("video", finish=False)
    first.quota.close()
    write_manifest(first.folder, {"run_id": "another"}, replace=True)
    Session(tmp_path / "second").flood()
    assert video.exists()


@pytest.mark.parametrize("other", [{"source": "camera 2"}, {"station": "line-2"}])
def test_another_stations_runs_and_open_files_stay(tmp_path, other):
    theirs = Session(tmp_path / "theirs", **other).write("video")
    ours = Session(tmp_path / "ours")
    still_open = ours.write("video", finish=False)
    ours.flood()
    assert (theirs.exists(), still_open.exists(), (ours.folder / "flood-0").exists()) == (True, True, False)


def test_a_station_cannot_run_twice_at_once(tmp_path):
    running = Session(tmp_path / "first", station="line-1")
    with pytest.raises(OutputError, match="already running"):
        Session(tmp_path / "second", "camera 2", station="line-1")
    running.quota.finish()


def test_a_name_that_is_taken_is_not_claimed(tmp_path):
    run = Session(tmp_path / "run")
    (run.folder / "video").write_text("mine")
    with pytest.raises(FileExistsError):
        run.write("video")
    run.flood()
    assert (run.folder / "video").read_text() == "mine"


def test_records_over_the_quota_are_told_of_until_they_are_moved_away(tmp_path):
    first = Session(tmp_path / "first")
    (first.folder / "parts.csv").write_bytes(bytes(1_200_000))
    first.quota.close()
    second = Session(tmp_path / "second")
    assert "Part records (1.2 MB) alone exceed the quota of 1 MB" in second.quota.tend()
    first.folder.rename(tmp_path / "archived")
    assert second.quota.tend() is None


def test_the_list_of_files_does_not_grow_with_those_that_are_gone(tmp_path):
    run = Session(tmp_path / "run", station="a")
    segments, sizes = Segments(run.quota, Kind.LOG, 4000), []
    for number in range(1500):
        segments.append(lambda number=number: run.folder / f"{number:08}", bytes(4000))
        sizes.append((tmp_path / ".lastream-a.sqlite").stat().st_size)
    assert sizes[-1] < 1.2 * sizes[500]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 1e6


def test_a_full_disk_leaves_no_empty_segments(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    run = Session(tmp_path / "run")
    segments = Segments(run.quota, Kind.LOG, 4000, b"header ")
    monkeypatch.setattr(RecordFile, "append", refuse)
    with pytest.raises(OSError, match="No space"):
        segments.append(lambda: run.folder / "log", b"row")
    monkeypatch.undo()
    segments.append(lambda: run.folder / "log", b"row")
    assert (run.folder / "log").read_bytes() == b"header row"


def test_a_damaged_list_is_named(tmp_path):
    (tmp_path / ".lastream-a.sqlite").write_text("not a database" * 100)
    with pytest.raises(OutputError, match=r"lastream-a\.sqlite.*Delete it"):
        Session(tmp_path / "run", station="a")
