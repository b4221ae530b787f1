"""Find, count, measure and judge circular parts in images and camera streams. docs/python.md is the guide."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from lastream.environment import set_opencv_options
from lastream.errors import LastreamError

if TYPE_CHECKING:
    from lastream.detector import Detector, approximate, detect
    from lastream.frame import Frame
    from lastream.geometry import Circle
    from lastream.imaging.lines import find_lines
    from lastream.inspection.check import PartView
    from lastream.monitoring.belt_edges import find_belt
    from lastream.monitoring.lighting import lighting_drift
    from lastream.outputs.output import Event, FrameReport, Output, PartReport, TriggerReport
    from lastream.part import Part
    from lastream.pipeline import Pipeline
    from lastream.recognition.classifier import Classifier
    from lastream.recognition.face import FaceCheck
    from lastream.recognition.features import describe
    from lastream.recognition.landmarks import TaughtLandmarks
    from lastream.recognition.outline import TaughtOutline
    from lastream.recognition.surface import SurfaceCheck
    from lastream.recognition.training import train
    from lastream.result import Result
    from lastream.runner import run
    from lastream.sources import open_source
    from lastream.station.station import Summary
    from lastream.trigger import Trigger
    from lastream.verdict import Verdict

if sys.platform == "win32":
    set_opencv_options()

__version__ = version("lastream")
__all__ = [
    "Circle", "Classifier", "Detector", "Event", "FaceCheck", "Frame", "FrameReport", "LastreamError", "Output",
    "Part", "PartReport", "PartView", "Pipeline", "Result", "Summary", "SurfaceCheck", "TaughtLandmarks",
    "TaughtOutline", "Trigger", "TriggerReport", "Verdict", "approximate", "describe", "detect", "find_belt",
    "find_lines", "lighting_drift", "open_source", "run", "train",
]  # fmt: skip

_MODULES = {
    "detector": ("Detector", "approximate", "detect"),
    "frame": ("Frame",),
    "geometry": ("Circle",),
    "imaging.lines": ("find_lines",),
    "inspection.check": ("PartView",),
    "monitoring.belt_edges": ("find_belt",),
    "monitoring.lighting": ("lighting_drift",),
    "outputs.output": ("Event", "FrameReport", "Output", "PartReport", "TriggerReport"),
    "part": ("Part",),
    "pipeline": ("Pipeline",),
    "recognition.classifier": ("Classifier",),
    "recognition.face": ("FaceCheck",),
    "recognition.features": ("describe",),
    "recognition.landmarks": ("TaughtLandmarks",),
    "recognition.outline": ("TaughtOutline",),
    "recognition.surface": ("SurfaceCheck",),
    "recognition.training": ("train",),
    "result": ("Result",),
    "runner": ("run",),
    "sources": ("open_source",),
    "station.station": ("Summary",),
    "trigger": ("Trigger",),
    "verdict": ("Verdict",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):  # noqa: ANN001, ANN202
        """Import on first use, so that `lastream --help` does not wait for Numba."""
        module = next((module for module, names in _MODULES.items() if name in names), None)
        if module is None:
            raise AttributeError(f"module 'lastream' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"lastream.{module}"), name)
        return value
