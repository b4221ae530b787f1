"""Measures a part's holes or balls: their pattern, and each hole's own rim. Lengths are in pixels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lastream.imaging.sampling import pixels_on_circle, quick_quantile
from lastream.measurement.bore import LIT_SHARE, is_blocked
from lastream.measurement.fit import fit_rim
from lastream.measurement.material import BeltMarks, Patch
from lastream.measurement.tracing import RimTrace, trace_own_patch
from lastream.values.frame import Frame
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading

_LEAST_HOLE_SCORE = 0.6
_LEAST_SIGMA_PX = 0.03
_NOISE_SIGMAS = 4.0  # noise alone makes a bump of this many times a point's sigma somewhere on a rim
_BELT_SAMPLE_RADII = 1.3  # the belt is sampled at this many of the part's radii from its centre
_PLUG_CONTRAST = 0.35  # a hole is plugged if it differs from the others by more than this share of the contrast


class HolePattern(NamedTuple):
    pitch_circle: Reading  # its diameter
    position: Reading  # the diameter of the least zone round each hole's true place that holds all their centres
    worst: int  # the hole that is farthest from its place


class HoledPart(NamedTuple):
    frame: Frame
    rim: Circle
    marks: BeltMarks | None  # the belt's, which may show through the holes
    flattened: Callable[[np.ndarray], np.ndarray]  # from positions in the image to the part's face, seen squarely


class _Belt(NamedTuple):
    """The belt's tones, in levels of 255."""

    in_holes: np.ndarray  # its median colour in the holes
    lit: float  # its grey beside the part, out of the shadow


class HoleRim(NamedTuple):
    """One hole. A burr makes it narrower, and a chip wider, as a pin and a caliper would find."""

    least: Reading
    greatest: Reading
    is_blocked: bool = False
    is_broken: bool = False  # some of its rim is missing
    is_hidden: bool = False  # some of its rim could not be seen
    unseen_px: float = 0.0  # how high a flaw may lie over one of the belt's marks

    @classmethod
    def of_circle(cls, circle: Circle) -> "HoleRim":
        """Return the size that the detector found, which is all that is known of a ball."""
        size = Reading(2 * circle.radius, 2 * _sigma_of(circle))
        return cls(size, size)

    @property
    def range_with_unseen(self) -> tuple[Reading, Reading]:
        """The least and the greatest size that it could have with a flaw hidden over a belt mark."""
        middle = (self.least.value + self.greatest.value) / 2
        sigma = self.least.sigma
        return Reading(middle - self.unseen_px, sigma), Reading(middle + self.unseen_px, sigma)


def holes_among(rims: Sequence[Circle], centre: complex, radius_px: float | None = None) -> list[Circle]:
    """Return the circles that lie off a part's centre.

    Of several round one place, it keeps the one nearest to `radius_px`, or else the smallest.
    """
    holes: list[Circle] = []
    for rim in sorted(rims, key=lambda rim: abs(rim.radius - (radius_px or 0))):
        is_apart = all(math.dist(rim[:2], hole[:2]) > max(rim.radius, hole.radius) for hole in holes)
        if is_apart and rim.score >= _LEAST_HOLE_SCORE and abs(complex(rim.x, rim.y) - centre) > rim.radius:
            holes.append(rim)
    return holes


def fit_pattern(holes: Sequence[Circle], spokes: np.ndarray, angles_deg: Sequence[float] = ()) -> HolePattern:
    """Fit the pitch circle and the holes' positions. `spokes` run from the part's centre to each hole.

    Holes belong at `angles_deg`, or else evenly round the circle. The pattern may be turned by any angle, and the part
    may lie on either face.
    """
    order = np.argsort(np.angle(spokes))
    count = len(holes)
    angles = np.radians(sorted(angles_deg)) if len(angles_deg) == count else 2 * np.pi * np.arange(count) / count
    layouts = np.array([np.roll(each, n) for each in (angles, -angles[::-1]) for n in range(count)])
    turned = spokes[order] * np.exp(-1j * layouts)
    radius = np.abs(spokes).mean()
    direction = np.exp(1j * np.angle(turned.sum(axis=1, keepdims=True)))
    errors = np.abs(turned - radius * direction)
    errors = errors[errors.max(axis=1).argmin()]
    sigmas = [_sigma_of(hole) for hole in holes]
    return HolePattern(
        Reading(2 * float(radius), 2 * max(sigmas) / math.sqrt(count)),
        Reading(2 * float(errors.max()), 2 * max(sigmas)),
        int(order[errors.argmax()]),
    )


def trace_holes(part: HoledPart, holes: Sequence[Circle], walls_px: Sequence[float]) -> list[HoleRim]:
    """Trace and measure each hole's rim. `walls_px` gives the width at which each one's side wall may show."""
    frame, rim = part.frame, part.rim
    traced = [trace_own_patch(frame.image, [hole], True, (), frame.white_level, part.marks) for hole in holes]
    usual_belt = np.median([each[0].belt for each in traced if each] or [[0.0]], axis=0)
    around = pixels_on_circle(frame.image, complex(rim.x, rim.y), _BELT_SAMPLE_RADII * rim.half_axes[0])
    greys = around.reshape(len(around), -1)[:, :3].mean(axis=1) * (255 / frame.white_level)
    belt = _Belt(usual_belt, float(quick_quantile(greys, LIT_SHARE)))
    return [
        _measure_hole(part, hole, *each, wall_px, belt) if each else HoleRim.of_circle(hole)._replace(is_hidden=True)
        for hole, each, wall_px in zip(holes, traced, walls_px, strict=True)
    ]


def _measure_hole(part: HoledPart, hole: Circle, patch: Patch, trace: RimTrace, wall_px: float, belt: _Belt) -> HoleRim:
    points = part.flattened(np.append(trace.points, trace.centre))
    fit = fit_rim(points[:-1], trace.found, points[-1])
    size, sigma = HoleRim.of_circle(hole).least
    noise = _NOISE_SIGMAS * fit.point_sigma
    # A wall that shows makes a round hole look oval.
    below, above = (max(each - wall_px - fit.point_sigma, 0) for each in fit.two_point)
    burr, chip = (height if height > noise else 0.0 for height in (-fit.defects.min(), fit.defects.max()))
    is_on_mark = bool(patch.marks and patch.marks.cover(hole.outline(8) @ (1, 1j)).any())
    is_plugged = not is_on_mark and abs(patch.level_of(belt.in_holes)) > _PLUG_CONTRAST
    inscribed = Circle(hole.x, hole.y, trace.narrow_px)
    return HoleRim(
        Reading(size - max(below, float(burr)), sigma),
        Reading(size + max(above, float(chip)), sigma),
        is_plugged or is_blocked(patch, inscribed, wall_px, belt.lit),
        trace.gap >= 0,
        trace.hidden > 0,
        trace.contact_px,
    )


def _sigma_of(circle: Circle) -> float:
    return max(circle.radius_sigma, _LEAST_SIGMA_PX)
