"""Finds the steps by which a picture repeats itself: the pitch and direction of the belt's pattern.

In perspective, or through a lens, a step differs from place to place, so it is a quadratic function of the place.
Autocorrelation gives it at the middle of the pattern, and Lucas and Kanade's alignment carries it outwards from there.
Places and steps are complex numbers, in cells.
"""

from typing import NamedTuple

import cv2
import numpy as np

MIN_CORRELATION = 0.5  # of a pattern with itself one step on; a heap of nuts reaches 0.4
RIVAL_SHARE = 0.75  # of the best step's correlation; with less, a step fits only some of the pattern
WINDOW_SHARE = 0.3  # of the view's shorter side: the sigma of the window within which a step is taken to be constant
MAX_CANDIDATES = 4  # peaks of the autocorrelation that are fitted
MAX_SAMPLES, MIN_SAMPLES = 2000, 50  # places on the pattern's edges, to which a step is fitted
# Schedules for a fit: the share of the samples, from the middle outwards, that each round uses.
GROWING_FIT = np.repeat(np.geomspace(0.06, 1, 7), 2)
REFINING_FIT = np.ones(6)  # for a step that is nearly right already
STIFFNESS = 0.05  # keeps a step constant where the picture does not constrain it, as along rods
_TERM_STIFFNESS = STIFFNESS * np.tile([0, 0.2, 0.2, 1, 1, 1], 2)  # for the real parts of the terms, then the imaginary
_DAMPING = np.diag(_TERM_STIFFNESS + STIFFNESS)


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
        layers = _layers(picture, self._visible)
        slope = cv2.magnitude(*layers[1:3]) * self._visible
        self._layers = cv2.merge(layers)
        rows, columns = np.nonzero(slope >= 0.3 * slope.max())
        chosen = np.random.default_rng(0).permutation(len(rows))[:MAX_SAMPLES]
        places = (columns[chosen] + 1j * rows[chosen]).astype(np.complex64)
        self._middle = complex(np.median(places.real), np.median(places.imag))
        self._places = places[np.abs(places - self._middle).argsort(kind="stable")]
        self._tones = self._read(self._places)[0]

    def find(self) -> list[Step]:
        """Return the steps: none without a pattern, one for marks in a row, and two for a lattice or for rods."""
        scale = max(self._picture.shape) / 2
        peaks = self._peaks()
        peaks += [1j * peak for peak in peaks[:1]]  # along rods every shift fits, so none is a peak
        steps = [self.fit(Step(np.array([peak, 0, 0, 0, 0, 0]), self._middle, scale), GROWING_FIT) for peak in peaks]
        scores = [self._correlation(step) if abs(step.at_middle) >= 2 else 0 for step in steps]
        least = max(MIN_CORRELATION, RIVAL_SHARE * max(scores, default=0))
        good = [step for step, score in zip(steps, scores, strict=True) if score >= least]
        return good[:1] + [step for step in good[1:] if _differ_in_direction(step.at_middle, good[0].at_middle)][:1]

    def fit(self, step: Step, shares: np.ndarray) -> Step:
        """Return the step aligned with this picture, by one Gauss-Newton round for each of the `shares`."""
        offsets = (self._places - step.middle) / step.scale
        x, y = offsets.real, offsets.imag
        basis = np.array([np.ones_like(x), x, y, x * x, x * y, y * y])
        terms = step.terms
        for share in shares:
            count = max(round(share * len(x)), min(len(x), MIN_SAMPLES))
            own_basis = basis[:, :count]
            samples = self._read(self._places[:count] + terms.astype(np.complex64) @ own_basis)
            tone, visible = samples[0], samples[3]
            errors = self._tones[:count] - tone
            slopes = (samples[1:3, None].copy() * own_basis).reshape(-1, count)  # of the tone, with each real term
            weighted = slopes * (visible / (1 + (errors / 0.25) ** 2))
            pull = _TERM_STIFFNESS * np.concatenate([terms.real, terms.imag]) / max(abs(terms[0]), 1)
            change = np.linalg.solve(weighted @ slopes.T + _DAMPING, weighted @ errors - pull)
            terms = terms + change[:6] + 1j * change[6:]
        return step._replace(terms=terms)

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
        return [step if any(step is old for old in steps) else self.fit(step, REFINING_FIT) for step in (first, second)]

    def holds(self, step: Step) -> bool:
        """Return whether the picture repeats by this step."""
        return self._correlation(step) >= MIN_CORRELATION

    def _read(self, places: np.ndarray) -> np.ndarray:
        """Return four rows: the tone at each place, its slopes in x and y, and whether it is visible."""
        where = places.astype(np.complex64).view(np.float32).reshape(1, -1, 2)
        return cv2.remap(self._layers, where[..., 0], where[..., 1], cv2.INTER_LINEAR)[0].T

    def _correlation(self, step: Step) -> float:
        """Correlate the picture with itself one step on, near the pattern's edges, so that plain belt adds nothing."""
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (len(self._places), 2)) @ (1, 1j)
        places = self._places + abs(step.at_middle) * jitter
        here, there = self._read(places), self._read(places + step.at(places))
        both = here[3] * there[3] > 0.5
        if np.count_nonzero(both) < min(MIN_SAMPLES, len(both) / 2):
            return 0.0
        a, b = (tones[both] - tones[both].mean() for tones in (here[0], there[0]))
        return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-6))

    def _peaks(self) -> list[complex]:
        """Return the shortest shifts at which the autocorrelation peaks. Those in a new direction are preferred."""
        correlation = self._autocorrelation()
        reach = len(correlation) // 2
        shifts = np.arange(-reach, reach + 1) + 1j * np.arange(-reach, reach + 1)[:, None]
        ranked = correlation - (0.1 / reach * np.abs(shifts)).astype(np.float32)  # on a ridge, the nearest point peaks
        is_peak = (ranked == cv2.dilate(ranked, np.ones((3, 3), np.uint8))) & (correlation > MIN_CORRELATION / 2)
        is_peak &= (shifts.imag > 0) | (shifts.imag == 0) & (shifts.real > 0)
        # Halfway to a true repeat, the picture is unlike itself.
        rows, columns = is_peak.nonzero()
        along = np.linspace(0, 1, 9)[:, None]
        between = correlation[tuple(np.rint(reach + along * (each - reach)).astype(int) for each in (rows, columns))]
        scores = correlation[rows, columns]
        is_distinct = scores - between.min(axis=0) > MIN_CORRELATION / 3
        is_strong = scores >= RIVAL_SHARE**2 * scores[is_distinct].max(initial=0)
        peaks = shifts[rows, columns][is_distinct & is_strong]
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
        weights = self._visible * across * down[:, None] + np.float32(1e-6)
        varying = weights * (self._picture - (weights * self._picture).sum() / weights.sum())
        products, overlaps = (_shifted_products(each, reach) for each in (varying, weights))
        covariance = products / np.maximum(overlaps, 0.03 * overlaps[reach, reach])
        return np.asarray(covariance / max(covariance[reach, reach], 1e-9))


def _layers(picture: np.ndarray, visible: np.ndarray) -> list[np.ndarray]:
    """Return the smoothed picture, its slopes in x and y, and the mask."""
    smooth = cv2.GaussianBlur(picture, (0, 0), 0.8)
    return [smooth, *(cv2.Sobel(smooth, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)), visible]


def _shifted_products(plane: np.ndarray, reach: int) -> np.ndarray:
    """Return the sum of the plane times a shifted copy of it, for each shift up to `reach`."""
    padded = np.zeros([cv2.getOptimalDFTSize(side + reach) for side in plane.shape], np.float32)
    padded[: plane.shape[0], : plane.shape[1]] = plane
    spectrum = cv2.dft(padded)
    products = cv2.idft(cv2.mulSpectrums(spectrum, spectrum, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
    near = np.arange(-reach, reach + 1)
    return products[np.ix_(near, near)]


def _differ_in_direction(a: complex, b: complex) -> bool:
    return abs((a * b.conjugate()).imag) > 0.3 * abs(a) * abs(b)
