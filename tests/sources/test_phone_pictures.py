"""The formats of phones and browsers. Each is compared with the picture that was saved."""

import io

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from lastream.sources import open_source
from lastream.sources.images import decode_image, read_image
from lastream.values.errors import SourceError

# Each corner has a colour of its own, so that any turn, mirror or swap of channels shows. The width is odd.
CORNERS = np.array([[[220, 40, 40], [40, 200, 40]], [[40, 40, 220], [230, 230, 230]]], np.uint8)
RGB = cv2.resize(CORNERS, (99, 66))


def saved(kind, image=RGB, **options):
    file = io.BytesIO()
    picture = Image.fromarray(image)
    if kind == "HEIF":
        pillow_heif.from_pillow(picture).save(file, quality=90, **options)
    else:
        picture.save(file, kind, quality=90, **options)
    return file.getvalue()


def assert_shows(image, rgb):
    assert image.shape == rgb.shape and image.dtype == np.uint8 and image.flags.writeable
    assert np.abs(image[..., ::-1].astype(int) - rgb).mean() < 4


def test_a_folder_of_every_format_is_read_whatever_the_names_say(tmp_path):
    kinds = {
        "1.HEIC": "HEIF", "2.avif": "AVIF", "3.jfif": "JPEG", "4.webp": "WEBP", "5.gif": "GIF", "6.jp2": "JPEG2000",
        "7.jpg": "HEIF", "8.heic": "JPEG",
    }  # fmt: skip
    for name, kind in kinds.items():
        (tmp_path / name).write_bytes(saved(kind))
    frames = list(open_source(tmp_path))
    assert len(frames) == len(kinds)
    for frame in frames:
        assert np.abs(frame.image[..., ::-1].astype(int) - RGB).mean() < 5


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "WEBP", "PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_once(kind, orientation):
    upright = Image.fromarray(RGB)
    exif = upright.getexif()
    exif[0x0112] = orientation
    assert_shows(decode_image(saved(kind, exif=exif.tobytes())), np.asarray(ImageOps.exif_transpose(upright)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_page_of_a_16_bit_tiff_is_turned(tmp_path, orientation):
    grey = RGB[..., 0] * np.uint16(200)
    (tmp_path / "a.tif").write_bytes(saved_stack([Image.fromarray(grey)] * 2, "TIFF", tiffinfo={0x0112: orientation}))
    upright = Image.fromarray(grey)
    upright.getexif()[0x0112] = orientation
    frames = list(open_source(tmp_path / "a.tif"))
    assert np.array_equal([frame.image for frame in frames], [np.asarray(ImageOps.exif_transpose(upright))] * 2)


def saved_stack(pictures, kind, **options):
    file = io.BytesIO()
    pictures[0].save(file, kind, save_all=True, append_images=pictures[1:], **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["RGB;16", "L;16"])
def test_a_heic_of_10_bits_keeps_its_brightness(mode):
    image = RGB if mode == "RGB;16" else RGB[..., 0]
    file = io.BytesIO()
    pillow_heif.from_bytes(mode, (99, 66), (image * np.uint16(257)).tobytes()).save(file, quality=90)
    assert pillow_heif.open_heif(file).info["bit_depth"] == 10
    read = decode_image(file.getvalue())
    shown = read[..., ::-1] if read.ndim == 3 else read
    assert np.abs(shown / np.iinfo(read.dtype).max - image / 255).mean() < 0.015


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "GIF"])
def test_a_black_part_stands_out_from_a_transparent_ground(kind):
    image = np.zeros((64, 64, 4), np.uint8)
    image[16:48, 16:48, 3] = 255
    read = decode_image(saved(kind, image))
    assert read[32, 32].max() < 10 and read[2, 2].min() > 245


def test_the_main_picture_is_read_from_a_file_with_several():
    main, other = Image.fromarray(RGB), Image.fromarray(255 - RGB[:40, :40])
    assert_shows(decode_image(saved_stack([main, other], "MPO", quality=90)), RGB)
    file = io.BytesIO()
    burst = pillow_heif.from_pillow(other)
    burst.add_from_pillow(main)
    burst.save(file, primary_index=1, quality=90)
    assert_shows(decode_image(file.getvalue()), RGB)


@pytest.mark.parametrize("kind", ["WEBP", "AVIF", "GIF", "PNG"])
def test_an_animation_is_not_taken_for_its_first_frame(kind):
    with pytest.raises(SourceError, match="animation"):
        decode_image(saved_stack([Image.fromarray(RGB), Image.fromarray(255 - RGB)], kind))


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "WEBP", "GIF", "JPEG2000"])
@pytest.mark.parametrize("share", [0.03, 0.5, 0.95])
def test_a_cut_file_is_an_error(tmp_path, kind, share):
    data = saved(kind)
    (tmp_path / "a").write_bytes(data[: int(share * len(data))])
    with pytest.raises(SourceError, match="truncated"):
        read_image(tmp_path / "a")
