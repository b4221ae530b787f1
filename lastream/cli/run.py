"""`lastream run`."""

from typing import Annotated

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, Out, Record, WebPort
from lastream.cli.page import note_page
from lastream.cli.startup import get_ready, require_opencv

SOURCES = (
    "A camera (0, /dev/video0, genicam:SERIAL, pylon:SERIAL), a video file, a folder of frames, rtsp://... or sim:"
)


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
    from lastream.assembly import Job, RunOptions
    from lastream.cli.watching import raise_failure, run_to_end
    from lastream.config import load_config
    from lastream.outputs.run_folder import check_unused
    from lastream.sources import open_source

    settings = load_config(config)
    job = Job(settings)
    check_unused(out)
    with_window = get_ready(not no_display, settings.detector.method, job.gauges)
    opened = open_source(source, settings.source, settings.simulator)
    options = RunOptions("run", out, record, realtime, max_frames, config, web_port=web, on_page=note_page)
    raise_failure(*run_to_end(opened, job, options, with_window))
