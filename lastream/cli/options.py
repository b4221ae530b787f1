"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="A YAML configuration. Every key has a default.")
]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Where results go; by default a new folder in recordings/.")
]
NoDisplay = Annotated[bool, typer.Option("--no-display", help="Open no window.")]
Record = Annotated[bool, typer.Option("--record", help="Save the overlay video, and the raw frames for a replay.")]
WebPort = Annotated[
    int | None,
    typer.Option("--web", metavar="PORT", min=1, max=65535, help="Serve a live page, and /metrics, on this port."),
]
MaxFrames = Annotated[int | None, typer.Option("--max-frames", metavar="N", min=1, help="Stop after N frames.")]
