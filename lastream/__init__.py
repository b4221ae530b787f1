"""Find, count and measure circular parts in images and camera streams."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from lastream.errors import LastreamError
from lastream.geometry import Circle

if TYPE_CHECKING:
    from lastream.detector import Detector, approximate, detect
    from lastream.imaging.lines import find_lines
    from lastream.monitoring.belt_edges import find_belt
    from lastream.monitoring.lighting import lighting_drift
    from lastream.recognition.classifier import Classifier
    from lastream.recognition.face import FaceCheck
    from lastream.recognition.features import describe
    from lastream.recognition.landmarks import TaughtLandmarks
    from lastream.recognition.outline import TaughtOutline
    from lastream.recognition.surface import SurfaceCheck
    from lastream.recognition.training import train

__version__ = version("lastream")
__all__ = [
    "Circle",
    "Classifier",
    "Detector",
    "FaceCheck",
    "LastreamError",
    "SurfaceCheck",
    "TaughtLandmarks",
    "TaughtOutline",
    "approximate",
    "describe",
    "detect",
    "find_belt",
    "find_lines",
    "lighting_drift",
    "train",
]
_MODULES = {  # of the names that are not the detector's
    "FaceCheck": "recognition.face",
    "SurfaceCheck": "recognition.surface",
    "Classifier": "recognition.classifier",
    "describe": "recognition.features",
    "train": "recognition.training",
    "TaughtLandmarks": "recognition.landmarks",
    "TaughtOutline": "recognition.outline",
    "find_belt": "monitoring.belt_edges",
    "find_lines": "imaging.lines",
    "lighting_drift": "monitoring.lighting",
}


def __getattr__(name: str) -> object:
    """Load the detector on first use, so that `lastream --help` does not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'lastream' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"lastream.{_MODULES.get(name, 'detector')}"), name)
    return value
