"""The circles of one image, given hints. This is the checked wrapper round the kernels, and owns their memory."""

import math
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lastream.detection.actions import ACTION, propose_actions, set_action
from lastream.detection.automaton import initial_state
from lastream.detection.refinement import make_probe
from lastream.detection.rim import RIM
from lastream.detection.search import STATE, Workspace, mask_rim, search
from lastream.detection.suppression import AcceptedRims, clear, close, make_accepted_rims
from lastream.imaging.edges import EdgeLevel, EdgeMarker, chain_points
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import LEVELS, Pyramid, PyramidMaker, level_of, to_level
from lastream.jit import kernel

CYCLE = 3
_SWEEP = 24  # bands in which full resolution is covered, one to a cycle, where half can show every wanted size
_FINE_RADIUS = 8  # smaller circles need full resolution
_BUSY_EDGES = 1 / 120  # edge points that no circle explains, for each pixel of a level
_OVERLAP = 4  # rows


_LONE_TURN, _THOROUGH_LONE_TURN = 1.3, 0.7
_LEAST_RADIUS = (0.0, 3.5, 7.0)  # of an action at full, half and coarser resolution
_SETTLED_AGE = 6  # frames
_MAX_FACE = 0.2  # of the image's shorter side; a larger circle may be a tray on which parts land
_DENSITY_MEMORY = 0.7

BAND = np.dtype(
    [
        *((name, np.int64) for name in ("level", "top", "bottom")),  # rows top to bottom - 1
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of actions
        ("lone_turn", np.float64),  # radians; a flatter arc needs edges across from it to become an action
        ("edge_points", np.int64),  # linked in the last scan
        ("edge_density", np.float64),  # those for each pixel, over recent scans
    ],
    align=True,
)


NO_HINTS = np.zeros(0, RIM)
_PIXELS_PER_CIRCLE = 100  # the densest packing that there is room for
_SIZE_SLACK = 0.02  # a circle at a limit of the range must not come and go with its noise


# MERGED Which rows of which levels are scanned for new circles in a frame.
# MERGED A first frame gets everything. After it the hints carry the known circles, and the scan is spread over
# MERGED frames, in
# MERGED such a way that a new part is met within three.
class ScanBand(NamedTuple):
    """Rows top to bottom - 1 of one level."""

    level: int
    top: int
    bottom: int
    thorough: bool = False  # make an action of every slight arc
    skip_faces: bool = False  # leave out the markings on parts that have long been known


def full_scan(height: int, depth: int) -> list[ScanBand]:
    return [ScanBand(level, 0, height >> level, thorough=True) for level in range(depth)]


def warm_scan(height: int, depth: int, turn: int, min_radius: float, edge_density: float) -> list[ScanBand]:
    """`edge_density` is what the last scan of half resolution met: on plain ground all of it is cheap to scan."""
    duties = []
    if min_radius < _FINE_RADIUS or depth == 1:
        duties.append(_band(0, height, turn, CYCLE, False))
    elif turn % CYCLE == CYCLE - 1:
        duties.append(_band(0, height, turn // CYCLE, _SWEEP, False))
    is_busy = edge_density > _BUSY_EDGES
    if depth > 1:
        duties.append(_band(1, height >> 1, turn, CYCLE if is_busy else 1, is_busy))
    coarse = range(2 + turn % CYCLE, depth, CYCLE)
    return duties + [ScanBand(level, 0, height >> level, skip_faces=is_busy) for level in coarse]


def _band(level: int, height: int, turn: int, bands: int, skip_faces: bool) -> ScanBand:
    part = turn % bands
    return ScanBand(
        level, height * part // bands - _OVERLAP, height * (part + 1) // bands + _OVERLAP, False, skip_faces
    )


# MERGED Where actions come from: the hints, and the edges that no known circle explains.
class Scanner:
    """Makes actions from the edges of one level."""

    def __init__(self, level: int, height: int, width: int, min_radius: float, max_radius: float) -> None:
        self._marker = EdgeMarker(level, height >> level, width >> level)
        self.marks = self._marker.marks
        self._points = chain_points()
        self._band = np.zeros(1, BAND)
        self._band["level"] = level
        # Three points give a rough radius, so actions may lie well outside the wanted range.
        self._band["min_radius"] = max(0.75 * min_radius / 2**level, _LEAST_RADIUS[min(level, 2)])
        self._band["max_radius"] = 1.3 * max_radius / 2**level
        self._density = self._band["edge_density"]

    @property
    def edge_density(self) -> float:
        """Edge points that no known circle explained in recent scans, for each pixel."""
        return self._density[0]

    def scan(self, pyramid: Pyramid, duty: ScanBand, register: AcceptedRims, actions: np.ndarray) -> int:
        """Canny on a band of rows, less the known circles. Gives the number of actions made from it."""
        top, bottom = self._marker.mark(pyramid, duty.top, duty.bottom)
        if top == bottom:
            return 0
        duty = ScanBand(duty.level, top, bottom, duty.thorough, duty.skip_faces)
        return _propose(pyramid, duty, self._band, self.marks, self._points, register, actions)


@kernel
def begin_with_hints(hints: np.ndarray, register: AcceptedRims, actions: np.ndarray) -> int:
    """Start a frame: forget the last one's circles, and make an action of each hint."""
    clear(register)
    for i in range(hints.size):
        hint = hints[i]
        circle = (to_level(hint.x, hint.level), to_level(hint.y, hint.level), hint.radius / (1 << hint.level))
        set_action(actions[i], circle, hint.level, hint.coverage, i)
    return hints.size


@kernel
def _propose(
    pyramid: Pyramid,
    duty: ScanBand,
    bands: np.ndarray,
    marks: np.ndarray,
    points: np.ndarray,
    register: AcceptedRims,
    actions: np.ndarray,
) -> int:
    band, image = bands[0], level_of(pyramid, duty.level)
    band.top, band.bottom, band.edge_points = duty.top, duty.bottom, 0
    band.lone_turn = _THOROUGH_LONE_TURN if duty.thorough else _LONE_TURN
    largest_face = _MAX_FACE * (min(image.planes.shape[1:]) << band.level) * duty.skip_faces
    for rim in register.rims[: register.filled[0]]:
        with_face = (rim.age >= _SETTLED_AGE) & (rim.radius < largest_face)
        mask_rim(rim, marks, band.level, (band.top, band.bottom), with_face)
    count = propose_actions(EdgeLevel(image, marks), band, points, actions)
    density = band.edge_points / ((band.bottom - band.top) * image.planes.shape[2])
    band.edge_density = density + (0.0 if duty.thorough else _DENSITY_MEMORY * (band.edge_density - density))
    return count


class Finder:
    """Finds circles in images of any size. One thread uses it at a time."""

    def __init__(self, min_radius: float, max_radius: float | None, seed: int) -> None:
        self._radii = (min_radius, max_radius or math.inf)
        self._seed = seed
        self._planes = PlaneMaker()
        self._shape: tuple[int, ...] = ()
        self.search_s = 0.0  # of the last image; the rest of its time went on edges

    def find(self, image: np.ndarray, frame_index: int, hints: np.ndarray, turn: int | None = None) -> np.ndarray:
        """The rims found, valid until the next call.

        With `turn`, which counts the frames of a stream, the look for new circles is spread over several frames.
        """
        planes = self._planes(image)
        if planes.shape != self._shape:
            self._allocate(planes.shape)
        pyramid, arena = self._pyramid(planes, turn), self._arena
        arena.rng[0] = initial_state(self._seed, frame_index)
        self.search_s = 0.0
        hints = hints[: arena.actions.size]
        self._search(pyramid, hints, begin_with_hints(hints, arena.register, arena.actions), 0)
        for duty in self._duties(turn):
            count = self._scanners[duty.level].scan(pyramid, duty, arena.register, arena.actions)
            self._search(pyramid, hints, count, duty.level)
        return arena.register.rims[: close(arena.register)]

    def _duties(self, turn: int | None) -> list[ScanBand]:
        height, depth = self._shape[1], len(self._scanners)
        if turn is None:
            return full_scan(height, depth)
        density = self._scanners[min(1, depth - 1)].edge_density
        return warm_scan(height, depth, turn, self._radii[0], density)

    def _search(self, pyramid: Pyramid, hints: np.ndarray, count: int, level: int) -> None:
        if count:
            start = perf_counter()
            search(pyramid, hints, count, self._scanners[level].marks, self._arena)
            self.search_s += perf_counter() - start

    def _allocate(self, shape: tuple[int, ...]) -> None:
        _, height, width = self._shape = shape
        low, high = self._radii[0], min(self._radii[1], max(height, width))
        self._pyramid = PyramidMaker(shape, max(2, min(LEVELS, int(math.log2(max(high, 10) / 10)) + 1)))
        self._scanners = [Scanner(level, height, width, low, high) for level in range(self._pyramid.depth)]
        capacity = height * width // _PIXELS_PER_CIRCLE + 64
        state = np.zeros(1, STATE)
        state["min_radius"], state["max_radius"] = low * (1 - _SIZE_SLACK), high * (1 + _SIZE_SLACK)
        self._arena = Workspace(
            state=state,
            actions=np.zeros(2 * capacity, ACTION),
            tree=np.zeros(2 << (2 * capacity).bit_length()),
            rng=np.zeros(1, np.uint64),
            trials=np.zeros(3, RIM),
            probe=make_probe(),
            register=make_accepted_rims(height, width, capacity),
        )
