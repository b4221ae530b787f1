"""Tells markings from parts in a picture on its own, where nothing moves to show what belongs together.

A circle on a round face is print, a stamp or a hole, unless that face is a dish or a window with loose parts in it.
"""

import cv2
import numpy as np

from lastream.detection.detections import Detection, lies_within
from lastream.scene.segmentation.rims import USUAL_CONTRAST, WHOLE_SCORE, has_size
from lastream.values.frame import Frame, to_8_bits
from lastream.values.geometry import close_indices

MARKING_SHARE = 0.8  # of the face's diameter or the good part's; anything larger is a part
DISH_SHARE = 0.5  # of the picture's shorter side
WINDOW_SHARE = 0.9  # what lies outside a circle this large says nothing of what shows through a hole
PITCH_PLAY = 0.03  # of the face's radius, between the holes of one pitch circle
SEVERAL = 3
PLAIN_SHARE = 0.98  # of an empty dish's floor has no edge


def find_markings(objects: list[Detection], frame: Frame, part_px: float | None) -> dict[int, int]:
    """For each object that is a marking, the part that it is on, by their numbers. `part_px` is the recipe's size."""
    rounds = sorted((n for n, obj in enumerate(objects) if obj.outline is None), key=lambda n: -objects[n].radius)
    positions, radii = np.array([objects[n].position for n in rounds]), np.array([objects[n].radius for n in rounds])
    guests: dict[int, list[int]] = {}
    for i, j in zip(*close_indices(positions, radii, positions), strict=True):
        may_be_marking = radii[j] < MARKING_SHARE * radii[i] and not objects[rounds[j]].boxed
        if may_be_marking and lies_within(abs(positions[i] - positions[j]), radii[j], radii[i]):
            guests.setdefault(rounds[i], []).append(rounds[j])
    hosts: dict[int, int] = {}
    for host, numbers in guests.items():  # the largest first
        if host not in hosts and not _is_dish(objects[host], [objects[n] for n in numbers], frame, part_px):
            hosts = dict.fromkeys(numbers, host) | hosts
    return hosts


def _is_dish(face: Detection, guests: list[Detection], frame: Frame, part_px: float | None) -> bool:
    if face.boxed or has_size(face.radius, part_px):
        return False
    if part_px and any(2 * guest.radius >= MARKING_SHARE * part_px for guest in guests):
        return True
    # A stamp has the face's own tone, and bolt holes lie on a circle.
    loose = [
        guest
        for guest in guests
        if guest.rims[0].score >= WHOLE_SCORE
        and _differ(_tone(frame, guest, -2), _tone(frame, guest, 4))
        and not _is_on_pitch_circle(guest, guests, face)
    ]
    outside, share = _tone(frame, face, 6), 2 * face.radius / min(frame.image.shape[:2])
    solid = [guest for guest in loose if share >= WINDOW_SHARE or _differ(_tone(frame, guest, -2), outside)]
    if share < DISH_SHARE:
        return len(solid) >= 2 * SEVERAL - 1
    return len(loose) >= SEVERAL or (bool(solid) and _is_plain(face, guests, frame))


def _is_on_pitch_circle(guest: Detection, guests: list[Detection], face: Detection) -> bool:
    """Parts that rest against a dish's wall lie on a circle too, but holes leave a wall outside them."""
    play, spoke = 1 + PITCH_PLAY * face.radius, guest.position - face.position
    spokes = [other.position - face.position for other in guests if abs(other.radius - guest.radius) <= play]
    alike = [other for other in spokes if abs(abs(other) - abs(spoke)) <= play / 2]
    is_regular = len(alike) >= max(SEVERAL, len(spokes) / SEVERAL) or any(abs(other + spoke) <= play for other in alike)
    return is_regular and abs(spoke) + guest.radius < face.radius - play


def _is_plain(face: Detection, guests: list[Detection], frame: Frame) -> bool:
    """A printed face has other print besides its circles."""
    floor = np.zeros(frame.image.shape[:2], np.uint8)
    for obj, scale, level in ((face, MARKING_SHARE, 1), *((guest, 1 / MARKING_SHARE, 0) for guest in guests)):
        cv2.circle(floor, (round(obj.position.real), round(obj.position.imag)), round(scale * obj.radius), level, -1)
    smooth = cv2.blur(to_8_bits(frame.image, frame.white_level), (3, 3))
    steps = np.atleast_3d(cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)))[floor > 0]
    return bool(np.count_nonzero(steps.max(axis=1, initial=0) <= USUAL_CONTRAST) >= PLAIN_SHARE * len(steps))


def _tone(frame: Frame, obj: Detection, outside_px: float) -> np.ndarray:
    """The usual colour this far outside its rim, in levels of 255."""
    rim = obj.rims[0]
    x, y = np.rint(rim._replace(radius=max(rim.radius + outside_px, 0)).outline()).astype(int).T
    image = np.atleast_3d(frame.image)
    ring = image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]
    return np.asarray(np.median(ring, axis=0) * 255 / frame.white_level)


def _differ(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() > USUAL_CONTRAST)
