"""Looking for a master part as a run would look for its parts."""

from collections.abc import Callable

import numpy as np

from lastream.assembly.job import Job
from lastream.config import Config
from lastream.gauging.calibration import CalibrationSettings
from lastream.gauging.calibration.model import CameraModel
from lastream.geometry import Circle
from lastream.objects import ObjectSettings


def circle_finder(config: Config, camera: CameraModel) -> Callable[[np.ndarray], list[Circle]]:
    """It keeps to the region and undoes a steep tilt. The configuration's own calibration and recipe play no part."""
    sections = {"calibration": CalibrationSettings(camera=camera), "part": None, "objects": ObjectSettings()}
    job = Job(config.model_copy(update=sections))
    return lambda image: job.pipeline().still(image).circles
