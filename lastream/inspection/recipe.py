"""What a good part is."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from lastream.inspection.checks.landmarks import LandmarkSettings
from lastream.inspection.checks.outline import OutlineSettings
from lastream.inspection.limits import CountLimits, Limits
from lastream.measurement.quantities import QUANTITIES
from lastream.recognition.classifier import ClassName
from lastream.recognition.face import FaceSettings
from lastream.recognition.surface import SurfaceSettings

FLAWS = ("bore_offset", "roundness", "rim_defect")


class ShapeLimits(BaseModel):
    """The `part.shape` section. Its keys are the features' columns."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    area_px: Limits | None = None
    area_mm2: Limits | None = None
    length_px: Limits | None = None
    length_mm: Limits | None = None
    width_px: Limits | None = None
    width_mm: Limits | None = None
    perimeter_px: Limits | None = None
    perimeter_mm: Limits | None = None
    box_length_px: Limits | None = None
    box_length_mm: Limits | None = None
    box_width_px: Limits | None = None
    box_width_mm: Limits | None = None
    optical_density: Limits | None = None
    rectangularity: Limits | None = None
    aspect_ratio: Limits | None = None
    elongation: Limits | None = None
    circularity: Limits | None = None
    holes: CountLimits | None = None
    hole_share: Limits | None = None

    def limits(self) -> dict[str, Limits]:
        return {name: limits for name, limits in self if limits}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.limits():
            raise ValueError("give a limit, such as `length_px: {min: 70, max: 90}`")
        if self.circularity and (self.circularity.min or 0) > 0.08:
            raise ValueError("circularity is area / perimeter^2, at most 0.0796 for a disc, so no part would pass")
        return self


class QuantityLimits(NamedTuple):
    quantity: str
    unit: str  # "mm" or "px"
    limits: Limits


class Recipe(BaseModel):
    """The `part` section. A quantity with no limit is measured but not judged."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)

    outer_diameter_mm: Limits | None = None
    outer_diameter_px: Limits | None = None
    inner_diameter_mm: Limits | None = None
    inner_diameter_px: Limits | None = None
    bore_offset_mm: Limits | None = None
    bore_offset_px: Limits | None = None
    roundness_mm: Limits | None = None
    roundness_px: Limits | None = None
    least_wall_mm: Limits | None = None
    least_wall_px: Limits | None = None
    rim_defect_mm: Limits | None = None
    rim_defect_px: Limits | None = None
    shape: ShapeLimits | None = None
    classes: tuple[ClassName, ...] | None = Field(default=None, alias="class", min_length=1)  # those that may pass
    round: bool = True  # false lets a part that is no circle pass on the other checks
    bore: bool | None = None  # whether the part has one; None is yes if a limit needs it, else as found
    max_blur_px: float | None = Field(default=None, gt=0)  # None is 2, or 4 % of the radius if that is more
    guard_sigmas: float = Field(default=3.0, ge=1, le=10)  # how far inside its limits a value must be to pass
    face: FaceSettings | None = None
    surface: SurfaceSettings | None = None
    outline: OutlineSettings | None = None
    landmarks: LandmarkSettings | None = None

    @field_validator("classes", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="before")
    @classmethod
    def _any_shape(cls, keys: object) -> object:
        """A recipe that says what shape a part has, and gauges no rim, does not also ask for a circle."""
        if not isinstance(keys, dict) or not any(map(keys.get, ("class", "shape", "outline", "landmarks"))):
            return keys
        gauged = any(str(key).startswith((*QUANTITIES, "bore", "max_blur", "face", "surface")) for key in keys)
        return keys if gauged else {"round": False, **keys}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in QUANTITIES:
            if getattr(self, f"{name}_mm") and getattr(self, f"{name}_px"):
                raise ValueError(f"give {name}_mm or {name}_px, not both")
        if self.bore is False and self._limits_bore:
            raise ValueError("bore is false, but a limit concerns the bore")
        return self

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for name, unit, limits in self.checks():
            if name in FLAWS and limits.max is None:
                raise ValueError(f"{name}_{unit} has only min: {limits.min:g}, so the worst parts would pass. Give max")
            outer = getattr(self, f"outer_diameter_{unit}")
            if name == "inner_diameter" and outer and outer.max and (limits.min or 0) >= outer.max:
                raise ValueError(f"{name}_{unit} has min: {limits.min:g}, but must be under the outer {outer.max:g}")
        return self

    @model_validator(mode="after")
    def _fits_the_shape(self) -> Self:
        if not self.round and (self.bore is not None or any(self.checks())):
            raise ValueError("round is false, but diameters, rims and bores are gauged only on round parts")
        if not self.round and (self.face or self.surface):
            raise ValueError("round is false, but `face` and `surface` are checked only on round parts")
        return self

    @property
    def judges_something(self) -> bool:
        if self.shape or self.classes or self.face or self.surface:
            return True
        return self.needs_bore or any(self.checks()) or bool(self.outline or self.landmarks)

    def checks(self) -> Iterator[QuantityLimits]:
        for name in QUANTITIES:
            for unit in ("mm", "px"):
                if limits := getattr(self, f"{name}_{unit}"):
                    yield QuantityLimits(name, unit, limits)

    @property
    def needs_bore(self) -> bool:
        return bool(self.bore) or self._limits_bore

    @property
    def _limits_bore(self) -> bool:
        return any(check.quantity in ("inner_diameter", "bore_offset", "least_wall") for check in self.checks())
