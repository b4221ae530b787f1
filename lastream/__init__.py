"""Find, count, measure and judge circular parts in images and camera streams. docs/python.md is the guide."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from lastream.system.environment import set_opencv_options
from lastream.values.errors import LastreamError

if TYPE_CHECKING:
    from lastream.analysis.recognition.classifier import Classifier
    from lastream.analysis.recognition.face import FaceCheck
    from lastream.analysis.recognition.features import describe
    from lastream.analysis.recognition.landmarks import TaughtLandmarks
    from lastream.analysis.recognition.outline import TaughtOutline
    from lastream.analysis.recognition.surface import SurfaceCheck
    from lastream.analysis.recognition.training import train
    from lastream.calibration.result import CalibrationResult
    from lastream.detector import Detector, approximate, detect
    from lastream.imaging.lines import find_lines
    from lastream.inspection.check import PartView
    from lastream.outputs.output import Event, FrameReport, Output, PartReport, TriggerReport
    from lastream.pipeline import Pipeline
    from lastream.pipeline.result import Result
    from lastream.scene.monitoring.belt_edges import find_belt
    from lastream.scene.monitoring.lighting import lighting_drift
    from lastream.sources import open_source
    from lastream.station.runner import run
    from lastream.station.station import Summary
    from lastream.teaching.calibrate import calibrate
    from lastream.teaching.taught_job import TaughtJob
    from lastream.teaching.teach import teach
    from lastream.values.frame import Frame
    from lastream.values.geometry import Circle
    from lastream.values.part import Part
    from lastream.values.trigger import Trigger
    from lastream.values.verdict import Verdict

if sys.platform == "win32":
    set_opencv_options()

__version__ = version("lastream")
__all__ = [
    "CalibrationResult", "Circle", "Classifier", "Detector", "Event", "FaceCheck", "Frame", "FrameReport",
    "LastreamError", "Output", "Part", "PartReport", "PartView", "Pipeline", "Result", "Summary", "SurfaceCheck",
    "TaughtJob", "TaughtLandmarks", "TaughtOutline", "Trigger", "TriggerReport", "Verdict", "approximate",
    "calibrate", "describe", "detect", "find_belt", "find_lines", "lighting_drift", "open_source", "run", "teach",
    "train",
]  # fmt: skip

# The public names, by the module that each is imported from on first use.
_MODULES = {
    "detector": ("Detector", "approximate", "detect"),
    "values.frame": ("Frame",),
    "values.geometry": ("Circle",),
    "imaging.lines": ("find_lines",),
    "inspection.check": ("PartView",),
    "scene.monitoring.belt_edges": ("find_belt",),
    "scene.monitoring.lighting": ("lighting_drift",),
    "outputs.output": ("Event", "FrameReport", "Output", "PartReport", "TriggerReport"),
    "values.part": ("Part",),
    "pipeline": ("Pipeline",),
    "analysis.recognition.classifier": ("Classifier",),
    "analysis.recognition.face": ("FaceCheck",),
    "analysis.recognition.features": ("describe",),
    "analysis.recognition.landmarks": ("TaughtLandmarks",),
    "analysis.recognition.outline": ("TaughtOutline",),
    "analysis.recognition.surface": ("SurfaceCheck",),
    "analysis.recognition.training": ("train",),
    "pipeline.result": ("Result",),
    "station.runner": ("run",),
    "sources": ("open_source",),
    "station.station": ("Summary",),
    "calibration.result": ("CalibrationResult",),
    "teaching.calibrate": ("calibrate",),
    "teaching.taught_job": ("TaughtJob",),
    "teaching.teach": ("teach",),
    "values.trigger": ("Trigger",),
    "values.verdict": ("Verdict",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):  # noqa: ANN001, ANN202
        """Import on first use, so that `lastream --help` does not wait for Numba."""
        module = next((module for module, names in _MODULES.items() if name in names), None)
        if module is None:
            raise AttributeError(f"module 'lastream' has no attribute {name!r}")
        value = getattr(import_module(f"lastream.{module}"), name)
        globals()[name] = value
        return value
