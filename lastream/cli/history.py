"""`lastream history`, which lists a job's versions and restores one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import require_opencv
from lastream.cli.terminal import say, warn
from lastream.values.errors import ConfigError, InputError

if TYPE_CHECKING:
    from lastream.config.history import History

RESTORE = "Make this version the job again. Give its job_id, the start of that id, or its .job.json file."


def history(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help="A job file.")],
    wanted: Annotated[str | None, typer.Option("--restore", metavar="JOB_ID", help=RESTORE)] = None,
) -> None:
    """List a job's versions, with when each was made, by whom and what changed. Or restore one."""
    require_opencv()
    from lastream.config.history import History
    from lastream.config.revision import require_job_file
    from lastream.config.version import is_version_file, read_version
    from lastream.station.admission import restore

    require_job_file(job_file)
    if job_file.is_dir():
        raise InputError(f"{job_file} is a folder. Give one job's file.")
    job_history = History(job_file)
    if wanted is None:
        _print_versions(job_history)
        return
    version = read_version(Path(wanted)) if is_version_file(Path(wanted)) else job_history.find(wanted)
    restore(job_file, version)
    say(f"Restored {job_file} is version {version.job_id}. A running station needs a reload or a restart.", "bold")
    if version.station:
        sections = ", ".join(sorted(version.station.model_fields_set))
        warn(f"That version also had keys from its station's own file, under {sections}. They were not restored.")


def _print_versions(job_history: "History") -> None:
    entries = job_history.entries()
    if not (entries or job_history.job_file.exists()):
        raise InputError(f"There is no job {job_history.job_file}, and no history of one.")
    for entry in entries:
        say(f"{entry.job_id}  {entry.time_utc.astimezone():%Y-%m-%d %H:%M:%S %z}  {entry.who}  {entry.how}", "bold")
        for change in entry.changes:
            say(f"    {change}")
    _print_present(job_history)
    if entries:
        say(f"Files    {job_history.file_of('JOB_ID')}; you can give one to --config on any station")


def _print_present(job_history: "History") -> None:
    """Print how the job file differs from the latest version. An edit becomes a version only once it is used."""
    from lastream.config.loading import load_version
    from lastream.config.version import differences

    latest = job_history.latest()
    try:
        present = load_version(job_history.job_file, latest.station if latest else None)
    except ConfigError as error:
        say(f"Now      the file cannot be used. {error}", "red")
        return
    is_as_stored = latest is not None and (latest.job_id, latest.text) == (present.job_id, present.text)
    changes = differences(latest.config, present.config) if latest and not is_as_stored else []
    is_recorded = latest is not None and not changes
    say(f"Now      {present.job_id}" + ("" if is_recorded else ", which has not been used yet"))
    for change in changes:
        say(f"    {change}")
