"""The overlay with its panels, for the window, the video and stills.

The picture is scaled to suit a screen, so lettering has one size whatever the frame's.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import cv2
import numpy as np

from lastream.kernels import jit
from lastream.outputs.output import FrameReport
from lastream.pipeline.overlay import style
from lastream.pipeline.overlay.canvas import Canvas, exercise_kernels
from lastream.pipeline.result import Result
from lastream.values.frame import Frame
from lastream.values.part import UNKNOWN_CLASS, Tally

HEADER_HEIGHT = 64
TALLY_HEIGHT = 32
FOOTER_HEIGHT = 26
MIN_WIDTH = 800
MARGIN = 14
CLASS_WIDTH = 120  # at least
TRACE_LEFT = 540
SMALL = 10  # height of a caption

Counts = tuple[tuple[str, int], ...]

LARGEST = (1280, 800)  # with its panels, this fits a 1080p screen
SMALLEST = (800, 600)  # smaller frames are enlarged to fit this
LARGEST_STILL = (4096, 4096)
MIN_BODY_HEIGHT = 120  # room for the banner


class Display:
    """Draws a stream's frames, on one thread. The image that `draw` returns is reused by the next call."""

    def __init__(self, title: str, hint: str = "") -> None:
        self._title, self._hint = title, hint
        self._sheet = _Sheet(LARGEST)
        jit.load(exercise_kernels)
        self.draw(None)  # the font is slow to load, so not in mid-stream

    def draw(
        self, report: FrameReport | None, picture: np.ndarray | None = None, fault: str | None = None, notice: str = ""
    ) -> np.ndarray:
        """`picture` takes the place of the frame's image. There is no report before the first frame."""
        sheet = self._sheet
        if report is None:
            sheet.show(Frame(np.zeros((450, 800), np.uint8)), HEADER_HEIGHT)
            about = self._title
        else:
            result, frame = report.result, report.result.frame
            header_height = HEADER_HEIGHT + tally_height(report.result.totals)
            result.draw_on(sheet.show(frame if picture is None else Frame(picture), header_height))
            about = f"frame {frame.index}  |  {frame.time_s:.2f} s  |  {self._title}"
            if result.totals.uncrossed:
                about = f"{result.totals.uncrossed:,} never crossed  |  {about}"
        if fault:
            _draw_fault(sheet.body, fault)
        if notice:
            _draw_notice(sheet.body, notice)
        _draw_header(sheet.header, report, blind=bool(fault))
        _draw_footer(sheet.footer, about, self._hint)
        return sheet.image


def draw_still(result: Result, title: str) -> np.ndarray:
    sheet = _Sheet(LARGEST_STILL)
    result.draw_on(sheet.show(result.frame, tally_height(result.totals)))
    _draw_tally(sheet.header, result.totals)
    _draw_footer(sheet.footer, title, f"parts: {len(result.parts):,}   circles: {len(result.circles):,}")
    return sheet.image


def tally_height(tally: Tally) -> int:
    return TALLY_HEIGHT * (bool(tally.verdicts) + bool(tally.classes))


class _Sheet:
    """An image of even size: header, body and footer, with the picture in the middle of the body."""

    def __init__(self, largest: tuple[int, int]) -> None:
        self._largest = largest
        self.image = self.header = self.body = self.footer = np.empty((0, 0, 3), np.uint8)

    def show(self, frame: Frame, header_height: int) -> Canvas:
        """Clear the sheet and put the image on it."""
        image = frame.image
        rows, columns = image.shape[:2]
        fitting = [min(box[0] / columns, box[1] / rows) for box in (SMALLEST, self._largest)]
        scale = min(max(1.0, fitting[0]), fitting[1])
        width, height = max(round(columns * scale), 1), max(round(rows * scale), 1)
        self._clear(width, height, header_height)
        left, top = (self.body.shape[1] - width) // 2, (self.body.shape[0] - height) // 2
        canvas = Canvas(self.body, (left, top, width, height), width / columns, height / rows)
        if (width, height) != (columns, rows):
            image = _resized(image, width, height)
        canvas.show(image, frame.white_level)
        return canvas

    def _clear(self, picture_width: int, picture_height: int, header_height: int) -> None:
        width = max(picture_width + picture_width % 2, MIN_WIDTH)
        height = max(picture_height + picture_height % 2, MIN_BODY_HEIGHT)
        shape = (header_height + height + FOOTER_HEIGHT, width, 3)
        if self.image.shape != shape or len(self.header) != header_height:
            self.image = np.empty(shape, np.uint8)
            self.header, self.body, self.footer = np.split(self.image, [header_height, -FOOTER_HEIGHT])
        covered = (picture_width, picture_height) == (width, height)
        for area in (self.header, self.footer) if covered else (self.image,):
            style.fill(area, 0, 0, width, area.shape[0], style.PANEL)


def _resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Halve while possible, then interpolate. That avoids aliasing, and is faster than INTER_AREA."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def _draw_header(header: np.ndarray, report: FrameReport | None, blind: bool) -> None:
    """While the source gives no picture, the totals stay and the live figures are blank."""
    result = report.result if report else None
    tally = result.totals if result else None
    current = None if blind else report
    figures = (
        (
            MARGIN,
            "COUNTED",
            f"{result.totals.counted:,}" if result else "-",
            style.INK if tally and tally.verdicts else style.COUNTED,
        ),
        (150, "IN VIEW", f"{len(current.result.in_view):,}" if current else "-", style.WAITING),
        (244, "FPS", f"{current.fps:.0f}" if current and current.fps else "-", style.INK),
        (
            336,
            "DROPPED",
            f"{report.dropped:,}" if report else "-",
            style.LINE if report and report.dropped else style.INK,
        ),
        (446, "LATENCY ms", _milliseconds(current.latency_ms) if current else "-", style.INK),
    )
    for x, caption, figure, colour in figures:
        style.put_text(header, caption, x, 20, SMALL, style.MUTED)
        style.put_text(header, figure, x, 52, 22 if len(figure) < (8 if x == MARGIN else 6) else 14, colour)
    if report:
        _draw_trace(header[8 : HEADER_HEIGHT - 8, TRACE_LEFT + MARGIN : -MARGIN], report.trace_ms)
    if tally:
        _draw_tally(header[HEADER_HEIGHT:], tally)


def _draw_tally(strips: np.ndarray, tally: Tally) -> None:
    counts = (tuple(each.items()) for each in (tally.verdicts, tally.reasons, tally.classes))
    strips[:] = _tally_strips(strips.shape, *counts)


@lru_cache(maxsize=4)
def _tally_strips(shape: tuple[int, ...], verdicts: Counts, reasons: Counts, classes: Counts) -> np.ndarray:
    """Cached, as the totals change only when a part is recorded, and lettering is slow."""
    strips = np.empty(shape, np.uint8)
    if strips.size:
        style.fill(strips, 0, 0, shape[1], shape[0], style.PANEL)
    if verdicts:
        _draw_verdicts(strips[:TALLY_HEIGHT], verdicts, reasons)
    if classes:
        _draw_classes(strips[-TALLY_HEIGHT:], dict(classes))
    return strips


def _draw_verdicts(strip: np.ndarray, verdicts: Counts, reasons: Counts) -> None:
    """The totals by verdict, then as many of the commonest reasons as there is room for."""
    x = MARGIN
    for verdict, count in verdicts:
        text, colour = f"{verdict} {count:,}", style.VERDICTS[verdict]
        width = max(style.text_width(text, 13) + 16, 112)
        style.fill(strip, x, 3, x + width, 27, colour if count else style.WELL)
        style.put_text(strip, text, x + 8, 21, 13, style.PANEL if count else style.MUTED)
        x += width + 8
    for reason, count in reasons:
        text = f"{reason.replace('_', ' ')} {count:,}"
        width = style.text_width(text, SMALL) + MARGIN
        if x + width > strip.shape[1] - MARGIN:
            break
        style.put_text(strip, text, x + 8, 20, SMALL, style.INK)
        x += width + 4


def _draw_classes(strip: np.ndarray, classes: Mapping[str, int]) -> None:
    """Where there is no room for all, the unknown and the commonest."""
    room = max((strip.shape[1] - 2 * MARGIN) // CLASS_WIDTH, 1)
    shown = sorted(classes, key=lambda name: (name != UNKNOWN_CLASS, -classes[name]))[:room]
    width = min((strip.shape[1] - 2 * MARGIN) // len(shown), 2 * CLASS_WIDTH)
    for number, name in enumerate(name for name in classes if name in shown):
        x, count = MARGIN + number * width, f"{classes[name]:,}"
        count_x = x + width - 16 - style.text_width(count, 13)
        colour = style.LINE if name == UNKNOWN_CLASS and classes[name] else style.INK
        style.fill(strip, x, 3, x + width - 8, 27, style.WELL)
        style.put_text(strip, style.shortened(name, SMALL, count_x - x - 14), x + 8, 20, SMALL, colour)
        style.put_text(strip, count, count_x, 21, 13, colour)


def _draw_trace(well: np.ndarray, trace_ms: tuple[float, ...]) -> None:
    rows, columns = well.shape[:2]
    style.fill(well, 0, 0, columns, rows, style.WELL)
    top_ms = _round_up(max((*trace_ms, 5.0)))
    if len(trace_ms) > 1:
        x = np.linspace(0, columns - 1, len(trace_ms))
        y = (rows - 2) - np.array(trace_ms) * ((rows - 4) / top_ms)
        points = np.rint(16 * np.column_stack((x, y))).astype(np.int32)
        cv2.polylines(well, [points], False, style.WAITING, 1, cv2.LINE_AA, 4)
    style.put_text(well, f"{top_ms:g} ms", 4, 13, SMALL - 1, style.MUTED)


def _draw_footer(footer: np.ndarray, left: str, right: str) -> None:
    right_x = footer.shape[1] - MARGIN - style.text_width(right, SMALL)
    style.put_text(footer, right, right_x, 18, SMALL, style.MUTED)
    style.put_text(footer, style.shortened(left, SMALL, right_x - 3 * MARGIN), MARGIN, 18, SMALL, style.MUTED)


def _draw_fault(body: np.ndarray, fault: str) -> None:
    """The last picture goes dim and grey, so that nobody takes it for a live one."""
    body[:] = (cv2.cvtColor(body, cv2.COLOR_BGR2GRAY) // 3)[..., None]
    rows, columns = body.shape[:2]
    style.fill(body, 0, rows // 2 - 56, columns, rows // 2 + 56, style.FAULT)
    for text, height, baseline in (("NO PICTURE - NOT COUNTING", 26, -2), (fault, 12, 32)):
        text = style.shortened(text, height, columns - 2 * MARGIN)
        style.put_text(
            body, text, (columns - style.text_width(text, height)) // 2, rows // 2 + baseline, height, style.INK
        )


def _draw_notice(body: np.ndarray, notice: str) -> None:
    text = style.shortened(notice, 12, body.shape[1] - 2 * MARGIN)
    style.fill(body, 0, 0, style.text_width(text, 12) + 2 * MARGIN, 30, style.LINE)
    style.put_text(body, text, MARGIN, 21, 12, style.PANEL)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value)


def _milliseconds(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:.0f}"
