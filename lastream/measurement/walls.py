"""Takes out of a rim's edge points what a part's side wall and the light put into them.

Off the camera's axis a part shows its wall on the side that faces the axis, and in its bore on the far side.
An edge there lies anywhere from the top of the wall, if that is dark, to its foot, if it is lit like the face.
"""

import math
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration, RimBias
from lastream.imaging.sampling import as_points, as_positions
from lastream.measurement.fit import fit_rim

PROFILE_PX = np.arange(-5.0, 7.0)  # along a ray from its edge, out of the material, in the patch's pixels

_MOST_BIAS_PX = 1.5  # beside the wall's own width
_THIN_WALL_PX = 0.7  # a wall that is narrower only blurs the edge
_NO_WALL_PX = 0.05
_NOISE_MISFIT, _DISTRUST = 1.5, 3.0
_DOUBT_PER_PX, _MOST_DOUBT_PX, _DOUBT_PER_MISFIT = 0.06, 0.06, 0.7  # set on ray-traced washers


class RimEdges(NamedTuple):
    """Arrays run over the rays. Positions are complex, in the top face's plane and in pixels of its scale."""

    points: np.ndarray
    found: np.ndarray
    centre: complex
    normals: np.ndarray  # out of the material
    walls: np.ndarray  # how wide the wall shows
    widest_px: float  # the greatest of those
    place: complex  # of the part in the picture, from its middle and in half widths
    profiles: np.ndarray  # the material levels at PROFILE_PX
    tones: tuple[
        float, float, float
    ]  # the belt's level and the step to the material, as shares of white, and the share that clips


class Correction(NamedTuple):
    points: np.ndarray
    trust: np.ndarray | None  # each ray's weight, up to 1
    sigma_px: float  # what it may leave in a diameter
    oval_px: float  # and how far it may spread the two-point sizes of a round part


def correct(edges: RimEdges, bias: RimBias | None) -> Correction:
    """By what masters have shown or, without them, by the share of the wall that makes the rim roundest."""
    walls, widest = edges.walls, edges.widest_px
    if bias:
        shift = (describe(edges) @ bias.weights).clip(-_MOST_BIAS_PX, walls + _MOST_BIAS_PX)
        trust = trust_of(walls, bias.wall_scatter / bias.scatter_px) if widest > _NO_WALL_PX else None
        return Correction(edges.points - shift * edges.normals, trust, bias.sigma_px, bias.oval_px)
    if widest <= _NO_WALL_PX:
        return Correction(edges.points, None, 0.0, 0.0)
    fit, units = fit_rim(edges.points, edges.found, edges.centre), edges.normals
    outwards = np.abs(edges.points - edges.centre) * np.sign(((edges.points - edges.centre) / units).real)
    usable = edges.found & (np.abs(fit.defects) < walls + _MOST_BIAS_PX / 2)
    terms = np.column_stack([np.ones(len(units)), units.real, units.imag, walls - walls.mean()])[usable]
    prior = np.diag([1e-9, 1e-9, 1e-9, 0.05])
    weights = np.linalg.solve(terms.T @ terms + prior, terms.T @ outwards[usable] + prior[3] / 2)
    squares = (outwards[usable] - terms @ weights) ** 2
    misfit = math.sqrt(squares.mean()) if usable.any() else widest
    doubt = min(_DOUBT_PER_PX * widest, _MOST_DOUBT_PX) + _DOUBT_PER_MISFIT * min(misfit, widest)
    # The less of the misfit is the noise of single points, the more the wall's tone changes along it.
    unevenness = math.sqrt(max((misfit / max(fit.point_sigma, 1e-3)) ** 2 - _NOISE_MISFIT**2, 0))
    shift = min(max(weights[3], 0.0), 1.0) * walls
    return Correction(edges.points - shift * units, trust_of(walls, _DISTRUST * unevenness / widest), doubt, 0.0)


def wall_widths(calibration: Calibration | None, points: np.ndarray, outwards: np.ndarray) -> np.ndarray:
    """How wide the wall shows at a rim's points in the image, in the steps `outwards` that lead off the material."""
    if not (calibration and calibration.model and calibration.model.camera_distance_mm):
        return np.zeros(len(points))
    tops = as_positions(calibration.to_mm(as_points(points)))
    feet = as_positions(calibration.to_px(as_points(tops + calibration.wall_steps_mm(tops))))
    return np.asarray(np.maximum(((feet - points) / outwards).real, 0))


def trust_of(walls: np.ndarray, per_px: float) -> np.ndarray:
    return np.asarray(1 / (1 + (per_px * walls) ** 2))


def describe(edges: RimEdges) -> np.ndarray:
    """For each ray the terms of its bias: the light's side and level, the place, the wall and the profile.

    A calibration holds a weight for each, so a change here needs a new version of its format.
    """
    normals, walls, place, profiles = edges.normals, edges.walls[:, None], edges.place, edges.profiles
    belt, step, clipped = edges.tones
    levels = belt + step * profiles[:, [0, 1, 8, 9]]  # gamma moves an edge by the light on its two sides
    waves = np.column_stack([normals, normals**2, place * normals, place * normals.conj()]).view(float)
    sides = np.column_stack([np.ones(len(normals)), waves[:, :4]])
    places = sides[:, :1] * (place.real, place.imag, abs(place) ** 2, clipped)
    face, beyond = profiles[:, :1], profiles[:, -2:].mean(axis=1, keepdims=True)
    shape = ((profiles[:, 1:-2] - beyond) / np.maximum(face - beyond, 0.3)).clip(-0.5, 1.5)
    of_walls = walls * sides, walls**2 * sides[:, :3], np.minimum(walls, _THIN_WALL_PX) * sides[:, :3]
    return np.hstack([sides, places, waves[:, 4:], *of_walls, levels, levels[:, 2:3] ** 2, shape, walls * shape])
