"""The accuracy of diameters through a simulated lens, after calibrating from rendered pictures.

    python -m tools.trials.calibration [--seed N] [--frames N] [--tilt-deg DEGREES]

The parts are measured by the real pipeline. An error is given in pixels: its millimetres divided by `mm_per_px`.
"""

import argparse
import math

import numpy as np

from lastream.calibration.board import Heights, Pattern, calibrate_from_board
from lastream.calibration.file import CalibrationSettings
from lastream.calibration.model import Calibration, CameraModel
from lastream.config import Config
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings, PlacedPart
from lastream.simulation.boards import Pose, PrintedBoard
from lastream.teaching.master import Master, calibrate_from_master, circle_finder, find_master, starting_model
from lastream.values.frame import Frame
from lastream.values.part import Part

OPTICS = {"distortion": 0.08, "tilt_direction_deg": 60, "lens_offset_px": (12, -7)}
MOTION = {"speed_px_per_frame": 16, "exposure": 0.05}
BOARDS = (PrintedBoard("chessboard", 15, 9, 12.0), PrintedBoard("dots", 15, 9, 12.0))
LEANING_PICTURES = 10
MASTER_PX = 80  # the diameter of the master part
MASTER_FRAMES = 4
STILLS = 10
RESPONSES: dict[str, dict[str, object]] = {  # of sensors that are not linear
    "gamma 2.2": {"gamma": 2.2},
    "clipping, one metal": {"gain": 1.8, "mixed_metals": False},
    "clipping, mixed metals": {"gain": 1.8},
}


def changed(settings: BeltSettings, **changes: object) -> BeltSettings:
    return BeltSettings.model_validate(settings.model_dump() | changes)


def from_board(settings: BeltSettings, board: PrintedBoard) -> CameraModel:
    poses = [Pose(), *board.hand_held_poses(settings, LEANING_PICTURES)]
    pictures = ((f"picture {n}", board.render(settings, pose, n)) for n, pose in enumerate(poses))
    return calibrate_from_board(pictures, Pattern(*board), Heights()).model


def with_master(settings: BeltSettings, base: CameraModel) -> CameraModel:
    belt = Belt(changed(settings, min_diameter_px=MASTER_PX, max_diameter_px=MASTER_PX, seed=settings.seed + 100))
    outer_mm = MASTER_PX * settings.mm_per_px
    master = Master(outer_mm, outer_mm * settings.bore_ratio, settings.part_height_mm)
    start = starting_model(master, (settings.width_px, settings.height_px), base)
    images = (belt.render(200 * n) for n in range(1, MASTER_FRAMES + 1))
    views = find_master(images, circle_finder(Config(), start), Calibration.from_model(start), with_bore=True)
    return calibrate_from_master(views, master, start, has_base=True).model


def errors_px(settings: BeltSettings, calibration: CalibrationSettings, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of the outer and inner diameter's error: for parts that crossed the line, and for still views."""
    job = Job(Config(calibration=calibration))
    belt = Belt(settings)
    pipeline = Pipeline(job)
    streamed, single = [], []
    for index in range(frames):
        records = pipeline.step(Frame(belt.render(index), index, index / settings.fps)).parts
        streamed += [_error(record, belt.placed(index), settings) for record in records if record.crossed]
    for index in range(200, 200 * (STILLS + 1), 200):
        records = Pipeline(job).inspect(belt.render(index)).parts
        measured = (record for record in records if record.measurement)
        single += [_error(record, belt.placed(index), settings) for record in measured]
    return np.array(streamed), np.array(single)


def _error(record: Part, placed: list[PlacedPart], settings: BeltSettings) -> list[float]:
    """Return a part's outer and inner error. One that was not measured is NaN, so that it shows in the figures."""
    if not record.measurement:
        return [math.nan, math.nan]
    part = min(placed, key=lambda one: math.hypot(one.x - record.x_px, one.y - record.y_px)).part
    sizes = record.measurement.mm
    truths = {"outer_diameter": 2 * part.outer_radius_px, "inner_diameter": 2 * part.inner_radius_px}
    return [sizes[name].value / settings.mm_per_px - px if name in sizes else math.nan for name, px in truths.items()]


def report(title: str, settings: BeltSettings, calibration: CalibrationSettings, frames: int) -> None:
    cells = [title, f"{settings.part_height_mm:g}"]
    for errors in errors_px(settings, calibration, frames):
        outer, inner = np.sqrt(np.mean(errors**2, axis=0))
        cells.append(f"{outer:.3f} / {inner:.3f} ({len(errors)})")
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=150)
    parser.add_argument("--tilt-deg", type=float, default=10)
    arguments = parser.parse_args()
    frames = arguments.frames
    camera = BeltSettings.model_validate(OPTICS | MOTION | {"seed": arguments.seed, "tilt_deg": arguments.tilt_deg})
    print("RMS error of the outer / inner diameter in px (number of parts)\n")
    print("| Calibration | Height, mm | At the line | One view, anywhere |\n|---|---|---|---|")
    report("mm_per_px alone", camera, CalibrationSettings(mm_per_px=camera.mm_per_px), frames)
    for board in BOARDS:
        model = from_board(camera, board)
        for height in (0, 12):
            calibration = CalibrationSettings(camera=model, part_height_mm=height)
            report(board.kind, changed(camera, part_height_mm=height), calibration, frames)
    for name, response in RESPONSES.items():
        settings = changed(camera, part_height_mm=12, **response)
        model = from_board(settings, BOARDS[0])
        report(f"{name}: chessboard", settings, CalibrationSettings(camera=model, part_height_mm=12), frames)
        report(f"{name}: and a master", settings, CalibrationSettings(camera=with_master(settings, model)), frames)


if __name__ == "__main__":
    main()
