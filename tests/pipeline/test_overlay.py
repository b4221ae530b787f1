import numpy as np
import pytest

from lastream.outputs.display import FOOTER_HEIGHT, HEADER_HEIGHT, Display
from lastream.pipeline.overlay import style
from lastream.tracking.zone import Region
from lastream.values.measurement import Defect, Measurement, Optics
from lastream.values.part import Part, PartInView, Tally
from lastream.values.verdict import Reason, Verdict
from tests.runs import report


def body(canvas):
    return canvas[HEADER_HEIGHT:-FOOTER_HEIGHT]


def share_of(canvas, colour):
    return (np.abs(canvas.astype(int) - colour).max(axis=2) < 20).mean()


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 5000), (5000, 1), (121, 161), (1281, 721, 3), (3000, 4096), (720, 1280, 4)]
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_any_frame_gives_an_even_canvas_that_fits_a_screen(shape, dtype):
    image = np.full(shape, 200, dtype)
    image.flags.writeable = False
    canvas = Display("a\udcff\n" * 200).draw(report(image, circles=[(-5, 3, 40)]), fault="lost", notice="note")
    rows, columns, channels = canvas.shape
    assert (rows % 2, columns % 2, channels, canvas.dtype) == (0, 0, 3, np.uint8)
    assert rows <= 900
    assert 800 <= columns <= 1280


@pytest.mark.parametrize(("scale", "x"), [(1, 300.0), (1, 300.3), (1, 300.7), (0.5, 601.0), (4, 75.25)])
def test_circles_are_drawn_to_a_fraction_of_a_pixel(scale, x):
    size = (round(600 / scale), round(800 / scale)) if scale >= 1 else (1440, 2560)
    canvas = Display("").draw(report(np.zeros(size, np.uint8), circles=[(x, 200 / scale, 50 / scale)]))
    ink = body(canvas)[..., 2].astype(float)
    drawn_x = (ink * np.arange(ink.shape[1])).sum() / ink.sum()
    assert drawn_x == pytest.approx((x + 0.5) * scale - 0.5, abs=0.15)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_frame_of_over_8_bits_is_scaled_by_its_own_range(bits):
    image = np.full((600, 800), 2 ** (bits - 1), np.uint16)
    image[0, 0] = 2**bits - 1
    assert body(Display("").draw(report(image)))[300, 400].tolist() == [128] * 3


def test_a_counted_part_looks_different():
    def picture(counted):
        part = {"track_ids": [7], "in_view": [PartInView(7, 300, 300, 50, counted)]}
        return body(Display("").draw(report(np.zeros((600, 800), np.uint8), circles=[(300, 300, 50)], **part)))

    assert share_of(picture(True), style.COUNTED) > share_of(picture(False), style.COUNTED) == 0
    assert share_of(picture(False), style.WAITING) > share_of(picture(True), style.WAITING) == 0


def test_the_line_is_drawn_and_what_is_outside_the_region_is_dimmed():
    marks = {"region": Region(x_px=100, y_px=100, width_px=400, height_px=300), "line": ((300, 100), (300, 400))}
    picture = body(Display("").draw(report(np.full((600, 800), 200, np.uint8), **marks)))
    assert (picture[200, 200, 0], picture[50, 50, 0], tuple(picture[200, 300])) == (200, 100, style.LINE)


def test_a_fault_shows_a_banner_even_before_the_first_frame():
    overlay = Display("")
    seen = report(np.zeros((600, 800), np.uint8))
    assert share_of(overlay.draw(None, fault="lost"), style.FAULT) > 0.1
    assert share_of(overlay.draw(seen, fault="lost"), style.FAULT) > 0.1
    assert share_of(overlay.draw(seen), style.FAULT) == 0


def judged_picture(verdict, *reasons):
    """The overlay of a judged part at (300, 300), with a burr on its right."""
    measurement = Measurement({}, None, Optics(1, 0, 100, 0), Defect("burr", "outer", 50, 0, 2))
    place = (7, 0, 0.0, 300, 300, 100, None, True)
    judged = Part(*place, verdict=verdict, reasons=reasons, measurement=measurement)
    part = {"track_ids": [7], "in_view": [PartInView(7, 300, 300, 50, True)], "judged": {7: judged}}
    seen = report(np.zeros((600, 800), np.uint8), circles=[(300, 300, 50)], totals=Tally.empty(True), **part)
    return Display("").draw(seen)[-FOOTER_HEIGHT - 600 : -FOOTER_HEIGHT]


@pytest.mark.parametrize("verdict", Verdict)
def test_a_part_has_the_colour_of_its_verdict_alone(verdict):
    picture = judged_picture(verdict)
    assert [other for other, colour in style.VERDICTS.items() if share_of(picture, colour)] == [verdict]


def test_a_defect_is_ringed_only_if_the_part_failed_for_it():
    rows, columns = np.nonzero(
        (judged_picture(Verdict.FAIL, Reason.declared["roundness"], Reason.declared["burr"]) == style.INK).all(axis=2)
    )
    assert (columns.mean(), rows.mean()) == pytest.approx((350, 300), abs=1)
    assert share_of(judged_picture(Verdict.FAIL, Reason.declared["roundness"]), style.INK) == 0
