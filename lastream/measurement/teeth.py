"""Measures the teeth round a part: their number, their tip and root circles, and how each differs from the rest.

The rings through the teeth are cut into *tiles*, one for each pitch, with a tooth in the middle. Their median is the
usual tooth. Lengths are in pixels, or in samples where a name says so.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.polar import REACH, PolarView, from_radii
from lastream.imaging.sampling import directions
from lastream.values.geometry import Circle
from lastream.values.measurement import Reading

LEAST_TEETH = 5
_INNERMOST_RADII = 0.6  # teeth are looked for from here outwards, as the pose may lie on their tips
_LEAST_TOOTH_LEVELS = 8.0  # the least amplitude of the teeth's harmonic
_TOOTH_POWER = 0.4  # and its least share of the power of all the harmonics on its ring
_SIGMA_SAMPLES = 0.1  # the uncertainty of a length
_MARGIN_SAMPLES = 5  # a tile reaches this far beyond the tips and within the roots
_LEAST_COLUMNS = 6
_ALIGNMENT_STEPS = 2
_MIN_TEETH_TO_FIT_OVAL = 8  # with fewer teeth, one that is damaged could pass for an oval
_OUTLIER = 0.15  # a difference from the usual tooth, as a share of its contrast, that counts for half in the alignment
_UPSAMPLING = 4  # the usual tooth's outline is drawn at this many times the resolution
_SOLID = 0.25  # a level this near to the material's or the gap's counts wholly as that, so that grain adds no length


class Teeth(NamedTuple):
    present: int  # how many teeth there are
    pitches: int  # how many would fit
    tip_diameter: Reading
    root_diameter: Reading
    tips: np.ndarray  # the diameter of the circle through each tooth's own tip
    roots: np.ndarray  # and through the root that follows it
    defect: Reading  # the greatest distance of any tooth's outline from the usual one
    worst: complex  # where that is, in the image

    def extremes(self, name: str) -> tuple[Reading, Reading]:
        """Return the least and the greatest "tip_diameter" or "root_diameter" of any single tooth."""
        sizes = self.tips if name == "tip_diameter" else self.roots
        sigma = self.tip_diameter.sigma
        return Reading(float(sizes.min()), sigma), Reading(float(sizes.max()), sigma)


class _Wave(NamedTuple):
    """The teeth as one harmonic round the part."""

    pitches: int
    root: float  # the radius of the root circle
    tip: float  # the radius of the tip circle
    crest: float  # the angle of a tooth's middle, in pitches


def find_teeth(polar: PolarView) -> Teeth | None:
    """Measure a part's teeth. Return None if it has none."""
    wave = _find_wave(polar)
    if wave is None:
        return None
    step = polar.step_px
    pitches = wave.pitches
    radii = polar.radii(max(wave.root - _MARGIN_SAMPLES * step, step), wave.tip + _MARGIN_SAMPLES * step)
    middle = int(np.abs(radii - (wave.root + wave.tip) / 2).argmin())
    columns = max(2 * round(np.pi * radii[middle] / pitches / step), _LEAST_COLUMNS)
    rays = pitches * columns
    phase = (wave.crest - 0.5) * columns + 0.5
    pose = polar.pose
    units = directions(rays) * np.exp(2j * np.pi * phase / rays)
    for attempt in range(_ALIGNMENT_STEPS + 1):
        levels = _normalised(polar.rings(radii, rays, phase, pose), middle, pitches)
        usual = np.median(levels.reshape(len(radii), pitches, columns), axis=1)
        if attempt < _ALIGNMENT_STEPS:
            pose = _aligned(pose, levels, usual, radii, units)

    crests, gaps = _at_teeth_and_gaps(levels[middle], pitches)
    # A tooth that is missing flattens both its flanks, and so does a gap that is filled.
    flanks = np.concatenate([crests - gaps, crests - np.roll(gaps, 1)])
    missing = math.ceil(np.count_nonzero(flanks < np.median(flanks) / 3) / 2)
    solid = ((levels - _SOLID) / (1 - 2 * _SOLID)).clip(0, 1).sum(axis=0) * step
    tips, roots = _at_teeth_and_gaps(solid, pitches)
    distance, ring, ray = _worst_place(levels, usual, 2 * np.pi * radii[middle] / rays / step)
    return Teeth(
        pitches - missing,
        pitches,
        Reading(2 * wave.tip, _SIGMA_SAMPLES * step),
        Reading(2 * wave.root, _SIGMA_SAMPLES * step),
        2 * (wave.tip + tips - np.median(tips)),
        2 * (wave.root + roots - np.median(roots)),
        Reading(distance * step, _SIGMA_SAMPLES * step),
        complex(from_radii(pose, radii[ring] / pose.radius, units[ray])),
    )


def _find_wave(polar: PolarView) -> _Wave | None:
    """Find the strongest harmonic round the part, and the rings that it fills: from the roots to the tips."""
    radius = polar.pose.radius
    radii = polar.radii(_INNERMOST_RADII * radius, REACH * radius)
    rings = polar.rings(radii, 32 * math.ceil(radius / polar.step_px / 5))  # a ray for each pixel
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
    # The teeth have the tone of what lies within them, so on a dark part they are the wave's troughs.
    middle, within, beyond = (int(np.abs(radii - each).argmin()) for each in ((root + tip) / 2, root - 2, tip + 2))
    is_dark = spectra[within, 0].real < spectra[beyond, 0].real
    return _Wave(pitches, root, tip, float(is_dark / 2 - np.angle(spectra[middle, pitches]) / (2 * np.pi)))


def _half_height(radii: np.ndarray, heights: np.ndarray) -> float | None:
    """Return the radius at which heights that start at their peak first fall to half of it."""
    n = int((heights < heights[0] / 2).argmax())
    return float(np.interp(heights[0] / 2, heights[[n, n - 1]], radii[[n, n - 1]])) if n else None


def _at_teeth_and_gaps(by_ray: np.ndarray, pitches: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean over a sixth of a pitch at the middle of each tooth, and of the gap that follows it."""
    columns = len(by_ray) // pitches
    half = max(round(columns / 12), 1)
    rays = columns * np.arange(pitches)[:, None] + np.arange(-half, half)
    return by_ray[rays + columns // 2].mean(axis=1), by_ray[(rays + columns) % len(by_ray)].mean(axis=1)


def _normalised(rings: np.ndarray, middle: int, pitches: int) -> np.ndarray:
    """Smooth the rings, and scale them to 1 on the teeth and 0 between.

    Both levels are taken from the teeth near by, as the light may be uneven.
    """
    rings = cv2.GaussianBlur(rings, (3, 3), 0)
    columns = rings.shape[1] // pitches
    reach = max(pitches // 8, 1)
    near = (np.arange(pitches)[:, None] + np.arange(-reach, reach + 1)) % pitches
    tooth, gap = (np.median(each[near], axis=1) for each in _at_teeth_and_gaps(rings[middle], pitches))
    usual = float(np.median(tooth - gap))
    contrast = np.maximum((tooth - gap) / (usual or 1), 0.5) * (usual or 1)  # several teeth in a row may be missing
    return np.asarray((rings - np.repeat(gap, columns)) / np.repeat(contrast, columns), np.float32)


def _aligned(pose: Circle, levels: np.ndarray, usual: np.ndarray, radii: np.ndarray, units: np.ndarray) -> Circle:
    """Take one Gauss-Newton step towards the pose at which all teeth are alike. The bore may lie off their centre."""
    pitches = levels.shape[1] // usual.shape[1]
    outwards = np.gradient(usual, axis=0) / (radii[1] - radii[0])
    around = (np.roll(usual, -1, axis=1) - np.roll(usual, 1, axis=1)) * len(units) / (4 * np.pi * radii[:, None])
    slopes = np.tile(outwards + 1j * around, pitches) * units
    on_edges = np.abs(slopes) > 0.3 * np.abs(slopes).max()
    rings, rays = on_edges.nonzero()
    slopes = slopes[on_edges]
    errors = (np.tile(usual, pitches) - levels)[on_edges]
    by_oval = slopes * units[rays] * radii[rings] / pose.radius * (pitches >= _MIN_TEETH_TO_FIT_OVAL)
    terms = np.column_stack([slopes, by_oval]).view(float)
    weighted = terms.T / (1 + (errors / max(_OUTLIER, 2 * float(np.median(np.abs(errors))))) ** 2)
    move, stretch = np.linalg.solve(weighted @ terms + 1e-3 * np.eye(4), weighted @ errors).view(complex).tolist()
    return pose._replace(x=pose.x + move.real, y=pose.y + move.imag, oval=pose.oval + stretch)


def _worst_place(levels: np.ndarray, usual: np.ndarray, column_width: float) -> tuple[float, int, int]:
    """Find the outline's point furthest from the usual tooth. Return that distance in samples, its ring and its ray."""
    columns = usual.shape[1]
    size = round(3 * columns * column_width * _UPSAMPLING), len(usual) * _UPSAMPLING
    inside = (cv2.resize(np.tile(usual, 3), size, interpolation=cv2.INTER_LINEAR) > 0.5).view(np.uint8)
    within, beyond = (cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for mask in (inside, 1 - inside))
    distances = ((within + beyond - 0.5) / _UPSAMPLING).clip(0, len(usual))

    # The outline crosses between a sample and the next one on its ring or on its ray.
    above = levels - 0.5
    crossings = []
    for way, following in ((1, np.roll(above, -1, axis=1)), (1j, np.vstack([above[1:], above[-1:]]))):
        rings, rays = ((above > 0) != (following > 0)).nonzero()
        share = above[rings, rays] / (above[rings, rays] - following[rings, rays])
        crossings.append(rays + 1j * rings + way * share)
    points = np.concatenate(crossings)
    if not len(points):
        return 0.0, 0, 0
    x = (points.real % columns + columns + 0.5) * size[0] / (3 * columns)
    y = (points.imag + 0.5) * _UPSAMPLING
    found = distances[y.astype(int).clip(0, size[1] - 1), x.astype(int)]
    worst = points[found.argmax()]
    return float(found.max()), int(worst.imag), int(worst.real) % levels.shape[1]
