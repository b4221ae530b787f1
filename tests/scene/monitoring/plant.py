"""A simulated belt between rails on a cluttered floor, under a camera that can be moved."""

import cmath
import math

import cv2
import numpy as np

from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings
from lastream.sources.job_pictures import Picture
from lastream.values.frame import Frame

WIDTH, HEIGHT = 480, 320
MIDDLE = complex(WIDTH - 1, HEIGHT - 1) / 2
BELT_PX = 170
MARK_AT, MARK_PX = (100, 36), 32
RECIPE = {"outer_diameter_px": {"min": 38, "max": 42}}


class Plant:
    """With `machinery` there are a fiducial, a bracket and two screw heads, the second just out of view."""

    def __init__(self, frames=120, angle_deg=0.0, floor=130, machinery=True, **belt):
        parts = {"min_diameter_px": 40, "max_diameter_px": 40, "parts_in_view": 6, "mixed_metals": False}
        size = {"width_px": 720, "height_px": BELT_PX, "frames": frames, "end_empty": True, "speed_px_per_frame": 12}
        self.belt = Belt(BeltSettings(**size | parts | {"start_fill": 0.3} | belt))
        self.frames = frames
        self._turn = cmath.rect(1, math.radians(angle_deg))
        self._machinery = machinery
        self._floor = floor

    def picture(self, index, shift=0j, gain=1.0, covered=False, stray=False):
        """Render a frame. `covered` hides the fiducial, and `stray` adds a washer that slides along beside the belt."""
        world = np.full((720, 720), self._floor, np.uint8)
        top = (720 - BELT_PX) // 2
        world[top - 12 : top + BELT_PX + 12] = 170
        world[top : top + BELT_PX] = self.belt.render(index)
        if stray:
            cv2.circle(world, (150 + 6 * index, top + BELT_PX + 40), 20, 240, -1, cv2.LINE_AA)
        if self._machinery:
            _add_machinery(world[200:, 120:], covered)
        turn = self._turn
        origin = MIDDLE + shift - turn * (359.5 + 359.5j)
        matrix = np.array([[turn.real, -turn.imag, origin.real], [turn.imag, turn.real, origin.imag]])
        image = cv2.GaussianBlur(cv2.warpAffine(world, matrix, (WIDTH, HEIGHT)), (0, 0), 0.6)
        noise = np.random.default_rng(index).standard_normal(image.shape, np.float32)
        return np.clip(gain * image + 1.5 * noise, 0, 255).astype(np.uint8)

    def mark(self):
        x, y = (at - MARK_PX // 2 for at in MARK_AT)
        return self.picture(0)[y : y + MARK_PX, x : x + MARK_PX]

    def fiducial(self, **keys):
        return {"picture": Picture.of(self.mark()), **keys}


def _add_machinery(view, covered):
    x, y = MARK_AT
    view[y - 14 : y + 14, x - 14 : x + 14] = 30
    if not covered:
        view[y - 10 : y + 10, x - 2 : x + 2] = view[y - 2 : y + 2, x - 10 : x + 10] = 220
    view[20:70, 330:370] = 170
    for centre in ((225, 285), (505, 285)):
        cv2.circle(view, centre, 13, 235, -1, cv2.LINE_AA)


def run(images, **sections):
    """Return every frame's result, all records, and the notices with their frames."""
    steps = Pipeline(sections)
    results = [steps.step(Frame(image, index, index / 60)) for index, image in enumerate(images)]
    records = [record for result in results for record in result.parts] + steps.finish()
    notices = [(r.frame.index, *notice) for r in results for notice in r.notices]
    return results, records, notices


def kinds(notices):
    return [kind for _, kind, _ in notices]
