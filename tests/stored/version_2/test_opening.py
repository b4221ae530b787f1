"""The files beside this one were written by lastream 0.2.0, from simulated and drawn pictures. They must always open.

| File | Made by |
|---|---|
| run/ | `run --record`, with the source and the job in its run.json |
| changeover/, reload/ | The same, with a change to another job, and with a reload of a tighter recipe |
| camera.yaml | `calibrate board`, on `tests.lenses.board_pictures(CHESSBOARD)`. A comment's path was shortened. |
| look.yaml and its model | `teach`, on two pictures of `tests.teaching.drawn.cap`, as each part adds 50 kB |
| ovals.yaml | `teach --stream --example`, on `oval` below |
"""

from pathlib import Path

import cv2
import numpy as np
import pytest

import lastream
from lastream.outputs.segments import read_segment
from lastream.outputs.table_reader import read_table
from lastream.simulation.belt import Belt
from tests.lenses import camera
from tests.runs import manifest, table
from tests.teaching.drawn import cap, picture

HERE = Path(__file__).parent
VERDICTS = [("FAIL", "outer_diameter"), ("PASS", ""), ("FAIL", "chip"), ("PASS", "")]


def test_the_packed_frames_show_the_parts_where_the_table_has_them():
    frames = list(read_segment(HERE / "run/raw/0000000000.frames"))
    assert manifest(HERE / "run")["format_version"] == 2
    assert [(frame.index, frame.image.shape) for frame in frames] == [(index, (56, 176)) for index in range(42)]
    rows = list(read_table(HERE / "run", "parts.csv"))
    assert [(row["verdict"], row["reasons"]) for row in rows] == VERDICTS
    for row in rows:
        image = frames[int(row["frame"])].image
        x, y = round(float(row["x_px"])), round(float(row["y_px"]))
        on_the_ring, in_the_bore = int(image[y, x + 15]), int(image[y, x])
        assert on_the_ring > in_the_bore + 40


def test_a_run_replays_with_the_same_verdicts_and_sizes(cli, tmp_path):
    _, out, _ = cli("replay", HERE / "run", "--fast", "--out", "again")
    before = list(read_table(HERE / "run", "parts.csv"))
    now = table(tmp_path / "again/parts.csv")
    assert "Changes  none in 4 verdicts" in out
    assert [(row["verdict"], row["reasons"]) for row in now] == VERDICTS
    assert set(before[0]) <= set(now[0])
    sizes_before = [float(row["outer_diameter_mm"]) for row in before]
    sizes_now = [float(row["outer_diameter_mm"]) for row in now]
    assert sizes_before == pytest.approx(sizes_now, abs=0.02)


@pytest.mark.parametrize("name", ["changeover", "reload"])
def test_a_change_of_job_is_replayed_and_reported(cli, tmp_path, name):
    cli("replay", HERE / name, "--fast", "--out", "again")
    tables = table(HERE / name / "parts.csv"), table(tmp_path / "again/parts.csv")
    before, now = ([(r["recipe"], r["verdict"]) for r in rows if r["crossed"] == "true"] for rows in tables)
    assert now == before and set(now) == {("1", "PASS"), ("2", "FAIL")}
    pytest.importorskip("pandas")
    out = cli("report", HERE / name, "--out", "report.html").out
    assert all(row["job_id"] in out for row in tables[1])
    assert "yield 100.00 %" in out and "yield 0.00 %" in out


def test_a_run_is_reported(cli, tmp_path):
    pytest.importorskip("pandas")
    status, out, _ = cli("report", HERE / "run", "--out", "report.html")
    assert (status, out.startswith("4 parts in 1 run, yield 50.")) == (0, True)
    assert "chip" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_calibration_corrects_the_lens_and_the_tilt():
    """Each part is 15 mm across, and their sizes in the picture differ by far more than the tolerance."""
    image = Belt(camera(min_diameter_px=60, max_diameter_px=60)).render(0)
    parts = lastream.Pipeline({"calibration": {"file": str(HERE / "camera.yaml")}}).inspect(image).parts
    whole = [part for part in parts if part.values["outer_diameter_mm"]]
    assert len(whole) >= 5 and np.ptp([part.outer_diameter_px for part in whole]) > 2
    assert [part.values["outer_diameter_mm"] for part in whole] == pytest.approx([15] * len(whole), abs=0.05)


@pytest.mark.parametrize(("fault", "reasons"), [("", ()), ("stroke", ("appearance",)), ("mirrored", ("appearance",))])
def test_a_job_with_a_look_judges(fault, reasons):
    (part,) = lastream.Pipeline(HERE / "look.yaml").inspect(picture(cap, 100, fault)).parts
    assert (part.verdict, part.reasons) == ("FAIL" if fault else "PASS", reasons)


def oval(x, smears=()):
    """Draw an oval part. Smears of its own colour, at these angles, hide some of its edge."""
    image = np.full((160, 320, 3), (90, 70, 60), np.uint8)
    cv2.ellipse(image, ((x, 80), (70, 50), 0), (70, 110, 190), -1, cv2.LINE_AA)
    for angle in smears:
        cv2.ellipse(image, (x, 80), (54, 39), 0, angle, angle + 45, (70, 110, 190), -1, cv2.LINE_AA)
    return cv2.GaussianBlur(image, (0, 0), 1)


def test_a_job_with_a_part_model_counts():
    pipeline = lastream.Pipeline(HERE / "ovals.yaml")
    parts = [part for x in range(50, 270, 10) for part in pipeline.step(oval(x)).parts] + pipeline.finish()
    assert [(part.crossed, part.outer_diameter_px) for part in parts] == [(True, pytest.approx(60, rel=0.1))]


def test_a_part_model_finds_a_part_whose_edge_is_partly_hidden():
    (part,) = lastream.Pipeline(HERE / "ovals.yaml").inspect(oval(160, smears=(10, 130, 250))).parts
    assert (part.x_px, part.y_px) == pytest.approx((160, 80), abs=3)
