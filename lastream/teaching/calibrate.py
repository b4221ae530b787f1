"""`lastream.calibrate`: finds the scale in millimetres from a board or a master part. The commands call it too."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from numbers import Real
from pathlib import Path

import numpy as np

from lastream.calibration.board import LEAST_SIDE, MAX_SIDE, Heights, Pattern, calibrate_from_board
from lastream.calibration.result import CalibrationResult
from lastream.config.job import JobSpec
from lastream.sources.simulated import SimulatedSource
from lastream.station.stills import Snapshot, Still, frame_of
from lastream.teaching.blas import one_blas_thread
from lastream.teaching.defaults import LIVE_FRAMES, MAX_MM, MIN_MM
from lastream.teaching.footage import Footage, Picture, SourceSpec, frames_of, names_a_picture, stills_of
from lastream.teaching.frontend import Frontend
from lastream.teaching.given_job import CalibrationSpec, GivenJob, calibration_settings
from lastream.teaching.master import Master, calibrate_from_images
from lastream.values.errors import InputError
from lastream.values.wording import errors_worded_by

MAX_PICTURES = 100


def calibrate(
    source: SourceSpec,
    job: JobSpec = None,
    *,
    outer_mm: float | None = None,
    inner_mm: float | None = None,
    calibration: CalibrationSpec | None = None,
    chessboard: Sequence[int] | str | None = None,
    dots: Sequence[int] | str | None = None,
    pitch_mm: float | None = None,
    belt: Picture | None = None,
    board_height_mm: float | None = None,
    part_height_mm: float | None = None,
    camera_distance_mm: float | None = None,
    max_frames: int | None = None,
    frontend: Frontend | None = None,
) -> CalibrationResult:
    """Calibrate from a master part, with `outer_mm`, or from a board, with `pitch_mm`. It prints and saves nothing.

    Args:
        source: As for `teach`. Each picture or frame is looked at on its own. A board needs stills.
        job: For a master, the job whose region, detector and camera settings find it.
        outer_mm, inner_mm: The master's true diameter and, if it has one, its bore, which gives the edge offset.
        calibration: For a master, a board's calibration to build on: what `calibrate` returned, or its file.
        chessboard, dots: One of them, as (9, 6): the board's inner corners or dots along each side.
        pitch_mm: The side of a square, or the distance from dot to dot.
        belt: The picture in which the board lies on the belt. It is needed unless `source` is that one picture.
        board_height_mm: The height of the board's face above the belt, as it lies there.
        part_height_mm: The height of the parts' top face above the belt.
        camera_distance_mm: The distance from the lens straight down to the belt.
        max_frames: Read no more pictures than this; by default 300 of an endless source.
        frontend: Shows progress and warnings. The commands give one.

    Raises:
        LastreamError: An argument is wrong, or no calibration could be trusted. Lesser troubles are in the `warnings`.

    >>> import lastream
    >>> belt = "sim:paced=false,frames=1,start_fill=1,min_diameter_px=80,max_diameter_px=80"
    >>> camera = lastream.calibrate(next(lastream.open_source(belt)).image, outer_mm=20)
    >>> round(camera.mm_per_px, 3)
    0.25
    >>> camera.save("camera.yaml")
    """
    frontend = frontend or Frontend()
    with errors_worded_by(frontend.reword), one_blas_thread():
        _require_mm(MIN_MM, outer_mm=outer_mm, inner_mm=inner_mm, pitch_mm=pitch_mm)
        _require_mm(MIN_MM, camera_distance_mm=camera_distance_mm)
        _require_mm(0, board_height_mm=board_height_mm, part_height_mm=part_height_mm)
        if outer_mm is not None:
            board_arguments = {"chessboard": chessboard, "dots": dots, "pitch_mm": pitch_mm, "belt": belt}
            _refuse_unused("a master part", **board_arguments, board_height_mm=board_height_mm)
            master = Master(outer_mm, inner_mm, part_height_mm, camera_distance_mm)
            result = _from_master(source, max_frames, master, job, calibration, frontend)
        elif pitch_mm is not None:
            _refuse_unused("a board", inner_mm=inner_mm, calibration=calibration, job=job)
            pattern = _pattern(chessboard, dots, pitch_mm)
            board_mm = board_height_mm or 0.0
            heights = Heights(board_mm if part_height_mm is None else part_height_mm, board_mm, camera_distance_mm)
            pictures = ((str(still), frame_of(still).image) for still in _board_stills(source, max_frames, belt))
            result = calibrate_from_board(pictures, pattern, heights)
        else:
            raise InputError(
                "Give --outer-mm for a master part, or --pitch-mm with --chessboard or --dots for a board."
            )
    return result._replace(warnings=[frontend.reword(each) for each in (*frontend.warnings, *result.warnings)])


def _require_mm(min_mm: float, **lengths: object) -> None:
    """Raise InputError unless each of these arguments is None, or a length in range."""
    for name, length in lengths.items():
        is_number = isinstance(length, Real) and not isinstance(length, bool)
        if length is not None and not (is_number and min_mm <= length <= MAX_MM):  # type: ignore[operator]
            raise InputError(f"`{name}` must be a number from {min_mm:g} to {MAX_MM}, not {length!r}.")


def _refuse_unused(target: str, **arguments: object) -> None:
    """Raise InputError if any of these arguments was given."""
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"`{name}` has no use in calibrating from {target}. Leave it out.")


def _from_master(
    source: SourceSpec,
    max_frames: int | None,
    master: Master,
    job: JobSpec,
    calibration: CalibrationSpec | None,
    frontend: Frontend,
) -> CalibrationResult:
    if master.inner_mm and master.inner_mm >= master.outer_mm:
        raise InputError(f"--inner-mm is {master.inner_mm:g}, but must be less than --outer-mm, {master.outer_mm:g}.")
    config = GivenJob.of(job).config()
    base = None if calibration is None else calibration_settings(calibration).resolved(Path()).camera
    if isinstance(source, str | os.PathLike) and names_a_picture(os.fspath(source)):
        source = [source]  # one picture cannot be opened as a stream
    footage = Footage(source, stream=True, max_frames=max_frames)
    frontend.prepare(config, may_watch=False)
    with footage.open(config) as opened:
        is_endless = opened.live or (opened.frame_count is None and isinstance(opened, SimulatedSource))
        if max_frames is None and is_endless:
            max_frames = LIVE_FRAMES
        if footage.spec:
            extent = f"up to {max_frames:,} frames of " if max_frames else ""
            frontend.note(f"Looking for the master in {extent}{opened.name}.")
        images = (frame.image for frame in islice(frames_of(opened, frontend.warn), max_frames))
        return calibrate_from_images(images, master, config, base)


def _pattern(chessboard: Sequence[int] | str | None, dots: Sequence[int] | str | None, pitch_mm: float) -> Pattern:
    """Describe the board, whose size is given as "9x6" or as (9, 6). Raises InputError."""
    if (chessboard is None) == (dots is None):
        raise InputError("Give either --chessboard or --dots, with the board's size, such as 9x6.")
    size = dots if chessboard is None else chessboard
    text = "x".join(map(str, size)) if isinstance(size, tuple | list | np.ndarray) else str(size)
    match = re.fullmatch(r"\s*(\d{1,3})\s*[xX\u00d7]\s*(\d{1,3})\s*", text)
    if not match or not all(LEAST_SIDE <= int(side) <= MAX_SIDE for side in match.groups()):
        like = "9x6" if isinstance(size, str) else "(9, 6)"
        raise InputError(f"The board's size is {size}, but must be like {like}, each from {LEAST_SIDE} to {MAX_SIDE}.")
    return Pattern("dots" if chessboard is None else "chessboard", int(match[1]), int(match[2]), pitch_mm)


def _board_stills(source: SourceSpec, max_frames: int | None, belt: Picture | None) -> list[Still]:
    """Return each picture of the board once, with the one in which it lies on the belt first."""
    footage = Footage(source, max_frames=max_frames)
    if not footage.stills:
        raise InputError(f"A board is calibrated from pictures or a folder of them, and {footage.name} is neither.")
    if belt is None and len(footage.stills) > 1:
        raise InputError("Say in which picture the board lies on the belt, with --belt.")
    if isinstance(belt, str | os.PathLike) and os.path.isdir(belt):  # noqa: PTH112 - unlike Path's, never raises
        raise InputError(f"--belt must be the one picture in which the board lies on the belt, not the folder {belt}.")
    on_belt = [] if belt is None else stills_of([belt], "belt")
    distinct: dict[object, Still] = {}
    for still in (*on_belt, *footage.stills):
        key = hash(still.frame.image.tobytes()) if isinstance(still, Snapshot) else os.path.realpath(str(still))
        distinct.setdefault(key, still)
    if len(distinct) > MAX_PICTURES:
        raise InputError(f"{len(distinct):,} pictures are more than the limit of {MAX_PICTURES}. About 15 are enough.")
    return list(distinct.values())
