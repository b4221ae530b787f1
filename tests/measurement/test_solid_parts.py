"""Parts with side walls and shadows, on plain and patterned belts, and sizes as a drawing means them."""

from functools import cache

import cv2
import numpy as np
import pytest
from scipy.optimize import minimize

import lastream
from lastream.calibration.model import Calibration, Lens
from lastream.config import Config
from lastream.kernels import jit
from lastream.measurement.fit import fit_rim
from lastream.simulation.belt import Belt, BeltSettings
from lastream.teaching.master import Master, calibrate_from_master, circle_finder, find_master, starting_model
from tests.parts import minus
from tests.runs import ROOT
from tests.scenes import canvas, expose, oval, paint

RIG = {"width_px": 640, "height_px": 400, "min_diameter_px": 80, "max_diameter_px": 80, "start_fill": 1}
RIG |= {"part_height_mm": 3, "shadow_px": (5, 3), "mixed_metals": False, "exposure": 0, "parts_in_view": 14}
DRAWING = {
    "outer_diameter_mm": {"nominal": 20, "tolerance": 0.1},
    "inner_diameter_mm": {"nominal": 10, "tolerance": 0.1},
}
DRAWING |= {"concentricity_mm": {"max": 0.4}, "rim_defect_mm": {"max": 0.35}}
LIT, HALF_LIT = (("wall_gain", 1.0),), (("wall_gain", 0.6), ("gamma", 2.2))
PERFORATED = (("wall_gain", 0.9), ("belt_gain", 3.2), ("part_gain", 0.35))
PERFORATED += (("pattern", "round_holes"), ("pattern_pitch_px", 64), ("pattern_share", 0.3))


def belt(rig, **options):
    return Belt(BeltSettings(**RIG | dict(rig) | options))


@cache
def calibrated(rig):
    master = Master(20, 10, 3, 300)
    masters = belt(rig, seed=9)
    start = starting_model(master, (640, 400), None)
    images = (masters.render(90 * n) for n in range(4))
    views = find_master(images, circle_finder(Config(), start), Calibration.from_model(start), True)
    return calibrate_from_master(views, master, start, False)


def inspected(source, camera):
    """Each part that is wholly in view, with its record."""
    pipeline = lastream.Pipeline({"calibration": {"camera": camera}, "part": DRAWING})
    for index in range(0, 270, 90):
        records = pipeline.inspect(source.render(index)).parts
        for part, x, y in source.placed(index):
            if 55 < x < 585 and 55 < y < 345:
                yield part, min(records, key=lambda record: abs(record.x_px - x) + abs(record.y_px - y))


def errors_mm(pairs):
    """Two rows: the errors of all diameters, and their stated uncertainties."""
    rims = (("outer", 20), ("inner", 10))
    cells = [
        (r.values[f"{n}_diameter_mm"] - mm, r.values[f"{n}_diameter_sigma_mm"]) for _, r in pairs for n, mm in rims
    ]
    assert len(cells) > 40
    return np.array(cells).T


@pytest.mark.parametrize("rig", [LIT, HALF_LIT], ids=["lit", "half lit"])
def test_masters_all_over_the_view_take_out_the_wall(rig):
    pairs = list(inspected(belt(rig), calibrated(rig).model))
    errors, sigmas = errors_mm(pairs)
    assert np.sqrt(np.mean(errors**2)) < 0.015
    assert np.mean(np.abs(errors) < 3 * sigmas) > 0.97
    assert np.mean([record.verdict == "PASS" for _, record in pairs]) > 0.9


def test_a_shadow_and_holes_of_nearly_the_parts_tone_make_sizes_uncertain_but_not_wrong():
    """The shadow's edge is steeper than the part's own, and would add half a millimetre."""
    pairs = list(inspected(belt(PERFORATED), calibrated(PERFORATED).model))
    errors = errors_mm(pairs)[0]
    assert np.sqrt(np.mean(errors**2)) < 0.03
    assert np.abs(errors[np.repeat([record.verdict == "PASS" for _, record in pairs], 2)]).max() < 0.05
    assert not any(reason.endswith("diameter") for _, record in pairs for reason in record.reasons)
    assert calibrated(PERFORATED).model.outer_bias.sigma_px > 2 * calibrated(LIT).model.outer_bias.sigma_px


def test_a_wall_that_is_not_modelled_would_fail_good_parts():
    flat = calibrated(LIT).model.model_copy(update={"camera_distance_mm": None, "masters_px": None})
    assert np.abs(errors_mm(list(inspected(belt(LIT), flat)))[0]).max() > 0.15


@pytest.mark.parametrize("rig", [LIT, HALF_LIT], ids=["lit", "half lit"])
def test_without_masters_the_wall_is_fitted_and_the_uncertainty_covers_what_is_left(rig):
    errors, sigmas = errors_mm(
        list(inspected(belt(rig), calibrated(rig).model.model_copy(update={"masters_px": None})))
    )
    assert np.sqrt(np.mean(errors**2)) < 0.04
    assert np.mean(np.abs(errors) < 3 * sigmas) > 0.97


@pytest.mark.parametrize("masters_px", [None, (0, 0, 640, 400)])
def test_no_kernel_compiles_once_a_calibrated_job_has_started(masters_px):
    lens = Lens(fx_px=1200, fy_px=1200, cx_px=320, cy_px=200, k1=-1e-3, p1=1e-5)
    camera = calibrated(PERFORATED).model.model_copy(update={"lens": lens, "masters_px": masters_px})
    pipeline = lastream.Pipeline({"calibration": {"camera": camera}, "part": DRAWING})
    compiled = jit.signature_count()
    assert any(part.measurement for part in pipeline.inspect(belt(PERFORATED).render(0)).parts)
    assert jit.signature_count() == compiled


def test_no_bad_solid_part_passes():
    bad = belt(LIT, bad_share=1, faults=["oversize", "tight_bore", "oval", "eccentric", "burr", "chip"])
    assert {record.verdict for _, record in inspected(bad, calibrated(LIT).model)} == {"FAIL"}


def test_one_place_is_too_few_to_learn_the_wall_from():
    master = Master(20, 10, 3, 300)
    image = belt(LIT, parts_in_view=3).render(0)
    start = starting_model(master, (640, 400), None)
    views = find_master([image], circle_finder(Config(), start), Calibration.from_model(start), True)
    outcome = calibrate_from_master(views, master, start, False)
    assert outcome.model.outer_bias is None
    assert "too few places" in outcome.warnings[0]
    assert "a tolerance of +/- 0.0" in calibrated(LIT).facts["Holds"]


def ring(long, short, scale=1):
    image = expose(
        paint(canvas(size=(200, 200)), 100, 100, minus(oval(long, short, 0.5), oval(long - 9, short - 9, 0.5)))
    )
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


def test_limits_hold_the_least_and_the_greatest_size_unless_the_part_is_flexible():
    limits = {"outer_diameter_px": {"nominal": 120, "tolerance": 1}}
    (rigid,), (soft,) = (
        lastream.Pipeline({"part": limits | {"flexible": flexible}}).inspect(ring(63, 57)).parts
        for flexible in (False, True)
    )
    sizes = [rigid.values[f"outer_diameter_{end}_px"] for end in ("least", "greatest")]
    assert (rigid.reasons, sizes) == (("outer_diameter",), pytest.approx([114, 126], abs=0.15))
    assert (soft.verdict, soft.outer_diameter_px) == ("PASS", pytest.approx(120 * (1 + 0.05**2 / 4), abs=0.04))


@pytest.mark.parametrize("scale", [1, 2.5])
def test_the_o_ring_recipe_passes_an_oval_ring_of_any_size(scale):
    (part,) = lastream.Pipeline(ROOT / "config/oring.yaml").inspect(ring(66, 56, scale)).parts
    assert part.verdict == "PASS", part.detail


@pytest.mark.parametrize("seed", range(5))
def test_roundness_is_the_width_of_the_least_zone(seed):
    rng = np.random.default_rng(seed)
    angles = np.arange(240) * np.pi / 120
    radii = 40 + sum(rng.normal(0, 0.3) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 6))
    radii[:9] += 2
    fit = fit_rim(radii * np.exp(1j * angles), np.ones(240, bool), 0j)

    def width(centre):
        return np.ptp(np.abs(fit.points - complex(*centre)))

    least = minimize(width, (0.1, 0.1), method="Nelder-Mead", options={"xatol": 1e-5, "fatol": 1e-6}).fun
    assert fit.roundness == pytest.approx(least, abs=0.01)
    assert least < width((fit.centre.real, fit.centre.imag)) - 0.02
