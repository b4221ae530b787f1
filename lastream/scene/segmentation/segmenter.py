"""From a frame and its circles to the objects in it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from lastream.detection.detections import DETECTION, Detection, Detections, as_row, group_circles, outlined
from lastream.imaging.pyramid import Pyramid
from lastream.scene.segmentation.background import BackgroundModel
from lastream.scene.segmentation.blobs import Blob, Foreground, above, drop_stains, fill, find_blobs, is_faint
from lastream.scene.segmentation.foreground import clear_foreground
from lastream.scene.segmentation.grid import RING, Grid, square
from lastream.scene.segmentation.holders import find_holders
from lastream.scene.segmentation.pattern import BeltPattern
from lastream.scene.segmentation.pieces import mend
from lastream.scene.segmentation.rims import FRINGE_RADII, LEAST_SHARE, Levels, OuterRims, PartStatistics, is_convincing
from lastream.scene.segmentation.shading import Shading
from lastream.scene.segmentation.surface import BeltSurface, PlainFrame, count_small
from lastream.values.errors import ConfigError
from lastream.values.geometry import Circle
from lastream.values.settings import Settings

CREVICE_RADII, CREVICE_SHARE = 2.0, 0.9  # set on a recording of heaped eggs
# The parts are studied, and the background is learned, once in this many frames. They take turns, to keep frames even.
ROUND_FRAMES = 6
PARTS_PER_STRAY = 16  # a crowd always has some that the border cuts, which are no sign of a pattern


def without_surrounds(blobs: list[Blob], rims: OuterRims, grid: Grid) -> list[Blob]:
    """Without the fringes of discs, and without the shade between oval parts.

    Those are tall, so that shade may be of any depth, and takes the hue that they throw back.
    """
    is_disc = rims.kinds["is_disc"]
    discs = rims.reaches[is_disc]
    blobs = [blob for blob in blobs if grid.covered_share(blob.border, discs, FRINGE_RADII) < 1]
    if any(blob.is_dark for blob in blobs):
        ovals = rims.reaches[is_disc & rims.kinds["has_size"] & (rims.found.rows["oval"] != 0)]
        return [b for b in blobs if not b.is_dark or grid.covered_share(b.border, ovals, CREVICE_RADII) < CREVICE_SHARE]
    return blobs


def as_detection(blob: Blob, held: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Detection:
    """`held` are all its circles. `discs` are those of them that were cut out of the blob."""
    outline = grid.to_px(blob.border)
    if protruding := [disc for disc in discs if cv2.pointPolygonTest(outline, disc[:2], True) < disc.radius]:
        positions = np.concatenate([complex(disc.x, disc.y) + disc.radius * RING for disc in protruding])
        whole = np.vstack([outline, np.column_stack([positions.real, positions.imag]).astype(np.float32)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    return outlined(outline, held, blob.is_cut, faint)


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

    def segment(
        self,
        image: np.ndarray,
        circles: Sequence[Circle],
        rounds: Detections,
        white_level: int = 255,
        pyramid: Pyramid | None = None,
    ) -> Detections:
        """`rounds` are the circles' objects, and `pyramid` is the detector's."""
        self.run_deferred()
        grid, surface, statistics = self._grid, self._surface, self.statistics
        seen = grid.reduce(image, white_level, pyramid)
        plain = surface.erase(seen, circles)
        if self._background is None or not self._background.follow_exposure(plain.planes):
            plain = surface.start(seen, circles)
            self._background = self._new_background(plain)
        self._planes, rounds = plain.planes, group_circles(plain.circles) if any(plain.is_hole) else rounds
        difference, noise, belt_level = self._background.compare(plain.planes, plain.erased)
        if self._frames == 0:
            statistics.study(OuterRims.read(rounds, grid, difference, statistics.levels(noise, belt_level)), difference)
        levels = statistics.levels(noise, belt_level)
        rims = OuterRims.read(rounds, grid, difference, levels)
        shading = Shading(image, white_level, grid, rims, plain.erased)
        scene = Foreground(plain.planes, difference, levels.threshold, levels.least_px / grid.cell_px, shading)
        drop_stains(rims, scene)
        shading.cut_out_discs()
        blobs, changed = self._blobs_beside(rims, scene, levels, plain)

        if self._frames % ROUND_FRAMES == ROUND_FRAMES // 2:
            self._deferred.append(partial(self._learn, self._background, scene, rims, changed, plain.erased))
        elif self._frames and self._frames % ROUND_FRAMES == 0:
            self._deferred.append(partial(statistics.study, rims, difference))
        self._frames += 1
        small = count_small(rounds, statistics.part_px)
        if surface.is_due(len(blobs) + small - (len(rounds) - small) // PARTS_PER_STRAY):
            self._deferred.append(partial(self._survey_belt, seen, circles))
        return self._assemble(rims, blobs, scene, plain)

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
        changed: np.ndarray | None,
        erased: np.ndarray | None,
    ) -> None:
        """Cells that have `changed` only by the light are learned slowly, since that may be a passing shadow."""
        taken = above(scene.difference.contrast, scene.threshold)
        if changed is not None:
            taken = cv2.subtract(taken, cv2.dilate(changed, square(3)))
        self._grid.paint(taken, rims.cells[rims.kinds["is_disc"] | rims.kinds["has_size"]], 255)
        background.learn(scene.planes, taken, erased)

    def _survey_belt(self, planes: np.ndarray, circles: Sequence[Circle]) -> None:
        if self._surface.survey(planes, circles) and len(self._surface.patterns) == 1:
            # The background has taken some of the pattern for machinery, and the rest for noise.
            self._background = self._new_background(self._surface.erase(planes, circles))

    def _new_background(self, plain: PlainFrame) -> BackgroundModel:
        grid, planes, part_px = self._grid, plain.planes, self.statistics.part_px
        widest = max(0.6 * (part_px or 0), 0.25 * grid.cell_px * min(grid.shape))
        rims = (own[0] for own in group_circles(plain.circles).rims)
        parts = [rim for rim in rims if rim.radius <= widest and is_convincing(rim, part_px)]
        covered = np.zeros(grid.shape, np.uint8)
        grid.paint(covered, grid.circles_in_cells(parts), 1)
        beside = None if self._beside is None else above(grid.reduce(self._beside)[0], 0)
        background, self._frames = BackgroundModel(planes, covered if beside is None else covered | beside), 0
        if beside is not None:
            background.adopt(planes, cv2.dilate(beside, square(3)))
        return background

    def _blobs_beside(
        self, rims: OuterRims, scene: Foreground, levels: Levels, plain: PlainFrame
    ) -> tuple[list[Blob], np.ndarray | None]:
        """What is left when the round objects and their shadows are taken away."""
        mask = above(scene.difference.contrast, scene.threshold)
        if self._shown is not None:
            mask &= self._shown
        if not clear_foreground(mask, scene.difference, levels, rims.reaches, rims.kinds, self._grid.blur_cells):
            return [], None
        blobs, changed = find_blobs(mask, scene)
        blobs = without_surrounds(blobs, rims, self._grid) if blobs else blobs
        for pattern, erased in zip(self._surface.patterns, plain.erased_by, strict=True):
            blobs = mend(blobs, scene, pattern, erased)
        return blobs, changed

    def _assemble(self, rims: OuterRims, blobs: list[Blob], scene: Foreground, plain: PlainFrame) -> Detections:
        """The blobs, and then the round objects that none of them holds."""
        rounds, kinds, holders = rims.found, rims.kinds, find_holders(blobs, rims, self._grid)
        kept = [n for n in kinds["is_object"].nonzero()[0].tolist() if n not in holders]
        rows, shapes = np.empty(len(blobs) + len(kept), DETECTION), {}
        for number, blob in enumerate(blobs):
            held = [n for n, holder in holders.items() if holder == number]
            circles = [rim for n in held for rim in rounds.rims[n]]
            discs = [rims.circle(n) for n in held if kinds["is_disc"][n]]
            shapes[number] = shape = as_detection(blob, circles, discs, self._grid, is_faint(blob, scene))
            rows[number] = as_row(shape)
        rounds.rows.take(kept, out=rows[len(blobs) :], mode="clip")
        renumbered: dict[int | None, int] = {n: number for number, n in enumerate(kept, len(blobs))}
        renumbered.update(holders.items())
        own_rims = [*(shape.rims for shape in shapes.values()), *(rounds.rims[n] for n in kept)]
        return Detections(rows, own_rims, plain.spread([renumbered.get(n) for n in rounds.numbers]), shapes)


@cache
def exercise_segmenter() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    image = np.full((64, 64), 100, np.uint8)
    image[20:22, 20:40], segmenter, circles = 60, Segmenter(64, 64), [Circle(50.0, 50.0, 8.0)]
    for _ in range(ROUND_FRAMES):
        segmenter.segment(image, circles, group_circles(circles))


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
