"""`lastream inspect`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.options import ConfigFile, Out, get_ready, require_opencv
from lastream.cli.terminal import complain, say
from lastream.errors import LastreamError


def inspect(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="PNG, JPEG, TIFF, BMP, PNM or WebP files.")],
    config: ConfigFile = None,
    out: Out = None,
) -> None:
    """Find and measure the parts in still images, each on its own. With a recipe, judge them too."""
    require_opencv()
    from lastream.cli.summary import print_still, print_tally
    from lastream.config import load_config
    from lastream.config.job import Job
    from lastream.outputs.run_folder import check_unused
    from lastream.pipeline import Pipeline
    from lastream.station.stills import StillsRun, inspect_still

    job = Job(load_config(config))
    check_unused(out)
    get_ready(want_window=False, method=job.config.detector.method, gauging=job.gauges)
    pipeline, failures = Pipeline(job), 0
    with closing(StillsRun(job, out)) as run:
        for path in images:
            try:
                result = inspect_still(path, pipeline)
            except LastreamError as error:
                failures += 1
                complain(str(error))
            else:
                run.add(path, result)
                print_still(path, result)
    if run.folder:
        print_tally(run.tally)
        say(f"Results  {run.folder}")
    if failures and len(images) > 1:
        complain(f"{failures:,} of {len(images):,} images could not be inspected.")
    raise typer.Exit(1 if failures else 0)
