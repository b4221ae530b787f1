"""Perception and decision, each without the other."""

import cv2
import numpy as np

from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.pipeline.decision import Decision
from lastream.pipeline.perception import PicturePerception, Sight, StreamPerception
from lastream.pipeline.timing import StageTimer
from lastream.values.frame import Frame, MissedPicture
from lastream.values.geometry import Circle
from lastream.values.notices import NoticeBoard
from lastream.values.part import Part, PartInView

RECIPE = {"part": {"outer_diameter_px": {"min": 58, "max": 62}}}


def picture(*discs, index=0, level=200):
    image = np.full((160, 400), 40, np.uint8)
    for x, radius in discs:
        cv2.circle(image, (16 * x, 16 * 80), 16 * radius - 8, level, -1, cv2.LINE_AA, 4)
    return Frame(cv2.GaussianBlur(image, (0, 0), 0.8), index)


def perceive(kind, frames):
    perception = kind(Job.of(None), None, NoticeBoard())
    perception.start(frames[0])
    for frame in frames:
        sight = perception.see(frame, StageTimer())
        perception.learn(sight)
        yield sight


def sight_of(*discs):
    """Return the sight that a perception might give of these discs, with every part due its record."""
    in_view = [PartInView(n, x, 80, r, True, [Circle(x, 80.0, r)]) for n, (x, r) in enumerate(discs, 1)]
    due = [Part(part.id, 0, 0.0, part.x, part.y, 2 * part.radius, None, True) for part in in_view]
    return Sight(picture(*discs), in_view, due, [part.rims[0] for part in in_view], [part.id for part in in_view])


def test_a_stream_makes_a_part_due_once_at_the_line():
    frames = [picture((40 + 8 * index, 30), index=index) for index in range(40)]
    (part,) = [part for sight in perceive(StreamPerception, frames) for part in sight.due]
    assert part.crossed and 199 <= part.x_px <= 209 and part.verdict is None


def test_every_part_of_a_picture_is_due_at_once_and_ids_go_on():
    sights = perceive(PicturePerception, [picture((100, 30), (300, 30)), picture((200, 30), index=1)])
    assert [[part.id for part in sight.due] for sight in sights] == [[1, 2], [3]]


def test_a_decision_judges_and_totals_what_it_is_shown():
    job = Job.of(RECIPE)
    decision = Decision(job)
    parts = decision.judge(sight_of((100, 30), (300, 36))).parts
    assert [(part.verdict, part.reasons) for part in parts] == [("PASS", ()), ("FAIL", ("outer_diameter",))]
    assert decision.totals.verdicts == {"PASS": 1, "FAIL": 1, "UNKNOWN": 0}


def test_a_decision_gives_each_trigger_one_result():
    job = Job.of(RECIPE | {"counting": {"mode": "triggered", "expect_parts": 2}})
    decision = Decision(job)
    assert decision.judge_picture(sight_of((100, 30))).trigger.reasons == ("part_count",)
    assert decision.miss(MissedPicture(1, 0.0, "lost")).reasons == ("no_picture",)
    assert decision.triggers.verdicts == {"PASS": 0, "FAIL": 1, "UNKNOWN": 1}


def test_a_still_is_judged_as_a_trigger_is():
    job = RECIPE | {"counting": {"mode": "triggered"}}
    frame = picture((100, 30), (300, 36))
    still = Pipeline(job).inspect(frame)
    trigger = Pipeline(job).step(frame)
    assert len(still.parts) == 2
    assert (still.parts, still.trigger, still.circles) == (trigger.parts, trigger.trigger, trigger.circles)


def test_the_users_checks_outlast_a_change_of_job():
    def is_bright(view):
        return None if np.median(view.image[view.mask]) > 150 else "too_dark"

    pipeline = Pipeline(RECIPE, checks=[is_bright])
    for job in (RECIPE, Job.of(RECIPE), Job.of(RECIPE, [is_bright]), None):
        pipeline.change_job(job)
        (part,) = pipeline.inspect(picture((100, 30), level=120)).parts
        assert (part.reasons, part.detail) == (("too_dark",), "is_bright: too_dark")
