"""Finds foreign objects, which are what neither a part nor the background explains, and learns that background."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.detections import DETECTION, Detection, Detections, as_row, outline_detection
from lastream.scene.segmentation.background import Background, Difference
from lastream.scene.segmentation.blobs import Blob, Box, CellFrame, drop_stains, find_blobs, is_faint, mask_of
from lastream.scene.segmentation.containers import SortedBlobs, attach, find_containers
from lastream.scene.segmentation.foreground import SHADOW_RADII, clear_foreground
from lastream.scene.segmentation.grid import RING, Grid, above, square
from lastream.scene.segmentation.pending import PendingBlobs
from lastream.scene.segmentation.pieces import mend
from lastream.scene.segmentation.plain_belt import estimate_empty
from lastream.scene.segmentation.rims import (
    FRINGE_RADII,
    MIN_CONTRAST,
    SIZE_TOLERANCE,
    USUAL_CONTRAST,
    OuterRims,
    RimCriteria,
    RoundAreas,
    is_convincing,
    typical_diameter_px,
)
from lastream.scene.segmentation.shading import SHADOW_DEPTH, Shading
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.segmentation.surface import PlainFrame
from lastream.scene.segmentation.surround import Surround
from lastream.values.geometry import Circle

MIN_OBJECT_SHARE = 0.15  # of the part's diameter: the default size of the smallest object
NOISE_SIGMAS = 5.0  # the threshold is at least this many times the belt's noise
# This share of the parts' contrast lowers the threshold if they are faint. Shadows reach twice it.
PART_CONTRAST_SHARE = 0.4
RIDE_RADII = 4.0  # of the part: whatever has travelled this far rides the belt
LEARNING_FRAMES = 4  # the background learns from one frame in this many


class ObjectCriteria(NamedTuple):
    """What a job says about the objects to look for."""

    diameters_px: tuple[float, float] | None = None  # a good part's least and greatest
    min_size_px: float | None = None  # the size of the smallest object
    min_contrast_levels: float | None = None  # the threshold, if it is not to adapt
    taught: SceneSettings | None = None
    is_circle: bool = True  # a good part is a circle
    is_stream: bool = True
    is_teaching: bool = False  # the background forgets nothing, as it is to be stored


class DetectedFrame(NamedTuple):
    """One frame, and what the detector and the tracker know of it."""

    image: np.ndarray
    white_level: int
    model: np.ndarray  # the part's MODEL
    predictions: np.ndarray
    belt_step: complex


class ForeignFinder:
    """Segments frames of one size. `shown` masks the pixels that show the scene, if rectification has added others."""

    def __init__(self, grid: Grid, wanted: ObjectCriteria, shown: np.ndarray | None) -> None:
        self._grid = grid
        self._wanted = wanted
        self._shown = None if shown is None else above(grid.reduce(shown)[0], 254)
        self.surround = Surround(wanted.taught.surround_mask if wanted.taught else None)
        self.part_px = math.sqrt(math.prod(wanted.diameters_px)) if wanted.diameters_px else 0.0
        self._part_contrast: float | None = None
        self._lag_cells = 0j  # the fraction of a cell by which the background has yet to move
        self.restart_with_belt_mask(None)

    def restart_with_belt_mask(self, beside: np.ndarray | None) -> None:
        """Forget the background. `beside` masks the pixels that are known not to be belt."""
        self._beside = None if beside is None else above(self._grid.reduce(beside)[0], 0)
        self.forget_background()

    def forget_background(self) -> None:
        self.background: Background | None = None
        self.frames = 0  # that have been compared with this background
        self.deferred: Callable[[], None] | None = None  # learns from the last of them
        self._pending = PendingBlobs()

    def follows(self, planes: np.ndarray) -> bool:
        """Return whether the background still fits the light, and forget it if not. Call it before `find`."""
        if not (self.background and self.background.follow_exposure(planes)):
            self.forget_background()
        return self.background is not None

    def find(self, seen: DetectedFrame, plain: PlainFrame, rounds: Detections) -> Detections:
        """Return all the objects. `rounds` are those that the frame's circles make, without the belt's holes."""
        grid, predictions = self._grid, seen.predictions
        by_model = self._update_part_size(seen.model, rounds)
        if self.background is None:
            self.background = self._first_background(plain, rounds)
        background = self.background
        ride_px = min(RIDE_RADII * self._radius_px, grid.cell_px * min(grid.shape) / 2)
        for patch in self._pending.review(predictions, seen.belt_step, ride_px):
            background.adopt(*patch)

        # Classify the circles.
        difference = background.compare(plain.planes, plain.erased)
        criteria = self._criteria(background, by_model)
        rims = OuterRims.read(rounds, grid, difference, criteria, seen.model, predictions)
        if self.frames == 0:  # the threshold depends on the parts' contrast, which is not known yet
            self._update_part_contrast(rims, difference)
            criteria = self._criteria(background, by_model)
            rims = OuterRims.read(rounds, grid, difference, criteria, seen.model, predictions)
        shading = Shading(seen.image, seen.white_level, grid, rims, plain.erased)
        frame = CellFrame(plain.planes, difference, criteria.threshold, criteria.min_object_px / grid.cell_px, shading)
        drop_stains(rims, frame)
        shading.ignore_all_discs()

        # Find blobs in what the circles do not explain.
        areas = rims.areas(predictions, grid)
        unexplained = above(difference.contrast, criteria.threshold)
        if self._shown is not None:
            unexplained &= self._shown
        left, top, right, bottom = clear_foreground(unexplained, difference, criteria, areas, grid.blur_cells)
        blobs = []
        if right:
            blobs = self._blobs(unexplained, (slice(top, bottom), slice(left, right)), areas, frame, plain)
        sorted_blobs = attach(blobs, rims, frame, grid, self._wanted.is_stream)
        found = self._assemble(rims, sorted_blobs, frame)

        self.frames += 1
        if self._wanted.is_stream and self.frames % LEARNING_FRAMES == 1:
            self.deferred = partial(self._learn, frame, areas, blobs, sorted_blobs.loose, found)
        elif self._wanted.is_stream and self.frames % (4 * LEARNING_FRAMES) == 3:
            self.deferred = partial(self._study_parts, rims, predictions["key"].copy(), difference, unexplained)
        return found

    def move(self, step_px: complex) -> None:
        """Move the background with the picture, by whole cells so that it does not blur."""
        self._lag_cells += step_px / self._grid.cell_px
        whole = complex(round(self._lag_cells.real), round(self._lag_cells.imag))
        self._lag_cells -= whole
        if self.background and whole:
            self.background.move(whole)
            self._pending = PendingBlobs()

    @property
    def _radius_px(self) -> float:
        """The part's radius. Until one has been seen, it is taken to be a fifth of the view across."""
        return self.part_px / 2 or self._grid.cell_px * min(self._grid.shape) / 10

    def _update_part_size(self, model: np.ndarray, rounds: Detections) -> bool:
        """Set `part_px`, from the part model if its size suits the job. Returns whether it came from there."""
        least, greatest = self._wanted.diameters_px or (0.0, math.inf)
        learned_px = 2 * model["radius"].item()
        if learned_px and (1 - SIZE_TOLERANCE) * least <= learned_px <= (1 + SIZE_TOLERANCE) * greatest:
            self.part_px = learned_px
            return True
        self.part_px = typical_diameter_px(rounds, least, greatest) or self.part_px
        return False

    def _criteria(self, background: Background, by_model: bool) -> RimCriteria:
        wanted = self._wanted
        share_of_part = PART_CONTRAST_SHARE * (self._part_contrast or 255.0)
        adaptive = max(min(USUAL_CONTRAST, share_of_part), MIN_CONTRAST, NOISE_SIGMAS * background.noise)
        min_part_px = wanted.diameters_px[0] if wanted.diameters_px else 2 * self._radius_px
        return RimCriteria(
            threshold=float(wanted.min_contrast_levels or adaptive),
            deepest_shadow=float(min(SHADOW_DEPTH * background.belt_level, 2 * share_of_part)),
            part_px=self.part_px,
            min_object_px=float(wanted.min_size_px or MIN_OBJECT_SHARE * min_part_px),
            by_model=by_model,
            is_circle=wanted.is_circle,
            knows_scene=wanted.is_stream or wanted.taught is not None,
        )

    def _first_background(self, plain: PlainFrame, rounds: Detections) -> Background:
        """Estimate the background from one frame, and from any that was taught."""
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

    def _blobs(
        self, unexplained: np.ndarray, box: Box, areas: RoundAreas, frame: CellFrame, plain: PlainFrame
    ) -> list[Blob]:
        """Return the blobs that are more than the surround or the fringe of a round object."""
        mask = unexplained.copy()
        self.surround.paint(mask, areas.parts, 0)
        blobs = find_blobs(mask, box, frame)
        blobs = [blob for blob in blobs if self._grid.covered_share(blob.border, areas.discs, FRINGE_RADII) < 1]
        for pattern, erased in plain.erased_by:
            blobs = mend(blobs, frame, pattern, erased)
        return blobs

    def _assemble(self, rims: OuterRims, blobs: SortedBlobs, frame: CellFrame) -> Detections:
        """Return the loose blobs, followed by the round objects that none of them contains."""
        rounds, kinds, loose = rims.found, rims.kinds, blobs.loose
        kept = kinds["is_object"].nonzero()[0].tolist()
        if len(kept) == len(rounds) and not (loose or blobs.attached):
            return rounds
        containers = find_containers(loose, rims, self._grid)
        kept = [n for n in kept if n not in containers]
        rows = np.empty(len(loose) + len(kept), DETECTION)
        special = {}
        for number, blob in enumerate(loose):
            contained = [n for n, container in containers.items() if container == number]
            circles = [rim for n in contained for rim in rounds.rims[n]]
            discs = [rims.circle(n) for n in contained if kinds["is_disc"][n]]
            special[number] = _as_detection(blob, circles, discs, self._grid, is_faint(blob, frame))
            rows[number] = as_row(special[number])
        rounds.rows.take(kept, out=rows[len(loose) :], mode="clip")
        all_rims = [each.rims for each in special.values()] + [rounds.rims[n] for n in kept]
        renumbered: dict[int | None, int] = {n: number for number, n in enumerate(kept, len(loose))}
        for n in blobs.attached.keys() & renumbered.keys():
            points = self._grid.to_px(np.concatenate([blob.border for blob in blobs.attached[n]]))
            special[renumbered[n]] = rounds[n]._replace(attached=points)
        renumbered.update(containers.items())
        return Detections(rows, all_rims, list(map(renumbered.get, rounds.numbers)), special)

    def _learn(
        self, frame: CellFrame, areas: RoundAreas, blobs: list[Blob], loose: list[Blob], found: Detections
    ) -> None:
        """Update the background where no object lies. A loose blob is learned later, if its track shows it was none."""
        assert self.background
        taken = mask_of(blobs, self._grid.shape)
        if blobs:
            taken = cv2.dilate(taken, square(5))
        self._grid.paint(taken, areas.discs, 1, FRINGE_RADII)
        self._grid.paint(taken, areas.parts, 1, SHADOW_RADII)
        self.surround.paint(taken, areas.parts, 1)
        if frame.difference.erased.size:
            taken |= frame.difference.erased
        self.background.learn(frame.planes, taken)
        for number, blob in enumerate(loose):
            self._pending.add(blob, found[number].position, frame, self.background.gain)

    def _study_parts(
        self, rims: OuterRims, track_keys: np.ndarray, difference: Difference, unexplained: np.ndarray
    ) -> None:
        """Learn the parts' contrast, and the surround of a few tracked ones."""
        self._update_part_contrast(rims, difference)
        tracks = rims.kinds["track"]
        for n in np.flatnonzero(rims.is_part_disc & (tracks >= 0))[:4].tolist():
            self.surround.learn(int(track_keys[tracks[n]]), rims.cells[n], unexplained)

    def _update_part_contrast(self, rims: OuterRims, difference: Difference) -> None:
        if contrast := rims.part_contrast(difference):
            self._part_contrast = 0.75 * (self._part_contrast or contrast) + 0.25 * contrast


def _as_detection(blob: Blob, circles: Sequence[Circle], discs: Sequence[Circle], grid: Grid, faint: bool) -> Detection:
    """Make an object of a blob and the `circles` that it contains.

    `discs` are those of the circles that were cleared from the foreground, so the outline may have to take them in.
    """
    outline = grid.to_px(blob.border)
    protruding = [disc for disc in discs if cv2.pointPolygonTest(outline, disc[:2], True) < disc.radius]
    if protruding:
        positions = np.concatenate([complex(disc.x, disc.y) + disc.radius * RING for disc in protruding])
        whole = np.concatenate([outline, positions.astype(np.complex64).view(np.float32).reshape(-1, 2)])
        outline = cv2.convexHull(whole).reshape(-1, 2)
    return outline_detection(outline, circles, blob.is_cut, faint)
