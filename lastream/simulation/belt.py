"""A conveyor seen from above. Each frame depends only on the settings and its index."""

import math

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.geometry import Circle
from lastream.simulation.camera import Camera
from lastream.simulation.drive import Drive
from lastream.simulation.fiducial import CLEARANCE_PX
from lastream.simulation.layout import MARGIN_PX, Layout
from lastream.simulation.part import Part, PlacedPart
from lastream.simulation.projecting import ProjectingCamera
from lastream.simulation.projection import Projection
from lastream.simulation.settings import FAULTS, BeltSettings, Phase

__all__ = ["FAULTS", "Belt", "BeltSettings", "Part", "Phase", "PlacedPart"]


class Belt:
    """Frames and their truth. Every part is wholly in view as it passes the middle.

    >>> belt = Belt(BeltSettings(direction_deg=90, frames=300))
    >>> image, circles = belt.render(120), belt.truth(120)
    """

    def __init__(self, settings: BeltSettings | None = None) -> None:
        self.settings = settings = settings or BeltSettings()
        angle = math.radians(settings.direction_deg)
        self._cos, self._sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
        self._projection = None if settings.square_on else Projection(settings)
        inner = outer = np.array([settings.width_px, settings.height_px]) / 2
        if self._projection:
            inner, outer = self._projection.half_views(settings.part_height_mm)
        length = float(2 * outer @ np.abs([self._cos, self._sin]))
        self._reach = length / 2 + settings.footprint_px  # from the middle; nothing farther can show
        self._head_at_start = settings.start_fill * 2 * self._reach - self._reach
        self._drive = Drive(settings)
        self._layout = Layout(settings, length, self._loaded_width(*(2 * inner).tolist()))
        self._camera: Camera | None = None
        self._tail = math.inf
        if settings.end_empty and settings.frames:
            self._tail = self._head(settings.frames - 1) - self._reach

    def render(self, index: int) -> np.ndarray:
        """The image of one frame: 8-bit grey, or BGR."""
        if self._camera is None:
            projection = self._projection
            self._camera = ProjectingCamera(self.settings, projection) if projection else Camera(self.settings)
        travel, smear = self._drive.travel(index), self._drive.speed(index) * self.settings.exposure
        dx, dy = self.settings.bump_at(index)
        moved = (travel * self._cos + dx, travel * self._sin + dy)
        return self._camera.expose(index, self.placed(index), moved, (smear * self._cos, smear * self._sin))

    def truth(self, index: int) -> list[Circle]:
        """Every rim and bore that reaches into the frame, those cut by the border included.

        Through a lens or at a tilt they are not quite round, and each is given as the circle of its centroid and area.
        """
        circles = (self._circle(placed, *rim) for placed in self.placed(index) for rim in placed.part.rims)
        return [circle for circle in circles if self._shows(circle.x, circle.y, circle.radius)]

    def placed(self, index: int) -> list[PlacedPart]:
        """The parts that reach into the frame, with their centres."""
        head, bump = self._head(index), self.settings.bump_at(index)
        reach = self._reach + math.hypot(*bump)
        near = self._layout.between(head - reach, min(head + reach, self._tail))
        landed = (self._place(part, head, bump) for part in near if head - part.behind_px >= part.lands_at_px)
        return [placed for placed in landed if self._shows(placed.x, placed.y, self._extent(placed))]

    @property
    def parts(self) -> list[Part]:
        """The parts that have passed the middle of the view by the last frame, or began beyond it."""
        if self.settings.frames is None:
            raise InputError("an endless belt has no list of parts: set `frames`")
        return self._layout.between(0, min(self._head(self.settings.frames - 1), self._tail))

    def _head(self, index: int) -> float:
        """How far the belt's head is past the middle of the view."""
        return self._head_at_start + self._drive.travel(index)

    def _place(self, part: Part, head: float, bump_px: tuple[float, float]) -> PlacedPart:
        along = head - part.behind_px
        x = along * self._cos - part.across_px * self._sin + bump_px[0]
        y = along * self._sin + part.across_px * self._cos + bump_px[1]
        if self._projection:
            return PlacedPart(part, *self._projection.outline(x, y, 0, points=1)[0].tolist())
        return PlacedPart(part, (self.settings.width_px - 1) / 2 + x, (self.settings.height_px - 1) / 2 + y)

    def _circle(self, placed: PlacedPart, dx: float, dy: float, radius: float) -> Circle:
        if self._projection is None:
            return Circle(placed.x + dx, placed.y + dy, radius)
        x, y = self._projection.on_top(placed.x, placed.y)
        outline = self._projection.outline(x + dx, y + dy, radius)
        moments = cv2.moments(outline.astype(np.float32))
        area, unit_area = moments["m00"], len(outline) / 2 * math.sin(math.tau / len(outline))  # both of polygons
        if not area:
            return Circle(placed.x, placed.y, 0.0)
        return Circle(moments["m10"] / area, moments["m01"] / area, math.sqrt(area / unit_area))

    def _extent(self, placed: PlacedPart) -> float:
        """How far a part reaches in the image."""
        if self._projection is None:
            return placed.part.reach_px
        outline = self._projection.outline(*self._projection.on_top(placed.x, placed.y), placed.part.reach_px)
        return float(np.hypot(*(outline - (placed.x, placed.y)).T).max())

    def _shows(self, x: float, y: float, radius: float) -> bool:
        beyond_x = max(-0.5 - x, x - self.settings.width_px + 0.5, 0)
        beyond_y = max(-0.5 - y, y - self.settings.height_px + 0.5, 0)
        return math.hypot(beyond_x, beyond_y) < radius

    def _loaded_width(self, width_px: float, height_px: float) -> float:
        """The widest strip whose parts all clear the border as they pass the middle, and any fiducial."""
        diameter = self.settings.footprint_px
        sides = ((width_px, self._sin), (height_px, self._cos))
        width = diameter + min((side - diameter - 2 * MARGIN_PX) / abs(share) for side, share in sides if share)
        if mark := self.settings.fiducial_px:
            x, y = mark[0] - (self.settings.width_px - 1) / 2, mark[1] - (self.settings.height_px - 1) / 2
            width = min(width, 2 * (abs(y * self._cos - x * self._sin) - CLEARANCE_PX))
        return width
