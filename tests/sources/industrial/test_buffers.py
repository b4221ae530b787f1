import io
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from lastream.sources.industrial.camera import FrameNumbering
from lastream.sources.industrial.device import Grab, pixel_format
from lastream.sources.industrial.gentl import read_description
from lastream.values.errors import SourceError

TILES = {"RG": "RGGB", "GR": "GRBG", "GB": "GBRG", "BG": "BGGR"}


def grab(samples, padding=0):
    rows = [row.tobytes() for row in samples]
    return Grab((b"\xee" * padding).join(rows), samples.shape[1], samples.shape[0], padding)


@pytest.mark.parametrize("padding", [0, 3, 8])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_grey_keeps_its_levels_and_loses_its_padding(bits, padding):
    image = np.random.default_rng(0).integers(0, 2**bits, (5, 7)).astype("u1" if bits == 8 else "<u2")
    whole = grab(image, padding)
    decoder = pixel_format(f"Mono{bits}")
    decoded = decoder.decode(whole)
    assert np.array_equal(decoded, image) and decoded.flags.owndata
    assert decoder.decode(whole._replace(data=whole.data[:-1])) is None


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("pattern", TILES)
def test_bayer_gives_the_right_colours(pattern, bits):
    levels = {name: level << (bits - 8) for name, level in zip("BGR", (20, 100, 220), strict=True)}
    tile = np.array([levels[name] for name in TILES[pattern]], "u1" if bits == 8 else "<u2").reshape(2, 2)
    decoded = pixel_format(f"Bayer{pattern}{bits}").decode(grab(np.tile(tile, (4, 5)), 2))
    assert decoded.shape == (8, 10, 3) and (decoded == list(levels.values())).all()


@pytest.mark.parametrize(
    ("name", "pixel"),
    [("RGB8", [3, 2, 1]), ("BGR8Packed", [1, 2, 3]), ("RGBa8", [3, 2, 1, 9]), ("BGRa8", [1, 2, 3, 9])],
)
def test_colour_becomes_bgr(name, pixel):
    assert (pixel_format(name).decode(grab(np.full((4, 5, len(pixel)), pixel, np.uint8), 1)) == [1, 2, 3]).all()


@pytest.mark.parametrize("name", ["Mono12p", "Mono12Packed", "BayerRG10p", "RGB12V1Packed", "Mono8s", "YUV422_8"])
def test_other_formats_are_unsupported(name):
    assert pixel_format(name) is None


@pytest.mark.parametrize(
    ("ids", "indices"),
    [
        ([7, 8, 11], [0, 1, 4]),
        ([65534, 65535, 1, 2], [0, 1, 2, 3]),
        ([65534, 2], [0, 3]),
        ([65535, 0, 1], [0, 1, 2]),
        ([65535, 65536, 65538], [0, 1, 3]),
        ([900, 1, 2], [0, 1, 2]),
        ([0, 0, None, 5], [0, 1, 2, 3]),
    ],
)
def test_ids_reveal_lost_frames(ids, indices):
    numbering = FrameNumbering()
    for frame_id, index in zip(ids, indices, strict=True):
        numbering.tick(frame_id, None, 0.0)
        assert numbering.index == index


@pytest.mark.parametrize(
    ("stamps", "times"),
    [([50, 50.02, 50.06], [0, 0.02, 0.06]), ([0, 0, None], [0, 0.1, 0.2]), ([50, 3, 9000], [0, 0.1, 0.2])],
)
def test_the_cameras_timestamps_are_used_only_if_they_are_believable(stamps, times):
    numbering = FrameNumbering()
    seen = []
    for frame_id, stamp_s in enumerate(stamps):
        numbering.tick(frame_id, stamp_s, arrived_s=7 + frame_id / 10)
        seen.append(numbering.time_s)
    assert seen == pytest.approx(times)


def test_a_description_is_read_from_the_camera_or_a_file_but_not_the_web(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("camera.xml", "<a/>")
    (tmp_path / "a b.xml").write_text("<a/>")

    def read(url):
        memory = {(0xF0, 0x10): (0, packed.getvalue())}
        return read_description(SimpleNamespace(url_info_list=[SimpleNamespace(url=url)], read=lambda *at: memory[at]))

    assert read("Local:///camera.zip;F0;10?SchemaVersion=1.1.0") == read((tmp_path / "a b.xml").as_uri()) == "<a/>"
    with pytest.raises(SourceError, match="neither in the camera nor in a file"):
        read("http://127.0.0.1/camera.xml")
