"""What is learnt of an outline from its picture: points with normals, and its symmetry."""

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.imaging.r_table import Edges, Gradient
from lastream.imaging.window import places_of, sample
from lastream.recognition.outline_fit import Pose, offsets_to_edges, refine, vectors_at
from lastream.recognition.prototype import Prototype

SPACING_PX = 1.5
MAX_SYMMETRY = 24
_TABLE_ENTRIES = 64
_LEAST_POINTS = 20
_LEAST_RUN = 3  # unmatched points in a row that make a difference; fewer are noise


def trace(part: Prototype, gradient: Gradient, holes: bool) -> tuple[Edges, list[slice]]:
    """Points on the sub-pixel edge, and which of them make each closed border."""
    loops = [_snapped(gradient, _evenly(border)) for border in (part.borders if holes else part.borders[:1])]
    if len(loops[0].places) < _LEAST_POINTS:
        raise InputError("the part in the picture has too little sharp outline. Take a larger or sharper picture")
    loops = [loop for loop in loops if len(loop.places) >= _LEAST_RUN]
    places, normals = (np.concatenate(each) for each in zip(*loops, strict=True))
    ends = np.cumsum([0, *(len(loop.places) for loop in loops)])
    return Edges(places, normals), [slice(*ends[index : index + 2]) for index in range(len(loops))]


def r_table(outline: Edges) -> Edges:
    """Rare directions get more than their share of entries. Else a bolt's long sides would outvote its ends."""
    alike = ((outline.normals[:, None] * outline.normals.conj()).real > 0.97).sum(axis=1)
    along = np.cumsum(alike**-0.5)
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _TABLE_ENTRIES, endpoint=False)))
    return Edges(outline.places[kept], outline.normals[kept])


def centroid(polygon: np.ndarray) -> complex:
    moments = cv2.moments(np.stack([polygon.real, polygon.imag], -1).astype(np.float32))
    return complex(moments["m10"], moments["m01"]) / moments["m00"]


def solid_places(part: Prototype, gradient: Gradient) -> np.ndarray:
    """Places well inside the material and unlike the belt, where a hole would be one too many."""
    solid = cv2.erode(part.material, np.ones((3, 3), np.uint8), iterations=2) > 0
    unlike = ((gradient.smooth - part.ground) / part.contrast > 0.6).astype(np.uint8)
    solid &= cv2.erode(unlike, np.ones((3, 3), np.uint8)) > 0
    return 2 * places_of(solid[::2, ::2])


def sides(gradient: Gradient, outline: Edges, brighter: float) -> tuple[float, float]:
    """The level of the ground beside the outline, and the part's contrast with it as a ratio that no gain changes."""
    levels = sample(gradient.smooth, outline.places + np.array([[-2.5], [2.5]]) * brighter * outline.normals)
    ground, part = np.sort(levels)[:, levels.shape[1] // 2].tolist()
    return ground, brighter * (part - ground) / max(part + ground, 1e-6)


def steepness(gradient: Gradient, outline: Edges) -> float:
    places = outline.places[None]
    return float(np.median(np.abs(vectors_at(gradient, places)) / np.maximum(sample(gradient.smooth, places), 1e-6)))


def has_gap(matched: np.ndarray, loops: list[slice]) -> bool:
    for loop in loops:
        missing = ~matched[loop]
        if (np.convolve(np.concatenate([missing, missing[:_LEAST_RUN]]), np.ones(_LEAST_RUN)) >= _LEAST_RUN).any():
            return True
    return False


def symmetry_of(outline: Edges, loops: list[slice], gradient: Gradient, centre: complex, tolerance_px: float) -> int:
    """How many times in a full turn the outline looks the same; 0 for a circle."""

    def repeats(angle: float) -> bool:
        pose = refine(gradient, outline, Pose(centre, np.exp(1j * angle)), (2, 1))
        has_slid = abs(np.angle(pose.turn * np.exp(-1j * angle))) > 0.02
        pose = Pose(pose.place, np.exp(1j * angle)) if has_slid else pose
        return not has_gap(np.abs(offsets_to_edges(gradient, pose.of(outline))) <= tolerance_px, loops)

    if all(map(repeats, (0.3, 1.0, 1.7, 2.4))):
        return 0
    orders = range(MAX_SYMMETRY, 1, -1)
    return next((n for n in orders if all(repeats(2 * np.pi * k / n) for k in range(1, n))), 1)


def _evenly(border: np.ndarray) -> np.ndarray:
    closed = np.append(border, border[0])
    along = np.append(0, np.cumsum(np.abs(np.diff(closed))))
    return np.interp(np.arange(0, along[-1], SPACING_PX), along, closed)


def _snapped(gradient: Gradient, places: np.ndarray) -> Edges:
    for _ in range(2):
        if not len(places):
            return Edges(places, places)
        normals = np.exp(1j * np.angle(vectors_at(gradient, places[None])[0]))
        offsets = offsets_to_edges(gradient, Edges(places, normals))
        kept = np.abs(offsets) < 2.5
        places, normals = places[kept] + normals[kept] * offsets[kept], normals[kept]
    return Edges(places, normals)
