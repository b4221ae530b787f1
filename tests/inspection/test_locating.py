"""The example jobs for outlines and landmarks, against the simulator's truth."""

import math

import cv2
import numpy as np
import pytest

from lastream.config import load_config
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame
from tests.outlines import angle_error
from tests.runs import ROOT

SMALL = {"width_px": 480, "height_px": 360, "frames": 200, "speed_px_per_frame": 12, "parts_in_view": 5}


def judged(name, **options):
    """Yield each record with its row of parts.csv, and the simulated part that it describes."""
    config = load_config(ROOT / f"config/{name}.yaml")
    belt = Belt(config.simulator.model_copy(update=SMALL | options))
    pipeline = Pipeline(config)
    for index in range(belt.settings.frames):
        for record in pipeline.step(Frame(belt.render(index), index, index / 60)).parts:
            placed = min(
                belt.placed(record.frame), key=lambda each: math.hypot(each.x - record.x_px, each.y - record.y_px)
            )
            yield record, record.values, placed.part


def test_bolts_pass_with_their_angle_and_other_things_fail():
    kinds = set()
    for record, cells, part in judged("outline"):
        kinds.add(part.fault)
        if part.fault == "bolt":
            assert record.verdict == "PASS"
            assert angle_error(cells["outline_angle_deg"], math.degrees(part.fault_rad), 1) < 1
        else:
            assert (record.verdict, record.reasons) == ("FAIL", ("outline",))
    assert kinds == {"bolt", "nut", "plate"}


def test_a_cap_with_something_on_it_is_recognised_but_never_passes():
    seen = {(part.fault, cells["recognised"], record.verdict) for record, cells, part in judged("landmarks")}
    assert seen == {("", True, "PASS"), ("stain", True, "UNKNOWN"), ("no_logo", False, "FAIL")}


@pytest.mark.parametrize("key", ["outline", "landmarks"])
def test_a_covered_bolt_is_found_and_does_not_pass(tmp_path, key):
    picture = cv2.imread(str(ROOT / "config/examples/bolt.png"))
    cv2.imwrite(str(tmp_path / "bolt.png"), picture)
    (tmp_path / "job.yaml").write_text(f"part: {{round: false, {key}: {{picture: bolt.png}}}}")
    job = Job(load_config(tmp_path / "job.yaml"))
    image = np.full((300, 400, 3), np.median(picture), np.uint8)
    image[100:201, 100:201] = picture
    assert [record.verdict for record in Pipeline(job).inspect(image).parts] == ["PASS"]
    image[125:175, 85:130] = 130
    (record,) = Pipeline(job).inspect(image).parts
    assert (record.verdict, record.reasons) == ("UNKNOWN", ("hidden",))
    assert record.observations[0].marks


@pytest.mark.parametrize("key", ["outline", "landmarks"])
def test_a_useless_picture_is_named(tmp_path, key):
    cv2.imwrite(str(tmp_path / "blank.png"), np.zeros((50, 50), np.uint8))
    (tmp_path / "job.yaml").write_text(f"part: {{{key}: {{picture: blank.png}}}}")
    with pytest.raises(ConfigError, match=f"part.{key} cannot be taught from blank.png: no part"):
        Pipeline(load_config(tmp_path / "job.yaml"))
