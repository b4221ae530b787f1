"""Keeps blobs until their tracks show whether they are objects or belong to the scene.

What rides the belt is an object, and is never learned, however many like it follow. What vanishes without having
ridden, or stands while the belt goes on, is machinery, a glint or the place of something that has gone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastream.scene.segmentation.background import exposed
from lastream.scene.segmentation.blobs import Blob, CellFrame

STANDING_SHARE = 0.25  # a track that has gone less than this share of the belt's travel is standing
MAX_VIEWS = 6  # that are kept for one track
_NO_TRACK = -1


class Patch(NamedTuple):
    """The cells of a blob, as `Background.adopt` takes them."""

    box: tuple[slice, slice]
    tones: np.ndarray
    inside: np.ndarray


@dataclass(slots=True)
class _BlobView:
    """A blob in one frame."""

    patch: Patch
    centre: complex
    is_cut: bool
    belt_px: float  # how far the belt had gone by that frame
    travelled_px: float = 0.0  # by its track, in all its life


class PendingBlobs:
    """Call `review` in each frame, and `add` in some."""

    def __init__(self) -> None:
        self._untracked: list[_BlobView] = []  # of the last frame
        self._views: dict[int, list[_BlobView]] = {}  # by the key of their track, oldest first
        self._belt_px = 0.0

    def add(self, blob: Blob, centre_px: complex, frame: CellFrame, gain: float) -> None:
        """Keep a blob's tones, at the background's exposure. `gain` is that of the frame."""
        box = blob.slices
        patch = Patch(box, exposed(frame.planes[:, box[0], box[1]], 1 / gain), blob.foreground(frame))
        self._untracked.append(_BlobView(patch, centre_px, blob.is_cut, self._belt_px))

    def review(self, predictions: np.ndarray, belt_step: complex, ride_px: float) -> Iterator[Patch]:
        """Yield the patches that have proved to be background. A track that travels `ride_px` rides the belt."""
        self._belt_px += abs(belt_step)
        if not (self._untracked or self._views):
            return
        self._find_tracks(predictions)
        keys = predictions["key"].tolist()
        for key, views in list(self._views.items()):
            first = views[0]
            if key not in keys:
                del self._views[key]
                if first.travelled_px < ride_px:  # one that the border cuts may be a part that was coming into view
                    yield from (view.patch for view in views if not view.is_cut)
                continue
            track = predictions[keys.index(key)]
            first.travelled_px = float(track["travelled_px"])
            if self._belt_px - first.belt_px > ride_px:
                del self._views[key]
                if abs(track["seen_at"] - first.centre) < STANDING_SHARE * ride_px:
                    yield from (view.patch for view in views)

    def _find_tracks(self, predictions: np.ndarray) -> None:
        """Assign the last frame's blobs to the tracks that were seen at their places."""
        for view in self._untracked:
            apart = np.abs(predictions["seen_at"] - view.centre) / predictions["radius"]
            key = _NO_TRACK
            if len(apart) and apart[apart.argmin()] < 0.5:
                key = int(predictions["key"][apart.argmin()])
            views = self._views.setdefault(key, [])
            views.append(view)
            if key != _NO_TRACK and len(views) > MAX_VIEWS:  # they pile up while the belt stands
                del views[1]
        self._untracked = []
