"""The model of a calibrated camera, how accurate it is, and the mapping from pixels to millimetres that it gives."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, ValidationError, model_validator

from lastream.values.errors import ConfigError, InputError
from lastream.values.settings import Settings

Row = tuple[float, float, float]
Matrix = tuple[Row, Row, Row]

MAX_EDGE_OFFSET_PX = 5.0
BIAS_TERMS = 47
MAX_LENGTH_MM = 100_000.0

TABLE_STEPS = 4096  # in the table that undoes radial distortion
TABLE_REACH = 2.5  # times the distance to the farthest corner
CROSS_PX = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])  # the middles of a pixel's sides


class Lens(Settings):
    """OpenCV's pinhole camera, with radial and tangential distortion."""

    fx_px: float = Field(gt=0)
    fy_px: float = Field(gt=0)
    cx_px: float
    cy_px: float
    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx_px, 0, self.cx_px], [0, self.fy_px, self.cy_px], [0, 0, 1]])

    @property
    def coefficients(self) -> np.ndarray:
        return np.array([self.k1, self.k2, self.p1, self.p2, self.k3])


class RimBias(Settings):
    """How far a rim's edge points appear from the true rim, as masters showed it."""

    weights: tuple[float, ...] = Field(min_length=BIAS_TERMS, max_length=BIAS_TERMS)  # see measurement.walls
    scatter_px: float = Field(gt=0)  # of a point that is left, where no wall shows
    wall_scatter: float = Field(ge=0)  # and what each pixel of wall adds to that
    sigma_px: float = Field(default=0.0, ge=0)  # of a diameter, on masters that were left out
    oval_px: float = Field(default=0.0, ge=0)  # how far their two-point sizes lay from their mean


class CameraModel(Settings):
    """What a calibration file holds. The descriptions become its comments."""

    width_px: int = Field(ge=1, le=100_000, description="Images of any other size are refused.")
    height_px: int = Field(ge=1, le=100_000)
    part_height_mm: float = Field(
        default=0.0, ge=0, le=MAX_LENGTH_MM, description="Of the parts' top face above the belt. Sizes are true there."
    )
    edge_offset_px: float = Field(
        default=0.0,
        ge=-MAX_EDGE_OFFSET_PX,
        le=MAX_EDGE_OFFSET_PX,
        description="How far outside the material its edges appear. It is taken off the rim and added to the bore.",
    )
    camera_distance_mm: float | None = Field(
        default=None,
        gt=0,
        le=MAX_LENGTH_MM,
        description="From the lens straight down to the belt. If null, parts must be as high as the plane below.",
    )
    plane_height_mm: float = Field(
        default=0.0, ge=0, le=MAX_LENGTH_MM, description="Of the calibrated plane: the board's or the master's face."
    )
    lens: Lens | None = Field(default=None, description="In OpenCV's terms. If null, distortion is not corrected.")
    to_plane: Matrix = Field(description="The homography from undistorted pixels to millimetres in that plane.")
    sigma_px: float = Field(default=0.0, ge=0, le=100, description="The uncertainty that it adds to a diameter.")
    masters_px: tuple[float, float, float, float] | None = Field(
        default=None, description="Left, top, right and bottom of where masters lay. There the two biases hold."
    )
    outer_bias: RimBias | None = Field(default=None, description="What the wall and the light add to the outer rim.")
    bore_bias: RimBias | None = Field(default=None, description="And to the bore.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        _height_scale(self.camera_distance_mm, self.plane_height_mm, self.part_height_mm)
        corners = np.array([(x, y, 1) for x in (0, self.width_px) for y in (0, self.height_px)])
        depths = corners @ self.to_plane[2]
        if np.linalg.det(self.to_plane) == 0 or depths.min() * depths.max() <= 0:
            raise ValueError("to_plane does not map the whole image onto the belt")
        return self


class Distortion:
    """Converts between pixels as the camera gives them and as a perfect lens would.

    Arrays are (n, 2). Inside, points are complex numbers, which halves the NumPy calls.
    """

    def __init__(self, lens: Lens, width_px: int, height_px: int) -> None:
        self._lens = lens
        self._centre, self._focal = complex(lens.cx_px, lens.cy_px), lens.fx_px
        self._aspect = lens.fx_px / lens.fy_px
        self._tangential = complex(lens.p2, lens.p1) / self._focal
        corners = np.array([(x, y) for x in (0, width_px - 1) for y in (0, height_px - 1)], float)
        corner_px = np.abs(self._centred(corners)).max()
        ideal = np.linspace(0, TABLE_REACH * corner_px, TABLE_STEPS)
        gains = self._gain(ideal)
        falling = np.flatnonzero(np.diff(ideal * gains) <= 0)
        end = falling[0] + 1 if len(falling) else TABLE_STEPS
        self._radii, self._inverse_gains = (ideal * gains)[:end], 1 / gains[:end]
        self.folds = bool(self._radii[-1] < corner_px)  # the model turns back on itself inside the image

    def apply(self, points: np.ndarray) -> np.ndarray:
        ideal = self._centred(points)
        return self._pixels(ideal * self._gain(np.abs(ideal)) + self._decentring(ideal))

    def undo(self, points: np.ndarray) -> np.ndarray:
        """The radial part comes from a table. The tangential part is so small that one correction is enough."""
        seen = self._centred(points)
        if self._tangential:
            seen -= self._decentring(self._straightened(seen))
        return self._pixels(self._straightened(seen))

    def _straightened(self, seen: np.ndarray) -> np.ndarray:
        return seen * np.interp(np.abs(seen), self._radii, self._inverse_gains)

    def _gain(self, radii_px: np.ndarray) -> np.ndarray:
        squares = (radii_px / self._focal) ** 2
        return 1 + squares * (self._lens.k1 + squares * (self._lens.k2 + squares * self._lens.k3))

    def _decentring(self, ideal: np.ndarray) -> np.ndarray:
        return ideal * (2 * self._tangential * ideal.conj() + self._tangential.conjugate() * ideal)

    def _centred(self, points: np.ndarray) -> np.ndarray:
        centred = np.ascontiguousarray(points, np.float64).view(np.complex128)[:, 0] - self._centre
        centred.imag *= self._aspect
        return centred

    def _pixels(self, centred: np.ndarray) -> np.ndarray:
        centred.imag /= self._aspect
        centred += self._centre
        return centred.view(np.float64).reshape(-1, 2)


class Calibration:
    """Maps image points to the plane of the parts' top face. Only lengths there have meaning, not the origin.

    >>> Calibration.from_scale(0.25).to_mm(np.array([[4.0, 8.0]]))
    array([[1., 2.]])
    """

    def __init__(
        self,
        to_plane: np.ndarray,
        distortion: Distortion | None = None,
        edge_offset_px: float = 0.0,
        model: CameraModel | None = None,
    ) -> None:
        self.model, self.sigma_px = model, model.sigma_px if model else 0.0
        self.edge_offset_px = edge_offset_px  # positive where the part looks too large
        self.size_px = (model.width_px, model.height_px) if model else None  # None fits any image
        self._to_plane, self._to_image, self._distortion = to_plane, np.linalg.inv(to_plane), distortion
        scale = float(to_plane[0, 0])
        self.uniform = distortion is None and np.array_equal(to_plane, np.diag([scale, scale, 1]))  # only a scale
        self._scale = abs(scale)
        distance = model and model.camera_distance_mm
        self._parallax = model.part_height_mm / distance if model and distance else 0.0
        self._foot_mm = complex(*project(to_plane, _below_camera(model))[0]) if model and self._parallax else 0j

    @classmethod
    def from_scale(cls, mm_per_px: float, edge_offset_px: float = 0.0) -> "Calibration":
        return cls(np.diag([mm_per_px, mm_per_px, 1.0]), None, edge_offset_px)

    @classmethod
    def from_model(cls, model: CameraModel) -> "Calibration":
        size = (model.width_px, model.height_px)
        scale = _height_scale(model.camera_distance_mm, model.plane_height_mm, model.part_height_mm)
        distortion = Distortion(model.lens, *size) if model.lens else None
        return cls(np.diag([scale, scale, 1.0]) @ model.to_plane, distortion, model.edge_offset_px, model)

    def to_mm(self, points: np.ndarray) -> np.ndarray:
        """Image pixels (n, 2) to millimetres (n, 2). The edge offset is not applied: only gauging knows its side."""
        return project(self._to_plane, self._distortion.undo(points) if self._distortion else points)

    def to_px(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `to_mm`."""
        ideal = project(self._to_image, points)
        return self._distortion.apply(ideal) if self._distortion else ideal

    def mm_per_px(self, x: float, y: float) -> float:
        """The side of a square with the area that this pixel covers."""
        if self.uniform:
            return self._scale
        left, right, top, bottom = (complex(*point) for point in self.to_mm(np.add(CROSS_PX, (x, y))).tolist())
        return math.sqrt(abs(((right - left).conjugate() * (bottom - top)).imag))

    def wall_steps_mm(self, places_mm: np.ndarray) -> np.ndarray:
        """From points of the top face, as complex numbers, to where the belt straight below each appears."""
        return (self._foot_mm - places_mm) * self._parallax

    def bias_at(self, x: float, y: float, is_bore: bool) -> RimBias | None:
        """None where no master lay."""
        if not (self.model and (box := self.model.masters_px) and box[0] <= x <= box[2] and box[1] <= y <= box[3]):
            return None
        return self.model.bore_bias if is_bore else self.model.outer_bias

    def check_size(self, width: int, height: int) -> None:
        if self.size_px not in (None, (width, height)):
            made_for = "x".join(map(str, self.size_px or ()))
            raise ConfigError(
                f"The calibration was made for images of {made_for} px, but this one is {width}x{height}. "
                f"Set the camera to {made_for}, or run `lastream calibrate` at this size."
            )


class HeldOutError(NamedTuple):
    """The error of a trial fit on data that was held out of it."""

    rms_mm: float
    max_mm: float
    number: int
    of: str  # what was counted

    @classmethod
    def from_errors(cls, errors_mm: np.ndarray, of: str) -> "HeldOutError":
        return cls(float(np.sqrt(np.mean(errors_mm**2))), float(np.abs(errors_mm).max()), len(errors_mm), of)

    def __str__(self) -> str:
        sizes = f"{self.rms_mm:.4f} mm RMS, {self.max_mm:.4f} mm at most"
        return f"{sizes}, on {self.number:,} {self.of} that were not fitted"


def checked_model(fields: Mapping[str, object]) -> CameraModel:
    """A model from its fields. Raises InputError, which names the command line's options."""
    try:
        return CameraModel.model_validate(fields)
    except ValidationError as error:
        cause = describe_problem(error).replace("camera_distance_mm", "--camera-distance-mm")
        raise InputError(f"Cannot calibrate: {cause}.") from None


def describe_problem(error: ValidationError) -> str:
    """The first problem, as a clause for a message."""
    problem = error.errors()[0]
    key, value = ".".join(map(str, problem["loc"])), str(problem["input"])[:80]
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] in ("missing", "extra_forbidden"):
        return f"{key} is {'missing' if problem['type'] == 'missing' else 'an unknown key'}"
    comma = ". Write numbers with a decimal point" if problem["type"] == "float_parsing" and "," in value else ""
    return f"{key} is {value}, but {problem['msg'].partition(', unable to')[0].removeprefix('Input ')}{comma}"


def project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    if not len(points):
        return np.empty((0, 2))
    return cv2.perspectiveTransform(np.asarray(points, np.float64)[None], homography)[0]


def _below_camera(model: CameraModel) -> np.ndarray:
    """The undistorted pixel, (1, 2), that looks straight down. Without a lens's model the camera is taken to do so."""
    if model.lens is None:
        return np.array([[model.width_px - 1, model.height_px - 1]]) / 2
    x, y, depth = model.lens.matrix @ model.lens.matrix.T @ model.to_plane[2]  # the pole of the belt's horizon
    return np.array([[x, y]]) / depth


def _height_scale(distance_mm: float | None, plane_mm: float, part_mm: float) -> float:
    """What a length in the calibrated plane is multiplied by at the part's height. Raises ValueError.

    Parallel planes are similar figures about the lens, so this holds at any tilt.
    """
    if distance_mm is None:
        if part_mm != plane_mm:
            raise ValueError(
                f"the parts are {part_mm:g} mm high, but the calibration holds only at {plane_mm:g} mm above the belt, "
                "as the camera's distance is not known. Measure it from the lens down to the belt and give it as "
                "camera_distance_mm"
            )
        return 1.0
    if (highest := max(plane_mm, part_mm)) >= distance_mm:
        raise ValueError(f"a height of {highest:g} mm is not below the camera, {distance_mm:.0f} mm above the belt")
    return (distance_mm - part_mm) / (distance_mm - plane_mm)
