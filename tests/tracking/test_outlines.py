"""Objects that are not round, scripted outline by outline, in a 640x480 view."""

from dataclasses import replace

import numpy as np
import pytest

from lastream.detection.detections import Detections, group_circles, outline_detection
from lastream.tracking.counter import PartCounter
from lastream.tracking.zone import CountingSettings
from lastream.values.geometry import Circle


def hexagon(centre, radius):
    corners = centre + radius * np.exp(1j * np.pi / 3 * np.arange(6))
    return outline_detection(np.stack([corners.real, corners.imag], axis=1).astype(np.float32), (), False, False)


def is_in_view(centre, radius):
    return radius <= centre.real <= 639 - radius


def run(frames):
    """Each frame is the round objects and the others, as centres and radii. Gives records, outcomes and predictions."""
    counter = PartCounter(CountingSettings(), 640, 480)
    counts, predictions = [], []
    for index, (rounds, others) in enumerate(frames):
        found = group_circles([Circle(c.real, c.imag, radius) for c, radius in rounds if is_in_view(c, radius)])
        hexagons = [hexagon(*other) for other in others if is_in_view(*other)]
        predictions.append(counter.predict(index).copy())
        counts.append(counter.update(Detections.of(found.objects + hexagons, found.numbers), index))
    return [record for count in counts for record in count.parts] + counter.finish(), counts, predictions


@pytest.mark.parametrize("seed", range(6))
def test_round_parts_have_the_same_tracks_and_rows_with_and_without_other_objects(seed):
    rng = np.random.default_rng(seed)
    parts = [complex(-40 - 90 * n, rng.uniform(60, 420)) for n in range(8)]
    rounds = [[(place + 9 * i, 25) for place in parts if rng.random() > 0.2] for i in range(160)]
    riding = [(parts[1] + 45j, 25), (parts[3] - 30, 40), (parts[5] + 10, 60)]
    others = [
        [(place + 9 * i, radius) for place, radius in riding] + [(300 + 240j, 25), (complex(700 - 14 * i, 30), 25)]
        for i in range(160)
    ]
    alone, _, predicted_alone = run((each, []) for each in rounds)
    mixed, _, predicted_mixed = run(zip(rounds, others, strict=True))
    for without, with_others in zip(predicted_alone, predicted_mixed, strict=True):
        assert with_others[with_others["is_round"]].tolist() == without.tolist()
        assert len(set(with_others["key"].tolist())) == len(with_others)
    rows = [replace(part, id=0) for part in mixed]
    assert all(replace(part, id=0) in rows for part in alone)
    assert len({part.id for part in mixed}) == len(mixed) == len(alone) + 4


def test_a_belt_with_no_round_part_is_counted():
    nuts = [complex(-40 - 83 * n, 80 + 110 * (n % 4)) for n in range(9)]
    records, counts, _ = run(([], [(nut + 12 * i, 28) for nut in nuts]) for i in range(130))
    assert [(record.id, record.crossed) for record in records] == [(n + 1, True) for n in range(9)]
    assert counts[-1].line == ((319.5, 0), (319.5, 479))


@pytest.mark.parametrize("speed", [0, 10])
def test_an_object_that_never_rides_the_belt_has_no_record_and_is_still_predicted(speed):
    records, _, predictions = run(([(100 + 100j + speed * i, 25)], [(300 + 300j, 30)]) for i in range(40))
    assert [record.outer_diameter_px for record in records] == [50]
    fixed = predictions[-1][~predictions[-1]["is_round"]]
    assert fixed["centre"] == pytest.approx([300 + 300j], abs=0.1)
    assert fixed["travelled_px"] == pytest.approx([0], abs=0.1)


@pytest.mark.parametrize(
    "missed", [range(28, 33), range(10, 70), range(40, 70), range(45)], ids=["briefly", "for good", "late", "at first"]
)
def test_the_outline_that_a_missed_rim_leaves_makes_no_second_row(missed):
    frames = [([], [(10 * i + 240j, 25)]) if i in missed else ([(10 * i + 240j, 25)], []) for i in range(90)]
    records, _, _ = run(frames)
    assert [(record.id, record.crossed) for record in records] == [(1, True)]


@pytest.mark.parametrize("as_round", [(36, 38, 39, 40), (34, 37, 40, 41, 42), (35, 36, 39, 40)])
def test_a_broken_ring_that_flickers_between_outline_and_circle_has_one_row(as_round):
    frames = [([(10 * i + 240j, 25)], []) if i in as_round else ([], [(10 * i + 240j, 25)]) for i in range(90)]
    records, _, _ = run(frames)
    assert [(record.id, record.crossed) for record in records] == [(1, True)]
