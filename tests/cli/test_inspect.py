import errno

import cv2
import numpy as np
import pytest

from tests.filesystem import NO_SUCH_FILE
from tests.nests import TRIGGERED, nest, saved, sized
from tests.runs import belt, manifest, table


@pytest.fixture
def washers(tmp_path):
    source = belt(layout="even", pitch_px=100, start_fill=1.0, speed_px_per_frame=0)
    cv2.imwrite(str(tmp_path / "washers.png"), source.render(0))
    return [placed for placed in source.placed(0) if 30 < placed.x < 290]


def test_parts_are_measured_and_drawn(cli, tmp_path, washers):
    status, out, _ = cli("inspect", "washers.png", "--out", "out")
    rows = table(tmp_path / "out/parts.csv")
    assert (status, f"washers.png: {len(rows)} parts" in out, len(washers) > 1) == (0, True, True)
    for part, x, y in washers:
        (row,) = (row for row in rows if abs(float(row["x_px"]) - x) + abs(float(row["y_px"]) - y) < 0.5)
        assert float(row["outer_diameter_px"]) == pytest.approx(2 * part.outer_radius_px, abs=0.3)
        assert float(row["inner_diameter_px"]) == pytest.approx(2 * part.inner_radius_px, abs=0.3)
    assert cv2.imread(str(tmp_path / "out/overlay/washers.png")) is not None


def test_each_image_stands_alone_and_names_stay_text(cli, tmp_path, washers):
    (tmp_path / "b").mkdir()
    names = ["washers.png", "b/washers.png", "=1+1 [red]é.png"]
    for name in names[1:]:
        (tmp_path / name).write_bytes((tmp_path / names[0]).read_bytes())
    out = cli("inspect", *names, "--out", "out").out
    found = {}
    for row in table(tmp_path / "out/circles.csv"):
        found.setdefault(row.pop("source").replace("\\", "/"), []).append(row)
    assert found["washers.png"] == found["b/washers.png"] == found["'=1+1 [red]é.png"]
    assert len(list((tmp_path / "out/overlay").iterdir())) == 3
    assert names[2] in out


def test_a_bad_image_is_named_and_the_rest_are_done(cli, tmp_path, washers):
    (tmp_path / "text.png").write_text("not a picture")
    cv2.imwrite(str(tmp_path / "float.tif"), np.zeros((9, 9), np.float32))
    status, _, err = cli("inspect", "text.png", "none.png", "washers.png", "float.tif", "--out", "out")
    assert status == 1
    assert all(words in err for words in ("text.png", NO_SUCH_FILE, "float32", "3 of 4 images"))
    assert {row["source"] for row in table(tmp_path / "out/parts.csv")} == {"washers.png"}


def test_a_mistyped_name_leaves_no_folder(cli, tmp_path):
    assert cli("inspect", "none.png", "--out", "out").status == 1
    assert not (tmp_path / "out").exists()


def test_pictures_of_any_size_and_depth_number_their_own_parts_and_crops(cli, tmp_path):
    saved(tmp_path / "a", [nest(40, 36)])
    saved(tmp_path / "b", [nest(36)[20:180, :200].astype(np.uint16) * 16])
    (tmp_path / "job.yaml").write_text(str({"part": sized(40)}))
    assert cli("inspect", "a", "b", "--config", "job.yaml", "--out", "out").status == 0
    out = tmp_path / "out"
    rows = table(out / "parts.csv")
    assert [(row["part_id"], row["frame"], row["crop"]) for row in rows] == [
        ("1", "0", ""),
        ("2", "0", "rejects/0000-000002-FAIL-outer_diameter.png"),
        ("1", "0", "rejects/0000-2-000001-FAIL-outer_diameter.png"),
    ]
    assert all((out / row["crop"]).is_file() for row in rows[1:])
    assert all((out / name).read_bytes().startswith(b"\xef\xbb\xbfsource,") for name in ("parts.csv", "circles.csv"))
    assert {path.name for path in out.glob("*.*")} == {"run.json", "parts.csv", "circles.csv"}
    assert manifest(out)["totals"]["frames"] == 2


def test_with_a_triggered_job_each_picture_has_a_row_with_its_name(cli, tmp_path):
    folder = saved(tmp_path / "nests", [nest(40), nest(40), nest(40, 40), nest(), nest(40)])
    for name in ("0000.png", "0004.png"):
        (folder / name).write_bytes(b"\x89PNG")
    (tmp_path / "job.yaml").write_text(str(TRIGGERED | {"part": sized(40)}))
    status, out, _ = cli("inspect", folder, "--config", "job.yaml", "--out", "out")
    rows = table(tmp_path / "out/triggers.csv")
    assert [(row["source"], row["frame"]) for row in rows] == [(str(folder / f"000{n}.png"), str(n)) for n in range(5)]
    assert [row["reasons"] for row in rows] == ["no_picture", "", "part_count", "empty", "no_picture"]
    assert (status, "Pictures 5: 1 PASS, 2 FAIL, 2 UNKNOWN" in out) == (1, True)
    assert manifest(tmp_path / "out")["totals"]["triggers"]["verdicts"] == {"PASS": 1, "FAIL": 2, "UNKNOWN": 2}


def test_a_failed_write_is_an_error(cli, washers, monkeypatch):
    def write_png(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("lastream.outputs.stills.write_png", write_png)
    status, _, err = cli("inspect", "washers.png", "--out", "out")
    assert (status, "overlay: No space left" in err) == (1, True)
