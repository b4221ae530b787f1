"""After lost or frozen frames, a part does not pass on the face of another that was seen in its place before."""

import pytest

from lastream.config import load_config
from lastream.inspection.part_state import Continuity
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt
from lastream.values.frame import Frame
from tests.runs import ROOT

pytestmark = pytest.mark.slow

BREAK, FRAMES = 90, 180


def verdicts_after_the_break(frozen, lost, logo_after):
    """Return the verdicts after some frozen or lost frames, after which other parts lie in the very same places."""
    config = load_config(ROOT / "config" / "stamped-washers.yaml")
    before, after = (
        Belt(config.simulator.model_copy(update={"bad_share": 0, "logo": logo, "end_empty": False}))
        for logo in (True, logo_after)
    )
    shown = [(before, n, n) for n in range(BREAK)] + [(before, BREAK - 1, BREAK + n) for n in range(frozen)]
    shown += [(after, n, n + frozen) for n in range(BREAK + lost, FRAMES)]
    pipeline = Pipeline(config)
    verdicts = []
    for position, (belt, moment, index) in enumerate(shown):
        records = pipeline.step(Frame(belt.render(moment), index, index / 60)).parts
        verdicts += [record.verdict for record in records if record.crossed and position >= BREAK + frozen]
    assert len(verdicts) >= 5
    return set(verdicts)


@pytest.mark.parametrize(("frozen", "lost"), [(10, 0), (0, 6)])
def test_faces_are_checked_again(frozen, lost):
    assert verdicts_after_the_break(frozen, lost, logo_after=False) == {"FAIL"}
    assert verdicts_after_the_break(frozen, lost, logo_after=True) == {"PASS"}


@pytest.mark.parametrize(("showings", "is_broken"), [(1, False), (4, False), (5, True)])
def test_repeats_of_a_picture_count_as_lost_frames_do(showings, is_broken):
    repeated, thinned = Continuity(), Continuity()
    assert any(repeated.is_broken_by(5 * (n // showings), n) for n in range(30)) == is_broken
    assert any(thinned.is_broken_by(5 * n, showings * n) for n in range(30)) == is_broken
