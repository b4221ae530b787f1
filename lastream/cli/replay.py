"""`lastream replay`, which runs a recording again and compares the results with the original run's."""

from pathlib import Path
from typing import Annotated

import typer

from lastream import __version__
from lastream.cli.options import Checks, NoDisplay, Out, get_ready, require_opencv
from lastream.cli.terminal import note, warn

# Exit statuses.
OUTCOME_DIFFERS = 3
ONLY_NUMBERS_DIFFER = 4

CONFIG = "A job whose keys replace the run's, such as another recipe."
FAST = "Run as fast as possible, not at the recorded frame times."


def replay(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run that was made with --record.")],
    config: Annotated[Path | None, typer.Option("--config", metavar="FILE", help=CONFIG)] = None,
    out: Out = None,
    no_display: NoDisplay = False,
    fast: Annotated[bool, typer.Option("--fast", help=FAST)] = False,
    check: Checks = None,
) -> None:
    """Run a recording again and compare. The exit status is 3 if verdicts or counts differ, and 4 if only sizes do."""
    require_opencv()
    from lastream.cli.summary import print_comparison, print_recipe_changes, print_verdict_changes
    from lastream.cli.watching import run_to_end
    from lastream.config import load_config
    from lastream.config.job import Job
    from lastream.config.loading import with_calibration_loaded
    from lastream.config.sections import StorageSettings
    from lastream.config.version import Version
    from lastream.inspection.check_loading import load_checks
    from lastream.offline.replay.comparison import (
        CHANGES_FILE,
        check_tables,
        compare,
        compare_clips,
        late_start,
        write_changes,
    )
    from lastream.offline.replay.recording import RecordedSource, as_replay_of, checks_difference
    from lastream.outputs.run_folder import check_unused, read_run
    from lastream.station.run import RunOptions

    past, recorded_settings = read_run(run)
    checks = load_checks(check or ())
    if difference := checks_difference(past, checks):
        warn(difference)
    settings = load_config(config, recorded_settings)
    without_quota = settings.model_copy(update={"storage": StorageSettings()})
    job = Job(Version(with_calibration_loaded(without_quota), past.job_name), checks, number=past.job)
    source = RecordedSource(run, past, paced=not fast)
    check_tables(run)
    check_unused(out)
    options = as_replay_of(run, settings, RunOptions("replay", out), checks)
    start = late_start(run)
    if past.version != __version__:
        note(f"The run was made by lastream {past.version}, and this is {__version__}.")
    with_window = get_ready(not no_display, settings.detector.method, job.gauges or bool(past.job))
    again, totals = run_to_end(source, job, options, with_window)
    run_ended = past.totals is not None
    replay_ended = totals.ended == "end of source"
    if not (run_ended and replay_ended):
        cause = "The replay ended early" if run_ended else "The run was killed, or is still going"
        note(f"{cause}, so only the frames that both reached are compared.")
    print_recipe_changes(recorded_settings.part, settings.part)
    if past.around_s:
        note("The run kept only the seconds round its rejects and faults, so only their verdicts are compared.")
        verdicts = compare_clips(run, again.folder, 0 if job.is_triggered else past.around_s)
        print_verdict_changes(verdicts, again.folder / CHANGES_FILE)
        same_outcome = not verdicts.changes
        is_same = same_outcome
    else:
        comparison = compare(run, again.folder, run_ended, replay_ended, start)
        print_comparison(comparison, again.folder / CHANGES_FILE)
        verdicts = comparison.verdicts
        same_outcome = comparison.same_outcome
        is_same = comparison.same
    if verdicts.changes:
        write_changes(again.folder, verdicts.changes)
    again.raise_failure(totals)
    if not is_same:
        raise typer.Exit(ONLY_NUMBERS_DIFFER if same_outcome else OUTCOME_DIFFERS)
