"""From a frame and its circles to the things in it."""

from collections import deque
from collections.abc import Sequence
from itertools import compress
from statistics import median

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.objects.blobs import Blob, Scene, above, fill, find_blobs, foreground, is_faint
from lastream.objects.cells import Grid, square
from lastream.objects.ground import Departure, Ground
from lastream.objects.things import (
    WHOLE_SCORE,
    as_sighting,
    find_holders,
    has_size,
    is_convincing,
    rings,
    without_fringes,
)
from lastream.tracking.sightings import Sighting, Things, group_circles

LEAST_SHARE = 0.15  # of the part's diameter
LEAST_VIEW_SHARE = 0.03  # of the view's shorter side, until a part has been seen
USUAL_CONTRAST = 24.0  # levels; fainter marks are the belt's own
LEAST_CONTRAST = 6.0
PART_CONTRAST_SHARE = 0.4  # lowers the threshold where the parts themselves are faint
NOISE_SIGMAS = 5.0
SHADOW_RADII = 1.6
SHADOW_DEPTH = 0.6  # the share of the light that a shadow may take
LESSON_FRAMES = 4
PARTS_REMEMBERED = 64


class ObjectFinder:
    """For the frames of one stream, in order, or for one still.

    `part_px` is the good part's diameter. Without it, that of the round things seen lately is used.
    """

    def __init__(
        self,
        width: int,
        height: int,
        part_px: float | None = None,
        least_px: float | None = None,
        least_contrast: float | None = None,
    ) -> None:
        self._set_part_px, self._set_least_px, self._set_contrast = part_px, least_px, least_contrast
        self._grid = Grid(width, height, least_px or (part_px and LEAST_SHARE * part_px))
        self._ground: Ground | None = None
        self._planes = np.empty((1, 0, 0), np.uint8)
        self._frames = 0
        self._sizes: deque[float] = deque(maxlen=PARTS_REMEMBERED)
        self._contrasts: deque[float] = deque(maxlen=PARTS_REMEMBERED)
        self.part_px, self._part_contrast = part_px, 255.0

    def find(self, image: np.ndarray, circles: Sequence[Circle]) -> Things:
        rounds, numbers = group_circles(circles)
        rims = [sighting.rims[0] for sighting in rounds]
        self._planes = planes = self._grid.reduce(image)
        ground = self._ground_for(planes, rims)
        departure = ground.compare(planes)
        contrast = cv2.max(departure.lighter, departure.darker)
        is_lesson, self._frames = self._frames % LESSON_FRAMES == 0, self._frames + 1
        rim_contrasts = self._rim_contrasts(contrast, rims)
        if is_lesson:
            self._study_parts(rims, rim_contrasts, contrast)
        threshold = self._threshold(departure)
        scene = Scene(planes, contrast, departure.darker, threshold, self._least_px() / self._grid.cell_px)
        # A circle with bare ground inside its rim, such as a round window, must not hide what lies within it.
        is_disc = [c > threshold and is_convincing(r, self.part_px) for r, c in zip(rims, rim_contrasts, strict=True)]
        blobs, changed = self._blobs_beside(list(compress(rims, is_disc)), scene, departure)
        if changed is not None:
            ground.adopt(planes, changed, machinery=False)
        if is_lesson:
            ground.learn(planes, above(contrast, threshold))
        sightings, renumbered = self._assemble(rounds, is_disc, blobs, scene)
        return Things(sightings, [renumbered[number] for number in numbers])

    def ignore(self, outlines: Sequence[np.ndarray]) -> None:
        """These things of the last frame have proved to be machinery."""
        if self._ground and outlines:
            borders = [self._grid.to_cells(outline).round().astype(np.int32) for outline in outlines]
            self._ground.adopt(self._planes, cv2.dilate(fill(borders, self._grid.shape), square(3)), machinery=True)

    def _ground_for(self, planes: np.ndarray, rims: list[Circle]) -> Ground:
        if self._ground is None or not self._ground.fits(planes):
            covered = np.zeros(self._grid.shape, np.uint8)
            widest = max(0.6 * (self.part_px or 0), 0.25 * self._grid.cell_px * min(self._grid.shape))
            self._grid.paint(covered, (r for r in rims if r.radius <= widest and is_convincing(r, self.part_px)), 1)
            self._ground, self._frames = Ground(planes, covered), 0
        return self._ground

    def _rim_contrasts(self, contrast: np.ndarray, rims: list[Circle]) -> list[int]:
        """Just inside each rim, where it is high: part of the rim may be missing."""
        readings = np.sort(self._grid.read(contrast, rings(rims, -0.75 * self._grid.cell_px)), axis=1)
        return readings[:, 3 * readings.shape[1] // 4].tolist()

    def _study_parts(self, rims: list[Circle], contrasts: list[int], contrast: np.ndarray) -> None:
        """Learn the parts' size and contrast from whole circles with bare belt beside them."""
        outside = np.sort(self._grid.read(contrast, rings(rims, 2.5 * self._grid.cell_px)), axis=1)
        whole = [
            (rim, inside)
            for rim, inside, beside in zip(rims, contrasts, outside[:, outside.shape[1] // 8].tolist(), strict=True)
            if rim.score >= WHOLE_SCORE and inside > max(LEAST_CONTRAST, 2 * beside)
        ]
        if whole and not self._set_part_px:
            self._sizes.append(2 * _typical_radius([rim.radius for rim, _ in whole]))
            self.part_px = median(self._sizes)
        if of_parts := [inside for rim, inside in whole if has_size(rim.radius, self.part_px)]:
            self._contrasts.append(median(of_parts))
            self._part_contrast = median(self._contrasts)

    def _threshold(self, departure: Departure) -> float:
        wanted = min(USUAL_CONTRAST, PART_CONTRAST_SHARE * self._part_contrast)
        return self._set_contrast or max(wanted, LEAST_CONTRAST, NOISE_SIGMAS * departure.noise)

    def _least_px(self) -> float:
        by_view = LEAST_VIEW_SHARE * self._grid.cell_px * min(self._grid.shape)
        return self._set_least_px or (LEAST_SHARE * self.part_px if self.part_px else by_view)

    def _blobs_beside(
        self, discs: list[Circle], scene: Scene, departure: Departure
    ) -> tuple[list[Blob], np.ndarray | None]:
        """What is left when the round things and their shadows are taken away."""
        mask = foreground(scene)
        self._grid.paint(mask, discs, 0)
        if cv2.countNonZero(cv2.bitwise_and(mask, departure.darker)):
            near = np.zeros_like(mask)
            self._grid.paint(near, (disc for disc in discs if has_size(disc.radius, self.part_px)), 255, SHADOW_RADII)
            deepest = min(SHADOW_DEPTH * departure.level, 0.8 * self._part_contrast)
            solid = above(departure.darker, deepest) | above(departure.lighter, scene.threshold)
            mask = cv2.subtract(mask, cv2.subtract(near, solid))
        blobs, changed = find_blobs(mask, scene)
        return without_fringes(blobs, discs, self._grid), changed

    def _assemble(self, rounds: list[Sighting], is_disc: list[bool], blobs: list[Blob], scene: Scene) -> Things:
        """All the things, and for each round sighting the number of the thing that it is or belongs to."""
        holders = find_holders(blobs, [s.rims[0] for s in rounds], is_disc, self._grid, self.part_px)
        sightings = []
        for number, blob in enumerate(blobs):
            held = [n for n, holder in holders.items() if holder == number]
            circles = [rim for n in held for rim in rounds[n].rims]
            discs = [rounds[n].rims[0] for n in held if is_disc[n]]
            sightings.append(as_sighting(blob, circles, discs, self._grid, is_faint(blob, scene)))
        numbers, least_px = [holders.get(n) for n in range(len(rounds))], self._least_px()
        for n, sighting in enumerate(rounds):
            if n not in holders and 2 * sighting.radius >= least_px:
                numbers[n] = len(sightings)
                sightings.append(sighting)
        return Things(sightings, numbers)


def _typical_radius(radii: list[float]) -> float:
    """The median by area, so that crumbs and markings do not outvote the parts."""
    ordered = np.sort(radii)
    areas = np.cumsum(ordered**2)
    return float(ordered[np.searchsorted(areas, areas[-1] / 2)])
