"""Tells markings from parts in a single picture, where no motion shows which circles belong together.

A circle on a round face is print, a stamp or a hole, unless that face is a dish or a window with loose parts in it.
"""

import cv2
import numpy as np

from lastream.detection.detections import Detection, lies_within
from lastream.scene.segmentation.rims import USUAL_CONTRAST, WHOLE_SCORE, has_size
from lastream.values.frame import Frame, to_8_bits
from lastream.values.geometry import close_indices

MAX_MARKING_SHARE = 0.8  # of the face's diameter or the good part's; anything larger is a part
MIN_DISH_SHARE = 0.5  # of the picture's shorter side; a smaller face needs more loose parts to count as a dish
MIN_WINDOW_SHARE = 0.9  # likewise. Outside a circle this large, the picture does not show the background's colour.
PITCH_TOLERANCE = 0.03  # of the face's radius: how much the holes of one pitch circle may differ in size and place
SEVERAL = 3
MIN_PLAIN_SHARE = 0.98  # of an empty dish's floor has no edge
INSIDE_PX, OUTSIDE_PX, OUTSIDE_FACE_PX = -2, 4, 6  # from a rim, where colours are compared


def find_markings(objects: list[Detection], frame: Frame, part_px: float | None) -> dict[int, int]:
    """Map the number of each object that is a marking to that of the part it is on. `part_px` is the recipe's size."""
    rounds = [number for number, each in enumerate(objects) if each.outline is None]
    rounds.sort(key=lambda number: -objects[number].radius)
    positions = np.array([objects[number].position for number in rounds])
    radii = np.array([objects[number].radius for number in rounds])
    outer, inner = close_indices(positions, radii, positions)
    is_small = radii[inner] < MAX_MARKING_SHARE * radii[outer]
    circles_on_face: dict[int, list[int]] = {}
    for i, j in zip(outer[is_small].tolist(), inner[is_small].tolist(), strict=True):
        if not objects[rounds[j]].boxed and lies_within(abs(positions[i] - positions[j]), radii[j], radii[i]):
            circles_on_face.setdefault(rounds[i], []).append(rounds[j])
    part_of: dict[int, int] = {}
    for face, numbers in circles_on_face.items():  # the largest first
        if face not in part_of and not _is_dish(objects[face], [objects[n] for n in numbers], frame, part_px):
            part_of = dict.fromkeys(numbers, face) | part_of
    return part_of


def _is_dish(face: Detection, circles: list[Detection], frame: Frame, part_px: float | None) -> bool:
    """Return whether the circles within a round face are loose parts, rather than markings on it."""
    if face.boxed or has_size(face.radius, part_px):
        return False
    if part_px and any(2 * circle.radius >= MAX_MARKING_SHARE * part_px for circle in circles):
        return True
    # A stamp has the face's own colour, and bolt holes lie on a pitch circle.
    loose = [
        circle
        for circle in circles
        if circle.rims[0].score >= WHOLE_SCORE
        and _differ(_colour_round(frame, circle, INSIDE_PX), _colour_round(frame, circle, OUTSIDE_PX))
        and not _is_on_pitch_circle(circle, circles, face)
    ]
    # A hole has the colour of the background.
    background = _colour_round(frame, face, OUTSIDE_FACE_PX)
    share_of_picture = 2 * face.radius / min(frame.image.shape[:2])
    is_window = share_of_picture >= MIN_WINDOW_SHARE
    solid = [circle for circle in loose if is_window or _differ(_colour_round(frame, circle, INSIDE_PX), background)]
    if share_of_picture < MIN_DISH_SHARE:
        return len(solid) >= 2 * SEVERAL - 1
    return len(loose) >= SEVERAL or (bool(solid) and _has_plain_floor(face, circles, frame))


def _is_on_pitch_circle(circle: Detection, circles: list[Detection], face: Detection) -> bool:
    """Return whether the circle is one of a ring of like holes.

    Parts that rest against a dish's wall form a ring too, but holes leave material between them and the face's rim.
    """
    tolerance_px = 1 + PITCH_TOLERANCE * face.radius
    offset = circle.position - face.position
    same_size = [
        other.position - face.position for other in circles if abs(other.radius - circle.radius) <= tolerance_px
    ]
    on_ring = [other for other in same_size if abs(abs(other) - abs(offset)) <= tolerance_px / 2]
    has_opposite = any(abs(other + offset) <= tolerance_px for other in on_ring)
    is_regular = has_opposite or len(on_ring) >= max(SEVERAL, len(same_size) / SEVERAL)
    return is_regular and abs(offset) + circle.radius < face.radius - tolerance_px


def _has_plain_floor(face: Detection, circles: list[Detection], frame: Frame) -> bool:
    """Return whether the face is free of edges between its circles. A printed face has other print there."""
    floor = np.zeros(frame.image.shape[:2], np.uint8)
    _fill_circle(floor, face.position, MAX_MARKING_SHARE * face.radius, 1)
    for circle in circles:
        _fill_circle(floor, circle.position, circle.radius / MAX_MARKING_SHARE, 0)
    smooth = cv2.blur(to_8_bits(frame.image, frame.white_level), (3, 3))
    steps = np.atleast_3d(cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)))[floor > 0]
    return bool(np.count_nonzero(steps.max(axis=1, initial=0) <= USUAL_CONTRAST) >= MIN_PLAIN_SHARE * len(steps))


def _fill_circle(mask: np.ndarray, centre: complex, radius_px: float, level: int) -> None:
    cv2.circle(mask, (round(centre.real), round(centre.imag)), round(radius_px), level, cv2.FILLED)


def _colour_round(frame: Frame, circle: Detection, outside_px: float) -> np.ndarray:
    """Return the median colour this far outside the circle's outer rim, in levels of 255."""
    rim = circle.rims[0]
    x, y = np.rint(rim._replace(radius=max(rim.radius + outside_px, 0)).outline()).astype(int).T
    image = np.atleast_3d(frame.image)
    ring = image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]
    return np.asarray(np.median(ring, axis=0) * 255 / frame.white_level)


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() > USUAL_CONTRAST)
