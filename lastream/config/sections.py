"""The settings of a whole job, with a section for each component, and the sections that have no component of their own.

All of it is stored in run.json, so no key holds a secret.
"""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from lastream.analysis.recognition.classifier import IdentifySettings
from lastream.calibration.file import CalibrationSettings
from lastream.config.grades import GradeSettings
from lastream.config.links import OutputsSettings
from lastream.detection.part_model import PartModelSettings
from lastream.detector import DetectorSettings
from lastream.imaging.rectification import ViewSettings
from lastream.inspection.recipe import Recipe
from lastream.scene.monitoring.belt_edges import EdgeSettings
from lastream.scene.monitoring.fiducial import FiducialSettings
from lastream.scene.monitoring.lighting import LightingSettings
from lastream.scene.segmentation.settings import ObjectSettings
from lastream.scene.segmentation.stored import SceneSettings
from lastream.simulation.belt import BeltSettings
from lastream.sources import SourceSettings
from lastream.tracking.zone import CountingSettings
from lastream.values.settings import Settings

TAUGHT_SECTIONS = ("part", "part_model", "scene")  # the sections that `lastream teach` writes


class RecordSettings(Settings):
    """What `--record` saves."""

    raw: bool = True  # the exact frames, which a replay needs
    overlay: bool = True  # a video of what the window shows
    around_s: float | None = Field(default=None, gt=0, le=60)  # keep only this long around a reject or fault
    overlay_every: int | None = Field(default=None, ge=1, le=1000)  # keep every nth frame; None aims at 30 fps
    queue_mb: float = Field(default=128.0, gt=0, le=64_000)  # frames that may wait for the disk
    segment_mb: float = Field(default=500.0, gt=0, le=2000)
    min_free_mb: float = Field(default=1000.0, ge=0)  # recording pauses while the disk has less


class StorageSettings(Settings):
    """How much of the disk a station may take."""

    quota_mb: float | None = Field(default=None, ge=1, le=1e9)  # with neither quota, nothing is ever deleted
    quota_gb: float | None = Field(default=None, ge=0.001, le=1e6)
    station: str | None = None  # runs with one name share the quota; None stands for this computer and source

    @property
    def quota_bytes(self) -> float | None:
        if self.quota_gb:
            return 1e9 * self.quota_gb
        if self.quota_mb:
            return 1e6 * self.quota_mb
        return None

    @field_validator("station")
    @classmethod
    def _fits_a_file_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[\w.-]{1,50}", name):
            raise ValueError(f"'{name[:60]}' must be 1 to 50 letters, digits, dots, hyphens or underscores")
        return name

    @model_validator(mode="after")
    def _one_quota(self) -> Self:
        if self.quota_mb and self.quota_gb:
            raise ValueError(f"quota_mb ({self.quota_mb:g}) and quota_gb ({self.quota_gb:g}) are both set. Give one")
        return self


class ChallengeSettings(Settings):
    """Pictures of known parts, on which every change of the job is tried."""

    bad: str | None = Field(default=None, min_length=1)  # a folder; no change may let one of its pictures pass
    good: str | None = Field(default=None, min_length=1)
    min_good_percent: float = Field(default=90.0, ge=0, le=100)  # of the good pictures must pass `verify`


class ShiftCheckSettings(Settings):
    """The start-of-shift check, in which known bad parts are run and must all be rejected."""

    parts: int = Field(default=3, ge=1, le=1000)
    required: bool = False  # the station is not ready without a check that has passed
    valid_h: float = Field(default=12.0, gt=0, le=10_000)  # how long a passed check stays valid


class Config(Settings):
    source: SourceSettings = SourceSettings()
    detector: DetectorSettings = DetectorSettings()
    counting: CountingSettings = CountingSettings()
    view: ViewSettings = ViewSettings()
    belt: EdgeSettings = EdgeSettings()
    fiducial: FiducialSettings = FiducialSettings()
    lighting: LightingSettings = LightingSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    part: Recipe | None = None  # None gives no verdicts
    part_model: PartModelSettings | None = None  # None is learned in each run
    scene: SceneSettings | None = None  # None is learned in each run
    identify: IdentifySettings = IdentifySettings()
    objects: ObjectSettings = ObjectSettings()
    grades: GradeSettings | None = None
    challenge: ChallengeSettings = ChallengeSettings()
    shift_check: ShiftCheckSettings = ShiftCheckSettings()
    record: RecordSettings = RecordSettings()
    storage: StorageSettings = StorageSettings()
    outputs: OutputsSettings = OutputsSettings()
    simulator: BeltSettings = BeltSettings()

    @field_validator("grades", mode="before")
    @classmethod
    def _none_if_blank(cls, keys: object) -> object:
        """Take an empty section, as when its keys are commented out, for no grades."""
        return None if keys == {} else keys

    @field_validator("part")
    @classmethod
    def _judges_something(cls, recipe: Recipe | None) -> Recipe | None:
        if recipe and not recipe.judges_something:
            raise ValueError(
                "no limit is set, so every round part would pass. Give one, such as `rim_defect_px: {max: 1}`, "
                "or remove the section to count without verdicts"
            )
        return recipe
