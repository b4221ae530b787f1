"""Limits on the rims that leave room for what judging allows."""

import numpy as np

from lastream.teaching.limits import teach_limits
from lastream.teaching.series import ReadingSeries
from tests.parts import spot
from tests.scenes import ring
from tests.teaching.drawn import WHITE, bar, judged, picture, teach


def test_a_stray_does_not_tighten_a_limit_into_the_good_parts_headroom():
    series = ReadingSeries("wall", list(range(20)), np.linspace(19.9, 20.0, 20), np.full(20, 0.02), "px", 1.0)
    near = teach_limits("wall", "", series, "min", headroom=0.8, strays=[19.5]).value["min"]
    far = teach_limits("wall", "", series, "min", headroom=0.8, strays=[18.8]).value["min"]
    assert near < 19.9 - 0.8
    assert 18.8 < far < 19.9 - 0.8


def test_sharp_rims_are_gauged_although_some_were_not_seen_whole():
    def washer(fault):
        faults = {"thread": [(bar(56, 0, 14, 2.5), WHITE)], "burr": [(spot(3, 50, 0), WHITE)]}
        return [(ring(50, 25), WHITE), *faults.get(fault, [])]

    result = teach([picture(washer, seed, "thread" if seed % 5 == 0 else "") for seed in range(20)])
    good, burred = judged(result, [picture(washer, 30), picture(washer, 31, "burr")])
    assert good.verdict == "PASS"
    assert "burr" in burred.reasons
