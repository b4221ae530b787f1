"""Turns the objects of a single picture into parts, which in a stream is the tracker's work."""

import cv2
import numpy as np

from lastream.detection.detections import Detection, Detections
from lastream.scene.markings import find_markings
from lastream.tracking.counter import FrameCount
from lastream.tracking.diameters import diameters_of_views
from lastream.values.frame import Frame
from lastream.values.part import Contour, Part, PartInView

MIN_RAIL_ASPECT = 5  # a rail's length over its width


def parts_of_picture(found: Detections, frame: Frame, part_px: float | None, first_id: int) -> FrameCount:
    """Number the parts from the top down, and mark them all as having crossed. `part_px` is the recipe's diameter."""
    if found.outlines:
        found = found.only(lambda detection: not _is_border_artefact(detection, frame))
    detections = found.objects
    part_of = find_markings(detections, frame, part_px)
    order = sorted(
        (number for number in range(len(detections)) if number not in part_of),
        key=lambda number: (detections[number].position.imag, detections[number].position.real),
    )
    ids = {number: part_id for part_id, number in enumerate(order, first_id)}
    rims = {number: list(detections[number].rims) for number in order}
    for marking, part_number in part_of.items():
        ids[marking] = ids[part_number]
        rims[part_number] += detections[marking].rims
    track_ids = [None if number is None else ids[number] for number in found.numbers]
    count = FrameCount(track_ids, [], [], None, [])
    rims_and_scores = np.stack([found.rows["rim_radii"], found.rows["rim_scores"]], axis=-1)
    for number in order:
        detection = detections[number]
        part_id = ids[number]
        x, y = detection.position.real, detection.position.imag
        own_rims = sorted(rims[number], key=lambda rim: -rim.radius)
        outer, inner, views = diameters_of_views(rims_and_scores[number : number + 1])  # as a track with one view
        reach_px = detection.radius
        if own_rims and own_rims[0].oval:
            reach_px = max(reach_px, own_rims[0].half_axes[0])
        count.in_view.append(PartInView(part_id, x, y, reach_px, True, own_rims, True, detection.outline))
        count.parts.append(Part(part_id, frame.index, frame.time_s, x, y, outer, inner, True, views))
        if detection.outline is not None:
            count.outlines.append(Contour(part_id, detection.outline))
    return count


def _is_border_artefact(detection: Detection, frame: Frame) -> bool:
    """Return whether it is only a sliver of a rail along the picture's edge, or light that falls off there."""
    if detection.outline is None or detection.boxed or not detection.cut:
        return False
    left, top, width, height = cv2.boundingRect(detection.outline)
    rows, columns = frame.image.shape[:2]
    if width < height:
        start, side, breadth = left, columns, width
    else:
        start, side, breadth = top, rows, height
    is_along_edge = min(start, side - start - breadth) < breadth
    return detection.faint or (is_along_edge and max(width, height) > MIN_RAIL_ASPECT * breadth)
