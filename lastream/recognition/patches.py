"""Local templates: small patches at a part's corners and marks, and where else such patches occur at any turn."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.window import sample

TURNS = 24
_RINGS = np.array([0.3, 0.55, 0.8, 1.0])  # of a patch's radius
_BLOCK_PX = 5
_CORNERED = 0.08  # the least ratio of the structure tensor's eigenvalues; a patch on a plain edge could slide


class Constellation(NamedTuple):
    """Occurrences of templates that lie as they did in the picture."""

    templates: np.ndarray  # their numbers
    places: np.ndarray


def salient_places(smooth: np.ndarray, most: int, apart_px: float, mask: np.ndarray | None = None) -> np.ndarray:
    """Shi and Tomasi's corners, the strongest first."""
    corners = cv2.goodFeaturesToTrack(smooth, most, 0.015, apart_px, mask=mask, blockSize=_BLOCK_PX)
    return np.empty(0, complex) if corners is None else corners[:, 0] @ np.array([1, 1j])


def is_cornered(smooth: np.ndarray, places: np.ndarray, least_slope: float) -> np.ndarray:
    """Whether each place has gradients of two directions, the weaker at least so steep."""
    tensors = cv2.cornerEigenValsAndVecs(smooth, _BLOCK_PX, 3)[places.imag.astype(int), places.real.astype(int)]
    return (tensors[:, 1] > _CORNERED * tensors[:, 0]) & (tensors[:, 1] > 4 * least_slope**2)


def rings_at(smooth: np.ndarray, places: np.ndarray, radius_px: float) -> np.ndarray:
    """Patches as (place, ring, turn), so that turning one is a roll. Each has mean 0 and norm 1."""
    offsets = np.outer(_RINGS * radius_px, np.exp(2j * np.pi * np.arange(TURNS) / TURNS))
    levels = sample(smooth, places[:, None] + offsets.ravel())
    levels -= levels.mean(axis=1, keepdims=True)
    levels /= np.maximum(np.linalg.norm(levels, axis=1, keepdims=True), 1e-3)
    return levels.reshape(len(places), len(_RINGS), TURNS)


def at_every_turn(rings: np.ndarray) -> np.ndarray:
    return np.stack([np.roll(rings, turn, axis=2) for turn in range(TURNS)], axis=1).reshape(len(rings), TURNS, -1)


def correlations(rings: np.ndarray, turned_templates: np.ndarray) -> np.ndarray:
    """Normalised, by (place, template, turn)."""
    return np.einsum("pk,tak->pta", rings.reshape(len(rings), -1), turned_templates)  # BLAS would start threads


def constellations(
    scores: np.ndarray, places: np.ndarray, taught: np.ndarray, least_score: float, slack_px: float, most: int
) -> list[Constellation]:
    """From the `most` best occurrences, the largest first.

    Two agree if they lie as far apart as their templates did, and both match at the turn of the line between them.
    """
    best = scores.max(axis=2)
    order = np.argsort(-best, axis=None, kind="stable")[: min(most, int((best >= least_score).sum()))]
    place, template = np.divmod(order, len(taught))
    seen, known = places[place] - places[place, None], taught[template] - taught[template, None]
    first, second = np.nonzero((np.abs(np.abs(seen) - np.abs(known)) <= slack_px) & (known != 0) & (seen != 0))
    turns = np.rint(np.angle(seen[first, second] / known[first, second]) * (TURNS / 2 / np.pi)).astype(int) % TURNS
    fits = np.minimum(*(scores[place[each], template[each], turns] for each in (first, second))) >= least_score
    first, second, turns = first[fits], second[fits], turns[fits]
    support = np.bincount(first * TURNS + turns, minlength=len(order) * TURNS).reshape(-1, TURNS)
    support = support + 0.9 * (np.roll(support, 1, axis=1) + np.roll(support, -1, axis=1))
    found, taken = [], np.zeros(len(order), bool)
    for seed in np.argsort(-support.max(axis=1), kind="stable"):
        if support[seed].max() < 1.5:
            break
        if not taken[seed]:
            friends = second[(first == seed) & ((turns - support[seed].argmax() + 1) % TURNS <= 2)]
            members = np.append(seed, friends)
            taken[members] = True
            found.append(Constellation(template[members], places[place[members]]))
    return found


def consistent(places: np.ndarray, taught: np.ndarray, slack_px: float) -> np.ndarray:
    """Which to keep so that all distances between them are the taught ones. The worst offender goes first."""
    wrong = np.abs(np.abs(places - places[:, None]) - np.abs(taught - taught[:, None])) > slack_px
    kept = np.ones(len(places), bool)
    while (offences := (wrong & kept).sum(axis=1) * kept).any():
        kept[offences.argmax()] = False
    return kept


def rigid_fit(taught: np.ndarray, places: np.ndarray) -> tuple[complex, complex]:
    """The shift and the turn with the least squares of shift + turn * taught - places."""
    turn = np.exp(1j * np.angle(np.vdot(taught - taught.mean(), places - places.mean())))
    return complex(places.mean() - turn * taught.mean()), complex(turn)
