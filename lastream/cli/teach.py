"""`lastream teach` and `lastream train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, get_ready, noting_signals, require_opencv
from lastream.cli.terminal import complain, counted, note, say
from lastream.errors import InputError, LastreamError, OutputError

if TYPE_CHECKING:
    from lastream.config.job import Job
    from lastream.ovals.part_model import PartModelSettings
    from lastream.recognition.classifier import Method
    from lastream.recognition.training import Training
    from lastream.teaching.lesson import Lesson
    from lastream.teaching.samples import Sample


SOURCES = "A camera, a video, rtsp://..., sim:, a still image or a folder of stills"
LIVE_PARTS, MOST_PARTS = 100, 100_000
PARTS = f"Stop after N parts; by default {LIVE_PARTS} from a live source, and all of a file."
EXAMPLE = "Point at the part: a frame, from 0, and the top left corner, width and height of a box round one."

EXAMPLES = "A folder with a folder of pictures for each class. Each picture shows one part."
FEATURES = "The features to use, with commas between; by default length and four of shape."
LISTED = 20


def teach(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    config: ConfigFile = None,
    out: Annotated[Path, typer.Option("--out", metavar="RECIPE", help="The file to write.")] = Path("recipe.yaml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    parts: Annotated[int | None, typer.Option("--parts", metavar="N", min=1, max=MOST_PARTS, help=PARTS)] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Take a folder for a belt's frames, not stills.")] = False,
    example: Annotated[str | None, typer.Option("--example", metavar="FRAME:X,Y,W,H", help=EXAMPLE)] = None,
    no_display: NoDisplay = False,
    max_frames: MaxFrames = None,
) -> None:
    """Watch good parts and write a job that finds and passes them. Also says how to improve the picture."""
    require_opencv()
    from lastream.config import load_config
    from lastream.files import check_writable, write_user_file
    from lastream.sources import safe_name
    from lastream.teaching.example import BoxedPart, with_example
    from lastream.teaching.lesson import job_text
    from lastream.teaching.samples import still_paths, teaching_job

    boxed = None if example is None else BoxedPart.parse(example)
    settings = load_config(config).model_copy(update={"part": None, "part_model": None})
    teaching_job(settings)  # its mistakes show before anything loads
    check_writable(out, overwrite)
    stills = [] if stream else still_paths(source)[:max_frames]
    with_window = get_ready(not (no_display or stills), settings.detector.method, gauging=True)
    if boxed:
        settings, is_found = with_example(settings, boxed, boxed.read(source, stills, settings))
        if not is_found:
            note("No outline was found that fills the example's box, so the box itself stands for the part.")
    job = teaching_job(settings)
    if stills:
        shown = _from_stills(stills, job, parts or MOST_PARTS)
    else:
        shown = _from_stream(source, job, parts, max_frames, out.parent if with_window else None)
    if shown.failure and not (shown.samples or shown.ungauged):
        raise shown.failure
    lesson = _learn(shown, boxed is not None)
    text = job_text(lesson, safe_name(source), settings.model_copy(update={"part_model": shown.model}), out)
    try:
        write_user_file(out, text, overwrite)
    except OutputError:
        say(f"This is the recipe. Keep it:\n{text}")
        raise
    say(f"{'Recipe' if lesson else 'Job':9}{out}; give it to `run` or `inspect` with --config", "bold")
    if shown.failure:
        raise shown.failure


class _Shown(NamedTuple):
    samples: list["Sample"]
    ungauged: int  # if nearly all parts could not be measured, their number
    model: "PartModelSettings | None"
    failure: Exception | None


def _learn(shown: _Shown, has_example: bool) -> "Lesson | None":
    """The limits, or None for parts that can be counted but not gauged. Prints what was learned."""
    from lastream.teaching.lesson import learn

    lesson, model = None, shown.model
    why_not = f"{counted(shown.ungauged, 'part')} could not be measured: too oval, ragged or crowded."
    if has_example and not (shown.samples or shown.ungauged):
        raise InputError("No part like the example was seen. Check that its box fits one whole part in that frame.")
    if not (shown.ungauged and model):
        try:
            lesson = learn(shown.samples)
        except InputError as error:
            if not has_example:
                raise
            why_not = str(error)
    if lesson:
        _print_lesson(lesson)
    else:
        say(f"Limits   none, so this job counts parts and judges none. {why_not}", "yellow")
    if model:
        long_px = 4 * model.radius_px / (1 + model.oval_ratio)
        say(f"Model    {long_px:.0f} by {long_px * model.oval_ratio:.0f} px, from {counted(model.parts, 'part')}")
    return lesson


def _from_stills(paths: list[Path], job: "Job", wanted: int) -> _Shown:
    from lastream.pipeline import Pipeline
    from lastream.station.stills import inspect_still
    from lastream.teaching.samples import Samples

    if len(paths) > 1:
        note(f"Reading {len(paths):,} stills, each on its own. If they are a belt's frames, add --stream.")
    pipeline, seen = Pipeline(job), Samples(wanted, job.config.part_model)
    failures = 0
    for path in paths:
        try:
            for part in inspect_still(path, pipeline).parts:
                seen.add(part, f"part {part.id} of {path.name} (x {part.x_px:.0f}, y {part.y_px:.0f})")
        except LastreamError as error:
            failures += 1
            complain(str(error))
        if seen.enough:
            break
    failure = LastreamError(f"{failures:,} of {counted(len(paths), 'image')} could not be used.")
    return _Shown(seen.samples, seen.mostly_ungauged, job.config.part_model, failure if failures else None)


def _from_stream(spec: str, job: "Job", wanted: int | None, max_frames: int | None, snapshots: Path | None) -> _Shown:
    from lastream.cli.watching import watch
    from lastream.pipeline import Pipeline
    from lastream.sources import open_source
    from lastream.station.station import Station
    from lastream.teaching.samples import Samples

    pipeline = Pipeline(job)
    source = open_source(spec, job.config.source, job.config.simulator)
    wanted = wanted or (LIVE_PARTS if source.live or spec.lower().startswith("sim:") else MOST_PARTS)
    seen = Samples(wanted, job.config.part_model)
    station = Station(source, pipeline, [seen], max_frames=max_frames)
    goal = counted(wanted, "good part") if wanted < MOST_PARTS else "good parts"
    with noting_signals() as requests:
        note(f"Watching {source.name} for {goal}. To finish sooner, press Ctrl-C{' or q' if snapshots else ''}.")
        watch(station, source, max_frames, snapshots, lambda: requests.stop or seen.enough)
    return _Shown(seen.samples, seen.mostly_ungauged, pipeline.part_model, station.error)


def _print_lesson(lesson: "Lesson") -> None:
    from lastream.teaching.lesson import limit_text, seen_text, stray_lines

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


def train(
    examples: Annotated[Path, typer.Argument(metavar="EXAMPLES", help=EXAMPLES)],
    out: Annotated[Path, typer.Option("--out", metavar="MODEL", help="The JSON file to write.")] = Path("parts.json"),
    features: Annotated[str | None, typer.Option("--features", metavar="NAMES", help=FEATURES)] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model and its picture.")] = False,
) -> None:
    """Learn classes of part from pictures, to sort a mixed belt. Also draws the feature space beside the model."""
    require_opencv()
    import cv2

    from lastream.files import check_writable, write_user_file
    from lastream.recognition import training
    from lastream.recognition.classifier import DEFAULT_FEATURES
    from lastream.teaching.feature_space import draw_feature_space

    check_writable(out, overwrite, "model")
    picture = out.with_suffix(".png")
    if out.suffix.lower() == ".png":
        raise OutputError(f"{out} is the name that the picture gets. Give --out a name such as parts.json.")
    check_writable(picture, overwrite, "picture")
    names = DEFAULT_FEATURES if features is None else features.lower().replace(",", " ").split()
    trained = training.train(examples, names)
    _print_training(trained)
    write_user_file(out, trained.model.text(), overwrite, "model")
    say(f"Model    {out}; name it as `model` under `identify` in a configuration", "bold")
    write_user_file(picture, cv2.imencode(".png", draw_feature_space(trained))[1].tobytes(), overwrite, "picture")
    say(f"Picture  {picture}")


def _print_training(trained: "Training") -> None:
    model = trained.model
    say(f"Classes  {', '.join(f'{taught.name} {taught.examples:,}' for taught in model.classes)}", "bold")
    say(f"Features {', '.join(model.features)}")
    for cause in trained.skipped[:LISTED]:
        say(f"Left out {cause}", "yellow")
    if len(trained.skipped) > LISTED:
        say(f"         and {counted(len(trained.skipped) - LISTED, 'more file')}", "yellow")
    say("\nCross-validated confusion matrix: a row for each folder, and a column for each answer.")
    _print_confusion(trained, "bayes")
    _print_confusion(trained, "nearest_mean")
    for warning in trained.warnings:
        say(f"Warning  {warning}", "yellow")


def _print_confusion(trained: "Training", method: "Method") -> None:
    from lastream.part import UNKNOWN_CLASS

    counts, names = trained.confusion(method), (*trained.model.names, UNKNOWN_CLASS)
    first, widths = max(map(len, (*names, method))), [max(len(name), 5) + 2 for name in names]

    def row(title: str, cells: list[str]) -> str:
        return title.ljust(first) + "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))

    say(row(method, list(names)), "bold")
    for truth in names:
        if any(cells := [counts[truth, answer] for answer in names]):
            say(row(truth, list(map(str, cells))))
    right = sum(counts[name, name] for name in names)
    say(f"{right:,} of {counts.total():,} right ({right / counts.total():.1%})\n")
