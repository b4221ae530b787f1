"""`lastream.teach` and `lastream.calibrate`, and that the commands give the same."""

import re
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import lastream
from lastream.calibration.file import read_model
from lastream.config.history import History
from lastream.simulation.belt import Belt
from tests.lenses import CHESSBOARD, board_pictures, camera
from tests.manual import run_examples
from tests.runs import belt, sim
from tests.teaching.drawn import picture, save, tablet

WASHERS = {"min_diameter_px": 48, "max_diameter_px": 48}
BLANK = np.full((60, 80), 90, np.uint8)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def good():
    return [picture(tablet, seed) for seed in range(8)]


@pytest.fixture(scope="module")
def taught(good):
    return lastream.teach(good)


@pytest.fixture(scope="module")
def frames():
    source = belt(**WASHERS)
    return [source.render(index) for index in range(90)]


def verdict(job, image):
    (part,) = lastream.Pipeline(job).inspect(image).parts
    return part.verdict


def through_one_buffer(images):
    """Yield each image in the same array, as a camera's driver may."""
    buffer = np.empty_like(images[0])
    for image in images:
        buffer[:] = image
        yield buffer


def test_the_job_judges_the_look_with_no_file_and_nothing_is_printed(good, tmp_path, capfd):
    stain = picture(tablet, 50, "stain")
    job = lastream.teach([*good, stain])
    assert verdict(job, picture(tablet, 20)) == "PASS"
    assert verdict(job, picture(tablet, 21, "stain")) == "FAIL"
    assert job.parts_used == 8
    assert ["source[8]" in stray.name for stray in job.left_out] == [True]
    assert any("Too few" in warning for warning in job.warnings)
    assert "8 used, and 1 left out" in repr(job)
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr() == ("", "")


def test_the_command_and_every_form_of_the_same_pictures_give_one_job(cli, good, taught, tmp_path):
    folder = save(tmp_path / "good", good)
    assert cli("teach", "good", "--out", "command/job.yaml").status == 0
    forms = [through_one_buffer(good), np.stack(good), map(lastream.Frame, good), sorted(folder.iterdir())]
    assert {lastream.teach(form).job_id for form in forms} == {taught.job_id}
    assert lastream.teach("good").save("python/job.yaml") == taught.job_id
    for file in (tmp_path / "command").glob("job.*"):
        texts = (path.read_text("latin-1") for path in (file, tmp_path / "python" / file.name))
        assert len({re.sub(r" on \S+ \S+, from", "", text) for text in texts}) == 1
    assert lastream.Pipeline("command/job.yaml").job_id == taught.job_id


@pytest.mark.slow
def test_frames_of_a_belt_give_the_job_of_the_command(cli, frames, tmp_path):
    save(tmp_path / "belt", frames)
    assert cli("teach", "belt", "--stream", "--no-display").status == 0
    jobs = [
        lastream.teach(frames, stream=True),
        lastream.teach(through_one_buffer(frames), stream=True),
        lastream.teach(lastream.open_source("belt")),
    ]
    assert {job.job_id for job in jobs} == {lastream.Pipeline("recipe.yaml").job_id}
    summary = lastream.run("belt", jobs[0], out="run")
    assert summary.verdicts["PASS"] == jobs[0].parts_used
    assert summary.verdicts["FAIL"] == len(jobs[0].left_out)
    assert summary.verdicts["PASS"] > 5


def test_consecutive_frames_that_are_taken_for_stills_get_a_warning():
    frames = list(lastream.open_source(sim(**WASHERS, start_fill=1, frames=3, paced=False)))
    assert "add `stream=True`" in lastream.teach(frames, count_only=True).warnings[0]
    assert not lastream.teach(frames[::2], count_only=True).warnings


def test_an_example_may_be_boxed_in_a_generators_frame(frames):
    part = next(placed for placed in belt(**WASHERS).placed(30) if 30 < placed.x < 290)
    job = lastream.teach(iter(frames), stream=True, example=(30, part.x - 24, part.y - 24, 48, 48), count_only=True)
    assert job.config.part is None
    assert round(job.config.part_model.radius_px) == 24


def test_an_unreadable_picture_and_an_escape_are_reported(good, tmp_path):
    (save(tmp_path / "good", good) / "9.png").write_text("x")
    job = lastream.teach(Path("good"), bad=good[0])
    assert "bad[0] passes" in job.escapes[0]
    assert "9.png" in " ".join(job.warnings)
    assert "1 of 9 images" in str(job.error)


def test_parts_are_added_to_a_job_in_memory_or_in_a_file(taught):
    tinted = picture(tablet, 30, "tint")
    taught.save("job.yaml")
    in_memory, in_file = (lastream.teach([picture(tablet, 31), tinted], job, add=True) for job in (taught, "job.yaml"))
    assert in_memory.job_id == in_file.job_id != taught.job_id == lastream.Pipeline("job.yaml").job_id
    assert in_file.parts_used + len(in_file.left_out) == 2
    assert "Added" in repr(in_file)
    with pytest.raises(lastream.LastreamError, match="save the job there"):
        in_file.save("other.yaml")
    rival = lastream.teach(picture(tablet, 32), "job.yaml", add=True)
    assert in_file.save("job.yaml", overwrite=True) == in_memory.save("other.yaml") == in_file.job_id
    with pytest.raises(lastream.LastreamError, match="has changed since"):
        rival.save("job.yaml", overwrite=True)


def test_saving_is_on_request_versioned_and_guarded_by_the_challenge_set(good, tmp_path):
    stained = [picture(tablet, seed, "stain") for seed in range(8)]
    save(tmp_path / "bad", stained[:1])
    first = lastream.teach(good, {"challenge": {"bad": "bad"}})
    first.save("jobs/tablet.yaml")
    before = Path("jobs/tablet.yaml").read_bytes()
    lax = lastream.teach(stained)
    with pytest.raises(lastream.LastreamError, match="another `path`, or add `overwrite=True`"):
        lax.save("jobs/tablet.yaml")
    with pytest.raises(lastream.LastreamError, match="1 known bad part would pass"):
        lax.save("jobs/tablet.yaml", overwrite=True)
    assert Path("jobs/tablet.yaml").read_bytes() == before
    assert History(Path("jobs/tablet.yaml")).latest().job_id == first.job_id


def test_a_masters_calibration_is_that_of_the_command_and_goes_into_a_job(cli, good, tmp_path):
    save(tmp_path / "master", good[:2])
    assert cli("calibrate", "part", "master", "--outer-mm", 20).status == 0
    found = lastream.calibrate(through_one_buffer(good[:2]), outer_mm=20)
    assert found.model == read_model(Path("camera.yaml"))
    assert round(found.mm_per_px, 3) == 0.2
    job = lastream.teach(good, calibration=found)
    assert 19.8 < job.config.part.outer_diameter_mm.min < 20 < job.config.part.outer_diameter_mm.max < 20.2
    others = lastream.teach(good, calibration="camera.yaml"), lastream.teach(good, {"calibration": found})
    assert {other.job_id for other in others} == {job.save("jobs/tablet.yaml")}
    assert others[0].save("new/folder/tablet.yaml") == job.job_id
    assert lastream.teach(good, job).job_id == lastream.Pipeline("jobs/tablet.yaml").job_id


def test_the_examples_of_calibrating(cli, tmp_path):
    flat, *leaning = board_pictures(CHESSBOARD)
    master = Belt(camera(min_diameter_px=80, max_diameter_px=80)).render(0)
    names = run_examples("calibration.md", "From Python", lastream=lastream, flat=flat, leaning=leaning, master=master)
    assert read_model(Path("camera.yaml")) == names["camera"].model
    save(tmp_path / "board", [flat, *leaning])
    board = ("--belt", "board/0.png", "--chessboard", "11x7", "--pitch-mm", 9)
    assert cli("calibrate", "board", "board", *board, "--out", "lens.yaml").status == 0
    assert read_model(Path("lens.yaml")) == names["lens"].model


def test_the_examples_of_teaching(good):
    found = lastream.calibrate(good[0], outer_mm=20)
    given = {"good": good, "bad": [picture(tablet, 9, "stain")], "camera": found, "image": picture(tablet, 10)}
    names = run_examples("teaching.md", "From Python", lastream=lastream, **given)
    assert [part.verdict for part in names["parts"]] == ["PASS"]
    assert lastream.Pipeline("washer.yaml").job_id == names["job"].job_id


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        (None, {}, "cv2.imread gives None"),
        ([], {}, "`source` holds no picture"),
        ([], {"stream": True}, "`source` holds no picture"),
        ([BLANK, BLANK / 255], {}, "source[1]: the image must be of type uint8"),
        ([BLANK, BLANK.T], {"stream": True}, "frame 1 is 60x80"),
        (["absent.png"], {}, "no picture absent.png"),
        (["rtsp://me:secret@localhost/a"], {}, "rtsp://localhost/a is no picture"),
        (BLANK, {}, "No round part"),
        (BLANK, {"count_only": True}, "Point at one with `example`"),
        (BLANK, {"count_only": True, "products": True}, "`count_only=True` writes no recipe"),
        (BLANK, {"parts": 0}, "`parts` must be"),
        (BLANK, {"max_frames": 2.5}, "`max_frames` must be"),
        (BLANK, {"example": (10, 10, 20, 20)}, "(frame, x, y, width, height)"),
        (BLANK, {"example": (3, 10, 10, 20, 20)}, "`example` names frame 3"),
        (BLANK, {"add": True}, "`add=True` needs the taught job as `job`"),
        (BLANK, {"weights": "folder"}, "`weights` names the network of `deep=True`"),
        (BLANK, {"calibration": 0.25}, "mm_per_px"),
        (BLANK, {"bad": [None]}, "bad[0]"),
        (BLANK, {"job": {"detecter": {}}}, "unknown key detecter"),
    ],
)
def test_a_mistake_in_teaching_is_named_in_pythons_terms(source, arguments, words):
    with pytest.raises(lastream.LastreamError, match=re.escape(words)) as caught:
        lastream.teach(source, **arguments)
    assert " --" not in str(caught.value)


@pytest.mark.parametrize("learn", [lastream.teach, partial(lastream.calibrate, outer_mm=10)])
def test_blas_has_one_thread_meanwhile_and_the_callers_setting_afterwards(learn):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def pictures():
        assert blas_threads() == {1}
        raise KeyboardInterrupt
        yield

    with threadpool_limits(2):
        with pytest.raises(KeyboardInterrupt):
            learn(pictures())
        assert blas_threads() == {2}


def test_endless_stills_are_refused_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr("lastream.teaching.footage.MAX_COPIED_BYTES", 1e6)
    with pytest.raises(lastream.LastreamError, match="add `stream=True`"):
        lastream.teach(repeat(BLANK))


def test_an_error_in_the_callers_generator_is_raised(frames):
    def failing():
        yield from frames
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        lastream.teach(failing(), stream=True)


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        (BLANK, {}, "Give `outer_mm` for a master part"),
        (BLANK, {"outer_mm": "20"}, "`outer_mm` must be a number"),
        (BLANK, {"outer_mm": float("nan")}, "`outer_mm` must be a number"),
        (BLANK, {"outer_mm": 20, "inner_mm": 25}, "less than `outer_mm`"),
        (BLANK, {"outer_mm": 20, "chessboard": (9, 6)}, "`chessboard` has no use"),
        (BLANK, {"outer_mm": 20, "part_height_mm": 9, "camera_distance_mm": 5}, "not below the camera"),
        (BLANK, {"pitch_mm": 9}, "either `chessboard` or `dots`"),
        (BLANK, {"pitch_mm": 9, "dots": 54}, "like (9, 6)"),
        (BLANK, {"pitch_mm": 9, "chessboard": (9, 6)}, "Cannot find the chessboard of 9x6 inner corners in source[0]"),
        ([BLANK, BLANK], {"pitch_mm": 9, "dots": (9, 6)}, "with `belt`"),
        ("sim:", {"pitch_mm": 9, "dots": (9, 6)}, "from pictures"),
    ],
)
def test_a_mistake_in_calibrating_is_named_in_pythons_terms(source, arguments, words):
    with pytest.raises(lastream.LastreamError, match=re.escape(words)) as caught:
        lastream.calibrate(source, **arguments)
    assert " --" not in str(caught.value)
