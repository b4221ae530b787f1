"""From an image to its circles and things. They are found in the region, stretched, and given in image pixels."""

from time import perf_counter
from typing import NamedTuple, Protocol

import numpy as np

from lastream.geometry import Circle
from lastream.imaging.oblique import Stretch
from lastream.objects.finder import ObjectFinder
from lastream.tracking.records import Outline
from lastream.tracking.sightings import Sighting, Things, group_circles, outlined
from lastream.tracking.strip import BeltEdges

BORDER_CELLS = 2
HINT_PX = 3  # after a longer jump, the last frame's circles would mislead the detector


class CircleFinder(Protocol):
    """What is needed of a detector."""

    @property
    def stage_ms(self) -> dict[str, float]: ...

    def detect(self, image: np.ndarray, frame_index: int | None = None) -> list[Circle]: ...

    def reset(self) -> None: ...


class Seen(NamedTuple):
    circles: list[Circle]
    things: Things
    stage_ms: dict[str, float]


class Sight:
    """Without an object finder, the things are the circles, grouped."""

    def __init__(self, detector: CircleFinder, stretch: Stretch, objects: ObjectFinder | None) -> None:
        self._detector, self._stretch, self._objects = detector, stretch, objects
        self._cell_px = objects.cell_px if objects else 1

    @property
    def part_px(self) -> float | None:
        """The diameter of a part, if objects are looked for and it is known."""
        return self._objects.norms.part_px if self._objects else None

    def look(self, image: np.ndarray, index: int) -> Seen:
        stretch = self._stretch
        picture = stretch.apply(image)
        circles = self._detector.detect(picture, index)
        detected = perf_counter()
        things = self._objects.find(picture, circles) if self._objects else Things(*group_circles(circles))
        objects_ms = 1e3 * (perf_counter() - detected) if self._objects else 0.0
        if stretch.moves_points:
            circles = stretch.circles_to_image(circles)
            things = things._replace(sightings=[self._to_image(sighting) for sighting in things.sightings])
        return Seen(circles, things, {**self._detector.stage_ms, "objects": objects_ms})

    def catch_up(self) -> None:
        if self._objects:
            self._objects.catch_up()

    def ignore(self, machinery: list[np.ndarray]) -> None:
        """Take these outlines of the last frame for ground."""
        if self._objects and machinery:
            self._objects.ignore([self._stretch.points_from_image(outline) for outline in machinery])

    def move(self, step: complex, stretch: Stretch) -> bool:
        """The picture has moved, and the window with it. False if its size has changed, which needs a new Sight."""
        old, self._stretch = self._stretch, stretch
        middle = old.window.points(0.5)
        moved = stretch.points_from_image(np.add(middle, (step.real, step.imag))) - old.points_from_image(middle)
        within = complex(*moved[0])
        if abs(within) > HINT_PX:
            self._detector.reset()
        if self._objects:
            self._objects.move(within)
        return (stretch.width, stretch.height) == (old.width, old.height)

    def start_afresh(self, belt: BeltEdges | None) -> None:
        """Judge the ground anew. Whatever lies beside the belt is machinery, however much of the view it takes."""
        if not self._objects:
            return
        beside = None
        if belt:
            left, top, width, height = self._stretch.window
            beside = self._stretch.apply(belt.beside(left + width, top + height))
        self._objects.start_afresh(beside)

    def ovals(self, things: Things, track_ids: list[int | None]) -> list[Outline]:
        """In an oblique view, the outline of each round thing."""
        if not self._stretch.oblique:
            return []
        ids = dict(zip(things.numbers, track_ids, strict=True))
        rounds = ((n, sighting) for n, sighting in enumerate(things.sightings) if sighting.outline is None)
        return [Outline(ids[n], self._stretch.oval(sighting.rims[0])) for n, sighting in rounds]

    def _to_image(self, sighting: Sighting) -> Sighting:
        rims = self._stretch.circles_to_image(list(sighting.rims))
        if sighting.outline is None:
            return sighting._replace(place=complex(rims[0].x, rims[0].y), rims=rims)
        outline = self._stretch.points_to_image(sighting.outline)
        cut = sighting.cut or (self._stretch.oblique and self._meets_border(outline))
        return outlined(outline, rims, cut, sighting.faint)

    def _meets_border(self, outline: np.ndarray) -> bool:
        """In a stretched picture the window's border runs through the inside."""
        first, *_, last = self._stretch.window.points(0, 1)
        return bool(min((outline - first).min(), (last - outline).min()) < BORDER_CELLS * self._cell_px)
