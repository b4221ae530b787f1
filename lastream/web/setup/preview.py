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
from lastream.teaching.samples import ViewCollector
from lastream.values.errors import LastreamError
from lastream.values.frame import Frame

PICTURE_PX, PICTURE_QUALITY = 1600, 82
CARD_PX, LARGE_CARD_PX, CARD_QUALITY = 160, 1200, 85
OUTLINE_POINTS = 24


class Preview:
    """Finds and measures the parts in single frames. It is for one thread at a time."""

    def __init__(self) -> None:
        self._config: Config | None = None
        self._pipeline: Pipeline | None = None  # made for that configuration

    def inspect(self, frame: Frame, config: Config) -> Result:
        """Find and measure the parts, without judging them. Raises LastreamError."""
        if self._pipeline is None or config is not self._config:
            counting = config.counting.model_copy(update={"mode": "line", "carrier": False, "expect_parts": None})
            unjudged = config.model_copy(update={"part": None, "counting": counting})
            self._pipeline = Pipeline(Job(unjudged, collector=ViewCollector()))
            self._config = config
        return self._pipeline.inspect(frame)

    def render(self, frame: Frame, config: Config) -> tuple[dict[str, Any], bytes]:
        """Return the JSON of the frame's outlines and picture quality, and its JPEG."""
        try:
            result = self.inspect(frame, config)
        except LastreamError as error:
            return _frame_fields(frame) | {"problem": str(error)}, jpeg_of(frame)
        measured = [part.measurement for part in result.parts if part.measurement]
        meters = [advice._asdict() for advice in assess_optics(measured, are_moving=True)] if measured else []
        return result_fields(result) | {"meters": meters}, jpeg_of(frame)


def result_fields(result: Result) -> dict[str, Any]:
    """Return the JSON of the frame's size, the counting line, and each part's outline and verdict."""
    outlines = []
    for part in result.in_view:
        polygon = part.polygon
        points = polygon[:: max(len(polygon) // OUTLINE_POINTS, 1)].astype(float).round(1)
        judged = result.judged.get(part.id)
        outlines.append({"points": points.tolist(), "verdict": judged.verdict if judged else None})
    return _frame_fields(result.frame) | {"outlines": outlines, "line": result.line}


def jpeg_of(frame: Frame) -> bytes:
    return thumbnail(frame.image, PICTURE_PX, PICTURE_QUALITY)


def data_url_of(image: np.ndarray | None, side_px: int = CARD_PX) -> str | None:
    """Return a thumbnail of the image as a data URL, or None if there is no image."""
    if image is None:
        return None
    return "data:image/jpeg;base64," + base64.b64encode(thumbnail(image, side_px, CARD_QUALITY)).decode()


def _frame_fields(frame: Frame) -> dict[str, Any]:
    return {"size": frame.image.shape[1::-1], "frame": frame.index, "outlines": []}
