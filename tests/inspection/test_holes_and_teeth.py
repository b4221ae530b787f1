"""One hole or tooth of several has a fault, and the rest are good."""

import numpy as np
import pytest

import lastream
from tests.parts import minus, plus, spot
from tests.scenes import disc, ring
from tests.teaching.drawn import BELT, WHITE, bar, flange, gear, picture, teach

HOLES = {"count": 5, "diameter_px": {"min": 19.5, "max": 20.5}}
TEETH = {"count": 18, "tip_diameter_px": {"min": 167, "max": 169}, "root_diameter_px": {"min": 143, "max": 145}}
GROUND, GREY = (BELT,) * 3, (130,) * 3
HOLE_FAULTS = {  # painted on the hole at 58 px along +x
    "swarf": (bar(58, 0, 1.5, 12), WHITE),
    "crumb": (spot(3, 58, 0), WHITE),
    "burr": (spot(2, 68, 0), WHITE),
    "chip": (spot(2, 68, 0), GROUND),
    "plug": (spot(10, 58, 0), GREY),
}
TOOTH_FAULTS = {  # on the tooth along +x, which is 12 px wide and ends at 84, or in the gap beside it
    "short": (bar(86, 0, 5, 8), GROUND),
    "long": (bar(84, 0, 3, 6), WHITE),
    "swarf": (spot(4, 72, np.pi / 18), WHITE),
    "corner": (lambda dx, dy: disc(4.5)(dx - 84, dy - 6), GROUND),
    "burr": (lambda dx, dy: disc(3)(dx - 79, dy - 6), WHITE),
}


def inspected(keys, draw, layer, seed, is_dark=False):
    image = picture(lambda _: [*draw(""), *filter(None, [layer])], seed)
    (part,) = lastream.Pipeline({"part": keys}).inspect(255 - image if is_dark else image).parts
    return part


@pytest.mark.parametrize("is_dark", [False, True])
@pytest.mark.parametrize(("seed", "fault"), list(enumerate(["", *HOLE_FAULTS])))
def test_each_hole_is_held_to_the_limits(seed, fault, is_dark):
    part = inspected({"holes": HOLES}, flange, HOLE_FAULTS.get(fault), seed, is_dark)
    assert (part.verdict, part.reasons) == (("FAIL", ("holes",)) if fault else ("PASS", ())), part.detail


def test_a_blocked_hole_fails_with_no_limit_on_its_size():
    assert inspected({"holes": {"count": 5}}, flange, HOLE_FAULTS["crumb"], 0).detail == "something lies in a hole"


def test_a_burr_shows_in_the_least_diameter_and_a_chip_in_the_greatest():
    burred, chipped = (inspected({"holes": HOLES}, flange, HOLE_FAULTS[name], 1).values for name in ("burr", "chip"))
    sizes = [each[f"hole_{end}_diameter_px"] for each in (burred, chipped) for end in ("least", "greatest")]
    assert sizes == pytest.approx([18.2, 20, 20, 21.8], abs=0.5)


@pytest.mark.parametrize("is_dark", [False, True])
@pytest.mark.parametrize(("seed", "fault"), list(enumerate(["", "short", "long", "swarf"])))
def test_each_tip_and_root_is_held_to_the_limits(seed, fault, is_dark):
    part = inspected({"teeth": TEETH}, gear, TOOTH_FAULTS.get(fault), seed, is_dark)
    assert (part.verdict, part.reasons) == (("FAIL", ("teeth",)) if fault else ("PASS", ())), part.detail


def test_the_taught_teeth_alone_reject_any_damaged_tooth():
    keys = {"teeth": teach([picture(gear, seed) for seed in range(12)]).recipe.teeth}
    verdicts = [inspected(keys, gear, layer, 30 + n).verdict for n, layer in enumerate([None, *TOOTH_FAULTS.values()])]
    assert verdicts == ["PASS"] + ["FAIL"] * len(TOOTH_FAULTS)


def test_a_bore_off_the_teeths_centre_makes_no_tooth_differ():
    def eccentric(_):
        ((shape, colour),) = gear("")
        return [(minus(plus(shape, ring(30, 0)), spot(22, 2, 0)), colour)]

    part = inspected({"teeth": TEETH}, eccentric, None, 2)
    assert part.verdict == "PASS", part.detail
    assert part.values["tooth_defect_px"] < 0.6
