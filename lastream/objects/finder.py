"""From a frame and its circles to the things in it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress

import cv2
import numpy as np

from lastream import jit
from lastream.geometry import Circle
from lastream.objects.blobs import Blob, Scene, above, fill, find_blobs, is_faint
from lastream.objects.cells import Grid, square
from lastream.objects.ground import Ground
from lastream.objects.masks import clear_shadows, clear_valleys
from lastream.objects.norms import LEAST_SHARE, Norms
from lastream.objects.rims import Rims, find_discs, find_shadows, has_size, is_convincing
from lastream.objects.things import as_sighting, find_holders, without_fringes
from lastream.tracking.sightings import Sighting, Things, group_circles

SHADOW_RADII = 1.6
# The parts are studied, and the ground is learnt, once in this many frames. They take turns, to keep frames even.
ROUND_FRAMES = 6


class ObjectFinder:
    """For the frames of one stream, in order, or for one still.

    `part_px` is the good part's diameter. `shown` masks the pixels that show the scene, if some are only padding.
    """

    def __init__(
        self,
        width: int,
        height: int,
        part_px: float | None = None,
        least_px: float | None = None,
        least_contrast: float | None = None,
        shown: np.ndarray | None = None,
    ) -> None:
        self._grid = Grid(width, height, least_px or (part_px and LEAST_SHARE * part_px))
        self.cell_px = self._grid.cell_px
        self.norms = Norms(self._grid, part_px, least_px, least_contrast)
        self._shown = None if shown is None else above(self._grid.reduce(shown)[0], 254)
        self._ground: Ground | None = None
        self._planes = np.empty((1, 0, 0), np.uint8)
        self._beside: np.ndarray | None = None
        self._lag_cells = 0j
        self._frames = 0
        self._lesson: Callable[[], None] | None = None

    def find(self, image: np.ndarray, circles: Sequence[Circle]) -> Things:
        self.catch_up()
        rounds, numbers = group_circles(circles)
        outer, norms = [sighting.rims[0] for sighting in rounds], self.norms
        self._planes = planes = self._grid.reduce(image)
        ground = self._ground_for(planes, outer)
        departure = ground.compare(planes)
        rims = Rims.read(outer, self._grid, departure.contrast)
        if self._frames == 0:
            norms.study(rims, departure.contrast)
        elif self._frames % ROUND_FRAMES == 0:
            self._lesson = partial(norms.study, rims, departure.contrast)
        threshold = norms.threshold(departure.noise)
        scene = Scene(planes, departure.contrast, departure.darker, threshold, norms.least_px / self._grid.cell_px)
        shade = threshold, norms.deepest_shadow(departure.level)  # a shadow is darker by between these levels
        shadows = find_shadows(rims, self._grid, departure.darker, shade)
        is_disc = [disc and n not in shadows for n, disc in enumerate(find_discs(rims, threshold, norms.part_px))]
        blobs, changed = self._blobs_beside(rims, is_disc, scene, shade)
        if changed is not None:
            ground.adopt(planes, changed, machinery=False)
        if self._frames % ROUND_FRAMES == ROUND_FRAMES // 2:
            self._lesson = partial(self._learn_ground, ground, scene, rims.cells[is_disc])
        self._frames += 1
        sightings, renumbered = self._assemble(rounds, rims, is_disc, shadows, blobs, scene)
        return Things(sightings, [renumbered[number] for number in numbers])

    def catch_up(self) -> None:
        """Learn from the last frame. The next `find` does so if nobody has."""
        lesson, self._lesson = self._lesson, None
        if lesson:
            lesson()

    def ignore(self, outlines: Sequence[np.ndarray]) -> None:
        """These things of the last frame have proved to be machinery."""
        if self._ground and outlines:
            borders = [self._grid.to_cells(outline).round().astype(np.int32) for outline in outlines]
            self._ground.adopt(self._planes, cv2.dilate(fill(borders, self._grid.shape), square(3)), machinery=True)

    def move(self, step_px: complex) -> None:
        """The picture has moved. The ground follows by whole cells, so that it does not blur."""
        self._lag_cells += step_px / self.cell_px
        whole = complex(round(self._lag_cells.real), round(self._lag_cells.imag))
        self._lag_cells -= whole
        if self._ground and whole:
            self._ground.move(whole)

    def start_afresh(self, beside: np.ndarray | None) -> None:
        """Judge the ground anew from the next frame. `beside` masks the pixels that are known not to be belt."""
        self._ground, self._beside = None, beside

    def _learn_ground(self, ground: Ground, scene: Scene, discs: np.ndarray) -> None:
        taken = above(scene.contrast, scene.threshold)
        self._grid.paint(taken, discs, 255)
        ground.learn(scene.planes, taken)

    def _ground_for(self, planes: np.ndarray, rims: list[Circle]) -> Ground:
        if self._ground is None or not self._ground.follow_exposure(planes):
            grid, part_px = self._grid, self.norms.part_px
            widest = max(0.6 * (part_px or 0), 0.25 * grid.cell_px * min(grid.shape))
            parts = [rim for rim in rims if rim.radius <= widest and is_convincing(rim, part_px)]
            covered = np.zeros(grid.shape, np.uint8)
            grid.paint(covered, grid.circles_in_cells(parts), 1)
            beside = None if self._beside is None else above(grid.reduce(self._beside)[0], 0)
            self._ground, self._frames = Ground(planes, covered if beside is None else covered | beside), 0
            if beside is not None:
                self._ground.adopt(planes, cv2.dilate(beside, square(3)), machinery=True)
        return self._ground

    def _blobs_beside(
        self, rims: Rims, is_disc: list[bool], scene: Scene, shade: tuple[float, float]
    ) -> tuple[list[Blob], np.ndarray | None]:
        """What is left when the round things and their shadows are taken away."""
        grid, discs = self._grid, rims.cells[is_disc]
        mask = above(scene.contrast, scene.threshold)
        grid.paint(mask, discs, 0)
        if self._shown is not None:
            mask &= self._shown
        if not cv2.countNonZero(mask):
            return [], None
        parts = discs[[has_size(rim.radius, self.norms.part_px) for rim in compress(rims.circles, is_disc)]]
        clear_shadows(mask, scene.darker, parts, SHADOW_RADII, grid.blur_cells, shade)
        clear_valleys(mask, scene.contrast)
        blobs, changed = find_blobs(mask, scene)
        return without_fringes(blobs, discs, grid), changed

    def _assemble(
        self,
        rounds: list[Sighting],
        rims: Rims,
        is_disc: list[bool],
        shadows: list[int],
        blobs: list[Blob],
        scene: Scene,
    ) -> Things:
        """All the things, and for each round sighting the number of the thing that it is or belongs to."""
        holders = find_holders(blobs, rims, is_disc, self._grid, self.norms.part_px)
        sightings = []
        for number, blob in enumerate(blobs):
            held = [n for n, holder in holders.items() if holder == number]
            circles = [rim for n in held for rim in rounds[n].rims]
            discs = [rims.circles[n] for n in held if is_disc[n]]
            sightings.append(as_sighting(blob, circles, discs, self._grid, is_faint(blob, scene)))
        numbers, least_px = [holders.get(n) for n in range(len(rounds))], self.norms.least_px
        for n, (sighting, rim) in enumerate(zip(rounds, rims.circles, strict=True)):
            # A convincing circle is a thing however faint it is.
            is_thing = is_convincing(rim, self.norms.part_px) and 2 * rim.radius >= least_px
            if is_thing and n not in holders and n not in shadows:
                numbers[n] = len(sightings)
                sightings.append(sighting)
        return Things(sightings, numbers)


def warm_up(on_compile: Callable[[], None] | None = None) -> None:
    """Load the kernels, so that none compiles in mid-stream."""
    jit.load(_exercise_kernels, on_compile)


@cache
def _exercise_kernels() -> None:
    image = np.zeros((64, 64), np.uint8)
    image[20:30, 20:40] = 200
    ObjectFinder(64, 64).find(image, [])
