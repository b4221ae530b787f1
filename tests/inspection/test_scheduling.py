"""The checks' work is spread over the frames before the line, and a verdict still rests on the part as it is there."""

from collections import Counter

import numpy as np
import pytest

from lastream.inspection.check import Check
from lastream.inspection.inspector import Inspector
from lastream.inspection.part_state import FRESH_FRAMES
from lastream.inspection.recipe import Recipe, Rules
from lastream.values.frame import Frame
from lastream.values.geometry import Circle
from lastream.values.part import Observation, Part, PartInView
from lastream.values.verdict import Finding, Reason, Verdict
from tests.scenes import canvas, disc, expose, paint

LINE = ((195.0, 0.0), (195.0, 200.0))
CROSSING_FRAME = 17
STAINED = Finding(Verdict.FAIL, Reason.declared["stain"], "its middle is dark")


class AlwaysLooks(Check):
    """Like the appearance check, it looks a second time whether or not the part has changed."""

    def __init__(self):
        self.looks = []  # the frame and the part of each

    def examine(self, view):
        self.looks.append((view.frame.index, view.part.id))
        is_dark = view.frame.image[round(view.part.y), round(view.part.x)] < 130
        return Observation({}, [STAINED] if is_dark else [])

    def examine_again(self, view, before, has_changed):
        return self.examine(view)


def ride_abreast(count, stained_from=np.inf):
    """Return the verdicts of discs that cross the line side by side, and the check's looks at them."""
    check = AlwaysLooks()
    inspector = Inspector(Rules(Recipe(round=False), collectors=[check]))
    for index in range(CROSSING_FRAME + 1):
        x = 30.0 + 10 * index
        image = canvas(size=(200, 260))
        in_view = []
        for part_id in range(1, count + 1):
            y = 60.0 * part_id - 25
            paint(image, x, y, disc(20))
            if index >= stained_from:
                paint(image, x, y, disc(5), 70)
            in_view.append(PartInView(part_id, x, y, 20.0, False, [Circle(x, y, 20.0)]))
        due = [Part(part.id, index, 0.0, part.x, part.y, 40, None, True) for part in in_view if index == CROSSING_FRAME]
        inspector.measure(Frame(expose(image, seed=index), index), in_view, due)
        inspector.check(due)
        judged = inspector.judge(due)
        inspector.run_deferred(LINE)
    return [part.verdict for part in judged], check.looks


@pytest.mark.parametrize("count", [1, 2, 3])
def test_parts_that_cross_together_get_two_looks_each_and_no_frame_gets_two(count):
    verdicts, looks = ride_abreast(count)
    assert verdicts == ["PASS"] * count
    assert set(Counter(part_id for _, part_id in looks).values()) == {2}
    frames = [frame for frame, _ in looks]
    assert len(set(frames)) == len(frames)
    assert min(frames[count:]) >= CROSSING_FRAME - FRESH_FRAMES
    assert frames[-1] == CROSSING_FRAME


def test_a_part_that_changes_after_an_early_second_look_is_examined_at_the_line():
    verdicts, _ = ride_abreast(3, stained_from=CROSSING_FRAME)
    assert verdicts == ["FAIL"] * 3
