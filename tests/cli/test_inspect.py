import cv2
import numpy as np
import pytest

from tests.runs import belt, table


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
    assert all(words in err for words in ("text.png", "No such file", "float32", "3 of 4 images"))
    assert {row["source"] for row in table(tmp_path / "out/parts.csv")} == {"washers.png"}
