"""The model of a calibrated camera, how accurate it is, and the mapping from pixels to millimetres that it gives."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self, TypeVar

import cv2
import numpy as np
from pydantic import Field, ValidationError, model_validator

from lastream.kernels.jit import kernel, step
from lastream.values.errors import ConfigError, InputError
from lastream.values.settings import Settings

Row = tuple[float, float, float]
Matrix = tuple[Row, Row, Row]
_Points = TypeVar("_Points", complex, np.ndarray)

MAX_EDGE_OFFSET_PX = 5.0
BIAS_TERMS = 47
MAX_LENGTH_MM = 100_000.0

TABLE_STEPS = 4096  # entries in the table that undoes radial distortion
TABLE_REACH = 2.5  # it reaches this many times as far from the lens's axis as the image's farthest corner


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
    """How far a rim's edge points appear from the true rim, as learned from master parts."""

    # One for each term of `measurement.walls.bias_terms`.
    weights: tuple[float, ...] = Field(min_length=BIAS_TERMS, max_length=BIAS_TERMS)
    scatter_px: float = Field(gt=0)  # of a corrected point, where no side wall shows
    wall_scatter: float = Field(ge=0)  # what each pixel of side wall adds to that scatter
    sigma_px: float = Field(default=0.0, ge=0)  # of a diameter, on masters that were left out of the fit
    oval_px: float = Field(default=0.0, ge=0)  # how far those masters' caliper sizes lay from their mean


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
        default=None, description="Left, top, right and bottom of the area where masters lay. The biases hold there."
    )
    outer_bias: RimBias | None = Field(default=None, description="What the wall and the light add to the outer rim.")
    bore_bias: RimBias | None = Field(default=None, description="What they add to the bore.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        _height_scale(self.camera_distance_mm, self.plane_height_mm, self.part_height_mm)
        corners = np.array([(x, y, 1) for x in (0, self.width_px) for y in (0, self.height_px)])
        depths = corners @ self.to_plane[2]
        if np.linalg.det(self.to_plane) == 0 or depths.min() * depths.max() <= 0:
            raise ValueError("to_plane does not map the whole image onto the belt")
        return self


class InverseLens(NamedTuple):
    """A lens's distortion, in the form in which kernels undo it. Points are complex."""

    centre: complex  # of the lens's axis, in pixels
    aspect: float  # what makes the pixels square, as a factor on y
    tangential: complex
    gains: np.ndarray  # what undoes the radial distortion, as a factor on evenly spaced distances from the axis
    entries_per_px: float  # of `gains`


NO_DISTORTION = InverseLens(0j, 1.0, 0j, np.ones(2), 0.0)


class PlaneMap(NamedTuple):
    """A calibration in the form that kernels take. Points are complex."""

    lens: InverseLens
    homography: np.ndarray  # from undistorted pixels to millimetres
    below_camera_mm: complex = 0j
    parallax: float = 0.0  # the parts' height over the camera's


@step
def point_in_mm(plane: PlaneMap, point: complex) -> complex:
    """Map a point of the image to the plane. Tangential distortion is so small that one correction is enough."""
    lens, matrix = plane.lens, plane.homography
    seen = complex(point.real - lens.centre.real, (point.imag - lens.centre.imag) * lens.aspect)
    if lens.tangential != 0:
        seen -= _tangential_shift(lens.tangential, _without_radial(lens, seen))
    ideal = _without_radial(lens, seen)
    x = ideal.real + lens.centre.real
    y = ideal.imag / lens.aspect + lens.centre.imag
    scale = 1 / (matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2])
    across = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
    down = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
    return complex(scale * across, scale * down)


@step
def wall_step_mm(plane: PlaneMap, place_mm: _Points) -> _Points:
    """Return the step from a point of the top face to where the belt straight below it appears."""
    return (plane.below_camera_mm - place_mm) * plane.parallax


@step
def _without_radial(lens: InverseLens, seen: complex) -> complex:
    last = len(lens.gains) - 1
    place = math.sqrt(seen.real * seen.real + seen.imag * seen.imag) * lens.entries_per_px
    if not place < last:  # NaN too
        return seen * lens.gains[last]
    entry = int(place)
    return seen * (lens.gains[entry] + (place - entry) * (lens.gains[entry + 1] - lens.gains[entry]))


@step
def _tangential_shift(tangential: complex, ideal: _Points) -> _Points:
    return ideal * (2 * tangential * ideal.conjugate() + tangential.conjugate() * ideal)


@kernel
def _map_points(plane: PlaneMap, points: np.ndarray) -> None:
    """Map points of shape (n, 2) in place."""
    for i in range(len(points)):
        mapped = point_in_mm(plane, complex(points[i, 0], points[i, 1]))
        points[i, 0], points[i, 1] = mapped.real, mapped.imag


@kernel
def _scale_at(plane: PlaneMap, pixel: complex) -> float:
    across = point_in_mm(plane, pixel + 0.5) - point_in_mm(plane, pixel - 0.5)
    down = point_in_mm(plane, pixel + 0.5j) - point_in_mm(plane, pixel - 0.5j)
    return math.sqrt(abs((across.conjugate() * down).imag))


def _mapped(plane: PlaneMap, points: np.ndarray) -> np.ndarray:
    mapped = np.array(points, np.float64, order="C").reshape(-1, 2)
    _map_points(plane, mapped)
    return mapped


class Distortion:
    """Converts between pixels as the camera gives them and as a perfect lens would. Arrays are of shape (n, 2)."""

    def __init__(self, lens: Lens, width_px: int, height_px: int) -> None:
        self._lens = lens
        self._centre = complex(lens.cx_px, lens.cy_px)
        self._aspect = lens.fx_px / lens.fy_px
        corners = np.array([(x, y) for x in (0, width_px - 1) for y in (0, height_px - 1)], float)
        corner_px = np.abs(self._centred(corners)).max()

        # The radial distortion can be undone only as far out as the distorted distance keeps growing.
        ideal_px = np.linspace(0, TABLE_REACH * corner_px, TABLE_STEPS)
        gains = self._gain(ideal_px)
        seen_px = ideal_px * gains
        falling = np.flatnonzero(np.diff(seen_px) <= 0)
        end = falling[0] + 1 if len(falling) else TABLE_STEPS
        self.folds = bool(seen_px[end - 1] < corner_px)  # the model turns back on itself inside the image

        reach_px = max(float(min(seen_px[end - 1], ideal_px[-1])), 1.0)
        table = np.interp(np.linspace(0, reach_px, TABLE_STEPS), seen_px[:end], 1 / gains[:end])
        tangential = complex(lens.p2, lens.p1) / lens.fx_px
        self.inverse = InverseLens(self._centre, self._aspect, tangential, table, (TABLE_STEPS - 1) / reach_px)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return where the camera shows the points that a perfect lens would show here."""
        ideal = self._centred(points)
        seen = ideal * self._gain(np.abs(ideal)) + _tangential_shift(self.inverse.tangential, ideal)
        seen.imag /= self._aspect
        seen += self._centre
        return seen.view(np.float64).reshape(-1, 2)

    def undo(self, points: np.ndarray) -> np.ndarray:
        """Return where a perfect lens would show the points that the camera shows here."""
        return _mapped(PlaneMap(self.inverse, np.eye(3)), points)

    def _gain(self, radii_px: np.ndarray) -> np.ndarray:
        squares = (radii_px / self._lens.fx_px) ** 2
        return 1 + squares * (self._lens.k1 + squares * (self._lens.k2 + squares * self._lens.k3))

    def _centred(self, points: np.ndarray) -> np.ndarray:
        """Return the points as complex offsets from the lens's axis, in square pixels."""
        centred = np.ascontiguousarray(points, np.float64).view(np.complex128)[:, 0] - self._centre
        centred.imag *= self._aspect
        return centred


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
        self.model = model
        self.sigma_px = model.sigma_px if model else 0.0
        self.edge_offset_px = edge_offset_px  # positive where the part looks too large
        self.size_px = (model.width_px, model.height_px) if model else None  # None fits any image
        self._to_image = np.linalg.inv(to_plane)
        self._distortion = distortion
        scale = float(to_plane[0, 0])
        self.uniform = distortion is None and np.array_equal(to_plane, np.diag([scale, scale, 1]))  # only a scale
        self.is_bare_scale = self.uniform and model is None  # nothing is known of the camera, not even its distance
        self._scale = abs(scale)
        self.plane = PlaneMap(distortion.inverse if distortion else NO_DISTORTION, np.array(to_plane, float, order="C"))
        if model and model.camera_distance_mm and model.part_height_mm:
            below_camera_mm = complex(*project(to_plane, _below_camera(model))[0])
            parallax = model.part_height_mm / model.camera_distance_mm
            self.plane = self.plane._replace(below_camera_mm=below_camera_mm, parallax=parallax)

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
        """Map image pixels (n, 2) to millimetres (n, 2).

        The edge offset is not applied, as only the gauge knows on which side of an edge the material lies.
        """
        return _mapped(self.plane, points) if self._distortion else project(self.plane.homography, points)

    def to_px(self, points: np.ndarray) -> np.ndarray:
        """Map millimetres (n, 2) to image pixels (n, 2)."""
        ideal = project(self._to_image, points)
        return self._distortion.apply(ideal) if self._distortion else ideal

    def mm_per_px(self, x: float, y: float) -> float:
        """Return the scale at a pixel: the side of a square with the area that it covers."""
        if self.uniform:
            return self._scale
        return _scale_at(self.plane, complex(x, y))

    def wall_steps_mm(self, places_mm: np.ndarray) -> np.ndarray:
        """Return `wall_step_mm` for each of these complex points of the top face."""
        return wall_step_mm(self.plane, places_mm)

    def bias_at(self, x: float, y: float, is_bore: bool) -> RimBias | None:
        """Return the edge bias of a rim of a part at this place, or None if no master lay there."""
        if not (self.model and self.model.masters_px):
            return None
        left, top, right, bottom = self.model.masters_px
        if not (left <= x <= right and top <= y <= bottom):
            return None
        return self.model.bore_bias if is_bore else self.model.outer_bias

    def check_size(self, width: int, height: int) -> None:
        """Raise ConfigError if the calibration was made for images of another size."""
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
    of: str  # the plural noun for what `number` counts

    @classmethod
    def from_errors(cls, errors_mm: np.ndarray, of: str) -> "HeldOutError":
        return cls(float(np.sqrt(np.mean(errors_mm**2))), float(np.abs(errors_mm).max()), len(errors_mm), of)

    def __str__(self) -> str:
        sizes = f"{self.rms_mm:.4f} mm RMS, {self.max_mm:.4f} mm at most"
        return f"{sizes}, on {self.number:,} {self.of} that were not fitted"


def checked_model(fields: Mapping[str, object]) -> CameraModel:
    """Return a model with these fields. Raises InputError, which names the command line's options."""
    try:
        return CameraModel.model_validate(fields)
    except ValidationError as error:
        cause = describe_problem(error).replace("camera_distance_mm", "--camera-distance-mm")
        raise InputError(f"Cannot calibrate: {cause}.") from None


def describe_problem(error: ValidationError) -> str:
    """Return the first problem of a validation error, as a clause for a message."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    value = str(problem["input"])[:80]
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "extra_forbidden":
        return f"{key} is an unknown key"
    comma = ". Write numbers with a decimal point" if problem["type"] == "float_parsing" and "," in value else ""
    return f"{key} is {value}, but {problem['msg'].partition(', unable to')[0].removeprefix('Input ')}{comma}"


def project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a homography to points of shape (n, 2)."""
    if not len(points):
        return np.empty((0, 2))
    return cv2.perspectiveTransform(np.asarray(points, np.float64)[None], homography)[0]


def _below_camera(model: CameraModel) -> np.ndarray:
    """Return the undistorted pixel, shape (1, 2), that looks straight down.

    Without a lens model, that is taken to be the middle of the image.
    """
    if model.lens is None:
        return np.array([[model.width_px - 1, model.height_px - 1]]) / 2
    x, y, depth = model.lens.matrix @ model.lens.matrix.T @ model.to_plane[2]  # the pole of the belt's horizon
    return np.array([[x, y]]) / depth


def _height_scale(distance_mm: float | None, plane_mm: float, part_mm: float) -> float:
    """Return the factor that takes lengths from the calibrated plane to the part's height. Raises ValueError.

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
    highest = max(plane_mm, part_mm)
    if highest >= distance_mm:
        raise ValueError(f"a height of {highest:g} mm is not below the camera, {distance_mm:.0f} mm above the belt")
    return (distance_mm - part_mm) / (distance_mm - plane_mm)
