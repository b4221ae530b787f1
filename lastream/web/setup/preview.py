"""The picture on the set-up page, with what would be counted in it and how well the camera shows that."""

import base64
from typing import Any

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.outputs.crops import thumbnail
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.teaching.optics import assess_optics
from lastream.teaching.samples import Collector
from lastream.values.errors import LastreamError
from lastream.values.frame import Frame

PICTURE_PX, PICTURE_QUALITY = 1600, 82
CARD_PX, LARGE_CARD_PX, CARD_QUALITY = 160, 1200, 85
OUTLINE_POINTS = 24


class Preview:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._made: tuple[Config, Pipeline] | None = None

    def inspect(self, frame: Frame, config: Config) -> Result:
        """Parts are measured, and not judged. Raises LastreamError."""
        if not (self._made and self._made[0] is config):
            counting = config.counting.model_copy(update={"mode": "line", "carrier": False, "expect_parts": None})
            plain = config.model_copy(update={"part": None, "counting": counting})
            self._made = config, Pipeline(Job(plain, collector=Collector()))
        return self._made[1].inspect(frame)

    def of(self, frame: Frame, config: Config) -> tuple[dict[str, Any], bytes]:
        try:
            result = self.inspect(frame, config)
        except LastreamError as error:
            return _about(frame) | {"problem": str(error)}, jpeg_of(frame)
        measured = [part.measurement for part in result.parts if part.measurement]
        meters = [advice._asdict() for advice in assess_optics(measured, are_moving=True)] if measured else []
        return shown(result) | {"meters": meters}, jpeg_of(frame)


def shown(result: Result) -> dict[str, Any]:
    outlines = []
    for part in result.in_view:
        points, judged = part.polygon, result.judged.get(part.id)
        points = points[:: max(len(points) // OUTLINE_POINTS, 1)].astype(float).round(1)
        outlines.append({"points": points.tolist(), "verdict": judged and judged.verdict})
    return _about(result.frame) | {"outlines": outlines, "line": result.line}


def jpeg_of(frame: Frame) -> bytes:
    return thumbnail(frame.image, PICTURE_PX, PICTURE_QUALITY)


def card_of(image: np.ndarray | None, side_px: int = CARD_PX) -> str | None:
    """A picture, as an address that holds it."""
    if image is None:
        return None
    return "data:image/jpeg;base64," + base64.b64encode(thumbnail(image, side_px, CARD_QUALITY)).decode()


def _about(frame: Frame) -> dict[str, Any]:
    return {"size": frame.image.shape[1::-1], "frame": frame.index, "outlines": []}
