"""Draws the parts, their verdicts and what the checks found, and the belt's edges, the fiducial and the lighting."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from lastream.inspection.judge import DEFECTS
from lastream.pipeline.overlay import style
from lastream.pipeline.overlay.canvas import (
    LABEL_HEIGHT,
    SHIFT,
    Canvas,
    draw_circles,
    draw_label,
    draw_outline,
    draw_tag,
)
from lastream.scene.monitoring.fiducial import FiducialMark
from lastream.scene.monitoring.monitor import SceneState
from lastream.tracking.zone import BeltEdges
from lastream.values.geometry import Circle
from lastream.values.part import Contour, Part, PartInView
from lastream.values.trigger import Trigger
from lastream.values.verdict import Verdict

VERDICT_GAP_PX = 5  # on the screen, between a part and the box or diamond round it
DEFECT_RING = 12
TRIGGER_FRAME = 8
SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
DIAMOND = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]) * math.sqrt(2)

CAPTION_GAP = 7  # on the screen, between a part and the first caption below it
CAPTION_WIDTH = 220

MAX_LABELS = 300
MOST_LABELS_BESIDE = 8  # among more parts, a label that does not fit within its part would cover another

SCENE = (255, 200, 80)
ALARM = (60, 60, 255)


def part_colours(in_view: Sequence[PartInView], judged: Mapping[int, Part], judging: bool) -> dict[int, style.Colour]:
    """Each part's colour, by id. Where parts are judged, only a PASS is green."""
    colours = {part.id: style.COUNTED if part.counted and not judging else style.WAITING for part in in_view}
    return colours | {part.id: style.VERDICTS[part.verdict] for part in judged.values() if part.verdict}


def draw_outlines(
    canvas: Canvas,
    circles: Sequence[Circle],
    track_ids: Sequence[int | None],
    outlines: Sequence[Contour],
    colours: Mapping[int, style.Colour],
) -> None:
    """A part that has an outline is drawn by that, and not by its circles."""

    def colour_of(part_id: int | None) -> style.Colour:
        return style.UNCONFIRMED if part_id is None else colours.get(part_id, style.WAITING)

    outlined = {outline.part_id for outline in outlines} - {None}
    pairs = zip(circles, track_ids, strict=True)
    rims = [(circle, colour_of(part_id)) for circle, part_id in pairs if part_id not in outlined]
    draw_circles(canvas, (rim for rim in rims if not rim[0].oval))
    for circle, colour in rims:
        if circle.oval:
            draw_outline(canvas, circle.outline(), colour)
    for outline in outlines:
        draw_outline(canvas, outline.points, colour_of(outline.part_id))


def draw_parts(
    canvas: Canvas,
    in_view: Sequence[PartInView],
    judged: Mapping[int, Part],
    colours: Mapping[int, style.Colour],
    grades: Mapping[int, str],
) -> None:
    """Each part's label or verdict, its grade, and what the checks found in it."""
    for part in in_view[-MAX_LABELS:]:
        if part.id in judged:
            _draw_observations(canvas, part, judged[part.id])
    verdicts = {part.id: part.verdict for part in judged.values() if part.verdict}
    # Rejects come last, so that they are on top and are labelled however many parts there are.
    by_urgency = sorted(in_view, key=lambda part: verdicts.get(part.id) in (Verdict.FAIL, Verdict.UNKNOWN))
    is_crowded = len(in_view) > MOST_LABELS_BESIDE
    for part in by_urgency[-MAX_LABELS:]:
        grade = grades.get(part.id, "")
        if verdicts.get(part.id, Verdict.PASS) is not Verdict.PASS:
            _draw_reject(canvas, part, judged[part.id], grade)
            continue
        colour, size = colours[part.id], _size_text(part, judged.get(part.id), bool(grade))
        title = f"{part.id} {verdicts[part.id]}" if part.id in verdicts else str(part.id)
        texts = _label_texts(title, size, grade)
        draw_label(canvas, Circle(part.x, part.y, part.radius), texts, colour, colour == style.COUNTED, is_crowded)


def draw_scene(canvas: Canvas, scene: SceneState) -> None:
    """The belt's edges, the fiducial and the lighting."""
    tags = [("no belt edges found", ALARM)] if scene.belt_missing else []
    if scene.belt:
        _draw_belt(canvas, scene.belt)
        tags.append((f"belt {scene.belt.direction_deg:+.1f} deg", SCENE))
    if scene.fiducial:
        _draw_fiducial(canvas, scene.fiducial)
    if "fiducial" in scene.alarms:
        tags.append(("fiducial lost", ALARM))
    if scene.drift_percent is not None:
        tags.append((f"lighting {round(scene.drift_percent):+d} %", ALARM if "lighting" in scene.alarms else SCENE))
    rows, columns = canvas.pixels.shape[:2]
    for row, (text, colour) in enumerate(tags):
        draw_tag(canvas, text, columns, rows - (row + 0.5) * (canvas.tag_height + 2), colour, colour == ALARM)


def draw_trigger(canvas: Canvas, trigger: Trigger) -> None:
    """The picture is framed in its verdict's colour."""
    (rows, columns), colour = canvas.pixels.shape[:2], style.VERDICTS[trigger.verdict]
    cv2.rectangle(canvas.pixels, (0, 0), (columns - 1, rows - 1), colour, TRIGGER_FRAME)
    reasons = ", ".join(trigger.reasons).replace("_", " ")
    text = f"trigger {trigger.frame}: {trigger.verdict}  {reasons}".rstrip()
    draw_tag(canvas, text, columns / 2, TRIGGER_FRAME + canvas.tag_height / 2, colour, solid=True)


def _label_texts(title: str, size: str, grade: str) -> tuple[str, ...]:
    """The fullest first. On a small part the grade is the last to go."""
    if grade:
        return (f"{title}: {size}, {grade}", f"{size}, {grade}", grade) if size else (f"{title}: {grade}", grade)
    return (f"{title}: {size}", size, size.partition(" ")[0]) if size else (title,)


def _size_text(part: PartInView, judged: Part | None, is_graded: bool = False) -> str:
    """Its outer diameter: as it was gauged or, once it is counted, as it is seen, which might contradict a grade."""
    if judged and judged.measurement and (in_mm := judged.measurement.mm.get("outer_diameter")):
        return f"{in_mm.value:.2f} mm"
    if judged and judged.measurement:
        return f"{judged.outer_diameter_px:.1f} px"
    return f"{2 * part.rims[0].radius:.0f} px" if part.counted and part.is_round and not is_graded else ""


def _draw_reject(canvas: Canvas, part: PartInView, judged: Part, grade: str) -> None:
    """Each verdict has its word, colour and shape: FAIL is boxed, and UNKNOWN is in a diamond.

    A reject's label stands clear of the part, so that it hides no defect.
    """
    assert judged.verdict
    colour, title = style.VERDICTS[judged.verdict], f"{part.id} {judged.verdict} {_size_text(part, judged)}".rstrip()
    title += f", {grade}" if grade else ""
    (x, y), reach = canvas.to_screen(part.x, part.y), part.radius * canvas.scale_x + VERDICT_GAP_PX
    corners = (x, y) + reach * (SQUARE if judged.verdict is Verdict.FAIL else DIAMOND)
    cv2.polylines(canvas.pixels, [np.rint(corners).astype(np.int32)], True, colour, 2 * canvas.zoom)
    if judged.measurement and DEFECTS.keys() & judged.reasons:
        defect = judged.measurement.defect
        _draw_defect(canvas, part.x + defect.dx_px, part.y + defect.dy_px)
    step = canvas.tag_height
    captions = sum(bool(observation.caption) for observation in judged.observations)  # which stand below it
    top = y - reach - 1.5 * step if y - reach >= 2 * step else y + reach + (captions + 0.5) * step
    draw_tag(canvas, title, x, top, colour, solid=True)
    draw_tag(canvas, _reasons(judged), x, top + step, colour, solid=False)


def _reasons(judged: Part) -> str:
    """The defect that is marked, or else the most serious reason, and how many more there are."""
    reasons = sorted(judged.reasons, key=lambda reason: reason not in DEFECTS)
    first, more = "".join(reasons[:1]).replace("_", " "), len(reasons) - 1
    return f"{first} +{more}" if more > 0 else first


def _draw_defect(canvas: Canvas, x: float, y: float) -> None:
    for colour, thickness in ((style.PANEL, 3), (style.INK, 2)):
        cv2.circle(
            canvas.pixels,
            canvas.to_fixed_point(x, y),
            canvas.zoom * DEFECT_RING << SHIFT,
            colour,
            canvas.zoom * thickness,
            cv2.LINE_AA,
            SHIFT,
        )


def _draw_observations(canvas: Canvas, part: PartInView, judged: Part) -> None:
    """The checks' marks and captions. They move with the part once it has been judged."""
    x, y = canvas.to_screen(part.x, part.y + part.radius)
    y += CAPTION_GAP + canvas.tag_height / 2
    for observation in judged.observations:
        colour = style.FAULT if observation.findings else style.INK
        for points in observation.marks:
            outline = np.add(points, (part.x, part.y))
            draw_outline(canvas, outline, style.PANEL, thickness=4)  # for a white belt
            draw_outline(canvas, outline, colour)
        if observation.caption:
            caption = style.shortened(observation.caption, LABEL_HEIGHT, CAPTION_WIDTH)
            draw_tag(canvas, caption, x, y, style.INK, solid=False)
            y += canvas.tag_height


def _draw_belt(canvas: Canvas, belt: BeltEdges) -> None:
    """Dim what lies beyond each edge."""
    rows, columns = canvas.pixels.shape[:2]
    outside, far, edges = (
        np.zeros((rows, columns), np.uint8),
        2 * (rows / canvas.scale_y + columns / canvas.scale_x),
        [],
    )
    for edge in belt:
        corners = (edge.point + far * edge.normal * step for step in (1j, -1j, -1 - 1j, -1 + 1j))
        points = [canvas.to_fixed_point(corner.real, corner.imag) for corner in corners]
        cv2.fillPoly(outside, [np.array(points, np.int32)], 1, cv2.LINE_8, SHIFT)
        edges.append(points[:2])
    cv2.copyTo(canvas.pixels >> 1, outside, canvas.pixels)
    for start, end in edges:
        cv2.line(canvas.pixels, start, end, SCENE, 2, cv2.LINE_AA, SHIFT)


def _draw_fiducial(canvas: Canvas, mark: FiducialMark) -> None:
    first, last = mark.position - mark.size / 2, mark.position + mark.size / 2
    colour = SCENE if mark.seen else style.MUTED
    corners = canvas.to_fixed_point(first.real, first.imag), canvas.to_fixed_point(last.real, last.imag)
    cv2.rectangle(canvas.pixels, *corners, colour, 2, cv2.LINE_8, SHIFT)
    x, y = canvas.to_screen(mark.position.real, last.imag)
    text = f"{round(mark.shift.real):+d}, {round(mark.shift.imag):+d} px" if mark.seen else "not seen"
    draw_tag(canvas, text, x, y + canvas.tag_height, colour, False)
