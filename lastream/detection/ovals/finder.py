"""The checked wrapper round the kernels for ovals. It owns their memory, and teaches the part model."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from lastream.detection.automaton import initial_state
from lastream.detection.detections import PREDICTION
from lastream.detection.ovals.ellipse import ELLIPSE
from lastream.detection.ovals.fit import PROBE
from lastream.detection.ovals.part_model import PartModel, PartModelSettings, views_of
from lastream.detection.ovals.search import CELL_PX, SUPPRESSED, OvalWorkspace, SearchBounds, search
from lastream.detection.rim import CIRCLE
from lastream.imaging.edges import Chains, make_chains
from lastream.imaging.planes import PlaneMaker
from lastream.imaging.pyramid import Pyramid, PyramidMaker
from lastream.kernels.simd import scratch
from lastream.values.geometry import Circle

RADIUS_SIGMA = 0.03  # of an oval's radius

_PIXELS_PER_ACTION = 200
_WARM_FITS, _COLD_FITS = 32, 2000  # in one picture, beyond those of the hints
_QUIET_FRAMES = 3  # among crisp circles, one frame in so many is searched, at random so as not to beat with the scan
_NO_PREDICTIONS = np.zeros(0, PREDICTION)
# A part teaches once it has travelled, which machinery does not, and again each time it has gone a good way further.
_FIRST_TRAVEL_RADII, _NEXT_TRAVEL_RADII = 0.3, 1.5
_SAME_RIM = 0.15  # of its track's radius: a rim that differs by more is the bore
_MIN_VISIBLE, _FAIR = 0.9, 0.5  # the second is a coverage
_CLEAN, _CLEAN_LOBES = 0.8, 0.35  # only such an outline teaches a new size, or a belt's square holes would soon do so
_VIEWS_AT_ONCE = 4  # the largest, so that a crowd of small things does not push the parts out of the model
_VIEWS_PER_FRAME_OF_REST, _LONGEST_REST_FRAMES = 4, 24  # the model is renewed less often as it settles
_CRISP_REST_FRAMES = 120  # while the circles need no model

# Gives the tracks of so many of the last frame's circles and ovals, and which of those tracks are confirmed.
TracksOf = Callable[[int], tuple[np.ndarray, np.ndarray]]


class OvalFinder:
    """For the frames of one stream, in order. It works on what the circle finder left of each."""

    _pyramid: Pyramid  # of the last frame

    def __init__(
        self, min_radius: float, max_radius: float | None, seed: int, taught: PartModelSettings | None, is_still: bool
    ) -> None:
        self.model = PartModel(taught)
        self._warm = SearchBounds(float(min_radius), float(max_radius or math.inf), _WARM_FITS, is_still)
        self._cold, self._seed = self._warm._replace(fits=_COLD_FITS), seed
        self._shape: tuple[int, ...] = ()
        self._found = np.zeros(0, ELLIPSE)
        self._taught_at_px: dict[int, float] = {}  # by track: how far it had travelled when it last taught
        self._rested = 0  # frames since it last learned
        self._has_ovals = self._is_skipped = False  # of the last frame

    def find(
        self, pyramid: Pyramid, chains: Chains, circles: np.ndarray, predictions: np.ndarray | None, index: int
    ) -> tuple[list[Circle], np.ndarray | None]:
        """The ovals, and a mask of the circles that stand, or None if all do.

        `circles` is an array of CIRCLE. `predictions` are the tracker's, and None for a cold search.
        """
        self._pyramid = pyramid
        if pyramid.levels[0].shape[1:] != self._shape:
            self._allocate(pyramid)
        workspace, limits = self._workspace, self._cold if predictions is None else self._warm
        workspace.rng[0] = state = initial_state(self._seed, index)
        is_quiet = predictions is not None and not (self.model.is_needed or self._has_ovals)
        self._is_skipped = bool(is_quiet and state % _QUIET_FRAMES)
        if self._is_skipped:
            return [], None
        hints = _NO_PREDICTIONS if predictions is None else predictions
        count = search(pyramid, chains, circles, hints, self.model.record, limits, workspace)
        self._found = workspace.found[:count]
        self._has_ovals = count > len(circles)
        if not self._has_ovals:
            return [], None
        stands = self._found["evidence"] != SUPPRESSED
        self._found = self._found.compress(stands)  # indexing would copy field by field
        stands = stands[: len(circles)]
        return _as_circles(self._found[np.count_nonzero(stands) :]), None if stands.all() else stands

    def learn(self, tracks_of: TracksOf, reward: Callable[[float, float, float], None]) -> None:
        """From the last frame, which need not wait for this.

        `reward` is told the place and radius at which each oval that has proved to be a part was first found.
        """
        self._rested += 1
        model, rest = self.model, min(self.model.views_seen // _VIEWS_PER_FRAME_OF_REST, _LONGEST_REST_FRAMES)
        if self._is_skipped or self._rested < (rest if self._has_ovals or model.is_needed else _CRISP_REST_FRAMES):
            return
        if len(self._found) and len(views := self._travelling(*tracks_of(len(self._found)), reward)):
            model.add_views(self._pyramid, views)
        model.compare_with_background(self._pyramid, self._found, self._workspace.rng)
        self._rested = 0

    def _travelling(
        self, tracks: np.ndarray, is_confirmed: np.ndarray, reward: Callable[[float, float, float], None]
    ) -> np.ndarray:
        """A view of each confirmed part that is due to teach, and was seen well."""
        found, keys, radii = self._found, tracks["key"].tolist(), tracks["radius"]
        self._taught_at_px = {key: self._taught_at_px[key] for key in keys if key in self._taught_at_px}
        last = np.array([self._taught_at_px.get(key, -math.inf) for key in keys])
        teaches = tracks["travelled_px"] > np.maximum(_FIRST_TRAVEL_RADII * radii, last + _NEXT_TRAVEL_RADII * radii)
        teaches &= is_confirmed & tracks["is_round"]
        teaches &= np.abs(found["radius"] - radii) < _SAME_RIM * radii
        model = self.model.record[0]
        is_alike = (np.abs(found["radius"] - model["radius"]) < 3 * model["radius_sigma"]) & (
            found["coverage"] >= _FAIR
        )
        is_clean = (found["coverage"] >= _CLEAN) & (found["lobes"] <= _CLEAN_LOBES)
        teaches &= (found["visible"] >= _MIN_VISIBLE) & (is_alike | is_clean)
        teaches[np.argsort(-radii * teaches, kind="stable")[_VIEWS_AT_ONCE:]] = False
        for n in np.flatnonzero(teaches & np.isinf(last) & (found["oval"] != 0)):
            origin = found["centre"][n] + tracks["origin"][n] - tracks["seen_at"][n]
            reward(origin.real, origin.imag, radii[n])
        tracks, found = tracks.compress(teaches), found.compress(teaches)
        self._taught_at_px.update(tracks[["key", "travelled_px"]].tolist())
        views = views_of(found["centre"], found["radius"], found["oval"], tracks["key"])
        views["is_crisp"] = (found["oval"] == 0) & (found["coverage"] >= _CLEAN)
        return views

    def _allocate(self, pyramid: Pyramid) -> None:
        height, width = self._shape = pyramid.levels[0].shape[1:]
        capacity = height * width // _PIXELS_PER_ACTION + 128
        self._workspace = OvalWorkspace(
            actions=np.zeros(capacity, ELLIPSE),
            found=np.zeros(3 * capacity, ELLIPSE),
            trial=np.zeros(1, ELLIPSE),
            crisp=np.zeros((height // CELL_PX + 1, width // CELL_PX + 1), np.int16),
            tree=np.zeros(2 << capacity.bit_length()),
            rng=np.zeros(1, np.uint64),
            probe=scratch((1,), PROBE),
        )
        self.model.compare_with_background(pyramid, self._found, self._workspace.rng)


def _as_circles(ovals: np.ndarray) -> list[Circle]:
    fields = ovals[["centre", "radius", "coverage", "visible", "seen", "is_hint", "oval"]].tolist()
    return [
        Circle(centre.real, centre.imag, radius, coverage * visible, RADIUS_SIGMA * radius, seen, warm, oval or 1e-9j)
        for centre, radius, coverage, visible, seen, warm, oval in fields
    ]


@cache
def exercise_ovals() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    planes = PlaneMaker()(np.zeros((64, 64), np.uint8))
    pyramid, model = PyramidMaker(planes.shape, 2)(planes, None), PartModel()
    model.add_views(pyramid, views_of(32 + 32j, 20.0, 0j, np.ones(1, int)))
    OvalFinder(8, None, 0, model.settings, False).find(pyramid, make_chains(1), np.zeros(0, CIRCLE), None, 0)
