"""Draws the parts, their verdicts and what the checks found, and the belt's edges, the fiducial and the lighting."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from lastream.inspection.judge import DEFECTS
from lastream.pipeline.overlay import style
from lastream.pipeline.overlay.canvas import (
    LABEL_HEIGHT_PX,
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

# Lengths on the screen.
VERDICT_GAP_PX = 5  # between a part and the box or diamond round it
DEFECT_RING_PX = 12  # the radius of the ring round a defect
TRIGGER_BORDER_PX = 8
CAPTION_GAP_PX = 7  # between a part and the first caption below it
CAPTION_WIDTH_PX = 220

SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
DIAMOND = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]) * math.sqrt(2)

MAX_LABELS = 300
MAX_UNCROWDED_PARTS = 8  # among more parts, a label that does not fit within its part would cover another

SCENE_COLOUR = (255, 200, 80)
ALARM_COLOUR = (60, 60, 255)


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
    """Draw the circles and outlines in their parts' colours. A part that has an outline is drawn by that alone."""

    def colour_of(part_id: int | None) -> style.Colour:
        return style.UNCONFIRMED if part_id is None else colours.get(part_id, style.WAITING)

    outlined = {outline.part_id for outline in outlines} - {None}
    pairs = zip(circles, track_ids, strict=True)
    rims = [(circle, colour_of(part_id)) for circle, part_id in pairs if part_id not in outlined]
    draw_circles(canvas, ((circle, colour) for circle, colour in rims if not circle.oval))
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
    """Draw each part's label or verdict, its grade, and what the checks found in it."""
    for part in in_view[-MAX_LABELS:]:
        if part.id in judged:
            _draw_observations(canvas, part, judged[part.id])
    verdicts = {part.id: part.verdict for part in judged.values() if part.verdict}
    # Rejects come last, so that they are on top and are labelled however many parts there are.
    by_urgency = sorted(in_view, key=lambda part: verdicts.get(part.id) in (Verdict.FAIL, Verdict.UNKNOWN))
    is_crowded = len(in_view) > MAX_UNCROWDED_PARTS
    for part in by_urgency[-MAX_LABELS:]:
        grade = grades.get(part.id, "")
        if verdicts.get(part.id, Verdict.PASS) is not Verdict.PASS:
            _draw_reject(canvas, part, judged[part.id], grade)
            continue
        colour = colours[part.id]
        size = _size_text(part, judged.get(part.id), is_graded=bool(grade))
        title = f"{part.id} {verdicts[part.id]}" if part.id in verdicts else str(part.id)
        texts = _label_texts(title, size, grade)
        draw_label(canvas, Circle(part.x, part.y, part.radius), texts, colour, colour == style.COUNTED, is_crowded)


def draw_scene(canvas: Canvas, scene: SceneState) -> None:
    """Draw the belt's edges and the fiducial, and tags for them and the lighting in the bottom right corner."""
    tags = [("no belt edges found", ALARM_COLOUR)] if scene.belt_missing else []
    if scene.belt:
        _draw_belt(canvas, scene.belt)
        tags.append((f"belt {scene.belt.direction_deg:+.1f} deg", SCENE_COLOUR))
    if scene.fiducial:
        _draw_fiducial(canvas, scene.fiducial)
    if "fiducial" in scene.alarms:
        tags.append(("fiducial lost", ALARM_COLOUR))
    if scene.drift_percent is not None:
        colour = ALARM_COLOUR if "lighting" in scene.alarms else SCENE_COLOUR
        tags.append((f"lighting {round(scene.drift_percent):+d} %", colour))
    rows, columns = canvas.pixels.shape[:2]
    for row, (text, colour) in enumerate(tags):
        y = rows - (row + 0.5) * (canvas.tag_height + 2)
        draw_tag(canvas, text, columns, y, colour, solid=colour == ALARM_COLOUR)


def draw_trigger(canvas: Canvas, trigger: Trigger) -> None:
    """Frame a triggered picture in its verdict's colour, and write the verdict at the top."""
    rows, columns = canvas.pixels.shape[:2]
    colour = style.VERDICTS[trigger.verdict]
    cv2.rectangle(canvas.pixels, (0, 0), (columns - 1, rows - 1), colour, TRIGGER_BORDER_PX)
    reasons = ", ".join(trigger.reasons).replace("_", " ")
    text = f"trigger {trigger.frame}: {trigger.verdict}  {reasons}".rstrip()
    draw_tag(canvas, text, columns / 2, TRIGGER_BORDER_PX + canvas.tag_height / 2, colour, solid=True)


def _label_texts(title: str, size: str, grade: str) -> tuple[str, ...]:
    """The texts that a label may have, the longest first. On a small part the grade is the last to go."""
    if size and grade:
        return f"{title}: {size}, {grade}", f"{size}, {grade}", grade
    if grade:
        return f"{title}: {grade}", grade
    if size:
        without_unit = size.partition(" ")[0]
        return f"{title}: {size}", size, without_unit
    return (title,)


def _size_text(part: PartInView, judged: Part | None, is_graded: bool = False) -> str:
    """A part's outer diameter as it was gauged, or else as it is seen once it is counted, or else nothing.

    A graded part does not show the diameter that is seen, which is rough and might contradict its grade.
    """
    if judged and judged.measurement:
        in_mm = judged.measurement.mm.get("outer_diameter")
        return f"{in_mm.value:.2f} mm" if in_mm else f"{judged.outer_diameter_px:.1f} px"
    if part.counted and part.is_round and not is_graded:
        return f"{2 * part.rims[0].radius:.0f} px"
    return ""


def _draw_reject(canvas: Canvas, part: PartInView, judged: Part, grade: str) -> None:
    """Draw a box round a FAIL or a diamond round an UNKNOWN, with its verdict and reason.

    The label stands clear of the part, so that it hides no defect.
    """
    assert judged.verdict
    colour = style.VERDICTS[judged.verdict]
    title = f"{part.id} {judged.verdict} {_size_text(part, judged)}".rstrip()
    if grade:
        title += f", {grade}"
    x, y = canvas.to_screen(part.x, part.y)
    reach = part.radius * canvas.scale_x + VERDICT_GAP_PX
    corners = (x, y) + reach * (SQUARE if judged.verdict is Verdict.FAIL else DIAMOND)
    cv2.polylines(canvas.pixels, [np.rint(corners).astype(np.int32)], True, colour, 2 * canvas.zoom)
    if judged.measurement and DEFECTS.keys() & judged.reasons:
        defect = judged.measurement.defect
        _draw_defect(canvas, part.x + defect.dx_px, part.y + defect.dy_px)
    line_height = canvas.tag_height
    has_room_above = y - reach >= 2 * line_height
    if has_room_above:
        title_y = y - reach - 1.5 * line_height
    else:  # it goes below the part and its captions
        captions = sum(bool(observation.caption) for observation in judged.observations)
        title_y = y + reach + (captions + 0.5) * line_height
    draw_tag(canvas, title, x, title_y, colour, solid=True)
    draw_tag(canvas, _reasons_text(judged), x, title_y + line_height, colour, solid=False)


def _reasons_text(judged: Part) -> str:
    """The defect that is marked, or else the most serious reason, and how many more there are."""
    if not judged.reasons:
        return ""
    first, *others = sorted(judged.reasons, key=lambda reason: reason not in DEFECTS)
    text = first.replace("_", " ")
    return f"{text} +{len(others)}" if others else text


def _draw_defect(canvas: Canvas, x: float, y: float) -> None:
    """Draw a pale ring with a dark edge round this point of the frame."""
    for colour, thickness in ((style.PANEL, 3), (style.INK, 2)):
        cv2.circle(
            canvas.pixels,
            canvas.to_fixed_point(x, y),
            canvas.zoom * DEFECT_RING_PX << SHIFT,
            colour,
            canvas.zoom * thickness,
            cv2.LINE_AA,
            SHIFT,
        )


def _draw_observations(canvas: Canvas, part: PartInView, judged: Part) -> None:
    """Draw the checks' marks and captions. They move with the part once it has been judged."""
    x, y = canvas.to_screen(part.x, part.y + part.radius)
    y += CAPTION_GAP_PX + canvas.tag_height / 2
    for observation in judged.observations:
        colour = style.FAULT if observation.findings else style.INK
        for points in observation.marks:
            outline = np.add(points, (part.x, part.y))
            draw_outline(canvas, outline, style.PANEL, thickness=4)  # a dark edge, which shows on a white belt
            draw_outline(canvas, outline, colour)
        if observation.caption:
            caption = style.shortened(observation.caption, LABEL_HEIGHT_PX, CAPTION_WIDTH_PX)
            draw_tag(canvas, caption, x, y, style.INK, solid=False)
            y += canvas.tag_height


def _draw_belt(canvas: Canvas, belt: BeltEdges) -> None:
    """Draw the belt's edges, and dim what lies beyond them."""
    rows, columns = canvas.pixels.shape[:2]
    outside = np.zeros((rows, columns), np.uint8)
    far = 2 * (rows / canvas.scale_y + columns / canvas.scale_x)  # well beyond the frame
    edges = []
    for edge in belt:
        corners = (edge.point + far * edge.normal * step for step in (1j, -1j, -1 - 1j, -1 + 1j))
        points = [canvas.to_fixed_point(corner.real, corner.imag) for corner in corners]
        cv2.fillPoly(outside, [np.array(points, np.int32)], 1, cv2.LINE_8, SHIFT)
        edges.append(points[:2])
    cv2.copyTo(canvas.pixels >> 1, outside, canvas.pixels)
    for start, end in edges:
        cv2.line(canvas.pixels, start, end, SCENE_COLOUR, 2, cv2.LINE_AA, SHIFT)


def _draw_fiducial(canvas: Canvas, mark: FiducialMark) -> None:
    first, last = mark.position - mark.size / 2, mark.position + mark.size / 2
    colour = SCENE_COLOUR if mark.seen else style.MUTED
    corners = canvas.to_fixed_point(first.real, first.imag), canvas.to_fixed_point(last.real, last.imag)
    cv2.rectangle(canvas.pixels, *corners, colour, 2, cv2.LINE_8, SHIFT)
    x, y = canvas.to_screen(mark.position.real, last.imag)
    text = f"{round(mark.shift.real):+d}, {round(mark.shift.imag):+d} px" if mark.seen else "not seen"
    draw_tag(canvas, text, x, y + canvas.tag_height, colour, solid=False)
