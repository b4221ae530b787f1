"""Blobs whose tracks have yet to show whether they are objects or belong to the scene.

What rides the belt is an object, and is never learned, however many like it follow. What vanishes without having
ridden, or stands while the belt goes on, is machinery, a glint or the place of something that has gone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastream.scene.segmentation.background import exposed
from lastream.scene.segmentation.blobs import Blob, Foreground

STANDING_SHARE = 0.25  # of the belt's travel; a track that has gone less stands
MOST_CASES = 6  # for one track
_NO_TRACK = -1


class Patch(NamedTuple):
    """The cells of a blob, as `Background.adopt` takes them."""

    box: tuple[slice, slice]
    tones: np.ndarray
    inside: np.ndarray


@dataclass(slots=True)
class _Case:
    patch: Patch
    centre: complex
    is_cut: bool
    belt_px: float  # how far the belt had gone
    travelled_px: float = 0.0  # by its track, in all its life


class PendingBlobs:
    """Call `review` in each frame, and `add` in some."""

    def __init__(self) -> None:
        self._untracked: list[_Case] = []  # of the last frame
        self._cases: dict[int, list[_Case]] = {}  # by the key of their track, oldest first
        self._belt_px = 0.0

    def add(self, blob: Blob, centre_px: complex, scene: Foreground, gain: float) -> None:
        box, inside = blob.inside(scene)
        tones = exposed(scene.planes[:, box[0], box[1]], 1 / gain)
        self._untracked.append(_Case(Patch(box, tones, inside), centre_px, blob.is_cut, self._belt_px))

    def review(self, predictions: np.ndarray, belt_step: complex, ride_px: float) -> Iterator[Patch]:
        """Those that have now proved to be of the scene. What travels `ride_px` rides the belt."""
        self._belt_px += abs(belt_step)
        if not (self._untracked or self._cases):
            return
        self._find_tracks(predictions)
        keys = predictions["key"].tolist()
        for key, cases in list(self._cases.items()):
            first = cases[0]
            if key not in keys:
                del self._cases[key]
                if first.travelled_px < ride_px:  # one that the border cuts may be a part that was coming into view
                    yield from (case.patch for case in cases if not case.is_cut)
                continue
            track = predictions[keys.index(key)]
            first.travelled_px = float(track["travelled_px"])
            if self._belt_px - first.belt_px > ride_px:
                del self._cases[key]
                if abs(track["seen_at"] - first.centre) < STANDING_SHARE * ride_px:
                    yield from (case.patch for case in cases)

    def _find_tracks(self, predictions: np.ndarray) -> None:
        for case in self._untracked:
            apart = np.abs(predictions["seen_at"] - case.centre) / predictions["radius"]
            key = int(predictions["key"][apart.argmin()]) if len(apart) and apart.min() < 0.5 else _NO_TRACK
            cases = self._cases.setdefault(key, [])
            cases.append(case)
            if key != _NO_TRACK and len(cases) > MOST_CASES:  # the belt stands
                del cases[1]
        self._untracked = []
