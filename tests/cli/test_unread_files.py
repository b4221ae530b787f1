"""Every command that takes a folder names what it does not read."""

import cv2
import pytest
from PIL import Image

from lastream.sources.images import pictures_in
from tests.runs import table
from tests.scenes import canvas, disc, expose, paint

CLUTTER = ("Thumbs.db", ".DS_Store", "._1.png", "desktop.ini", "job.yaml", "job.appearance.json")


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    (folder / "older").mkdir(parents=True)
    for number in range(3):
        cv2.imwrite(
            str(folder / f"{number}.png"), expose(paint(canvas(size=(120, 200)), 90, 60, disc(30)), seed=number)
        )
    for name in ("clip.MOV", "1.dng", *CLUTTER):
        (folder / name).write_text("x")
    (tmp_path / "small.yaml").write_text("part: {outer_diameter_px: {max: 20}}")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "inspect photos",
        "run photos --no-display",
        "verify small.yaml --bad photos",
        pytest.param("teach photos --count-only --no-display", marks=pytest.mark.slow),
        pytest.param("batch photos --out all", marks=pytest.mark.slow),
    ],
)
def test_other_files_are_named_once_and_clutter_is_not(cli, photos, command):
    status, _, err = cli(*command.split())
    (line,) = (line for line in err.splitlines() if "Not read" in line)
    assert line.startswith("Warning: ") and line.endswith("photos: 1.dng, clip.MOV, the folder older.")
    assert status == 0, err


@pytest.mark.parametrize("command", ["inspect photos", "run photos --no-display", "verify small.yaml --bad photos"])
def test_a_picture_in_an_unsupported_format_fails_the_command(cli, photos, command):
    Image.open(photos / "0.png").save(photos / "9.NEF", "TIFF")  # a raw file starts with a TIFF of its thumbnail
    status, out, err = cli(*command.split())
    assert status == 1 and "9.NEF: its format is not supported" in out + err


def test_a_phones_photograph_is_measured(cli, photos, tmp_path):
    from pillow_heif import from_pillow

    from_pillow(Image.open(photos / "0.png").convert("RGB")).save(tmp_path / "IMG_1.HEIC", quality=80)
    assert cli("inspect", "IMG_1.HEIC", "--out", "out").status == 0
    (row,) = table(tmp_path / "out/parts.csv")
    assert float(row["outer_diameter_px"]) == pytest.approx(60, abs=0.3)


def test_a_rare_file_is_named_among_many_labels(photos, caplog):
    for number in range(100):
        (photos / f"a{number}.txt").touch()
    assert len(pictures_in(photos)) == 3
    (message,) = caplog.messages
    assert "clip.MOV" in message and message.endswith("a16.txt and 83 more.")
