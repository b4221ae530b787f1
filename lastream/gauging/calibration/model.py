"""What a calibration knows of the camera. The descriptions become the comments of its file."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

Row = tuple[float, float, float]
Matrix = tuple[Row, Row, Row]

MAX_EDGE_OFFSET_PX = 5.0
MAX_LENGTH_MM = 100_000.0


class Lens(BaseModel):
    """OpenCV's pinhole camera, with radial and tangential distortion."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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


class CameraModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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

    @model_validator(mode="after")
    def _check(self) -> Self:
        height_scale(self.camera_distance_mm, self.plane_height_mm, self.part_height_mm)
        corners = np.array([(x, y, 1) for x in (0, self.width_px) for y in (0, self.height_px)])
        depths = corners @ self.to_plane[2]
        if np.linalg.det(self.to_plane) == 0 or depths.min() * depths.max() <= 0:
            raise ValueError("to_plane does not map the whole image onto the belt")
        return self


def height_scale(distance_mm: float | None, plane_mm: float, part_mm: float) -> float:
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
