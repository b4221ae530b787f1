"""What a quota deletes, and what it must leave."""

import os
import shutil
from contextlib import suppress

import numpy as np
import pytest

from lastream.config.sections import StorageSettings
from lastream.outputs.crops import CropFile, Crops
from lastream.outputs.quota import open_quota
from lastream.outputs.quota_ledger import FileKind
from lastream.outputs.run_folder import write_manifest
from lastream.outputs.table import SegmentedFile
from lastream.system.files import RecordFile, write_atomically
from lastream.values.errors import OutputError
from lastream.values.part import marked_name
from tests.desktop import WINDOWS, open_in_excel

FILE_BYTES = 200_000  # four of these fit in a megabyte


class ManualRun:
    """A run under a quota of 1 MB, whose files the test writes."""

    def __init__(self, folder, source="camera", **settings):
        self.folder = folder
        self.quota = open_quota(folder, StorageSettings(**{"quota_mb": 1} | settings), source)
        folder.mkdir()
        write_manifest(folder, {"run_id": folder.name})
        (folder / "parts.csv").write_text("part_id\n")
        self.quota.begin(folder, folder.name, ["run.json", "parts.csv"])

    def write(self, name, kind=FileKind.VIDEO, finish=True):
        path = self.folder / name
        data = (name.encode() * FILE_BYTES)[:FILE_BYTES]
        path.parent.mkdir(exist_ok=True)
        self.quota.claim(path, kind, FILE_BYTES, data[:10])
        path.write_bytes(data)
        if finish:
            self.quota.release(path)
        self.quota.enforce()
        return path

    def fill_quota(self):
        """Write more than the quota, so that all older files that may be deleted are deleted."""
        for number in range(6):
            self.write(f"filler-{number}", FileKind.CROP)


def test_video_goes_first_then_logs_then_events_and_crops_last_each_oldest_first(tmp_path):
    run = ManualRun(tmp_path / "run", quota_mb=1.4)
    kinds = [FileKind.CROP, FileKind.EVENTS, FileKind.LOG, FileKind.VIDEO, FileKind.LOG, FileKind.VIDEO]
    left = {number: run.write(f"old-{number}", kind) for number, kind in enumerate(kinds)}
    order = []
    for number in range(6):
        run.write(f"new-{number}", FileKind.CROP)
        deleted = [old for old, path in left.items() if not path.exists()]
        left = {old: path for old, path in left.items() if old not in deleted}
        order.append(deleted)
    assert order == [[3], [5], [2], [4], [1], [0]]


@pytest.mark.parametrize("killed", [False, True])
def test_the_quota_spans_earlier_runs(tmp_path, killed):
    first = ManualRun(tmp_path / "first")
    video = first.write("raw/video", finish=not killed)
    if killed:
        first.quota.close()
    else:
        first.quota.finish()
    second = ManualRun(tmp_path / "second")
    assert video.exists()
    second.fill_quota()
    assert not video.exists()
    assert (first.folder / "parts.csv").exists()


def replace_with_the_same_size(path):
    path.unlink()
    path.write_bytes(bytes(FILE_BYTES))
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
    first = ManualRun(tmp_path / "first")
    video = first.write("raw/0000000000.frames", finish=not killed)
    first.quota.close()
    theirs = meddle(video)
    ManualRun(tmp_path / "second").fill_quota()
    assert theirs.stat().st_size == FILE_BYTES


def test_a_file_that_is_open_elsewhere_still_counts_and_goes_once_it_is_closed(tmp_path):
    run = ManualRun(tmp_path / "run")
    log = run.write("log", FileKind.LOG)
    with open_in_excel(log):
        run.fill_quota()
        assert (log.exists(), run.quota.enforce()) == (True, None)
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 1e6
    run.write("one more", FileKind.CROP)
    assert not log.exists()


@pytest.mark.skipif(WINDOWS, reason="Windows lets nobody replace an open file")
def test_a_users_file_that_is_saved_over_an_open_segment_is_not_deleted(tmp_path):
    run = ManualRun(tmp_path / "run")
    segments = SegmentedFile(run.quota, FileKind.LOG, 4000)
    segments.append(lambda: run.folder / "log", b"row")
    (tmp_path / "edited").write_text("row, and a remark")
    (tmp_path / "edited").replace(run.folder / "log")
    segments.close()
    run.fill_quota()
    assert (run.folder / "log").exists()


def test_a_quota_that_the_disk_cannot_hold_gives_a_warning(tmp_path):
    assert "Lower the quota" in ManualRun(tmp_path / "run", quota_mb=1e9).quota.enforce()


def test_a_later_run_in_a_killed_runs_place_is_not_taken_for_it(tmp_path):
    first = ManualRun(tmp_path / "first")
    video = first.write("video", finish=False)
    first.quota.close()
    write_manifest(first.folder, {"run_id": "another"}, replace=True)
    ManualRun(tmp_path / "second").fill_quota()
    assert video.exists()


@pytest.mark.parametrize("other", [{"source": "camera 2"}, {"station": "line-2"}])
def test_another_stations_runs_and_open_files_stay(tmp_path, other):
    theirs = ManualRun(tmp_path / "theirs", **other).write("video")
    ours = ManualRun(tmp_path / "ours")
    still_open = ours.write("video", finish=False)
    ours.fill_quota()
    assert (theirs.exists(), still_open.exists(), (ours.folder / "filler-0").exists()) == (True, True, False)


def test_a_station_cannot_run_twice_at_once(tmp_path):
    running = ManualRun(tmp_path / "first", station="line-1")
    with pytest.raises(OutputError, match="already running"):
        ManualRun(tmp_path / "second", "camera 2", station="line-1")
    running.quota.finish()


def test_a_name_that_is_taken_is_not_claimed(tmp_path):
    run = ManualRun(tmp_path / "run")
    (run.folder / "video").write_text("mine")
    with pytest.raises(FileExistsError):
        run.write("video")
    run.fill_quota()
    assert (run.folder / "video").read_text() == "mine"


def test_records_over_the_quota_give_a_warning_until_they_are_moved_away(tmp_path):
    first = ManualRun(tmp_path / "first")
    (first.folder / "parts.csv").write_bytes(bytes(1_200_000))
    first.quota.close()
    second = ManualRun(tmp_path / "second")
    assert "Part records (1.2 MB) alone exceed the quota of 1 MB" in second.quota.enforce()
    first.folder.rename(tmp_path / "archived")
    assert second.quota.enforce() is None


def test_the_ledger_does_not_grow_with_deleted_files(tmp_path):
    run = ManualRun(tmp_path / "run", station="a")
    segments = SegmentedFile(run.quota, FileKind.LOG, 4000)
    sizes = []
    for number in range(1500):
        segments.append(lambda number=number: run.folder / f"{number:08}", bytes(4000))
        sizes.append((tmp_path / ".lastream-a.sqlite").stat().st_size)
    assert sizes[-1] < 1.2 * sizes[500]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 1e6


def test_a_full_disk_leaves_no_empty_segments(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    run = ManualRun(tmp_path / "run")
    segments = SegmentedFile(run.quota, FileKind.LOG, 4000, b"header ")
    monkeypatch.setattr(RecordFile, "append", refuse)
    with pytest.raises(OSError, match="No space"):
        segments.append(lambda: run.folder / "log", b"row")
    monkeypatch.undo()
    segments.append(lambda: run.folder / "log", b"row")
    assert (run.folder / "log").read_bytes() == b"header row"


def test_the_error_for_a_damaged_ledger_names_its_file(tmp_path):
    (tmp_path / ".lastream-a.sqlite").write_text("not a database" * 100)
    with pytest.raises(OutputError, match=r"lastream-a\.sqlite.*Delete it"):
        ManualRun(tmp_path / "run", station="a")


def test_a_crop_that_failed_after_its_marked_copy_was_saved_can_be_tried_again(tmp_path, monkeypatch):
    def write_only_the_marked_copy(path, content):
        if path == run.folder / crop.name:
            raise OSError(28, "No space left on device")
        write_atomically(path, content)

    run = ManualRun(tmp_path / "run")
    image = np.zeros((8, 8), np.uint8)
    crop = CropFile("rejects/000001-FAIL-stain.png", image, marked=image)
    crops = Crops(run.folder, run.quota)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("lastream.outputs.crops.write_atomically", write_only_the_marked_copy)
        crops.write(crop)
    crops.write(crop)
    assert (run.folder / crop.name).exists() and (run.folder / marked_name(crop.name)).exists()
