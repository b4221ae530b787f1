"""Makes one object of each box of another detector: the one that we found there, or else the box itself.

A box is a row of left, top, right and bottom, in the pixels of the whole image. The search does not start from them:
on real belts and photographs it found the same rims anyway.
"""

import numpy as np

from lastream.detection.detections import Detection, Detections, lies_within
from lastream.values.geometry import BORDER_PX, Roi, box_round, close_indices

# Both are of intersection over union.
LEAST_FIT = 0.5  # of an object with its box; the usual test of a detector's box
SAME_BOX = 0.7  # of two boxes on one object, as a detector gives for two classes


def objects_in_boxes(
    found: Detections, boxes: np.ndarray, roi: Roi, size: tuple[int, int], keep_unboxed: bool
) -> Detections:
    """The boxes' objects with their markings and, with `keep_unboxed`, also those that no box is about."""
    boxes = _without_doubles(_centred_within(boxes, roi))
    objects = found.objects
    filled_by = _match(boxes, objects, size)
    unfilled = np.delete(boxes, list(filled_by), axis=0)
    boxed = set(filled_by.values())
    if keep_unboxed:  # what lies in an unfilled box is a piece of its part, or several parts as one blob
        others = set(range(len(objects))) - _centred_in(unfilled, objects)
    else:
        others = _markings([objects[number] for number in boxed], objects)
    kept = sorted(boxed | others)
    result = [objects[number]._replace(boxed=number in boxed) for number in kept]
    result += [_box_as_object(box, size) for box in unfilled.tolist()]
    renumbered: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
    return Detections.of(result, [renumbered.get(number) for number in found.numbers])


def _centres_of(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, 0] + boxes[:, 2] + 1j * (boxes[:, 1] + boxes[:, 3])) / 2)


def _centred_within(boxes: np.ndarray, roi: Roi) -> np.ndarray:
    centres = _centres_of(boxes) - complex(roi.left, roi.top)
    return boxes[(centres.real >= 0) & (centres.real < roi.width) & (centres.imag >= 0) & (centres.imag < roi.height)]


def _without_doubles(boxes: np.ndarray) -> np.ndarray:
    """Of boxes that are nearly the same, the first stays."""
    first, second, overlaps = _overlaps(boxes, boxes)
    return np.delete(boxes, second[(first < second) & (overlaps > SAME_BOX)], axis=0)


def _match(boxes: np.ndarray, objects: list[Detection], size: tuple[int, int]) -> dict[int, int]:
    """For each box that an object fills, the number of that object. The best fits choose first."""
    bounds = [each.rims[0].box if each.outline is None else box_round(each.outline) for each in objects]
    box_numbers, numbers, overlaps = _overlaps(boxes, np.reshape(bounds, (-1, 4)).clip(0, size * 2))
    filled_by: dict[int, int] = {}
    taken: set[int] = set()
    for pair in np.argsort(-overlaps, kind="stable")[: np.count_nonzero(overlaps >= LEAST_FIT)].tolist():
        box, number = box_numbers.item(pair), numbers.item(pair)
        if box not in filled_by and number not in taken:
            filled_by[box] = number
            taken.add(number)
    return filled_by


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of the pairs that may overlap much, and the intersection over union of each."""
    first, second = close_indices(_centres_of(boxes), _half_diagonals(boxes), _centres_of(others))
    a, b = boxes[first], others[second]
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(axis=1)
    return first, second, shared / (_sides(a).prod(axis=1) + _sides(b).prod(axis=1) - shared)


def _centred_in(boxes: np.ndarray, objects: list[Detection]) -> set[int]:
    centres, positions = _centres_of(boxes), np.array([each.position for each in objects], complex)
    box_numbers, numbers = close_indices(centres, _half_diagonals(boxes), positions)
    offsets = (positions[numbers] - centres[box_numbers]).view(float).reshape(-1, 2)
    is_inside = (2 * np.abs(offsets) <= _sides(boxes)[box_numbers]).all(axis=1)
    return set(numbers[is_inside].tolist())


def _markings(parts: list[Detection], objects: list[Detection]) -> set[int]:
    """The numbers of the circles on the faces of the round parts."""
    faces = [part for part in parts if part.outline is None]
    centres, radii = np.array([face.position for face in faces], complex), np.array([face.radius for face in faces])
    pairs = close_indices(centres, radii, np.array([each.position for each in objects], complex))
    return {
        number
        for face, number in zip(*(each.tolist() for each in pairs), strict=True)
        if lies_within(abs(objects[number].position - centres[face]), objects[number].radius, radii[face])
    }


def _box_as_object(box: list[float], size: tuple[int, int]) -> Detection:
    """Its radius is half its longer side, which is that of the rim that a later frame may show in it."""
    left, top, right, bottom = box
    centre = complex(left + right, top + bottom) / 2
    radius = max(right - left, bottom - top) / 2
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float32)
    is_cut = min(left, top, size[0] - right, size[1] - bottom) < BORDER_PX
    return Detection(centre, radius, outline=corners, cut=is_cut, boxed=True)


def _sides(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(boxes[:, 2:] - boxes[:, :2])


def _half_diagonals(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(np.hypot(*_sides(boxes).T) / 2)
