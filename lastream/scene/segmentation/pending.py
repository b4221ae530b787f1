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

RIDING_RADII = 2.0  # of its own, or of the part's if that is smaller: a track that has gone so far rides the belt
STANDING_RADII = 4.0  # of the part's: so far the belt goes before a track that has not ridden is taken to stand


class Patch(NamedTuple):
    """The cells of a blob, as `Background.adopt` takes them."""

    box: tuple[slice, slice]
    tones: np.ndarray
    inside: np.ndarray


@dataclass(slots=True)
class _Case:
    patch: Patch
    is_cut: bool
    belt_px: float = 0.0  # how far the belt has gone since


class PendingBlobs:
    """Call `review` in each frame, and `add` in some."""

    def __init__(self) -> None:
        self._untracked: list[tuple[complex, _Case]] = []  # of the last frame, each with its centre
        self._cases: dict[int, list[_Case]] = {}  # by the key of their track

    def add(self, blob: Blob, centre_px: complex, scene: Foreground, gain: float) -> None:
        box, inside = blob.inside(scene)
        tones = exposed(scene.planes[:, box[0], box[1]], 1 / gain)
        self._untracked.append((centre_px, _Case(Patch(box, tones, inside), blob.is_cut)))

    def review(self, predictions: np.ndarray, belt_step: complex, part_radius_px: float) -> Iterator[Patch]:
        """Those that have now proved to be of the scene."""
        if not (self._untracked or self._cases):
            return
        yield from self._find_tracks(predictions)
        tracks = {key: rest for key, *rest in predictions[["key", "travelled_px", "radius"]].tolist()}
        for key, cases in list(self._cases.items()):
            cases[0].belt_px += abs(belt_step)
            if key not in tracks:  # one that the border cuts may be a part that was coming into view
                yield from (case.patch for case in self._cases.pop(key) if not case.is_cut)
            elif tracks[key][0] > RIDING_RADII * min(tracks[key][1], part_radius_px):
                del self._cases[key]
            elif cases[0].belt_px > STANDING_RADII * part_radius_px:
                yield from (case.patch for case in self._cases.pop(key))

    def _find_tracks(self, predictions: np.ndarray) -> Iterator[Patch]:
        """Gives the patches that no track has taken up."""
        untracked, self._untracked = self._untracked, []
        for centre, case in untracked:
            apart = np.abs(predictions["seen_at"] - centre) / predictions["radius"]
            if len(apart) and apart.min() < 0.5:
                cases = self._cases.setdefault(int(predictions["key"][apart.argmin()]), [])
                cases[1:] = [case]  # the first and the latest will do, however long the belt stands
            elif not case.is_cut:
                yield case.patch
