"""From a frame and its circles to the objects in it."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from lastream import jit
from lastream.detection.detections import Detection, Detections, group_circles, outlined
from lastream.errors import ConfigError
from lastream.geometry import Circle
from lastream.segmentation.background import BackgroundModel
from lastream.segmentation.blobs import Blob, Foreground, above, fill, find_blobs, find_stains, is_faint
from lastream.segmentation.grid import RING, Grid, clear_shadows, clear_valleys, square
from lastream.segmentation.holes import warm_up_patterns
from lastream.segmentation.pattern import BeltPattern
from lastream.segmentation.pieces import mend
from lastream.segmentation.rims import (
    FRINGE_RADII,
    LEAST_SHARE,
    WHOLE_SCORE,
    OuterRims,
    PartStatistics,
    find_discs,
    find_figments,
    find_shadows,
    has_size,
    is_convincing,
    seen_positions,
)
from lastream.segmentation.shading import Shading
from lastream.segmentation.surface import BeltSurface, PlainFrame, count_small
from lastream.settings import Settings

SURROUNDED = 0.55  # share of a rim
TOUCHING = 0.25  # a whole rim with no more than this share beside a blob merely lies against it
REMAINDER = 0.8  # of an arc's radius; a smaller blob on it is what its circle fails to cover
OUTSIDE_CELLS = 2.5
WHISKER_CELLS = 2.5  # the most mean width, between the centres of the cells on its two sides
SHADOW_RADII = 1.6
CREVICE_RADII, CREVICE_SHARE = 2.0, 0.9  # set on a recording of heaped eggs
# The parts are studied, and the background is learned, once in this many frames. They take turns, to keep frames even.
ROUND_FRAMES = 6


def without_fringes(blobs: list[Blob], discs: np.ndarray, grid: Grid) -> list[Blob]:
    """`discs` are in cells."""
    if not (blobs and len(discs)):
        return blobs
    fringe = np.zeros(grid.shape, np.uint8)
    grid.paint(fringe, discs, 1, FRINGE_RADII)
    return [blob for blob in blobs if not blob.along(fringe).all()]


def without_crevices(blobs: list[Blob], ovals: np.ndarray, grid: Grid, scene: Foreground) -> list[Blob]:
    """Oval parts are tall. The shade between them may be of any depth, and takes the hue that they throw back."""
    if not (blobs and len(ovals)):
        return blobs
    reach = np.zeros(grid.shape, np.uint8)
    grid.paint(reach, ovals, 1, CREVICE_RADII)
    return [blob for blob in blobs if not (blob.is_dark(scene) and blob.along(reach).mean() >= CREVICE_SHARE)]


def find_holders(
    blobs: list[Blob], rims: OuterRims, is_disc: Sequence[bool], grid: Grid, part_px: float | None
) -> dict[int, int]:
    """The blob that each rim is a feature of, by their numbers, for the rims that are features."""
    if not (blobs and rims.circles):
        return {}
    labels, holders = np.zeros(grid.shape, np.uint8), {}
    by_size = sorted(range(len(blobs)), key=lambda n: -blobs[n].radius_cells)[:255]
    for label, number in enumerate(by_size, 1):
        cv2.fillPoly(labels, [blobs[number].border], label)
    beyond, within = grid.rings(labels, rims.reaches, OUTSIDE_CELLS), grid.rings(labels, rims.cells, -1.0)
    for n in (beyond | within).any(axis=1).nonzero()[0].tolist():
        label, share = _best_holder(rims.circles[n], is_disc[n], beyond[n].tolist(), within[n].tolist())
        if label and share > _share_needed(rims.circles[n], blobs[by_size[label - 1]], grid, part_px):
            holders[n] = by_size[label - 1]
    for number, blob in enumerate(blobs):
        holders = dict.fromkeys(_rims_under(blob, rims.cells, is_disc, grid), number) | holders
    return holders


def _rims_under(blob: Blob, rims: np.ndarray, is_disc: Sequence[bool], grid: Grid) -> list[int]:
    """The disc that a whisker stands on, if it is one. A ring of samples would miss something so thin."""
    if cv2.contourArea(blob.border) > WHISKER_CELLS * 2 * blob.radius_cells:
        return []
    heights = np.abs((blob.border @ (1, 1j)) - (rims[:, :1] + 1j * rims[:, 1:2])) - rims[:, 2:3]
    foot, tip = heights.min(axis=1), heights.max(axis=1)
    # It leads away from the rim, as a glint along the rim or a scratch that passes by does not.
    stands = (foot > 0) & (foot < grid.blur_cells + 1.5) & (tip - foot > blob.radius_cells) & np.array(is_disc, bool)
    return list(np.flatnonzero(stands)[:1].tolist())


def _share_needed(rim: Circle, blob: Blob, grid: Grid, part_px: float | None) -> float:
    """How much of a rim a blob must lie along, for the two to be one object."""
    blob_radius_px = blob.radius_cells * grid.cell_px
    if rim.oval and has_size(rim.radius, part_px):  # a blob is the rest of a ragged part, or else a heap's remains
        return TOUCHING if blob_radius_px < FRINGE_RADII * rim.half_axes[0] else math.inf
    is_lesser = rim.radius < blob_radius_px and not has_size(rim.radius, part_px)
    if rim.score >= WHOLE_SCORE:
        return TOUCHING if is_lesser else SURROUNDED
    is_remainder = blob_radius_px < REMAINDER * rim.radius and not blob.is_cut(grid.shape)
    return 0.0 if is_lesser or is_remainder else SURROUNDED


def _best_holder(rim: Circle, is_disc: bool, beyond: list[int], within: list[int]) -> tuple[int, float]:
    """The label that lies along most of a rim, and its share. A disc has been cut out, so only what is beyond tells."""
    along = beyond if is_disc else [inner or outer for inner, outer in zip(within, beyond, strict=True)]
    on_arcs = list(compress(along, seen_positions(rim))) or [0]
    shares = {
        label: max(on_arcs.count(label) / len(on_arcs), beyond.count(label) / len(beyond))
        for label in {*along, *beyond} - {0}
    }
    return max(shares.items(), key=lambda item: item[1], default=(0, 0.0))


def as_detection(blob: Blob, held: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Detection:
    """`held` are all its circles. `discs` are those of them that were cut out of the blob."""
    outline = grid.to_px(blob.border)
    if protruding := [disc for disc in discs if cv2.pointPolygonTest(outline, disc[:2], True) < disc.radius]:
        positions = np.concatenate([complex(disc.x, disc.y) + disc.radius * RING for disc in protruding])
        whole = np.vstack([outline, np.column_stack([positions.real, positions.imag]).astype(np.float32)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    cut = blob.is_cut(grid.shape)
    return outlined(outline, held, cut, faint)


class Segmenter:
    """For the frames of one stream, in order, or for one still.

    `diameters_px` are a good part's least and greatest. `shown` masks the pixels that are no padding.
    """

    def __init__(
        self,
        width: int,
        height: int,
        diameters_px: tuple[float, float] | None = None,
        least_px: float | None = None,
        least_contrast: float | None = None,
        shown: np.ndarray | None = None,
    ) -> None:
        part_px = diameters_px[0] if diameters_px else None
        self._grid = Grid(width, height, least_px or (part_px and LEAST_SHARE * part_px))
        self.cell_px = self._grid.cell_px
        self.statistics = PartStatistics(self._grid, diameters_px, least_px, least_contrast)
        self._shown = None if shown is None else above(self._grid.reduce(shown)[0], 254)
        self._background: BackgroundModel | None = None
        self._surface = BeltSurface(self._grid, part_px)
        self._planes = np.empty((1, 0, 0), np.uint8)
        self._beside: np.ndarray | None = None
        self._lag_cells = 0j
        self._frames = 0
        self._deferred: list[Callable[[], None]] = []

    def segment(self, image: np.ndarray, circles: Sequence[Circle], white_level: int = 255) -> Detections:
        self.run_deferred()
        grid, surface, statistics = self._grid, self._surface, self.statistics
        seen = grid.reduce(image, white_level)
        plain = surface.erase(seen, circles)
        if self._background is None or not self._background.follow_exposure(plain.planes):
            plain = surface.start(seen, circles)
            self._background = self._new_background(plain)
        self._planes, (rounds, numbers) = plain.planes, group_circles(plain.circles)
        contrast, darker, noise, level, belt = self._background.compare(plain.planes, plain.erased)
        rims = OuterRims.read([detection.rims[0] for detection in rounds], grid, contrast, plain.erased)
        if self._frames == 0:
            statistics.study(rims, contrast)
        threshold, part_px = statistics.threshold(noise), statistics.part_px
        shade = threshold, statistics.deepest_shadow(level)  # a shadow is darker by between these levels
        hollow = find_shadows(rims, grid, darker, shade) + find_figments(rims, grid, plain.erased, threshold)
        shading = Shading(image, white_level, grid, rims, part_px, plain.erased)
        scene = Foreground(plain.planes, contrast, darker, threshold, statistics.least_px / grid.cell_px, belt, shading)
        hollow += find_stains(rims, scene, part_px)
        is_disc = [disc and n not in hollow for n, disc in enumerate(find_discs(rims, threshold, part_px))]
        shading.cut_out(rims.cells[is_disc])
        blobs, changed = self._blobs_beside(rims, is_disc, scene, shade, plain)
        detections, renumbered = self._assemble(rounds, rims, is_disc, hollow, blobs, scene)

        if self._frames % ROUND_FRAMES == ROUND_FRAMES // 2:
            self._deferred.append(partial(self._learn, self._background, scene, rims, is_disc, changed, plain.erased))
        elif self._frames and self._frames % ROUND_FRAMES == 0:
            self._deferred.append(partial(statistics.study, rims, contrast))
        self._frames += 1
        if surface.is_due(len(blobs) + count_small(rims.circles, part_px)):
            self._deferred.append(partial(self._survey_belt, seen, circles))
        return Detections(detections, plain.spread([renumbered[number or 0] for number in numbers]))

    @property
    def is_seasoned(self) -> bool:
        """Its background is from an earlier frame than the last."""
        return self._frames > 1

    @property
    def patterns(self) -> Sequence[BeltPattern]:
        return self._surface.patterns

    def run_deferred(self) -> None:
        """Learn from the last frame. The next `segment` does so if nobody has."""
        deferred, self._deferred = self._deferred, []
        for work in deferred:
            work()

    def ignore(self, outlines: Sequence[np.ndarray]) -> None:
        """These objects of the last frame have proved to be machinery."""
        if self._background and outlines:
            borders = [self._grid.to_cells(outline).round().astype(np.int32) for outline in outlines]
            self._background.adopt(self._planes, cv2.dilate(fill(borders, self._grid.shape), square(3)))

    def move(self, step_px: complex) -> None:
        """The picture has moved. The background follows by whole cells, so that it does not blur."""
        self._lag_cells += step_px / self.cell_px
        whole = complex(round(self._lag_cells.real), round(self._lag_cells.imag))
        self._lag_cells -= whole
        if self._background and whole:
            self._background.move(whole)

    def start_afresh(self, beside: np.ndarray | None) -> None:
        """Judge the background anew from the next frame. `beside` masks the pixels that are known not to be belt."""
        self._background, self._beside = None, beside

    def _learn(
        self,
        background: BackgroundModel,
        scene: Foreground,
        rims: OuterRims,
        is_disc: list[bool],
        changed: np.ndarray | None,
        erased: np.ndarray | None,
    ) -> None:
        """Cells that have `changed` only by the light are learned slowly, since that may be a passing shadow."""
        taken = above(scene.contrast, scene.threshold)
        if changed is not None:
            taken = cv2.subtract(taken, cv2.dilate(changed, square(3)))
        has_part_size = [has_size(rim.radius, self.statistics.part_px) for rim in rims.circles]
        self._grid.paint(taken, rims.cells[np.logical_or(is_disc, has_part_size)], 255)
        background.learn(scene.planes, taken, erased)

    def _survey_belt(self, planes: np.ndarray, circles: Sequence[Circle]) -> None:
        if self._surface.survey(planes, circles) and len(self._surface.patterns) == 1:
            # The background has taken some of the pattern for machinery, and the rest for noise.
            self._background = self._new_background(self._surface.erase(planes, circles))

    def _new_background(self, plain: PlainFrame) -> BackgroundModel:
        grid, planes, part_px = self._grid, plain.planes, self.statistics.part_px
        widest = max(0.6 * (part_px or 0), 0.25 * grid.cell_px * min(grid.shape))
        rims = (detection.rims[0] for detection in group_circles(plain.circles).objects)
        parts = [rim for rim in rims if rim.radius <= widest and is_convincing(rim, part_px)]
        covered = np.zeros(grid.shape, np.uint8)
        grid.paint(covered, grid.circles_in_cells(parts), 1)
        beside = None if self._beside is None else above(grid.reduce(self._beside)[0], 0)
        background, self._frames = BackgroundModel(planes, covered if beside is None else covered | beside), 0
        if beside is not None:
            background.adopt(planes, cv2.dilate(beside, square(3)))
        return background

    def _blobs_beside(
        self,
        rims: OuterRims,
        is_disc: list[bool],
        scene: Foreground,
        shade: tuple[float, float],
        plain: PlainFrame,
    ) -> tuple[list[Blob], np.ndarray | None]:
        """What is left when the round objects and their shadows are taken away."""
        grid, discs = self._grid, rims.reaches[is_disc]
        mask = above(scene.contrast, scene.threshold)
        grid.paint(mask, discs, 0)
        if self._shown is not None:
            mask &= self._shown
        if not cv2.countNonZero(mask):
            return [], None
        parts = discs[[has_size(rim.radius, self.statistics.part_px) for rim in compress(rims.circles, is_disc)]]
        darker = scene.darker if plain.erased is None else scene.darker | plain.erased  # a shadow goes on over a mark
        clear_shadows(mask, darker, parts, SHADOW_RADII, grid.blur_cells, shade)
        clear_valleys(mask, scene.contrast)
        blobs, changed = find_blobs(mask, scene)
        blobs = without_crevices(without_fringes(blobs, discs, grid), parts[parts[:, 3:].any(axis=1)], grid, scene)
        for pattern, erased in zip(self._surface.patterns, plain.erased_by, strict=True):
            blobs = mend(blobs, scene, pattern, erased)
        return blobs, changed

    def _assemble(
        self,
        rounds: list[Detection],
        rims: OuterRims,
        is_disc: list[bool],
        hollow: list[int],
        blobs: list[Blob],
        scene: Foreground,
    ) -> Detections:
        """All the objects, and for each round detection the number of the object that it is or belongs to."""
        holders = find_holders(blobs, rims, is_disc, self._grid, self.statistics.part_px)
        detections = []
        for number, blob in enumerate(blobs):
            held = [n for n, holder in holders.items() if holder == number]
            circles = [rim for n in held for rim in rounds[n].rims]
            discs = [rims.circles[n] for n in held if is_disc[n]]
            detections.append(as_detection(blob, circles, discs, self._grid, is_faint(blob, scene)))
        numbers, least_px = [holders.get(n) for n in range(len(rounds))], self.statistics.least_px
        parts = [rim for rim in compress(rims.circles, is_disc) if has_size(rim.radius, self.statistics.part_px)]
        for n, (detection, rim) in enumerate(zip(rounds, rims.circles, strict=True)):
            # A convincing circle is an object however faint it is. On a part it is a marking, however small.
            is_object = is_convincing(rim, self.statistics.part_px) and (
                2 * rim.radius >= least_px or any(math.dist(rim[:2], on[:2]) + rim.radius < on.radius for on in parts)
            )
            if is_object and n not in holders and n not in hollow:
                numbers[n] = len(detections)
                detections.append(detection)
        return Detections(detections, numbers)


def warm_up_segmenter(on_compile: Callable[[], None] | None = None) -> None:
    """Load the kernels, so that none compiles in mid-stream."""
    warm_up_patterns(on_compile)
    jit.load(_exercise_kernels, on_compile)


@cache
def _exercise_kernels() -> None:
    image = np.zeros((64, 64), np.uint8)
    image[20:30, 20:40] = 200
    Segmenter(64, 64).segment(image, [])


class ObjectSettings(Settings):
    """The `objects` section. An object's size is the diameter of the circle round it."""

    min_size_px: float | None = Field(default=None, gt=0)  # None for both is a share of the part's diameter
    min_size_mm: float | None = Field(default=None, gt=0)
    min_contrast_levels: float | None = Field(default=None, ge=1, le=255)  # None follows the belt and the parts

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if self.min_size_px and self.min_size_mm:
            raise ValueError("give min_size_px or min_size_mm, not both")
        return self

    def least_px(self, mm_per_px: float | None) -> float | None:
        if self.min_size_mm is None:
            return self.min_size_px
        if mm_per_px is None:
            raise ConfigError("objects.min_size_mm needs a calibration: give one, or use objects.min_size_px")
        return self.min_size_mm / mm_per_px
