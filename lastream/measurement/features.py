"""Measures what a round part has besides its rims: holes or balls, teeth, and rings. Lengths are in pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import directions, sample
from lastream.values.frame import Frame, grey_levels
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading

LEAST_TEETH = 5
_LEAST_HOLE_SCORE = 0.6
_LEAST_SIGMA_PX = 0.03
_MOST_RADIUS_PX = 256  # a larger part is shrunk, which bounds the work
_TOOTH_SPAN = (0.6, 1.35)  # in radii; the pose may lie on the tips or on the roots
_LEAST_TOOTH_LEVELS, _TOOTH_POWER = 8.0, 0.4  # their wave's height, and its share of all that varies round its ring
_RING_RAYS = 128
LEAST_RING_SLOPE = 2.0  # in levels a pixel


class HolePattern(NamedTuple):
    diameters: list[Reading]
    pitch_circle: Reading  # its diameter
    position: Reading  # the diameter of the least zone round each hole's true place that holds all their centres
    worst: int  # the hole that is farthest from its place


class Teeth(NamedTuple):
    present: int
    pitches: int  # as many as would fit
    tip_diameter: Reading
    root_diameter: Reading


def holes_among(rims: Sequence[Circle], centre: complex, radius_px: float | None = None) -> list[Circle]:
    """The circles that lie off a part's centre. Of those round one place, that with the nearest radius or the least."""
    holes: list[Circle] = []
    for rim in sorted(rims, key=lambda rim: abs(rim.radius - (radius_px or 0))):
        is_apart = all(math.dist(rim[:2], hole[:2]) > max(rim.radius, hole.radius) for hole in holes)
        if is_apart and rim.score >= _LEAST_HOLE_SCORE and abs(complex(rim.x, rim.y) - centre) > rim.radius:
            holes.append(rim)
    return holes


def fit_pattern(holes: Sequence[Circle], spokes: np.ndarray, angles_deg: Sequence[float] = ()) -> HolePattern:
    """`spokes` run from the part's centre to each hole. Holes belong at `angles_deg`, or else evenly round the circle.

    The pattern may be turned by any angle, and the part may lie on either face.
    """
    order, count = np.argsort(np.angle(spokes)), len(holes)
    angles = np.radians(sorted(angles_deg)) if len(angles_deg) == count else 2 * np.pi * np.arange(count) / count
    layouts = np.array([np.roll(each, n) for each in (angles, -angles[::-1]) for n in range(count)])
    turned = spokes[order] * np.exp(-1j * layouts)
    radius, direction = np.abs(spokes).mean(), np.exp(1j * np.angle(turned.sum(axis=1, keepdims=True)))
    errors = np.abs(turned - radius * direction)
    errors = errors[errors.max(axis=1).argmin()]
    sigmas = [max(hole.radius_sigma, _LEAST_SIGMA_PX) for hole in holes]
    return HolePattern(
        [Reading(2 * hole.radius, 2 * sigma) for hole, sigma in zip(holes, sigmas, strict=True)],
        Reading(2 * float(radius), 2 * max(sigmas) / math.sqrt(count)),
        Reading(2 * float(errors.max()), 2 * max(sigmas)),
        int(order[errors.argmax()]),
    )


def find_teeth(frame: Frame, pose: Circle) -> Teeth | None:
    """Teeth are one harmonic that fills the rings from their roots to their tips. None if there are none."""
    radii, rings, pitch_px = _rings(frame, pose, _TOOTH_SPAN[0] * pose.radius, _TOOTH_SPAN[1] * pose.radius)
    spectra = np.fft.rfft(rings) * (2 / rings.shape[1])
    power = np.abs(spectra[:, LEAST_TEETH:]) ** 2
    if not power.size:
        return None
    pitches = LEAST_TEETH + int(power.sum(axis=0).argmax())
    heights = np.abs(spectra[:, pitches])
    best = int(heights.argmax())
    if heights[best] < _LEAST_TOOTH_LEVELS or heights[best] ** 2 < _TOOTH_POWER * power[best].sum():
        return None
    root, tip = (_half_height(radii[best::way], heights[best::way]) for way in (-1, 1))
    if root is None or tip is None:
        return None
    # Each pitch is read from its middle to its ends, halfway up the teeth, which a missing one leaves level.
    middle = int(np.abs(radii - (root + tip) / 2).argmin())
    crests = (np.arange(pitches) - np.angle(spectra[middle, pitches]) / (2 * np.pi)) / pitches
    places = np.arange(rings.shape[1]) / rings.shape[1]
    crest, before, after = (np.interp(crests + n / 2 / pitches, places, rings[middle], period=1) for n in (0, -1, 1))
    # Whether teeth are the crests or the troughs, one that is missing flattens both its flanks.
    flanks = np.concatenate([crest - before, crest - after])
    missing = math.ceil(np.count_nonzero(flanks < np.median(flanks) / 3) / 2)
    return Teeth(pitches - missing, pitches, Reading(2 * tip, 0.1 * pitch_px), Reading(2 * root, 0.1 * pitch_px))


class RadialProfile(NamedTuple):
    """How steeply the mean level changes from a part's centre outwards. A ring is a peak."""

    radii: np.ndarray
    slopes: np.ndarray  # in levels a pixel, whatever their sign

    @classmethod
    def of(cls, frame: Frame, pose: Circle) -> "RadialProfile":
        radii, rings, pitch_px = _rings(frame, pose, 0.0, 1.1 * pose.radius + 4, _RING_RAYS)
        return cls(radii, np.abs(np.gradient(np.median(rings, axis=1))) / pitch_px)

    def ring_between(self, least_px: float, greatest_px: float) -> Reading | None:
        """The diameter of the steepest one, or None if there is none."""
        slopes = self.slopes
        is_peak = (slopes[1:-1] > slopes[:-2]) & (slopes[1:-1] >= slopes[2:]) & (slopes[1:-1] >= LEAST_RING_SLOPE)
        peaks = 1 + np.flatnonzero(is_peak & (2 * self.radii[1:-1] >= least_px) & (2 * self.radii[1:-1] <= greatest_px))
        if not len(peaks):
            return None
        n, pitch_px = peaks[slopes[peaks].argmax()], self.radii[1] - self.radii[0]
        before, peak, after = slopes[n - 1 : n + 2]
        radius = self.radii[n] + pitch_px * (after - before) / (2 * (2 * peak - before - after))
        return Reading(2 * float(radius), 0.05 * float(pitch_px))


def _rings(frame: Frame, pose: Circle, inner: float, outer: float, rays: int = 0) -> tuple[np.ndarray, np.ndarray, int]:
    """Their radii, their grey levels by ring and ray, and their pitch. By default there is a ray for each pixel."""
    shrink = math.ceil(pose.radius / _MOST_RADIUS_PX)
    box = crop_box(frame.image.shape, pose.x, pose.y, outer * pose.half_axes[0] / pose.radius + 2 * shrink)
    crop = Crop.of(frame.image, box).shrunk(shrink).converted(lambda pixels: grey_levels(pixels, frame.white_level))
    radii, units = np.arange(inner, outer, shrink), directions(rays or 32 * math.ceil(pose.radius / shrink / 5))
    grid = complex(pose.x, pose.y) + np.outer(radii, units + pose.oval / pose.radius * units.conj())
    return radii, sample(crop.pixels, crop.from_image(grid)), shrink


def _half_height(radii: np.ndarray, heights: np.ndarray) -> float | None:
    """Where heights that start at their peak first fall to half of it."""
    n = int((heights < heights[0] / 2).argmax())
    return float(np.interp(heights[0] / 2, heights[[n, n - 1]], radii[[n, n - 1]])) if n else None
