"""A small simulated camera with a distorting lens and a tilt, and pictures of boards through it."""

from functools import cache

from lastream.simulation.belt import BeltSettings
from lastream.simulation.boards import Pose, PrintedBoard

SIZES = {"width_px": 640, "height_px": 400, "min_diameter_px": 50, "max_diameter_px": 70, "parts_in_view": 8}
OPTICS = {"distortion": 0.06, "tilt_deg": 10, "tilt_direction_deg": 60, "camera_distance_mm": 200}
CHESSBOARD = PrintedBoard("chessboard", 11, 7, 9.0)
DOTS = PrintedBoard("dots", 11, 7, 9.0)


def camera(**changes):
    return BeltSettings(**SIZES | OPTICS | {"start_fill": 1} | changes)


@cache
def board_pictures(board):
    """Return pictures of a board. In the first it lies on the belt, and in the others it is tilted."""
    poses = [Pose(), *board.hand_held_poses(camera(), 8)]
    return [board.render(camera(), pose, number) for number, pose in enumerate(poses)]
