"""Draws the good washer of config/stamped-washers.yaml, and the pictures of the face checks in docs/analysis.md.

python -m tools.figures.faces
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from lastream.outputs.display import draw_still
from lastream.pipeline import Pipeline
from lastream.simulation.belt import BeltSettings, PlacedPart, SimulatedPart
from lastream.simulation.camera import Camera
from lastream.station.stills import inspect_still

ROOT = Path(__file__).parents[2]
PITCH_PX = 170


def row(faults: list[str], width_px: int, height_px: int) -> np.ndarray:
    """Return a picture of washers side by side, one for each fault. The first one's logo is not rotated."""
    placed = []
    for number, fault in enumerate(faults):
        part = SimulatedPart(
            key=(0, number),
            behind_px=0,
            across_px=0,
            outer_radius_px=40,
            inner_radius_px=20,
            bgr=(205, 200, 195),
            lands_at_px=0,
            fault=fault,
            fault_px=3.5,
            fault_rad=1.5 + 2.2 * number,
            logo_rad=2.2 * number,
        )
        x = (width_px - 1) / 2 + PITCH_PX * (number - (len(faults) - 1) / 2)
        placed.append(PlacedPart(part, x, (height_px - 1) / 2))
    camera = Camera(BeltSettings(width_px=width_px, height_px=height_px))
    return camera.expose(0, placed, (0, 0), (0, 0))


def figure(name: str, faults: list[str]) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "washers.png"
        cv2.imwrite(str(path), row(faults, PITCH_PX * len(faults), 190))
        still = inspect_still(path, Pipeline(ROOT / "config/stamped-washers.yaml"))
    overlay = draw_still(still, path.name)
    cv2.imwrite(str(ROOT / f"docs/analysis/{name}.jpg"), overlay, [cv2.IMWRITE_JPEG_QUALITY, 80])


if __name__ == "__main__":
    cv2.imwrite(str(ROOT / "config/examples/stamped-washer.png"), row([""], 104, 104))
    figure("face", ["", "", "no_logo", "wrong_logo", "mirrored_logo"])
    figure("surface", ["", "stain", "scratch", "stain", "scratch"])
