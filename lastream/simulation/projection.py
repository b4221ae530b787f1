"""Where the camera looks: a tilted pinhole behind a distorting lens.

It shares neither code nor its model of distortion with the calibration, so that it can test it. Places are in
millimetres from the point of the belt on the lens's axis: x and y run as in the image, and heights upwards.
"""

import math

import numpy as np

from lastream.simulation.settings import BeltSettings

TABLE_STEPS = 8192


class Projection:
    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._focal_px = settings.camera_distance_mm / settings.mm_per_px
        self._corner_px = math.hypot(settings.width_px, settings.height_px) / 2
        self._centre = np.array([settings.width_px - 1, settings.height_px - 1]) / 2 + settings.lens_offset_px
        # The camera's axes in the belt's frame, whose z runs down.
        self._axes = leaning(settings.tilt_deg, settings.tilt_direction_deg)
        self._eye = -settings.camera_distance_mm * self._axes[:, 2]
        turning = math.sqrt(-1 / (3 * settings.distortion)) if settings.distortion < 0 else math.inf
        self._seen_px = np.linspace(0, min(turning, 4) * self._corner_px, TABLE_STEPS)
        self._ideal_px = self._seen_px * self._spread(self._seen_px**2)

    def to_image(self, points_mm: np.ndarray) -> np.ndarray:
        """Points (n, 3), as x, y and height, to pixels (n, 2)."""
        local = (points_mm * (1, 1, -1) - self._eye) @ self._axes
        ideal = self._focal_px * local[:, :2] / np.maximum(local[:, 2:], 1e-6)
        seen = np.interp(np.hypot(*ideal.T), self._ideal_px, self._seen_px)
        return self._centre + ideal / self._spread(seen**2)[:, None]

    def to_plane(
        self, x: np.ndarray, y: np.ndarray, origin_mm: tuple[float, float, float], axes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where pixels' rays meet a plane, in millimetres from its origin. Without `axes` the plane is level."""
        axes = np.eye(3) if axes is None else axes
        dx, dy = x - self._centre[0], y - self._centre[1]
        spread = self._spread(dx * dx + dy * dy)
        ray = [(row[0] * dx + row[1] * dy) * spread + row[2] * self._focal_px for row in axes.T @ self._axes]
        eye = (self._eye - np.multiply(origin_mm, (1, 1, -1))) @ axes
        length = -eye[2] / ray[2]
        return eye[0] + length * ray[0], eye[1] + length * ray[1]

    def on_top(self, x: float, y: float) -> tuple[float, float]:
        """The place on the parts' top face that a pixel sees, in the belt's pixels."""
        across, down = self.to_plane(np.array(x), np.array(y), (0, 0, self._settings.part_height_mm))
        return float(across) / self._settings.mm_per_px, float(down) / self._settings.mm_per_px

    def outline(self, x: float, y: float, radius: float, points: int = 32) -> np.ndarray:
        """Image points (n, 2) round a circle on the parts' top face, which is given in the belt's pixels."""
        rim = (complex(x, y) + radius * np.exp(1j * math.tau * np.arange(points) / points)) * self._settings.mm_per_px
        return self.to_image(np.column_stack([rim.real, rim.imag, np.full(points, self._settings.part_height_mm)]))

    def level_map(self, height_mm: float) -> np.ndarray:
        """Two planes: the x and the y that each pixel sees at this height, in the belt's pixels."""
        settings = self._settings
        y, x = np.ogrid[: settings.height_px, : settings.width_px]
        return (np.stack(self.to_plane(x, y, (0, 0, height_mm))) / settings.mm_per_px).astype(np.float32)

    def half_views(self, height_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """Half the size of the centred rectangles just inside the view and just round it, in the belt's pixels."""
        right, bottom = self._settings.width_px - 0.5, self._settings.height_px - 0.5
        xs, ys = np.linspace(-0.5, right, 65), np.linspace(-0.5, bottom, 65)
        sides = np.abs(self.to_plane(np.array([[-0.5], [right]]), ys, (0, 0, height_mm))[0])
        ends = np.abs(self.to_plane(xs, np.array([[-0.5], [bottom]]), (0, 0, height_mm))[1])
        inner, outer = np.array([[sides.min(), ends.min()], [sides.max(), ends.max()]]) / self._settings.mm_per_px
        return inner, outer

    def _spread(self, squares_px: np.ndarray) -> np.ndarray:
        return 1 + self._settings.distortion / self._corner_px**2 * squares_px


def leaning(tilt_deg: float, direction_deg: float) -> np.ndarray:
    """The rotation that leans the z axis towards a direction, with no twist about it."""
    tilt = math.radians(tilt_deg)
    x, y = math.cos(math.radians(direction_deg)), math.sin(math.radians(direction_deg))
    cross = np.array([[0, 0, x], [0, 0, y], [-x, -y, 0]])
    return np.eye(3) + math.sin(tilt) * cross + (1 - math.cos(tilt)) * cross @ cross
