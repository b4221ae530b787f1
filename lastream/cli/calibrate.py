"""`lastream calibrate board` and `lastream calibrate part`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lastream.cli.options import ConfigFile, require_opencv
from lastream.cli.terminal import say, warn
from lastream.teaching.defaults import LEAST_MM, LIVE_FRAMES, MAX_MM

app = typer.Typer(no_args_is_help=True, help="Make a calibration file, so that sizes come in millimetres.")


def _millimetres(name: str, help_text: str, least: float = LEAST_MM) -> Any:  # noqa: ANN401 - as typer.Option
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
    say(f"Saved    {out}; name it in the configuration, under calibration: file", "bold")
