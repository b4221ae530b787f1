"""What the simulated belt carries, how it moves and how the camera sees it."""

import math
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from lastream.values.settings import Settings

MAX_PIXELS = 32_000_000
MAX_RAY_DEG = 82  # the most by which a pixel's ray may lean from the vertical

Fault = Literal[
    "oversize", "undersize", "tight_bore", "wide_bore", "no_bore", "eccentric", "oval",
    "burr", "chip", "inner_burr", "inner_chip", "gap", "broken", "nut", "bolt", "plate",
    "no_logo", "wrong_logo", "mirrored_logo", "stain", "scratch",
]  # fmt: skip
LOGO_FAULTS: tuple[Fault, ...] = ("no_logo", "wrong_logo", "mirrored_logo")
FACE_FAULTS: tuple[Fault, ...] = (*LOGO_FAULTS, "stain", "scratch")
FAULTS: tuple[Fault, ...] = tuple(fault for fault in get_args(Fault) if fault not in FACE_FAULTS)  # those of shape
BORE_FAULTS = ("tight_bore", "wide_bore", "no_bore", "eccentric", "inner_burr", "inner_chip")
Pattern = Literal["round_holes", "square_holes", "links", "mesh", "rods", "lacing"]
Offset = Annotated[float, Field(ge=-8192, le=8192)]


class Phase(Settings):
    """One phase of the belt's speed profile."""

    frames: int = Field(ge=1, le=1_000_000)
    speed: float = Field(default=1.0, ge=-10, le=10)  # times the belt's speed: 0 stands, below 0 reverses
    shake_px: float = Field(default=0.0, ge=0, le=100)  # the belt jumps up to this far to and fro in every frame


class BeltSettings(Settings):
    """The job's `simulator` section. The same settings always give the same frames."""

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
    oval_ratio: float = Field(default=1.0, ge=0.2, le=1)  # the short axis over the long one, which is the diameter
    oval_angle_deg: float | None = Field(default=None, ge=-360, le=360)  # of the long axis; None is random
    ragged_share: float = Field(default=0.0, ge=0, le=0.5)  # of the radius: how far the outer rim wanders inwards
    teeth: int = Field(default=0, ge=0, le=500)
    tooth_share: float = Field(default=0.12, gt=0, le=0.5)  # of the radius: the depth of the gaps between teeth
    logo: bool = False  # printed on each part, at a random angle
    landing_share: float = Field(
        default=0.0, ge=0, le=1
    )  # of parts: they drop onto the belt in view, before its middle
    start_fill: float = Field(default=0.4, ge=0, le=1)  # the share of the view that the parts have reached in frame 0
    end_empty: bool = False  # load only parts that have left the view by the last frame

    pattern: Pattern | None = None  # of the belt itself
    pattern_pitch_px: float = Field(default=48.0, ge=4, le=500)
    pattern_share: float = Field(default=0.4, gt=0, lt=1)  # of the pitch: the width of a hole, a rod or a clip
    pattern_angle_deg: float = Field(default=0.0, ge=-360, le=360)  # from the belt's direction
    pattern_gain: float = Field(default=0.25, ge=0, le=10)  # its brightness over the belt's
    oil_spots: int = Field(default=0, ge=0, le=100)  # in view, on average
    belt_gain: float = Field(default=1.0, ge=0, le=4)  # multiplies the belt's brightness
    part_gain: float = Field(default=1.0, ge=0, le=1)  # multiplies the parts' brightness

    bad_share: float = Field(default=0.0, ge=0, le=1)
    faults: tuple[Fault, ...] = Field(default=FAULTS, min_length=1, max_length=1000)  # each entry is equally likely
    min_fault_px: float = Field(default=2.0, ge=0.01, le=100)
    max_fault_px: float = Field(default=4.0, ge=0.01, le=100)
    fault_width_px: float = Field(default=8.0, ge=0.5, le=500)  # of a burr or a chip, along the rim

    mm_per_px: float = Field(default=0.25, ge=1e-4, le=100)  # on the belt, on the lens's axis
    camera_distance_mm: float = Field(default=300.0, ge=1, le=100_000)  # from the lens to the belt, along that axis
    part_height_mm: float = Field(default=0.0, ge=0)
    wall_gain: float | None = Field(default=None, ge=0, le=2)  # side wall's brightness over the face's; None hides it
    shadow_px: tuple[Offset, Offset] = (0.0, 0.0)  # how far each part's shadow reaches
    shadow_gain: float = Field(default=0.6, ge=0, le=1)  # the share of the light that is left in it
    tilt_deg: float = Field(default=0.0, ge=-70, le=70)
    tilt_direction_deg: float = Field(default=90.0, ge=-360, le=360)  # the side of the image that is farther away
    distortion: float = Field(default=0.0, ge=-0.1, le=0.5)  # extra field of view in a corner; above 0 is barrel
    lens_offset_px: tuple[float, float] = (0.0, 0.0)  # of the lens's axis from the middle of the image

    colour: bool = False
    mixed_metals: bool = True  # false makes all parts of steel, and equally bright
    blur_px: float = Field(default=0.8, ge=0, le=20)  # sigma of the lens
    exposure: float = Field(default=0.1, ge=0, le=1)  # share of the frame period, which sets motion blur
    noise_levels: float = Field(default=2.0, ge=0, le=50)  # sigma of the sensor, in grey levels
    texture_levels: float = Field(default=4.0, ge=0, le=50)  # sigma of the belt's grain, in grey levels
    gain: float = Field(default=1.0, ge=0.05, le=20)  # multiplies the light; the brightest parts clip from about 1.25
    gamma: float = Field(default=1.0, ge=0.2, le=5)  # grey levels go as light to the power of 1 / gamma

    fiducial_px: tuple[Offset, Offset] | None = None  # the centre of a fixed mark, which the parts keep clear of
    bump_frame: int | None = Field(default=None, ge=0)  # from this frame on the camera has been bumped
    bump_px: tuple[Offset, Offset] = (12.0, -9.0)  # how far that shifts the image
    drift_gain: float = Field(default=1.0, ge=0, le=20)  # the light drifts evenly to this many times what it was
    drift_start_frame: int = Field(default=0, ge=0)
    drift_frames: int = Field(default=300, ge=1)

    nest: bool = False  # in place of the belt: a new part for each trigger. `frames` then counts the loads
    nest_cycle_ms: float | None = Field(default=None, ge=20, le=3_600_000)  # it loads by itself, this often
    empty_share: float = Field(default=0.0, ge=0, le=1)  # of the nest's loads, which have no part
    double_share: float = Field(default=0.0, ge=0, le=1)  # of the nest's loads, which have two

    io_port: int | None = Field(default=None, ge=1, le=65535)  # a run serves an I/O module here, on 127.0.0.1
    counts_per_px: float = Field(default=1.0, ge=1e-3, le=1e6)  # of the encoder
    encoder_start: int = Field(default=0, ge=0, lt=2**32)  # its count in frame 0
    ejector_px: float = Field(default=300.0, ge=0, le=1_000_000)  # downstream of the middle of the view
    ejector_wiring: Literal["reject", "accept"] = "reject"  # what coil 0 means
    ejector_reach_px: float = Field(default=20.0, gt=0, le=1000)  # for "reject": along the belt, to either side
    watchdog_ms: float = Field(default=100.0, gt=0, le=60_000)  # for "accept": the longest time between edges of coil 1

    def bump_at(self, index: int) -> tuple[float, float]:
        """How far the bump has shifted the image in this frame."""
        return self.bump_px if self.bump_frame is not None and index >= self.bump_frame else (0.0, 0.0)

    def light_at(self, index: int) -> float:
        """The factor by which the light has drifted in this frame."""
        progress = min(max(index - self.drift_start_frame, 0) / self.drift_frames, 1)
        return 1 + (self.drift_gain - 1) * progress

    @property
    def square_on(self) -> bool:
        """Whether the camera looks straight down at flat parts with no shadows, so that no projection is needed."""
        return not (
            self.tilt_deg or self.distortion or self.part_height_mm or any((*self.lens_offset_px, *self.shadow_px))
        )

    @property
    def round_parts(self) -> bool:
        return self.oval_ratio == 1 and not (self.ragged_share or self.teeth)

    @property
    def possible_faults(self) -> tuple[Fault, ...]:
        return tuple(fault for fault in self.faults if self.bore_ratio or fault not in BORE_FAULTS)

    @property
    def growth_px(self) -> float:
        """The room that is kept round each part for a fault."""
        return self.max_fault_px if self.bad_share else 0.0

    @property
    def footprint_px(self) -> float:
        """The diameter of the largest part, with room for a fault."""
        return self.max_diameter_px + 2 * self.growth_px

    @model_validator(mode="after")
    def _require_possible_faults(self) -> Self:
        if self.min_fault_px > self.max_fault_px:
            raise ValueError(
                f"min_fault_px ({self.min_fault_px:g}) must not exceed max_fault_px ({self.max_fault_px:g})"
            )
        if self.bad_share and not self.possible_faults:
            raise ValueError("faults all concern the bore, but bore_ratio is 0")
        logo_faults = [fault for fault in self.faults if fault in LOGO_FAULTS]
        if logo_faults and not self.logo:
            raise ValueError(f"the fault {logo_faults[0]} needs logo to be true")
        return self

    @model_validator(mode="after")
    def _require_possible_nest(self) -> Self:
        nest_keys = [key for key in ("nest_cycle_ms", "empty_share", "double_share") if getattr(self, key)]
        if nest_keys and not self.nest:
            raise ValueError(f"{nest_keys[0]} needs nest to be true")
        if self.empty_share + self.double_share > 1:
            raise ValueError("empty_share and double_share must add up to at most 1")
        return self

    @model_validator(mode="after")
    def _require_possible_camera(self) -> Self:
        if self.square_on:
            return self
        offset_px = math.hypot(*self.lens_offset_px)
        max_offset_px = min(self.width_px, self.height_px) / 10
        if offset_px > max_offset_px:
            raise ValueError(f"lens_offset_px must be at most {max_offset_px:g} px long, a tenth of the shorter side")
        if math.hypot(*self.shadow_px) > self.max_diameter_px:
            raise ValueError("shadow_px must be no longer than max_diameter_px")
        if self.part_height_mm > self.camera_distance_mm / 4:
            raise ValueError(f"part_height_mm ({self.part_height_mm:g}) must be at most camera_distance_mm / 4")
        half_diagonal_px = math.hypot(self.width_px, self.height_px) / 2
        field_mm = (half_diagonal_px + offset_px) * (1 + self.distortion) * self.mm_per_px
        if abs(self.tilt_deg) + math.degrees(math.atan(field_mm / self.camera_distance_mm)) > MAX_RAY_DEG:
            raise ValueError(
                f"the image's corners look over {MAX_RAY_DEG} degrees from the vertical: "
                "lower tilt_deg or mm_per_px, or raise camera_distance_mm"
            )
        return self

    @model_validator(mode="after")
    def _require_consistent_sizes(self) -> Self:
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
