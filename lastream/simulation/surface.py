"""The simulated belt's own surface: its holes, links, mesh, rods or lacing, and spots of oil."""

import math

import cv2
import numpy as np

from lastream.simulation.settings import BeltSettings

SAMPLES_PER_PX = 2
LACING_PITCHES = 16  # from one laced joint to the next
OIL_PERIOD_PX = 1536
OIL_RADII_PX = (8.0, 30.0)
OIL_REFLECTANCE = 0.6
OIL_EDGE_PX = 3.0  # sigma: oil soaks in, so its edge is soft


class Surface:
    """Shades the plain belt. `positions` holds the x and the y that each pixel sees, in the belt's pixels."""

    def __init__(self, settings: BeltSettings, positions: np.ndarray) -> None:
        self._layers = []
        if settings.pattern:
            turn = math.radians(settings.direction_deg + settings.pattern_angle_deg)
            self._layers.append(_Layer(*_pattern_tile(settings), turn, positions))
        if settings.oil_spots:
            self._layers.append(_Layer(*_oil_tile(settings), 0.0, positions))

    def shade(self, plain: np.ndarray, belt_px: tuple[float, float]) -> np.ndarray:
        """A new 8-bit image of the belt when it has moved by `belt_px`."""
        channels = np.atleast_3d(plain).shape[2]
        shaded = plain
        for layer in self._layers:
            reflectance = layer.reflectance(complex(*belt_px))
            shaded = cv2.multiply(shaded, cv2.merge([reflectance] * channels), dtype=cv2.CV_8U)
        return shaded.reshape(plain.shape)


class _Layer:
    """A tile of reflectances that covers the belt, turned by `turn_rad`."""

    def __init__(
        self, tile: np.ndarray, period_px: tuple[float, float], turn_rad: float, positions: np.ndarray
    ) -> None:
        self._period_px = period_px
        self._unturn = np.exp(-1j * turn_rad)
        self._scales = [samples / period for samples, period in zip(tile.shape[::-1], period_px, strict=True)]
        # Two periods each way, as a position in the tile and the belt's travel are each up to one.
        self._tiles = np.pad(tile, [(0, side + 2) for side in tile.shape], mode="wrap")
        self._maps = [each.astype(np.float32) for each in self._in_tile(positions[0] + 1j * positions[1])]

    def reflectance(self, moved_px: complex) -> np.ndarray:
        """The reflectance at each pixel when the belt has moved by `moved_px`."""
        map_x, map_y = self._maps
        shift_x, shift_y = self._in_tile(np.array(-moved_px))
        return cv2.remap(self._tiles, map_x + float(shift_x), map_y + float(shift_y), cv2.INTER_LINEAR)

    def _in_tile(self, points: np.ndarray) -> list[np.ndarray]:
        """The x and the y in the tile, in samples, of points x + iy on the belt."""
        turned = points * self._unturn
        axes = zip((turned.real, turned.imag), self._period_px, self._scales, strict=True)
        return [along % period * scale for along, period, scale in axes]


def _pattern_tile(settings: BeltSettings) -> tuple[np.ndarray, tuple[float, float]]:
    """The reflectances of one period of the pattern, with x along the belt, and its size in pixels."""
    pitch = settings.pattern_pitch_px
    period = (pitch * (LACING_PITCHES if settings.pattern == "lacing" else 1), pitch)
    across, down = (np.linspace(0, side, round(SAMPLES_PER_PX * side), endpoint=False) for side in period)
    x, y = across - period[0] / 2, down[:, None] - pitch / 2
    half = settings.pattern_share * pitch / 2  # half the width of a hole, a rod or a clip
    line = half / 4  # half the width of a gap or a wire
    match settings.pattern:
        case "round_holes":
            depth = half - np.hypot(x, y)
        case "square_holes":
            depth = half - np.maximum(np.abs(x), np.abs(y))
        case "links":  # the gap between two modules steps to and fro round their knuckles
            knuckles = np.minimum(line - np.abs(np.abs(y) - pitch / 4), pitch / 8 + line - np.abs(x))
            depth = np.maximum(line - np.abs(x - np.where(np.abs(y) < pitch / 4, pitch / 8, -pitch / 8)), knuckles)
        case "mesh":  # wires that cross in diamonds
            depth = line - np.abs(np.abs(x) + np.abs(y) - pitch / 2) / math.sqrt(2)
        case "rods":
            depth = np.broadcast_to(half - np.abs(x), (len(y), len(x)))
        case _:  # a row of clips across the belt
            depth = np.minimum(pitch - np.abs(x), half - np.abs(y))
    cover = _blurred(np.clip(SAMPLES_PER_PX * depth + 0.5, 0, 1), SAMPLES_PER_PX * math.hypot(settings.blur_px, 0.3))
    return 1 + (settings.pattern_gain - 1) * cover, period


def _oil_tile(settings: BeltSettings) -> tuple[np.ndarray, tuple[float, float]]:
    """The reflectances of a tile of oil spots, and its size. Each spot is a few drops that have run together."""
    rng = np.random.default_rng([settings.seed, 0, 5])
    cover = np.zeros((OIL_PERIOD_PX, OIL_PERIOD_PX), np.uint8)
    for _ in range(round(settings.oil_spots * cover.size / (settings.width_px * settings.height_px))):
        radius = rng.uniform(*OIL_RADII_PX)
        centre = rng.uniform(2 * radius, OIL_PERIOD_PX - 2 * radius, 2)
        for _ in range(3):
            x, y = np.rint(centre + rng.uniform(-0.6, 0.6, 2) * radius).astype(int).tolist()
            cv2.circle(cover, (x, y), round(radius * rng.uniform(0.5, 1)), 1, -1)
    return 1 + (OIL_REFLECTANCE - 1) * _blurred(cover, OIL_EDGE_PX), (OIL_PERIOD_PX, OIL_PERIOD_PX)


def _blurred(tile: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur that wraps round the tile's edges."""
    pad = math.ceil(4 * sigma)
    return cv2.GaussianBlur(np.pad(tile.astype(np.float32), pad, mode="wrap"), (0, 0), sigma)[pad:-pad, pad:-pad]
