"""Finds foreign objects, which are what neither a part nor the background explains, and learns that background."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.detections import DETECTION, Detection, Detections, as_row, outlined
from lastream.scene.segmentation.background import Background, Difference
from lastream.scene.segmentation.blobs import Blob, Foreground, above, drop_stains, fill, find_blobs, is_faint
from lastream.scene.segmentation.foreground import SHADOW_RADII, clear_foreground
from lastream.scene.segmentation.grid import RING, Grid, square
from lastream.scene.segmentation.holders import Belonging, attach, find_holders
from lastream.scene.segmentation.pending import PendingBlobs
from lastream.scene.segmentation.pieces import mend
from lastream.scene.segmentation.plain_belt import estimate_empty
from lastream.scene.segmentation.rims import (
    FRINGE_RADII,
    LEAST_CONTRAST,
    SIZE_TOLERANCE,
    USUAL_CONTRAST,
    Levels,
    OuterRims,
    is_convincing,
    typical_px,
)
from lastream.scene.segmentation.shading import SHADOW_DEPTH, Shading
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.segmentation.surface import PlainFrame
from lastream.scene.segmentation.surround import Surround
from lastream.values.geometry import Circle

LEAST_SHARE = 0.15  # of the part's diameter, for the least object
NOISE_SIGMAS = 5.0
PART_CONTRAST_SHARE = 0.4  # lowers the threshold where the parts themselves are faint. Shadows reach twice that.
RIDE_RADII = 4.0  # of the part: what has travelled so far rides the belt
LEARNING_FRAMES = 4  # the background learns from one frame in this many


class Wanted(NamedTuple):
    """What a job says of its objects."""

    diameters_px: tuple[float, float] | None = None  # a good part's least and greatest
    least_px: float | None = None
    least_contrast: float | None = None
    taught: SceneSettings | None = None
    is_circle: bool = True  # a good part is one
    is_stream: bool = True
    is_teaching: bool = False  # the background forgets nothing, as it is to be stored


class Sighting(NamedTuple):
    """One frame, and what the detector and the tracker know of it."""

    image: np.ndarray
    white_level: int
    model: np.ndarray  # the part's MODEL
    predictions: np.ndarray
    belt_step: complex


class ForeignFinder:
    """For frames of one size. `shown` masks the pixels that are no padding."""

    def __init__(self, grid: Grid, wanted: Wanted, shown: np.ndarray | None) -> None:
        self._grid, self._wanted = grid, wanted
        self._shown = None if shown is None else above(grid.reduce(shown)[0], 254)
        self.surround = Surround(wanted.taught.surround_mask if wanted.taught else None)
        self.part_px = math.sqrt(math.prod(wanted.diameters_px)) if wanted.diameters_px else 0.0
        self._part_contrast: float | None = None
        self._lag_cells = 0j
        self.start_afresh(None)

    def start_afresh(self, beside: np.ndarray | None) -> None:
        """`beside` masks the pixels that are known not to be belt."""
        self._beside = None if beside is None else above(self._grid.reduce(beside)[0], 0)
        self.forget_background()

    def forget_background(self) -> None:
        self.background: Background | None = None
        self.frames = 0  # that this background has served
        self.deferred: Callable[[], None] | None = None  # what is to be learned from the last of them
        self._pending = PendingBlobs()

    def follows(self, planes: np.ndarray) -> bool:
        """Call it before `find`. Gives whether the background still serves, and else forgets it."""
        if not (self.background and self.background.follow_exposure(planes)):
            self.forget_background()
        return self.background is not None

    def find(self, seen: Sighting, plain: PlainFrame, rounds: Detections) -> Detections:
        """All the objects. `rounds` are those that the frame's circles make, less the belt's holes."""
        grid, predictions = self._grid, seen.predictions
        by_model = self._find_size(seen.model, rounds)
        background = self.background = self.background or self._first_background(plain, rounds)
        ride_px = min(RIDE_RADII * self._radius_px, grid.cell_px * min(grid.shape) / 2)
        for patch in self._pending.review(predictions, seen.belt_step, ride_px):
            background.adopt(*patch)
        difference = background.compare(plain.planes, plain.erased)
        expected = predictions.compress(predictions["is_round"] & predictions["confirmed"])
        read_rims = partial(OuterRims.read, rounds, grid, difference, model=seen.model, expected=expected)
        if self.frames == 0:
            self._note_contrast(read_rims(self._levels(background, by_model)), difference)
        levels = self._levels(background, by_model)
        rims = read_rims(levels)
        shading = Shading(seen.image, seen.white_level, grid, rims, plain.erased)
        scene = Foreground(plain.planes, difference, levels.threshold, levels.least_px / grid.cell_px, shading)
        drop_stains(rims, scene)
        shading.cut_out_discs()

        parts = rims.cells[rims.is_part_disc]
        missed = self._missed(rims, expected)
        discs = rims.cells[rims.kinds["is_disc"]]
        if len(missed):
            parts, discs = np.vstack([parts, missed]), np.vstack([discs, missed])
        unexplained = above(difference.contrast, levels.threshold)
        if self._shown is not None:
            unexplained &= self._shown
        is_any_left = clear_foreground(unexplained, difference, levels, discs, parts, grid.blur_cells)
        blobs = self._blobs(unexplained, parts, discs, scene, plain) if is_any_left else []
        found = self._assemble(rims, attach(blobs, rims, scene, grid, self._wanted.is_stream), scene)

        self.frames += 1
        if self._wanted.is_stream and self.frames % LEARNING_FRAMES == 1:
            self.deferred = partial(self._learn, scene, rims, parts, blobs, found)
        elif self._wanted.is_stream and self.frames % (4 * LEARNING_FRAMES) == 3:
            self.deferred = partial(self._study_parts, rims, expected, difference, unexplained)
        return found

    def move(self, step_px: complex) -> None:
        """The picture has moved. The background follows by whole cells, so that it does not blur."""
        self._lag_cells += step_px / self._grid.cell_px
        whole = complex(round(self._lag_cells.real), round(self._lag_cells.imag))
        self._lag_cells -= whole
        if self.background and whole:
            self.background.move(whole)
            self._pending = PendingBlobs()

    @property
    def _radius_px(self) -> float:
        """The part's. Until one has been seen, it is taken to be a fifth of the view across."""
        return self.part_px / 2 or self._grid.cell_px * min(self._grid.shape) / 10

    def _find_size(self, model: np.ndarray, rounds: Detections) -> bool:
        """Set `part_px`. Gives whether it is the part model's, which it is unless that is of something else."""
        least, greatest = self._wanted.diameters_px or (0.0, math.inf)
        learned_px = 2 * model["radius"].item()
        if learned_px and (1 - SIZE_TOLERANCE) * least <= learned_px <= (1 + SIZE_TOLERANCE) * greatest:
            self.part_px = learned_px
            return True
        self.part_px = typical_px(rounds, least, greatest) or self.part_px
        return False

    def _levels(self, background: Background, by_model: bool) -> Levels:
        wanted, of_part = self._wanted, PART_CONTRAST_SHARE * (self._part_contrast or 255.0)
        usual = max(min(USUAL_CONTRAST, of_part), LEAST_CONTRAST, NOISE_SIGMAS * background.noise)
        deepest = min(SHADOW_DEPTH * background.belt_level, 2 * of_part)
        least_px = wanted.least_px or LEAST_SHARE * (wanted.diameters_px or [2 * self._radius_px])[0]
        threshold, knows_scene = wanted.least_contrast or usual, wanted.is_stream or wanted.taught is not None
        return Levels(
            float(threshold), float(deepest), self.part_px, float(least_px), by_model, wanted.is_circle, knows_scene
        )

    def _first_background(self, plain: PlainFrame, rounds: Detections) -> Background:
        grid, wanted = self._grid, self._wanted
        widest = max(0.6 * self.part_px, 0.25 * grid.cell_px * min(grid.shape))
        rims = (own[0] for own in rounds.rims)
        parts = [rim for rim in rims if rim.radius <= widest and is_convincing(rim, self.part_px)]
        covered = np.zeros(grid.shape, np.uint8)
        grid.paint(covered, grid.circles_in_cells(parts), 1)
        if self._beside is not None:
            covered |= self._beside
        empty = estimate_empty(plain.planes, covered, wanted.is_stream)
        if self._beside is not None:
            np.copyto(empty, plain.planes, where=cv2.dilate(self._beside, square(3)) > 0)
        taught = wanted.taught.ranges_in(empty.shape) if wanted.taught else None
        background = Background(empty, covered, taught, forgets=not wanted.is_teaching)
        background.follow_exposure(plain.planes)
        return background

    def _missed(self, rims: OuterRims, expected: np.ndarray) -> np.ndarray:
        """Where the round objects should be that the detector has lost for the moment, in cells."""
        seen = set(rims.kinds["track"].tolist())
        tracks = (expected[number] for number in range(len(expected)) if number not in seen)
        circles = [Circle(t["centre"].real, t["centre"].imag, t["radius"], oval=t["oval"]) for t in tracks]
        return self._grid.circles_in_cells(circles) if circles else rims.cells[:0]

    def _blobs(
        self, unexplained: np.ndarray, parts: np.ndarray, discs: np.ndarray, scene: Foreground, plain: PlainFrame
    ) -> list[Blob]:
        mask = unexplained.copy()
        self.surround.paint(mask, parts, 0)
        blobs = find_blobs(mask, scene)
        blobs = [blob for blob in blobs if self._grid.covered_share(blob.border, discs, FRINGE_RADII) < 1]
        for pattern, erased in plain.erased_by:
            blobs = mend(blobs, scene, pattern, erased)
        return blobs

    def _assemble(self, rims: OuterRims, blobs: Belonging, scene: Foreground) -> Detections:
        """The loose blobs, and then the round objects that none of them holds."""
        rounds, kinds, loose = rims.found, rims.kinds, blobs.loose
        holders = find_holders(loose, rims, self._grid)
        kept = [n for n in kinds["is_object"].nonzero()[0].tolist() if n not in holders]
        rows, shapes = np.empty(len(loose) + len(kept), DETECTION), {}
        for number, blob in enumerate(loose):
            held = [n for n, holder in holders.items() if holder == number]
            circles = [rim for n in held for rim in rounds.rims[n]]
            discs = [rims.circle(n) for n in held if kinds["is_disc"][n]]
            shapes[number] = shape = _as_detection(blob, circles, discs, self._grid, is_faint(blob, scene))
            rows[number] = as_row(shape)
        rounds.rows.take(kept, out=rows[len(loose) :], mode="clip")
        renumbered: dict[int | None, int] = {n: number for number, n in enumerate(kept, len(loose))}
        own_rims = [*(shape.rims for shape in shapes.values()), *(rounds.rims[n] for n in kept)]
        for n in blobs.attached.keys() & renumbered.keys():
            points = self._grid.to_px(np.vstack([blob.border for blob in blobs.attached[n]]))
            shapes[renumbered[n]] = rounds[n]._replace(attached=points)
        renumbered.update(holders.items())
        return Detections(rows, own_rims, [renumbered.get(n) for n in rounds.numbers], shapes)

    def _learn(
        self, scene: Foreground, rims: OuterRims, parts: np.ndarray, blobs: list[Blob], found: Detections
    ) -> None:
        """From all that is no object. A blob is learned later, if its track shows that it was none."""
        assert self.background
        taken = cv2.dilate(fill([blob.border for blob in blobs], self._grid.shape), square(5))
        self._grid.paint(taken, rims.cells[rims.kinds["is_disc"]], 255, FRINGE_RADII)
        self._grid.paint(taken, parts, 255, SHADOW_RADII)
        self.surround.paint(taken, parts, 255)
        if scene.difference.erased.size:
            taken = cv2.max(taken, scene.difference.erased)
        self.background.learn(scene.planes, taken)
        for number, blob in enumerate(attach(blobs, rims, scene, self._grid, is_stream=True).loose):
            self._pending.add(blob, found[number].position, scene, self.background.gain)

    def _study_parts(
        self, rims: OuterRims, expected: np.ndarray, difference: Difference, unexplained: np.ndarray
    ) -> None:
        self._note_contrast(rims, difference)
        for n in np.flatnonzero(rims.is_part_disc & (rims.kinds["track"] >= 0))[:4].tolist():
            self.surround.learn(int(expected["key"][rims.kinds["track"][n]]), rims.cells[n], unexplained)

    def _note_contrast(self, rims: OuterRims, difference: Difference) -> None:
        if contrast := rims.part_contrast(difference):
            self._part_contrast = 0.75 * (self._part_contrast or contrast) + 0.25 * contrast


def _as_detection(blob: Blob, held: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Detection:
    """`held` are all its circles. `discs` are those of them that were cut out of the blob."""
    outline = grid.to_px(blob.border)
    if protruding := [disc for disc in discs if cv2.pointPolygonTest(outline, disc[:2], True) < disc.radius]:
        positions = np.concatenate([complex(disc.x, disc.y) + disc.radius * RING for disc in protruding])
        whole = np.vstack([outline, np.column_stack([positions.real, positions.imag]).astype(np.float32)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    return outlined(outline, held, blob.is_cut, faint)
