"""The simulated camera: turns parts at known positions into an image, square-on or tilted."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import cv2
import numpy as np

from lastream.simulation.part import PlacedPart, SimulatedPart, is_marked, reflectance, signed_distance_px
from lastream.simulation.sensor import FINE, Sensor, Sprite, blur, downsample, upsample
from lastream.simulation.settings import BeltSettings
from lastream.simulation.surface import Surface

BACKGROUND_PERIOD_PX = 512
BACKGROUND_GRAIN_PX = 1.5
BACKGROUND_BGR = (58.0, 66.0, 46.0)
LUMA_BGR = (0.114, 0.587, 0.299)
PENUMBRA_PX = 1.5  # sigma of the blur on the edge of a shadow
SLICE_PX = 3.0  # between the slices of which a side wall is drawn
DISTORTION_TABLE_STEPS = 8192  # in the table that inverts the lens's distortion

FIDUCIAL_SIDE_PX = 48
FIDUCIAL_CLEARANCE_PX = 40  # from its centre to the nearest part
PLATE_LEVEL, MARK_LEVEL = 30, 210
FIDUCIAL_BARS_PX = ((-16, -3, 16, 3), (-3, -16, 3, 16), (8, -16, 16, -8))  # left, top, right, bottom

# The first layer is how much of each sample a part covers. If it is not evenly bright, a second has its brightness.
Layers = list[np.ndarray]
Patch = tuple[slice, slice]  # rows and columns of the image


class Camera:
    """Looks straight down through a perfect lens. Use it from one thread at a time.

    What is costly is made once: the background, the noise, and a sprite of each part while it is in view.
    """

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._shape: tuple[int, ...] = (settings.height_px, settings.width_px)
        if settings.colour:
            self._shape += (3,)
        rng = np.random.default_rng([settings.seed, 0, 1])
        self._background = self._make_background(rng)
        self._sensor = Sensor(settings, self._shape, rng)
        self._sprites: dict[SimulatedPart, Sprite] = {}
        self._fiducial = FiducialPlate(settings.blur_px)

    def expose(
        self, index: int, parts: Sequence[PlacedPart], belt_px: tuple[float, float], smear_px: tuple[float, float]
    ) -> np.ndarray:
        """A new 8-bit image. The belt has moved by `belt_px` in all, and by `smear_px` during this exposure."""
        image = self._paint_belt(parts, belt_px, _smear_kernel(*smear_px))
        if mark := self._settings.fiducial_px:
            self._fiducial.paint(image, *np.add(mark, self._settings.bump_at(index)).tolist())
        light = self._settings.light_at(index)
        if light != 1:
            cv2.convertScaleAbs(image, image, light)
        return self._sensor.read_out(image, index)

    def _levels(self, bgr: Sequence[float]) -> list[float]:
        """A colour's level in each channel of the image: itself, or its luma."""
        if self._settings.colour:
            return list(bgr)
        return [sum(weight * level for weight, level in zip(LUMA_BGR, bgr, strict=True))]

    def _make_background(self, rng: np.random.Generator) -> np.ndarray:
        """The plain belt: a tile of grain that joins itself seamlessly, repeated to one period more than the view."""
        period = BACKGROUND_PERIOD_PX
        pad = 16
        white_noise = np.pad(rng.standard_normal((period, period), np.float32), pad, mode="wrap")
        grain = cv2.GaussianBlur(white_noise, (0, 0), BACKGROUND_GRAIN_PX)[pad:-pad, pad:-pad, None]
        tile = np.multiply(self._levels(BACKGROUND_BGR), self._settings.belt_gain)
        tile = tile + grain * (self._settings.texture_levels / grain.std())
        tile = np.clip(np.rint(tile), 0, 255).astype(np.uint8)
        more_rows, more_columns = (max(side, period) for side in self._shape[:2])
        return np.pad(tile, ((0, more_rows), (0, more_columns), (0, 0)), mode="wrap")

    @cached_property
    def _surface(self) -> Surface | None:
        settings = self._settings
        return Surface(settings, self._belt_positions()) if settings.pattern or settings.oil_spots else None

    def _belt_positions(self) -> np.ndarray:
        """Two planes: the x and the y on the belt that each pixel sees."""
        return np.indices(self._shape[:2])[::-1]

    def _paint_belt(
        self, parts: Sequence[PlacedPart], belt_px: tuple[float, float], smear: np.ndarray | None
    ) -> np.ndarray:
        """A new image of the belt with the parts on it. `smear` is the kernel of the motion blur."""
        background = self._background
        left, top = _tile_corner(belt_px)
        image = background[top : top + self._shape[0], left : left + self._shape[1]].copy()
        if self._surface:
            background = self._surface.shade(image, belt_px)
            left = top = 0
            image = background.copy()
        self._sprites = {part: self._sprites.get(part) or self._sprite(part) for part, _, _ in parts}
        for part, x, y in parts:
            self._sprites[part].smear(smear)
            self._sprites[part].paint(image, x, y, background, (left, top))
        return image.reshape(self._shape)

    def _sprite(self, part: SimulatedPart) -> Sprite:
        blur_px = self._settings.blur_px
        layers = [blur(layer, blur_px) for layer in self._silhouette(part, 4 * blur_px + 1)]
        return Sprite(layers, self._levels(part.bgr))

    def _silhouette(self, part: SimulatedPart, margin_px: float) -> Layers:
        """The part's layers, unblurred, on a square of the fine grid that is centred on it."""
        half = math.ceil(FINE * (part.reach_px + margin_px))
        offsets = np.arange(-half, half + 1, dtype=np.float32) / FINE
        depth = signed_distance_px(part, offsets, offsets[:, None], self._settings.fault_width_px)
        cover = np.clip(FINE * depth + 0.5, 0, 1, dtype=np.float32)
        return [cover, cover * reflectance(part, len(cover))] if is_marked(part) else [cover]


class Projection:
    """A tilted pinhole camera behind a distorting lens.

    It shares neither code nor its model of distortion with the calibration, so that it can test it. Positions are in
    millimetres from the point of the belt on the lens's axis: x and y run as in the image, and heights upwards.
    """

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._focal_px = settings.camera_distance_mm / settings.mm_per_px
        self._corner_px = math.hypot(settings.width_px, settings.height_px) / 2
        self._centre = np.array([settings.width_px - 1, settings.height_px - 1]) / 2 + settings.lens_offset_px
        # The camera's axes in the belt's frame, whose z runs down.
        self._axes = tilt_rotation(settings.tilt_deg, settings.tilt_direction_deg)
        self._lens_mm = -settings.camera_distance_mm * self._axes[:, 2]
        # A table of distorted against ideal radii. It must end where pincushion distortion stops being monotonic.
        monotonic_until = math.sqrt(-1 / (3 * settings.distortion)) if settings.distortion < 0 else math.inf
        self._seen_px = np.linspace(0, min(monotonic_until, 4) * self._corner_px, DISTORTION_TABLE_STEPS)
        self._ideal_px = self._seen_px * self._distortion_factor(self._seen_px**2)

    def to_image(self, points_mm: np.ndarray) -> np.ndarray:
        """Project points (n, 3), given as x, y and height, to pixels (n, 2)."""
        local = (points_mm * (1, 1, -1) - self._lens_mm) @ self._axes
        ideal = self._focal_px * local[:, :2] / np.maximum(local[:, 2:], 1e-6)
        seen = np.interp(np.hypot(*ideal.T), self._ideal_px, self._seen_px)
        return self._centre + ideal / self._distortion_factor(seen**2)[:, None]

    def to_plane(
        self, x: np.ndarray, y: np.ndarray, origin_mm: tuple[float, float, float], axes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where pixels' rays meet a plane, in millimetres from its origin. Without `axes` the plane is level."""
        axes = np.eye(3) if axes is None else axes
        dx, dy = x - self._centre[0], y - self._centre[1]
        factor = self._distortion_factor(dx * dx + dy * dy)
        ray = [(row[0] * dx + row[1] * dy) * factor + row[2] * self._focal_px for row in axes.T @ self._axes]
        lens = (self._lens_mm - np.multiply(origin_mm, (1, 1, -1))) @ axes
        length = -lens[2] / ray[2]
        return lens[0] + length * ray[0], lens[1] + length * ray[1]

    def pixel_to_top_face(self, x: float, y: float) -> tuple[float, float]:
        """The position on the parts' top face that a pixel sees, in the belt's pixels."""
        across, down = self.to_plane(np.array(x), np.array(y), (0, 0, self._settings.part_height_mm))
        return float(across) / self._settings.mm_per_px, float(down) / self._settings.mm_per_px

    def outline(self, x: float, y: float, radius: float, points: int = 32, oval: complex = 0j) -> np.ndarray:
        """Image points (n, 2) round a circle on the parts' top face, which is given in the belt's pixels."""
        around = np.exp(1j * math.tau * np.arange(points) / points)
        rim = (complex(x, y) + radius * around + oval * around.conjugate()) * self._settings.mm_per_px
        return self.to_image(np.column_stack([rim.real, rim.imag, np.full(points, self._settings.part_height_mm)]))

    def position_map(self, height_mm: float) -> np.ndarray:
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

    def _distortion_factor(self, squared_radii_px2: np.ndarray) -> np.ndarray:
        """A pixel's ideal distance from the lens's axis, over the distance at which it lies in the image."""
        return 1 + self._settings.distortion / self._corner_px**2 * squared_radii_px2


class ProjectingCamera(Camera):
    """Looks through a Projection. It is slower, as each part is blurred anew in each frame, after its distortion."""

    def __init__(self, settings: BeltSettings, projection: Projection) -> None:
        super().__init__(settings)
        self._projection = projection
        self._top_map = projection.position_map(settings.part_height_mm)
        # Wrapped once here, as wrapping in `remap` is several times as slow.
        self._belt_map = projection.position_map(0) % BACKGROUND_PERIOD_PX
        self._silhouettes: dict[SimulatedPart, Layers] = {}

    def _belt_positions(self) -> np.ndarray:
        return self._projection.position_map(0)

    def _paint_belt(
        self, parts: Sequence[PlacedPart], belt_px: tuple[float, float], smear: np.ndarray | None
    ) -> np.ndarray:
        across, down = self._belt_map
        left, top = _tile_corner(belt_px)
        background = cv2.remap(
            self._background[top:, left:], across, down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        if self._surface:
            background = self._surface.shade(background, belt_px)
        self._silhouettes = {part: self._silhouettes.get(part) or self._silhouette(part, 1) for part, _, _ in parts}
        visible = []
        for placed in parts:
            patch, layers = self._coverage(placed, smear)
            if layers:
                visible.append((placed.part, patch, layers))
        if any(self._settings.shadow_px):
            for _, patch, layers in visible:
                self._cast_shadow(background, patch, layers[0])
        image = background.copy()
        for part, patch, layers in visible:
            self._blend_part(image[patch], background[patch], layers, part)
        return image

    def _cast_shadow(self, belt: np.ndarray, patch: Patch, cover: np.ndarray) -> None:
        """Darken the belt where the part's silhouette sweeps as it moves by `shadow_px`. The patch has room for it."""
        dx, dy = self._settings.shadow_px
        shadow = cover
        for share in np.linspace(0, 1, math.ceil(math.hypot(dx, dy) / 2) + 1)[1:]:
            move = np.array([[1, 0, share * dx], [0, 1, share * dy]])
            shadow = np.maximum(shadow, cv2.warpAffine(cover, move, cover.shape[::-1]))
        light = 1 - (1 - self._settings.shadow_gain) * cv2.GaussianBlur(shadow, (0, 0), PENUMBRA_PX)
        belt[patch] = np.rint(belt[patch] * (light[..., None] if belt.ndim == 3 else light))

    def _coverage(self, placed: PlacedPart, smear: np.ndarray | None) -> tuple[Patch, Layers]:
        """The patch of the image that a part touches, and its layers there. It has none if it is out of the image."""
        settings = self._settings
        layers = self._silhouettes[placed.part]
        x, y = self._projection.pixel_to_top_face(placed.x, placed.y)
        outline = self._projection.outline(x, y, placed.part.reach_px)
        margin = 4 * settings.blur_px + 3 + (0 if smear is None else max(smear.shape) // 2)
        if any(settings.shadow_px):
            margin += math.hypot(*settings.shadow_px) + 2 * PENUMBRA_PX
        wall_px = np.zeros(2)  # from the top of the wall to its foot, as the top face's plane sees it
        if settings.wall_gain is not None:
            below = self._projection.to_image(np.array([[x * settings.mm_per_px, y * settings.mm_per_px, 0.0]]))[0]
            wall_px = np.subtract(self._projection.pixel_to_top_face(*below), (x, y))
            margin += 2 * math.hypot(*wall_px)
        corners = np.concatenate([outline.min(axis=0) - margin, outline.max(axis=0) + margin + 1])
        patch = self._clipped_patch(*corners.astype(int).tolist())
        on_top = self._top_map[:, *patch]
        if not on_top.size:
            return patch, []
        # Where each sample of the patch's fine grid lies in the silhouette.
        middle = len(layers[0]) // 2
        across = upsample(FINE * (on_top[0] - x) + middle)
        down = upsample(FINE * (on_top[1] - y) + middle)
        fine = [cv2.remap(layer, across, down, cv2.INTER_LINEAR) for layer in layers]
        if settings.wall_gain is not None:
            cover = self._sweep_wall(layers[0], fine[0], across, down, wall_px)
            fine = [cover, fine[-1] + settings.wall_gain * (cover - fine[0])]
        layers = [downsample(layer, settings.blur_px) for layer in fine]
        if smear is not None:
            layers = [cv2.filter2D(layer, -1, smear, borderType=cv2.BORDER_REPLICATE) for layer in layers]
        return patch, layers

    def _sweep_wall(
        self, silhouette: np.ndarray, top: np.ndarray, across: np.ndarray, down: np.ndarray, wall_px: np.ndarray
    ) -> np.ndarray:
        """What the part covers from its top face down to its foot. A lower slice lies aside, and looks smaller."""
        settings = self._settings
        middle = len(silhouette) // 2
        wall_x, wall_y = wall_px.tolist()
        foreshortening = settings.part_height_mm / (settings.camera_distance_mm - settings.part_height_mm)
        cover = top
        for share in np.linspace(0, 1, math.ceil(math.hypot(wall_x, wall_y) / SLICE_PX) + 2)[1:].tolist():
            scale = 1 + share * foreshortening
            x = scale * (across - (middle + FINE * share * wall_x)) + middle
            y = scale * (down - (middle + FINE * share * wall_y)) + middle
            cover = np.maximum(cover, cv2.remap(silhouette, x, y, cv2.INTER_LINEAR))
        return cover

    def _clipped_patch(self, left: int, top: int, right: int, bottom: int) -> Patch:
        """A box, cut to the image. It is empty if it lies outside."""
        top, left = max(top, 0), max(left, 0)
        return slice(top, max(min(bottom, self._shape[0]), top)), slice(left, max(min(right, self._shape[1]), left))

    def _blend_part(self, image: np.ndarray, background: np.ndarray, layers: Layers, part: SimulatedPart) -> None:
        """Blend a part into the image as `Sprite.paint` does, from layers that are already in the image's pixels."""
        levels = self._levels(part.bgr)
        lit = cv2.merge([layers[-1] * level for level in levels])
        lit -= cv2.merge([layers[0]] * len(levels)) * background
        lit += image
        image[:] = cv2.convertScaleAbs(lit)


class FiducialPlate:
    """A mark that is fixed beside the belt: a cross and a block on a dark plate, with nothing round in it."""

    def __init__(self, blur_px: float) -> None:
        self._half = half = FINE * FIDUCIAL_SIDE_PX // 2
        plate = np.full((2 * half + 1, 2 * half + 1), PLATE_LEVEL, np.float32)
        for left, top, right, bottom in half + FINE * np.array(FIDUCIAL_BARS_PX):
            plate[top : bottom + 1, left : right + 1] = MARK_LEVEL
        self._plate = blur(plate, blur_px, cv2.BORDER_REPLICATE)

    def paint(self, image: np.ndarray, x: float, y: float) -> None:
        """Paint it with its centre at (x, y), as far as it is in the image."""
        left, top = (max(round(centre) - FIDUCIAL_SIDE_PX // 2, 0) for centre in (x, y))
        right, bottom = (max(round(centre) + FIDUCIAL_SIDE_PX // 2 + 1, 0) for centre in (x, y))
        patch = image[top:bottom, left:right]
        if patch.size:
            to_plate = np.array([[FINE, 0.0, self._half + FINE * (left - x)], [0, FINE, self._half + FINE * (top - y)]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            size = (patch.shape[1], patch.shape[0])
            plate = np.rint(cv2.warpAffine(self._plate, to_plate, size, None, flags, cv2.BORDER_REPLICATE))
            patch[:] = plate[..., None] if image.ndim == 3 else plate


def tilt_rotation(tilt_deg: float, direction_deg: float) -> np.ndarray:
    """The rotation that leans the z axis towards a direction, with no twist about it."""
    tilt = math.radians(tilt_deg)
    x, y = math.cos(math.radians(direction_deg)), math.sin(math.radians(direction_deg))
    cross = np.array([[0, 0, x], [0, 0, y], [-x, -y, 0]])
    return np.eye(3) + math.sin(tilt) * cross + (1 - math.cos(tilt)) * cross @ cross


def _tile_corner(belt_px: tuple[float, float]) -> list[int]:
    """The left and the top of the view in the background, when the belt has moved by `belt_px`."""
    return [-round(moved) % BACKGROUND_PERIOD_PX for moved in belt_px]


@lru_cache(maxsize=8)
def _smear_kernel(dx: float, dy: float) -> np.ndarray | None:
    """The kernel of the motion blur: a centred line of the extent (dx, dy). None if that is too short to show."""
    length = math.hypot(dx, dy)
    if length < 0.25:
        return None
    samples = math.ceil(4 * length)
    along = (np.arange(samples) + 0.5) / samples - 0.5

    def weights(extent: float) -> np.ndarray:
        reach = math.ceil(abs(extent) / 2 - 1e-9)
        return np.maximum(1 - np.abs(np.arange(-reach, reach + 1)[:, None] - along * extent), 0)

    return (weights(dy) @ weights(dx).T / samples).astype(np.float32)
