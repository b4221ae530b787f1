"""From pixels to millimetres: using a calibration, storing it, and making it from a board or a master part."""

from lastream.gauging.calibration.mapping import Calibration
from lastream.gauging.calibration.settings import CalibrationSettings, load_calibration

__all__ = ["Calibration", "CalibrationSettings", "load_calibration"]
