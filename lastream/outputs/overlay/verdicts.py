"""How a verdict is drawn. Each has its word, colour and shape: FAIL is boxed, and UNKNOWN is in a diamond."""

import math

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.inspection.verdict import JudgedPart, Reason, Verdict
from lastream.outputs.overlay import marks, style
from lastream.outputs.overlay.marks import View
from lastream.tracking import PartInView

GAP = 5  # on the screen, between a part and its frame
DEFECT_RING = 12
LOCAL = {Reason.BURR, Reason.CHIP, Reason.GAP}
SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
DIAMOND = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]) * math.sqrt(2)


def draw_verdict(view: View, part: PartInView, judged: JudgedPart) -> None:
    """A reject's label stands clear of the part, so that it hides no defect."""
    assert judged.verdict
    colour, title = style.VERDICTS[judged.verdict], f"{part.id} {judged.verdict}"
    if judged.verdict is Verdict.PASS:
        marks.draw_label(view, Circle(part.x, part.y, part.radius), title, colour, solid=True)
        return
    (x, y), reach = view.place(part.x, part.y), part.radius * view.scale_x + GAP
    corners = (x, y) + reach * (SQUARE if judged.verdict is Verdict.FAIL else DIAMOND)
    cv2.polylines(view.pixels, [np.rint(corners).astype(np.int32)], True, colour, 2)
    if judged.measurement and (defect := judged.measurement.defect) and LOCAL.intersection(judged.reasons):
        _draw_defect(view, part.x + defect.dx_px, part.y + defect.dy_px)
    step = marks.TAG_HEIGHT
    captions = sum(bool(observation.caption) for observation in judged.observations)  # which stand below it
    top = y - reach - 1.5 * step if y - reach >= 2 * step else y + reach + (captions + 0.5) * step
    marks.draw_tag(view, title, x, top, colour, solid=True)
    marks.draw_tag(view, _reasons(judged), x, top + step, colour, solid=False)


def _reasons(judged: JudgedPart) -> str:
    """The defect that is marked, or else the gravest, and how many more there are."""
    reasons = sorted(judged.reasons, key=lambda reason: reason not in LOCAL)
    first, more = "".join(reasons[:1]).replace("_", " "), len(reasons) - 1
    return f"{first} +{more}" if more > 0 else first


def _draw_defect(view: View, x: float, y: float) -> None:
    for colour, thickness in ((style.PANEL, 3), (style.INK, 2)):
        cv2.circle(
            view.pixels, view.fixed(x, y), DEFECT_RING << marks.SHIFT, colour, thickness, cv2.LINE_AA, marks.SHIFT
        )
