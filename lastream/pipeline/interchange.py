"""A result in the forms that other libraries take: supervision's `Detections`, and a picture for a notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from lastream.pipeline.overlay.canvas import SCREEN_PX
from lastream.values.errors import require
from lastream.values.geometry import bounding_box
from lastream.values.part import Part, PartInView

if TYPE_CHECKING:
    import supervision

CLASS_NAMES = ("part", "FAIL", "UNKNOWN", "PASS")  # by `class_id`; "part" is for one that has no verdict


def as_supervision(
    in_view: Sequence[PartInView], judged: Mapping[int, Part], size: tuple[int, int], masks: bool
) -> "supervision.Detections":
    names = [str(judged[part.id].verdict or "part") if part.id in judged else "part" for part in in_view]
    boxes = np.array([bounding_box(part.polygon) for part in in_view], np.float32).reshape(-1, 4)
    return require("supervision", "supervision").Detections(
        xyxy=boxes,
        mask=_masks(in_view, size) if masks else None,
        confidence=np.array([_confidence(part) for part in in_view], np.float32),
        class_id=np.array([CLASS_NAMES.index(name) for name in names], int),
        tracker_id=np.array([part.id for part in in_view], int),
        data={"class_name": np.array(names, str), "counted": np.array([part.counted for part in in_view], bool)},
    )


def as_png(overlay: np.ndarray) -> bytes:
    """Encode the overlay, shrunk to fit a screen, as a notebook stores each picture that it shows."""
    scale = SCREEN_PX / max(overlay.shape[:2])
    if scale < 1:
        size = [max(round(scale * side), 1) for side in overlay.shape[1::-1]]
        overlay = cv2.resize(overlay, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".png", overlay)[1].tobytes()


def _confidence(part: PartInView) -> float:
    return part.rims[0].score if part.is_round else float(part.seen)


def _masks(in_view: Sequence[PartInView], size: tuple[int, int]) -> np.ndarray:
    masks = np.zeros((len(in_view), size[1], size[0]), np.uint8)
    for mask, part in zip(masks, in_view, strict=True):
        cv2.fillPoly(mask, [np.rint(part.polygon).astype(np.int32)], 1)
    return masks.view(bool)
