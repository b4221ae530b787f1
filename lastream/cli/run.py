"""`lastream run`, `lastream inspect` for stills, and `lastream cameras`, which lists the sources to run on."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.options import (
    Checks,
    ConfigFile,
    MaxFrames,
    NoDisplay,
    Out,
    Record,
    WebPort,
    get_ready,
    require_opencv,
)
from lastream.cli.terminal import complain, note, say, warn
from lastream.values.errors import InputError, SourceError
from lastream.values.lot import lot_name

SOURCES = (
    "A camera (0, /dev/video0, genicam:SERIAL, pylon:SERIAL), a video file, a folder of frames, rtsp://..., "
    "sim:, or env:NAME for the source in that variable"
)
IMAGES = "Picture files, such as PNG, JPEG, HEIC or TIFF, or folders of them."
JOBS = "A folder of numbered jobs, which a PLC or the web page selects from. --config then holds their shared keys."
LOT = "The lot's name, which is written in every row."
FIRST_JOB = "With --jobs: the number of the job to start with; by default the one that was last selected."


def run(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    config: ConfigFile = None,
    out: Out = None,
    no_display: NoDisplay = False,
    record: Record = False,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Play a file at its own rate, dropping frames as a camera would.")
    ] = False,
    max_frames: MaxFrames = None,
    web: WebPort = None,
    jobs: Annotated[Path | None, typer.Option("--jobs", metavar="FOLDER", help=JOBS)] = None,
    first_job: Annotated[int | None, typer.Option("--job", metavar="N", min=1, help=FIRST_JOB)] = None,
    lot: Annotated[str | None, typer.Option("--lot", metavar="NAME", help=LOT)] = None,
    check: Checks = None,
) -> None:
    """Count the circular parts in a camera stream or a video. With a recipe, gauge and judge them too."""
    require_opencv()
    from lastream.cli.operating import Operation
    from lastream.inspection.check_loading import load_checks
    from lastream.outputs.run_folder import check_unused
    from lastream.station.run import RunOptions

    if first_job and not jobs:
        raise InputError("--job chooses among --jobs. Give a single job's file with --config.")
    if lot:
        lot = lot_name(lot)
    check_unused(out)
    options = RunOptions("run", out, record, realtime, max_frames, config, web_port=web, lot=lot)
    checks = load_checks(check or ())
    Operation(source, options, want_window=not no_display, jobs=jobs, number=first_job, checks=checks).run()


def inspect(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE", help=IMAGES)],
    config: ConfigFile = None,
    out: Out = None,
    check: Checks = None,
) -> None:
    """Find and measure the parts in still images, each on its own. With a recipe, judge them too."""
    require_opencv()
    from lastream.cli.summary import print_still, print_tally, print_triggers
    from lastream.inspection.check_loading import load_checks
    from lastream.outputs.run_folder import check_unused
    from lastream.sources.images import pictures_in
    from lastream.station.admission import load_and_admit
    from lastream.station.inspection import Inspection

    check_unused(out)
    job = load_and_admit(config, warn, load_checks(check or ()))
    pictures = [picture for path in images for picture in pictures_in(path)]
    get_ready(want_window=False, method=job.config.detector.method, gauging=job.gauges)
    failures = 0
    with closing(Inspection(job, out, warn)) as inspection:
        for picture in pictures:
            try:
                print_still(picture, inspection.judge(picture))
            except (SourceError, InputError) as error:
                failures += 1
                complain(str(error))
    if inspection.folder:
        print_tally(inspection.totals)
        if inspection.triggers.counted:
            print_triggers("Pictures", inspection.triggers)
        say(f"Results  {inspection.folder}")
    if failures and len(pictures) > 1:
        complain(f"{failures:,} of {len(pictures):,} images could not be inspected.")
    raise typer.Exit(1 if failures else 0)


def cameras() -> None:
    """List the USB, GenICam and Basler cameras, each with the SOURCE that opens it."""
    require_opencv()
    from lastream.sources.opening import ListedCamera, list_cameras

    found, hints = list_cameras()
    if found:
        width = max(len(camera.source) for camera in [*found, ListedCamera("SOURCE", "")])
        say(f"{'SOURCE':{width}}  Camera", "bold")
        for source, model, obstacle in found:
            say(f"{source:{width}}  {model}" + (f" (cannot be opened now: {obstacle})" if obstacle else ""))
    else:
        say("No camera was found.")
    for hint in hints:
        note(hint)
