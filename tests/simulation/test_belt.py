import itertools
import math

import numpy as np
import pytest
from pydantic import ValidationError

from lastream.simulation.belt import Belt, BeltSettings, Phase
from lastream.values.errors import InputError

SMALL = {"width_px": 320, "height_px": 240, "min_diameter_px": 30, "max_diameter_px": 50, "start_fill": 1}


def make(**settings):
    return Belt(BeltSettings(**{**SMALL, **settings}))


def positions(belt, index):
    return {part.key: complex(x, y) for part, x, y in belt.placed(index)}


def step(belt, index):
    before, after = positions(belt, index - 1), positions(belt, index)
    return next(after[key] - before[key] for key in after if key in before)


@pytest.mark.parametrize("colour", [False, True])
def test_a_frame_depends_only_on_the_settings_and_its_index(colour):
    played = make(colour=colour)
    frames = [played.render(index) for index in range(12)]
    assert frames[0].shape == ((240, 320, 3) if colour else (240, 320))
    assert frames[0].dtype == np.uint8
    assert np.array_equal(make(colour=colour).render(11), frames[11])
    assert np.array_equal(played.render(3), frames[3])
    assert not np.array_equal(make(colour=colour, seed=1).render(11), frames[11])


@pytest.mark.parametrize("direction_deg", [0, 33, 270])
@pytest.mark.parametrize("bore_ratio", [0, 0.5])
def test_the_light_of_a_part_has_its_true_centre_and_area(direction_deg, bore_ratio):
    belt = make(
        layout="even",
        pitch_px=1000,
        start_fill=0.5,
        speed_px_per_frame=7.31,
        exposure=0.4,
        direction_deg=direction_deg,
        bore_ratio=bore_ratio,
        noise_levels=0,
        texture_levels=0,
    )
    for index in range(8):
        ((part, x, y),) = belt.placed(index)
        image = belt.render(index).astype(float)
        light = image - image[0, 0]
        rows, columns = np.indices(light.shape)
        centre = (np.average(columns, weights=light), np.average(rows, weights=light))
        assert centre == pytest.approx((x, y), abs=0.01)
        contrast = np.dot((0.114, 0.587, 0.299), part.bgr) - image[0, 0]
        radius = math.sqrt(light.sum() / contrast / math.pi / (1 - bore_ratio**2))
        assert radius == pytest.approx(part.outer_radius_px, abs=0.05)  # a rounded grey level is 0.04 px
        assert [c.radius for c in belt.truth(index)] == [r for r in (part.outer_radius_px, part.inner_radius_px) if r]


def test_a_standing_belt_has_fresh_noise_of_the_set_strength():
    belt = make(speed_px_per_frame=0, noise_levels=3)
    difference = belt.render(1).astype(float) - belt.render(2)
    assert difference.std() / math.sqrt(2) == pytest.approx(3, rel=0.03)


def test_the_belt_follows_its_profile_and_repeats_it():
    profile = (Phase(frames=5), Phase(frames=5, speed=0, shake_px=2), Phase(frames=5, speed=-0.5))
    belt = make(profile=profile, direction_deg=90, speed_ripple=0)
    assert [step(belt, index) for index in (2, 12, 17)] == pytest.approx([8j, -4j, 8j])
    assert all(0 < abs(step(belt, index)) <= 4 for index in range(6, 10))


@pytest.mark.parametrize(("layout", "least_gap"), [("scattered", 6), ("touching", 0)])
def test_parts_never_overlap(layout, least_gap):
    parts = make(layout=layout, parts_in_view=25, frames=150).parts
    gap = min(
        math.hypot(a.behind_px - b.behind_px, a.across_px - b.across_px) - a.outer_radius_px - b.outer_radius_px
        for a, b in itertools.combinations(parts, 2)
    )
    assert gap == pytest.approx(least_gap + 0.5, abs=0.501)


@pytest.mark.parametrize("direction_deg", [0, 45, 100, 200])
def test_a_belt_with_empty_ends_shows_all_its_parts_whole_and_no_others(direction_deg):
    belt = make(direction_deg=direction_deg, frames=150, start_fill=0, end_empty=True)
    assert belt.truth(0) == belt.truth(149) == []
    placed = [p for index in range(150) for p in belt.placed(index)]
    whole = {part for part, x, y in placed if min(x, y, 319 - x, 239 - y) > part.outer_radius_px}
    assert whole == {p.part for p in placed} == set(belt.parts) != set()


def test_landing_parts_first_show_well_inside_the_view():
    belt = make(landing_share=1, start_fill=0)
    first_x = {}
    for index in range(100):
        for key, position in positions(belt, index).items():
            first_x.setdefault(key, position.real)
    assert first_x
    assert all(45 < x < 125 for x in first_x.values())


def test_an_endless_belt_makes_a_far_frame_at_once_and_has_no_list_of_parts():
    belt = make()
    assert belt.truth(10**9)
    assert belt.render(10**9).max() > 150
    with pytest.raises(InputError, match="endless"):
        _ = belt.parts


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"min_diameter_px": 60}, "min_diameter_px"),
        ({"max_diameter_px": 240}, "max_diameter_px"),
        ({"pitch_px": 20}, "pitch_px"),
        ({"end_empty": True}, "end_empty"),
        ({"fps": math.nan}, "fps"),
        ({"width_px": 8000, "height_px": 8000}, "width_px"),
    ],
)
def test_impossible_settings_name_their_key(settings, key):
    with pytest.raises(ValidationError, match=key):
        make(**settings)
