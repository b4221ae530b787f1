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
from lastream.scene.segmentation.surround import SURROUND_SIDE
from lastream.scene.viewport import Viewport
from lastream.station.stills import Still
from lastream.teaching.samples import inspect_readable
from lastream.values.frame import Frame
from lastream.values.part import PartInView

MAX_PICTURES = 20
MIN_BELT_PICTURES = 4  # with fewer, a stray object on a belt could not be told from a fixture
PART_SIZE_TOLERANCE = 0.5  # a log ratio. A round object this near to the part's size may be another product.
RARE_ONE_IN = 5  # an object that shows in at most one picture of this many is a stray, not a fixture


def learn_fixtures(config: Config, stills: Sequence[Still], diameters_px: Sequence[float]) -> SceneSettings | None:
    """Learn the scene from pictures of good parts. An object is a part if it has a rim of about one of these diameters.

    Returns None if too few pictures show a part, or if they differ in size.
    """
    job = Job(config.model_copy(update={"scene": None}), all_objects=True)
    pictures = []
    for result in inspect_readable(stills[:: len(stills) // MAX_PICTURES + 1], Pipeline(job)):
        parts = [part for part in result.in_view if _has_size(part, diameters_px)]
        if parts:
            pictures.append((result.frame, parts))
    if len(pictures) < (1 if job.is_triggered else MIN_BELT_PICTURES):
        return None
    if len({frame.image.shape for frame, _ in pictures}) > 1:
        return None
    first_frame, _ = pictures[0]
    viewport = Viewport(first_frame.size, config.counting.region, config.view, job.calibration)
    size_px = viewport.rectification.width, viewport.rectification.height
    grid = Grid(*size_px, None)
    scenes, backgrounds = np.stack([_without_parts(frame, parts, viewport, grid) for frame, parts in pictures], axis=1)
    background = np.median(backgrounds, axis=0)
    is_fixture = np.median(np.abs(scenes - backgrounds), axis=0).max(axis=0) > USUAL_CONTRAST
    is_near_fixture = cv2.dilate(cv2.medianBlur(is_fixture.view(np.uint8), 3), square(5)) > 0
    # Near a fixture, a cell's range is all that it showed but for its rarest extremes.
    scenes.sort(axis=0)
    trimmed = len(pictures) // RARE_ONE_IN
    low = np.where(is_near_fixture, scenes[trimmed], background)
    high = np.where(is_near_fixture, scenes[-1 - trimmed], background)
    ranges = Ranges(low, high).hull(Ranges(background, background))
    return SceneSettings.of(ranges, np.zeros((SURROUND_SIDE, SURROUND_SIDE), np.uint8), size_px)


def _has_size(part: PartInView, diameters_px: Sequence[float]) -> bool:
    ratios = (2 * rim.radius / diameter_px for rim in part.rims for diameter_px in diameters_px)
    return any(abs(math.log(ratio)) < PART_SIZE_TOLERANCE for ratio in ratios)


def _without_parts(frame: Frame, parts: Sequence[PartInView], viewport: Viewport, grid: Grid) -> np.ndarray:
    """Return two sets of planes: the picture with its parts painted out, and its estimated plain background."""
    planes = grid.reduce(viewport.rectify(frame.image), frame.white_level)
    covered = np.zeros(grid.shape, np.uint8)
    for part in parts:
        outline = grid.to_cells(viewport.rectification.points_from_image(part.polygon))
        cv2.fillPoly(covered, [np.rint(outline).astype(np.int32)], 1)
    cv2.dilate(covered, square(5), covered)
    background = estimate_empty(planes, covered, is_stream=False)
    return np.stack([np.where(covered, background, planes), background])
