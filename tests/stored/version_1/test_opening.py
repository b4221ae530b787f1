"""The files beside this one were written by lastream 0.1.0, from simulated pictures. They must always open."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import lastream
from lastream.config import load_config
from lastream.outputs.table_reader import read_table
from tests.offline.batch.archive import video
from tests.peers import needs_plant, run_one_part_with_plc_and_broker
from tests.runs import table
from tests.scenes import canvas, expose, paint, ring

HERE = Path(__file__).parent


def test_a_run_replays_with_the_same_verdicts_and_sizes(cli, tmp_path):
    _, out, _ = cli("replay", HERE / "run", "--fast", "--out", "again")
    before = list(read_table(HERE / "run", "parts.csv"))
    now = table(tmp_path / "again/parts.csv")
    assert "Changes  none in 4 verdicts" in out
    assert [row["verdict"] for row in now] == ["PASS", "FAIL", "PASS", "UNKNOWN"]
    assert set(before[0]) <= set(now[0])
    sizes_before = [float(row["outer_diameter_mm"]) for row in before]
    sizes_now = [float(row["outer_diameter_mm"]) for row in now]
    assert sizes_before == pytest.approx(sizes_now, abs=0.01)


def test_a_run_is_reported(cli, tmp_path):
    pytest.importorskip("pandas")
    status, out, _ = cli("report", HERE / "run", "--out", "report.html")
    assert (status, out.startswith("3 parts in 1 run, yield 66.")) == (0, True)
    assert "chip" in (tmp_path / "report.html").read_text(encoding="utf-8")


def picture(shape):
    return expose(paint(canvas(size=(72, 160)), 80.3, 35.6, shape))


def test_a_calibration_gives_millimetres():
    pipeline = lastream.Pipeline({"calibration": {"file": str(HERE / "camera.yaml")}})
    (part,) = pipeline.inspect(picture(ring(20, 10))).parts
    assert part.values["outer_diameter_mm"] == pytest.approx(10, abs=0.02)


def test_a_taught_recipe_judges():
    pipeline = lastream.Pipeline(HERE / "taught.yaml")
    (good,) = pipeline.inspect(picture(ring(20, 10))).parts
    (large,) = pipeline.inspect(picture(ring(21, 10))).parts
    assert (good.verdict, large.verdict, large.reasons[0]) == ("PASS", "FAIL", "outer_diameter")


def test_a_class_model_sorts():
    image = np.full((120, 240), 50, np.uint8)
    cv2.circle(image, (60, 60), 20, 190, -1, cv2.LINE_AA)
    cv2.rectangle(image, (140, 53), (200, 67), 190, -1)
    parts = lastream.Pipeline({"identify": {"model": HERE / "model.json"}}).inspect(image).parts
    assert [part.class_name for part in sorted(parts, key=lambda part: part.x_px)] == ["disc", "bar"]


def stored(name):
    return json.loads((HERE / name).read_text(encoding="utf-8"))


def types(value):
    return {key: types(each) for key, each in value.items()} if isinstance(value, dict) else type(value)


@needs_plant
def test_the_same_part_gives_the_same_registers_and_mqtt_fields(tmp_path):
    words, part, status = run_one_part_with_plc_and_broker(
        tmp_path, "sim:paced=false", load_config(HERE / "plant.yaml")
    )
    added = {key for key in part if key.startswith("concentricity_") or "_least_" in key or "_greatest_" in key}
    added |= {"job_id", "lot", "shift_check", "x_mm", "y_mm"}
    part = {key: value for key, value in part.items() if key not in added}
    status = {key: value for key, value in status.items() if key not in ("job_id", "lot", "shift_check")}
    assert (types(part), types(status)) == (types(stored("mqtt_part.json")), types(stored("mqtt_status.json")))
    assert (part["verdict"], part["reasons"]) == ("FAIL", stored("mqtt_part.json")["reasons"])
    now, before = np.array(words), np.array(stored("registers.json"))
    of_this_run = [6, 7, 10, 11, 18, 19]  # the registers of the run's number, the sequence number and the age
    lengths = range(24, 36)  # each length is two registers, the high word first
    assert np.delete(now, [*of_this_run, *lengths]).tolist() == np.delete(before, [*of_this_run, *lengths]).tolist()
    lengths_now, lengths_before = (registers[lengths].reshape(-1, 2) @ (1 << 16, 1) for registers in (now, before))
    assert lengths_now == pytest.approx(lengths_before, rel=1e-3)  # the last digits may differ between processors


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_batch_adds_to_its_folder_and_sets_an_outdated_run_aside_whole(cli, tmp_path):
    out = shutil.copytree(HERE / "batch", tmp_path / "out")
    recording = video(tmp_path / "monday.avi", frames=5)
    assert cli("batch", recording, "--out", out, "--workers", 1).status == 0
    assert contents(out / "monday") == contents(HERE / "batch/monday")
    (row,) = table(out / "summary.csv")
    assert (list(row), row["folder"] != "monday") == (list(table(HERE / "batch/summary.csv")[0]), True)

    shutil.rmtree(out / row["folder"])
    receipt = stored("batch/monday/batch.json") | {"source": recording.resolve().as_uri()}
    (out / "monday/batch.json").write_text(json.dumps(receipt))  # as if it were of that recording, since changed
    before = contents(out / "monday")
    assert cli("batch", recording, "--out", out, "--workers", 1).status == 0
    assert contents(out / "superseded/monday") == before
