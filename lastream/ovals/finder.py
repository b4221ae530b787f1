"""The checked wrapper round the kernels for ovals. It owns their memory, and teaches the part model."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from lastream import jit
from lastream.detection.automaton import initial_state
from lastream.detection.finder import NO_HINTS, Finder
from lastream.errors import InputError
from lastream.geometry import Circle, close_indices
from lastream.imaging.edges import Chains
from lastream.imaging.pyramid import Pyramid
from lastream.ovals.ellipse import ELLIPSE, MAX_OVAL
from lastream.ovals.fit import PROBE
from lastream.ovals.part_model import VIEW, PartModel, PartModelSettings
from lastream.ovals.search import CELL_PX, SUPPRESSED, OvalWorkspace, search

RADIUS_SIGMA = 0.03  # of an oval's radius

_PIXELS_PER_ACTION = 200
_FITS, _STILL_FITS = 32, 2000  # in one picture, beyond those of the hints
_MAX_MISSES = 8  # frames for which a part that was not found is still a hint
# A part teaches once it has travelled, which machinery does not, and again each time it has gone a good way further.
_FIRST_TRAVEL_RADII, _NEXT_TRAVEL_RADII = 0.3, 1.5
_MIN_VISIBLE, _MIN_COVERAGE = 0.9, 0.5
_VIEWS_PER_FRAME_OF_REST, _LONGEST_REST_FRAMES = 4, 24  # the model is renewed less often as it settles


class OvalFinder:
    """For the frames of one stream, in order. It works on what the circle finder left of each."""

    def __init__(
        self, min_radius: float, max_radius: float | None, seed: int, taught: PartModelSettings | None = None
    ) -> None:
        self.model = PartModel(taught)
        self._radii, self._seed = (float(min_radius), float(max_radius or math.inf)), seed
        self._shape: tuple[int, ...] = ()
        self._found = np.zeros(0, ELLIPSE)
        self._taught_at_px: dict[int, float] = {}  # by track: how far it had travelled when it last taught
        self._rest_frames = 0

    def find(self, finder: Finder, circles: list[Circle], predictions: np.ndarray | None, index: int) -> list[Circle]:
        """The circles that stand, then the ovals. `predictions` are the tracker's; a still has None."""
        pyramid = finder.pyramid
        if pyramid.levels[0].shape[1:] != self._shape:
            self._allocate(pyramid)
        workspace, fits = self._workspace, _STILL_FITS if predictions is None else _FITS
        workspace.rng[0] = initial_state(self._seed, index)
        rows = np.array([circle[:4] for circle in circles[: workspace.found.size]], float).reshape(-1, 4)
        limits = (*self._radii, fits)
        count = search(pyramid, finder.chains, rows, _hints(predictions), self.model.record, limits, workspace)
        self._found = found = workspace.found[:count]
        if count == len(rows):
            return circles
        stands = (found["evidence"] != SUPPRESSED).tolist()
        kept = [circle for circle, is_kept in zip(circles, stands[: len(rows)], strict=False) if is_kept]
        return kept + _as_circles(found[len(rows) :][stands[len(rows) :]])

    def learn(self, pyramid: Pyramid, predictions: np.ndarray) -> None:
        """From the last frame, which need not wait for this."""
        self._rest_frames -= 1
        if self._rest_frames > 0:
            return
        found = self._found[self._found["evidence"] != SUPPRESSED]
        if len(views := self._travelling(found, predictions)):
            self.model.add_views(pyramid, views)
        self.model.compare_with_background(pyramid, found, self._workspace.rng)
        self._rest_frames = min(self.model.views_seen // _VIEWS_PER_FRAME_OF_REST, _LONGEST_REST_FRAMES)

    def _travelling(self, found: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """A view of each confirmed part that is due to teach, and was seen well."""
        tracks = predictions[predictions["confirmed"] & predictions["is_round"]]
        keys, travelled = tracks["key"].tolist(), tracks["travelled_px"]
        self._taught_at_px = {key: self._taught_at_px[key] for key in keys if key in self._taught_at_px}
        last = np.array([self._taught_at_px.get(key, -math.inf) for key in keys])
        due = np.maximum(_FIRST_TRAVEL_RADII * tracks["radius"], last + _NEXT_TRAVEL_RADII * tracks["radius"])
        tracks = tracks[travelled > due]
        found = found[(found["visible"] >= _MIN_VISIBLE) & (found["coverage"] >= _MIN_COVERAGE)]
        if not (len(tracks) and len(found)):
            return np.zeros(0, VIEW)
        rows, columns = close_indices(tracks["centre"], 0.5 * tracks["radius"], found["centre"])
        alike = np.abs(found["radius"][columns] / tracks["radius"][rows] - 1) < 0.2  # and so not its bore
        tracks, found = tracks[rows[alike]], found[columns[alike]]
        self._taught_at_px.update(zip(tracks["key"].tolist(), tracks["travelled_px"].tolist(), strict=True))
        return _views(found, tracks["key"])

    def _allocate(self, pyramid: Pyramid) -> None:
        height, width = self._shape = pyramid.levels[0].shape[1:]
        capacity = height * width // _PIXELS_PER_ACTION + 128
        self._workspace = OvalWorkspace(
            actions=np.zeros(capacity, ELLIPSE),
            found=np.zeros(3 * capacity, ELLIPSE),
            crisp=np.zeros((height // CELL_PX + 1, width // CELL_PX + 1), np.int16),
            tree=np.zeros(2 << capacity.bit_length()),
            rng=np.zeros(1, np.uint64),
            probe=np.zeros(1, PROBE),
        )
        self.model.compare_with_background(pyramid, self._found, self._workspace.rng)


def _hints(predictions: np.ndarray | None) -> np.ndarray:
    if predictions is None:
        return np.zeros((0, 3), complex)
    hints = np.empty((len(predictions), 3), complex)
    hints[:, 0], hints[:, 1], hints[:, 2] = predictions["centre"], predictions["radius"], predictions["oval"]
    return hints[predictions["is_round"] & (predictions["misses"] <= _MAX_MISSES)]


def _as_circles(ovals: np.ndarray) -> list[Circle]:
    fields = ovals[["centre", "radius", "coverage", "visible", "seen", "is_hint", "oval"]].tolist()
    return [
        Circle(centre.real, centre.imag, radius, coverage * visible, RADIUS_SIGMA * radius, seen, warm, oval or 1e-9j)
        for centre, radius, coverage, visible, seen, warm, oval in fields
    ]


def _views(ellipses: np.ndarray, keys: np.ndarray) -> np.ndarray:
    views = np.zeros(len(ellipses), VIEW)
    views["centre"], views["radius"], views["oval"] = ellipses["centre"], ellipses["radius"], ellipses["oval"]
    views["key"] = keys
    return views


def warm_up_ovals(on_compile: Callable[[], None] | None = None) -> None:
    """Load the kernels, so that none compiles in mid-stream."""
    jit.load(_exercise_kernels, on_compile)
