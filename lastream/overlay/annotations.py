"""Draws the parts, their verdicts and what the checks found, and the belt's edges, the fiducial and the lighting."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.inspection.judge import DEFECTS
from lastream.monitoring.fiducial import FiducialMark
from lastream.monitoring.monitor import SceneState
from lastream.overlay import style
from lastream.overlay.canvas import (
    LABEL_HEIGHT,
    SHIFT,
    TAG_HEIGHT,
    Canvas,
    draw_circles,
    draw_label,
    draw_outline,
    draw_tag,
)
from lastream.part import Contour, Part, PartInView
from lastream.tracking.zone import BeltEdges
from lastream.verdict import Verdict

GAP = 5  # on the screen, between a part and its frame
DEFECT_RING = 12
SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
DIAMOND = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)]) * math.sqrt(2)


CAPTION_GAP = 7  # on the screen, between a part and the first caption below it
CAPTION_WIDTH = 220


MAX_LABELS = 300


SCENE = (255, 200, 80)
ALARM = (60, 60, 255)


# MERGED How a verdict is drawn. Each has its word, colour and shape: FAIL is boxed, and UNKNOWN is in a diamond.
def draw_verdict(view: Canvas, part: PartInView, judged: Part) -> None:
    """A reject's label stands clear of the part, so that it hides no defect."""
    assert judged.verdict
    colour, title = style.VERDICTS[judged.verdict], f"{part.id} {judged.verdict}"
    if judged.verdict is Verdict.PASS:
        draw_label(view, Circle(part.x, part.y, part.radius), title, colour, solid=True)
        return
    (x, y), reach = view.to_screen(part.x, part.y), part.radius * view.scale_x + GAP
    corners = (x, y) + reach * (SQUARE if judged.verdict is Verdict.FAIL else DIAMOND)
    cv2.polylines(view.pixels, [np.rint(corners).astype(np.int32)], True, colour, 2)
    if judged.measurement and DEFECTS.keys() & judged.reasons:
        defect = judged.measurement.defect
        _draw_defect(view, part.x + defect.dx_px, part.y + defect.dy_px)
    step = TAG_HEIGHT
    captions = sum(bool(observation.caption) for observation in judged.observations)  # which stand below it
    top = y - reach - 1.5 * step if y - reach >= 2 * step else y + reach + (captions + 0.5) * step
    draw_tag(view, title, x, top, colour, solid=True)
    draw_tag(view, _reasons(judged), x, top + step, colour, solid=False)


def _reasons(judged: Part) -> str:
    """The defect that is marked, or else the gravest, and how many more there are."""
    reasons = sorted(judged.reasons, key=lambda reason: reason not in DEFECTS)
    first, more = "".join(reasons[:1]).replace("_", " "), len(reasons) - 1
    return f"{first} +{more}" if more > 0 else first


def _draw_defect(view: Canvas, x: float, y: float) -> None:
    for colour, thickness in ((style.PANEL, 3), (style.INK, 2)):
        cv2.circle(view.pixels, view.fixed(x, y), DEFECT_RING << SHIFT, colour, thickness, cv2.LINE_AA, SHIFT)


# MERGED What the examiners found in a part. It is drawn from the line on, and travels with the part.
def draw_observations(view: Canvas, part: PartInView, judged: Part) -> None:
    x, y = view.to_screen(part.x, part.y + part.radius)
    y += CAPTION_GAP + TAG_HEIGHT / 2
    for observation in judged.observations:
        colour = style.FAULT if observation.findings else style.INK
        for points in observation.marks:
            placed = np.add(points, (part.x, part.y))
            draw_outline(view, placed, style.PANEL, thickness=4)  # for a white belt
            draw_outline(view, placed, colour)
        if observation.caption:
            caption = style.shortened(observation.caption, LABEL_HEIGHT, CAPTION_WIDTH)
            draw_tag(view, caption, x, y, style.INK, solid=False)
            y += TAG_HEIGHT


# MERGED Draws the parts of a frame or a still, each as its state demands.
def part_colours(in_view: Sequence[PartInView], judged: Mapping[int, Part], judging: bool) -> dict[int, style.Colour]:
    """By id. Where parts are judged, green is for PASS alone."""
    colours = {part.id: style.COUNTED if part.counted and not judging else style.WAITING for part in in_view}
    return colours | {part.id: style.VERDICTS[part.verdict] for part in judged.values() if part.verdict}


def draw_outlines(
    view: Canvas,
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
    draw_circles(view, ((circle, colour_of(part_id)) for circle, part_id in pairs if part_id not in outlined))
    for outline in outlines:
        draw_outline(view, outline.points, colour_of(outline.part_id))


def draw_parts(
    view: Canvas, in_view: Sequence[PartInView], judged: Mapping[int, Part], colours: Mapping[int, style.Colour]
) -> None:
    """Each part's label or verdict, and what the checks found in it."""
    for part in in_view[-MAX_LABELS:]:
        if part.id in judged:
            draw_observations(view, part, judged[part.id])
    verdicts = {part.id: part.verdict for part in judged.values() if part.verdict}
    # Rejects come last, so that they are on top and are labelled however many parts there are.
    by_urgency = sorted(in_view, key=lambda part: verdicts.get(part.id) in (Verdict.FAIL, Verdict.UNKNOWN))
    for part in by_urgency[-MAX_LABELS:]:
        if part.id in verdicts:
            draw_verdict(view, part, judged[part.id])
        else:
            colour = colours[part.id]
            draw_label(view, Circle(part.x, part.y, part.radius), str(part.id), colour, colour == style.COUNTED)


# MERGED The belt's edges, the fiducial and the lighting.
def draw_scene(view: Canvas, scene: SceneState) -> None:
    tags = [("no belt edges found", ALARM)] if scene.belt_missing else []
    if scene.belt:
        _draw_belt(view, scene.belt)
        tags.append((f"belt {scene.belt.direction_deg:+.1f} deg", SCENE))
    if scene.fiducial:
        _draw_fiducial(view, scene.fiducial)
    if "fiducial" in scene.alarms:
        tags.append(("fiducial lost", ALARM))
    if scene.drift_percent is not None:
        tags.append((f"lighting {round(scene.drift_percent):+d} %", ALARM if "lighting" in scene.alarms else SCENE))
    rows, columns = view.pixels.shape[:2]
    for row, (text, colour) in enumerate(tags):
        draw_tag(view, text, columns, rows - (row + 0.5) * (TAG_HEIGHT + 2), colour, colour == ALARM)


def _draw_belt(view: Canvas, belt: BeltEdges) -> None:
    """Dim what lies beyond each edge."""
    rows, columns = view.pixels.shape[:2]
    outside, far, edges = np.zeros((rows, columns), np.uint8), 2 * (rows / view.scale_y + columns / view.scale_x), []
    for edge in belt:
        corners = (edge.point + far * edge.normal * step for step in (1j, -1j, -1 - 1j, -1 + 1j))
        points = [view.fixed(corner.real, corner.imag) for corner in corners]
        cv2.fillPoly(outside, [np.array(points, np.int32)], 1, cv2.LINE_8, SHIFT)
        edges.append(points[:2])
    cv2.copyTo(view.pixels >> 1, outside, view.pixels)
    for start, end in edges:
        cv2.line(view.pixels, start, end, SCENE, 2, cv2.LINE_AA, SHIFT)


def _draw_fiducial(view: Canvas, mark: FiducialMark) -> None:
    first, last = mark.position - mark.size / 2, mark.position + mark.size / 2
    colour = SCENE if mark.seen else style.MUTED
    corners = view.fixed(first.real, first.imag), view.fixed(last.real, last.imag)
    cv2.rectangle(view.pixels, *corners, colour, 2, cv2.LINE_8, SHIFT)
    x, y = view.to_screen(mark.position.real, last.imag)
    text = f"{round(mark.shift.real):+d}, {round(mark.shift.imag):+d} px" if mark.seen else "not seen"
    draw_tag(view, text, x, y + TAG_HEIGHT, colour, False)
