"""`lastream run`, `lastream demo` and `lastream cameras`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, Out, Record, WebPort, get_ready, require_opencv
from lastream.cli.terminal import note, say

if TYPE_CHECKING:
    pass


SOURCES = (
    "A camera (0, /dev/video0, genicam:SERIAL, pylon:SERIAL), a video file, a folder of frames, rtsp://... or sim:"
)


HEADLESS_FRAMES = 480


# MERGED Telling the user where the live page is.


# MERGED `lastream run`.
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
) -> None:
    """Count the circular parts in a camera stream or a video. With a recipe, gauge and judge them too."""
    require_opencv()
    from lastream.cli.watching import run_to_end
    from lastream.config import load_config
    from lastream.config.job import Job
    from lastream.outputs.run_folder import check_unused
    from lastream.sources import open_source
    from lastream.station.run import RunOptions

    settings = load_config(config)
    job = Job(settings)
    check_unused(out)
    with_window = get_ready(not no_display, settings.detector.method, job.gauges)
    opened = open_source(source, settings.source, settings.simulator)
    options = RunOptions("run", out, record, realtime, max_frames, config, web_port=web)
    finished, summary = run_to_end(opened, job, options, with_window)
    finished.raise_failure(summary)


# MERGED `lastream demo`.
def demo(
    out: Out = None,
    no_display: NoDisplay = False,
    record: Record = False,
    max_frames: MaxFrames = None,
    web: WebPort = None,
) -> None:
    """Inspect washers on a simulated belt, with nothing to set up. With no window or page it ends after 8 s."""
    require_opencv()
    from lastream.cli.demo_job import demo_config, score
    from lastream.cli.summary import print_score
    from lastream.cli.watching import run_to_end
    from lastream.config.job import Job
    from lastream.outputs.run_folder import check_unused
    from lastream.simulation.belt import Belt
    from lastream.sources import open_source
    from lastream.station.run import RunOptions

    check_unused(out)
    with_window = get_ready(not no_display, gauging=True)
    config = demo_config(None if with_window or web else HEADLESS_FRAMES)
    job, options = Job(config), RunOptions("demo", out, record, max_frames=max_frames, web_port=web)
    run, totals = run_to_end(open_source("sim:", belt=config.simulator), job, options, with_window)
    run.raise_failure(totals)
    print_score(score(run.folder, Belt(config.simulator), totals.ended == "end of source"))


# MERGED `lastream cameras`.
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
