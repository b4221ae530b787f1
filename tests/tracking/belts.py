"""Belts that are hard to count, and a check of records against their truth."""

import math
from collections import Counter

from lastream.simulation.belt import Belt, BeltSettings, Phase

SMALL = {
    "width_px": 400,
    "height_px": 300,
    "min_diameter_px": 40,
    "max_diameter_px": 52,
    "parts_in_view": 7,
    "frames": 200,
    "start_fill": 0,
    "end_empty": True,
}
IDENTICAL = {"layout": "even", "min_diameter_px": 44, "max_diameter_px": 44}
FAST = {"width_px": 1100, "height_px": 120, "frames": 70, "exposure": 0.03}
STOPS = (Phase(frames=31), Phase(frames=12, speed=0, shake_px=3))
REVERSES = (Phase(frames=75), Phase(frames=30, speed=-1))

BELTS = {
    "rightward": {},
    "leftward": {"direction_deg": 180},
    "downward": {"direction_deg": 90},
    "upward": {"direction_deg": 270},
    "diagonal": {"direction_deg": 37},
    "other diagonal": {"direction_deg": 125},
    "stops and shakes": {"profile": STOPS},
    "reverses": {"profile": REVERSES, "frames": 280},
    "reverses on a diagonal": {"profile": REVERSES, "frames": 280, "direction_deg": 215},
    "touching": {"layout": "touching", "parts_in_view": 24},
    "discs": {"bore_ratio": 0},
    "landing": {"landing_share": 0.5},
    "sparse": {"parts_in_view": 1, "frames": 400},
    "fast": {**FAST, "speed_px_per_frame": 60},
    "evenly spaced": {**IDENTICAL},
    "evenly spaced in lanes": {**IDENTICAL, "lanes": 4, "direction_deg": 90},
    "evenly spaced and touching": {**IDENTICAL, "pitch_px": 44},
    "evenly spaced, stops": {**IDENTICAL, "profile": STOPS, "pitch_px": 120},
    "evenly spaced, reverses": {**IDENTICAL, "profile": REVERSES, "frames": 280, "pitch_px": 120},
    "evenly spaced, far apart": {**IDENTICAL, "pitch_px": 460, "frames": 400},
    "evenly spaced, fast": {**IDENTICAL, "pitch_px": 130, **FAST, "speed_px_per_frame": 55},
}


def make_belt(**settings):
    return Belt(BeltSettings(**{**SMALL, **settings}))


def kept_frames(belt, rng, loss):
    """Frame indices, less bursts of one to five that each start with the chance `loss`."""
    index = 0
    while index < belt.settings.frames:
        yield index
        index += 1 + (int(rng.integers(1, 6)) if rng.random() < loss else 0)


def assert_one_record_each(belt, records, diameter_px=0.4):
    """Each part of the belt has one record, which says that it crossed, where it was and how large it is."""
    keys = Counter()
    for record in records:
        part, x, y = min(belt.placed(record.frame), key=lambda p: math.hypot(p.x - record.x_px, p.y - record.y_px))
        keys[part.key] += 1
        assert math.hypot(x - record.x_px, y - record.y_px) < 3, record
        assert abs(record.outer_diameter_px - 2 * part.outer_radius_px) < diameter_px, record
        assert abs((record.inner_diameter_px or 0) - 2 * part.inner_radius_px) < diameter_px, record
    assert keys
    assert keys == Counter(part.key for part in belt.parts)
    assert [record for record in records if not record.crossed] == []
    assert len({record.id for record in records}) == len(records)
