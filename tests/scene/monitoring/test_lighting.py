"""The lighting monitor: it measures drift whatever lies on the belt, and raises an alarm only for one that lasts."""

import cv2
import numpy as np
import pytest

from lastream.config import parse_config
from lastream.scene.monitoring.lighting import lighting_drift
from lastream.values.errors import ConfigError
from tests.runs import belt
from tests.scene.monitoring.plant import Plant, kinds, run

QUICK = {"watch": True, "learn_frames": 18, "hold_frames": 12}


@pytest.mark.parametrize("gain", [0.5, 0.85, 1.0, 1.2])
@pytest.mark.parametrize("bits", [8, 12])
def test_the_drift_is_the_change_of_light_whatever_lies_on_the_belt(gain, bits):
    pictures = Plant(parts_in_view=14).picture(30, gain=gain), Plant(parts_in_view=0).picture(0)
    drift = lighting_drift(*(each if bits == 8 else each.astype(np.uint16) << 4 for each in pictures))
    assert (drift.distance_percent, drift.mean_percent) == pytest.approx((100 * abs(gain - 1), 100 * (gain - 1)), abs=2)


@pytest.mark.parametrize("gain", [0.75, 1.25])
def test_a_lasting_drift_raises_an_alarm_until_it_ends_and_a_flicker_does_not(gain):
    plant = Plant()
    images = (plant.picture(i, gain=gain if 24 <= i < 30 or 45 <= i < 80 else 1) for i in range(105))
    results, _, notices = run(images, lighting=QUICK)
    assert [notice[:2] for notice in notices] == [(62, "lighting drifted"), (98, "lighting recovered")]
    assert [result.frame.index for result in results if result.scene.alarms] == list(range(62, 98))


@pytest.mark.parametrize("order", [1, -1], ids=["filling", "emptying"])
def test_no_alarm_between_an_empty_belt_and_a_packed_one(order):
    scene = belt(layout="touching", parts_in_view=40, start_fill=0, bad_share=0.3, speed_px_per_frame=6, colour=True)
    results, _, notices = run(map(scene.render, range(100)[::order]), lighting=QUICK | {"max_drift_percent": 5})
    assert max(len(result.in_view) for result in results) > 12
    assert notices == []
    assert abs(results[-1].scene.drift_percent) < 5


def test_a_reference_picture_shows_light_that_was_wrong_from_the_start(tmp_path):
    plant = Plant()
    cv2.imwrite(str(tmp_path / "good.png"), cv2.resize(plant.picture(50), None, fx=3, fy=3))
    lighting = QUICK | {"reference": str(tmp_path / "good.png")}
    for gain, expected in ((1, []), (0.7, ["lighting drifted"])):
        assert kinds(run((plant.picture(index, gain=gain) for index in range(20)), lighting=lighting)[2]) == expected
    with pytest.raises(ConfigError, match="8 bits a channel, but the frames have 16"):
        run([plant.picture(0).astype(np.uint16)] * 3, lighting=lighting)
    with pytest.raises(ConfigError, match="no effect without"):
        parse_config({"lighting": {"reference": lighting["reference"]}}, "test")
