"""Lanes: bands that lie side by side across the travel, numbered from the top or the left."""

import math
from collections.abc import Sequence

from lastream.tracking.zone import BeltEdges, CountingSettings, resolve_line, resolve_view
from lastream.values.errors import ConfigError
from lastream.values.geometry import Bounds, Lanes, Line, Point, dot

DOWN, RIGHT = 1j, 1 + 0j  # the directions in which lane numbers can rise
# The lanes keep their axis until the counting line has turned this far from it.
MIN_ALIGNMENT = math.cos(math.radians(60))


class LaneLayout:
    """Places the job's lanes in images of one size. Raises ConfigError if a border misses the view.

    `is_still` says that the images are stills or triggered pictures, and not a stream.
    """

    def __init__(self, settings: CountingSettings, size: tuple[int, int], is_still: bool) -> None:
        assert settings.lanes
        self._lanes = settings.lanes
        self._view = resolve_view(settings.region, *size)
        self._configured_axis = {"top": DOWN, "left": RIGHT, None: None}[settings.lanes_from]
        if settings.line and not self._configured_axis:
            self._configured_axis = _nearest_axis(1j * resolve_line(settings.line, self._view).normal)
        # A still shows no travel, so the travel is taken to be horizontal.
        self._axis_by_travel = DOWN if is_still else None
        if not isinstance(self._lanes, int):
            known = self._configured_axis or self._axis_by_travel
            _require_in_view(self._lanes, self._view, [known] if known else [DOWN, RIGHT])

    def lay(self, line: tuple[Point, Point] | None, belt: BeltEdges | None, shift: complex) -> Lanes | None:
        """The lanes in this frame, or None while the direction of travel is unknown.

        `line` is the counting line's ends. `shift` is how far a bumped camera has moved the scene.
        """
        across = self._lane_axis(line, belt)
        if across is None:
            return None
        view = self._view._replace(centre=self._view.centre + shift)
        first, last = _sides(view, across)
        if not isinstance(self._lanes, int):
            borders = [Line(border_px * across + shift, across) for border_px in self._lanes]
            return Lanes(tuple(borders), first, last)
        if belt:
            first, last = sorted(belt, key=lambda edge: -dot(edge.normal, across))
        borders = [_line_between(first, last, number / self._lanes) for number in range(1, self._lanes)]
        return Lanes(tuple(borders), first, last)

    def _lane_axis(self, line: tuple[Point, Point] | None, belt: BeltEdges | None) -> complex | None:
        """The direction in which lane numbers rise.

        It is an axis of the image, so that the lanes hold still while the measured heading wavers, even about 45°.
        """
        if self._configured_axis:
            return self._configured_axis
        if belt:
            return _nearest_axis(1j * belt.along)
        if line:
            along_line = complex(*line[1]) - complex(*line[0])
            axis = self._axis_by_travel
            if not axis or abs(dot(along_line, axis)) < MIN_ALIGNMENT * abs(along_line):
                self._axis_by_travel = _nearest_axis(along_line)
        return self._axis_by_travel


def _nearest_axis(direction: complex) -> complex:
    return DOWN if abs(direction.imag) >= abs(direction.real) else RIGHT


def _sides(view: Bounds, across: complex) -> tuple[Line, Line]:
    """The two sides of the view that run along the travel, facing each other."""
    half = across * (view.half_height if across == DOWN else view.half_width)
    return Line(view.centre - half, across), Line(view.centre + half, -across)


def _line_between(first: Line, last: Line, share: float) -> Line:
    """The line that lies this share of the way from one side to the other. The sides may converge."""
    normal = (1 - share) * first.normal - share * last.normal
    at_origin = (1 - share) * first.distance(0j) - share * last.distance(0j)
    return Line(-at_origin * normal / abs(normal) ** 2, normal / abs(normal))


def _require_in_view(borders_px: Sequence[float], view: Bounds, axes: list[complex]) -> None:
    """Raise ConfigError unless the borders lie inside the view along at least one of the axes."""
    spans = []
    for across in axes:
        low, high = (dot(side.point, across) for side in _sides(view, across))
        if low + 0.5 < borders_px[0] and borders_px[-1] < high - 0.5:
            return
        spans.append(f"{'y' if across == DOWN else 'x'} {low + 0.5:g} and {high - 0.5:g}")
    given = ", ".join(f"{border_px:g}" for border_px in borders_px)
    raise ConfigError(
        f"counting.lanes is [{given}], but the borders between lanes must lie inside the view: "
        f"between {' or '.join(spans)}"
    )
