"""Lays out the overlay. The picture is scaled to suit a screen, so lettering has one size whatever the frame's."""

import cv2
import numpy as np

from lastream import jit
from lastream.inspection.verdict import JudgedPart
from lastream.outputs.overlay import marks, panels, rings, style
from lastream.outputs.overlay.marks import View
from lastream.outputs.overlay.parts import draw_parts
from lastream.outputs.overlay.scene import draw_scene
from lastream.pipeline import StillResult
from lastream.runtime.messages import FrameReport
from lastream.runtime.tally import Tally
from lastream.tracking import Region

LARGEST = (1280, 800)  # with its panels, this fits a 1080p screen
SMALLEST = (800, 600)  # smaller frames are enlarged to fit this
LARGEST_STILL = (4096, 4096)
MIN_BODY_HEIGHT = 120  # room for the banner


class Overlay:
    """For one thread. The canvas that `draw` returns is reused by the next call."""

    def __init__(self, title: str, hint: str = "") -> None:
        self._title, self._hint = title, hint
        self._sheet = _Sheet(LARGEST)
        jit.load(rings.exercise_kernels)
        self.draw(None)  # the font is slow to load, so not in mid-stream

    def draw(
        self, report: FrameReport | None, picture: np.ndarray | None = None, fault: str | None = None, notice: str = ""
    ) -> np.ndarray:
        """`picture` takes the place of the frame's image. There is no report before the first frame."""
        sheet = self._sheet
        if report is None:
            sheet.show(np.zeros((450, 800), np.uint8), panels.HEADER_HEIGHT)
            about = self._title
        else:
            result, frame = report.result, report.result.frame
            header_height = panels.HEADER_HEIGHT + panels.tally_height(report.tally)
            _draw_result(sheet.show(frame.image if picture is None else picture, header_height), report)
            about = f"frame {frame.index}  |  {frame.time_s:.2f} s  |  {self._title}"
            if result.uncrossed:
                about = f"{result.uncrossed:,} never crossed  |  {about}"
        if fault:
            panels.draw_fault(sheet.body, fault)
        if notice:
            panels.draw_notice(sheet.body, notice)
        panels.draw_header(sheet.header, report, blind=bool(fault))
        panels.draw_footer(sheet.footer, about, self._hint)
        return sheet.canvas


def draw_still(image: np.ndarray, result: StillResult, region: Region | None, title: str) -> np.ndarray:
    judged = {part.part_id: part for part in result.records if isinstance(part, JudgedPart) and part.verdict}
    sheet = _Sheet(LARGEST_STILL)
    tally = (Tally() if judged else Tally({})).plus(result.records)
    view = sheet.show(image, panels.tally_height(tally))
    if region:
        marks.draw_region(view, region)
    if result.scene:
        draw_scene(view, result.scene)
    draw_parts(view, result, judged or None)
    panels.draw_tally(sheet.header, tally)
    panels.draw_footer(sheet.footer, title, f"parts: {len(result.records):,}   circles: {len(result.circles):,}")
    return sheet.canvas


def _draw_result(view: View, report: FrameReport) -> None:
    result = report.result
    if result.region:
        marks.draw_region(view, result.region)
    if result.scene:
        draw_scene(view, result.scene)
    if result.line:
        marks.draw_line(view, result.line)
    draw_parts(view, result, result.verdicts if report.tally and report.tally.verdicts else None)


class _Sheet:
    """A canvas of even size: header, body and footer, with the picture in the middle of the body."""

    def __init__(self, largest: tuple[int, int]) -> None:
        self._largest = largest
        self._bits = 8
        self.canvas = self.header = self.body = self.footer = np.empty((0, 0, 3), np.uint8)

    def show(self, image: np.ndarray, header_height: int) -> View:
        """Clear the sheet and put the image on it."""
        rows, columns = image.shape[:2]
        fitting = [min(box[0] / columns, box[1] / rows) for box in (SMALLEST, self._largest)]
        scale = min(max(1.0, fitting[0]), fitting[1])
        width, height = max(round(columns * scale), 1), max(round(rows * scale), 1)
        self._clear(width, height, header_height)
        left, top = (self.body.shape[1] - width) // 2, (self.body.shape[0] - height) // 2
        view = View(self.body, (left, top, width, height), width / columns, height / rows)
        if (width, height) != (columns, rows):
            image = _resized(image, width, height)
        if image.dtype != np.uint8:
            # Cameras fill 10, 12 or 16 bits. The depth only grows, so the brightness does not flicker.
            self._bits = max(self._bits, int(image.max()).bit_length())
            image = cv2.convertScaleAbs(image, alpha=255 / (2**self._bits - 1))
        if image.ndim == 2 or image.shape[2] == 1:
            cv2.cvtColor(image, cv2.COLOR_GRAY2BGR, dst=view.pixels)
        else:
            view.pixels[:] = image[..., :3]
        return view

    def _clear(self, picture_width: int, picture_height: int, header_height: int) -> None:
        width = max(picture_width + picture_width % 2, panels.MIN_WIDTH)
        height = max(picture_height + picture_height % 2, MIN_BODY_HEIGHT)
        shape = (header_height + height + panels.FOOTER_HEIGHT, width, 3)
        if self.canvas.shape != shape or len(self.header) != header_height:
            self.canvas = np.empty(shape, np.uint8)
            self.header, self.body, self.footer = np.split(self.canvas, [header_height, -panels.FOOTER_HEIGHT])
        covered = (picture_width, picture_height) == (width, height)
        for area in (self.header, self.footer) if covered else (self.canvas,):
            style.fill(area, 0, 0, width, area.shape[0], style.PANEL)


def _resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Averaging is fast only for halving, and interpolation is smooth only for less than that."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
