from datetime import UTC, datetime

import cv2
import numpy as np
import pytest

from tests.filesystem import FILE_IN_THE_WAY, NO_SUCH_FILE
from tests.runs import ROOT, belt, manifest, sim, table

BELT = {"frames": 90, "end_empty": True}
CLIP = ROOT / "recordings/washers.mp4"
CLIP_PARTS = 9  # as the simulator loaded them


def test_a_run_fills_its_folder_and_prints_a_summary(cli, record, tmp_path):
    status, out, _ = cli("run", sim(**BELT, paced=False), *record)
    (folder,) = (tmp_path / "recordings").iterdir()
    frames, circles, parts = (table(folder / f"{name}.csv") for name in ("frames", "circles", "parts"))
    about = manifest(folder)
    assert status == 0
    assert len(parts) == len(belt(**BELT).parts) == about["totals"]["counted"] > 0
    assert [int(row["frame"]) for row in frames] == list(range(90))
    assert len(circles) == sum(int(row["circles"]) for row in frames)
    assert {row["track_id"] for row in circles} - {""} == {row["part_id"] for row in parts}
    assert all(float(r["latency_ms"]) >= float(r["wait_ms"]) + float(r["process_ms"]) - 0.002 for r in frames)
    assert all(float(row["display_ms"]) > float(row["latency_ms"]) for row in frames if row["display_ms"])
    assert any(row["display_ms"] for row in frames)
    assert about["totals"]["latency_max_ms"] == max(float(row["latency_ms"]) for row in frames)
    assert (about["format_version"], about["seed"], about["config"]["detector"]["min_radius_px"]) == (3, 0, 8)
    assert datetime.fromisoformat(about["started_utc"]).tzinfo == UTC
    assert cv2.VideoCapture(str(next((folder / "overlay").iterdir()))).get(cv2.CAP_PROP_FRAME_COUNT) == 90
    assert all(words in out for words in (f"{len(parts)} counted", "p50", "p99", "max", "0 dropped"))


def test_the_shipped_clip(cli, tmp_path):
    assert cli("run", CLIP, "--out", "out").status == 0
    assert [row["crossed"] for row in table(tmp_path / "out/parts.csv")] == ["true"] * CLIP_PARTS


def test_parts_in_view_at_the_frame_limit_are_recorded_apart(cli, tmp_path):
    out = cli("run", sim(paced=False), "--max-frames", 25, "--out", "out").out
    totals = manifest(tmp_path / "out")["totals"]
    assert (totals["frames"], totals["ended"]) == (25, "frame limit")
    assert [row["crossed"] for row in table(tmp_path / "out/parts.csv")].count("false") == totals["uncrossed"] > 0
    assert "never crossed" in out


def test_a_run_is_never_overwritten(cli, tmp_path):
    cli("run", sim(frames=3, paced=False), "--out", "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    status, _, err = cli("run", sim(frames=5, paced=False), "--out", "out")
    assert (status, "never overwritten" in err) == (1, True)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_runs_in_the_same_second_get_folders_of_their_own(cli, tmp_path):
    assert [cli("run", sim(frames=1, paced=False)).status for _ in range(3)] == [0, 0, 0]
    assert len(list((tmp_path / "recordings").iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none.mp4"], NO_SUCH_FILE),
        (["notes.mp4"], "not a video"),
        (["/dev/video987"], "/dev/video987"),
        (["sim:", "--config", "notes.mp4"], "YAML mapping"),
        (["sim:", "--out", "notes.mp4"], "is a file"),
        (["sim:", "--out", "notes.mp4/out"], FILE_IN_THE_WAY),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(cli, tmp_path, arguments, cause):
    (tmp_path / "notes.mp4").write_text("not a film")
    status, _, err = cli("run", *arguments)
    assert (status, cause in err) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.mp4"]


def test_a_truncated_video_is_read_as_far_as_it_goes_and_then_fails(cli, tmp_path):
    path = tmp_path / "cut é.avi"
    source = belt()
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (320, 200), False)
    for index in range(40):
        writer.write(source.render(index))
    writer.release()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, err = cli("run", path, "--out", "out")
    assert (status, "truncated" in err) == (1, True)
    assert 10 < len(table(tmp_path / "out/frames.csv")) < 30
    assert [row["kind"] for row in table(tmp_path / "out/events.csv")] == ["truncated"]
    assert "truncated" in manifest(tmp_path / "out")["totals"]["error"]


def test_a_change_of_size_is_an_error_that_keeps_the_results_so_far(cli, record, tmp_path):
    (tmp_path / "frames").mkdir()
    for index in range(6):
        cv2.imwrite(str(tmp_path / f"frames/{index}.png"), np.zeros((61, 81 if index < 4 else 91), np.uint8))
    status, _, err = cli("run", "frames", *record, "--out", "out")
    assert (status, "91x61" in err) == (1, True)
    assert len(table(tmp_path / "out/frames.csv")) == 4
