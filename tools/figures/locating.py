"""Draws the teaching pictures and the figures for outlines and landmarks: python -m tools.figures.locating"""

from pathlib import Path

import cv2
import numpy as np

from lastream.config import load_config
from lastream.imaging.sampling import as_points
from lastream.outputs.display import draw_still
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings

ROOT = Path(__file__).parents[2]
SIZE = {"min_diameter_px": 80, "max_diameter_px": 80, "start_fill": 1}
LANE = {"width_px": 800, "height_px": 220, "layout": "even", "pitch_px": 190}
SCRAP_CORNERS = np.array([-14, -30 - 40j, -62, -38 + 30j])  # relative to a bolt at angle 0


def teaching_picture(name: str, **options: object) -> None:
    """Save a picture of a part that lies at the simulator's angle 0, so that taught and simulated angles agree."""
    belt = Belt(BeltSettings.model_validate(SIZE | {"layout": "even", "pitch_px": 200} | options))
    in_view = ((index, each) for index in range(0, 40_000, 50) for each in belt.placed(index) if 100 < each.x < 1100)
    index, placed = min(in_view, key=lambda pair: abs(np.exp(1j * pair[1].part.fault_rad) - 1))
    picture = cv2.getRectSubPix(belt.render(index), (101, 101), (round(placed.x), round(placed.y)))
    cv2.imwrite(str(ROOT / "config/examples" / name), picture)


def figure(name: str, seed: int) -> None:
    """Draw an example job's overlay. If the belt has bolts, a piece of scrap partly covers the first."""
    config = load_config(ROOT / f"config/{name}.yaml")
    belt = Belt(config.simulator.model_copy(update=SIZE | LANE | {"end_empty": False, "seed": seed}))
    image = belt.render(0)
    bolts = [placed for placed in belt.placed(0) if placed.part.fault == "bolt"]
    if bolts:
        bolt = bolts[0]
        corners = complex(bolt.x, bolt.y) + np.exp(1j * bolt.part.fault_rad) * SCRAP_CORNERS
        cv2.fillPoly(image, [as_points(corners).astype(np.int32)], 120, cv2.LINE_AA)
    overlay = draw_still(Pipeline(config).inspect(image), f"{name}.yaml")
    cv2.imwrite(str(ROOT / f"docs/analysis/{name}.jpg"), overlay, [cv2.IMWRITE_JPEG_QUALITY, 85])


if __name__ == "__main__":
    teaching_picture("bolt.png", bad_share=1, faults=["bolt"])
    teaching_picture("marked-cap.png", bore_ratio=0, logo=True)
    figure("outline", 2)
    figure("landmarks", 1)
