import os
import struct

import cv2
import numpy as np
import pytest

from lastream import detect
from lastream.sources import open_source
from lastream.values.errors import SourceError
from tests.filesystem import NO_SUCH_FILE, os_error_message
from tests.scenes import assert_found, canvas, disc, expose, paint

pytestmark = pytest.mark.slow

PATTERN = "-f lavfi -i testsrc2=size=160x120:rate=30:duration=2"


def noise(count, *shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (count, *shape), dtype)


def write(path, images, codec="FFV1"):
    size = images[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, size, isColor=images[0].ndim == 3)
    for image in images:
        writer.write(image)
    writer.release()
    return path


def read_all(path):
    with open_source(str(path)) as source:
        frames = list(iter(source.read, None))
        assert source.read() is None
        return frames, source.take_events()


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    return path


@pytest.mark.parametrize(
    ("name", "codec", "planes"), [("a.mkv", "FFV1", ()), ("a.avi", "Y800", ()), ("a.avi", "HFYU", (3,))]
)
def test_lossless_video_is_read_exactly(tmp_path, name, codec, planes):
    images = noise(5, 48, 64, *planes)
    frames, events = read_all(write(tmp_path / name, images, codec))
    assert np.array_equal([frame.image for frame in frames], images)
    assert [frame.index for frame in frames] == list(range(5))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(5) / 25)
    assert not events


@pytest.mark.parametrize(("pixels", "dtype"), [("gray", np.uint8), ("gray16le", np.uint16)])
def test_grey_of_odd_size_keeps_every_bit(tmp_path, ffmpeg, pixels, dtype):
    images = noise(3, 47, 61, dtype=dtype)
    path = ffmpeg(f"-f rawvideo -pix_fmt {pixels} -s 61x47 -i - -c:v ffv1", tmp_path / "a.mkv", images.tobytes())
    assert np.array_equal([frame.image for frame in read_all(path)[0]], images)


def test_grey_in_a_colour_codec_has_one_plane(tmp_path, ffmpeg):
    path = ffmpeg(f"{PATTERN} -vf format=gray -pix_fmt yuv420p", tmp_path / "a.mp4")
    frames, _ = read_all(path)
    assert np.array_equal(frames[0].image, cv2.VideoCapture(str(path)).read()[1][..., 0])
    assert {frame.image.ndim for frame in frames} == {2}


def test_colour_is_never_lost(tmp_path):
    colour, black = noise(1, 48, 64, 3)[0], np.zeros((48, 64, 3), np.uint8)
    grey = np.dstack([colour[..., 0]] * 3)
    for images, planes in (([black, grey, colour], [3, 3, 3]), ([grey, colour, grey], [2, 3, 3])):
        assert [frame.image.ndim for frame in read_all(write(tmp_path / "a.avi", images, "HFYU"))[0]] == planes


@pytest.mark.parametrize("name", ["bände vom März/été 1.mkv", "12:30.mkv", "100%d.MKV"])
def test_unusual_names(tmp_path, monkeypatch, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    write(tmp_path / "a.mkv", noise(3, 48, 64)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read_all(name)[0]) == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", "-c:v ffv1"),
        ("a.avi", "-c:v mjpeg"),
        ("a.avi", "-c:v rawvideo"),
        ("a.mp4", "-bf 0 -movflags faststart"),
    ],
)
@pytest.mark.parametrize("share", [0.6, 0.97])
def test_truncated_video_gives_its_whole_frames_and_a_report(tmp_path, ffmpeg, name, options, share):
    path = ffmpeg(f"{PATTERN} {options}", tmp_path / name)
    whole, events = read_all(path)
    assert len(whole) == 60 and not events
    frames, events = read_all(cut(path, share))
    assert len(frames) > 20
    assert all(np.array_equal(frame.image, whole[frame.index].image) for frame in frames)
    assert [event.kind for event in events] == ["truncated"]
    assert f"after {len(frames)} " in events[0].message


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "ffv1"), ("a.avi", "mjpeg"), ("a.mp4", "libx264")])
def test_damage_in_the_middle_is_reported_and_the_rest_is_read(tmp_path, ffmpeg, name, codec):
    path = ffmpeg(f"{PATTERN} -c:v {codec} -g 5", tmp_path / name)
    whole, _ = read_all(path)
    data = bytearray(path.read_bytes())
    tenth = len(data) // 10
    data[4 * tenth : 5 * tenth] = bytes(tenth)
    path.write_bytes(data)
    frames, events = read_all(path)
    assert 30 < len(frames) < 60 and np.array_equal(frames[-1].image, whole[-1].image)
    assert events and events[0].kind == ("skipped" if name == "a.mp4" else "gaps")


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_a_variable_rate_is_not_reported_as_damage(tmp_path, ffmpeg, name):
    path = ffmpeg(f"{PATTERN} -vf setpts=N*N/300/TB+N/30/TB -fps_mode vfr", tmp_path / name)
    frames, events = read_all(path)
    assert [frame.index for frame in frames] == list(range(60))
    assert not events


def test_sound_that_outlasts_the_picture_is_not_called_certain_damage(tmp_path, ffmpeg):
    frames, events = read_all(ffmpeg(f"{PATTERN} -f lavfi -i sine=duration=5", tmp_path / "a.mkv"))
    assert len(frames) == 60 and {event.kind for event in events} <= {"gaps"}


def test_a_streamed_file_and_a_phones_trailer_are_not_reported_as_damage(tmp_path, ffmpeg):
    phone = ffmpeg(PATTERN, tmp_path / "a.mp4")
    phone.write_bytes(phone.read_bytes() + b"some data that a phone has added")
    for path in (phone, ffmpeg(f"{PATTERN} -c:v ffv1 -live 1", tmp_path / "a.mkv")):
        frames, events = read_all(path)
        assert len(frames) == 60 and not events


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "libx264"), ("a.avi", "mpeg4"), ("a.h264", "libx264"), ("a.m2v", "mpeg2video")]
)
def test_times_rise_steadily_where_frames_have_no_stamp(tmp_path, ffmpeg, name, codec):
    frames, _ = read_all(ffmpeg(f"{PATTERN} -c:v {codec} -bf 3", tmp_path / name))
    assert np.diff([frame.time_s for frame in frames]) == pytest.approx([1 / 30] * 59, rel=0.03)


def film(ffmpeg, path, images, options):
    height, width = images[0].shape
    pixels = "gray" if images[0].itemsize == 1 else "gray16le"
    return ffmpeg(f"-f rawvideo -pix_fmt {pixels} -s {width}x{height} -i - {options}", path, np.array(images).tobytes())


def moving_disc(x):
    return expose(paint(canvas(size=(120, 200)), x, 50, disc(20)), seed=round(x))


@pytest.mark.parametrize(
    ("name", "width", "turn"), [("a.mp4", 150, 0), ("a.mp4", 184, 90), ("a.mkv", 226, 0), ("a.mov", 100, 270)]
)
def test_pixels_that_are_not_square_are_read_as_a_player_shows_them(tmp_path, ffmpeg, name, width, turn):
    stored = film(
        ffmpeg, tmp_path / name, [moving_disc(60)] * 2, f"-vf setsar=1,scale={width}:120 -c:v libx264 -crf 10"
    )
    path = ffmpeg(f"-i {stored} -c copy -metadata:s:v rotate={turn}", tmp_path / f"turned-{name}")
    shown = cv2.imread(str(ffmpeg(f"-i {path} -frames:v 1 -s {'120x200' if turn else '200x120'}", tmp_path / "a.png")))
    frames, events = read_all(path)
    (wanted,) = detect(shown)
    (found,) = detect(frames[1].image)
    assert found[:3] == pytest.approx((wanted.x, wanted.y, 20), abs=0.2)
    assert [event.kind for event in events] == ["notice"]


@pytest.mark.parametrize("speed", [3, 16])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264 -crf 12"), ("a.mpg", "mpeg2video -q 2"), ("a.mkv", "ffv1")]
)
def test_an_interlaced_frame_is_read_from_one_field(tmp_path, ffmpeg, name, codec, speed):
    images = [moving_disc(40 + speed * step) for step in range(6)]
    for step, image in enumerate(images):
        image[1::2] = moving_disc(40 + speed * (step + 0.5))[1::2]
    frames, _ = read_all(film(ffmpeg, tmp_path / name, images, f"-vf setfield=tff -flags +ildct+ilme -c:v {codec}"))
    for step, frame in enumerate(frames):
        assert_found(detect(frame.image), [(40 + speed * (step + 0.5), 50, 20)], 0.15)
    assert len(frames) == 6


def test_interlacing_is_found_without_a_flag(tmp_path, ffmpeg):
    image = moving_disc(40)
    image[1::2] = moving_disc(46)[1::2]
    frames, events = read_all(film(ffmpeg, tmp_path / "a.avi", [image] * 2, "-c:v mjpeg -q 2"))
    assert_found(detect(frames[1].image), [(46, 50, 20)], 0.15)
    assert "interlaced" in events[0].message


def test_grey_video_that_is_only_flagged_as_interlaced_has_no_row_shifted(tmp_path, ffmpeg):
    images = [moving_disc(40 + 9 * step)[:, :197] for step in range(4)]
    flagged = "-vf setfield=tff -field_order tt -c:v ffv1"
    frames, events = read_all(film(ffmpeg, tmp_path / "a.mkv", images, flagged))
    assert np.array_equal([frame.image for frame in frames], images) and not events
    frames, _ = read_all(film(ffmpeg, tmp_path / "a.mkv", [image * np.uint16(200) for image in images], flagged))
    assert frames[0].image.dtype == np.uint16
    assert_found(detect(frames[0].image), [(40, 50, 20)], 0.1)


def test_unreadable_videos_name_the_cause(tmp_path, ffmpeg):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "words.avi").write_text("no video")
    (tmp_path / "notes.txt").write_text("a line of text\n" * 500)
    cut(ffmpeg(PATTERN, tmp_path / "cut.mp4"), 0.5)
    ffmpeg("-f lavfi -i sine=duration=0.1", tmp_path / "sound.wav")
    cv2.imwrite(str(tmp_path / "still.png"), noise(1, 8, 8)[0])
    causes = {"empty.mp4": "is empty", "cut.mp4": "is truncated", "gone.mp4": NO_SUCH_FILE, "still.png": "inspect"}
    for name, cause in (causes | dict.fromkeys(("words.avi", "notes.txt", "sound.wav"), "not a video")).items():
        with pytest.raises(SourceError, match=f"{name}.*{cause}"):
            open_source(str(tmp_path / name))


def test_an_empty_name_is_not_the_current_folder():
    with pytest.raises(SourceError, match=os_error_message(os.stat, path="")):
        open_source("")


TURNS = [(1, 0, 0, 1), (0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)]
MIRRORS = [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0)]


@pytest.mark.parametrize(
    ("name", "box", "matrix"),
    [
        *(("a.mp4", b"tkhd", matrix) for matrix in TURNS + MIRRORS),
        ("a.mov", b"tkhd", MIRRORS[2]),
        ("a.mp4", b"mvhd", MIRRORS[0]),
    ],
)
def test_each_display_matrix_is_applied_as_ffmpeg_does(tmp_path, ffmpeg, name, box, matrix):
    sound_first = "-f lavfi -i sine=duration=0.1 -map 1 -map 0 -t 0.1"
    path = ffmpeg(f"{PATTERN} {sound_first} -pix_fmt yuv420p", tmp_path / name)
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(box) + (44 if box == b"tkhd" else 40), a, b, 0, c, d)
    path.write_bytes(data)
    shown = cv2.imread(str(ffmpeg(f"-i {path} -frames:v 1", tmp_path / "shown.png")))
    frames, _ = read_all(path)
    assert frames[0].image.shape == shown.shape and cv2.absdiff(frames[0].image, shown).mean() < 3
