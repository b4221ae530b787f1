"""One rim of a part in one frame: its edge points, and why any are missing."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastream.gauging.form import HARMONICS, TERMS, fit_form
from lastream.gauging.patch import Patch
from lastream.gauging.tracing import MAX_REACH, RAY, mark_cracks, scratch, trace
from lastream.geometry import Circle
from lastream.imaging.rays import FILTER_VARIANCE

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


class Neighbour(NamedTuple):
    place: complex
    radius: float
    is_round: bool = True  # otherwise the radius only encloses it


class Outline(NamedTuple):
    """Arrays run over the rays, about one for each pixel of the rim. Places are complex, in the image's pixels."""

    centre: complex
    points: np.ndarray  # on the form where no edge was found
    found: np.ndarray
    gap: np.ndarray  # no edge, since the material is missing
    touched: np.ndarray  # no reliable edge, since a neighbour touches; the rest of the rays without an edge are hidden
    blur_px: tuple[float, float]  # in the directions where it is least and most


def trace_outline(patch: Patch, rim: Circle, is_bore: bool, neighbours: Sequence[Neighbour]) -> Outline:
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
    return Outline(centre, points, found, gap, touched & ~covered, _blur(rays, found, patch.shrink))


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
        clearance = np.abs(places - neighbour.place) - neighbour.radius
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
