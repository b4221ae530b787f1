"""`lastream setup`, which makes or changes a job in the browser."""

from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.options import require_opencv
from lastream.values.errors import require

SOURCES = "A camera, a video, a recorded run, a folder of pictures, rtsp://... or sim:"
JOB = "The job file to open or to create. All other files are saved in its folder."
PORT = "The port of the web page."
HOST = "The address to listen on. For any but a loopback address, LASTREAM_WEB_SECRET must be set."


def setup(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    job: Annotated[Path, typer.Option("--job", metavar="FILE", help=JOB)] = Path("job.yaml"),
    port: Annotated[int, typer.Option("--port", metavar="PORT", min=1, max=65535, help=PORT)] = 8080,
    host: Annotated[str, typer.Option("--host", metavar="ADDRESS", help=HOST)] = "127.0.0.1",
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
) -> None:
    """Set a station up in the browser: the picture, where to count, the part, its size, its limits. Then run it."""
    require_opencv()
    from lastream.config.links.web import WebSettings, web_secret

    for library in WebSettings.libraries:
        require(library, WebSettings.extra)
    from lastream.cli.operating import Operation
    from lastream.config import parse_config
    from lastream.station.run import RunOptions
    from lastream.system.files import check_writable

    settings = parse_config({"outputs": {"web": {"host": host, "port": port}}}, "--host").outputs.web
    assert settings
    check_writable(job, overwrite=True, noun="job")
    # Whoever may change the job may also command its run. With no secret, the page is served only on this machine.
    options = RunOptions(config_file=job, web_port=port, web_host=settings.host, web_allow_commands=not web_secret())
    Operation(source, options).set_up(settings, opens_browser=not no_browser)
