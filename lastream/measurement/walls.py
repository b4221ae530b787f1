"""Corrects a rim's edge points for the lens, the part's side wall and the light.

Off the camera's axis a part shows its wall on the side that faces the axis, and in its bore on the far side.
An edge there lies anywhere from the top of the wall, if that is dark, to its foot, if it is lit like the face.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from lastream.calibration.model import BIAS_TERMS, Calibration, PlaneMap, RimBias, point_in_mm, wall_step_mm
from lastream.detection.ellipse import length
from lastream.imaging.crop import Crop
from lastream.imaging.sampling import as_points, as_positions
from lastream.kernels.jit import float32, inline, kernel, step
from lastream.kernels.simd import LANES, Vector, full, load, store
from lastream.measurement.casting import ray_waves
from lastream.measurement.fit import SMOOTHED_SCATTER, defect_at, fit_points, polar_of, radii_of, solve_in_place
from lastream.measurement.material import levels_at

_Widths = TypeVar("_Widths", float, np.ndarray)

# A profile is the material levels along a ray, one patch pixel apart, from inside the material across its edge.
PROFILE_SAMPLES = 12
_SAMPLES_INSIDE = 5  # before the one on the edge
_TONE_SAMPLES = (0, 1, 8, 9)  # two on the material and two beyond it
_SHAPE_SAMPLES = 9  # those from the second on give the edge's shape
NO_PROFILES = np.zeros((PROFILE_SAMPLES, 0), np.float32)

_MOST_BIAS_PX = 1.5  # a correction is at most this much, plus the wall's own width
_THIN_WALL_PX = 0.7  # a wall that is narrower only blurs the edge
_NO_WALL_PX = 0.05
_SHARE_PRIOR = 0.05  # the weight of the guess that the edge lies halfway down the wall
_NOISE_MISFIT = 1.5  # noise alone leaves a misfit of this many times a point's sigma
_DISTRUST = 3.0  # how quickly rays on a wall lose their weight as the misfit exceeds that
# The uncertainty of a diameter whose wall was fitted without masters. These were set on ray-traced washers.
_SIGMA_PER_WALL_PX = 0.06
_MOST_WALL_SIGMA_PX = 0.06
_SIGMA_PER_MISFIT = 0.7


class RimEdges(NamedTuple):
    """A rim's edge points on the plane of the part's top face, in pixels of the scale at its centre.

    Arrays run over the rays, and positions are complex.
    """

    points: np.ndarray
    found: np.ndarray
    centre: complex
    normals: np.ndarray  # out of the material
    walls: np.ndarray  # how wide the side wall shows
    widest_px: float  # the greatest of those
    place: complex  # of the part in the picture, from its middle and in half widths
    profiles: np.ndarray  # float32, by [sample, ray]
    tones: tuple[float, float, float]  # the belt's level and the step to the material, over white; the clipped share


class Correction(NamedTuple):
    points: np.ndarray
    trust: np.ndarray | None  # each ray's weight, up to 1
    sigma_px: float  # the uncertainty that the correction leaves in a diameter
    oval_px: float  # how far it may spread the caliper sizes of a round part


def on_plane(
    calibration: Calibration, mm_per_px: float, points: np.ndarray, centre: complex, is_bore: bool, growth_px: float
) -> tuple[np.ndarray, complex, np.ndarray, np.ndarray, float]:
    """Map a rim from the image to the top face, and move its points `growth_px` away from its centre.

    Return the points, the centre, the normals, the walls and the widest wall, as a RimEdges has them.
    """
    mapped = points.copy()
    normals = np.empty_like(points)
    walls = np.empty(len(points))
    centre, widest_px = _map_rim(calibration.plane, mm_per_px, centre, is_bore, growth_px, mapped, normals, walls)
    return mapped, centre, normals, walls, widest_px


@kernel
def _map_rim(
    plane: PlaneMap,
    mm_per_px: float,
    centre: complex,
    is_bore: bool,
    growth_px: float,
    points: np.ndarray,
    normals: np.ndarray,
    walls: np.ndarray,
) -> tuple[complex, float]:
    px_per_mm = 1 / mm_per_px
    centre_mm = point_in_mm(plane, centre)
    for i in range(len(points)):  # in a short loop of its own, the processor works on several points at once
        points[i] = point_in_mm(plane, points[i])
    widest_px = 0.0
    for i in range(len(points)):
        spoke = points[i] - centre_mm
        direction = spoke * (1 / length(spoke))
        normals[i] = -direction if is_bore else direction
        walls[i] = max((wall_step_mm(plane, points[i]) * normals[i].conjugate()).real * px_per_mm, 0.0)
        widest_px = max(widest_px, walls[i])
        points[i] = points[i] * px_per_mm + growth_px * direction
    return centre_mm * px_per_mm, widest_px


def read_profiles(levels: Crop, points: np.ndarray, is_bore: bool) -> np.ndarray:
    """Return the profile of each ray of a traced rim, by [sample, ray]. The rays fill whole vectors."""
    profiles = np.empty((PROFILE_SAMPLES, len(points)), np.float32)
    _read_profiles(levels.pixels, levels.origin, levels.shrink, points, ray_waves(len(points)), is_bore, profiles)
    return profiles


@kernel
def _read_profiles(
    levels: np.ndarray,
    origin: complex,
    shrink: int,
    points: np.ndarray,
    waves: np.ndarray,
    is_bore: bool,
    profiles: np.ndarray,
) -> None:
    for i in range(len(points)):  # the first two rows hold the points until their samples are read
        profiles[0, i] = (points[i].real - origin.real) / shrink
        profiles[1, i] = (points[i].imag - origin.imag) / shrink
    for i in range(0, len(points), LANES):
        x, y = load(profiles[0], i, LANES), load(profiles[1], i, LANES)
        cos, sin = load(waves[1], i, LANES), load(waves[2], i, LANES)
        for k in range(PROFILE_SAMPLES):
            distance = _SAMPLES_INSIDE - k if is_bore else k - _SAMPLES_INSIDE
            store(profiles[k], i, levels_at(levels, x + distance * cos, y + distance * sin))


def correct_edges(edges: RimEdges, bias: RimBias | None) -> Correction:
    """Move the points to the true rim, by the bias that masters have shown.

    Without masters, they are moved by that share of the wall's width which makes the rim roundest.
    """
    shows_wall = edges.widest_px > _NO_WALL_PX
    if not (bias or shows_wall):
        return Correction(edges.points, None, 0.0, 0.0)
    points = np.empty_like(edges.points)
    trust = np.empty(len(points))
    if bias:
        terms = _bias_terms(edges)
        _remove_bias(edges, terms, np.array(bias.weights), bias.wall_scatter / bias.scatter_px, points, trust)
        return Correction(points, trust if shows_wall else None, bias.sigma_px, bias.oval_px)
    _, block, scatter = fit_points(edges.points, edges.found, edges.centre)
    sigma_px = _remove_wall(edges, block, SMOOTHED_SCATTER * scatter, np.zeros((5, 5)), points, trust)
    return Correction(points, trust, sigma_px, 0.0)


@kernel
def _remove_bias(
    edges: RimEdges, terms: np.ndarray, weights: np.ndarray, distrust: float, points: np.ndarray, trust: np.ndarray
) -> None:
    """Fill `points` and `trust`. The first row of `terms` is overwritten."""
    shifts = terms[0]
    for i in range(0, len(points), LANES):
        store(shifts, i, radii_of(weights, terms, i))
    for i in range(len(points)):
        shift = min(max(shifts[i], -_MOST_BIAS_PX), edges.walls[i] + _MOST_BIAS_PX)
        points[i] = edges.points[i] - shift * edges.normals[i]
        trust[i] = trust_of(edges.walls[i], distrust)


@kernel
def _remove_wall(
    edges: RimEdges, block: np.ndarray, point_sigma: float, sums: np.ndarray, points: np.ndarray, trust: np.ndarray
) -> float:
    """Fill `points` and `trust`, and return the uncertainty that is left in a diameter.

    Least squares explain each point's distance from the centre by a radius, an offset in x and y, and a share of the
    wall's width. `block` is from `fit_points`, and `sums` is zeroed scratch space for the normal equations.
    """
    walls, widest_px = edges.walls, edges.widest_px
    mean_wall_px = 0.0
    polar = polar_of(block)
    is_usable = polar.spare  # the ray found an edge that the wall can explain, and no burr or chip
    for i in range(len(points)):
        mean_wall_px += walls[i] / len(points)
        is_usable[i] = edges.found[i] & (abs(defect_at(polar, len(points), i)) < walls[i] + _MOST_BIAS_PX / 2)
    for i in range(len(points)):
        if is_usable[i]:
            terms = _wall_terms(edges, mean_wall_px, i)
            for row in range(4):
                for column in range(5):
                    sums[row, column] += terms[row] * terms[column]
    used = sums[0, 0]
    for row in range(4):
        sums[row, row] += _SHARE_PRIOR if row == 3 else 1e-9
    sums[3, 4] += _SHARE_PRIOR / 2
    solve_in_place(sums[:4])
    squares = 0.0
    for i in range(len(points)):
        if is_usable[i]:
            _, x, y, wall, distance = _wall_terms(edges, mean_wall_px, i)
            squares += (distance - sums[0, 4] - sums[1, 4] * x - sums[2, 4] * y - sums[3, 4] * wall) ** 2
    misfit = np.sqrt(squares / used) if used else widest_px
    # A misfit beyond the noise of single points shows that the wall's tone changes along it.
    unevenness = np.sqrt(max((misfit / max(point_sigma, 1e-3)) ** 2 - _NOISE_MISFIT**2, 0))
    share = min(max(sums[3, 4], 0.0), 1.0)
    for i in range(len(points)):
        points[i] = edges.points[i] - share * walls[i] * edges.normals[i]
        trust[i] = trust_of(walls[i], _DISTRUST * unevenness / widest_px)
    return min(_SIGMA_PER_WALL_PX * widest_px, _MOST_WALL_SIGMA_PX) + _SIGMA_PER_MISFIT * min(misfit, widest_px)


@inline
def _wall_terms(edges: RimEdges, mean_wall_px: float, i: int) -> tuple[float, float, float, float, float]:
    """Return a ray's four terms, and then its point's distance from the centre, which is negative in a bore."""
    normal = edges.normals[i]
    distance = ((edges.points[i] - edges.centre) * normal.conjugate()).real
    return 1.0, normal.real, normal.imag, edges.walls[i] - mean_wall_px, distance


def wall_widths(calibration: Calibration | None, points: np.ndarray, outwards: np.ndarray) -> np.ndarray:
    """Return how wide the side wall shows at a rim's points in the image.

    The unit is the length of the steps `outwards`, which lead off the material.
    """
    if not (calibration and calibration.model and calibration.model.camera_distance_mm):
        return np.zeros(len(points))
    tops = as_positions(calibration.to_mm(as_points(points)))
    feet = as_positions(calibration.to_px(as_points(tops + calibration.wall_steps_mm(tops))))
    return np.asarray(np.maximum(((feet - points) / outwards).real, 0))


@step
def trust_of(walls_px: _Widths, distrust_per_px: float) -> _Widths:
    """Return the weight of a ray in a fit, from 1 down to 0 as the wall that shows on it widens."""
    return 1 / (1 + (distrust_per_px * walls_px) ** 2)


def bias_terms(edges: RimEdges) -> np.ndarray:
    """Return the terms of each ray's bias, by [ray, term]. A RimBias holds a weight for each term."""
    return _bias_terms(edges).T.astype(float, order="C")


def _bias_terms(edges: RimEdges) -> np.ndarray:
    terms = np.empty((BIAS_TERMS, len(edges.points)), np.float32)
    _fill_bias_terms(edges, terms)
    return terms


@kernel
def _fill_bias_terms(edges: RimEdges, terms: np.ndarray) -> None:
    """Calibration files hold a weight for each term, so a change here needs a new version of their format."""
    belt, contrast, clipped = edges.tones
    place_x, place_y = edges.place.real, edges.place.imag
    for i in range(len(edges.points)):  # the first three rows hold these as float32 until their terms are written
        terms[0, i], terms[1, i], terms[2, i] = edges.walls[i], edges.normals[i].real, edges.normals[i].imag
    for i in range(0, len(edges.points), LANES):
        wall, x, y = _at(terms, 0, i), _at(terms, 1, i), _at(terms, 2, i)
        one = full(1, float32, LANES)
        # The side that the ray is on, and the part's place in the picture.
        sides = (one, x, y, x * x - y * y, 2 * x * y)
        row = _append(terms, 0, i, sides, one)
        place = (one * place_x, one * place_y, one * (place_x**2 + place_y**2), one * clipped)
        row = _append(terms, row, i, place, one)
        xx, yy, xy, yx = place_x * x, place_y * y, place_x * y, place_y * x
        row = _append(terms, row, i, (xx - yy, xy + yx, xx + yy, yx - xy), one)
        # The wall, by side.
        row = _append(terms, row, i, sides, wall)
        row = _append(terms, row, i, (one, x, y), wall * wall)
        row = _append(terms, row, i, (one, x, y), min(wall, _THIN_WALL_PX))
        # The light on either side of the edge, by which a camera's gamma moves it.
        for sample in _TONE_SAMPLES:
            store(terms[row], i, belt + contrast * _at(edges.profiles, sample, i))
            row += 1
        just_beyond = _at(terms, row - 2, i)
        store(terms[row], i, just_beyond * just_beyond)
        # The shape of the edge's profile, alone and times the wall.
        beyond = 0.5 * (_at(edges.profiles, PROFILE_SAMPLES - 2, i) + _at(edges.profiles, PROFILE_SAMPLES - 1, i))
        height = max(_at(edges.profiles, 0, i) - beyond, 0.3)
        for sample in range(1, 1 + _SHAPE_SAMPLES):
            shape = min(max((_at(edges.profiles, sample, i) - beyond) / height, -0.5), 1.5)
            store(terms[row + sample], i, shape)
            store(terms[row + _SHAPE_SAMPLES + sample], i, wall * shape)


@inline
def _at(rows: np.ndarray, row: int, first: int) -> Vector:
    return load(rows[row], first, LANES)


@inline
def _append(terms: np.ndarray, row: int, first: int, values: tuple[Vector, ...], factor: Vector) -> int:
    """Store each vector, times a factor, in the rows from `row` on. Return the next free row."""
    for value in values:
        store(terms[row], first, factor * value)
        row += 1
    return row
