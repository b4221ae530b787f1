"""Isolates a thing from the ground it lies on, to a fraction of a pixel. Its edge is where half its contrast is."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.frame import white_level_of
from lastream.imaging.crop import crop_of
from lastream.imaging.levels import float_levels
from lastream.imaging.planes import check_image

MAX_SIDE_PX = 320  # a larger window is averaged down, which bounds the work
SLACK_PX = 5  # by which a rough outline may be wrong
SMOOTHING_PX = 0.7  # rounds off the pixels' steps, which would lengthen a slanting edge
LEAST_HOLE = 0.005  # of the area; a smaller one is a glint
LEAST_PIXELS = 12
NOISE_FACTOR = 3  # a thing differs from the ground by this many times the ground's usual scatter
SEARCH_SIDE_PX = 1024
_SLACK = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * SLACK_PX + 1,) * 2)


WORKING_RADIUS_PX = 64  # a larger part is shrunk to this, unless it is too thin for that
MARGIN_PX = 3
_LEAST_RADIUS_PX = 10
_LEAST_HOLE_PX2 = 12
_ADVICE = "Crop it to one whole part, with a margin of plain belt all round"


class Silhouette(NamedTuple):
    """Polygons are float32, (n, 2), in pixels of the image."""

    outline: np.ndarray
    holes: Sequence[np.ndarray]
    level: float  # its mean grey, of 255
    free: bool  # False if it had to be parted from something else, so that some of its edge is a guess


class _ColourCrop(NamedTuple):
    pixels: np.ndarray  # float32, (rows, columns, channels), in levels of 255
    origin: np.ndarray  # of its first pixel's centre
    step: int

    def mask(self, polygons: Sequence[np.ndarray]) -> np.ndarray:
        mask = np.zeros(self.pixels.shape[:2], np.uint8)
        for polygon in polygons:
            cv2.fillPoly(mask, [np.rint((polygon - self.origin) / self.step).astype(np.int32)], 1)
        return mask


def isolate(
    image: np.ndarray, rough: np.ndarray, others: Sequence[np.ndarray] = (), joined: bool = False, white_level: int = 0
) -> Silhouette | None:
    """The thing within a rough outline, or None if nothing there stands out. `others` are its neighbours' outlines.

    With `joined`, it is not parted from those that it touches.
    """
    extent = np.vstack([rough, *others]) if joined else rough
    low, high = extent.min(axis=0), extent.max(axis=0)
    margin = SLACK_PX + 3 + 0.08 * float((high - low).max())
    window = _cut(image, low - margin, high + margin, MAX_SIDE_PX, white_level or white_level_of(image))
    if window is None:
        return None
    own, foreign = window.mask([rough]), window.mask(others)
    near, foreign = cv2.dilate(own, _SLACK), cv2.dilate(foreign, _SLACK) if others else foreign
    bare = (near == 0) & (foreign == 0)
    if bare.sum() < LEAST_PIXELS:  # a picture cropped close
        bare = _frame(bare.shape)
    contrast = _contrast(window.pixels, bare)
    half = _half_level(contrast, near > 0, bare)
    if half is None:
        return None
    solid = _main_piece(contrast > half, own)
    free = (joined or not (solid & (foreign > near)).any()) and not solid[_frame(solid.shape)].any()
    if not free:
        unlisted = (solid & (near == 0)).view(np.uint8)  # such as a neighbour that is only now coming into view
        foreign = np.maximum(foreign, cv2.dilate(unlisted, _SLACK, iterations=2))
        solid = _main_piece(solid & (near > 0) & (own >= foreign), own)
    if solid.sum() < LEAST_PIXELS:
        return None
    outline, *holes = (_onto_edge(border, contrast, half) * window.step + window.origin for border in _borders(solid))
    means = cv2.mean(window.pixels, solid.view(np.uint8))[: window.pixels.shape[2]]
    level = means[0] if len(means) == 1 else float(np.dot(means, (0.114, 0.587, 0.299)))
    return Silhouette(outline, holes, level, free)


def rough_outlines(image: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The things on a plain ground, largest first: those wholly in the picture, and those that its border cuts."""
    check_image(image)
    window = _cut(image, np.zeros(2), np.array(image.shape[1::-1]), SEARCH_SIDE_PX, white_level_of(image))
    if window is None:
        return [], []
    frame = _frame(window.pixels.shape[:2])
    contrast = _contrast(window.pixels, frame)
    half = _half_level(contrast, np.ones_like(frame), frame)
    if half is None:
        return [], []
    borders = cv2.findContours((contrast > half).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    whole: list[np.ndarray] = []
    cut: list[np.ndarray] = []
    for border in sorted(borders, key=cv2.contourArea, reverse=True):
        points = border.reshape(-1, 2).astype(int)
        if cv2.contourArea(border) >= 2 * LEAST_PIXELS:
            (cut if frame[points[:, 1], points[:, 0]].any() else whole).append(points * window.step + window.origin)
    return whole, cut


def _cut(image: np.ndarray, low: np.ndarray, high: np.ndarray, max_side: int, white_level: int) -> _ColourCrop | None:
    left, top = (max(math.floor(value), 0) for value in low)
    right, bottom = (max(math.ceil(value) + 1, 0) for value in high)
    part = image[top:bottom, left:right]
    step = max(math.ceil(max(part.shape[:2]) / max_side), 1)
    rows, columns = part.shape[0] // step, part.shape[1] // step
    if min(rows, columns) < 5:
        return None
    if step > 1:
        part = cv2.resize(part[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA)
    pixels = float_levels(np.atleast_3d(part)[..., :3], white_level)
    return _ColourCrop(pixels, np.array([left, top], np.float32) + (step - 1) / 2, step)


def _frame(shape: tuple[int, ...]) -> np.ndarray:
    frame = np.ones(shape, bool)
    frame[1:-1, 1:-1] = False
    return frame


def _contrast(pixels: np.ndarray, bare: np.ndarray) -> np.ndarray:
    """Each pixel's distance in colour from the ground: a plane through those bare pixels that are like the rest."""
    places = np.flatnonzero(bare)
    y, x = np.divmod(places[:: len(places) // 300 + 1], bare.shape[1])
    samples = pixels[y, x]
    off = np.abs(samples - np.sort(samples, axis=0)[len(samples) // 2]).sum(axis=1)
    usual = off <= 4 * _middle(off)
    terms = np.column_stack([np.ones(len(x)), x, y])
    base, across, down = np.linalg.lstsq(terms[usual], samples[usual], rcond=None)[0].astype(np.float32)
    rows, columns = (np.arange(side, dtype=np.float32) for side in bare.shape)
    squares = np.zeros(bare.shape, np.float32)
    for channel in range(pixels.shape[2]):
        step = pixels[..., channel] - (base[channel] + across[channel] * columns) - down[channel] * rows[:, None]
        squares += cv2.GaussianBlur(step, (5, 5), SMOOTHING_PX) ** 2
    return np.sqrt(squares)


def _half_level(contrast: np.ndarray, region: np.ndarray, bare: np.ndarray) -> float | None:
    """Half the thing's contrast, taken clear of its blurred edge. None if that is lost in the ground's own scatter."""
    values = contrast[region]
    if not len(values) or (top := float(values.max())) < 1e-2:
        return None
    split = cv2.threshold((values * (255 / top)).astype(np.uint8), 0, 255, cv2.THRESH_OTSU)[0] * top / 255
    strong = ((contrast > split) & region).view(np.uint8)
    core = cv2.erode(strong, np.ones((5, 5), np.uint8))
    if 5 * cv2.countNonZero(core) > cv2.countNonZero(strong):
        half = _middle(contrast[core > 0]) / 2
    else:  # too thin to have a flat top
        half = _middle(contrast[strong > 0], 0.9) / 2
    return half if half > NOISE_FACTOR * _middle(contrast[bare]) else None


def _middle(values: np.ndarray, share: float = 0.5) -> float:
    """NumPy's median takes several times as long on so few values."""
    return float(np.sort(values)[int(share * len(values))])


def _main_piece(solid: np.ndarray, own: np.ndarray) -> np.ndarray:
    count, labels = cv2.connectedComponents(solid.view(np.uint8))
    if count == 2 and own[solid].any():
        return solid
    overlaps = np.bincount(labels[own > 0], minlength=count)[1:]
    return labels == overlaps.argmax() + 1 if overlaps.any() else np.zeros_like(solid)


def _borders(solid: np.ndarray) -> list[np.ndarray]:
    """The outer one first."""
    borders = cv2.findContours(solid.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    outer, *holes = sorted(borders, key=cv2.contourArea, reverse=True)
    least = max(LEAST_HOLE * cv2.contourArea(outer), LEAST_PIXELS)
    return [outer, *(hole for hole in holes if cv2.contourArea(hole) >= least)]


def _onto_edge(border: np.ndarray, contrast: np.ndarray, half: float) -> np.ndarray:
    """Move each border pixel down the slope to where the contrast is `half`."""
    points = border.reshape(-1, 2).astype(np.float32)

    def at(offset: np.ndarray | tuple[int, int]) -> np.ndarray:
        places = (points + offset).astype(np.float32)[None]
        return cv2.remap(contrast, places[..., 0], places[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0]

    outward = np.column_stack([at((-1, 0)) - at((1, 0)), at((0, -1)) - at((0, 1))])
    outward /= np.maximum(np.hypot(*outward.T), 1e-9)[:, None]
    here, beyond = at((0, 0)), at(outward)
    reach = np.where(beyond < 1.2 * half, (here - half) / np.maximum(here - beyond, 1e-9), 0)  # none along a cut
    edge = points + outward * np.clip(reach, 0, 1.2)[:, None]
    return ((np.roll(edge, 1, axis=0) + 2 * edge + np.roll(edge, -1, axis=0)) / 4).astype(np.float32)


# MERGED The one part in a teaching picture, told from the plain ground round it.
class Prototype(NamedTuple):
    """Lengths are in shrunk pixels."""

    grey: np.ndarray
    shrink: int
    material: np.ndarray  # uint8: 1 in the part, 0 in its holes and round it
    borders: list[np.ndarray]  # the places along the outer border, then along each hole's
    centre: complex  # the centroid of all that the outer border encloses
    radius: float  # from there to its farthest point
    ground: float  # the belt's level
    contrast: float  # the part's level less the belt's


def prototype_of(picture: np.ndarray) -> Prototype:
    check_image(picture)
    full = _isolate(crop_of(picture, 1).grey, 1)
    half_thickness = cv2.distanceTransform(full.material, cv2.DIST_L2, 3).max()
    shrink = min(math.ceil(full.radius / WORKING_RADIUS_PX), int(half_thickness / 3))
    if shrink <= 1:
        return full
    padded = np.pad(full.grey, MARGIN_PX * shrink, "edge")  # margins shrink too
    return _isolate(crop_of(padded, shrink).grey, shrink)


def _isolate(grey: np.ndarray, shrink: int) -> Prototype:
    smooth = cv2.GaussianBlur(grey, (5, 5), 0.9)
    frame = np.concatenate([smooth[0], smooth[-1], smooth[:, 0], smooth[:, -1]])
    ground = float(np.median(frame))
    apart = np.abs(smooth - ground)
    levels = cv2.convertScaleAbs(apart, alpha=255 / max(float(apart.max()), 1e-6))
    mask = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1]
    contrast = float(np.median(smooth[mask > 0])) - ground if mask.any() else 0.0
    if abs(contrast) <= max(6 * float(np.median(np.abs(frame - ground))), 2):
        raise InputError(f"no part stands out from the ground in the picture. {_ADVICE}")
    borders = _prototype_borders(mask, apart < abs(contrast) / 4)
    moments = cv2.moments(borders[0])
    places = [border[:, 0] @ np.array([1, 1j]) for border in borders]
    centre = complex(moments["m10"], moments["m01"]) / max(moments["m00"], 1e-9)
    radius = float(np.abs(places[0] - centre).max())
    if radius < _LEAST_RADIUS_PX or not moments["m00"]:
        raise InputError(f"the part in the picture is too small: it must be at least {2 * _LEAST_RADIUS_PX} px long")
    material = cv2.drawContours(np.zeros_like(mask), borders, -1, 1, cv2.FILLED)
    return Prototype(grey, shrink, material, places, centre, radius, ground, contrast)


def _prototype_borders(mask: np.ndarray, like_ground: np.ndarray) -> list[np.ndarray]:
    contours, links = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parents, areas = links[0, :, 3], np.array([cv2.contourArea(contour) for contour in contours])
    outer = int(areas.argmax())
    x, y, width, height = cv2.boundingRect(contours[outer])
    if min(x, y, mask.shape[1] - x - width, mask.shape[0] - y - height) < MARGIN_PX - 1:
        raise InputError(f"the part touches the picture's border. {_ADVICE}")
    for other in np.flatnonzero((parents < 0) & (areas > areas[outer] / 2)).tolist():
        if cv2.pointPolygonTest(contours[outer], contours[other][0, 0].tolist(), False) < 0:
            raise InputError(f"the picture shows more than one part. {_ADVICE}")
    holes = compress(contours, (parents == outer) & (areas >= _LEAST_HOLE_PX2))
    return [contours[outer], *(hole for hole in holes if _shows_ground(hole, like_ground))]


def _shows_ground(hole: np.ndarray, like_ground: np.ndarray) -> bool:
    """Print and shading are no holes."""
    inside = cv2.drawContours(np.zeros(like_ground.shape, np.uint8), [hole], -1, 1, cv2.FILLED)
    within = like_ground[cv2.erode(inside, np.ones((3, 3), np.uint8)) > 0]
    return bool(within.sum() > len(within) / 2)
