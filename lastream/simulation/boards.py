"""Pictures of a printed chessboard or dot grid, through the simulated camera."""

import math
from typing import Literal, NamedTuple

import numpy as np

from lastream.simulation.camera import Projection, tilt_rotation
from lastream.simulation.sensor import FINE, downsample, respond, upsample
from lastream.simulation.settings import BeltSettings

INK, PAPER, BACKGROUND = 30.0, 200.0, 60.0  # grey levels
DOT_RADIUS_PITCHES = 0.25
PAPER_MARGIN_PITCHES = 1.7  # beyond the outermost points


class Pose(NamedTuple):
    """The board's middle, in the projection's frame, and how it is held. By default it lies on the belt."""

    x_mm: float = 0.0
    y_mm: float = 0.0
    height_mm: float = 0.0
    turn_deg: float = 0.0
    lean_deg: float = 0.0
    lean_direction_deg: float = 0.0

    @property
    def axes(self) -> np.ndarray:
        """The board's axes, as the columns of a rotation matrix."""
        cos, sin = math.cos(math.radians(self.turn_deg)), math.sin(math.radians(self.turn_deg))
        turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        return tilt_rotation(self.lean_deg, self.lean_direction_deg) @ turn


class PrintedBoard(NamedTuple):
    """A calibration target."""

    kind: Literal["chessboard", "dots"]
    columns: int  # of inner corners, or of dots
    rows: int
    pitch_mm: float

    def truth(self, settings: BeltSettings, pose: Pose) -> np.ndarray:
        """The corners or the dots' centres in the image, (n, 2), row by row."""
        grid = np.mgrid[: self.rows, : self.columns][::-1].reshape(2, -1).T
        on_board = (grid - (self.columns / 2 - 0.5, self.rows / 2 - 0.5)) * self.pitch_mm
        return Projection(settings).to_image(on_board @ pose.axes[:, :2].T * (1, 1, -1) + pose[:3])

    def render(self, settings: BeltSettings, pose: Pose, index: int = 0) -> np.ndarray:
        """An 8-bit grey picture. `index` chooses the noise."""
        y, x = np.ogrid[: settings.height_px, : settings.width_px]
        on_board_mm = Projection(settings).to_plane(x, y, pose[:3], pose.axes)
        u, v = ((mm / self.pitch_mm).astype(np.float32) for mm in on_board_mm)
        light = downsample(self._light(u, v), settings.blur_px)
        light += settings.noise_levels * np.random.default_rng([settings.seed, index, 3]).standard_normal(light.shape)
        return np.rint(respond(light, settings)).astype(np.uint8)

    def hand_held_poses(self, settings: BeltSettings, count: int) -> list[Pose]:
        """Poses as a careful user would choose them: all round the border of the view, and leaning every way."""
        rng = np.random.default_rng([settings.seed, 0, 4])
        half_view_mm = Projection(settings).half_views(0)[1] * settings.mm_per_px
        poses = []
        for number in range(count):
            angle = math.tau * number / count
            x, y = np.clip(1.5 * np.array([math.cos(angle), math.sin(angle)]), -1, 1) * half_view_mm
            height = rng.uniform(0, 0.04) * settings.camera_distance_mm
            attitude = (rng.uniform(-8, 8), rng.uniform(20, 35), 137.5 * number)
            # From the border, move towards the middle until the whole board shows.
            inwards = [Pose(share * x, share * y, height, *attitude) for share in np.linspace(1, 0, 50).tolist()]
            poses.append(next((pose for pose in inwards if self._shows_whole(settings, pose)), inwards[-1]))
        return poses

    def _shows_whole(self, settings: BeltSettings, pose: Pose) -> bool:
        outermost = self._replace(columns=self.columns + 2, rows=self.rows + 2).truth(settings, pose)
        return bool(np.all((outermost > 0) & (outermost < (settings.width_px, settings.height_px))))

    def _light(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """The light on the fine grid, from each pixel's position (u, v) on the board, in pitches from its middle."""
        samples_per_u, samples_per_v = (upsample(FINE / np.maximum(np.hypot(*np.gradient(w)), 1e-9)) for w in (u, v))
        u, v = upsample(u), upsample(v)
        inside_u, inside_v = (self.columns - 1) / 2 - np.abs(u), (self.rows - 1) / 2 - np.abs(v)

        def within(margin: float) -> np.ndarray:
            """How much of each sample lies within `margin` pitches of the grid of points."""
            return _edge_cover(np.minimum((inside_u + margin) * samples_per_u, (inside_v + margin) * samples_per_v))

        u += (self.columns - 1) / 2
        v += (self.rows - 1) / 2
        if self.kind == "dots":
            depth = DOT_RADIUS_PITCHES - np.sqrt((u - np.rint(u)) ** 2 + (v - np.rint(v)) ** 2)
            ink = _edge_cover(depth * np.sqrt(samples_per_u * samples_per_v)) * within(0.5)
        else:
            ink = (0.5 + 2 * _stripes(u, samples_per_u) * _stripes(v, samples_per_v)) * within(1)
        return BACKGROUND + (PAPER - BACKGROUND) * within(PAPER_MARGIN_PITCHES) + (INK - PAPER) * ink


def _edge_cover(depth: np.ndarray) -> np.ndarray:
    """How much of a sample a shape covers, from how many samples deep it lies inside the shape."""
    return np.clip(depth + 0.5, 0, 1)


def _stripes(w: np.ndarray, samples_per_pitch: np.ndarray) -> np.ndarray:
    """A square wave of +-0.5 that changes sign at whole numbers."""
    halves = (w - 0.5) / 2
    return np.clip((0.5 - 2 * np.abs(halves - np.rint(halves))) * samples_per_pitch, -0.5, 0.5)
