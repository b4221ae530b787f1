import gc
import tracemalloc

import numpy as np
import pytest

from lastream.simulation.belt import BeltSettings
from lastream.simulation.ejector import BeltEjector, CoilEdge, NestEjector, belt_outcomes
from lastream.simulation.nest import Nest
from tests.runs import SMALL, belt

# Parts 100 px apart, at 500 px a second. The first reaches the ejector after 1 s, and the others every 0.2 s.
ROW = {"layout": "even", "pitch_px": 100, "fps": 50, "speed_px_per_frame": 10, "speed_ripple": 0}
ROW |= {"start_fill": 0.5, "ejector_px": 474, "ejector_reach_px": 10}
UNEVEN = [{"frames": 40}, {"frames": 15, "speed": 0, "shake_px": 3}, {"frames": 6, "speed": -1}]
UNEVEN += [{"frames": 9, "speed": 3}]


def pulse(start_s, end_s, coil=0):
    return [CoilEdge(start_s, coil, True), CoilEdge(end_s, coil, False)]


def heartbeat(start_s, end_s, step_s=0.025):
    return [CoilEdge(time_s, 1, n % 2 == 0) for n, time_s in enumerate(np.arange(start_s, end_s, step_s).tolist())]


def ejected(outcomes):
    return [number for number, outcome in enumerate(outcomes) if outcome.ejected]


@pytest.mark.parametrize(
    ("start_s", "end_s", "hit"),
    [(1.199, 1.201, [1]), (1.021, 1.179, []), (1.019, 1.181, [0, 1]), (1.219, 1.2195, [1]), (0, 9, [0, 1, 2, 3])],
)
def test_a_blow_hits_what_is_within_reach_even_between_frames(start_s, end_s, hit):
    outcomes = belt_outcomes(belt(**ROW), pulse(start_s, end_s), 1.7)
    assert len(outcomes) == 4
    assert ejected(outcomes) == hit


def test_a_part_that_is_still_within_reach_has_no_outcome():
    assert [len(belt_outcomes(belt(**ROW), [], until_s)) for until_s in (1.019, 1.021)] == [0, 1]


@pytest.mark.parametrize(
    ("edges", "kept"),
    [
        (heartbeat(0, 2) + pulse(1.199, 1.201), [1]),
        (heartbeat(0, 2) + pulse(1.201, 1.399), []),
        (pulse(0, 2), []),
        (heartbeat(0, 1.29) + pulse(0, 2), [0, 1]),  # the station dies with its coil on
        (heartbeat(0, 1.34) + pulse(0, 2), [0, 1, 2]),
        (heartbeat(0, 2, step_s=0.11) + pulse(0, 2), []),
        ([CoilEdge(0.97, 1, True), CoilEdge(0.99, 1, True), *pulse(0, 2)], []),  # one edge, written twice
        (pulse(0.97, 0.99, coil=1) + pulse(0, 2), [0]),
    ],
)
def test_wired_to_accept_a_part_stays_only_with_its_coil_and_the_heartbeat(edges, kept):
    outcomes = belt_outcomes(belt(**ROW, ejector_wiring="accept"), edges, 1.7)
    assert [outcome.time_s for outcome in outcomes] == pytest.approx([1, 1.2, 1.4, 1.6])
    assert ejected(outcomes) == [number for number in range(4) if number not in kept]


def test_through_stops_and_reversals_the_outcomes_match_a_finely_sampled_model():
    uneven = belt(profile=UNEVEN, bad_share=0.3, ejector_px=400, ejector_reach_px=8, frames=600, end_empty=True)
    starts_s = np.cumsum(np.random.default_rng(0).integers(40, 200, 70)) / 1e3
    outcomes = belt_outcomes(uneven, [edge for at_s in starts_s for edge in pulse(at_s, at_s + 0.03)], 11)
    places_px = np.array([uneven.head_px(at_s + step / 6e3) - 400 for at_s in starts_s for step in range(181)])
    expected = {
        "{}-{}".format(*part.key): (part.fault, bool(abs(places_px - part.behind_px).min() <= 8))
        for part in uneven.between(0, uneven.head_px(11) - 408)
    }
    assert {outcome.part: (outcome.fault, outcome.ejected) for outcome in outcomes} == expected
    assert len(outcomes) == len(expected) > 40
    assert 10 < len(ejected(outcomes)) < len(outcomes) - 10


def test_the_belt_is_where_its_frames_show_it_and_the_encoder_wraps():
    uneven = belt(profile=UNEVEN, counts_per_px=4, encoder_start=2**32 - 100)
    for index in (30, 47, 58, 66, 100):
        placed = uneven.placed(index)[0]
        assert uneven.head_px(index / 60) - placed.part.behind_px == pytest.approx(placed.x - 159.5)
    steady = belt(**ROW, counts_per_px=4, encoder_start=2**32 - 100, frames=11)
    assert [steady.encoder_count(time_s) for time_s in (-1, 0.0301, 0.0701, 5)] == [2**32 - 100, 2**32 - 40, 40, 300]


def test_an_ejected_part_is_gone_from_the_picture():
    row = belt(**ROW | {"ejector_px": 74})
    ejector = BeltEjector(row)
    for edge in pulse(0.199, 0.201):
        ejector.switch(edge)
    ejector.advance(0.24)
    first, *_ = row.placed(12)
    changed = np.argwhere(row.render(12, ejector.ejected) != row.render(12))
    assert changed.mean(axis=0) == pytest.approx((first.y, first.x), abs=1)


@pytest.mark.parametrize("wiring", ["reject", "accept"])
def test_an_endless_belt_takes_no_more_memory(wiring):
    ejector = BeltEjector(belt(**ROW | {"ejector_px": 50, "speed_px_per_frame": 50}, ejector_wiring=wiring))
    ejector.switch(CoilEdge(0, 0, True))
    tracemalloc.start()
    try:
        used = []
        for time_s in (5, 25):
            ejector.advance(time_s)
            assert len(ejector.take_outcomes()) > 100
            gc.collect()  # which also empties the free lists
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[1] - used[0] < 20_000
    assert len(ejector.ejected) < 10


def nest(**options):
    return Nest(BeltSettings(**SMALL, nest=True, **options))


def test_a_nest_shows_its_loads():
    mixed = nest(bad_share=0.4, faults=["burr"], empty_share=0.2, double_share=0.2, bore_ratio=0)
    loads = [mixed.load(number) for number in range(30)]
    parts = {"": 1, "burr": 1, "empty_nest": 0, "double_feed": 2}
    assert {load.fault for load in loads} == set(parts)
    for number, load in enumerate(loads):
        area = sum(np.pi * part.outer_radius_px**2 for part in load.parts)
        assert len(load.parts) == parts[load.fault]
        assert (mixed.render(0, number) > 115).sum() == pytest.approx(area, rel=0.06)


@pytest.mark.parametrize(
    ("wiring", "edges", "hit"),
    [
        ("reject", pulse(0.15, 0.16) + pulse(0.205, 0.22), [1]),  # the second comes while the nest is loading
        ("accept", heartbeat(0, 0.14) + pulse(0.15, 0.16) + pulse(0.35, 0.36), [0, 2, 3]),
    ],
)
def test_the_ejector_acts_on_the_part_in_the_nest(wiring, edges, hit):
    ejector = NestEjector(nest(nest_cycle_ms=100, frames=4, ejector_wiring=wiring))
    for edge in sorted(edges):
        ejector.switch(edge)
    ejector.advance(9)
    outcomes = ejector.take_outcomes()
    assert [outcome.part for outcome in outcomes] == list("0123")
    assert ejected(outcomes) == hit
