"""When each coil of an I/O module is on, with made-up parts and travels and no clock."""

from dataclasses import replace

import pytest

import lastream
from lastream.config.job import Job
from lastream.config.links.io import IoSettings
from lastream.outputs.plant.odometer import BeltStep, Odometer
from lastream.outputs.plant.pulses import BeltItem
from lastream.outputs.plant.signals import Sighting, Signals
from lastream.outputs.plant.travel import ExposureTimes
from lastream.values.errors import ConfigError
from lastream.values.part import Part
from tests.runs import belt

MS = 1_000_000
START_MS = 1000
PART = Part(1, 0, 0.0, 0.0, 0.0, 40.0, None, True)


def belt_item(is_good, number=1, crossed=True, **labels):
    return BeltItem(f"part {number}", is_good, not is_good, [replace(PART, **labels)], crossed)


class SimulatedLine:
    """A camera at 100 fps and an encoder of 4 counts a pixel, on a belt whose speed is a function of time."""

    def __init__(self, *signals, px_per_ms=lambda ms: 0.5, camera_sees=lambda ms: True):
        self.signals = Signals(IoSettings(signals=signals, encoder_register=0))
        self._speed, self._camera_sees = px_per_ms, camera_sees

    def run(self, items, until_ms=2000, driver_asleep_ms=range(0)):
        """Run the belt in steps of 1 ms. Returns each coil's changes, as pairs of the time and the belt's travel.

        `items` maps the time of a picture to its items, each with the pixels by which it is past the line.
        """
        signals = self.signals
        px = seen_px = 0.0
        seen_ms = 0
        levels = {}
        changes = {}
        for ms in range(1, until_ms):
            now_ns = (START_MS + ms) * MS
            px += self._speed(ms)
            signals.add_count(round(4 * px - 1000) % 2**32, now_ns)
            if ms % 10 == 0 and self._camera_sees(ms):
                signals.add_step(BeltStep((START_MS + seen_ms) * MS, px - seen_px, (px - seen_px) / 2), now_ns)
                seen_px, seen_ms = px, ms
            for item, past_px in items.get(ms, ()):
                signals.add_immediate(item, now_ns, age_ms=5)
                signals.add_delayed(item, Sighting(now_ns, past_px, past_px / 2))
            if ms in driver_asleep_ms:
                continue
            new_levels, _ = signals.levels(now_ns, ready=True)
            for coil, level in new_levels.items():
                if level != levels.get(coil, False):
                    changes.setdefault(coil, []).append((ms, px))
                levels[coil] = level
        return changes

    def events(self):
        return " ".join(event.message for event in self.signals.take_events(is_last=True))


def with_a_stop(ms):
    if ms < 300:
        return 0.5
    return 0 if ms < 900 else 0.25


@pytest.mark.parametrize("delay", [{"after_px": 200}, {"after_mm": 100}, {"after_counts": 800}])
def test_a_distance_holds_through_a_stop_and_a_change_of_speed(delay):
    line = SimulatedLine({"coil": 0, "when": "reject", "pulse_ms": 60} | delay, px_per_ms=with_a_stop)
    (on_ms, on_px), (off_ms, _) = line.run({100: [(belt_item(False), 4)], 150: [(belt_item(True, 2), 0)]})[0]
    assert (on_px, off_ms - on_ms, line.events()) == (pytest.approx(50 - 4 + 200, abs=0.5), 60, "")


def test_a_delay_in_time_counts_from_the_line_and_a_pulse_with_no_delay_starts_at_once():
    line = SimulatedLine({"coil": 0, "when": "reject", "after_ms": 300}, {"coil": 1, "when": "reject"})
    changes = line.run({100: [(belt_item(False), 4)]})
    assert [[ms for ms, _ in changes[coil]] for coil in (0, 1)] == [[392, 492], [100, 200]]


def test_a_pulse_given_as_a_distance_stays_on_while_the_belt_stands():
    line = SimulatedLine({"coil": 0, "when": "accept", "after_px": 90, "pulse_px": 30}, px_per_ms=with_a_stop)
    assert [px for _, px in line.run({100: [(belt_item(True), 0)]})[0]] == pytest.approx([140, 170], abs=0.5)


def test_a_good_parts_accept_never_covers_a_bad_neighbour():
    line = SimulatedLine({"coil": 0, "when": "accept", "after_px": 100, "pulse_px": 30})
    changes = line.run({100: [(belt_item(True), 0)], 140: [(belt_item(False, 2), 0)]})
    assert [px for _, px in changes[0]] == pytest.approx([150, 170], abs=0.5)


def test_lanes_grades_batches_and_runs_of_rejects():
    line = SimulatedLine(
        {"coil": 0, "when": "lane", "lane": 2},
        {"coil": 1, "when": "reject", "lane": 1},
        {"coil": 2, "when": "grade", "grade": "L"},
        {"coil": 3, "when": "batch_full"},
        {"coil": 4, "when": "rejects_in_a_row", "count": 2},
    )
    parts = [(False, 1, "L"), (True, 2, "L"), (False, 2, "S"), (False, 1, "S"), (True, 1, "S"), (False, 2, "S")]
    items = {
        200 * number: [(belt_item(is_good, lane=lane, grade=grade, fills_batch=number == 5), 0)]
        for number, (is_good, lane, grade) in enumerate(parts, 1)
    }
    pulsed = {coil: [ms // 200 for ms, _ in changes[::2]] for coil, changes in line.run(items).items()}
    assert pulsed == {0: [2, 3, 6], 1: [1, 4], 2: [2], 3: [5], 4: [4]}


def test_a_rejected_trigger_that_shows_no_part_is_ejected_in_every_lane():
    rejects = [{"coil": lane, "when": "reject", "lane": lane} for lane in (1, 2)]
    line = SimulatedLine(*rejects, {"coil": 3, "when": "lane", "lane": 1})
    no_picture = BeltItem("trigger 0", is_accepted=False, is_rejected=True, parts=[], may_lack_parts=True)
    assert line.run({100: [(no_picture, 0)]}).keys() == {1, 2}


def test_a_short_gap_in_the_travel_is_bridged_and_a_long_one_loses_the_pulse():
    signal = {"coil": 0, "when": "reject", "after_px": 600}
    line = SimulatedLine(signal, camera_sees=lambda ms: not 200 < ms < 500)
    assert (line.run({100: [(belt_item(False), 0)]})[0][0][1], line.events()) == (pytest.approx(650, abs=0.5), "")
    line = SimulatedLine(signal, camera_sees=lambda ms: not 200 < ms < 800)
    assert line.run({100: [(belt_item(False), 0)]}) == {}
    assert "travel is unknown, so part 1 had no pulse" in line.events()


def test_a_picture_that_was_held_up_keeps_the_time_at_which_it_was_taken():
    arrivals_ms = [1000, 1020, 1057, 1061, 1080]
    times, untimed = ExposureTimes(), ExposureTimes()
    assert [times.add(ms * MS, n * 0.02) // MS for n, ms in enumerate(arrivals_ms)] == [1000, 1020, 1040, 1060, 1080]
    assert times.taken_ns(1057 * MS) == 1040 * MS
    assert [untimed.add(ms * MS, 0.0) // MS for ms in arrivals_ms] == arrivals_ms


def test_a_late_pulse_is_not_given_and_is_named():
    line = SimulatedLine({"coil": 0, "when": "reject", "after_px": 100})
    assert line.run({100: [(belt_item(False), 0)]}, driver_asleep_ms=range(290, 340)) == {}
    assert "coil 0 for part 1 was over 30 ms late" in line.events()


def test_an_encoder_that_does_not_count_while_parts_pass_is_named():
    line = SimulatedLine({"coil": 0, "when": "reject", "after_counts": 100})
    line.signals.add_count = lambda count, at_ns, add=line.signals.add_count: add(7, at_ns)
    line.run({ms: [(belt_item(False, ms), 0)] for ms in (100, 1000, 2500)}, until_ms=2600)
    assert "does not count, so part 2500, part 100, part 1000 had no pulse" in line.events()


def test_a_pulse_that_is_still_waiting_when_the_run_ends_is_named():
    line = SimulatedLine({"coil": 0, "when": "reject", "after_px": 5000})
    line.run({100: [(belt_item(False), 0)]})
    assert line.events() == "The run ended before the pulse for part 1."


@pytest.mark.parametrize(
    ("options", "is_known"),
    [
        ({}, True),
        ({"direction_deg": 200, "colour": True}, True),
        ({"texture_levels": 0}, False),
        ({"pattern": "mesh", "pattern_pitch_px": 16}, False),  # a stop looks like a step of one mesh
    ],
)
def test_the_camera_follows_a_bare_belt_or_says_that_it_cannot(options, is_known):
    profile = [{"frames": 70}, {"frames": 10, "speed": 0}, {"frames": 20, "speed": 0.4}, {"frames": 20, "speed": 1.5}]
    one_part = belt(width_px=480, layout="even", pitch_px=5000, start_fill=0.2, profile=profile, **options)
    pipeline = lastream.Pipeline()
    odometer = Odometer(None)
    errors_px = []
    for index in range(120):
        result = pipeline.step(one_part.render(index))
        if step := odometer.measure(result, index, needs_texture=True):
            errors_px.append(step.px - (one_part.head_px(index / 60) - one_part.head_px(step.since_ns / 60)))
        elif not errors_px:
            odometer.restart(index)
    assert not result.in_view and abs(sum(errors_px)) < 3
    assert (step is not None) == is_known


@pytest.mark.parametrize("frames", [45, 46])
def test_a_bare_belt_is_followed_from_a_stop_to_full_speed(frames):
    profile = [{"frames": frames}, {"frames": 3, "speed": 0}]
    one_part = belt(width_px=480, layout="even", pitch_px=5000, start_fill=0.2, speed_px_per_frame=14, profile=profile)
    pipeline = lastream.Pipeline()
    odometer = Odometer(None)
    steps = []
    for index in range(55):
        steps.append(odometer.measure(pipeline.step(one_part.render(index)), index, needs_texture=True))
        if not any(steps):
            odometer.restart(index)
    assert [step.px for step in steps[-4:]] == pytest.approx([14] * 4, abs=1.5)


def test_a_smear_on_the_lens_is_not_taken_for_a_belt_that_stands():
    one_part = belt(width_px=480, layout="even", pitch_px=5000, start_fill=0.2, texture_levels=0)
    smear = belt(width_px=480, parts_in_view=0, texture_levels=6).render(0) // 2
    pipeline = lastream.Pipeline()
    odometer = Odometer(None)
    steps = []
    for index in range(80):
        steps.append(odometer.measure(pipeline.step(one_part.render(index) // 2 + smear), index, needs_texture=True))
        if not any(steps):
            odometer.restart(index)
    assert steps[30].px == pytest.approx(8, abs=1) and steps[-5:] == [None] * 5


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "give signals"),
        ({"signals": [{"coil": 0, "when": "reject", "after_px": 1, "after_ms": 1}]}, "not both"),
        ({"signals": [{"coil": 0, "when": "reject", "pulse_px": 9}]}, "pulse_px needs after_px"),
        ({"signals": [{"coil": 0, "when": "reject", "after_counts": 9}]}, "needs encoder_register"),
        ({"signals": [{"coil": 0, "when": "grade"}]}, "needs the key grade"),
        ({"signals": [{"coil": 0, "when": "ready", "after_ms": 9}]}, "after_ms has no effect"),
        ({"signals": [{"coil": 0, "when": "rejected"}]}, "'reject', 'accept'"),
        ({"signals": [{"coil": 0, "when": "accept"}, {"coil": 0, "when": "reject"}]}, "follows both"),
        ({"signals": [{"coil": 0, "when": "reject", "after_pix": 9}]}, "Did you mean after_px"),
        ({"trigger_input": 0, "serial": "COM3", "port": 5020}, "not both"),
    ],
)
def test_a_mistake_in_the_keys_is_named(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        Job.of({"outputs": {"io": keys}})
