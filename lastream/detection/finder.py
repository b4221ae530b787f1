"""Finds the circles of one image: first among the hints, then among the edges that no known circle explains.

`Finder` is the checked wrapper round the kernels, and owns their memory. A first frame is scanned whole. After that the
hints carry the known circles, and the scan for new ones is spread over three frames.
"""

import math
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lastream.detection.actions import ACTION, propose_actions, set_action
from lastream.detection.automaton import initial_state
from lastream.detection.refinement import make_probe
from lastream.detection.rim import RIM
from lastream.detection.search import STATE, Workspace, mask_rim, search
from lastream.detection.suppression import AcceptedRims, clear, compact, make_accepted_rims
from lastream.imaging.edges import Chains, EdgeLevel, EdgeMarker, chain_points, make_chains
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import LEVELS, Pyramid, PyramidMaker, level_of, to_level
from lastream.jit import kernel

NO_HINTS = np.zeros(0, RIM)
_PIXELS_PER_CIRCLE = 100  # memory is allocated for one circle in this many pixels
_PIXELS_PER_EDGE = 10  # and for one point of a chain in this many
_SIZE_SLACK = 0.02  # widens the range of radii, so that a circle at a limit does not flicker with noise

# Which rows are scanned in a warm frame.
_CYCLE = 3  # frames over which the scan for new circles is spread
_FINE_RADIUS = 8  # smaller circles show only at full resolution
_SWEEP = 24  # if no such circle is wanted, full resolution is covered in this many cycles
_BUSY_EDGES = 1 / 120  # the background is busy above this many unexplained edge points for each pixel
_DENSITY_MEMORY = 0.7  # the weight of earlier scans in that figure
_OVERLAP_ROWS = 4

# Which edges become actions.
_UNAIDED_TURN, _THOROUGH_UNAIDED_TURN = 1.3, 0.7
_LEAST_RADIUS = (0.0, 3.5, 7.0)  # of an action at full, half and coarser resolution
_SETTLED_FRAMES = 6  # on a busy background, the interior of a circle known for this long is not scanned
_MAX_SKIPPED_RADIUS = 0.2  # of the image's shorter side; a larger circle may be a tray on which parts land

# What `propose_actions` is told about one level, and what it reports.
_SCAN = np.dtype(
    [
        *((name, np.int64) for name in ("level", "top", "bottom")),  # rows top to bottom - 1
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of actions
        ("min_unaided_turn", np.float64),  # radians; a flatter arc needs edges across from it to become an action
        ("edge_points", np.int64),  # linked in the last scan
        ("edge_density", np.float64),  # edge points for each pixel, averaged over recent scans
    ],
    align=True,
)


class _ScanBand(NamedTuple):
    """Rows top to bottom - 1 of one level, to be scanned for new circles."""

    level: int
    top: int
    bottom: int
    thorough: bool = False  # make actions of flatter arcs too
    skip_interiors: bool = False  # leave out the markings on parts that have long been known


class Finder:
    """Finds circles in images of any size. One thread uses it at a time."""

    pyramid: Pyramid  # of the last image
    chains: Chains  # its edges that no circle explained when they were scanned

    def __init__(self, min_radius: float, max_radius: float | None, seed: int) -> None:
        self._radii = (min_radius, max_radius or math.inf)
        self._seed = seed
        self._planes = PlaneMaker()
        self._shape: tuple[int, ...] = ()
        self.search_s = 0.0  # time spent searching the last image; the rest went on edges

    def find(self, image: np.ndarray, frame_index: int, hints: np.ndarray, warm_frame: int | None = None) -> np.ndarray:
        """The rims found. The array is valid until the next call.

        `warm_frame` counts the frames since the stream was last scanned whole, and chooses the rows that are scanned
        this time. Without it, all are.
        """
        planes = self._planes(image)
        if planes.shape != self._shape:
            self._allocate(planes.shape)
        self.pyramid = pyramid = self._make_pyramid(planes, warm_frame)
        workspace, self.chains.filled[0] = self._workspace, 0
        workspace.rng[0] = initial_state(self._seed, frame_index)
        self.search_s = 0.0
        hints = hints[: workspace.actions.size]
        self._search(pyramid, hints, _begin_with_hints(hints, workspace.accepted, workspace.actions), 0)
        for band in self._bands(warm_frame):
            count = self._scanners[band.level].scan(pyramid, band, workspace, self.chains)
            self._search(pyramid, hints, count, band.level)
        return workspace.accepted.rims[: compact(workspace.accepted)]

    def _bands(self, warm_frame: int | None) -> list[_ScanBand]:
        height, depth = self._shape[1], len(self._scanners)
        if warm_frame is None:
            return _full_scan(height, depth)
        density = self._scanners[min(1, depth - 1)].edge_density
        return _warm_scan(height, depth, warm_frame, self._radii[0], density)

    def _search(self, pyramid: Pyramid, hints: np.ndarray, count: int, level: int) -> None:
        if count:
            start = perf_counter()
            search(pyramid, hints, count, self._scanners[level].marks, self._workspace)
            self.search_s += perf_counter() - start

    def _allocate(self, shape: tuple[int, ...]) -> None:
        _, height, width = self._shape = shape
        low, high = self._radii[0], min(self._radii[1], max(height, width))
        self._make_pyramid = PyramidMaker(shape, max(2, min(LEVELS, int(math.log2(max(high, 10) / 10)) + 1)))
        self._scanners = [_Scanner(level, height, width, low, high) for level in range(self._make_pyramid.depth)]
        capacity = height * width // _PIXELS_PER_CIRCLE + 64
        self.chains = make_chains(height * width // _PIXELS_PER_EDGE + 1024)
        state = np.zeros(1, STATE)
        state["min_radius"], state["max_radius"] = low * (1 - _SIZE_SLACK), high * (1 + _SIZE_SLACK)
        self._workspace = Workspace(
            state=state,
            actions=np.zeros(2 * capacity, ACTION),
            tree=np.zeros(2 << (2 * capacity).bit_length()),
            rng=np.zeros(1, np.uint64),
            trials=np.zeros(3, RIM),
            probe=make_probe(),
            accepted=make_accepted_rims(height, width, capacity),
        )


@kernel
def _begin_with_hints(hints: np.ndarray, accepted: AcceptedRims, actions: np.ndarray) -> int:
    """Start a frame: forget the last one's circles, and make an action of each hint."""
    clear(accepted)
    for i in range(hints.size):
        hint = hints[i]
        circle = (to_level(hint.x, hint.level), to_level(hint.y, hint.level), hint.radius / (1 << hint.level))
        set_action(actions[i], circle, hint.level, hint.coverage, i)
    return hints.size


def _full_scan(height: int, depth: int) -> list[_ScanBand]:
    return [_ScanBand(level, 0, height >> level, thorough=True) for level in range(depth)]


def _warm_scan(height: int, depth: int, warm_frame: int, min_radius: float, edge_density: float) -> list[_ScanBand]:
    """The bands for one warm frame. On a plain background, half resolution is cheap enough to scan whole."""
    bands = []
    if min_radius < _FINE_RADIUS or depth == 1:
        bands.append(_next_band(0, height, warm_frame, _CYCLE, False))
    elif warm_frame % _CYCLE == _CYCLE - 1:
        bands.append(_next_band(0, height, warm_frame // _CYCLE, _SWEEP, False))
    is_busy = edge_density > _BUSY_EDGES
    if depth > 1:
        bands.append(_next_band(1, height >> 1, warm_frame, _CYCLE if is_busy else 1, is_busy))
    coarse = range(2 + warm_frame % _CYCLE, depth, _CYCLE)
    return bands + [_ScanBand(level, 0, height >> level, skip_interiors=is_busy) for level in coarse]


def _next_band(level: int, height: int, counter: int, count: int, skip_interiors: bool) -> _ScanBand:
    """One of `count` overlapping bands. They take turns as `counter` rises."""
    number = counter % count
    top, bottom = height * number // count - _OVERLAP_ROWS, height * (number + 1) // count + _OVERLAP_ROWS
    return _ScanBand(level, top, bottom, skip_interiors=skip_interiors)


class _Scanner:
    """Makes actions from the edges of one level."""

    def __init__(self, level: int, height: int, width: int, min_radius: float, max_radius: float) -> None:
        self._marker = EdgeMarker(level, height >> level, width >> level)
        self.marks = self._marker.marks
        self._points = chain_points()
        self._scan = np.zeros(1, _SCAN)
        self._scan["level"] = level
        # Three points give a rough radius, so actions may lie well outside the wanted range.
        self._scan["min_radius"] = max(0.75 * min_radius / 2**level, _LEAST_RADIUS[min(level, 2)])
        self._scan["max_radius"] = 1.3 * max_radius / 2**level
        self._density = self._scan["edge_density"]

    @property
    def edge_density(self) -> float:
        """Edge points that no known circle explained in recent scans, for each pixel."""
        return self._density[0]

    def scan(self, pyramid: Pyramid, band: _ScanBand, workspace: Workspace, kept: Chains) -> int:
        """Run Canny on a band, erase the known circles' edges, and make actions of the rest. Gives their number."""
        top, bottom = self._marker.mark(pyramid, band.top, band.bottom)
        if top == bottom:
            return 0
        band = _ScanBand(band.level, top, bottom, band.thorough, band.skip_interiors)
        return _propose(
            pyramid, band, self._scan, self.marks, self._points, kept, workspace.accepted, workspace.actions
        )


@kernel
def _propose(
    pyramid: Pyramid,
    band: _ScanBand,
    scans: np.ndarray,
    marks: np.ndarray,
    points: np.ndarray,
    kept: Chains,
    accepted: AcceptedRims,
    actions: np.ndarray,
) -> int:
    scan, image = scans[0], level_of(pyramid, band.level)
    scan.top, scan.bottom, scan.edge_points = band.top, band.bottom, 0
    scan.min_unaided_turn = _THOROUGH_UNAIDED_TURN if band.thorough else _UNAIDED_TURN
    largest_skipped = _MAX_SKIPPED_RADIUS * (min(image.planes.shape[1:]) << scan.level) * band.skip_interiors
    for rim in accepted.rims[: accepted.filled[0]]:
        with_interior = (rim.age >= _SETTLED_FRAMES) & (rim.radius < largest_skipped)
        mask_rim(rim, marks, scan.level, (scan.top, scan.bottom), with_interior)
    count = propose_actions(EdgeLevel(image, marks), scan, points, kept, actions)
    density = scan.edge_points / ((scan.bottom - scan.top) * image.planes.shape[2])
    scan.edge_density = density + (0.0 if band.thorough else _DENSITY_MEMORY * (scan.edge_density - density))
    return count
