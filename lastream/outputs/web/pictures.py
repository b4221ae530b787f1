"""JPEGs for the page."""

import cv2
import numpy as np

from lastream.outputs.overlay import Overlay, panels
from lastream.runtime.messages import FrameReport

OVERLAY_QUALITY, THUMBNAIL_QUALITY = 70, 90
THUMBNAIL_PX = 320


class LivePicture:
    """The overlay without its panels, whose figures the page shows larger. A frame is drawn only once."""

    def __init__(self) -> None:
        self._overlay = Overlay("")
        self._frame: int | None = None
        self._jpeg = b""

    def of(self, report: FrameReport | None) -> bytes:
        if report and report.result.frame.index != self._frame:
            top = panels.HEADER_HEIGHT + panels.tally_height(report.tally)
            self._jpeg = _encoded(self._overlay.draw(report)[top : -panels.FOOTER_HEIGHT], OVERLAY_QUALITY)
            self._frame = report.result.frame.index
        return self._jpeg


def thumbnail(crop: np.ndarray) -> bytes:
    rows, columns = crop.shape[:2]
    if (scale := THUMBNAIL_PX / max(rows, columns)) < 1:
        crop = cv2.resize(
            crop, (max(round(columns * scale), 1), max(round(rows * scale), 1)), None, 0, 0, cv2.INTER_AREA
        )
    if crop.dtype != np.uint8:  # cameras fill 10, 12 or 16 bits
        crop = cv2.convertScaleAbs(crop, alpha=255 / (2 ** max(int(crop.max()).bit_length(), 8) - 1))
    return _encoded(crop, THUMBNAIL_QUALITY)


def _encoded(image: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
