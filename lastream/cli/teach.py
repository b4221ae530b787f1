"""`lastream teach`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, get_ready, noting_signals, require_opencv
from lastream.cli.terminal import complain, counted, note, say
from lastream.errors import InputError, LastreamError, OutputError

if TYPE_CHECKING:
    from lastream.config import Config
    from lastream.ovals.part_model import PartModelSettings
    from lastream.teaching.lesson import Lesson
    from lastream.teaching.samples import Sample


SOURCES = "A camera, a video, rtsp://..., sim:, a still image or a folder of stills"
LIVE_PARTS, MOST_PARTS = 100, 100_000
PARTS = f"Stop after N parts; by default {LIVE_PARTS} from a live source, and all of a file."
EXAMPLE = "Point at the part: a frame, from 0, and the top left corner, width and height of a box round one."
BAD = "Pictures of bad parts, which the recipe must reject."
ADD = "Add these good parts, such as rejects that proved good, to the appearance model of --config."


def teach(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    config: ConfigFile = None,
    out: Annotated[Path, typer.Option("--out", metavar="RECIPE", help="The file to write.")] = Path("recipe.yaml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    parts: Annotated[int | None, typer.Option("--parts", metavar="N", min=1, max=MOST_PARTS, help=PARTS)] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Take a folder for a belt's frames, not stills.")] = False,
    example: Annotated[str | None, typer.Option("--example", metavar="FRAME:X,Y,W,H", help=EXAMPLE)] = None,
    bad: Annotated[Path | None, typer.Option("--bad", metavar="FOLDER", help=BAD)] = None,
    add: Annotated[bool, typer.Option("--add", help=ADD)] = False,
    no_display: NoDisplay = False,
    max_frames: MaxFrames = None,
) -> None:
    """Watch good parts and write a job that passes them and rejects anything else. Also judges the picture."""
    require_opencv()
    from lastream.config.job import Job
    from lastream.files import check_writable
    from lastream.sources import safe_name
    from lastream.teaching.example import BoxedPart, with_example
    from lastream.teaching.job_file import model_path
    from lastream.teaching.samples import still_paths
    from lastream.teaching.trial import bad_pictures, try_bad_parts

    boxed, bad_paths = None if example is None else BoxedPart.parse(example), bad_pictures(bad) if bad else []
    stills = [] if stream else still_paths(source)[:max_frames]
    if add:
        _add(source, stills, config, bad_paths)
        return
    settings = _settings_of(config)
    Job(settings)  # its mistakes show before anything loads
    check_writable(out, overwrite)
    check_writable(model_path(out), overwrite, "model")
    with_window = get_ready(not (no_display or stills), settings.detector.method, gauging=True)
    if boxed:
        settings, is_found = with_example(settings, boxed, boxed.read(source, stills, settings))
        if not is_found:
            note("No outline was found that fills the example's box, so the box itself stands for the part.")
    if stills:
        shown = _from_stills(stills, settings, parts or MOST_PARTS)
    else:
        shown = _from_stream(source, settings, not boxed, parts, max_frames, out.parent if with_window else None)
    if shown.failure and not shown.samples:
        raise shown.failure
    settings = settings.model_copy(update={"part_model": shown.model})
    lesson = _learn(shown, settings, boxed is not None, is_stream=not stills)
    if lesson and bad_paths:
        lesson = try_bad_parts(lesson, settings, bad_paths)
    _print(lesson, shown.model)
    _write(lesson, safe_name(source), settings, out, overwrite)
    if shown.failure:
        raise shown.failure
    if bad_paths and not lesson:
        raise LastreamError("This job only counts, so it does not reject the bad parts.")
    _refuse_escapes(lesson.proof.escapes if lesson else ())


def _settings_of(job_file: Path | None) -> "Config":
    """Less what teaching replaces. The model in a job that only counts stays, as it says which objects are the part."""
    from lastream.config import load_config
    from lastream.config.document import Document

    judges = job_file is not None and "part" in Document(job_file).sections
    return load_config(job_file, without=("part", "part_model") if judges else ())


class _Shown(NamedTuple):
    samples: list["Sample"]
    model: "PartModelSettings | None"
    failure: Exception | None


def _learn(shown: _Shown, settings: "Config", has_example: bool, is_stream: bool) -> "Lesson | None":
    """None for parts that can be counted but not judged."""
    from lastream.config.job import Job
    from lastream.teaching.lesson import learn
    from lastream.teaching.samples import KIND_SHARE

    if has_example and not shown.samples:
        raise InputError("No part like the example was seen. Check that its box fits one whole part in that frame.")
    is_rough = is_stream and sum(sample.is_gauged for sample in shown.samples) < KIND_SHARE * len(shown.samples)
    if is_rough and has_example:
        why_not = (
            "The parts are too oval or ragged to gauge. To judge their look, teach again with this job as --config."
        )
    else:
        try:
            return learn(shown.samples, Job(settings).calibration)
        except InputError as error:
            if not (has_example or (is_rough and shown.model)):
                raise
            why_not = str(error)
    say(f"Limits   none, so this job counts parts and judges none. {why_not}", "yellow")
    return None


def _from_stills(paths: list[Path], settings: "Config", wanted: int) -> _Shown:
    from lastream.teaching.samples import gather_stills

    if len(paths) > 1:
        note(f"Reading {len(paths):,} stills, each on its own. If they are a belt's frames, add --stream.")
    samples, errors = gather_stills(paths, settings, wanted)
    for error in errors:
        complain(str(error))
    failure = LastreamError(f"{len(errors):,} of {counted(len(paths), 'image')} could not be used.")
    return _Shown(samples, settings.part_model, failure if errors else None)


def _from_stream(
    spec: str, settings: "Config", all_objects: bool, wanted: int | None, max_frames: int | None, snapshots: Path | None
) -> _Shown:
    from lastream.cli.watching import watch
    from lastream.pipeline import Pipeline
    from lastream.sources import open_source
    from lastream.station.station import Station
    from lastream.teaching.samples import Samples

    source = open_source(spec, settings.source, settings.simulator)
    wanted = wanted or (LIVE_PARTS if source.live or spec.lower().startswith("sim:") else MOST_PARTS)
    seen = Samples(settings, wanted, all_objects)
    pipeline = Pipeline(seen.job)
    station = Station(source, pipeline, [seen], max_frames=max_frames)
    goal = counted(wanted, "good part") if wanted < MOST_PARTS else "good parts"
    with noting_signals() as requests:
        note(f"Watching {source.name} for {goal}. To finish sooner, press Ctrl-C{' or q' if snapshots else ''}.")
        watch(station, source, max_frames, snapshots, lambda: requests.stop or seen.enough)
    return _Shown(seen.samples, pipeline.part_model, station.error)


def _print(lesson: "Lesson | None", model: "PartModelSettings | None") -> None:
    from lastream.teaching.job_file import stray_lines

    if lesson:
        left_out = f", and {len(lesson.strays):,} left out as unlike them" if lesson.strays else ""
        say(f"Parts    {lesson.used:,} used{left_out}", "bold")
        for line in stray_lines(lesson):
            say(f"         {line}", "yellow")
        for number, taught in enumerate(lesson.taught):
            seen = f" seen {taught.seen}" if taught.seen else ""
            say(f"{'' if number else 'Limits':9}{f'{taught.key}: {taught.text}':48}{seen}".rstrip())
        for number, line in enumerate(lesson.proof.lines):
            say(f"{'' if number else 'Proof':9}{line}", "red" if line.startswith("ESCAPE") else None)
        for finding in lesson.optics:
            say(f"{finding.topic:9}{finding}", "yellow" if finding.advice else None)
        for warning in lesson.warnings:
            say(f"Warning  {warning}", "yellow")
    if model:
        long_px = 4 * model.radius_px / (1 + model.oval_ratio)
        say(f"Model    {long_px:.0f} by {long_px * model.oval_ratio:.0f} px, from {counted(model.parts, 'part')}")


def _write(lesson: "Lesson | None", source_name: str, settings: "Config", out: Path, overwrite: bool) -> None:
    from lastream.files import write_user_file
    from lastream.teaching.job_file import job_text, model_path

    text = job_text(lesson, source_name, settings, out)
    try:
        if lesson:
            write_user_file(model_path(out), lesson.model.text(), overwrite, "model")
            say(f"Look     {model_path(out)}; keep it beside the recipe")
        write_user_file(out, text, overwrite)
    except OutputError:
        say(f"This is the recipe. Keep it:\n{text}")
        raise
    say(f"{'Recipe' if lesson else 'Job':9}{out}; give it to `run` or `inspect` with --config", "bold")


def _refuse_escapes(escapes: Sequence[str]) -> None:
    if escapes:
        raise LastreamError(
            f"The recipe does not reject {counted(len(escapes), 'bad part')}. "
            "Light the defect better, bring the camera closer, or tighten a limit."
        )


def _add(source: str, stills: list[Path], job_file: Path | None, bad_paths: list[Path]) -> None:
    from lastream.teaching.addition import Addition

    if job_file is None:
        raise InputError("--add needs the taught job as --config.")
    if not stills:
        raise InputError(
            f"--add takes a picture or a folder of pictures, such as a run's rejects. {source} is neither."
        )
    addition = Addition(job_file)
    get_ready(False, addition.config.detector.method, gauging=True)
    for remark in addition.add(stills):
        say(f"Warning  {remark}", "yellow")
    if escapes := addition.escapes(bad_paths):
        for escape in escapes:
            say(f"ESCAPE: {escape}.", "red")
        raise LastreamError(
            f"With these parts, {counted(len(escapes), 'bad part')} would pass. The model is unchanged."
        )
    say(f"Added    {counted(addition.added, 'part')} to {addition.path}; the model before is {addition.save()}", "bold")
