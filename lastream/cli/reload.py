"""`lastream reload`, which makes running stations read their job again."""

from pathlib import Path
from typing import Annotated

import typer

from lastream.cli.options import require_opencv
from lastream.cli.terminal import complain, say
from lastream.values.errors import InputError

JOB = "The job file that the station was given with --config. With --jobs, the file of the active job."


def reload(job_file: Annotated[Path, typer.Argument(metavar="JOB", help=JOB)]) -> None:
    """Make the stations that run a job read it again, and show whether they accepted it."""
    require_opencv()
    from lastream.station.reloading import request_reload

    if not job_file.is_file():
        raise InputError(f"There is no job file {job_file}.")
    answers = request_reload(job_file)
    for run_id, answer in answers.items():
        if answer.refusal:
            complain(f"Run {run_id} refused {job_file}, and keeps version {answer.job_id}. {answer.refusal}")
        else:
            say(f"Reloaded {job_file} in run {run_id}, as version {answer.job_id}.", "bold")
    raise typer.Exit(1 if any(answer.refusal for answer in answers.values()) else 0)
