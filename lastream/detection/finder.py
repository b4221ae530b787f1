"""Finds the circles of one image: first among the hints, then among the edges that no known circle explains.

`Finder` is the checked wrapper round the kernels, and owns their memory. A first frame is scanned whole. After that the
hints carry the known circles, and the attention chooses the tiles that are scanned for new ones.
"""

import math
from time import perf_counter

import numpy as np

from lastream.detection.actions import ACTION, propose_actions, set_action
from lastream.detection.attention import SETTLED_AGE, Attention
from lastream.detection.automaton import initial_state
from lastream.detection.refinement import make_probe
from lastream.detection.rim import RIM, WHOLE_COVERAGE
from lastream.detection.search import STATE, Workspace, mask_rim, search
from lastream.detection.suppression import AcceptedRims, clear, compact, make_accepted_rims, rim_width
from lastream.imaging.edges import (
    Chains,
    EdgeMap,
    chain_points,
    explain,
    has_marks,
    make_chains,
    make_edge_map,
    mark_edges,
)
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import LEVELS, Pyramid, PyramidMaker, level_of, to_level
from lastream.kernels.jit import Record, inline, kernel

NO_HINTS = np.zeros(0, RIM)
_PIXELS_PER_CIRCLE = 100  # memory is allocated for one circle in this many pixels
_PIXELS_PER_EDGE = 10  # and for one point of a chain in this many
_SIZE_SLACK = 0.02  # widens the range of radii, so that a circle at a limit does not flicker with noise

_LEAST_RADIUS = (0.0, 3.5, 4.5)  # of an action at full, half and coarser resolution
_COARSEST_RADIUS = 7.0  # the pyramid goes on while the largest circle is this large, so that it blurs any teeth

_OVAL_RADIUS = 10  # an oval is found at levels where its radius is from this to four times this

_MAX_UNDERSIZED = 32  # in one frame
_UNDERSIZED_SHARE = 0.6  # of the least radius; a smaller circle is not just under it
_SAME_SIZE = 0.05  # as a share
_UNDERSIZED_FRAMES = 100  # one is lasting if its size was seen in so many frames before

# What `propose_actions` is told about one level.
_SCAN = np.dtype(
    [
        *((name, np.int64) for name in ("level", "first_tile", "columns")),  # the last two locate its tiles
        ("tile", np.int64),  # in which the present chain began
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of actions
    ],
    align=True,
)


class Finder:
    """Finds circles in images of any size. One thread uses it at a time."""

    pyramid: Pyramid  # of the last image
    chains: Chains  # its edges that no circle explained when they were scanned
    attention: Attention

    def __init__(self, min_radius: float, max_radius: float | None, seed: int) -> None:
        self._radii = (min_radius, max_radius or math.inf)
        self._seed = seed
        self._planes = PlaneMaker()
        self._shape: tuple[int, ...] = ()
        self.search_s = 0.0  # time spent searching the last image; the rest went on edges
        self.undersized = np.zeros((0, 3))  # x, y and radius of its lasting circles that were just under min_radius
        self._undersized_seen: dict[int, int] = {}  # for each class of size, the last frame that had one

    def find(self, image: np.ndarray, frame_index: int, hints: np.ndarray, warm_frame: int | None = None) -> np.ndarray:
        """The rims found. The array is valid until the next call.

        `warm_frame` counts the frames since the stream was last scanned whole. Without it, this frame is, and what was
        learned is forgotten. Hints are rims from earlier calls, moved on.
        """
        planes = self._planes(image)
        if planes.shape != self._shape:
            self._allocate(planes.shape)
        self.pyramid = pyramid = self._make_pyramid(planes, warm_frame)
        workspace, self.chains.filled[0], self._undersized_count[0] = self._workspace, 0, 0
        workspace.rng[0] = initial_state(self._seed, frame_index)
        self._last_frame[0], self.search_s = self.attention.frame, 0.0
        hints = hints[: workspace.actions.size]
        self._search(pyramid, hints, _begin_with_hints(hints, workspace.accepted, workspace.actions), 0)
        for level in self._choose_tiles(hints, warm_frame):
            self._search(pyramid, hints, self._scanners[level].scan(pyramid, workspace, self.chains), level)
        rims = workspace.accepted.rims[: compact(workspace.accepted)]
        self.attention.learn(rims)
        self._report_undersized(warm_frame)
        return rims

    def reward(self, x: float, y: float, radius: float) -> None:
        """Look more often where an oval part was first found, and at its scale. Call it once for each lasting part."""
        for level in self._oval_levels(radius):
            self.attention.reward(x, y, radius, level)

    def revisit(self, x: float, y: float, radius: float) -> None:
        """Have the next frame scan round an oval that has just been seen for the first time, or lost."""
        for level in self._oval_levels(radius):
            self.attention.revisit(x, y, 2 * radius, level)

    def _oval_levels(self, radius: float) -> range:
        """The two coarsest at which it is large enough, but not full resolution if another will do."""
        coarsest = min(int(math.log2(max(radius / _OVAL_RADIUS, 1))), len(self._scanners) - 1)
        return range(max(coarsest - 1, min(coarsest, 1)), coarsest + 1)

    def _choose_tiles(self, hints: np.ndarray, warm_frame: int | None) -> list[int]:
        """Draw this frame's tiles, and give the levels that have any, in the order in which they are searched.

        In a warm frame full resolution comes last, so that it is rewarded only for what cheaper levels do not show.
        """
        levels = range(len(self._scanners))
        if warm_frame is None:
            self.attention.reset()
            return list(levels)
        counts = self.attention.draw(self.pyramid, hints, self._workspace.actions, self._workspace.rng)
        return [level for level in (*levels[1:], 0) if counts[level]]

    def _report_undersized(self, warm_frame: int | None) -> None:
        """Such circles are not followed, so it is their size that must recur. Chance circles seldom do."""
        seen, now = self._undersized_seen, warm_frame or 0
        if warm_frame is None:
            seen.clear()
        self.undersized = found = self._workspace.undersized[: self._undersized_count[0]]
        if len(found):
            found = found[found[:, 2] >= _UNDERSIZED_SHARE * self._radii[0]]
            sizes = [round(math.log(radius) / _SAME_SIZE) for radius in found[:, 2].tolist()]
            last = [max(seen.get(size + step, -math.inf) for step in (-1, 0, 1)) for size in sizes]
            self.undersized = found[now - np.array(last) <= _UNDERSIZED_FRAMES]
            seen.update(dict.fromkeys(sizes, now))

    def _search(self, pyramid: Pyramid, hints: np.ndarray, count: int, level: int) -> None:
        if count:
            start = perf_counter()
            search(pyramid, hints, count, self._scanners[level].marks, self._workspace)
            self.search_s += perf_counter() - start

    def _allocate(self, shape: tuple[int, ...]) -> None:
        _, height, width = self._shape = shape
        low, high = self._radii[0], min(self._radii[1], max(height, width))
        depth = int(math.log2(max(high / _COARSEST_RADIUS, 2))) + 1
        self._make_pyramid = PyramidMaker(shape, min(LEVELS, depth))
        self.attention = Attention(shape, self._make_pyramid.depth, low)
        self._scanners = [
            _Scanner(level, self.attention, (height, width), (low, high)) for level in range(self._make_pyramid.depth)
        ]
        capacity = height * width // _PIXELS_PER_CIRCLE + 64
        self.chains = make_chains(height * width // _PIXELS_PER_EDGE + 1024)
        state = np.zeros(1, STATE)
        state["min_radius"], state["max_radius"] = low * (1 - _SIZE_SLACK), high * (1 + _SIZE_SLACK)
        self._undersized_count, self._last_frame = state["undersized"], state["last_frame"]
        self._workspace = Workspace(
            state=state,
            actions=np.empty(2 * capacity, ACTION),
            tree=np.empty(2 << (2 * capacity).bit_length()),
            rng=np.zeros(1, np.uint64),
            trials=np.zeros(4, RIM),
            probe=make_probe(),
            accepted=make_accepted_rims(height, width, capacity),
            tiles=self.attention.tiles,
            undersized=np.zeros((_MAX_UNDERSIZED, 3)),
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


class _Scanner:
    """Makes actions from the edges of one level."""

    def __init__(self, level: int, attention: Attention, size: tuple[int, int], radii: tuple[float, float]) -> None:
        self._edges = make_edge_map(size[0] >> level, size[1] >> level)
        self.marks = self._edges.marks
        self._points = chain_points()
        self._scan = scan = np.zeros(1, _SCAN)
        scan["level"] = level
        scan["first_tile"], scan["columns"] = (
            sum(grid.size for grid in attention.grids[:level]),
            attention.grids[level].shape[1],
        )
        # Three points give a rough radius, so actions may lie well outside the wanted range.
        scan["min_radius"] = max(0.75 * radii[0] / 2**level, _LEAST_RADIUS[min(level, 2)])
        scan["max_radius"] = 1.3 * radii[1] / 2**level

    def scan(self, pyramid: Pyramid, workspace: Workspace, kept: Chains) -> int:
        """Run Canny on the drawn tiles, erase the known edges, and make actions of the rest. Gives their number."""
        return _propose(
            pyramid, self._scan, self._edges, self._points, kept, workspace.accepted, workspace.tiles, workspace.actions
        )


@kernel
def _propose(
    pyramid: Pyramid,
    scans: np.ndarray,
    edges: EdgeMap,
    points: np.ndarray,
    kept: Chains,
    accepted: AcceptedRims,
    tiles: np.ndarray,
    actions: np.ndarray,
) -> int:
    scan, level, image = scans[0], scans[0].level, level_of(pyramid, scans[0].level)
    own = tiles[scan.first_tile :]
    for rim in accepted.rims[: accepted.filled[0]]:
        if rim.age >= SETTLED_AGE and rim.coverage >= WHOLE_COVERAGE:
            explain(edges, own, to_level(rim.x, level), to_level(rim.y, level), _reach(rim, level))
    mark_edges(image, own, edges)
    for rim in accepted.rims[: accepted.filled[0]]:
        if has_marks(edges.blocks, to_level(rim.x, level), to_level(rim.y, level), _reach(rim, level)):
            mask_rim(rim, edges.marks, level)
    return propose_actions(image, edges, scan, tiles, points, kept, actions)


@inline
def _reach(rim: Record, level: int) -> float:
    """From its centre to beyond its widest mask, in the pixels of a level."""
    return (rim.radius + abs(rim.correction) + rim_width(rim)) / (1 << level) + 4
