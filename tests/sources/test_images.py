import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from lastream.sources import SourceSettings, open_source
from lastream.sources.images import pictures_in, read_image
from lastream.values.errors import SourceError
from tests.filesystem import NO_SUCH_FILE

PICTURE = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)


def encoded(suffix, image=PICTURE):
    return cv2.imencode(suffix, image)[1].tobytes()


def save(path, image):
    path.write_bytes(encoded(path.suffix, image))
    return path


def jpeg_with_thumbnail():
    thumbnail, main = encoded(".jpg", PICTURE[:8, :8]), encoded(".jpg")
    return main[:2] + b"\xff\xe5" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + main[2:]


def damaged_png():
    data = bytearray(encoded(".png"))
    data[200:220] = bytes(20)
    return data


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("image", [PICTURE, PICTURE[..., 0], PICTURE[..., 0] * np.uint16(257), PICTURE * np.uint16(3)])
def test_depth_and_planes_are_kept(tmp_path, suffix, image):
    read = read_image(save(tmp_path / f"pièce à côté{suffix}", image))
    assert read.dtype == image.dtype and np.array_equal(read, image)


def test_alpha_is_dropped(tmp_path):
    assert np.array_equal(read_image(save(tmp_path / "a.png", cv2.cvtColor(PICTURE, cv2.COLOR_BGR2BGRA))), PICTURE)


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".png", "RGBA"), (".png", "LA"), (".png", "P"), (".tif", "RGBA"), (".webp", "RGBA")]
)
@pytest.mark.parametrize("levels", [(0, 0), (255, 255), (0, 255)])
def test_parts_stand_out_from_a_transparent_ground(tmp_path, suffix, mode, levels):
    image = np.full((20, 40, 4), levels[0], np.uint8)
    image[:, 20:] = levels[1]
    image[..., 3] = 0
    image[5:15, 5:15, 3] = image[5:15, 25:35, 3] = 255
    path = tmp_path / f"a{suffix}"
    Image.fromarray(image).convert(mode).save(path, lossless=True)
    read = read_image(path).astype(int)
    assert np.ptp(read[:5]) == 0 and all(np.abs(read[10, x] - read[0, 0]).max() > 120 for x in (10, 30))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_its_tag_says(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a{suffix}"
    Image.fromarray(PICTURE).save(path, exif=exif)
    with Image.open(path) as stored:
        assert np.abs(read_image(path)[..., ::-1] - np.asarray(ImageOps.exif_transpose(stored), int)).mean() < 1


def test_a_mask_of_ones_is_black_and_white_but_dark_noise_is_not(tmp_path):
    assert read_image(save(tmp_path / "a.png", np.tri(40, dtype=np.uint16))).max() == 255
    assert read_image(save(tmp_path / "a.png", PICTURE[..., 0] // 200)).max() == 1


def stack(path, count):
    pages = [Image.fromarray(PICTURE[..., 0] + np.uint16(300 * number)) for number in range(count)]
    pages[0].save(path, save_all=True, append_images=pages[1:])
    return path


def test_every_page_of_a_stack_is_a_frame_alone_or_in_a_folder(tmp_path):
    path = stack(tmp_path / "1.TIF", 3)
    stack(tmp_path / "2.tiff", 2)
    for source, numbers in ((path, [0, 1, 2]), (tmp_path, [0, 1, 2, 0, 1])):
        frames = list(open_source(source))
        assert np.array_equal([f.image for f in frames], [PICTURE[..., 0] + np.uint16(300 * n) for n in numbers])
    with pytest.raises(SourceError, match="3 pages"):
        read_image(path)


@pytest.mark.parametrize("share", [0.45, 0.51, 0.6, 0.9])
def test_a_stack_that_is_cut_short_is_an_error(tmp_path, share):
    path = stack(tmp_path / "a.tif", 4)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SourceError, match=r"page \d: .* truncated"):
        list(open_source(path))


def test_a_tiffs_thumbnail_is_not_listed_as_a_page(tmp_path):
    small = Image.fromarray(PICTURE[:8, :8])
    small.encoderinfo = {"tiffinfo": {254: 1}}
    path = tmp_path / "a.tif"
    Image.fromarray(PICTURE).save(path, save_all=True, append_images=[small])
    assert pictures_in(path) == [path] and read_image(path).shape == PICTURE.shape


def test_a_png_with_a_bad_colour_profile_is_read_in_silence(tmp_path):
    data = encoded(".png")
    profile = b"iCCPx\0\0" + zlib.compress(b"short")
    chunk = (len(profile) - 4).to_bytes(4) + profile + zlib.crc32(profile).to_bytes(4)
    (tmp_path / "a.png").write_bytes(data[:33] + chunk + data[33:])
    assert np.array_equal(read_image(tmp_path / "a.png"), PICTURE)


def test_a_jpeg_may_have_a_thumbnail_and_a_trailer(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg_with_thumbnail() + b"a phone's own data")
    assert read_image(tmp_path / "a.jpg").shape == PICTURE.shape


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"%PDF-1.4 not a picture", "not a PNG"),
        (encoded(".png")[:900], "truncated"),
        (encoded(".jpg")[:-300], "truncated"),
        (jpeg_with_thumbnail()[:-300], "truncated"),
        (encoded(".tif")[:900], "damaged"),
        (encoded(".bmp")[:900], "damaged"),
        (damaged_png(), "damaged"),
        (encoded(".tif", np.ones((8, 8), np.float32)), "float32"),
        (b"P5 900000 900000 255 ", "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_name_the_cause(tmp_path, data, cause):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(SourceError, match=rf"a\.png: .*{cause}"):
        read_image(tmp_path / "a.png")


def test_a_missing_image_names_the_cause(tmp_path):
    with pytest.raises(SourceError, match=NO_SUCH_FILE):
        read_image(tmp_path / "a.png")


def test_folder_is_read_in_natural_order(tmp_path):
    folder = tmp_path / "série 1"
    folder.mkdir()
    for level, name in enumerate(["1.png", "2.PNG", "10.tif", "cam_9.png", "Cam_010.png", "cam_100.png"]):
        save(folder / name, np.full((4, 4), 1000 * level, np.uint16))
    for name in ("Thumbs.db", "._1.png", "notes.txt"):
        (folder / name).write_text("no frame")
    source = open_source(str(folder), SourceSettings(fps=50))
    frames = list(iter(source.read, None))
    assert [(frame.index, frame.image[0, 0], frame.time_s) for frame in frames] == [
        (i, 1000 * i, i / 50) for i in range(6)
    ]
    assert source.frame_count == 6 and not source.live and not source.take_events()


def test_unreadable_frames_are_reported_and_left_out(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.jpg").write_bytes(encoded(".jpg")[: None if number % 2 else -300])
    source = open_source(str(tmp_path))
    assert [frame.index for frame in iter(source.read, None)] == [1, 3]
    assert [(event.kind, "truncated" in event.message) for event in source.take_events()] == [("skipped", True)] * 2


def test_a_folder_without_frames_is_refused(tmp_path):
    with pytest.raises(SourceError, match="holds no images"):
        open_source(str(tmp_path))
    (tmp_path / "1.png").touch()
    with pytest.raises(SourceError, match=r"No image .* empty"):
        open_source(str(tmp_path))
