"""The circles of one image, given hints. This is the checked wrapper round the kernels, and owns their memory."""

import math
from time import perf_counter

import numpy as np

from lastream.detection.actions import ACTION
from lastream.detection.chance import initial_state
from lastream.detection.proposals import Scanner, begin_with_hints
from lastream.detection.refinement import make_probe
from lastream.detection.register import close, make_register
from lastream.detection.rim import RIM
from lastream.detection.schedule import Duty, full_scan, warm_scan
from lastream.detection.search import STATE, Arena, search
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import LEVELS, Pyramid, PyramidMaker

NO_HINTS = np.zeros(0, RIM)
_PIXELS_PER_CIRCLE = 100  # the densest packing that there is room for
_SIZE_SLACK = 0.02  # a circle at a limit of the range must not come and go with its noise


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

    def _duties(self, turn: int | None) -> list[Duty]:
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
        self._arena = Arena(
            state=state,
            actions=np.zeros(2 * capacity, ACTION),
            tree=np.zeros(2 << (2 * capacity).bit_length()),
            rng=np.zeros(1, np.uint64),
            trials=np.zeros(3, RIM),
            probe=make_probe(),
            register=make_register(height, width, capacity),
        )
