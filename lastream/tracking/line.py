"""The view and the counting line that a configuration means for an image of a given size."""

from typing import NamedTuple

from lastream.errors import ConfigError
from lastream.tracking.plane import View, dot
from lastream.tracking.records import Point
from lastream.tracking.settings import CountingLine, Region


class Line(NamedTuple):
    """An endless straight line."""

    point: complex
    normal: complex  # of length 1

    def distance(self, place: complex) -> float:
        """Positive on the side to which the normal points."""
        return dot(place - self.point, self.normal)

    def divides(self, a: complex, b: complex) -> bool:
        return (self.distance(a) >= 0) != (self.distance(b) >= 0)

    def moved(self, step: complex) -> "Line":
        return Line(self.point + step, self.normal)

    def ends(self, view: View) -> tuple[Point, Point] | None:
        """Where it meets the view's border, or None if it misses the view."""
        along, offset = self.normal * 1j, self.point - view.centre
        low, high = -float("inf"), float("inf")
        for start, step, half in (
            (offset.real, along.real, view.half_width - 0.5),
            (offset.imag, along.imag, view.half_height - 0.5),
        ):
            if abs(step) > 1e-12:
                first, last = sorted(((-half - start) / step, (half - start) / step))
                low, high = max(low, first), min(high, last)
            elif abs(start) > half:
                return None
        a, b = self.point + low * along, self.point + high * along
        return ((a.real, a.imag), (b.real, b.imag)) if low <= high else None


def resolve_view(region: Region | None, width: int, height: int) -> View:
    if region is None:
        return View.of(0, 0, width, height)
    right, bottom = region.x_px + region.width_px, region.y_px + region.height_px
    if right > width or bottom > height:
        raise ConfigError(
            f"counting.region does not fit the {width}x{height} image: x_px + width_px is {right} "
            f"(at most {width}) and y_px + height_px is {bottom} (at most {height})"
        )
    return View.of(region.x_px, region.y_px, region.width_px, region.height_px)


def resolve_line(settings: CountingLine, view: View) -> Line:
    if settings.through_px:
        a, b = (complex(*point) for point in settings.through_px)
        line = Line(a, 1j * (b - a) / abs(b - a))
    elif settings.x_px is not None:
        line = Line(complex(settings.x_px, 0), 1)
    else:
        line = Line(complex(0, settings.y_px or 0), 1j)
    if line.ends(view) is None:
        corner = complex(view.half_width - 0.5, view.half_height - 0.5)
        first, last = view.centre - corner, view.centre + corner
        key, value = settings.model_dump(mode="json", exclude_none=True).popitem()
        raise ConfigError(
            f"counting.line.{key} is {value}, which misses the view: the line must pass through "
            f"x {first.real:g} to {last.real:g}, y {first.imag:g} to {last.imag:g}"
        )
    return line
