"""`lastream teach`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay
from lastream.cli.startup import get_ready, require_opencv
from lastream.cli.terminal import complain, counted, note, say
from lastream.errors import LastreamError, OutputError

if TYPE_CHECKING:
    from lastream.assembly import Job
    from lastream.inspection.teaching import Lesson, Sample

SOURCES = "A camera, a video, rtsp://..., sim:, a still image or a folder of stills"
LIVE_PARTS, MOST_PARTS = 100, 100_000
PARTS = f"Stop after N parts; by default {LIVE_PARTS} from a live source, and all of a file."


def teach(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    config: ConfigFile = None,
    out: Annotated[Path, typer.Option("--out", metavar="RECIPE", help="The file to write.")] = Path("recipe.yaml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    parts: Annotated[int | None, typer.Option("--parts", metavar="N", min=1, max=MOST_PARTS, help=PARTS)] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Take a folder for a belt's frames, not stills.")] = False,
    no_display: NoDisplay = False,
    max_frames: MaxFrames = None,
) -> None:
    """Watch good parts and write a recipe that passes them. Also says how to improve the picture."""
    require_opencv()
    from lastream.assembly.teaching import job_text, still_paths, teaching_job
    from lastream.config import load_config
    from lastream.inspection.teaching import learn
    from lastream.outputs import recipe_file
    from lastream.sources import safe_name

    settings = load_config(config)
    job = teaching_job(settings)
    recipe_file.check_writable(out, overwrite)
    stills = [] if stream else still_paths(source)[:max_frames]
    with_window = get_ready(not (no_display or stills), settings.detector.method, gauging=True)
    if stills:
        samples, failure = _from_stills(stills, job, parts or MOST_PARTS)
    else:
        samples, failure = _from_stream(source, job, parts, max_frames, out.parent if with_window else None)
    if failure and not samples:
        raise failure
    lesson = learn(samples)
    _print_lesson(lesson)
    text = job_text(lesson, safe_name(source), settings, out)
    try:
        recipe_file.write(out, text, overwrite)
    except OutputError:
        say(f"This is the recipe. Keep it:\n{text}")
        raise
    say(f"Recipe   {out}; give it to `run` or `inspect` with --config", "bold")
    if failure:
        raise failure


def _from_stills(paths: list[Path], job: "Job", wanted: int) -> tuple[list["Sample"], Exception | None]:
    from lastream.assembly.teaching import still_samples

    if len(paths) > 1:
        note(f"Reading {len(paths):,} stills, each on its own. If they are a belt's frames, add --stream.")
    samples: list[Sample] = []
    failures = 0
    for path in paths:
        try:
            samples += still_samples(path, job)
        except LastreamError as error:
            failures += 1
            complain(str(error))
        if len(samples) >= wanted:
            break
    failure = LastreamError(f"{failures:,} of {counted(len(paths), 'image')} could not be used.")
    return samples[:wanted], failure if failures else None


def _from_stream(
    spec: str, job: "Job", wanted: int | None, max_frames: int | None, snapshots: Path | None
) -> tuple[list["Sample"], Exception | None]:
    from lastream.cli.signals import noting_signals
    from lastream.cli.watching import watch
    from lastream.outputs.samples import Samples
    from lastream.runtime.station import Station
    from lastream.sources import open_source

    pipeline = job.pipeline()
    source = open_source(spec, job.config.source, job.config.simulator)
    wanted = wanted or (LIVE_PARTS if source.live or spec.lower().startswith("sim:") else MOST_PARTS)
    seen = Samples(wanted)
    station = Station(source, pipeline, [seen], max_frames=max_frames)
    goal = counted(wanted, "good part") if wanted < MOST_PARTS else "good parts"
    with noting_signals() as requests:
        note(f"Watching {source.name} for {goal}. To finish sooner, press Ctrl-C{' or q' if snapshots else ''}.")
        watch(station, source, max_frames, snapshots, lambda: requests.stop or seen.enough)
    return seen.samples, station.error


def _print_lesson(lesson: "Lesson") -> None:
    from lastream.inspection.teaching.text import limit_text, seen_text, stray_lines

    left_out = f", and {len(lesson.strays):,} left out as unlike them" if lesson.strays else ""
    say(f"Parts    {lesson.used:,} used{left_out}", "bold")
    for line in stray_lines(lesson):
        say(f"         {line}", "yellow")
    for number, taught in enumerate(lesson.taught):
        say(f"{'' if number else 'Limits':9}{limit_text(taught):48} seen {seen_text(taught)}")
    for finding in lesson.optics:
        say(f"{finding.topic:9}{finding}", "yellow" if finding.advice else None)
    for warning in lesson.warnings:
        say(f"Warning  {warning}", "yellow")
