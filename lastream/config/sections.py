"""The whole configuration: a section for each component's settings."""

from pydantic import field_validator

from lastream.calibration.file import CalibrationSettings
from lastream.config.outputs import PlantSettings, RecordSettings, StorageSettings
from lastream.detector import DetectorSettings
from lastream.imaging.rectification import ViewSettings
from lastream.inspection.recipe import Recipe
from lastream.monitoring.belt_edges import EdgeSettings
from lastream.monitoring.fiducial import FiducialSettings
from lastream.monitoring.lighting import LightingSettings
from lastream.recognition.classifier import IdentifySettings
from lastream.segmentation.segmenter import ObjectSettings
from lastream.settings import Settings
from lastream.simulation.belt import BeltSettings
from lastream.sources import SourceSettings
from lastream.tracking.zone import CountingSettings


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
    identify: IdentifySettings = IdentifySettings()
    objects: ObjectSettings = ObjectSettings()
    record: RecordSettings = RecordSettings()
    storage: StorageSettings = StorageSettings()
    outputs: PlantSettings = PlantSettings()
    simulator: BeltSettings = BeltSettings()

    @field_validator("part")
    @classmethod
    def _judges_something(cls, recipe: Recipe | None) -> Recipe | None:
        if recipe and not recipe.judges_something:
            raise ValueError(
                "no limit is set, so every round part would pass. Give one, such as `rim_defect_px: {max: 1}`, "
                "or remove the section to count without verdicts"
            )
        return recipe
