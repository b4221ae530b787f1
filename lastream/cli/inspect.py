"""`lastream inspect`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import ConfigFile, Out
from lastream.cli.startup import get_ready, require_opencv
from lastream.cli.terminal import complain, counted, say
from lastream.errors import LastreamError

if TYPE_CHECKING:
    from lastream.outputs.stills import Still

LISTED_PARTS = 30


def inspect(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="PNG, JPEG, TIFF, BMP, PNM or WebP files.")],
    config: ConfigFile = None,
    out: Out = None,
) -> None:
    """Find and measure the circles in still images, each on its own."""
    require_opencv()
    from lastream.assembly import StillsRun, inspect_still
    from lastream.config import load_config
    from lastream.outputs.run_folder import check_unused

    settings = load_config(config)
    check_unused(out)
    get_ready(want_window=False, method=settings.detector.method)
    failures = 0
    with closing(StillsRun(settings, out)) as run:
        for path in images:
            try:
                still = inspect_still(path, settings)
            except LastreamError as error:
                failures += 1
                complain(str(error))
            else:
                run.add(still)
                _print_parts(still)
    if run.folder:
        say(f"Results  {run.folder}")
    if failures and len(images) > 1:
        complain(f"{failures:,} of {len(images):,} images could not be inspected.")
    raise typer.Exit(1 if failures else 0)


def _print_parts(still: "Still") -> None:
    say(f"{still.path}: {counted(len(still.parts), 'part')}, {counted(sum(map(len, still.parts)), 'circle')}", "bold")
    if still.parts:
        for row in [("part", "x px", "y px", "outer px", "inner px", "score"), *still.part_rows()[:LISTED_PARTS]]:
            say("".join(f"{cell:>11}" for cell in row))
    if len(still.parts) > LISTED_PARTS:
        say(f"  and {len(still.parts) - LISTED_PARTS:,} more in parts.csv")
