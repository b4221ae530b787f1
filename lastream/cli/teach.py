"""`lastream teach` and `lastream train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, get_ready, noting_signals, require_opencv
from lastream.cli.terminal import complain, counted, note, say
from lastream.errors import LastreamError, OutputError

if TYPE_CHECKING:
    from lastream.config.job import Job
    from lastream.recognition.classifier import Method
    from lastream.recognition.training import Training
    from lastream.teaching.lesson import Lesson
    from lastream.teaching.samples import Sample


SOURCES = "A camera, a video, rtsp://..., sim:, a still image or a folder of stills"
LIVE_PARTS, MOST_PARTS = 100, 100_000
PARTS = f"Stop after N parts; by default {LIVE_PARTS} from a live source, and all of a file."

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
    no_display: NoDisplay = False,
    max_frames: MaxFrames = None,
) -> None:
    """Watch good parts and write a recipe that passes them. Also says how to improve the picture."""
    require_opencv()
    from lastream.config import load_config
    from lastream.files import check_writable, write_user_file
    from lastream.sources import safe_name
    from lastream.teaching.lesson import job_text, learn
    from lastream.teaching.samples import still_paths, teaching_job

    settings = load_config(config)
    job = teaching_job(settings)
    check_writable(out, overwrite)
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
        write_user_file(out, text, overwrite)
    except OutputError:
        say(f"This is the recipe. Keep it:\n{text}")
        raise
    say(f"Recipe   {out}; give it to `run` or `inspect` with --config", "bold")
    if failure:
        raise failure


def _from_stills(paths: list[Path], job: "Job", wanted: int) -> tuple[list["Sample"], Exception | None]:
    from lastream.pipeline import Pipeline
    from lastream.teaching.samples import still_samples

    if len(paths) > 1:
        note(f"Reading {len(paths):,} stills, each on its own. If they are a belt's frames, add --stream.")
    samples: list[Sample] = []
    pipeline = Pipeline(job)
    failures = 0
    for path in paths:
        try:
            samples += still_samples(path, pipeline)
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
    from lastream.cli.watching import watch
    from lastream.pipeline import Pipeline
    from lastream.sources import open_source
    from lastream.station.station import Station
    from lastream.teaching.samples import Samples

    pipeline = Pipeline(job)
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
