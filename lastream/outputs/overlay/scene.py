"""The belt's edges, the fiducial and the lighting."""

import cv2
import numpy as np

from lastream.outputs.overlay import marks, style
from lastream.outputs.overlay.marks import View
from lastream.scene.state import FiducialMark, SceneState
from lastream.tracking.strip import BeltEdges

SCENE = (255, 200, 80)
ALARM = (60, 60, 255)


def draw_scene(view: View, scene: SceneState) -> None:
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
        marks.draw_tag(view, text, columns, rows - (row + 0.5) * (marks.TAG_HEIGHT + 2), colour, colour == ALARM)


def _draw_belt(view: View, belt: BeltEdges) -> None:
    """Dim what lies beyond each edge."""
    rows, columns = view.pixels.shape[:2]
    outside, far, edges = np.zeros((rows, columns), np.uint8), 2 * (rows / view.scale_y + columns / view.scale_x), []
    for edge in belt:
        corners = (edge.point + far * edge.normal * step for step in (1j, -1j, -1 - 1j, -1 + 1j))
        points = [view.fixed(corner.real, corner.imag) for corner in corners]
        cv2.fillPoly(outside, [np.array(points, np.int32)], 1, cv2.LINE_8, marks.SHIFT)
        edges.append(points[:2])
    cv2.copyTo(view.pixels >> 1, outside, view.pixels)
    for start, end in edges:
        cv2.line(view.pixels, start, end, SCENE, 2, cv2.LINE_AA, marks.SHIFT)


def _draw_fiducial(view: View, mark: FiducialMark) -> None:
    first, last = mark.place - mark.size / 2, mark.place + mark.size / 2
    colour = SCENE if mark.seen else style.MUTED
    corners = view.fixed(first.real, first.imag), view.fixed(last.real, last.imag)
    cv2.rectangle(view.pixels, *corners, colour, 2, cv2.LINE_8, marks.SHIFT)
    x, y = view.place(mark.place.real, last.imag)
    text = f"{round(mark.shift.real):+d}, {round(mark.shift.imag):+d} px" if mark.seen else "not seen"
    marks.draw_tag(view, text, x, y + marks.TAG_HEIGHT, colour, False)
