"""Draws the overlay between a header of live figures and a footer, for the window, the video and stills.

The picture is scaled to suit a screen, so the text has the same size whatever the size of the frame.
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

# All sizes are in pixels of the finished image.
HEADER_HEIGHT = 64
TALLY_HEIGHT = 32
FOOTER_HEIGHT = 26
MIN_WIDTH = 800
MARGIN = 14
MIN_CLASS_WIDTH = 120  # of one class's box in the tally
CHART_LEFT = 540
CAPTION_HEIGHT = 10

Counts = tuple[tuple[str, int], ...]  # a dict's items, which can be the key of a cache

MAX_STREAM_SIZE = (1280, 800)  # with its panels, this fits a 1080p screen
ENLARGED_SIZE = (800, 600)  # smaller frames are enlarged to fit this
MAX_STILL_SIZE = (4096, 4096)
MIN_BODY_HEIGHT = 120  # room for the banner that shows a fault


class Display:
    """Draws a stream's frames, on one thread. The image that `draw` returns is reused by the next call."""

    def __init__(self, title: str, hint: str = "") -> None:
        self._title, self._hint = title, hint
        self._sheet = _Sheet(MAX_STREAM_SIZE)
        jit.load(exercise_kernels)
        self.draw(None)  # loads the font, which is too slow to do in mid-stream

    def draw(
        self, report: FrameReport | None, picture: np.ndarray | None = None, fault: str | None = None, notice: str = ""
    ) -> np.ndarray:
        """Draw a frame's overlay and panels. `report` is None before the first frame.

        `picture`, if given, is shown in place of the frame's image. `fault` is shown as a banner across the picture.
        """
        sheet = self._sheet
        if report is None:
            sheet.show(Frame(np.zeros((450, 800), np.uint8)), HEADER_HEIGHT)
            footer_text = self._title
        else:
            result = report.result
            frame = result.frame
            header_height = HEADER_HEIGHT + tally_height(result.totals)
            canvas = sheet.show(frame if picture is None else Frame(picture), header_height)
            result.draw_on(canvas)
            footer_text = f"frame {frame.index}  |  {frame.time_s:.2f} s  |  {self._title}"
            if result.totals.uncrossed:
                footer_text = f"{result.totals.uncrossed:,} never crossed  |  {footer_text}"
        if fault:
            _draw_fault(sheet.body, fault)
        if notice:
            _draw_notice(sheet.body, notice)
        _draw_header(sheet.header, report, blind=bool(fault))
        _draw_footer(sheet.footer, footer_text, self._hint)
        return sheet.image


def draw_still(result: Result, title: str) -> np.ndarray:
    sheet = _Sheet(MAX_STILL_SIZE)
    result.draw_on(sheet.show(result.frame, tally_height(result.totals)))
    _draw_tally(sheet.header, result.totals)
    _draw_footer(sheet.footer, title, f"parts: {len(result.parts):,}   circles: {len(result.circles):,}")
    return sheet.image


def tally_height(tally: Tally) -> int:
    """The height of the strips that show the totals: one for verdicts and one for classes, if the job has them."""
    return TALLY_HEIGHT * (bool(tally.verdicts) + bool(tally.classes))


class _Sheet:
    """The finished image: a header, a body with the picture in its middle, and a footer.

    Its width and height are even numbers.
    """

    def __init__(self, max_size: tuple[int, int]) -> None:
        self._max_size = max_size
        self.image = self.header = self.body = self.footer = np.empty((0, 0, 3), np.uint8)

    def show(self, frame: Frame, header_height: int) -> Canvas:
        """Clear the sheet and put the frame's image on it. Returns the canvas on which to draw the overlay."""
        image = frame.image
        rows, columns = image.shape[:2]
        enlarging_scale = min(ENLARGED_SIZE[0] / columns, ENLARGED_SIZE[1] / rows)
        max_scale = min(self._max_size[0] / columns, self._max_size[1] / rows)
        scale = min(max(1.0, enlarging_scale), max_scale)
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
        picture_fills_body = (picture_width, picture_height) == (width, height)
        areas = (self.header, self.footer) if picture_fills_body else (self.image,)
        for area in areas:
            style.fill(area, 0, 0, width, area.shape[0], style.PANEL)


def _resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Halve while possible, then interpolate. That avoids aliasing, and is faster than INTER_AREA."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def _draw_header(header: np.ndarray, report: FrameReport | None, blind: bool) -> None:
    """Draw the figures, the latency chart and the totals. If the source is `blind`, the live figures are dashes."""
    counted = dropped = in_view = fps = latency = "-"
    counted_colour = style.COUNTED
    dropped_colour = style.INK
    if report:
        counted = f"{report.result.totals.counted:,}"
        dropped = f"{report.dropped:,}"
        if report.result.totals.verdicts:
            counted_colour = style.INK
        if report.dropped:
            dropped_colour = style.LINE
    if report and not blind:
        in_view = f"{len(report.result.in_view):,}"
        fps = f"{report.fps:.0f}" if report.fps else "-"
        latency = _format_ms(report.latency_ms)
    figures = (  # the left edge, the caption, the figure, its colour, and how many large characters fit
        (MARGIN, "COUNTED", counted, counted_colour, 7),
        (150, "IN VIEW", in_view, style.WAITING, 5),
        (244, "FPS", fps, style.INK, 5),
        (336, "DROPPED", dropped, dropped_colour, 5),
        (446, "LATENCY ms", latency, style.INK, 5),
    )
    for x, caption, figure, colour, max_characters in figures:
        style.put_text(header, caption, x, 20, CAPTION_HEIGHT, style.MUTED)
        style.put_text(header, figure, x, 52, 22 if len(figure) <= max_characters else 14, colour)
    if report:
        _draw_latency_chart(header[8 : HEADER_HEIGHT - 8, CHART_LEFT + MARGIN : -MARGIN], report.recent_latencies_ms)
        _draw_tally(header[HEADER_HEIGHT:], report.result.totals)


def _draw_tally(strips: np.ndarray, tally: Tally) -> None:
    counts = (tuple(each.items()) for each in (tally.verdicts, tally.reasons, tally.classes))
    strips[:] = _tally_strips(strips.shape, *counts)


@lru_cache(maxsize=4)
def _tally_strips(shape: tuple[int, ...], verdicts: Counts, reasons: Counts, classes: Counts) -> np.ndarray:
    """An image of the totals. It is cached: they change only when a part is recorded, and drawing text is slow."""
    strips = np.empty(shape, np.uint8)
    if strips.size:
        style.fill(strips, 0, 0, shape[1], shape[0], style.PANEL)
    if verdicts:
        _draw_verdicts(strips[:TALLY_HEIGHT], verdicts, reasons)
    if classes:
        _draw_classes(strips[-TALLY_HEIGHT:], dict(classes))
    return strips


def _draw_verdicts(strip: np.ndarray, verdicts: Counts, reasons: Counts) -> None:
    """Draw the total of each verdict, and then as many of the commonest reasons as there is room for."""
    x = MARGIN
    for verdict, count in verdicts:
        text = f"{verdict} {count:,}"
        colour = style.VERDICTS[verdict]
        width = max(style.text_width(text, 13) + 16, 112)
        style.fill(strip, x, 3, x + width, 27, colour if count else style.WELL)
        style.put_text(strip, text, x + 8, 21, 13, style.PANEL if count else style.MUTED)
        x += width + 8
    for reason, count in reasons:
        text = f"{reason.replace('_', ' ')} {count:,}"
        width = style.text_width(text, CAPTION_HEIGHT) + MARGIN
        if x + width > strip.shape[1] - MARGIN:
            break
        style.put_text(strip, text, x + 8, 20, CAPTION_HEIGHT, style.INK)
        x += width + 4


def _draw_classes(strip: np.ndarray, classes: Mapping[str, int]) -> None:
    """Draw the total of each class. If they do not all fit, draw the unknown class and the commonest ones."""
    free_width = strip.shape[1] - 2 * MARGIN
    max_classes = max(free_width // MIN_CLASS_WIDTH, 1)
    by_priority = sorted(classes, key=lambda name: (name != UNKNOWN_CLASS, -classes[name]))
    shown = [name for name in classes if name in by_priority[:max_classes]]
    width = min(free_width // len(shown), 2 * MIN_CLASS_WIDTH)
    for number, name in enumerate(shown):
        x = MARGIN + number * width
        count = f"{classes[name]:,}"
        count_x = x + width - 16 - style.text_width(count, 13)
        colour = style.LINE if name == UNKNOWN_CLASS and classes[name] else style.INK
        style.fill(strip, x, 3, x + width - 8, 27, style.WELL)
        style.put_text(
            strip, style.shortened(name, CAPTION_HEIGHT, count_x - x - 14), x + 8, 20, CAPTION_HEIGHT, colour
        )
        style.put_text(strip, count, count_x, 21, 13, colour)


def _draw_latency_chart(chart: np.ndarray, recent_latencies_ms: tuple[float, ...]) -> None:
    rows, columns = chart.shape[:2]
    style.fill(chart, 0, 0, columns, rows, style.WELL)
    top_ms = _round_up_for_axis(max((*recent_latencies_ms, 5.0)))
    if len(recent_latencies_ms) > 1:
        x = np.linspace(0, columns - 1, len(recent_latencies_ms))
        y = (rows - 2) - np.array(recent_latencies_ms) * ((rows - 4) / top_ms)
        points = np.rint(16 * np.column_stack((x, y))).astype(np.int32)  # with 4 fractional bits
        cv2.polylines(chart, [points], False, style.WAITING, 1, cv2.LINE_AA, 4)
    style.put_text(chart, f"{top_ms:g} ms", 4, 13, CAPTION_HEIGHT - 1, style.MUTED)


def _draw_footer(footer: np.ndarray, left: str, right: str) -> None:
    right_x = footer.shape[1] - MARGIN - style.text_width(right, CAPTION_HEIGHT)
    style.put_text(footer, right, right_x, 18, CAPTION_HEIGHT, style.MUTED)
    style.put_text(
        footer, style.shortened(left, CAPTION_HEIGHT, right_x - 3 * MARGIN), MARGIN, 18, CAPTION_HEIGHT, style.MUTED
    )


def _draw_fault(body: np.ndarray, fault: str) -> None:
    """Draw the fault's banner, and make the last picture dim and grey so that nobody takes it for a live one."""
    body[:] = (cv2.cvtColor(body, cv2.COLOR_BGR2GRAY) // 3)[..., None]
    rows, columns = body.shape[:2]
    style.fill(body, 0, rows // 2 - 56, columns, rows // 2 + 56, style.FAULT)
    for text, height, baseline in (("NO PICTURE - NOT COUNTING", 26, -2), (fault, 12, 32)):
        text = style.shortened(text, height, columns - 2 * MARGIN)
        left = (columns - style.text_width(text, height)) // 2
        style.put_text(body, text, left, rows // 2 + baseline, height, style.INK)


def _draw_notice(body: np.ndarray, notice: str) -> None:
    text = style.shortened(notice, 12, body.shape[1] - 2 * MARGIN)
    style.fill(body, 0, 0, style.text_width(text, 12) + 2 * MARGIN, 30, style.LINE)
    style.put_text(body, text, MARGIN, 21, 12, style.PANEL)


def _round_up_for_axis(value: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value)


def _format_ms(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:.0f}"
