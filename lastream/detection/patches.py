"""Patches with the learned part's tones, which are found by trying random places.

A whole patch gives an action, even where Canny finds no edge. A smaller one shows where Canny is worth running.
"""

import numpy as np

from lastream.detection.actions import POINTS, set_action
from lastream.detection.ellipse import contains, place_in_image, rough_level
from lastream.detection.suppression import is_due_for_refit
from lastream.detection.tones import OUTER, PATCH_ODDS, is_dish, log_odds, radius_at, random_places, read_tones
from lastream.imaging.pyramid import Level, Pyramid, from_level, level_of
from lastream.kernels.jit import Record, float32, inline, int64, step, uint64
from lastream.kernels.simd import LANES, Vector, bits, first_bit, full, lane, where

_RING = np.exp(2j * np.pi * np.arange(POINTS) / POINTS)
_WHOLE_RADII, _SMALL_RADII = 0.6, 0.25  # the size of the ring of points that tests a place, in the part's radii
_SMALL_DENSITY = 6.0  # places tried for a small patch, to each area of a part
_HOPELESS_ODDS = -1.5  # a place is given up when its points have fallen this far short of PATCH_ODDS in all
_GIVEN_UP = -99


@step
def propose_patches(pyramid: Pyramid, model: Record, density: float, actions: np.ndarray, rng: np.ndarray) -> int:
    """Try random places, `density` of them to a part's area. Make an action of each that has the part's tones."""
    level = rough_level(pyramid, model.radius)
    image = level_of(pyramid, level)
    count = 0
    for _ in range(_vectors_of_places(pyramid, model, density)):
        x, y = random_places(image, rng)
        surplus = _surplus_odds(image, model, x, y, _WHOLE_RADII * model.radius / (1 << level), int64(1))
        lanes = bits(surplus > 0)
        while lanes and count < actions.size:
            i = first_bit(lanes)
            lanes &= lanes - uint64(1)
            centre = complex(lane(x, i), lane(y, i))
            radius = radius_at(model, place_in_image(centre, level)) / (1 << level)
            action = actions[count]
            set_action(action, centre, radius, radius * model.oval, level, PATCH_ODDS + lane(surplus, i) / POINTS)
            action.by_model = action.is_guess = action.is_rough = True
            action.strength = 4 * image.noise
            action.hits = action.trials = 3 * POINTS  # its outline is too rough to test for edges
            count += 1
    return count


@step
def find_unexplained(pyramid: Pyramid, model: Record, rims: np.ndarray, places: np.ndarray, rng: np.ndarray) -> int:
    """Fill `places` with small patches of the part's tones that lie on none of the rims. Gives their number."""
    level = rough_level(pyramid, model.radius)
    image = level_of(pyramid, level)
    count = 0
    for _ in range(_vectors_of_places(pyramid, model, _SMALL_DENSITY)):
        x, y = random_places(image, rng)
        lanes = bits(_surplus_odds(image, model, x, y, _SMALL_RADII * model.radius / (1 << level), int64(2)) > 0)
        x, y = from_level(x, level), from_level(y, level)
        for rim in rims:
            if not lanes:
                break
            if rim.is_kept and not is_due_for_refit(rim) and not is_dish(model, rim):
                lanes &= ~bits(contains(rim, x, y, 1.0))
        while lanes and count < places.size:
            i = first_bit(lanes)
            lanes &= lanes - uint64(1)
            places[count] = complex(lane(x, i), lane(y, i))
            count += 1
    return count


@inline
def _vectors_of_places(pyramid: Pyramid, model: Record, density: float) -> int:
    places = density * pyramid.levels[0][0].size / (np.pi * model.radius**2)
    return int(places / LANES) + 1


@step
def _surplus_odds(image: Level, model: Record, x: Vector, y: Vector, radius: float, stride: int) -> Vector:
    """By how much the log odds of every `stride`th point of a ring round each place exceed PATCH_ODDS, in all."""
    surplus = full(0, float32, LANES)
    for i in range(0, POINTS, stride):
        offset = radius * (_RING[i] + model.oval * _RING[i].conjugate())
        surplus += log_odds(model, int64(OUTER), read_tones(image, x + offset.real, y + offset.imag)) - PATCH_ODDS
        surplus = where(surplus < _HOPELESS_ODDS, _GIVEN_UP, surplus)
        if not bits(surplus > _GIVEN_UP):
            break
    return surplus
