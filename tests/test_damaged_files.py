"""A file with bytes cut off, zeroed or flipped gives its data or a clear error, in bounded time and memory."""

import faulthandler
import shutil
import subprocess
import tracemalloc
import warnings
from contextlib import suppress

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import lastream
from lastream.config.job import Job
from lastream.inspection.appearance.file import AppearanceFile
from lastream.offline.replay.comparison import compare
from lastream.offline.replay.recording import RecordedSource
from lastream.outputs.run_folder import read_run
from lastream.outputs.run_jobs import read_changes
from lastream.outputs.segments import pack, read_segment
from lastream.sources import SourceSettings
from lastream.sources.images import pictures_in, read_image
from lastream.values.errors import LastreamError
from lastream.values.frame import Frame
from tests.peers import needs
from tests.runs import ROOT
from tests.teaching.drawn import picture, tablet, teach

pytestmark = pytest.mark.slow

RELEASED = ROOT / "tests/stored/version_1"
TIMEOUT_S = 120  # for all the examples of one test; it only catches a hang
MAX_BYTES = 200e6
IMAGE = np.random.default_rng(0).integers(0, 255, (24, 32, 3), np.uint8)


def read_with_damage(path, read, examples=60, within=None):
    """Damage a file in many ways, and call `read` each time. It may raise only a LastreamError.

    If `within` is given, the damage starts within that many bytes of the file's beginning.
    """
    whole = path.read_bytes()
    read()

    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(["cut", "zero", "flip"]), st.integers(0, 2**32))
    def attempt(kind, seed):
        rng = np.random.default_rng(seed)
        data = bytearray(whole)
        at = int(rng.integers(min(within or len(data), len(data))))
        end = min(at + 4 ** int(rng.integers(5)), len(data))
        if kind == "flip":
            data[at] ^= 1 << int(rng.integers(8))
        elif kind == "cut":
            del data[at:]
        else:
            data[at:end] = bytes(end - at)
        path.write_bytes(data)
        with suppress(LastreamError), warnings.catch_warnings(action="ignore"):
            read()

    faulthandler.dump_traceback_later(TIMEOUT_S, exit=True, file=2)
    tracemalloc.start()
    try:
        attempt()
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
        faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "files")


def test_a_packed_segment_gives_only_exact_frames(tmp_path):
    images = [IMAGE, IMAGE[..., 0] * np.uint16(16), IMAGE[..., 1] // 64]
    path = tmp_path / "a.frames"
    packed = [b"".join(pack(Frame(image, number, number / 8))) for number, image in enumerate(images)]
    path.write_bytes(b"".join(packed))

    def read():
        frames = []
        with suppress(ValueError):
            frames.extend(read_segment(path))
        for number, frame in enumerate(frames):
            assert (frame.index, frame.time_s) == (number, number / 8) and np.array_equal(frame.image, images[number])

    read_with_damage(path, read, 400)


def test_a_segment_of_version_1(files):
    run = files / "run"
    past = read_run(run)[0]
    read_with_damage(run / "raw/0000000000.frames", lambda: list(RecordedSource(run, past, paced=False)), 150, 400)


@pytest.mark.parametrize("name", ["run.json", "parts.csv", "frames.csv", "circles.csv", "recipes.csv"])
def test_a_run_for_a_replay(files, name):
    run = files / "run"
    read_with_damage(run / name, lambda: (read_run(run), read_changes(run), compare(run, RELEASED / "run", True, True)))


@needs(modules=["pandas", "matplotlib", "jinja2"])
@pytest.mark.parametrize("name", ["run.json", "parts.csv", "frames.csv", "events.csv", "recipes.csv"])
def test_a_run_for_a_report(files, name):
    from lastream.offline.reports.period import Period
    from lastream.offline.reports.shift import Shift

    read_with_damage(files / "run" / name, lambda: Shift([files / "run"], Period.parse(None, None, "UTC")), 30)


@pytest.mark.parametrize(
    ("name", "job"),
    [("taught.yaml", "taught.yaml"), ("camera.yaml", "taught.yaml"), ("model.json", "sort.yaml")],
)
def test_a_job_and_the_files_that_it_names(files, name, job):
    (files / "sort.yaml").write_text("identify: {model: model.json}")
    read_with_damage(files / name, lambda: Job.of(files / job))


def test_an_appearance_model_loads_whole_or_not_at_all(tmp_path):
    model = teach([picture(tablet, seed) for seed in range(12)]).recipe.appearance.model
    path = tmp_path / "look.json"
    path.write_text(model.text())

    def read():
        loaded: AppearanceFile = Job.of({"part": {"appearance": {"model": str(path)}}}).config.part.appearance.model
        assert loaded.arrays == model.arrays

    read_with_damage(path, read, 30)
    path.write_text(model.text())
    read_with_damage(path, read, 60, 600)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.ppm", "a.webp", "a.tif"])
def test_a_picture(tmp_path, name):
    path = tmp_path / name
    if name == "a.tif":
        cv2.imwritemulti(str(path), [IMAGE] * 3)
    else:
        cv2.imwrite(str(path), IMAGE)
    read_with_damage(
        path, lambda: [read_image(each) for each in pictures_in(path)], 100, None if name == "a.tif" else 200
    )


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.gif", "a.jp2"])
def test_a_picture_that_pillow_wrote(tmp_path, name):
    path = tmp_path / name
    image = Image.fromarray(IMAGE)
    if name == "a.heic":
        image = pillow_heif.from_pillow(image)
    image.save(path)
    read_with_damage(path, lambda: read_image(path), 100, 500)


@needs("ffmpeg")
@pytest.mark.parametrize("options", ["-movflags faststart a.mp4", "-c:v ffv1 a.mkv", "-c:v mjpeg a.avi"])
def test_the_header_of_a_video(tmp_path, options):
    pattern = "ffmpeg -v error -f lavfi -i testsrc2=size=64x48:rate=30:duration=0.3"
    subprocess.run([*pattern.split(), *options.split()], cwd=tmp_path, check=True)
    path = tmp_path / options.split()[-1]
    read_with_damage(path, lambda: list(lastream.open_source(path, SourceSettings(open_timeout_s=1))), 50, 900)
