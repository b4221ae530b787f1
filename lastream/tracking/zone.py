"""Where parts are counted: the region, the counting line and the belt's edges."""

import cmath
import math
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from lastream.values.errors import ConfigError
from lastream.values.geometry import Bounds, Line
from lastream.values.settings import Settings

Coordinate = Annotated[float, Field(ge=-100_000, le=100_000)]

MAX_LANES = 64


class Region(Settings):
    """A rectangle of the image, from its top left pixel."""

    x_px: int = Field(ge=0)
    y_px: int = Field(ge=0)
    width_px: int = Field(ge=16)
    height_px: int = Field(ge=16)


class CountingLine(Settings):
    """An endless straight line: vertical at `x_px`, horizontal at `y_px`, or through the two points of `through_px`."""

    x_px: Coordinate | None = None
    y_px: Coordinate | None = None
    through_px: tuple[tuple[Coordinate, Coordinate], tuple[Coordinate, Coordinate]] | None = None

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
        if sum(form is not None for form in (self.x_px, self.y_px, self.through_px)) != 1:
            raise ValueError("give exactly one of x_px, y_px and through_px")
        if self.through_px and self.through_px[0] == self.through_px[1]:
            raise ValueError(f"through_px needs two different points, not {list(self.through_px[0])} twice")
        return self


class CountingSettings(Settings):
    """The job's `counting` section. The region and the line are in pixels of the whole image."""

    mode: Literal["line", "triggered"] = "line"
    expect_parts: int | None = Field(default=None, ge=1, le=10_000)  # in a triggered picture; None is one or more
    carrier: bool = False  # a pack, tray or nest shows, so only round objects of about the part's size are parts
    region: Region | None = None  # None is the whole image
    line: CountingLine | None = None  # None is the middle of the region, across the direction of travel
    lanes: int | tuple[float, ...] | None = None  # so many equal bands across the travel, or the borders between them
    lanes_from: Literal["top", "left"] | None = None  # where lane 1 is. None goes by the travel, or is a still's top.
    batch: int | None = Field(default=None, ge=1, le=1_000_000_000)  # its size, in good parts or, with no recipe, all

    @property
    def lane_count(self) -> int:
        """The number of lanes, which is 0 if there are none."""
        if isinstance(self.lanes, tuple):
            return len(self.lanes) + 1
        return self.lanes or 0

    @field_validator("lanes", mode="wrap")
    @classmethod
    def _parse_lanes(cls, given: object, parse: ValidatorFunctionWrapHandler) -> object:
        """Accept a number of lanes or a list of borders. Pydantic would give an error for each form; this gives one."""
        wanted = f"give a number of lanes from 1 to {MAX_LANES}, or their borders in rising order, as in [240, 480]"
        try:
            lanes = parse(given)
        except ValidationError:
            raise ValueError(wanted) from None
        if isinstance(lanes, tuple):
            is_usable = 0 < len(lanes) < MAX_LANES and all(first < second for first, second in pairwise(lanes))
        else:
            is_usable = lanes is None or 1 <= lanes <= MAX_LANES
        if not is_usable:
            raise ValueError(wanted)
        return lanes

    @field_validator("mode", mode="before")
    @classmethod
    def _ignore_case(cls, mode: object) -> object:
        return mode.lower() if isinstance(mode, str) else mode

    @model_validator(mode="after")
    def _require_keys_to_fit_mode(self) -> Self:
        if self.mode == "line" and (self.expect_parts or self.carrier):
            raise ValueError("expect_parts and carrier need `mode: triggered`")
        if self.mode == "triggered" and self.line:
            raise ValueError("a triggered picture has no counting line. Remove `line`")
        if self.carrier and not self.expect_parts:
            raise ValueError("carrier needs expect_parts, as a broken part then shows only as one too few")
        if self.lanes_from and not self.lanes:
            raise ValueError("lanes_from needs lanes")
        return self


def resolve_view(region: Region | None, width: int, height: int) -> Bounds:
    """The part of an image of this size in which parts are counted. Raises ConfigError if the region does not fit."""
    if region is None:
        return Bounds.of(0, 0, width, height)
    right, bottom = region.x_px + region.width_px, region.y_px + region.height_px
    if right > width or bottom > height:
        raise ConfigError(
            f"counting.region does not fit the {width}x{height} image: x_px + width_px is {right} "
            f"(at most {width}) and y_px + height_px is {bottom} (at most {height})"
        )
    return Bounds.of(region.x_px, region.y_px, region.width_px, region.height_px)


def resolve_line(settings: CountingLine, view: Bounds) -> Line:
    """The configured counting line. Raises ConfigError if it misses the view."""
    if settings.through_px:
        line = Line.through(*settings.through_px)
    elif settings.x_px is not None:
        line = Line(complex(settings.x_px, 0), 1 + 0j)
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


class BeltEdges(NamedTuple):
    """A belt's edges, as two lines whose normals point into it. Perspective may make them converge."""

    first: Line
    second: Line

    @property
    def along(self) -> complex:
        """A unit vector along the belt, with or against its travel."""
        across = self.first.normal - self.second.normal
        return 1j * across / abs(across)

    @property
    def direction_deg(self) -> float:
        """The belt's angle, clockwise from horizontal, from -90 to 90."""
        return (math.degrees(cmath.phase(self.along)) + 90) % 180 - 90

    def width_px(self, position: complex) -> float:
        return self.first.distance(position) + self.second.distance(position)

    def holds(self, position: complex) -> bool:
        """Whether a position is on the belt."""
        return self.first.distance(position) >= 0 and self.second.distance(position) >= 0

    def clip(self, start: complex, end: complex) -> tuple[complex, complex]:
        """The stretch of a segment that lies on the belt. If there is none, its two ends are the same."""
        for edge in self:
            first, last = edge.distance(start), edge.distance(end)
            if first < 0 and last < 0:
                return start, start
            if first < 0 or last < 0:
                crossing = start + (end - start) * first / (first - last)
                if first < 0:
                    start = crossing
                else:
                    end = crossing
        return start, end

    def outside_mask(self, width: int, height: int) -> np.ndarray:
        """A mask, in an image of this size, of the pixels beyond either edge."""
        mask = np.zeros((height, width), np.uint8)
        for edge in self:
            far = abs(edge.point) + width + height
            corners = edge.point + far * edge.normal * np.array([1j, -1j, -1 - 1j, -1 + 1j])
            cv2.fillPoly(mask, [np.rint([corners.real, corners.imag]).T.astype(np.int32)], 255)
        return mask

    def moved(self, step: complex) -> "BeltEdges":
        return BeltEdges(self.first.moved(step), self.second.moved(step))
