"""Finds the steps by which a picture repeats itself: the pitch and direction of the belt's pattern.

In perspective, or through a lens, a step differs from place to place, so it is a quadratic function of the place.
Autocorrelation gives it at the middle of the pattern, and Lucas and Kanade's alignment carries it outwards from there.
Places and steps are complex numbers, in cells.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.sampling import quick_median

MIN_CORRELATION = 0.5  # of a pattern with itself one step on; a heap of nuts reaches 0.4
RIVAL_SHARE = 0.75  # of the best step's correlation; with less, a step fits only some of the pattern
WINDOW_SHARE = 0.3  # of the view's shorter side: the sigma of the window within which a step is taken to be constant
MAX_CANDIDATES = 4  # peaks of the autocorrelation that are fitted
MAX_SAMPLES, MIN_SAMPLES = 2000, 50  # places on the pattern's edges, to which a step is fitted
# Schedules for a fit: the share of the samples, from the middle outwards, that each round uses.
GROWING_FIT = np.repeat(np.geomspace(0.06, 1, 7), 2)
REFINING_FIT = np.ones(6)  # for a step that is nearly right already
STIFFNESS = 0.05  # keeps a step constant where the picture does not constrain it, as along rods
_TERM_STIFFNESS = STIFFNESS * np.array([0, 0.2, 0.2, 1, 1, 1])
_DAMPING = np.diag(np.tile(_TERM_STIFFNESS + STIFFNESS, 2))  # for the terms of a step's x, and then those of its y


class Step(NamedTuple):
    """The shift from each place in the pattern to its next copy."""

    terms: np.ndarray  # complex weights of 1, x, y, x², xy and y²
    middle: complex
    scale: float  # x and y count from the middle, in this many cells

    @property
    def at_middle(self) -> complex:
        return complex(self.terms[0])

    def at(self, places: np.ndarray) -> np.ndarray:
        x, y = (places.real - self.middle.real) / self.scale, (places.imag - self.middle.imag) / self.scale
        a, b, c, d, e, f = self.terms.astype(np.complex64)
        return np.asarray(a + x * (b + d * x + e * y) + y * (c + f * y))

    def walk(self, places: np.ndarray, count: int) -> dict[int, np.ndarray]:
        """Return the copies of the places, by their number of steps, up to `count` each way."""
        copies = {0: places}
        for n in range(count):
            copies[n + 1] = copies[n] + self.at(copies[n])
            copies[-n - 1] = copies[-n] - self.at(copies[-n] - self.at(copies[-n] - self.at(copies[-n])))
        return copies


class Repeats:
    """Finds and fits steps in a picture where the pattern is 1 and the rest 0. Only the `visible` cells count."""

    def __init__(self, picture: np.ndarray, visible: np.ndarray) -> None:
        self._picture = picture
        self._visible = visible.astype(np.float32)
        self._smooth = cv2.GaussianBlur(picture, (0, 0), 0.8)
        self._slopes = [cv2.Sobel(self._smooth, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)]
        steepness = cv2.magnitude(*self._slopes) * self._visible
        on_edges = np.flatnonzero(steepness >= 0.3 * steepness.max())
        rows, columns = np.divmod(_thinned(on_edges), picture.shape[1])
        self._middle = complex(quick_median(columns), quick_median(rows))
        places = (columns + 1j * rows).astype(np.complex64)
        self._places = places[np.abs(places - self._middle).argsort()]

    @cached_property
    def _layers(self) -> np.ndarray:
        """The channels that `_read` gives. A picture without a repeat never needs them."""
        return cv2.merge([self._smooth, *self._slopes, self._visible])

    def find(self) -> list[Step]:
        """Return the steps: none without a pattern, one for marks in a row, and two for a lattice or for rods."""
        scale = max(self._picture.shape) / 2
        peaks = self._peaks()
        peaks += [1j * peak for peak in peaks[:1]]  # along rods every shift fits, so none is a peak
        steps = self.fit([Step(np.array([peak, 0, 0, 0, 0, 0]), self._middle, scale) for peak in peaks], GROWING_FIT)
        scores = [self._correlation(step) if abs(step.at_middle) >= 2 else 0 for step in steps]
        least = max(MIN_CORRELATION, RIVAL_SHARE * max(scores, default=0))
        good = [step for step, score in zip(steps, scores, strict=True) if score >= least]
        return good[:1] + [step for step in good[1:] if _differ_in_direction(step.at_middle, good[0].at_middle)][:1]

    def fit(self, steps: list[Step], shares: np.ndarray) -> list[Step]:
        """Return the steps aligned with this picture, by one Gauss-Newton round for each of the `shares`.

        The steps must have the same middle and scale. They are fitted side by side, which saves calls.
        """
        if not steps:
            return steps
        offsets = (self._places - steps[0].middle) / steps[0].scale
        x, y = offsets.real, offsets.imag
        basis = np.array([np.ones_like(x), x, y, x * x, x * y, y * y])
        places = np.array([self._places.real, self._places.imag])
        own_tones = self._read(places[None])[0]
        terms = np.array([(step.terms.real, step.terms.imag) for step in steps])  # by [step, x or y, term]
        for share in shares:
            count = max(round(share * len(x)), min(len(x), MIN_SAMPLES))
            own_basis = basis[:, :count]
            tones, *slopes_xy, visible = self._read(places[:, :count] + terms.astype(np.float32) @ own_basis)
            errors = own_tones[:, :count] - tones
            # How each tone changes with each term, by [step, term of x or y, place].
            slopes = (np.stack(slopes_xy, axis=1)[:, :, None] * own_basis).reshape(len(steps), -1, count)
            weighted = slopes * (visible / (1 + (errors / 0.25) ** 2))[:, None]
            lengths = np.maximum(np.hypot(terms[:, :1, :1], terms[:, 1:, :1]), 1)
            pull = (_TERM_STIFFNESS * terms / lengths).reshape(len(steps), -1, 1)
            normal = weighted @ slopes.transpose(0, 2, 1) + _DAMPING
            terms += np.linalg.solve(normal, weighted @ errors[..., None] - pull).reshape(terms.shape)
        return [step._replace(terms=own[0] + 1j * own[1]) for step, own in zip(steps, terms, strict=True)]

    def shortest(self, steps: list[Step]) -> list[Step]:
        """Return the two shortest steps of a lattice. Among many parts, those found first may skip every other row."""
        if len(steps) < 2:
            return steps
        first, second = steps
        for a, b in ((1, 0), (0, 1), (1, 1)):
            half = first._replace(terms=(a * first.terms + b * second.terms) / 2)
            if abs(half.at_middle) >= 2 and self._correlation(half) >= RIVAL_SHARE:
                if b:
                    second = half
                else:
                    first = half
        first, second = sorted((first, second), key=lambda step: abs(step.at_middle))
        while count := round((second.at_middle / first.at_middle).real * 0.9):
            shorter = second._replace(terms=second.terms - count * first.terms)
            first, second = sorted((first, shorter), key=lambda step: abs(step.at_middle))
        is_unchanged = all(any(step is old for old in steps) for step in (first, second))
        return [first, second] if is_unchanged else self.fit([first, second], REFINING_FIT)

    def holds(self, step: Step) -> bool:
        """Return whether the picture repeats by this step."""
        return self._correlation(step) >= MIN_CORRELATION

    def _read(self, places: np.ndarray) -> Sequence[np.ndarray]:
        """Return four arrays by [row, place]: the tone, its slopes in x and y, and whether the place is visible.

        `places` are float32, by [row, x or y, place].
        """
        return cv2.split(cv2.remap(self._layers, places[:, 0], places[:, 1], cv2.INTER_LINEAR))

    def _correlation(self, step: Step) -> float:
        """Correlate the picture with itself one step on, near the pattern's edges, so that plain belt adds nothing."""
        here = self._places + abs(step.at_middle) * _jitter()[: len(self._places)]
        there = here + step.at(here)
        tones, _, _, visible = self._read(np.array([(here.real, here.imag), (there.real, there.imag)], np.float32))
        both = visible[0] * visible[1] > 0.5
        if np.count_nonzero(both) < min(MIN_SAMPLES, len(both) / 2):
            return 0.0
        shown = tones.compress(both, axis=1)
        a, b = shown - shown.mean(axis=1, keepdims=True)
        return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-6))

    def _peaks(self) -> list[complex]:
        """Return the shortest shifts at which the autocorrelation peaks. Those in a new direction are preferred."""
        correlation = self._autocorrelation()
        reach = len(correlation) // 2
        near = np.arange(-reach, reach + 1, dtype=np.float32)
        distances = np.sqrt(near * near + (near * near)[:, None])
        ranked = correlation - 0.1 / reach * distances  # on a ridge, the nearest point peaks
        is_peak = (ranked == cv2.dilate(ranked, np.ones((3, 3), np.uint8))) & (correlation > MIN_CORRELATION / 2)
        is_peak.flat[: is_peak.size // 2 + 1] = False  # up to zero shift, they mirror the rest
        # Halfway to a true repeat, the picture is unlike itself.
        rows, columns = np.divmod(np.flatnonzero(is_peak), len(is_peak))
        along = np.linspace(0, 1, 9)[:, None]
        between = correlation[tuple(np.rint(reach + along * (each - reach)).astype(int) for each in (rows, columns))]
        scores = correlation[rows, columns]
        is_distinct = scores - between.min(axis=0) > MIN_CORRELATION / 3
        is_strong = scores >= RIVAL_SHARE**2 * scores[is_distinct].max(initial=0)
        peaks = (columns - reach + 1j * (rows - reach))[is_distinct & is_strong]
        nearest = sorted(peaks.tolist(), key=abs)[: 4 * MAX_CANDIDATES]
        novel = [
            peak for n, peak in enumerate(nearest) if all(_differ_in_direction(peak, other) for other in nearest[:n])
        ]
        others = [peak for peak in nearest if peak not in novel]
        return sorted((novel + others)[:MAX_CANDIDATES], key=abs)

    def _autocorrelation(self) -> np.ndarray:
        """Return the autocorrelation in a window round the middle, as a square with zero shift at its centre."""
        rows, columns = self._picture.shape
        sigma = WINDOW_SHARE * min(rows, columns)
        reach = min(rows, columns) // 3
        across, down = (
            np.exp(-0.5 * ((np.arange(side, dtype=np.float32) - middle) / sigma) ** 2)
            for side, middle in ((columns, self._middle.real), (rows, self._middle.imag))
        )
        weights = self._visible * across
        weights *= down[:, None]
        weights += 1e-6
        varying = self._picture - np.vdot(weights, self._picture) / weights.sum()
        varying *= weights
        products, overlaps = (_shifted_products(each, reach) for each in (varying, weights))
        covariance = products / np.maximum(overlaps, 0.03 * overlaps[reach, reach])
        return np.asarray(covariance / max(covariance[reach, reach], 1e-9))


@cache
def _jitter() -> np.ndarray:
    """Return a random shift of up to half a unit in x and y for each sample, the same in every run."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, 2 * MAX_SAMPLES).astype(np.float32).view(np.complex64)


def _thinned(cells: np.ndarray) -> np.ndarray:
    """Return at most MAX_SAMPLES of the cells: a random one from each of that many equal runs."""
    if len(cells) <= MAX_SAMPLES:
        return cells
    shares = (np.arange(MAX_SAMPLES) + 0.5 + _jitter().real) / MAX_SAMPLES
    return cells[(shares * len(cells)).astype(int)]


def _shifted_products(plane: np.ndarray, reach: int) -> np.ndarray:
    """Return the sum of the plane times a shifted copy of it, for each shift up to `reach`."""
    padded = np.zeros([cv2.getOptimalDFTSize(side + reach) for side in plane.shape], np.float32)
    padded[: plane.shape[0], : plane.shape[1]] = plane
    # The transforms work in place, as fresh memory takes longer to touch than to transform.
    cv2.dft(padded, padded)
    cv2.mulSpectrums(padded, padded, 0, padded, conjB=True)
    cv2.idft(padded, padded, cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
    downwards = np.hstack([padded[: reach + 1, -reach:], padded[: reach + 1, : reach + 1]])
    return np.vstack([downwards[:0:-1, ::-1], downwards])  # opposite shifts give the same sum


def _differ_in_direction(a: complex, b: complex) -> bool:
    return abs((a * b.conjugate()).imag) > 0.3 * abs(a) * abs(b)
