"""The raw frames and the overlay video that `--record` saves."""

import cv2
import numpy as np
import pytest

from lastream.config.sections import RecordSettings
from lastream.outputs.output import Event
from lastream.outputs.recording import OverlayVideo, RawFrames
from lastream.outputs.segments import read_segment, segments
from lastream.values.errors import OutputError
from tests.runs import report

ANY_DISK = RecordSettings(min_free_mb=0)


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(sum(shape)).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def record(destination, images):
    for index, image in enumerate(images):
        destination.write(destination.pick(report(image, 3 * index)))
    destination.close()


def test_raw_frames_of_every_kind_come_back_exactly_across_segments(tmp_path):
    shapes = [(1, 1), (33, 47), (33, 47, 3), (101, 15, 3), (64, 64)]
    images = [noise(shape, dtype) for shape in shapes for dtype in (np.uint8, np.uint16)] + [noise((40, 40))[::2, ::-1]]
    record(RawFrames(tmp_path, RecordSettings(segment_mb=0.005, min_free_mb=0)), images)
    frames = [frame for path in segments(tmp_path) for frame in read_segment(path)]
    assert len(segments(tmp_path)) > 2
    assert [(frame.index, frame.time_s) for frame in frames] == [(3 * i, 3 * i / 60) for i in range(len(images))]
    for frame, image in zip(frames, images, strict=True):
        np.testing.assert_array_equal(frame.image, image, strict=True)


@pytest.mark.parametrize(
    ("planes", "dtype", "level"), [((), np.uint8, 90), ((3,), np.uint8, 90), ((), np.uint16, 1024)]
)
def test_a_noisy_picture_packs_to_under_three_fifths(tmp_path, planes, dtype, level):
    image = np.random.default_rng(0).normal(level, 2.0 * dtype().itemsize ** 3, (240, 320, *planes)).astype(dtype)
    record(RawFrames(tmp_path, ANY_DISK), [image])
    assert segments(tmp_path)[0].stat().st_size < 0.6 * image.nbytes


def test_only_the_frames_round_a_fault_are_kept(tmp_path):
    output = RawFrames(tmp_path, RecordSettings(around_s=0.101))
    image = noise((5, 7))
    messages = [report(image, index) for index in (*range(40), *range(500, 540))]
    messages[40:40] = [Event("stalled", "")]
    messages[10:10] = [Event("recipe", ""), Event("output behind", "")]
    kept = [item.result.frame.index for message in messages for item in output.pick_all(message)]
    assert kept == [*range(33, 40), *range(500, 507)]


def test_a_segment_cut_anywhere_gives_its_whole_frames_and_then_an_error(tmp_path):
    record(RawFrames(tmp_path, ANY_DISK), [noise((5, 7))] * 2)
    path = segments(tmp_path)[0]
    data = path.read_bytes()
    for size in range(len(data) // 2 + 1, len(data), 3):
        path.write_bytes(data[:size])
        frames = read_segment(path)
        assert next(frames).index == 0
        with pytest.raises(ValueError, match="cut short"):
            next(frames)


def test_the_overlay_video_takes_odd_sizes_grey_and_16_bit_frames_and_a_change_of_size(tmp_path):
    images = [np.full((601, 801), 90, np.uint8)] * 3 + [np.full((333, 1001, 3), 40_000, np.uint16)] * 2
    record(OverlayVideo(tmp_path, ANY_DISK, 29.97, "test"), images)
    middles = []
    for path in sorted((tmp_path / "overlay").iterdir()):
        video = cv2.VideoCapture(str(path))
        assert video.get(cv2.CAP_PROP_FPS) == pytest.approx(29.97)
        middles.append([])
        while (picture := video.read()[1]) is not None:
            middles[-1].append(picture[200, 400, 1])
    assert middles == [pytest.approx([90] * 3, abs=3), pytest.approx([156] * 2, abs=3)]


@pytest.mark.parametrize(("every", "fps"), [(3, 60), (None, 90)])
def test_the_overlay_video_can_keep_one_frame_in_several(tmp_path, every, fps):
    video = OverlayVideo(tmp_path, RecordSettings(overlay_every=every), fps, "")
    assert [index for index in range(7) if video.pick(report(noise((9, 9)), index))] == [0, 3, 6]


@pytest.mark.parametrize("make", [RawFrames, lambda *arguments: OverlayVideo(*arguments, 30, "")])
def test_nothing_is_recorded_below_min_free_mb(tmp_path, make):
    with pytest.raises(OutputError, match="min_free_mb"):
        record(make(tmp_path, RecordSettings(min_free_mb=1e12)), [noise((8, 8))])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
