import csv

import pytest

from lastream.cli import demo
from lastream.cli.demo import compare_with_truth, demo_config
from lastream.config import load_config
from lastream.simulation.belt import Belt
from tests.runs import ROOT, belt, manifest

pytestmark = pytest.mark.slow


def test_the_demo_ends_by_itself_and_passes_the_good_parts_alone(cli, tmp_path, monkeypatch):
    config = demo_config(240)
    unpaced = config.simulator.model_copy(update={"paced": False})  # so that a busy machine drops no frame
    monkeypatch.setattr(demo, "demo_config", {240: config.model_copy(update={"simulator": unpaced})}.get)
    monkeypatch.setattr(demo, "HEADLESS_FRAMES", 240)
    status, out, _ = cli("demo", "--out", "out")
    faults = [part.fault for part in Belt(unpaced).parts]
    good = faults.count("")
    bad = len(faults) - good
    assert (status, "end of source" in out, good > bad > 1) == (0, True, True)
    assert f"{good} of {good} good parts passed, and 0 of {bad} bad ones" in out
    assert manifest(tmp_path / "out")["totals"]["verdicts"] == {"PASS": good, "FAIL": bad, "UNKNOWN": 0}


def test_the_score_notices_a_wrong_pass_a_double_and_a_missed_part(tmp_path):
    source = belt(frames=60, bad_share=1.0, start_fill=1.0)
    _, x, y = next(placed for placed in source.placed(0) if placed.part in source.parts)
    with (tmp_path / "parts.csv").open("w", newline="") as file:
        row = (0, x, y, "true", "PASS")
        csv.writer(file).writerows([("frame", "x_px", "y_px", "crossed", "verdict"), row, row])
    found = compare_with_truth(tmp_path, source, to_the_end=True)
    assert (found.bad, found.extra, found.missed, found.is_safe) == ({"PASS": 1}, 1, len(source.parts) - 1, False)


def test_the_shipped_example_is_the_demos_job_without_its_appearance_model():
    shipped = load_config(ROOT / "config/simulated-inspection.yaml")
    own = demo_config(demo.HEADLESS_FRAMES)
    differences = {"part": {"appearance"}, "simulator": {"faults"}}
    assert shipped.model_dump(exclude=differences) == own.model_dump(exclude=differences)
    assert own.part.appearance.model.parts >= 50
