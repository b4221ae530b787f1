"""Neither emulator has a burst count, so a table of features stands in for a camera that has."""

import pytest

from lastream.sources import SourceSettings
from lastream.sources.industrial import features
from lastream.sources.industrial.device import Feature, NodeMap


class BurstCamera(NodeMap):
    def __init__(self, triggers, count_name):
        self.modes = dict.fromkeys(triggers, "Off")
        self.choices = {"TriggerSelector": triggers, "TriggerMode": ("Off", "On"), "TriggerSource": ("Line0",)}
        self.values = {"TriggerSelector": triggers[0], "TriggerSource": "Line0", count_name: "2"}

    def names(self):
        return [*self.values, "TriggerMode"]

    def describe(self, name):
        if name in self.choices:
            return Feature("enumeration", True, True, name.endswith("Selector"), choices=self.choices[name])
        return Feature("integer", True, True, limits=(1, 255, 1)) if name in self.values else None

    def get(self, name):
        return self.modes[self.values["TriggerSelector"]] if name == "TriggerMode" else self.values[name]

    def set(self, name, value):
        if name == "TriggerMode":
            self.modes[self.values["TriggerSelector"]] = value
        else:
            self.values[name] = value

    def execute(self, name):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("triggers", "count_name", "source", "count"),
    [
        (("FrameBurstStart",), "AcquisitionBurstFrameCount", {"trigger": "Line0"}, "1"),
        (("AcquisitionStart",), "AcquisitionFrameCount", {"trigger": "Line0"}, "1"),
        (("FrameStart", "FrameBurstStart"), "AcquisitionBurstFrameCount", {"trigger": "Line0"}, "2"),
        (("FrameBurstStart",), "AcquisitionBurstFrameCount", {"trigger": "off"}, "2"),
        (("FrameBurstStart",), "AcquisitionBurstFrameCount", {"features": {"TriggerMode": "On"}}, "1"),
        (
            ("FrameBurstStart",),
            "AcquisitionBurstFrameCount",
            {"trigger": "Line0", "features": {"AcquisitionBurstFrameCount": "3"}},
            "3",
        ),
    ],
)
def test_a_trigger_that_starts_a_burst_gets_one_frame_unless_told_otherwise(triggers, count_name, source, count):
    camera = BurstCamera(triggers, count_name)
    settings = SourceSettings(**source)
    assert not features.apply(camera, features.plan(camera, settings))
    assert not features.apply(camera, features.plan_rate(camera, settings))
    assert camera.get(count_name) == count
