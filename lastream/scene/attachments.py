"""Gives a round part one outline with its tail, corners or whisker. It is tracked by its steadier rim alone."""

import cv2
import numpy as np

from lastream.detection.detections import Detections
from lastream.tracking.counter import FrameCount
from lastream.values.part import Contour, PartInView


def with_attachments(count: FrameCount, found: Detections) -> FrameCount:
    attached = {number: each.attached for number, each in found.special.items() if each.attached is not None}
    if not attached:
        return count
    ids = dict(zip(found.numbers, count.track_ids, strict=True))
    by_id = {ids[number]: points for number, points in attached.items()}
    in_view, outlines = [], list(count.outlines)
    for part in count.in_view:
        if part.id in by_id and part.rims and part.outline is None:
            part = _enlarged(part, by_id[part.id])
            outlines.append(Contour(part.id, part.polygon))
        in_view.append(part)
    return count._replace(in_view=in_view, outlines=outlines)


def _enlarged(part: PartInView, points: np.ndarray) -> PartInView:
    rim = part.rims[0]
    outline = cv2.convexHull(np.vstack([rim.outline(48), points]).astype(np.float32)).reshape(-1, 2)
    reach = float(np.hypot(*(outline - rim[:2]).T).max())
    return part._replace(x=rim.x, y=rim.y, radius=reach, outline=outline)
