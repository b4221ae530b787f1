"""A configuration that is known to be usable."""

from pathlib import Path
from typing import TYPE_CHECKING

from lastream.config import Config
from lastream.detector import Detector
from lastream.errors import ConfigError
from lastream.gauging.calibration import load_calibration
from lastream.inspection.recipe import Recipe
from lastream.outputs.part_rows import part_columns
from lastream.pipeline import Pipeline
from lastream.runtime.tally import Tally
from lastream.scene.settings import SceneSettings

if TYPE_CHECKING:
    from lastream.inspection.inspector import Inspector


class Job:
    """Make it before opening the source: it raises ConfigError for all that can be known without a picture."""

    def __init__(self, config: Config, always_gauge: bool = False) -> None:
        # With the calibration file read in, the run's folder no longer depends on that file.
        self.config = config.model_copy(update={"calibration": config.calibration.resolved(Path())})
        self.calibration = load_calibration(self.config.calibration)
        self.judges = config.part is not None
        self.gauges = always_gauge or self.judges or config.identify.wanted or self.calibration is not None
        if config.objects.min_size_mm and not self.calibration:
            raise ConfigError("objects.min_size_mm needs a calibration. Add that section, or give min_size_px.")
        model = config.identify.model
        self.tally = Tally.empty(self.judges, model.names if model else ())  # as it is before the first part
        inspector = self._inspector()
        self.columns = (*part_columns(self.gauges), *(inspector.columns if inspector else ()))  # of parts.csv

    def pipeline(self) -> Pipeline:
        """A new one, which remembers no frame."""
        config = self.config
        detector = Detector.from_settings(config.detector)
        scene = SceneSettings(config.belt, config.fiducial, config.lighting)
        return Pipeline(detector, config.counting, self._inspector(), config.objects, config.view, scene)

    def recipe_from(self, config: Config) -> Recipe:
        """The recipe of a configuration that is this one in all else. Raises ConfigError."""
        job = Job(config)
        new = job.config
        if not (self.judges and new.part):
            raise ConfigError("A part section can be changed, but only a restart can add or remove it.")
        if changed := [name for name, keys in new if name != "part" and keys != getattr(self.config, name)]:
            raise ConfigError(f"Only part can change in a run, but {' and '.join(changed)} changed. Restart for that.")
        if added := [column for column in job.columns if column not in self.columns]:
            raise ConfigError(f"It adds the column {added[0]} to parts.csv. Restart for that.")
        return new.part

    def _inspector(self) -> "Inspector | None":
        if not self.gauges:
            return None
        from lastream.inspection.inspector import Inspector  # here, to keep it out of the start of a plain count

        return Inspector(self.config.part, self.calibration, self.config.identify)
