"""Learns the job's scene from stills: what shows in all of them beside the parts, such as a clamp or a nest."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.scene.segmentation.background import Ranges
from lastream.scene.segmentation.grid import Grid, square
from lastream.scene.segmentation.plain_belt import estimate_empty
from lastream.scene.segmentation.rims import USUAL_CONTRAST
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.segmentation.surround import SIDE
from lastream.scene.viewport import Viewport
from lastream.station.stills import Still, inspect_still
from lastream.values.errors import LastreamError
from lastream.values.frame import Frame
from lastream.values.part import PartInView

MOST_PICTURES = 20
LEAST_OF_A_BELT = 4  # pictures. With fewer, a stray on a belt could not be told from a fixture.
LIKE_SIZE = 0.5  # a log ratio. A round object this near to the part's size may be another product.
RARE = 5  # an object that shows in at most one picture of this many is a stray, not a fixture


def learn_fixtures(config: Config, stills: Sequence[Still], diameters_px: Sequence[float]) -> SceneSettings | None:
    """From good pictures. An object is a part if it has a rim of about one of these diameters."""
    job = Job(config.model_copy(update={"scene": None}), all_objects=True)
    pipeline, pictures = Pipeline(job), []
    for still in stills[:: len(stills) // MOST_PICTURES + 1]:
        try:
            result = inspect_still(still, pipeline)
        except LastreamError:  # it is reported when all are read
            continue
        if parts := [part for part in result.in_view if _has_size(part, diameters_px)]:
            pictures.append((result.frame, parts))
    if len(pictures) < (1 if job.is_triggered else LEAST_OF_A_BELT):
        return None
    if len({frame.image.shape for frame, _ in pictures}) > 1:
        return None
    viewport = Viewport(pictures[0][0].size, config.counting.region, config.view, job.calibration)
    size = viewport.rectification.width, viewport.rectification.height
    grid = Grid(*size, None)
    seen, plain = np.stack([_without_parts(frame, parts, viewport, grid) for frame, parts in pictures], axis=1)
    rare, usual = len(pictures) // RARE, np.median(plain, axis=0)
    is_fixture = np.median(np.abs(seen - plain), axis=0).max(axis=0) > USUAL_CONTRAST
    is_near = cv2.dilate(cv2.medianBlur(is_fixture.view(np.uint8), 3), square(5)) > 0
    seen.sort(axis=0)
    low, high = (np.where(is_near, seen[rank], usual) for rank in (rare, -1 - rare))
    ranges = Ranges(low, high).hull(Ranges(usual, usual))
    return SceneSettings.of(ranges, np.zeros((SIDE, SIDE), np.uint8), size)


def _has_size(part: PartInView, diameters_px: Sequence[float]) -> bool:
    return any(abs(math.log(2 * rim.radius / diameter)) < LIKE_SIZE for rim in part.rims for diameter in diameters_px)


def _without_parts(frame: Frame, parts: Sequence[PartInView], viewport: Viewport, grid: Grid) -> np.ndarray:
    """Two sets of planes: the picture with its parts painted out, and the estimated empty background."""
    planes = grid.reduce(viewport.rectify(frame.image), frame.white_level)
    covered = np.zeros(grid.shape, np.uint8)
    for part in parts:
        outline = grid.to_cells(viewport.rectification.points_from_image(part.polygon))
        cv2.fillPoly(covered, [np.rint(outline).astype(np.int32)], 1)
    cv2.dilate(covered, square(5), covered)
    plain = estimate_empty(planes, covered, is_stream=False)
    return np.stack([np.where(covered, plain, planes), plain])
