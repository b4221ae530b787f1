"""The result of calibrating from a board or a master part."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from lastream import __version__
from lastream.calibration.file import write_model
from lastream.calibration.model import Calibration, CameraModel, HeldOutError
from lastream.values.wording import errors_worded_by, in_python_terms


class CalibrationResult(NamedTuple):
    """A camera's calibration. Give it to `lastream.teach`, or as the `calibration` section of a job's dict."""

    model: CameraModel
    error: HeldOutError
    facts: dict[str, str]  # for a person, under short titles
    warnings: list[str]

    @property
    def mm_per_px(self) -> float:
        """The scale in the middle of the image, at the parts' top face."""
        model = self.model
        return Calibration.from_model(model).mm_per_px((model.width_px - 1) / 2, (model.height_px - 1) / 2)

    def summary(self) -> list[str]:
        """Return lines that describe the calibration, its scale and its error."""
        model = self.model
        where = f"in the middle of {model.width_px}x{model.height_px} px, for parts {model.part_height_mm:g} mm high"
        facts = self.facts | {"Scale": f"{self.mm_per_px:.6g} mm/px {where}", "Error": str(self.error)}
        return [f"{title:9}{fact}" for title, fact in facts.items()]

    def report(self) -> list[str]:
        """Return the lines of the summary, and then the warnings."""
        return [*self.summary(), *(f"Warning: {warning}" for warning in self.warnings)]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the calibration file, whole or not at all. Raises LastreamError."""
        made = f"A camera's calibration, made by lastream {__version__} on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC."
        again = "Calibrate again when the camera, its lens, its focus or the light changes."
        with errors_worded_by(in_python_terms):
            write_model(Path(path), self.model, [made, again, "", *self.report()], overwrite)

    def __repr__(self) -> str:
        return "\n".join(self.report())
