"""Draws the fiducial and the clip in config/examples, and the pictures of scene monitoring in docs/analysis.md.

python -m tools.figures.scene
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from lastream.config import load_config
from lastream.outputs.display import HEADER_HEIGHT, Display
from lastream.outputs.output import DisplayStamp, FrameReport
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.camera import FIDUCIAL_SIDE_PX, FiducialPlate
from lastream.values.frame import Frame

ROOT = Path(__file__).parents[2]
CLIP_SIZE = (640, 360)
CLIP_FRAMES = 130


def slanted_belt() -> Iterator[np.ndarray]:
    """Yield the frames of a belt that runs at a slant, with a round fitting on each side of it."""
    parts = {"min_diameter_px": 44, "max_diameter_px": 52, "parts_in_view": 9, "speed_px_per_frame": 11}
    clean = {"noise_levels": 0, "texture_levels": 0, "frames": CLIP_FRAMES, "end_empty": True}
    belt = Belt(BeltSettings.model_validate({"width_px": 800, "height_px": 180} | parts | clean))
    floor = np.full((600, 800), 120, np.uint8)
    floor[196:404] = 175
    for centre in ((400, 160), (400, 440)):
        cv2.circle(floor, centre, 18, 225, 12, cv2.LINE_AA)
    turn = cv2.getRotationMatrix2D((400, 300), -14, 1) - [[0, 0, 80], [0, 0, 120]]
    for index in range(CLIP_FRAMES):
        floor[210:390] = belt.render(index)
        yield cv2.warpAffine(floor, turn, CLIP_SIZE)


def write_examples() -> None:
    mark = np.zeros((FIDUCIAL_SIDE_PX + 1, FIDUCIAL_SIDE_PX + 1), np.uint8)
    FiducialPlate(BeltSettings().blur_px).paint(mark, FIDUCIAL_SIDE_PX / 2, FIDUCIAL_SIDE_PX / 2)
    cv2.imwrite(str(ROOT / "config/examples/fiducial.png"), mark)
    path = ROOT / "config/examples/slanted-belt.mp4"
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    clip = cv2.VideoWriter(str(path), codec, 30, CLIP_SIZE, isColor=False)
    for image in slanted_belt():
        clip.write(image)
    clip.release()


def draw(example: str, last: int, images: Iterable[np.ndarray] | None = None) -> None:
    """Run an example job up to frame `last`, and save that frame's overlay. By default its belt is simulated."""
    config = load_config(ROOT / "config" / f"{example}.yaml")
    pipeline = Pipeline(config)
    images = images or map(Belt(config.simulator).render, range(last + 1))
    for index, image in zip(range(last + 1), images, strict=False):
        result = pipeline.step(Frame(image, index, index / 60))
    overlay = Display(example).draw(FrameReport(result, 0, 0, DisplayStamp(0)))[HEADER_HEIGHT:]
    scale = 800 / overlay.shape[1]
    small = cv2.resize(overlay, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(ROOT / "docs/analysis" / f"{example}.jpg"), small, [cv2.IMWRITE_JPEG_QUALITY, 80])


if __name__ == "__main__":
    write_examples()
    draw("slanted-belt", 50, slanted_belt())
    draw("bumped-camera", 200)
    draw("drifting-light", 335)
