"""Turns each bounding box of an external detector into one object: the one that we found in it, or else the box itself.

A box is a row of left, top, right and bottom, in the pixels of the whole image. The circle search does not start from
the boxes: on real belts and photographs it found the same rims without them.
"""

import numpy as np

from lastream.detection.detections import Detection, Detections, lies_within
from lastream.values.geometry import BORDER_PX, Roi, bounding_box, close_indices

# IoU is intersection over union.
MIN_MATCH_IOU = 0.5  # between an object and its box; the usual test of a detector's box
DUPLICATE_IOU = 0.7  # above this, two boxes are on one object, as when a detector gives it two classes


def objects_in_boxes(
    found: Detections, boxes: np.ndarray, roi: Roi, size: tuple[int, int], keep_unboxed: bool
) -> Detections:
    """Return an object for each box, and the markings on those. With `keep_unboxed`, objects outside the boxes stay."""
    boxes = _without_duplicates(_centred_within(boxes, roi))
    objects = found.objects
    object_of_box = _match(boxes, objects, size)
    unmatched = np.delete(boxes, list(object_of_box), axis=0)
    boxed = set(object_of_box.values())
    if keep_unboxed:  # what lies in an unmatched box is a piece of its part, or several parts as one blob
        others = set(range(len(objects))) - _centred_in(unmatched, objects)
    else:
        others = _markings([objects[number] for number in boxed], objects)
    kept = sorted(boxed | others)
    result = [objects[number]._replace(boxed=number in boxed) for number in kept]
    result += [_box_as_object(box, size) for box in unmatched.tolist()]
    renumbered: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
    return Detections.of(result, [renumbered.get(number) for number in found.numbers])


def _centres_of(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, 0] + boxes[:, 2] + 1j * (boxes[:, 1] + boxes[:, 3])) / 2)


def _centred_within(boxes: np.ndarray, roi: Roi) -> np.ndarray:
    """Return the boxes whose centres lie in the region."""
    centres = _centres_of(boxes) - complex(roi.left, roi.top)
    return boxes[(centres.real >= 0) & (centres.real < roi.width) & (centres.imag >= 0) & (centres.imag < roi.height)]


def _without_duplicates(boxes: np.ndarray) -> np.ndarray:
    """Keep only the first of any boxes that are nearly the same."""
    first, second, overlaps = _overlaps(boxes, boxes)
    return np.delete(boxes, second[(first < second) & (overlaps > DUPLICATE_IOU)], axis=0)


def _match(boxes: np.ndarray, objects: list[Detection], size: tuple[int, int]) -> dict[int, int]:
    """Map each box that matches an object to that object's number. The pairs with the highest IoU are taken first."""
    bounds = [each.rims[0].box if each.outline is None else bounding_box(each.outline) for each in objects]
    box_numbers, numbers, overlaps = _overlaps(boxes, np.reshape(bounds, (-1, 4)).clip(0, size * 2))
    object_of_box: dict[int, int] = {}
    taken: set[int] = set()
    best_first = np.argsort(-overlaps, kind="stable")
    for pair in best_first[: np.count_nonzero(overlaps >= MIN_MATCH_IOU)].tolist():
        box = box_numbers.item(pair)
        number = numbers.item(pair)
        if box not in object_of_box and number not in taken:
            object_of_box[box] = number
            taken.add(number)
    return object_of_box


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs that are close enough to overlap much, as two arrays of indices, and the IoU of each pair."""
    first, second = close_indices(_centres_of(boxes), _half_diagonals(boxes), _centres_of(others))
    a, b = boxes[first], others[second]
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(axis=1)
    return first, second, shared / (_sides(a).prod(axis=1) + _sides(b).prod(axis=1) - shared)


def _centred_in(boxes: np.ndarray, objects: list[Detection]) -> set[int]:
    """Return the numbers of the objects whose centres lie in any of the boxes."""
    centres = _centres_of(boxes)
    positions = np.array([each.position for each in objects], complex)
    box_numbers, numbers = close_indices(centres, _half_diagonals(boxes), positions)
    offsets = (positions[numbers] - centres[box_numbers]).view(float).reshape(-1, 2)
    is_inside = (2 * np.abs(offsets) <= _sides(boxes)[box_numbers]).all(axis=1)
    return set(numbers[is_inside].tolist())


def _markings(parts: list[Detection], objects: list[Detection]) -> set[int]:
    """Return the numbers of the circles on the faces of the round parts."""
    faces = [part for part in parts if part.outline is None]
    centres = np.array([face.position for face in faces], complex)
    radii = np.array([face.radius for face in faces])
    face_numbers, numbers = close_indices(centres, radii, np.array([each.position for each in objects], complex))
    return {
        number
        for face, number in zip(face_numbers.tolist(), numbers.tolist(), strict=True)
        if lies_within(abs(objects[number].position - centres[face]), objects[number].radius, radii[face])
    }


def _box_as_object(box: list[float], size: tuple[int, int]) -> Detection:
    """Make an object of a box. Its radius is half the longer side, to match a rim that a later frame may show there."""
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
