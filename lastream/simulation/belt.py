"""A conveyor seen from above. Each frame depends only on the settings and its index."""

import math

import numpy as np

from lastream.errors import InputError
from lastream.geometry import Circle
from lastream.simulation.camera import Camera, PlacedPart
from lastream.simulation.drive import Drive
from lastream.simulation.layout import MARGIN_PX, Layout, Part
from lastream.simulation.settings import BeltSettings, Phase

__all__ = ["Belt", "BeltSettings", "Part", "Phase", "PlacedPart"]


class Belt:
    """Frames and their truth. Every part is wholly in view as it passes the middle.

    >>> belt = Belt(BeltSettings(direction_deg=90, frames=300))
    >>> image, circles = belt.render(120), belt.truth(120)
    """

    def __init__(self, settings: BeltSettings | None = None) -> None:
        self.settings = settings = settings or BeltSettings()
        angle = math.radians(settings.direction_deg)
        self._cos, self._sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        length = abs(self._cos) * settings.width_px + abs(self._sin) * settings.height_px
        self._reach = length / 2 + settings.max_diameter_px  # from the middle; nothing farther can show
        self._head_at_start = settings.start_fill * 2 * self._reach - self._reach
        self._drive = Drive(settings)
        self._layout = Layout(settings, length, self._loaded_width())
        self._camera: Camera | None = None
        self._tail = math.inf
        if settings.end_empty and settings.frames:
            self._tail = self._head(settings.frames - 1) - self._reach

    def render(self, index: int) -> np.ndarray:
        """The image of one frame: 8-bit grey, or BGR."""
        self._camera = self._camera or Camera(self.settings)
        travel, smear = self._drive.travel(index), self._drive.speed(index) * self.settings.exposure
        return self._camera.expose(
            index, self.placed(index), (travel * self._cos, travel * self._sin), (smear * self._cos, smear * self._sin)
        )

    def truth(self, index: int) -> list[Circle]:
        """Every rim and bore that reaches into the frame, those cut by the border included."""
        return [
            Circle(x, y, radius)
            for part, x, y in self.placed(index)
            for radius in (part.outer_radius_px, part.inner_radius_px)
            if radius and self._shows(x, y, radius)
        ]

    def placed(self, index: int) -> list[PlacedPart]:
        """The parts that reach into the frame, with their centres."""
        head = self._head(index)
        near = self._layout.between(head - self._reach, min(head + self._reach, self._tail))
        landed = (self._place(part, head) for part in near if head - part.behind_px >= part.lands_at_px)
        return [placed for placed in landed if self._shows(placed.x, placed.y, placed.part.outer_radius_px)]

    @property
    def parts(self) -> list[Part]:
        """The parts that have passed the middle of the view by the last frame, or began beyond it."""
        if self.settings.frames is None:
            raise InputError("an endless belt has no list of parts: set `frames`")
        return self._layout.between(0, min(self._head(self.settings.frames - 1), self._tail))

    def _head(self, index: int) -> float:
        """How far the belt's head is past the middle of the view."""
        return self._head_at_start + self._drive.travel(index)

    def _place(self, part: Part, head: float) -> PlacedPart:
        along = head - part.behind_px
        x = (self.settings.width_px - 1) / 2 + along * self._cos - part.across_px * self._sin
        y = (self.settings.height_px - 1) / 2 + along * self._sin + part.across_px * self._cos
        return PlacedPart(part, x, y)

    def _shows(self, x: float, y: float, radius: float) -> bool:
        beyond_x = max(-0.5 - x, x - self.settings.width_px + 0.5, 0)
        beyond_y = max(-0.5 - y, y - self.settings.height_px + 0.5, 0)
        return math.hypot(beyond_x, beyond_y) < radius

    def _loaded_width(self) -> float:
        """The widest strip whose parts all clear the border as they pass the middle."""
        diameter = self.settings.max_diameter_px
        sides = ((self.settings.width_px, self._sin), (self.settings.height_px, self._cos))
        return diameter + min((side - diameter - 2 * MARGIN_PX) / abs(share) for side, share in sides if share)
