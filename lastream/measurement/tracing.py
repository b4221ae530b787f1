"""Traces one rim of a part in one frame: its edge points, and why any are missing."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.imaging.rays import FILTER_VARIANCE
from lastream.jit import Record, inline, kernel, step

_AROUND = np.exp(2j * np.pi * (np.arange(24) + 0.5) / 24)
_LEAST_CONTRAST = 2.0  # levels of the image's own type


HARMONICS = 3  # centre, oval and egg: how a soft ring may lie
TERMS = 2 * HARMONICS + 1  # the mean radius, then the cosine and sine of each harmonic
_ROUNDS = 12
_CUTOFF_SCATTERS, _LEAST_CUTOFF = 4.0, 0.25


MAX_REACH = 40
_MARGIN = 3  # samples beyond the reach, for the slope filter and the peak's neighbours
_NEAR = 3.0  # an edge this far from the expected radius counts for half
_BESIDE = 3  # where the levels on either side of the expected radius are read
_ASIDE = 5  # rays from a crack to the sound material with which it is compared
_CRACK_DEPTH, _CRACK_SCATTERS = 0.3, 7.0

RAY = np.dtype(
    [
        *((name, np.float64) for name in ("cos", "sin", "expected")),
        ("radius", np.float64),  # of the edge
        ("strength", np.float64),  # its slope, or 0 if the ray met none
        ("flatness", np.float64),  # the product of the slopes beside the peak, over its square: 0 sharp, 1 flat
        *((name, np.float64) for name in ("within", "beyond")),  # the image a little inside and outside
    ]
)


_SCOUTS = 48  # rays that find the form, along which the rest are then cast
_LEAST_SLOPE = 0.02  # of the contrast, in a pixel
_WEAK = 0.35  # of the rim's usual slope; under this a ray has met no edge
_LEAST_REACH, _REACH_SHARE = 5, 0.17
_GROUND_LIKE = 0.5
_BARE = 0.15  # with this level beside an edge no neighbour is there: its circle may be that of a mere fragment
_CONTACT_PX, _OVERLAP_PX = 3.0, 1.0  # a neighbour this near disturbs an edge, and one this far over it hides it
_DISTURBED_PX = 0.7
# Motion flattens the slope's peak more than its variance would. For a smear of twice this many standard deviations
# of the blur, the peak looks like that of a Gaussian with this many times the variance.
_SMEAR_HALVES = np.linspace(1e-3, 4, 80)
_SMEAR_FLATTENING = [math.erf(a / 2**0.5) * math.exp(a * a / 2) * (math.pi / 2) ** 0.5 / a for a in _SMEAR_HALVES]


# MERGED The pixels round one part, as a single plane in which its material reads 1 and the ground 0.
class Patch(NamedTuple):
    plane: np.ndarray
    corner: complex  # the image's place of the centre of the plane's first pixel
    shrink: int  # image pixels in one of the plane's
    contrast: float  # between material and ground, in levels of 255
    clipped: float  # share of the places beside the rim that are black or white

    def to_plane(self, place: complex) -> complex:
        return (place - self.corner) / self.shrink

    def level_on(self, circle: Circle, outwards: float) -> float:
        """The median of the plane on a circle that much larger, in the plane's pixels."""
        ring = self.to_plane(complex(circle.x, circle.y)) + max(circle.radius / self.shrink + outwards, 0) * _AROUND
        return float(_middle(_pixels(self.plane, ring)))


def crop_box(shape: tuple[int, ...], x: float, y: float, reach: float) -> tuple[slice, slice]:
    """Rows and columns within reach of a place, as far as the image goes."""
    rows, columns = (
        slice(min(max(int(middle - reach), 0), side), max(min(int(middle + reach) + 2, side), 0))
        for middle, side in ((y, shape[0]), (x, shape[1]))
    )
    return rows, columns


def cut_patch(image: np.ndarray, rim: Circle, wall_px: float, shrink: int, white: int) -> Patch | None:
    """None if the two sides of the rim look the same. Colour is projected onto the step from ground to material."""
    centre, beside = complex(rim.x, rim.y), 2.5 * shrink
    inside, outside = (_pixels(image, centre + (rim.radius + d) * _AROUND) for d in (-min(beside, wall_px / 2), beside))
    ground = np.atleast_1d(_middle(outside))
    step = np.atleast_1d(_middle(inside)) - ground
    size = float(step @ step)
    if size < _LEAST_CONTRAST**2:
        return None
    rows, columns = crop_box(image.shape, rim.x, rim.y, 1.3 * rim.radius + 10 * shrink)
    plane: np.ndarray = image[rows, columns].astype(np.float32)
    if shrink > 1:
        whole = plane[: len(plane) // shrink * shrink, : plane.shape[1] // shrink * shrink]
        plane = cv2.resize(whole, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    plane = cv2.transform(plane, np.append(step, -ground @ step)[None] / size)
    corner = complex(columns.start, rows.start) + (shrink - 1) / 2 * (1 + 1j)
    return Patch(plane, corner, shrink, float(np.abs(step).max()) * 255 / white, _clipped(inside, outside, white))


def _clipped(inside: np.ndarray, outside: np.ndarray, white: int) -> float:
    """A picture with no noise on either side was drawn, not exposed, and its black and white are true."""
    share = np.count_nonzero((inside == 0) | (outside == 0) | (inside >= white) | (outside >= white)) / inside.size
    return float(share) if share and (np.ptp(inside, axis=0).any() or np.ptp(outside, axis=0).any()) else 0.0


def _pixels(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    rows = np.minimum(np.maximum((places.imag + 0.5).astype(int), 0), image.shape[0] - 1)
    return image[rows, np.minimum(np.maximum((places.real + 0.5).astype(int), 0), image.shape[1] - 1)]


def _middle(values: np.ndarray) -> np.ndarray:
    """A median along the first axis, several times as quick as NumPy's on so few values."""
    return np.sort(values, axis=0)[len(values) // 2].astype(float)


# MERGED The smooth form of a rim: its radius as a few harmonics of the angle. What is left over are its local defects.
@kernel
def fit_form(
    points: np.ndarray, usable: np.ndarray, form: np.ndarray, residuals: np.ndarray, work: np.ndarray
) -> float:
    """Fit `form`, which holds a first guess, to complex points that go once round the origin. Gives their scatter.

    Evenly spread points make the harmonics orthogonal, so each round just adds the residuals' own harmonics. Points
    far off pull nothing, and the cutoff for that closes in as the fit improves. `work` is (2, TERMS).
    """
    basis, change = work[0], work[1]
    cutoff, scatter = 0.15 * form[0] + 1, 0.0
    for _ in range(_ROUNDS):
        for term in range(TERMS):
            change[term] = 0.0
        total, squares = 1e-9, 0.0
        for i in range(points.size):
            distance = np.sqrt(points[i].real ** 2 + points[i].imag ** 2) + 1e-12
            residuals[i] = error = distance - _radius_at(
                form, points[i].real / distance, points[i].imag / distance, basis
            )
            weight = usable[i] * max(1 - (error / cutoff) ** 2, 0.0) ** 2
            total, squares = total + weight, squares + weight * error * error
            for term in range(TERMS):
                change[term] += weight * error * basis[term]
        scatter, wider = np.sqrt(squares / total), cutoff
        cutoff = min(cutoff, max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF))
        if _advance(form, change, points.size) < 0.003 and cutoff > 0.8 * wider:
            break
    return 1.15 * scatter  # the weights hide some


@inline
def _radius_at(form: np.ndarray, cos: float, sin: float, basis: np.ndarray) -> float:
    radius, c, s = form[0], 1.0, 0.0
    basis[0] = 1.0
    for harmonic in range(HARMONICS):
        c, s = c * cos - s * sin, s * cos + c * sin
        basis[2 * harmonic + 1], basis[2 * harmonic + 2] = c, s
        radius += form[2 * harmonic + 1] * c + form[2 * harmonic + 2] * s
    return radius


@step
def _advance(form: np.ndarray, change: np.ndarray, count: int) -> float:
    largest = 0.0
    for term in range(TERMS):
        move = change[term] * (2 if term else 1) / count
        form[term] += move
        largest = max(largest, abs(move))
    return largest


# MERGED The edge of a rim on every ray, however far it strays. Unlike the detector, this keeps the outliers.
def scratch() -> np.ndarray:
    return np.zeros((2, 2 * (MAX_REACH + _MARGIN) + 1))


@kernel
def trace(plane: np.ndarray, x: float, y: float, reach: int, least: float, rays: np.ndarray, work: np.ndarray) -> None:
    """On each ray, find the edge at which the plane falls outwards. Slopes under `least` are no edge."""
    half = reach + _MARGIN
    samples, slopes = work[0], work[1]
    for ray in rays:
        for k in range(2 * half + 1):
            distance = max(ray.expected + k - half, 0.0)
            samples[k] = _bilinear(plane, x + distance * ray.cos, y + distance * ray.sin)
        for k in range(2, 2 * half - 1):
            slopes[k] = (samples[k - 2] - samples[k + 2] + 2 * (samples[k - 1] - samples[k + 1])) / 8
        ray.within, ray.beyond = samples[half - _BESIDE], samples[half + _BESIDE]
        _place_edge(slopes, half, reach, least, ray)


@inline
def _bilinear(plane: np.ndarray, x: float, y: float) -> float:
    x, y = min(max(x, 0.0), plane.shape[1] - 1.001), min(max(y, 0.0), plane.shape[0] - 1.001)
    column, row = int(x), int(y)
    top = plane[row, column] + (x - column) * (plane[row, column + 1] - plane[row, column])
    bottom = plane[row + 1, column] + (x - column) * (plane[row + 1, column + 1] - plane[row + 1, column])
    return top + (y - row) * (bottom - top)


@step
def _place_edge(slopes: np.ndarray, half: int, reach: int, least: float, ray: Record) -> None:
    best, best_merit = 0, 0.0
    for k in range(half - reach, half + reach + 1):
        if slopes[k] > least and slopes[k] > slopes[k - 1] and slopes[k] >= slopes[k + 1]:
            merit = slopes[k] / (1 + abs(k - half) / _NEAR)
            if merit > best_merit:
                best, best_merit = k, merit
    ray.radius, ray.strength, ray.flatness = ray.expected, 0.0, 0.0
    if best:
        before, peak, after = slopes[best - 1], slopes[best], slopes[best + 1]
        ray.radius += best - half + 0.5 * (after - before) / (2 * peak - before - after)
        ray.strength, ray.flatness = peak, max(before, 0.0) * max(after, 0.0) / (peak * peak)


@kernel
def mark_cracks(rays: np.ndarray, material: np.ndarray, cracked: np.ndarray) -> None:
    """A cut narrower than the blur leaves the edge in its place, but fainter, with a dip in the material behind it."""
    count, scatter = rays.size, 0.0
    for i in range(count):
        scatter += min(abs(material[i] - material[i - _ASIDE]), _CRACK_DEPTH) / count
    for i in range(count):
        ray, before, after = rays[i], i - _ASIDE, (i + _ASIDE) % count
        dips = min(material[before], material[after]) - material[i] > max(_CRACK_DEPTH, _CRACK_SCATTERS * scatter)
        fades = ray.strength < (1 - _CRACK_DEPTH) * min(rays[before].strength, rays[after].strength)
        cracked[i] = dips and fades and abs(ray.radius - ray.expected) < 1


# MERGED One rim of a part in one frame: its edge points, and why any are missing.
class Neighbour(NamedTuple):
    position: complex
    radius: float
    is_round: bool = True  # otherwise the radius only encloses it


class RimTrace(NamedTuple):
    """Arrays run over the rays, about one for each pixel of the rim. Places are complex, in the image's pixels."""

    centre: complex
    points: np.ndarray  # on the form where no edge was found
    found: np.ndarray
    gap: np.ndarray  # no edge, since the material is missing
    touched: np.ndarray  # no reliable edge, since a neighbour touches; the rest of the rays without an edge are hidden
    blur_px: tuple[float, float]  # in the directions where it is least and most


def trace_rim(patch: Patch, rim: Circle, is_bore: bool, neighbours: Sequence[Neighbour]) -> RimTrace:
    centre, radius = complex(rim.x, rim.y), rim.radius / patch.shrink
    origin, plane = patch.to_plane(centre), 1 - patch.plane if is_bore else patch.plane
    reach, work = min(max(_LEAST_REACH, int(_REACH_SHARE * radius)), MAX_REACH), scratch()

    def cast(count: int, form: np.ndarray, least: float) -> np.ndarray:
        rays, basis = _fan(count)
        rays = rays.view(np.uint8).copy().view(RAY)  # NumPy copies records field by field
        rays["expected"] = basis @ form
        trace(plane, origin.real, origin.imag, reach, least, rays, work)
        return rays

    form = np.array([radius] + [0.0] * (TERMS - 1))
    scouts = cast(_SCOUTS, form, _LEAST_SLOPE)
    least = max(_WEAK * np.sort(scouts["strength"])[_SCOUTS * 2 // 3], _LEAST_SLOPE)
    fit_form(
        scouts["radius"] * directions(_SCOUTS),
        scouts["strength"] > least,
        form,
        np.empty(_SCOUTS),
        np.empty((2, TERMS)),
    )
    rays = cast(max(_SCOUTS, 8 * round(2 * np.pi * radius / 8)), form, least)

    material, ground = (1 - rays["beyond"], 1 - rays["within"]) if is_bore else (rays["within"].copy(), rays["beyond"])
    cracked = np.empty(len(rays), bool)
    mark_cracks(rays, material, cracked)
    found = (rays["strength"] > 0) & ~cracked
    gap = cracked | (~found & (material < _GROUND_LIKE))
    along = patch.shrink * directions(len(rays))
    touched = covered = np.zeros(len(rays), bool)
    if neighbours:
        touched, covered = _near(centre + rays["expected"] * along, rays, neighbours) & ~(found & (abs(ground) < _BARE))
        found, gap = found & ~(touched | covered), gap & ~(touched | covered)
    points = centre + np.where(found, rays["radius"], rays["expected"]) * along
    return RimTrace(centre, points, found, gap, touched & ~covered, _blur(rays, found, patch.shrink))


@lru_cache(256)
def directions(count: int) -> np.ndarray:
    return np.exp(2j * np.pi * np.arange(count) / count)


@lru_cache(256)
def _fan(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Blank rays, and the matrix that turns a form into their radii."""
    rays, along = np.zeros(count, RAY), directions(count)
    rays["cos"], rays["sin"] = along.real, along.imag
    waves = [part for k in range(1, HARMONICS + 1) for part in ((along**k).real, (along**k).imag)]
    return rays, np.column_stack([np.ones(count), *waves])


def _near(places: np.ndarray, rays: np.ndarray, neighbours: Sequence[Neighbour]) -> np.ndarray:
    """Two rows: the rays that a neighbour may touch, and those that it may cover."""
    touched, covered = marks = np.zeros((2, len(places)), bool)
    for neighbour in neighbours:
        clearance = np.abs(places - neighbour.position) - neighbour.radius
        if neighbour.is_round:
            is_overlap = clearance.min() < -_OVERLAP_PX - 0.02 * neighbour.radius
            (covered if is_overlap else touched)[clearance < _CONTACT_PX] = True
        else:
            disturbed = (rays["strength"] == 0) | (np.abs(rays["radius"] - rays["expected"]) > _DISTURBED_PX)
            covered |= (clearance < _CONTACT_PX) & disturbed
    return marks


def _blur(rays: np.ndarray, found: np.ndarray, shrink: int) -> tuple[float, float]:
    """A Gaussian slope of variance v has a flatness of exp(-1/v). Motion makes it vary twice round the rim."""
    count = max(int(np.count_nonzero(found)), 1)
    mean = float(rays["flatness"] @ found) / count
    swing = 2 * abs(((rays["flatness"] - mean) * found) @ directions(len(rays)) ** 2) / count
    low, high = (-1 / math.log(min(max(flatness, 0.05), 0.98)) for flatness in (mean - swing, mean + swing))
    smear_variance = low * float(np.interp(high / low, _SMEAR_FLATTENING, _SMEAR_HALVES)) ** 2 / 3
    least = max(low - FILTER_VARIANCE, 0.1)
    return shrink * math.sqrt(least), shrink * math.sqrt(least + smear_variance)
