"""Each quantity against a painted part whose truth is known."""

import cv2
import numpy as np
import pytest

from lastream import detect
from lastream.measurement.gauge import Gauge, combine_views
from lastream.measurement.tracing import Neighbour
from lastream.values.geometry import Circle
from tests.parts import OVAL_RING, WASHER, flawed, minus, slit
from tests.scenes import canvas, disc, expose, paint, ring

X, Y = 80.3, 79.6


def scene(shape, background=70, level=190):
    return paint(canvas(background, (160, 260)), X, Y, shape, level)


def measure(image, neighbours=()):
    rims = [circle for circle in detect(image) if abs(circle.x - X) < 15]
    return Gauge().measure(image, sorted(rims, key=lambda circle: -circle.radius), neighbours)


def values(measurement):
    return {name: size.value for name, size in measurement.px.items()}


FORMS = {
    "light on dark": lambda shape: expose(scene(shape)),
    "dark on light": lambda shape: expose(scene(shape, 220, 40)),
    "12 bit": lambda shape: expose(scene(shape)).astype(np.uint16) * 16,
    "colour alone": lambda shape: np.dstack([expose(scene(shape, a, b)) for a, b in ((99, 99), (140, 79), (60, 180))]),
    "soft": lambda shape: expose(scene(shape), blur=2.5, noise=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_sizes_of_an_eccentric_washer(form):
    part = measure(FORMS[form](ring(40, 20, offset=1.5)))
    sizes = values(part)
    assert [sizes[name] for name in ("outer_diameter", "inner_diameter", "bore_offset")] == pytest.approx(
        [80, 40, 1.5], abs=0.07
    )
    assert sizes["least_wall"] == pytest.approx(18.5, abs=0.25)
    assert sizes["rim_defect"] < 0.25
    assert sizes["roundness"] < 0.4
    assert (part.hidden, part.touched, part.mm) == (0, False, {})


def test_a_thin_wall():
    sizes = values(measure(expose(scene(ring(40, 36)))))
    assert (sizes["outer_diameter"], sizes["inner_diameter"]) == pytest.approx((80, 72), abs=0.1)


def test_a_printed_circle_is_no_bore():
    assert "inner_diameter" not in measure(expose(paint(scene(disc(40)), X, Y, disc(20), 160))).px


@pytest.mark.parametrize("kind", ["burr", "chip"])
@pytest.mark.parametrize("rim", ["outer", "inner"])
@pytest.mark.parametrize(("height", "turn"), [(1.0, 0.0), (2.0, 2.2), (3.5, 4.0)])
def test_a_flaw_is_named_placed_and_sized_and_leaves_the_diameters(kind, rim, height, turn):
    part = measure(expose(scene(flawed(kind, rim, height, turn))))
    defect, sizes = part.defect, values(part)
    assert (defect.kind, defect.rim) == (kind, rim)
    assert defect.height_px == pytest.approx(height, abs=0.35)
    assert abs(np.angle(complex(defect.dx_px, defect.dy_px) * np.exp(-1j * turn))) < 0.12
    assert (sizes["outer_diameter"], sizes["inner_diameter"]) == pytest.approx((80, 40), abs=0.1)


@pytest.mark.parametrize("width", [1.2, 2, 5, 25])
def test_a_cut_is_a_gap(width):
    assert measure(expose(scene(minus(WASHER, slit(width, 1.0))))).defect.kind == "gap"


def test_a_ring_that_lies_oval_is_out_of_round_but_has_no_defect():
    sizes = values(measure(expose(scene(OVAL_RING))))
    assert sizes["roundness"] == pytest.approx(8, abs=0.3)
    assert sizes["least_wall"] == pytest.approx(8, abs=0.3)
    assert sizes["rim_defect"] < 0.45


@pytest.mark.parametrize(("apart", "touched", "is_hidden"), [(90, False, False), (80, True, False), (70, False, True)])
def test_a_neighbour_is_no_defect(apart, touched, is_hidden):
    part = measure(expose(paint(scene(WASHER), X + apart, Y, WASHER)), [Neighbour(complex(X + apart, Y), 40)])
    assert (part.touched, part.hidden > 0) == (touched, is_hidden)
    assert part.defect.height_px < 0.3
    assert values(part)["outer_diameter"] == pytest.approx(80, abs=0.06)


def test_the_circle_of_a_fragment_beside_it_hides_nothing():
    assert measure(expose(scene(WASHER)), [Neighbour(complex(X + 60, Y), 40)]).hidden == 0


def test_blur_smear_contrast_and_clipping_are_measured():
    sharp = measure(expose(scene(WASHER), blur=1.0)).optics
    smeared = measure(expose(cv2.blur(scene(WASHER), (5, 1)), blur=1.0)).optics
    burnt = measure(expose(scene(WASHER, 70, 300))).optics
    assert (sharp.blur_px, sharp.contrast_levels, sharp.clipped) == (
        pytest.approx(1.1, abs=0.15),
        pytest.approx(120, abs=6),
        0,
    )
    assert sharp.smear_px < 1.5
    assert smeared.smear_px == pytest.approx(5, abs=1.2)
    assert burnt.clipped > 0.9


def test_the_uncertainty_covers_the_scatter_and_views_narrow_it():
    painted = scene(WASHER)
    views = [measure(expose(painted, noise=10, seed=seed)) for seed in range(40)]
    diameters = np.array([view.px["outer_diameter"] for view in views])
    assert 0.8 < diameters[:, 1].mean() / diameters[:, 0].std() < 2
    pooled = combine_views(views[:12]).px["outer_diameter"]
    assert pooled.sigma < 0.7 * diameters[:, 1].mean()
    assert abs(pooled.value - 80) < 3 * pooled.sigma


def test_a_part_cut_by_the_border_is_not_measured():
    image = expose(scene(WASHER))[:110]
    assert measure(image) is None


def test_a_bore_is_round_although_the_detector_took_a_shadow_for_one_side():
    rims = [Circle(X, Y, 40), Circle(X, Y + 3.7, 17.5)]
    image = expose(scene(ring(40, 20)))
    (outer, bore) = Gauge().trace(image, rims).traces
    assert abs(bore.centre - outer.centre) < 0.5
    assert max(Gauge().measure(image, rims).two_point["inner_diameter"]) < 0.05


@pytest.mark.parametrize("has_swarf", [False, True])
def test_brightly_lit_belt_in_a_bore_is_not_taken_for_a_blockage(has_swarf):
    """Under a dome the belt is darkest beside the part, and in the bore it may have nearly the part's tone."""
    image = scene(ring(52, 0), background=140, level=120)
    rows, columns = np.indices(image.shape)
    image += 36 * np.exp(-((rows - Y) ** 2 + (columns - X) ** 2) / 18**2)
    paint(image, X, Y, ring(40, 20), 165)
    if has_swarf:
        paint(image, X + 8, Y, disc(4), 185)
    assert Gauge().measure(expose(image), [Circle(X, Y, 40), Circle(X, Y, 20)]).blocked == has_swarf
