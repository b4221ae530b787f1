"""`lastream teach`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeVar

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, get_ready, noting_signals, require_opencv
from lastream.cli.terminal import complain, counted, note, say
from lastream.values.errors import InputError, LastreamError, OutputError, SourceError

if TYPE_CHECKING:
    import numpy as np

    from lastream.config import Config
    from lastream.detection.part_model import PartModelSettings
    from lastream.inspection.appearance.describer import Describer
    from lastream.pipeline import Pipeline
    from lastream.scene.segmentation.stored import SceneSettings
    from lastream.station.stills import Still
    from lastream.teaching.example import BoxedPart
    from lastream.teaching.learning import TeachingResult
    from lastream.teaching.products import TeachingResults
    from lastream.teaching.samples import Sample, Samples
    from lastream.teaching.triggered import TriggeredPictures

_Collector = TypeVar("_Collector", "Samples", "TriggeredPictures")


SOURCES = "A camera, a video, rtsp://..., sim:, a recorded run, a still image or a folder of stills"
LIVE_PARTS, MOST_PARTS = 100, 100_000
PARTS = f"Stop after N parts; by default {LIVE_PARTS} from a live source, and all of a file."
EXAMPLE = "Point at the part: a frame, from 0, and the top left corner, width and height of a box round one."
BAD = "Pictures of bad parts, which the recipe must reject."
PRODUCTS = "Teach a product for each size of part that is shown."
COUNT_ONLY = "Learn how to find the part, and write no recipe: the job counts and does not judge."
ADD = "Add these good parts, such as rejects that proved good, to the appearance model of --config."
DEEP = "Describe the look with a pretrained network too: for few examples and for produce, in stills or on a trigger."
WEIGHTS = "With --deep: read the network's weights from this folder, and not from the model hub."


def teach(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    config: ConfigFile = None,
    out: Annotated[Path, typer.Option("--out", metavar="RECIPE", help="The file to write.")] = Path("recipe.yaml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    parts: Annotated[int | None, typer.Option("--parts", metavar="N", min=1, max=MOST_PARTS, help=PARTS)] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Take a folder for a belt's frames, not stills.")] = False,
    example: Annotated[str | None, typer.Option("--example", metavar="FRAME:X,Y,W,H", help=EXAMPLE)] = None,
    bad: Annotated[Path | None, typer.Option("--bad", metavar="FOLDER", help=BAD)] = None,
    products: Annotated[bool, typer.Option("--products", help=PRODUCTS)] = False,
    add: Annotated[bool, typer.Option("--add", help=ADD)] = False,
    count_only: Annotated[bool, typer.Option("--count-only", help=COUNT_ONLY)] = False,
    deep: Annotated[bool, typer.Option("--deep", help=DEEP)] = False,
    weights: Annotated[Path | None, typer.Option("--weights", metavar="FOLDER", help=WEIGHTS)] = None,
    no_display: NoDisplay = False,
    max_frames: MaxFrames = None,
) -> None:
    """Watch good parts and write a job that passes them and rejects anything else. Also judges the picture."""
    require_opencv()
    from lastream.config.job import Job
    from lastream.config.revision import model_path, require_job_file
    from lastream.sources import safe_name
    from lastream.station.challenge import known_pictures
    from lastream.system.files import check_writable
    from lastream.teaching.example import TOO_ROUGH, BoxedPart, is_rough
    from lastream.teaching.products import learn_job
    from lastream.teaching.samples import still_paths
    from lastream.teaching.trial import try_bad_parts, try_good_parts
    from lastream.teaching.triggered import with_layout

    boxed, bad_paths = None if example is None else BoxedPart.parse(example), known_pictures(bad, "bad") if bad else []
    paths = [] if stream else still_paths(source)[:max_frames]
    if count_only and (add or bad or products):
        raise InputError("--count-only writes no recipe, which --add, --bad and --products are for. Leave one out.")
    _check_deep_options(deep, weights, add, count_only)
    if add:
        _add(source, paths, config, bad_paths, deep)
        return
    stills: Sequence[Still] = paths
    if boxed and products:
        raise InputError("--example points at one size of part, and --products takes all. Give one of them.")
    settings = _settings_of(config, source)
    is_triggered = Job(settings).is_triggered  # its mistakes show before anything loads
    require_job_file(out)
    check_writable(out, overwrite)
    check_writable(model_path(out), overwrite, "model")
    describer = _describer(deep, weights, config, is_stream=not (stills or is_triggered))
    with_window = get_ready(not (no_display or stills), settings.detector.method, gauging=True)
    watching, failure = _Watching(source, parts, max_frames, out.parent if with_window else None), None
    if is_triggered and not stills:
        stills, failure = _triggered_pictures(watching, settings)
    if boxed:
        settings = _with_example(settings, boxed, boxed.read(source, stills, settings))
    is_too_rough = bool(boxed and settings.part_model and not stills and is_rough(settings.part_model))
    why_not = "As asked." if count_only else TOO_ROUGH if is_too_rough else ""
    settings = with_layout(settings, stills, products) if stills else settings
    shown = _watch(watching, stills, settings, products, only_counts=bool(why_not))
    failure = failure or shown.failure
    _require_parts(shown, failure, boxed is not None)
    models = _models(shown, bool(why_not))
    settings = settings.model_copy(update=models | ({"part_model": None} if products else {}))
    results = {} if why_not else learn_job(shown.samples, settings, products, describer=describer)
    if results and bad_paths:
        results = try_bad_parts(results, settings, bad_paths)
    if results:
        results = try_good_parts(results, settings) if stills else watching.try_again(results, settings)
    _print(results, why_not, settings)
    _write(results, safe_name(source), settings, out, overwrite)
    if failure:
        raise failure
    if bad_paths and not results:
        raise LastreamError("This job only counts, so it does not reject the bad parts.")
    _refuse_escapes([escape for result in results.values() for escape in result.proof.escapes])


def _check_deep_options(deep: bool, weights: Path | None, add: bool, count_only: bool) -> None:
    if weights and not deep:
        raise InputError("--weights names the network of --deep. Add that, or leave it out.")
    if deep and count_only:
        raise InputError("--count-only teaches no look, which --deep is for. Leave one out.")
    if weights and add:
        raise InputError("--add uses the weights that its job names, as part.appearance.weights. Leave out --weights.")


def _describer(deep: bool, weights: Path | None, job_file: Path | None, is_stream: bool) -> "Describer":
    from lastream.inspection.appearance.describer import FILTERS
    from lastream.teaching.deep import deep_describer, is_deep

    if deep and is_stream:
        raise InputError(
            "--deep is too slow for a belt's stream. Teach from stills, or with `counting: {mode: triggered}`."
        )
    if not deep and job_file and is_deep(job_file):
        note(f"{job_file} has a deep look, but the new job will not. To keep one, add --deep.")
    return deep_describer(weights, job_file) if deep else FILTERS


def _watch(
    watching: "_Watching", stills: Sequence["Still"], settings: "Config", several: bool, only_counts: bool
) -> "_Shown":
    if stills:
        return _from_stills(stills, settings, watching.parts or MOST_PARTS, several)
    return _from_stream(watching, settings, not only_counts)


def _require_parts(shown: "_Shown", failure: Exception | None, has_example: bool) -> None:
    if failure and not shown.samples:
        raise failure
    if has_example and not shown.samples:
        raise InputError("No part like the example was seen. Check that its box fits one whole part in that frame.")


def _models(shown: "_Shown", only_counts: bool) -> dict[str, object]:
    """The sections `part_model` and `scene`. A job that only counts is nothing without the first."""
    from lastream.teaching.example import model_of_stills

    if not only_counts:
        return {"part_model": shown.model, "scene": shown.scene}
    if not (model := shown.model or model_of_stills(shown.samples)):
        raise InputError("No round part was seen whole, so there is nothing to learn. Point at one with --example.")
    return {"part_model": model, "scene": None}


def _with_example(settings: "Config", boxed: "BoxedPart", image: "np.ndarray") -> "Config":
    from lastream.teaching.example import with_example

    settings, is_found = with_example(settings, boxed, image)
    if not is_found:
        note("No outline was found that fills the example's box, so the box itself stands for the part.")
    return settings


def _settings_of(job_file: Path | None, source: str) -> "Config":
    """Less what teaching replaces. The model in a job that only counts stays, as it says which objects are the part."""
    from lastream.config import load_config, parse_config
    from lastream.config.document import Document
    from lastream.config.sections import TAUGHT
    from lastream.offline.replay.recording import is_run
    from lastream.outputs.run_folder import read_run

    if job_file is None and is_run(source):
        sections = read_run(Path(source))[1].model_dump(exclude_defaults=True, exclude=set(TAUGHT))
        return parse_config(sections, source)
    judges = job_file is not None and "part" in Document(job_file).sections
    return load_config(job_file, without=TAUGHT if judges else ("scene",))


class _Shown(NamedTuple):
    samples: list["Sample"]
    model: "PartModelSettings | None"
    scene: "SceneSettings | None"
    failure: Exception | None


class _Watching(NamedTuple):
    spec: str
    parts: int | None
    max_frames: int | None
    snapshots: Path | None

    def until_enough(
        self, settings: "Config", collector: "Callable[[int], _Collector]"
    ) -> "tuple[_Collector, Pipeline, Exception | None]":
        """`collector` makes the output that keeps what is seen, given the number of parts that are wanted."""
        from lastream.cli.watching import watch
        from lastream.offline.replay.recording import open_source_or_run
        from lastream.pipeline import Pipeline
        from lastream.station.station import Station

        source = open_source_or_run(self.spec, settings)
        wanted = self.parts or (LIVE_PARTS if source.live or self.spec.lower().startswith("sim:") else MOST_PARTS)
        seen = collector(wanted)
        pipeline = Pipeline(seen.job)
        station = Station(source, pipeline, [seen], max_frames=self.max_frames)
        if station.takes_triggers and not self.snapshots:
            source.close()
            raise InputError("With no window, nothing can trigger this camera. Teach from a run made with --record.")
        goal = counted(wanted, "good part") if wanted < MOST_PARTS else "good parts"
        with noting_signals() as requests:
            keys = f"{' or q' if self.snapshots else ''}.{' The key t takes a picture.' * station.takes_triggers}"
            note(f"Watching {source.name} for {goal}. To finish sooner, press Ctrl-C{keys}")
            watch(station, source, self.max_frames, self.snapshots, lambda: requests.stop or seen.enough)
        return seen, pipeline, station.error

    def try_again(self, results: "TeachingResults", settings: "Config") -> "TeachingResults":
        """Run the taught job on the same stream, if that is a recording."""
        from lastream.offline.replay.recording import open_source_or_run
        from lastream.teaching.trial import try_good_parts

        if self.spec.isdecimal() or not (os.path.isfile(self.spec) or os.path.isdir(self.spec)):  # noqa: PTH112, PTH113 - they never raise
            return results
        with open_source_or_run(self.spec, settings) as source, suppress(SourceError):  # it was met the first time
            return try_good_parts(results, settings, source)
        return results


def _triggered_pictures(watching: _Watching, settings: "Config") -> tuple[Sequence["Still"], Exception | None]:
    from lastream.teaching.triggered import TriggeredPictures

    seen, _, failure = watching.until_enough(settings, lambda wanted: TriggeredPictures(settings, wanted))
    if not seen.stills:
        raise failure or InputError("No picture was triggered, so there is nothing to learn.")
    return seen.stills, failure


def _from_stills(paths: Sequence["Still"], settings: "Config", wanted: int, several: bool) -> _Shown:
    from lastream.teaching.samples import gather_stills

    if len(paths) > 1 and settings.counting.mode == "line":
        note(f"Reading {len(paths):,} stills, each on its own. If they are a belt's frames, add --stream.")
    samples, errors = gather_stills(paths, settings, wanted, several)
    for error in errors:
        complain(str(error))
    failure = LastreamError(f"{len(errors):,} of {counted(len(paths), 'image')} could not be used.")
    return _Shown(samples, settings.part_model, settings.scene, failure if errors else None)


def _from_stream(watching: _Watching, settings: "Config", all_objects: bool) -> _Shown:
    from lastream.teaching.samples import Samples

    seen, pipeline, failure = watching.until_enough(settings, lambda wanted: Samples(settings, wanted, all_objects))
    return _Shown(seen.samples, pipeline.part_model, pipeline.scene_model, failure)


def _print(results: "TeachingResults", why_not: str, settings: "Config") -> None:
    if why_not:
        say(f"Limits   none, so this job counts parts and judges none. {why_not}", "yellow")
    for name, result in results.items():
        if name:
            say(f"Product  {name}", "bold")
        _print_result(result)
    if count := settings.counting.expect_parts:
        say(f"Picture  {counted(count, 'part')}{', in a carrier that is not judged' * settings.counting.carrier}")
    if model := settings.part_model:
        long_px = 4 * model.radius_px / (1 + model.oval_ratio)
        say(f"Model    {long_px:.0f} by {long_px * model.oval_ratio:.0f} px, from {counted(model.parts, 'part')}")


def _print_result(result: "TeachingResult") -> None:
    from lastream.teaching.deep import look_ms
    from lastream.teaching.job_file import stray_lines

    left_out = f", and {len(result.strays):,} left out as unlike them" if result.strays else ""
    say(f"Parts    {result.used:,} used{left_out}", "bold")
    for line in stray_lines(result):
        say(f"         {line}", "yellow")
    for number, taught in enumerate(result.taught):
        seen = f" seen {taught.seen}" if taught.seen else ""
        say(f"{'' if number else 'Limits':9}{f'{taught.key}: {taught.text}':48}{seen}".rstrip())
    for number, line in enumerate(result.proof.lines):
        say(f"{'' if number else 'Proof':9}{line}", "red" if line.startswith("ESCAPE") else None)
    if result.model.weights_sha256:
        say(f"Time     the deep look takes about {look_ms(result):.0f} ms a part on one core of this computer")
    for finding in result.optics:
        say(f"{finding.topic:9}{finding}", "yellow" if finding.advice else None)
    for warning in result.warnings:
        say(f"Warning  {warning}", "yellow")


def _write(results: "TeachingResults", source_name: str, settings: "Config", out: Path, overwrite: bool) -> None:
    from lastream.config.revision import look_key, model_path
    from lastream.station.admission import save_job
    from lastream.system.files import check_writable, write_user_file
    from lastream.teaching.job_file import job_text, variety_path

    text = job_text(results, source_name, settings, out)
    looks = {look_key(name): result.model.text().encode() for name, result in results.items()}
    try:
        for path in (out, *(model_path(out, name) for name in results)):
            check_writable(path, overwrite, "job")
        version = save_job(out, text, looks, f"teach, from {source_name}")
    except OutputError:
        say(f"This is the recipe. Keep it:\n{text}")
        raise
    for name, result in results.items():
        say(f"Look     {model_path(out, name)}; keep it beside the recipe")
        if result.variety.rows:
            write_user_file(variety_path(out, name), result.variety.picture(), True, "picture")
            say(f"Shown    {variety_path(out, name)} has a row for each look or part that the warning means")
    say(f"Version  {version.job_id}")
    say(f"{'Recipe' if results else 'Job':9}{out}; give it to `run` or `inspect` with --config", "bold")


def _refuse_escapes(escapes: Sequence[str]) -> None:
    if escapes:
        raise LastreamError(
            f"The recipe does not reject {counted(len(escapes), 'bad part')}. Look at each ESCAPE: one that is in fact "
            "good does no harm. Otherwise light the defect better, bring the camera closer, or tighten a limit."
        )


def _add(
    source: str, stills: Sequence["Still"], job_file: Path | None, bad_paths: Sequence["Still"], deep: bool
) -> None:
    from lastream.teaching.addition import Addition

    if job_file is None:
        raise InputError("--add needs the taught job as --config.")
    if not stills:
        raise InputError(
            f"--add takes a picture or a folder of pictures, such as a run's rejects. {source} is neither."
        )
    addition = Addition(job_file)
    if deep and not addition.is_deep:
        raise InputError(f"The look of {job_file} is not deep, and --add cannot make it so. Teach afresh with --deep.")
    get_ready(False, addition.config.detector.method, gauging=True)
    for remark in addition.add(stills):
        say(f"Warning  {remark}", "yellow")
    version = addition.save(bad_paths)
    added = counted(sum(look.added for look in addition.changed), "part")
    say(f"Added    {added} to {job_file}, which is now {version.job_id}. `lastream history` can undo that.", "bold")
