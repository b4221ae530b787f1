"""The parts of one picture on its own."""

import cv2

from lastream.detection.detections import Detection, Detections
from lastream.scene.markings import find_markings
from lastream.tracking.counter import FrameCount
from lastream.tracking.diameters import combine, view_of
from lastream.values.frame import Frame
from lastream.values.part import Contour, Part, PartInView

RAIL_LENGTH = 5  # times its width


def parts_of_picture(found: Detections, frame: Frame, part_px: float | None, first_id: int) -> FrameCount:
    """Parts are numbered from the top down, and all are taken to have crossed. `part_px` is the recipe's diameter."""
    found = found.only(lambda obj: not _is_border(obj, frame))
    detections = found.objects
    hosts = find_markings(detections, frame, part_px)
    order = sorted(
        (number for number in range(len(detections)) if number not in hosts),
        key=lambda number: (detections[number].position.imag, detections[number].position.real),
    )
    ids = {number: part_id for part_id, number in enumerate(order, first_id)}
    rims = {number: list(detections[number].rims) for number in order}
    for guest, host in hosts.items():
        ids[guest] = ids[host]
        rims[host] += detections[guest].rims
    count = FrameCount([None if number is None else ids[number] for number in found.numbers], [], [], None, [])
    for number in order:
        obj, part_id = detections[number], ids[number]
        x, y, own = obj.position.real, obj.position.imag, sorted(rims[number], key=lambda rim: -rim.radius)
        outer, inner, views = combine(view_of(found.rows[number]))
        reach = max(obj.radius, own[0].half_axes[0]) if own and own[0].oval else obj.radius
        count.in_view.append(PartInView(part_id, x, y, reach, True, own, True, obj.outline))
        count.parts.append(Part(part_id, frame.index, frame.time_s, x, y, outer, inner, True, views))
        if obj.outline is not None:
            count.outlines.append(Contour(part_id, obj.outline))
    return count


def _is_border(obj: Detection, frame: Frame) -> bool:
    """A rail that the picture's edge only grazes, or light that falls off there."""
    if obj.outline is None or obj.boxed or not obj.cut:
        return False
    left, top, width, height = cv2.boundingRect(obj.outline)
    rows, columns = frame.image.shape[:2]
    start, side, breadth = (left, columns, width) if width < height else (top, rows, height)
    is_along_edge = min(start, side - start - breadth) < breadth
    return obj.faint or (is_along_edge and max(width, height) > RAIL_LENGTH * breadth)
