"""`lastream calibrate board` and `lastream calibrate part`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lastream.cli.options import ConfigFile, require_opencv
from lastream.cli.terminal import say, warn
from lastream.teaching.defaults import LIVE_FRAMES, MAX_MM, MIN_MM

app = typer.Typer(no_args_is_help=True, help="Make a calibration file, so that sizes are given in millimetres.")

BELT = "The picture in which the board lies flat on the belt."
PITCH = "The side of one square, or the distance between neighbouring dots."
PICTURES = "More pictures, or folders of them, with the board tilted in different directions."
CHESSBOARD = "For a chessboard: the number of inner corners along each side."
DOTS = "For a dot grid: the number of dots along each side."
BOARD_HEIGHT = "The height of the board's face above the belt."
PART_HEIGHT = "The height of the parts' top face above the belt."
DISTANCE = "The distance from the lens straight down to the belt."
MASTER_SOURCES = "Pictures of the master part, or one camera or video that shows it."
BORE = "The master's true bore diameter, from which the edge offset is measured."
BOARD_FILE = "A calibration from `calibrate board` to build on."


def _millimetres(name: str, help_text: str, least: float = MIN_MM) -> Any:  # noqa: ANN401 - as typer.Option
    """Return an option that takes a length in millimetres."""

    def parse(text: str) -> float:
        try:
            if least <= float(text) <= MAX_MM:
                return float(text)
        except ValueError:
            pass
        raise typer.BadParameter(
            f"{text} is not a number from {least:g} to {MAX_MM}. Write it with a decimal point, and without a unit."
        )

    return typer.Option(name, metavar="MM", parser=parse, help=help_text)


OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The calibration file to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")]
PartHeight = Annotated[float | None, _millimetres("--part-height-mm", PART_HEIGHT, least=0)]
Distance = Annotated[float | None, _millimetres("--camera-distance-mm", DISTANCE)]


@app.command()
def board(
    belt: Annotated[Path, typer.Option(metavar="PICTURE", help=BELT)],
    pitch_mm: Annotated[float, _millimetres("--pitch-mm", PITCH)],
    pictures: Annotated[list[Path] | None, typer.Argument(metavar="PICTURE", help=PICTURES)] = None,
    chessboard: Annotated[str | None, typer.Option(metavar="9x6", help=CHESSBOARD)] = None,
    dots: Annotated[str | None, typer.Option(metavar="9x6", help=DOTS)] = None,
    board_height_mm: Annotated[float, _millimetres("--board-height-mm", BOARD_HEIGHT, least=0)] = 0.0,
    part_height_mm: PartHeight = None,
    camera_distance_mm: Distance = None,
    out: OutFile = Path("camera.yaml"),
    overwrite: Overwrite = False,
) -> None:
    """Calibrate from pictures of a chessboard or a dot grid. This corrects scale, lens distortion and tilt."""
    _calibrate(
        [path.resolve() for path in (belt, *(pictures or []))],
        out,
        overwrite,
        belt=belt.resolve(),
        chessboard=chessboard,
        dots=dots,
        pitch_mm=pitch_mm,
        board_height_mm=board_height_mm,
        part_height_mm=part_height_mm,
        camera_distance_mm=camera_distance_mm,
    )


@app.command()
def part(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=MASTER_SOURCES)],
    outer_mm: Annotated[float, _millimetres("--outer-mm", "The master's true outer diameter.")],
    inner_mm: Annotated[float | None, _millimetres("--inner-mm", BORE)] = None,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help=BOARD_FILE)] = None,
    part_height_mm: PartHeight = None,
    camera_distance_mm: Distance = None,
    config: ConfigFile = None,
    max_frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help=f"Read N frames; by default {LIVE_FRAMES} of a live source.")
    ] = None,
    out: OutFile = Path("camera.yaml"),
    overwrite: Overwrite = False,
) -> None:
    """Calibrate from a master part of known size. This gives the scale, the edge offset, or both."""
    _calibrate(
        sources if len(sources) > 1 else sources[0],
        out,
        overwrite,
        job=config,
        outer_mm=outer_mm,
        inner_mm=inner_mm,
        calibration=calibration,
        part_height_mm=part_height_mm,
        camera_distance_mm=camera_distance_mm,
        max_frames=max_frames,
    )


def _calibrate(source: list[Path] | list[str] | str, out: Path, overwrite: bool, **arguments: Any) -> None:  # noqa: ANN401 - as `calibrate`
    require_opencv()
    from lastream.cli.frontend import TerminalFrontend
    from lastream.system.files import check_writable
    from lastream.teaching.calibrate import calibrate

    check_writable(out, overwrite, "calibration")
    result = calibrate(source, **arguments, frontend=TerminalFrontend())
    for line in result.summary():
        say(line)
    for warning in result.warnings:
        warn(warning)
    result.save(out, overwrite=overwrite)
    say(f"Saved    {out}; to use it, name it in the job as `file` under `calibration`", "bold")
