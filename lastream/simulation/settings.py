"""What the simulated belt carries, how it moves and how the camera sees it."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_PIXELS = 32_000_000


class Phase(BaseModel):
    """A stretch of the belt's speed profile."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    frames: int = Field(ge=1, le=1_000_000)
    speed: float = Field(default=1.0, ge=-10, le=10)  # times the belt's speed: 0 stands, below 0 reverses
    shake_px: float = Field(default=0.0, ge=0, le=100)  # the belt jumps up to this far to and fro in every frame


class BeltSettings(BaseModel):
    """The same settings always give the same frames."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    width_px: int = Field(default=1280, ge=32, le=8192)
    height_px: int = Field(default=720, ge=32, le=8192)
    fps: float = Field(default=60.0, gt=0, le=10_000)
    frames: int | None = Field(default=None, ge=1)  # None never ends
    seed: int = Field(default=0, ge=0)

    speed_px_per_frame: float = Field(default=8.0, ge=0, le=2000)
    direction_deg: float = Field(default=0.0, ge=-360, le=360)  # 0 runs to the right, 90 down
    speed_ripple: float = Field(default=0.02, ge=0, le=0.5)  # standard deviation of a step, as a share of it
    profile: tuple[Phase, ...] = Field(default=(), max_length=1000)  # repeats; empty is a steady speed

    layout: Literal["scattered", "touching", "even"] = "scattered"
    parts_in_view: int = Field(default=12, ge=0, le=5000)  # on average, if there is room; "even" uses the pitch
    pitch_px: float | None = Field(default=None, gt=0, le=100_000)  # for "even"; None is 1.5 diameters
    lanes: int = Field(default=1, ge=1, le=500)  # for "even"
    min_diameter_px: float = Field(default=64.0, ge=4, le=1000)
    max_diameter_px: float = Field(default=92.0, ge=4, le=1000)
    bore_ratio: float = Field(default=0.5, ge=0, le=0.95)  # 0 makes discs
    landing_share: float = Field(default=0.0, ge=0, le=1)  # these drop onto the belt in view, before its middle
    start_fill: float = Field(default=0.4, ge=0, le=1)  # the share of the view that the parts have reached in frame 0
    end_empty: bool = False  # load only parts that have left the view by the last frame

    colour: bool = False
    blur_px: float = Field(default=0.8, ge=0, le=20)  # sigma of the lens
    exposure: float = Field(default=0.1, ge=0, le=1)  # share of the frame period, which sets motion blur
    noise_levels: float = Field(default=2.0, ge=0, le=50)  # sigma of the sensor, in grey levels
    texture_levels: float = Field(default=4.0, ge=0, le=50)  # sigma of the belt's grain, in grey levels

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_diameter_px > self.max_diameter_px:
            raise ValueError(
                f"min_diameter_px ({self.min_diameter_px:g}) must not exceed max_diameter_px ({self.max_diameter_px:g})"
            )
        if self.max_diameter_px + 8 > min(self.width_px, self.height_px):
            raise ValueError(
                f"max_diameter_px ({self.max_diameter_px:g}) must be at least 8 px less than "
                f"width_px ({self.width_px}) and height_px ({self.height_px})"
            )
        if self.width_px * self.height_px > MAX_PIXELS:
            raise ValueError(f"width_px times height_px must be at most {MAX_PIXELS:,}")
        if self.pitch_px is not None and self.pitch_px < self.max_diameter_px:
            raise ValueError(
                f"pitch_px ({self.pitch_px:g}) must be at least max_diameter_px ({self.max_diameter_px:g})"
            )
        if self.end_empty and self.frames is None:
            raise ValueError("end_empty needs a number of frames")
        return self
