"""`lastream calibrate board` and `lastream calibrate part`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastream import __version__
from lastream.cli.options import ConfigFile, get_ready, require_opencv
from lastream.cli.terminal import note, say, warn
from lastream.values.errors import InputError, SourceError

if TYPE_CHECKING:
    import numpy as np

    from lastream.calibration.model import CalibrationResult
    from lastream.config import Config
    from lastream.sources.images import ImageFile

MAX_PICTURES = 100
MAX_MM = 100_000
LEAST_SIDE, MAX_SIDE = 3, 100
LIVE_FRAMES = 300

app = typer.Typer(no_args_is_help=True, help="Make a calibration file, so that sizes come in millimetres.")


def _millimetres(name: str, help_text: str, least: float = 0.001) -> Any:  # noqa: ANN401 - as typer.Option
    def parse(text: str) -> float:
        try:
            if least <= float(text) <= MAX_MM:
                return float(text)
        except ValueError:
            pass
        raise typer.BadParameter(f"{text} is not a number from {least:g} to {MAX_MM}, with a decimal point, no unit.")

    return typer.Option(name, metavar="MM", parser=parse, help=help_text)


OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The calibration file to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")]
PartHeight = Annotated[float | None, _millimetres("--part-height-mm", "Of the parts' top face above the belt.", 0)]
Distance = Annotated[float | None, _millimetres("--camera-distance-mm", "From the lens straight down to the belt.")]


@app.command()
def board(
    belt: Annotated[Path, typer.Option(metavar="PICTURE", help="The picture in which the board lies on the belt.")],
    pitch_mm: Annotated[float, _millimetres("--pitch-mm", "The side of a square, or from dot to dot.")],
    pictures: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PICTURE...", help="More pictures, or folders, with the board leaning."),
    ] = None,
    chessboard: Annotated[str | None, typer.Option(metavar="9x6", help="Its inner corners along each side.")] = None,
    dots: Annotated[str | None, typer.Option(metavar="9x6", help="Or the dots along each side of a grid.")] = None,
    board_height_mm: Annotated[float, _millimetres("--board-height-mm", "Of its face, lying on the belt.", 0)] = 0.0,
    part_height_mm: PartHeight = None,
    camera_distance_mm: Distance = None,
    out: OutFile = Path("camera.yaml"),
    overwrite: Overwrite = False,
) -> None:
    """From pictures of a chessboard or a dot grid. Corrects scale, lens distortion and tilt."""
    require_opencv()
    from lastream.calibration.board import Heights, Pattern, calibrate_from_board
    from lastream.sources.images import read_image
    from lastream.system.files import check_writable

    if (chessboard is None) == (dots is None):
        raise InputError("Give either --chessboard or --dots, with its size, as in --chessboard 9x6.")
    pattern = Pattern("chessboard" if dots is None else "dots", *_sides(chessboard or dots or ""), pitch_mm)
    paths = _picture_paths([belt, *(pictures or [])])
    if belt.is_dir():
        raise InputError(f"--belt must be the one picture in which the board lies on the belt, not the folder {belt}.")
    check_writable(out, overwrite, "calibration")
    heights = Heights(
        board_height_mm if part_height_mm is None else part_height_mm, board_height_mm, camera_distance_mm
    )
    _finish(calibrate_from_board(((str(path), read_image(path)) for path in paths), pattern, heights), out, overwrite)


@app.command()
def part(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Pictures of the part, or one source.")],
    outer_mm: Annotated[float, _millimetres("--outer-mm", "Its true outer diameter.")],
    inner_mm: Annotated[float | None, _millimetres("--inner-mm", "Its true bore, which gives the edge offset.")] = None,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="A board's calibration to build on.")] = None,
    part_height_mm: PartHeight = None,
    camera_distance_mm: Distance = None,
    config: ConfigFile = None,
    max_frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help=f"Read N frames; by default {LIVE_FRAMES} of a live source.")
    ] = None,
    out: OutFile = Path("camera.yaml"),
    overwrite: Overwrite = False,
) -> None:
    """From a master part of known size. Gives the scale, the edge offset, or both."""
    require_opencv()
    from lastream.calibration.file import read_model
    from lastream.calibration.model import Calibration
    from lastream.config import load_config
    from lastream.system.files import check_writable
    from lastream.teaching.master import Master, calibrate_from_master, circle_finder, find_master, starting_model

    if inner_mm and inner_mm >= outer_mm:
        raise InputError(f"--inner-mm is {inner_mm:g}, but must be less than --outer-mm, {outer_mm:g}.")
    master = Master(outer_mm, inner_mm, part_height_mm, camera_distance_mm)
    settings, base = load_config(config), read_model(calibration) if calibration else None
    check_writable(out, overwrite, "calibration")
    get_ready(want_window=False, method=settings.detector.method, gauging=True)
    images = _images(sources, settings, max_frames)
    first = next(images, None)
    if first is None:
        raise SourceError("The source gave no frame.")
    start = starting_model(master, (first.shape[1], first.shape[0]), base)
    detect = circle_finder(settings, start)
    views = find_master(chain([first], images), detect, Calibration.from_model(start), bool(inner_mm))
    _finish(calibrate_from_master(views, master, start, base is not None), out, overwrite)


def _sides(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,3})\s*[xX\u00d7]\s*(\d{1,3})\s*", text)
    if not match or not all(LEAST_SIDE <= int(side) <= MAX_SIDE for side in match.groups()):
        raise InputError(f"The board's size is {text}, but must be like 9x6, each from {LEAST_SIDE} to {MAX_SIDE}.")
    return int(match[1]), int(match[2])


def _picture_paths(given: list[Path]) -> list["ImageFile"]:
    """With folders and stacks opened, and each picture once."""
    from lastream.sources.images import pictures_in

    pictures = list(dict.fromkeys(picture for path in given for picture in pictures_in(path.resolve())))
    if len(pictures) > MAX_PICTURES:
        raise InputError(f"{len(pictures):,} pictures are more than the limit of {MAX_PICTURES}. About 15 are enough.")
    return pictures


def _images(sources: list[str], settings: "Config", max_frames: int | None) -> Iterator["np.ndarray"]:
    from lastream.sources import open_source
    from lastream.sources.images import IMAGE_SUFFIXES, pictures_in, read_image
    from lastream.sources.source import is_address

    if all(Path(spec).suffix.lower() in IMAGE_SUFFIXES and not is_address(spec) for spec in sources):
        yield from map(read_image, [each for spec in sources for each in pictures_in(Path(spec))][:max_frames])
        return
    if len(sources) > 1:
        raise InputError("Give either pictures, or one camera, video or folder.")
    with open_source(sources[0], settings.source, settings.simulator) as source:
        endless = source.live or (source.frame_count is None and sources[0].lower().startswith("sim:"))
        limit, count = max_frames or (LIVE_FRAMES if endless else None), 0
        note(f"Looking for the master in {f'up to {limit:,} frames of ' if limit else ''}{source.name}.")
        while count != limit and (frame := source.read()):
            for event in source.take_events():
                warn(event.message)
            count += 1
            yield frame.image


def _finish(outcome: "CalibrationResult", out: Path, overwrite: bool) -> None:
    from lastream.calibration.file import write_model

    lines = outcome.summary()
    for line in lines:
        say(line)
    for warning in outcome.warnings:
        warn(warning)
    made = f"A camera's calibration, made by lastream {__version__} on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC."
    again = "Calibrate again when the camera, its lens, its focus or the light changes."
    warnings = [f"Warning: {warning}" for warning in outcome.warnings]
    write_model(out, outcome.model, [made, again, "", *lines, *warnings], overwrite)
    say(f"Saved    {out}; name it in the configuration, under calibration: file", "bold")
