"""What calibrating gives: the model, and how far to trust it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from lastream.calibration.file import describe
from lastream.calibration.model import Calibration, CameraModel
from lastream.errors import InputError


class HeldOutError(NamedTuple):
    """Of a trial fit, on what it was not given."""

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


class CalibrationResult(NamedTuple):
    model: CameraModel
    error: HeldOutError
    facts: dict[str, str]  # for a person, under short titles
    warnings: list[str]

    def summary(self) -> list[str]:
        model = self.model
        scale = Calibration.from_model(model).mm_per_px((model.width_px - 1) / 2, (model.height_px - 1) / 2)
        where = f"in the middle of {model.width_px}x{model.height_px} px, for parts {model.part_height_mm:g} mm high"
        facts = self.facts | {"Scale": f"{scale:.6g} mm/px {where}", "Error": str(self.error)}
        return [f"{title:9}{fact}" for title, fact in facts.items()]


def checked_model(fields: Mapping[str, object]) -> CameraModel:
    """Raises InputError, in the terms of the command line."""
    try:
        return CameraModel.model_validate(fields)
    except ValidationError as error:
        cause = describe(error).replace("camera_distance_mm", "--camera-distance-mm")
        raise InputError(f"Cannot calibrate: {cause}.") from None
