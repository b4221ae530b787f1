"""`lastream verify`, which tries a job on pictures of parts that are known to be good or bad."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import Checks, get_ready, require_opencv
from lastream.cli.terminal import say
from lastream.values.errors import InputError, LastreamError, SourceError
from lastream.values.wording import counted

if TYPE_CHECKING:
    from lastream.pipeline import Pipeline
    from lastream.sources.images import ImageFile

JOB = "A job file, or the .job.json file of one version."
GOOD = "Pictures in which every part is good. By default those of the job's challenge set."
BAD = "Pictures in which every part is bad. By default those of the job's challenge set."
MIN_GOOD = "The percentage of the good pictures that must pass; by default the job's challenge.min_good_percent, or 90."
KEEP = "If the job passes this test, save these folders as its challenge set, on which every later change is tried."


def verify(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help=JOB)],
    good: Annotated[Path | None, typer.Option("--good", metavar="FOLDER", help=GOOD)] = None,
    bad: Annotated[Path | None, typer.Option("--bad", metavar="FOLDER", help=BAD)] = None,
    min_good: Annotated[float | None, typer.Option("--min-good", metavar="PERCENT", help=MIN_GOOD)] = None,
    keep: Annotated[bool, typer.Option("--keep", help=KEEP)] = False,
    check: Checks = None,
) -> None:
    """Try a job on pictures of known parts. The exit status is 0 only if no bad one passes, and enough good ones do."""
    require_opencv()
    from lastream.config.job import Job
    from lastream.config.revision import require_job_file
    from lastream.inspection.check_loading import load_checks
    from lastream.pipeline import Pipeline
    from lastream.station.challenge import challenge_pictures

    if min_good is not None and not 0 <= min_good <= 100:
        raise InputError(f"--min-good is {min_good:g}, but must be from 0 to 100.")
    if keep:
        require_job_file(job_file)
    job = Job.of(job_file, load_checks(check or ()))
    challenge = job.config.challenge
    if not (good or bad):
        good = Path(challenge.good) if challenge.good else None
        bad = Path(challenge.bad) if challenge.bad else None
    if not (good or bad):
        raise InputError(f"{job_file} has no challenge set. Give --good and --bad, each a folder of pictures.")
    if not (job.judges or job.is_triggered):
        raise InputError(f"{job_file} has no part section, so it gives no verdicts to verify.")
    good_pictures = challenge_pictures(good, "good") if good else []
    bad_pictures = challenge_pictures(bad, "bad") if bad else []
    get_ready(want_window=False, method=job.config.detector.method, gauging=job.gauges)

    pipeline = Pipeline(job)
    say(f"Job      {job_file}, version {job.id}", "bold")
    min_percent = challenge.min_good_percent if min_good is None else min_good
    failures = _try_bad(pipeline, bad_pictures) + _try_good(pipeline, good_pictures, min_percent)
    if failures:
        not_kept = " Nothing was kept." if keep else ""
        raise LastreamError(f"The job fails: {'; '.join(failures)}.{not_kept}")
    if keep:
        _keep(job_file, good, bad, min_good)
    say("Result   the job passes this test", "bold")


def _try_bad(pipeline: "Pipeline", pictures: Sequence["ImageFile"]) -> list[str]:
    """Print each bad picture that is not rejected, and the total. Return the reasons why the job fails, if any."""
    from lastream.station.challenge import escapes_in
    from lastream.station.stills import inspect_still

    escaped = 0
    unjudged = 0
    for picture in pictures:
        try:
            escapes = escapes_in(picture, inspect_still(picture, pipeline))
        except (InputError, SourceError) as error:
            unjudged += 1
            say(f"UNJUDGED {error}", "red")
            continue
        if escapes:
            escaped += 1
        for escape in escapes:
            say(f"ESCAPE   {escape.text}", "red")
    if pictures:
        say(f"Bad      {len(pictures) - escaped - unjudged:,} of {counted(len(pictures), 'picture')} rejected")
    causes = {"not rejected": escaped, "could not be judged": unjudged}
    return [f"{counted(count, 'bad picture')} {cause}" for cause, count in causes.items() if count]


def _try_good(pipeline: "Pipeline", pictures: Sequence["ImageFile"], min_percent: float) -> list[str]:
    """Print each good picture that does not pass, and the total. Return the reason why the job fails, if any."""
    from lastream.station.challenge import why_rejected
    from lastream.station.stills import inspect_still

    if not pictures:
        return []
    passed = 0
    for picture in pictures:
        try:
            cause = why_rejected(inspect_still(picture, pipeline))
        except (InputError, SourceError) as error:
            say(f"UNJUDGED {error}", "yellow")
            continue
        if cause:
            say(f"REJECTED {picture.name}: {cause}", "yellow")
        else:
            passed += 1
    say(f"Good     {passed:,} of {counted(len(pictures), 'picture')} passed; {min_percent:g} % must pass")
    is_enough = 100 * passed >= min_percent * len(pictures)
    return [] if is_enough else [f"only {passed:,} of {counted(len(pictures), 'good picture')} passed"]


def _keep(job_file: Path, good: Path | None, bad: Path | None, min_good: float | None) -> None:
    """Save the folders in the job file as its challenge set."""
    from lastream.config import read_document
    from lastream.config.editing import with_key
    from lastream.station.admission import save_job
    from lastream.teaching.job_file import relative_path

    text = read_document(job_file).text
    for key, folder in (("good", good), ("bad", bad)):
        if folder:
            text = with_key(text, ("challenge", key), relative_path(job_file.parent, folder))
    if min_good is not None:
        text = with_key(text, ("challenge", "min_good_percent"), min_good)
    save_job(job_file, text, {}, "verify --keep")
    say(f"Kept     {job_file} names these pictures as its challenge set")
