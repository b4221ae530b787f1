"""`lastream.teach`: learns a job from good parts. The command `lastream teach` calls it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from lastream.config import Config
from lastream.config.job import Job, JobSpec
from lastream.inspection.appearance.describer import FILTERS, Describer
from lastream.station.challenge import challenge_pictures
from lastream.station.stills import Snapshot, Still
from lastream.teaching.addition import add_parts
from lastream.teaching.blas import one_blas_thread
from lastream.teaching.deep import deep_describer, has_deep_look
from lastream.teaching.defaults import MAX_PARTS
from lastream.teaching.example import TOO_ROUGH, BoxedPart, for_counting, is_rough, with_example
from lastream.teaching.footage import Footage, Pictures, SourceSpec, frames_of, require_count, stills_of
from lastream.teaching.frontend import Frontend
from lastream.teaching.given_job import CalibrationSpec, GivenJob
from lastream.teaching.products import TeachingResults, learn_job
from lastream.teaching.report import report_lines
from lastream.teaching.samples import Sample, SampleCollector, gather_stills
from lastream.teaching.taught_job import NewJob, TaughtJob, escape_error
from lastream.teaching.trial import try_on_stills, try_on_stream
from lastream.teaching.triggered import TriggeredPictures, with_layout
from lastream.teaching.watching import watch_stream
from lastream.values.errors import InputError, LastreamError, SourceError
from lastream.values.wording import counted, errors_worded_by


class _Gathered(NamedTuple):
    samples: list[Sample]
    config: Config  # with the part model and the scene that were learned on the way
    error: Exception | None  # why some of the source could not be used


def teach(
    source: SourceSpec,
    job: JobSpec = None,
    *,
    calibration: CalibrationSpec | None = None,
    bad: Pictures | None = None,
    stream: bool = False,
    example: Sequence[float] | str | None = None,
    products: bool = False,
    count_only: bool = False,
    add: bool = False,
    deep: bool = False,
    weights: str | os.PathLike[str] | None = None,
    parts: int | None = None,
    max_frames: int | None = None,
    frontend: Frontend | None = None,
) -> TaughtJob:
    """Learn a job that passes parts like these and rejects anything else. It prints nothing and saves nothing.

    Args:
        source: Good parts. Grey or BGR images, `Frame`s, picture files and folders, one or many, are separate stills.
            A video, a camera's number, an address, a recorded run or an open source is a stream, closed afterwards.
        job: The settings to teach with, as for `Pipeline`. Its recipe is replaced, and the rest is kept.
        calibration: What `calibrate` returned, or its file, in place of the job's own. Limits are then in millimetres.
        bad: Stills of bad parts, which the job must reject. Those that it does not are its `escapes`.
        stream: Treat the pictures as consecutive frames of a belt, in which each part is tracked and counts once.
        example: Points at the part, as (frame, x, y, width, height): a box round one. Frames count from 0.
            A generator's or open source's stream is taught from the frames after that one.
        products: Teach a product for each size of part.
        count_only: Learn only how to find the part, so that the job judges nothing.
        add: Add these good stills to the appearance model of `job`, which is a taught job or its file.
        deep: Describe the look with a pretrained network too. For stills and triggered pictures.
        weights: With `deep`, the folder of the network's weights, in place of the model hub.
        parts: Stop after so many. By default that is 100 from a camera or `sim:`, and otherwise all.
        max_frames: Read no more pictures than this.
        frontend: Shows progress and warnings. The command gives one.

    Raises:
        LastreamError: An argument is wrong, or no job could be trusted. Lesser troubles are in the `warnings`.

    >>> import lastream
    >>> belt = "sim:paced=false,frames=1,start_fill=1,min_diameter_px=60,max_diameter_px=60,seed={}"
    >>> images = [frame.image for seed in range(3) for frame in lastream.open_source(belt.format(seed))]
    >>> taught = lastream.teach(images)
    >>> limits = taught.config.part.outer_diameter_px
    >>> 59 < limits.min < 60 < limits.max < 61
    True
    >>> taught.save("washer.yaml") == lastream.Pipeline(taught).job_id
    True
    """
    frontend = frontend or Frontend()
    with errors_worded_by(frontend.reword), one_blas_thread():
        require_count("parts", parts)
        boxed = None if example is None else BoxedPart.of(example)
        bad_stills = _bad_stills(bad)
        footage = Footage(source, stream, max_frames)
        if count_only and (add or bad_stills or products):
            raise InputError("--count-only writes no recipe, which --add, --bad and --products are for. Leave one out.")
        _check_deep_options(deep, bool(weights), add, count_only)
        if add and calibration is not None:
            raise InputError("--add changes only the look, so the job keeps its calibration. Leave out --calibration.")
        if add:
            return add_parts(footage, job, bad_stills, deep, frontend)
        if boxed and products:
            raise InputError("--example points at one size of part, and --products takes all. Give one of them.")

        given = GivenJob.of(job, footage.spec)
        config = given.untaught_config(calibration)
        is_triggered = Job(config).is_triggered  # the job's mistakes show here, before anything loads
        is_belt_stream = not (footage.stills or is_triggered)
        describer = _describer(deep, weights, given, is_belt_stream, frontend)
        frontend.prepare(config, may_watch=not footage.stills)
        session = _Session(footage, frontend, parts, products)
        if is_triggered and not footage.stills:
            session.take_triggered_pictures(config)
        if boxed:
            config = session.point_at(boxed, config)
        is_too_rough = bool(boxed and config.part_model and not footage.stills and is_rough(config.part_model))
        why_count_only = _why_count_only(count_only, is_too_rough)
        gathered = session.gather(config, only_counts=bool(why_count_only))
        if boxed and not gathered.samples:
            raise InputError("No part like the example was seen. Check that its box fits one whole part in that frame.")
        if why_count_only:
            return session.counting_job(gathered, why_count_only, bad_stills)
        return session.judging_job(gathered, describer, bad_stills)


class _Session:
    """The steps of one call of `teach`, with the arguments that they share."""

    def __init__(self, footage: Footage, frontend: Frontend, parts: int | None, by_size: bool) -> None:
        self._footage = footage
        self._frontend = frontend
        self._wanted_parts = parts
        self._by_size = by_size
        self._trigger_error: Exception | None = None

    def take_triggered_pictures(self, config: Config) -> None:
        """Collect the stream's triggered pictures, which are the footage's stills from here on."""
        watched = watch_stream(
            self._footage, config, self._wanted_parts, partial(TriggeredPictures, config), self._frontend
        )
        if not watched.gatherer.stills:
            raise watched.error or InputError("No picture was triggered, so there is nothing to learn.")
        self._footage.stills = watched.gatherer.stills
        self._trigger_error = watched.error

    def point_at(self, boxed: BoxedPart, config: Config) -> Config:
        """Return the configuration with a part model of the boxed example."""
        config, is_found = with_example(config, boxed, self._footage.image_at(boxed.frame, config))
        if not is_found:
            self._frontend.warn(
                "No outline was found that fills the example's box, so the box itself stands for the part."
            )
        return config

    def gather(self, config: Config, only_counts: bool) -> _Gathered:
        """Collect the parts from the stills or the stream. An error of the source is raised only if there are none."""
        gathered = self._from_stills(config) if self._footage.stills else self._from_stream(config, only_counts)
        if gathered.error and not gathered.samples:
            for warning in self._frontend.warnings:
                gathered.error.add_note(warning)
            raise gathered.error
        return gathered

    def counting_job(self, gathered: _Gathered, why: str, bad: Sequence[Still]) -> TaughtJob:
        config = for_counting(gathered.config, gathered.samples)
        if not config.part_model:
            raise InputError("No round part was seen whole, so there is nothing to learn. Point at one with --example.")
        unjudged_error = LastreamError("This job only counts, so it does not reject the bad parts.") if bad else None
        warnings = [why] if why == TOO_ROUGH else []
        return self._job({}, config, why, len(gathered.samples), warnings, gathered.error or unjudged_error)

    def judging_job(self, gathered: _Gathered, describer: Describer, bad: Sequence[Still]) -> TaughtJob:
        config = gathered.config.model_copy(update={"part_model": None}) if self._by_size else gathered.config
        results = learn_job(gathered.samples, config, self._by_size, describer=describer)
        results = try_on_stills(results, config, bad)
        if not self._footage.stills and self._footage.can_repeat:
            with self._footage.open(config) as source, suppress(SourceError):  # the first reading reported it
                results = try_on_stream(results, config, frames_of(source))
        used = sum(result.used for result in results.values())
        warnings = []
        for name, result in results.items():
            warnings += [f"{name}: {warning}" if name else warning for warning in result.warnings]
        return self._job(results, config, "", used, warnings, gathered.error)

    def _from_stills(self, config: Config) -> _Gathered:
        stills = self._footage.stills
        config = with_layout(config, stills, self._by_size)
        if len(stills) > 1 and config.counting.mode == "line":
            tell = self._frontend.warn if _are_consecutive_frames(stills) else self._frontend.note
            tell(f"Reading {len(stills):,} stills, each on its own. If they are a belt's frames, add --stream.")
        samples, errors = gather_stills(stills, config, self._wanted_parts or MAX_PARTS, self._by_size)
        for error in errors:
            self._frontend.skip(error)
        unused_error = LastreamError(f"{len(errors):,} of {counted(len(stills), 'image')} could not be used.")
        return _Gathered(samples, config, self._trigger_error or (unused_error if errors else None))

    def _from_stream(self, config: Config, only_counts: bool) -> _Gathered:
        make_gatherer = partial(SampleCollector, config, all_objects=not only_counts)
        collected, pipeline, error = watch_stream(
            self._footage, config, self._wanted_parts, make_gatherer, self._frontend
        )
        models = {"part_model": pipeline.part_model, "scene": pipeline.scene_model}
        return _Gathered(collected.samples, config.model_copy(update=models), error)

    def _job(
        self,
        results: TeachingResults,
        config: Config,
        why_count_only: str,
        parts_used: int,
        warnings: Sequence[str],
        error: Exception | None,
    ) -> TaughtJob:
        escapes = [escape for result in results.values() for escape in result.proof.escapes]
        return TaughtJob(
            parts_used=parts_used,
            left_out=[stray for result in results.values() for stray in result.strays],
            escapes=escapes,
            error=error or escape_error(escapes),
            origin=NewJob(results, self._footage.name, config),
            looks={name: result.model for name, result in results.items()},
            report=list(report_lines(results, config, why_count_only)),
            recipe_warnings=warnings,
            source_warnings=self._frontend.warnings,
        )


def _why_count_only(is_asked: bool, is_too_rough: bool) -> str:
    """Return the report's reason for a job that only counts, or an empty string for one that judges."""
    if is_asked:
        return "As asked."
    return TOO_ROUGH if is_too_rough else ""


def _bad_stills(bad: Pictures | None) -> Sequence[Still]:
    if isinstance(bad, str | os.PathLike):
        return challenge_pictures(Path(bad), "bad")
    return [] if bad is None else stills_of(bad, "bad")


def _are_consecutive_frames(stills: Sequence[Still]) -> bool:
    """Return whether the stills are numbered one after another, as when a list was made of a source's frames."""
    indices = [still.frame.index for still in stills if isinstance(still, Snapshot)]
    return len(indices) == len(stills) and all(after == before + 1 for before, after in pairwise(indices))


def _check_deep_options(deep: bool, has_weights: bool, add: bool, count_only: bool) -> None:
    if has_weights and not deep:
        raise InputError("--weights names the network of --deep. Add that, or leave it out.")
    if deep and count_only:
        raise InputError("--count-only teaches no look, which --deep is for. Leave one out.")
    if has_weights and add:
        raise InputError("--add uses the weights that its job names, as part.appearance.weights. Leave out --weights.")


def _describer(
    deep: bool, weights: str | os.PathLike[str] | None, job: GivenJob, is_stream: bool, frontend: Frontend
) -> Describer:
    """Return what describes the parts' appearance: the network with `deep`, and otherwise the plain filters."""
    if deep and is_stream:
        raise InputError(
            "--deep is too slow for a belt's stream. Teach from stills, or with `counting: {mode: triggered}`."
        )
    if not deep and has_deep_look(job):
        frontend.warn(f"{job.name} has a deep look, but the new job will not. To keep one, add --deep.")
    return deep_describer(Path(weights) if weights else None, job) if deep else FILTERS
