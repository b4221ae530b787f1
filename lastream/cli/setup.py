"""`lastream setup`."""

import os
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.options import get_ready, noting_signals, require_opencv
from lastream.cli.terminal import note, say
from lastream.values.errors import require

SOURCES = "A camera, a video, a recorded run, a folder of pictures, rtsp://... or sim:"
JOB = "The job to open or to write. All files are saved in its folder."
HOST = "Listen on this address. Off loopback, LASTREAM_WEB_SECRET must be set."
POLL_S, GOODBYE_S = 0.1, 0.3


def setup(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    job: Annotated[Path, typer.Option("--job", metavar="FILE", help=JOB)] = Path("job.yaml"),
    port: Annotated[int, typer.Option("--port", metavar="PORT", min=1, max=65535, help="Of the page.")] = 8080,
    host: Annotated[str, typer.Option("--host", metavar="ADDRESS", help=HOST)] = "127.0.0.1",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
) -> None:
    """Set a station up in the browser: the picture, where to count, the part, its size, its limits. Then run it."""
    require_opencv()
    from lastream.config.links.web import WebSettings

    for library in WebSettings.libraries:
        require(library, WebSettings.extra)
    import webbrowser

    from lastream.cli.watching import run_to_end
    from lastream.config import load_config, parse_config
    from lastream.config.job import Job
    from lastream.offline.replay.recording import open_source_or_run
    from lastream.station.run import RunOptions
    from lastream.system.files import check_writable
    from lastream.web.setup.draft import Draft
    from lastream.web.setup.feed import open_feed
    from lastream.web.setup.server import SetupServer
    from lastream.web.setup.steps import Steps

    settings = parse_config({"outputs": {"web": {"host": host, "port": port}}}, "--host").outputs.web
    assert settings
    check_writable(job, overwrite=True, noun="job")
    draft = Draft(job)
    get_ready(False, draft.config.detector.method, gauging=True)
    with (
        closing(open_feed(source, draft.config)) as feed,
        closing(SetupServer(Steps(feed, draft), settings)) as server,
        noting_signals() as requests,
    ):
        note(f"The set-up is at {settings.url}. To end it, press Ctrl-C.")
        has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if has_screen and not no_browser:
            webbrowser.open(settings.url)
        while not (requests.stop or server.wants_run.wait(POLL_S)):
            pass
        time.sleep(GOODBYE_S)  # for the answer to reach the page
    say(f"Job      {draft.path}" if draft.is_saved else f"Job      not saved: {draft.path} is as it was", "bold")
    if server.wants_run.is_set():
        saved = Job(load_config(draft.path))
        opened = open_source_or_run(source, saved.config)
        options = RunOptions(realtime=not opened.live, config_file=draft.path, web_port=port, web_host=settings.host)
        run, summary = run_to_end(opened, saved, options, with_window=False)
        run.raise_failure(summary)
