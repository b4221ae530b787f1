"""The edge of a rim on every ray, however far it strays. Unlike the detector, this keeps the outliers."""

import numpy as np

from lastream.jit import Record, inline, kernel, step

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
