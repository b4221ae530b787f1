"""Finds the rims of one image: first among the hints, then among the edges that no known rim explains.

`Finder` is the checked wrapper round the kernels, and owns their memory. A first frame is scanned whole. After that the
hints carry the known rims, and the attention chooses the tiles that are scanned for new ones.
"""

import math
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lastream.detection.actions import ACTION, set_action
from lastream.detection.attention import Attention, Tiling, choose_tiles
from lastream.detection.automaton import initial_state
from lastream.detection.ellipse import effective_radius, place_at_level, rough_level
from lastream.detection.fit import make_probe
from lastream.detection.patches import find_unexplained, propose_patches
from lastream.detection.rim import RIM, WHOLE_COVERAGE
from lastream.detection.scanning import Scanner
from lastream.detection.search import MIN_MEAN_REWARD, STATE, Workspace, search
from lastream.detection.suppression import choose, clear_grid, is_crisp, make_candidates
from lastream.detection.tones import MODEL, fits_model, is_known_by_tone
from lastream.detection.undersized import MAX_UNDERSIZED, UndersizedFilter
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import LEVELS, Pyramid, PyramidMaker
from lastream.kernels.jit import Record, inline, kernel

NO_HINTS = np.zeros(0, RIM)
_PIXELS_PER_CIRCLE = 100  # memory is allocated for one circle in this many pixels
_COARSEST_RADIUS = 7.0  # the pyramid goes on while the largest circle is this large, so that it blurs any teeth
_SIZE_SLACK = 0.02  # widens the range of radii, so that a circle at a limit does not flicker with noise


class _Effort(NamedTuple):
    """How hard a frame is searched. A warm frame does less, as what it misses has more chances in later frames."""

    guesses: int  # how many rough actions may be measured
    least_reward: float  # the mean reward that a new outline needs to be measured, unless it is like the part
    patch_density: float  # how many places are tried for the part's tones, to each area of a part


_COLD = _Effort(guesses=2000, least_reward=MIN_MEAN_REWARD, patch_density=32.0)
_WARM = _Effort(guesses=32, least_reward=0.5, patch_density=4.0)  # set on eight real belts and two clips of coins


class Finder:
    """Finds rims in images of any size. One thread uses it at a time."""

    pyramid: Pyramid  # of the last image
    attention: Attention

    def __init__(self, min_radius: float, max_radius: float | None, seed: int) -> None:
        self._radii = min_radius, max_radius or math.inf
        self._seed = seed
        self._planes = PlaneMaker()
        self._shape: tuple[int, ...] = ()
        self.model = np.zeros(1, MODEL)  # a `PartModel` fills it
        self.rng = np.zeros(1, np.uint64)
        self.search_s = 0.0  # time spent searching the last image; the rest went on edges
        self.undersized = np.zeros((0, 3))  # x, y and radius of the last image's circles just under min_radius
        self._undersized_filter = UndersizedFilter(min_radius)

    def find(self, image: np.ndarray, frame_index: int, hints: np.ndarray, warm_frame: int | None = None) -> np.ndarray:
        """Search an image, and give its rims. The array is valid until the next call.

        `hints` are rims from earlier calls, moved to where they should be now. `warm_frame` counts the frames since the
        whole image was last scanned. Without it the whole image is scanned, and the attention starts afresh.
        """
        planes = self._planes(image)
        if planes.shape != self._shape:
            self._allocate(planes.shape)
        self.pyramid = pyramid = self._make_pyramid(planes, warm_frame)
        self.rng[0] = initial_state(self._seed, frame_index)
        self.search_s = 0.0
        hints = hints[: self._chosen.size]
        effort = _COLD if warm_frame is None else _WARM
        count = _begin(pyramid, hints, self.attention.frame, effort.guesses, effort.least_reward, self._workspace)
        self._search(hints, count, 0)
        for level in self._choose_tiles(hints, warm_frame):
            self._search(hints, self._scanners[level].scan(pyramid, self._workspace), level)
        rims = self._try_patches_and_choose(effort.patch_density)
        self.attention.learn(rims)
        too_small = self._workspace.undersized[: self._undersized_count[0]]
        self.undersized = self._undersized_filter.lasting(too_small, warm_frame)
        return rims

    def find_more(self) -> np.ndarray:
        """Search the last image again, now that the part is known, for what its edges alone did not show."""
        pyramid = self.pyramid
        self._search(NO_HINTS, _begin_again(pyramid, self._workspace), 0)
        for level, scanner in enumerate(self._scanners):
            part_radius = self.model["radius"][0] / 2**level
            if 5 <= part_radius < 36:  # the two or three levels at which the part shows best
                self._search(NO_HINTS, scanner.scan(pyramid, self._workspace), level)
        return self._try_patches_and_choose(_COLD.patch_density)

    @property
    def doubtful(self) -> np.ndarray:
        """The rims of the last image that had nearly enough evidence."""
        found = self._workspace.found
        rims = found.rims[: found.counts["measured"][0]]
        return rims.compress(rims["evidence"] <= 0)

    def _try_patches_and_choose(self, density: float) -> np.ndarray:
        """End a search: try patches of the part's tones, and then give the best of all the rims measured."""
        workspace = self._workspace
        if self._is_needed[0]:
            self._search(NO_HINTS, _propose_patches(self.pyramid, density, workspace), 0)
        return self._chosen[: choose(self.pyramid, workspace.found, self._chosen)]

    def _choose_tiles(self, hints: np.ndarray, warm_frame: int | None) -> list[int]:
        """Draw this frame's tiles, and give the levels that have any, in the order in which they are searched.

        In a warm frame full resolution comes last, so that it is rewarded only for what cheaper levels do not show.
        """
        levels = range(len(self._scanners))
        if warm_frame is None:
            self.attention.reset()
            return list(levels)
        drawn_levels = _plan_scans(self.pyramid, hints, self.attention.tiling, self._workspace)
        self.attention.frame += 1
        return [level for level in (*levels[1:], 0) if drawn_levels >> level & 1]

    def _search(self, hints: np.ndarray, count: int, level: int) -> None:
        if count:
            start = perf_counter()
            search(self.pyramid, hints, count, self._scanners[level].marks, level, self._workspace)
            self.search_s += perf_counter() - start

    def _allocate(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        _, height, width = shape
        low = self._radii[0]
        high = min(self._radii[1], max(height, width))
        depth = int(math.log2(max(high / _COARSEST_RADIUS, 2))) + 1
        self._make_pyramid = PyramidMaker(shape, min(LEVELS, depth))
        self.attention = Attention(shape, self._make_pyramid.depth, low)
        self._scanners = [
            Scanner(level, self.attention, (height, width), (low, high)) for level in range(self._make_pyramid.depth)
        ]
        capacity = height * width // _PIXELS_PER_CIRCLE + 64
        state = np.zeros(1, STATE)
        state["min_radius"] = low * (1 - _SIZE_SLACK)
        state["max_radius"] = high * (1 + _SIZE_SLACK)
        # Views of two fields that every frame reads, as looking a field up by name is slow.
        self._undersized_count = state["undersized"]
        self._is_needed = self.model["is_needed"]
        self._chosen = np.empty(capacity, RIM)
        self._workspace = Workspace(
            state=state,
            model=self.model,
            actions=np.empty(2 * capacity, ACTION),
            tree=np.empty(2 << (2 * capacity).bit_length()),
            rng=self.rng,
            trials=np.zeros(3, RIM),
            probe=make_probe(),
            found=make_candidates(height, width, capacity),
            tiles=self.attention.tiles,
            patches=np.zeros(capacity, complex),
            undersized=np.zeros((MAX_UNDERSIZED, 3)),
        )


@kernel
def _begin(
    pyramid: Pyramid, hints: np.ndarray, last_frame: int, guesses: int, least_reward: float, workspace: Workspace
) -> int:
    """Start a frame: forget the last one's rims, and make an action of each hint."""
    state = workspace.state[0]
    state.last_frame = last_frame
    state.guesses_left = guesses
    state.least_reward = least_reward
    state.undersized = state.patches = 0
    counts = workspace.found.counts[0]
    counts.measured = counts.settled = 0
    clear_grid(workspace.found)
    for i in range(hints.size):
        _set_action_from_rim(pyramid, hints[i], workspace.model[0], workspace.actions[i])
        workspace.actions[i].hint = i
    return hints.size


@kernel
def _plan_scans(pyramid: Pyramid, hints: np.ndarray, tiling: Tiling, workspace: Workspace) -> int:
    """After the search among the hints: draw the tiles to scan. Gives a bit for each level that has any."""
    state, model = workspace.state[0], workspace.model[0]
    if is_known_by_tone(model):
        rims = workspace.found.rims[: workspace.found.counts[0].measured]
        state.patches = find_unexplained(pyramid, model, rims, workspace.patches, workspace.rng)
    return choose_tiles(pyramid, hints, workspace.actions, state.last_frame, tiling, workspace.rng)


@kernel
def _begin_again(pyramid: Pyramid, workspace: Workspace) -> int:
    """Make an action of each rim that was not kept and is like the part. Gives their number."""
    count = 0
    found = workspace.found
    found.counts[0].settled = found.counts[0].measured
    for rim in found.rims[: found.counts[0].measured]:
        if not rim.is_kept:
            action = workspace.actions[count]
            _set_action_from_rim(pyramid, rim, workspace.model[0], action)
            action.strength = rim.strength
            count += action.by_model
    return count


@inline
def _set_action_from_rim(pyramid: Pyramid, rim: Record, model: Record, action: Record) -> None:
    """If the rim's edges left doubt, it is looked for with the part model, at a level where its outline is smooth."""
    is_plain = rim.coverage >= WHOLE_COVERAGE * rim.visible or is_crisp(rim)
    by_model = not is_plain and fits_model(model, rim.centre, rim.radius, rim.oval)
    level = rough_level(pyramid, effective_radius(rim)) if by_model else rim.level
    scale = 1 / (1 << level)
    set_action(action, place_at_level(rim.centre, level), scale * rim.radius, scale * rim.oval, level, rim.coverage)
    action.by_model = by_model
    action.is_rough = True


@kernel
def _propose_patches(pyramid: Pyramid, density: float, workspace: Workspace) -> int:
    return propose_patches(pyramid, workspace.model[0], density, workspace.actions, workspace.rng)
