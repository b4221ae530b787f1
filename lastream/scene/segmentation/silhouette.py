"""Segments objects from a plain background, to a fraction of a pixel.

The background is a plane fitted to the pixels round the object. The difference image is each pixel's distance in colour
from that plane, and the object's edge lies where the difference is half the object's own.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.crop import Crop
from lastream.imaging.planes import check_image
from lastream.imaging.sampling import quick_median, quick_quantile, sample
from lastream.values.frame import float_levels, white_level_of

MAX_SIDE_PX = 320  # a larger crop of one object is shrunk, which bounds the work
_SEARCH_SIDE_PX = 1024  # the same for a whole picture
_SLACK_PX = 5  # by which a rough outline may be wrong
_SLACK = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _SLACK_PX + 1,) * 2)
_SMOOTHING_PX = 0.7  # rounds off the pixels' steps, which would lengthen a slanting edge
_MIN_HOLE_SHARE = 0.005  # of the object's area; a smaller hole is a glint
_MIN_PIXELS = 12  # in an object, a hole or a sample of the background
_NOISE_FACTOR = 3  # the level of an edge must be this many times the background's median difference


class Silhouette(NamedTuple):
    """An object's outline and holes. Polygons are float32, (n, 2), in pixels of the image."""

    outline: np.ndarray
    holes: Sequence[np.ndarray]
    level: float  # its mean grey, of 255
    free: bool  # False if it had to be cut from something else, so that some of its edge is a guess


class Segmented(NamedTuple):
    """What stands out from the background, in the pixels that were segmented."""

    difference: np.ndarray  # the difference image
    mask: np.ndarray  # where the difference is above Otsu's threshold
    edge_level: float  # half the foreground's difference, taken clear of its blurred edge


def isolate(
    image: np.ndarray, rough: np.ndarray, others: Sequence[np.ndarray] = (), joined: bool = False, white_level: int = 0
) -> Silhouette | None:
    """Return the object within a rough outline, or None if nothing there stands out.

    `others` are its neighbours' outlines. With `joined`, it is not cut from the neighbours that it touches.
    """
    extent = np.vstack([rough, *others]) if joined else rough
    low, high = extent.min(axis=0), extent.max(axis=0)
    margin = _SLACK_PX + 3 + 0.08 * float((high - low).max())
    crop = _crop(image, low - margin, high + margin, MAX_SIDE_PX, white_level or white_level_of(image))
    if crop is None:
        return None
    own = _filled(crop, [rough])
    near = cv2.dilate(own, _SLACK)
    foreign = _filled(crop, others)
    if others:
        foreign = cv2.dilate(foreign, _SLACK)
    background = (near == 0) & (foreign == 0)
    if background.sum() < _MIN_PIXELS:  # the picture is cropped close to the object
        background = border_mask(background.shape)
    foreground = segment(crop.pixels, background, near > 0)
    if foreground is None:
        return None
    solid = _main_piece(foreground.difference > foreground.edge_level, own)
    runs_into_neighbour = not joined and (solid & (foreign > near)).any()
    free = not (runs_into_neighbour or solid[border_mask(solid.shape)].any())
    if not free:
        unlisted = (solid & (near == 0)).view(np.uint8)  # such as a neighbour that is only now coming into view
        foreign = np.maximum(foreign, cv2.dilate(unlisted, _SLACK, iterations=2))
        solid = _main_piece(solid & (near > 0) & (own >= foreign), own)
    if solid.sum() < _MIN_PIXELS:
        return None
    outline, *holes = (_subpixel_edge(border, foreground) * crop.shrink + _origin(crop) for border in _borders(solid))
    means = cv2.mean(crop.pixels, solid.view(np.uint8))[: crop.pixels.shape[2]]
    level = means[0] if len(means) == 1 else float(np.dot(means, (0.114, 0.587, 0.299)))
    return Silhouette(outline, holes, level, free)


def rough_outlines(image: np.ndarray, white_level: int = 0) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the outlines in a picture, largest first: those that lie wholly in it, and those that its border cuts."""
    check_image(image)
    size = np.array(image.shape[1::-1])
    crop = _crop(image, np.zeros(2), size, _SEARCH_SIDE_PX, white_level or white_level_of(image))
    if crop is None:
        return [], []
    border = border_mask(crop.pixels.shape[:2])
    foreground = segment(crop.pixels, border)
    if foreground is None:
        return [], []
    solid = foreground.difference > foreground.edge_level
    contours = cv2.findContours(solid.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    whole: list[np.ndarray] = []
    cut: list[np.ndarray] = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        points = contour.reshape(-1, 2).astype(int)
        if cv2.contourArea(contour) >= 2 * _MIN_PIXELS:
            outline = points * crop.shrink + _origin(crop)
            if border[points[:, 1], points[:, 0]].any():
                cut.append(outline)
            else:
                whole.append(outline)
    return whole, cut


def segment(
    pixels: np.ndarray, background: np.ndarray, region: np.ndarray | None = None, smoothing_px: float = _SMOOTHING_PX
) -> Segmented | None:
    """Separate the foreground from the background. Returns None if nothing stands out from the background's noise.

    Args:
        pixels: Float32, (rows, columns, channels), in levels of 255.
        background: A mask of pixels, most of which show the background.
        region: A mask of where the foreground may be; by default anywhere.
        smoothing_px: The standard deviation with which the difference image is blurred.
    """
    difference = _difference_image(pixels, background, smoothing_px)
    region = np.ones_like(background) if region is None else region
    values = difference[region]
    top = float(values.max(initial=0))
    if top < 1e-2:
        return None
    threshold = cv2.threshold((values * (255 / top)).astype(np.uint8), 0, 255, cv2.THRESH_OTSU)[0] * top / 255
    mask = (difference > threshold) & region
    core = cv2.erode(mask.view(np.uint8), np.ones((5, 5), np.uint8))
    if 5 * cv2.countNonZero(core) > np.count_nonzero(mask):
        edge_level = quick_median(difference[core > 0]) / 2
    else:  # too thin to have a flat top
        edge_level = float(quick_quantile(difference[mask], 0.9)) / 2
    stands_out = edge_level > _NOISE_FACTOR * quick_median(difference[background])
    return Segmented(difference, mask, edge_level) if stands_out else None


def border_mask(shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask that is true on the outermost rows and columns."""
    mask = np.ones(shape, bool)
    mask[1:-1, 1:-1] = False
    return mask


def _crop(image: np.ndarray, low: np.ndarray, high: np.ndarray, max_side: int, white_level: int) -> Crop | None:
    """Return the pixels between two corners, as `segment` takes them, or None if there are too few."""
    left, top = (max(math.floor(value), 0) for value in low)
    right, bottom = (max(math.ceil(value) + 1, 0) for value in high)
    crop = Crop.of(image, np.s_[top:bottom, left:right])
    shrink = max(math.ceil(max(crop.pixels.shape[:2]) / max_side), 1)
    if min(crop.pixels.shape[:2]) < 5 * shrink:
        return None
    return crop.shrunk(shrink).converted(lambda pixels: float_levels(np.atleast_3d(pixels)[..., :3], white_level))


def _origin(crop: Crop) -> np.ndarray:
    """Return the crop's origin as a float32 point, so that polygons stay float32."""
    return np.array([crop.origin.real, crop.origin.imag], np.float32)


def _filled(crop: Crop, polygons: Sequence[np.ndarray]) -> np.ndarray:
    """Return a mask of the crop's pixels that lie within polygons of the image."""
    mask = np.zeros(crop.pixels.shape[:2], np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [np.rint((polygon - _origin(crop)) / crop.shrink).astype(np.int32)], 1)
    return mask


def _difference_image(pixels: np.ndarray, background: np.ndarray, smoothing_px: float) -> np.ndarray:
    """Return each pixel's distance in colour from a plane that is fitted to the background, without its outliers."""
    indices = np.flatnonzero(background)
    y, x = np.divmod(indices[:: len(indices) // 300 + 1], background.shape[1])
    samples = pixels[y, x]
    deviations = np.abs(samples - quick_quantile(samples)).sum(axis=1)
    inliers = deviations <= 4 * quick_median(deviations)
    terms = np.column_stack([np.ones(len(x)), x, y])
    base, across, down = np.linalg.lstsq(terms[inliers], samples[inliers], rcond=None)[0].astype(np.float32)
    rows, columns = (np.arange(side, dtype=np.float32) for side in background.shape)
    squares = np.zeros(background.shape, np.float32)
    for channel in range(pixels.shape[2]):
        step = pixels[..., channel] - (base[channel] + across[channel] * columns) - down[channel] * rows[:, None]
        squares += cv2.GaussianBlur(step, (5, 5), smoothing_px) ** 2
    return np.sqrt(squares)


def _main_piece(solid: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the connected piece of `solid` that overlaps `own` most."""
    count, labels = cv2.connectedComponents(solid.view(np.uint8))
    if count == 2 and own[solid].any():
        return solid
    overlaps = np.bincount(labels[own > 0], minlength=count)[1:]
    return labels == overlaps.argmax() + 1 if overlaps.any() else np.zeros_like(solid)


def _borders(solid: np.ndarray) -> list[np.ndarray]:
    """Return the outer border, and then that of each hole."""
    borders = cv2.findContours(solid.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    outer, *holes = sorted(borders, key=cv2.contourArea, reverse=True)
    least = max(_MIN_HOLE_SHARE * cv2.contourArea(outer), _MIN_PIXELS)
    return [outer, *(hole for hole in holes if cv2.contourArea(hole) >= least)]


def _subpixel_edge(border: np.ndarray, foreground: Segmented) -> np.ndarray:
    """Move each border pixel down the slope of the difference image, to where that has the edge's level."""
    difference, _, level = foreground
    points = border.reshape(-1, 2).astype(np.float32)
    positions = points.view(np.complex64).T
    here, left, right, above, below = sample(difference, positions + np.array([[0], [-1], [1], [-1j], [1j]]))
    outward = np.column_stack([left - right, above - below])
    outward /= np.maximum(np.hypot(*outward.T), 1e-9)[:, None]
    (beyond,) = sample(difference, positions + outward.view(np.complex64).T)
    reach = np.where(beyond < 1.2 * level, (here - level) / np.maximum(here - beyond, 1e-9), 0)  # a cut has no slope
    edge = points + outward * np.clip(reach, 0, 1.2)[:, None]
    return ((np.roll(edge, 1, axis=0) + 2 * edge + np.roll(edge, -1, axis=0)) / 4).astype(np.float32)
