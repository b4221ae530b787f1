"""Extends a round part's outline to take in its tail, corners or whisker.

This happens after tracking, because the rim alone gives a steadier track.
"""

import cv2
import numpy as np

from lastream.detection.detections import Detections
from lastream.tracking.counter import FrameCount
from lastream.values.part import Contour, PartInView


def with_attachments(count: FrameCount, found: Detections) -> FrameCount:
    """Return the frame's count, with an outline for each round part that has something attached to it."""
    attached = {number: each.attached for number, each in found.special.items() if each.attached is not None}
    if not attached:
        return count
    track_ids = dict(zip(found.numbers, count.track_ids, strict=True))
    attached_by_id = {track_ids[number]: points for number, points in attached.items()}
    in_view = []
    outlines = list(count.outlines)
    for part in count.in_view:
        if part.id in attached_by_id and part.rims and part.outline is None:
            part = _with_hull(part, attached_by_id[part.id])
            outlines.append(Contour(part.id, part.polygon))
        in_view.append(part)
    return count._replace(in_view=in_view, outlines=outlines)


def _with_hull(part: PartInView, points: np.ndarray) -> PartInView:
    """Return the part, outlined by the convex hull of its outer rim and these points."""
    rim = part.rims[0]
    outline = cv2.convexHull(np.vstack([rim.outline(48), points]).astype(np.float32)).reshape(-1, 2)
    reach_px = float(np.hypot(*(outline - rim[:2]).T).max())
    return part._replace(x=rim.x, y=rim.y, radius=reach_px, outline=outline)
