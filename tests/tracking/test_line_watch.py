"""The fault `tracking` for a count that is wrong, and silence for one that is right."""

import pytest

from lastream.detection.detections import Detection, Detections
from lastream.pipeline import Pipeline
from lastream.tracking.counter import PartCounter
from lastream.tracking.zone import BeltEdges
from lastream.values.geometry import Circle, Line
from tests.scene.segmentation.lines import BOLT, RECIPE, WASHER, Thing, bar, nut, pictures
from tests.scenes import disc, polygon, ring
from tests.tracking.belts import BELTS, make_belt

pytestmark = pytest.mark.slow

STEP = 12
TRAVELS = range(0, 1500, STEP)
LANES = (70, 160, 250)
LINE = {"counting": {"line": {"x_px": 240}}}


def row(shapes=(WASHER, WASHER, WASHER), level=200):
    """Thirteen things, with a shape for each lane. The tests meddle with the last lane, so the first three avoid it."""
    lanes = [0, 1, 0, *[2, 1] * 5]
    return [Thing(shapes[lane], -40 - 85 * n - 7 * (n % 3), LANES[lane], level) for n, lane in enumerate(lanes)]


def watch(images, job=LINE):
    """The count, and the message of the fault if it was raised."""
    pipeline = Pipeline(job)
    results = [pipeline.step(image) for image in images]
    records = [record for result in results for record in result.parts] + pipeline.finish()
    faults = {result.alarms["tracking"] for result in results if "tracking" in result.alarms}
    return sum(record.crossed for record in records), faults


def alter_detections(monkeypatch, change):
    """`change` takes the objects of a frame and its index, and gives those that the counter gets."""
    update = PartCounter.update

    def altered_update(counter, found, index, time_s=0.0):
        return update(counter, change(found, index), index, time_s)

    Pipeline(LINE)  # compiles the kernels, before the counter is patched
    monkeypatch.setattr(PartCounter, "update", altered_update)


@pytest.mark.parametrize("step", [5, 12, 27])
def test_parts_that_pass_with_no_track_raise_the_fault(monkeypatch, step):
    alter_detections(monkeypatch, lambda found, _: found.only(lambda each: each.position.imag < 200))
    count, (message,) = watch(pictures(row(), range(0, 1500, step)))
    assert count == 8
    assert "count is wrong" in message
    assert "counting.line" in message


def test_parts_that_are_lost_at_the_line_raise_the_fault(monkeypatch):
    alter_detections(
        monkeypatch, lambda found, _: found.only(lambda each: each.position.imag < 200 or each.position.real < 215)
    )
    count, faults = watch(pictures(row(), range(0, 1500, 6)))
    assert (count, len(faults)) == (8, 1)


def test_tracks_that_cross_on_the_bare_belt_raise_the_fault(monkeypatch):
    def with_ghosts(found, index):
        places = [complex(STEP * index - 500 - 170 * n, 250) for n in range(4)]
        ghosts = [Detection(z, 24, [Circle(z.real, z.imag, 24, score=0.5)]) for z in places if 24 < z.real < 456]
        return Detections.of(found.objects + ghosts, found.numbers)

    alter_detections(monkeypatch, with_ghosts)
    count, faults = watch(pictures([thing for thing in row() if thing.y < 200], TRAVELS))
    assert (count, len(faults)) == (12, 1)


def test_parts_that_are_taken_off_just_before_the_line_raise_no_fault():
    def images():
        for travel in range(0, 1500, 6):
            yield from pictures([each for each in row() if each.y < 200 or each.x + travel < 215], [travel])

    assert watch(images()) == (8, set())


@pytest.mark.parametrize("shape", [BOLT, nut, polygon(30, 4, 0.3), bar(90, 50)], ids=["bolt", "nut", "square", "plate"])
def test_foreign_objects_of_the_parts_tone_raise_no_fault(shape):
    assert watch(pictures(row((WASHER, WASHER, shape)), TRAVELS), LINE | {"part": RECIPE}) == (13, set())


@pytest.mark.parametrize("shape", [BOLT, bar(60, 60, 0.3), bar(90, 50)], ids=["bolt", "square", "plate"])
def test_foreign_objects_raise_no_fault_without_a_recipe(shape):
    assert watch(pictures(row((disc(24), disc(24), shape)), TRAVELS)) == (8, set())


def test_machinery_of_the_parts_tone_on_the_line_raises_no_fault():
    plate = Thing(bar(70, 60), 240, 250, rides=False)
    assert watch(pictures([plate, *(thing for thing in row() if thing.y < 200)], TRAVELS)) == (8, set())


def test_parts_that_pass_beside_the_belt_raise_no_fault(monkeypatch):
    alter_detections(monkeypatch, lambda found, _: found.only(lambda each: each.position.imag < 200))
    pipeline = Pipeline(LINE)
    images = pictures(row(), TRAVELS)
    pipeline.step(next(images))
    pipeline._series.perception._counter.restrict_to_belt(BeltEdges(Line(20j, 1j), Line(205j, -1j)))
    assert not any(pipeline.step(image).alarms for image in images)


def test_parts_of_another_tone_raise_no_fault():
    things = [thing._replace(level=10) if thing.y > 200 else thing for thing in row()]
    assert watch(pictures(things, TRAVELS, belt=100)) == (13, set())


def test_the_watch_keeps_quiet_where_tones_do_not_tell_part_from_belt():
    assert watch(pictures(row([ring(24, 22)] * 3), TRAVELS)) == (13, set())


@pytest.mark.parametrize("kind", ["diagonal", "stops and shakes", "reverses", "discs", "landing", "fast"])
def test_the_simulators_belts_raise_no_fault(kind):
    belt = make_belt(**BELTS[kind])
    assert watch(map(belt.render, range(belt.settings.frames)), None) == (len(belt.parts), set())
