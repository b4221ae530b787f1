"""`Pipeline`, `open_source` and `run`, as a user's program calls them."""

import copy
import os
import pickle
import re
import signal
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

import lastream
from lastream.pipeline.overlay import style
from tests.parts import WASHER, minus
from tests.runs import ROOT, belt, manifest, sim, table
from tests.scenes import canvas, disc, expose, paint, polygon

JOB = {"calibration": {"mm_per_px": 0.25}, "part": {"outer_diameter_mm": {"min": 11.9, "max": 12.1}}}
BELT = {"frames": 70, "end_empty": True, "min_diameter_px": 48, "max_diameter_px": 48}
MIXED = BELT | {"bad_share": 0.5, "faults": "[bolt,oversize]", "min_fault_px": 3, "max_fault_px": 4}


def source(**options):
    return sim(paced="false", **options)


def parts_of(pipeline, frames):
    return [part for frame in frames for part in pipeline.step(frame).parts] + pipeline.finish()


def still(shape=WASHER):
    return expose(paint(canvas(size=(160, 200)), 90.3, 79.6, shape))


def test_a_parts_values_equal_its_row_in_parts_csv(cli, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(str(JOB | {"identify": {"describe": True}}))
    assert cli("run", source(**MIXED), "--config", job, "--out", "out").status == 0
    rows = table(tmp_path / "out/parts.csv")
    parts = parts_of(lastream.Pipeline(job), lastream.open_source(source(**MIXED)))
    assert {part.verdict for part in parts} == {"PASS", "FAIL"}
    for row, part in zip(rows, parts, strict=True):
        assert list(part.values) == list(row)
        for cell, value in zip(row.values(), part.values.values(), strict=True):
            if isinstance(value, float):
                assert float(cell) == pytest.approx(value, abs=0.51 * 10 ** -len(cell.partition(".")[2]))
            elif isinstance(value, bool):
                assert cell == str(value).lower()
            else:
                assert cell == ("" if value is None else str(value))


def test_a_reused_buffer_changes_no_part_and_no_earlier_result():
    images = [frame.image for frame in lastream.open_source(source(**MIXED))]
    pipeline = lastream.Pipeline(JOB)
    buffer = np.empty_like(images[0])
    results = []
    for image in images:
        buffer[:] = image
        results.append(pipeline.step(buffer))
    expected = parts_of(lastream.Pipeline(JOB), images)
    assert [part for result in results for part in result.parts] + pipeline.finish() == expected != []
    assert all(np.array_equal(result.frame.image, image) for result, image in zip(results, images, strict=True))


def test_a_still_leaves_the_stream_alone_and_finish_starts_a_new_one():
    images = [frame.image for frame in lastream.open_source(source(**MIXED))]
    pipeline = lastream.Pipeline(JOB)
    expected = parts_of(pipeline, images)
    parts = []
    for image in images:
        parts += pipeline.step(image).parts
        assert pipeline.inspect(still()).totals.counted == 1
    assert parts + pipeline.finish() == expected
    assert (pipeline.totals.counted, pipeline.finish()) == (len(expected), [])


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_result_is_drawn_on_a_copy_of_its_frame(depth):
    image = still().astype(depth) << (4 if depth is np.uint16 else 0)
    result = lastream.Pipeline({"part": {"bore": True}}).inspect(image)
    drawn = result.draw()
    assert (drawn.shape, drawn.dtype) == ((160, 200, 3), np.uint8)
    assert np.abs(drawn[:20, :, 0] - still()[:20].astype(int)).max() <= 1
    assert np.abs(drawn[79:81, 130].astype(int) - style.COUNTED).max() < 10
    assert np.array_equal(result.frame.image, image)


@pytest.mark.parametrize("shape", [WASHER, disc(40), minus(polygon(45, 4, 0.3), disc(15))])
def test_a_views_mask_is_the_parts_material(shape):
    views = []
    image = still(shape)
    lastream.Pipeline(checks=[views.append]).inspect(image)
    (view,) = views
    assert view.image[view.mask].min() > 150
    assert view.mask.sum() > 0.7 * (image > 125).sum()
    assert not np.shares_memory(view.image, view.frame.image)


@pytest.mark.parametrize(
    ("check", "verdict", "reason", "code"),
    [
        (lambda view: "too_dark", "FAIL", "too_dark", 24),
        (lambda view: "=../too dark!", "FAIL", "too_dark", 24),
        (lambda view: "?", "FAIL", "custom", 24),
        (lambda view: "scratch", "FAIL", "scratch", 23),
        (lambda view: 1 / 0, "UNKNOWN", "check_error", 25),
        (lambda view: True, "UNKNOWN", "check_error", 25),
        (lambda view: False, "UNKNOWN", "check_error", 25),
        (lambda view: "", "UNKNOWN", "check_error", 25),
    ],
)
def test_only_none_from_a_check_passes(check, verdict, reason, code):
    (part,) = lastream.Pipeline(checks=[lambda view: None, check]).inspect(still()).parts
    assert (part.verdict, part.reasons, part.reasons[0].code) == (verdict, (reason,), code)
    assert part.crop_name() == f"rejects/000001-{verdict}-{reason}.png"
    assert pickle.loads(pickle.dumps(part)).reasons[0].code == copy.deepcopy(part).reasons[0].code == code


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("absent.yaml",), "absent.yaml"),
        (({"prat": {}},), "Did you mean part"),
        (({"part": {"outer_diameter_mm": {"max": 1}}},), "needs a calibration"),
        ((3,), "not int"),
        ((None, print), "list of functions"),
        ((None, ["bright"]), "list of functions"),
    ],
)
def test_a_bad_job_is_refused_at_once(arguments, cause):
    with pytest.raises(lastream.LastreamError, match=cause):
        lastream.Pipeline(*arguments)


@pytest.mark.parametrize("image", [None, "photo.png", np.zeros((50, 50)), np.zeros((50, 50, 2), np.uint8)])
def test_an_invalid_image_is_refused_and_the_stream_continues(image):
    pipeline = lastream.Pipeline()
    pipeline.step(still())
    with pytest.raises(lastream.LastreamError, match="the image must"):
        pipeline.step(image)
    assert pipeline.step(still()).frame.index == 1


def save(folder, images):
    folder.mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(str(folder / f"{number}.png"), image)
    return folder


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_each_depth_is_judged_as_8_bits_are(bits, tmp_path):
    """The belt starts empty, and so dark that its first frames could be taken for fewer bits."""
    simulated = belt(**BELT, start_fill=0, gain=0.7, speed_px_per_frame=14)
    images = [simulated.render(index) for index in range(70)]
    job = {"part": JOB["part"] | {"surface": {}}, "calibration": JOB["calibration"]}
    expected = parts_of(lastream.Pipeline(job), images)
    deep = [image.astype(np.uint16) << (bits - 8) for image in images]
    frames = list(lastream.open_source(save(tmp_path / "deep", deep)))
    assert {frame.white_level for frame in frames} == {2**bits - 1}
    for stream in (frames, deep):
        parts = parts_of(lastream.Pipeline(job), stream)
        assert [part.verdict for part in parts] == ["PASS"] * len(expected) != []
        means = [part.values["surface_mean"] for part in parts]
        assert means == pytest.approx([part.values["surface_mean"] for part in expected], abs=1.5)


def test_a_given_white_level_is_kept_and_a_guessed_one_never_falls():
    dim, bright = (np.full((64, 64), level, np.uint16) for level in (900, 3000))
    assert lastream.Pipeline().step(lastream.Frame(dim, white_level=65535)).frame.white_level == 65535
    pipeline = lastream.Pipeline()
    assert [pipeline.step(image).frame.white_level for image in (dim, bright, dim)] == [1023, 4095, 4095]


def test_a_replay_has_the_white_level_of_its_run(cli, tmp_path, record):
    images = [np.full((64, 64), level, np.uint16) for level in (900, 3000)]
    lastream.run(save(tmp_path / "deep", images), record[2], out="first", record=True)
    assert cli("replay", "first", "--fast", "--out", "again").status == 0
    assert manifest("first")["white_level"] == manifest("again")["white_level"] == 4095


def test_a_damaged_file_gives_its_frames_and_then_an_error(tmp_path):
    folder = save(tmp_path / "frames", [still()] * 3)
    indices = []
    (folder / "1.png").write_bytes(b"no picture")
    with pytest.raises(lastream.LastreamError, match=r"1\.png.*only what could be read"):
        indices.extend(frame.index for frame in lastream.open_source(folder))
    assert indices == [0, 2]


def test_a_path_is_never_a_camera(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(list(lastream.open_source(save(Path("0"), [still()])))) == 1


class FrameCounter(lastream.Output):
    def __init__(self):
        self.indices = []
        self.closed = False

    def pick(self, message):
        return message.result.frame.index if isinstance(message, lastream.FrameReport) else None

    def write(self, item):
        self.indices.append(item)

    def close(self):
        self.closed = True


def test_run_gives_each_part_to_the_callback_and_the_folder(cli, tmp_path):
    parts = []
    counter = FrameCounter()

    def is_odd(view):
        return None if view.part.id % 2 else "even"

    summary = lastream.run(source(**BELT), JOB, checks=[is_odd], on_part=parts.append, outputs=[counter], out="out")
    rows = table(summary.folder / "parts.csv")
    assert [(str(part.id), part.verdict) for part in parts] == [(row["part_id"], row["verdict"]) for row in rows]
    assert summary.reasons == {"even": len(parts) // 2} and summary.counted == len(parts) > 3
    assert all((summary.folder / row["crop"]).is_file() for row in rows if row["reasons"])
    assert (counter.indices, counter.closed) == (list(range(70)), True)
    assert manifest("out")["checks"] == ["is_odd"]


def test_a_replay_says_that_it_lacks_the_python_checks(cli, record):
    lastream.run(source(**BELT), record[2], checks=[lambda view: "no"], out="first", record=True)
    status, _, err = cli("replay", "first", "--fast")
    assert (status, "Python checks <lambda>" in err) == (3, True)


def test_a_callback_that_raises_loses_no_record_and_is_reported(tmp_path):
    events = []
    with pytest.raises(lastream.LastreamError, match=r"on_part.*ZeroDivisionError"):
        lastream.run(source(**BELT), on_part=lambda part: 1 / 0, on_event=events.append, out=tmp_path)
    assert len(table(tmp_path / "parts.csv")) == len(belt(**BELT).parts)
    assert "ZeroDivisionError" in events[0].message


def test_another_thread_stops_a_live_run(tmp_path):
    stop = threading.Event()
    summary = lastream.run(sim(), on_part=lambda part: stop.set(), stop=stop, out=tmp_path)
    assert (summary.ended, summary.counted > 0) == ("stopped", True)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_finishes_the_run_and_is_raised(tmp_path):
    def press_ctrl_c_once(part):
        if part.id == 1:
            os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            lastream.run(sim(), on_part=press_ctrl_c_once, out=tmp_path)
    finally:
        signal.signal(signal.SIGINT, previous)
    totals = manifest(tmp_path)["totals"]
    assert totals["counted"] + totals["uncrossed"] == len(table(tmp_path / "parts.csv")) > 0


def test_every_public_name_loads_and_is_in_the_manual():
    manual = " ".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in lastream.__all__ if not re.search(rf"\b{name}\b", manual)] == []
    assert all(getattr(lastream, name).__name__ == name for name in lastream.__all__)
    assert (Path(lastream.__file__).parent / "py.typed").exists()
