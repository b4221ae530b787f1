"""Tries the job as it would be saved, and finds the reasons to ask the user before saving it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.station.challenge import find_escapes
from lastream.station.stills import frame_of
from lastream.values.errors import InputError, LastreamError, SourceError
from lastream.values.part import Part, Tally
from lastream.values.verdict import Verdict
from lastream.web.setup.limits import expected_yield, passing_samples
from lastream.web.setup.player import Player
from lastream.web.setup.preview import data_url_of
from lastream.web.setup.teaching import TeachingState, listed

LIVE_TRIAL_PARTS = 50
# Saving makes a brief trial, which ends at the first of these. The time applies only to a camera.
BRIEF_PARTS, BRIEF_FRAMES, BRIEF_S = 20, 900, 5.0
MIN_YIELD = 0.8  # a job that passes fewer is saved only after a question
SHOWN_REJECTS = 24


@dataclass(slots=True)
class JobTrial:
    """The outcome of running one version of the job on the feed."""

    job_id: str
    is_stills: bool
    parts: Tally
    pictures: Tally | None = None  # in triggered mode
    rejects: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        lines = [f"{self.parts.counted:,} parts counted. {self.parts.verdicts_text()}", self.parts.reasons_text()]
        if self.pictures:
            lines.append(f"Pictures: {self.pictures.verdicts_text()}. {self.pictures.reasons_text()}")
        return [*filter(None, lines), *self.warnings]

    def is_of(self, job: Job, player: Player) -> bool:
        """Return whether this trial was of that job, with the feed read in the same way."""
        return (self.job_id, self.is_stills) == (job.id, player.is_stills)


def try_job(job: Job, player: Player, teaching: TeachingState, is_brief: bool) -> JobTrial:
    """Run the job on the feed. Raises LastreamError if it cannot start on these pictures, or if the camera fails."""
    trial = JobTrial(job.id, player.is_stills, job.empty_tally)
    try:
        if not (job.is_triggered or player.is_stills):
            job.require_streams()
        pipeline = Pipeline(job)
        player.warnings = []
        for part in _tried_parts(pipeline, trial, player, teaching, is_brief):
            trial.parts = trial.parts.plus([part])
            if part.crossed and part.reasons and len(trial.rejects) < SHOWN_REJECTS:
                picture = data_url_of(part.crop if part.marked is None else part.marked)
                trial.rejects.append({"verdict": part.verdict, "detail": part.detail, "picture": picture})
    except SourceError:
        raise
    except LastreamError as error:
        changes = teaching.changes
        remedy = f" Teach it again in step 5, after the change to {listed(changes)}." if changes else ""
        raise InputError(f"This job cannot run. {str(error).rstrip('.')}.{remedy}") from None
    trial.pictures = pipeline.triggers if job.is_triggered else None
    trial.warnings = player.warnings
    return trial


def doubts_about(job: Job, trial: JobTrial, teaching: TeachingState) -> list[str]:
    """Return the reasons for the user to think again before the job is saved."""
    doubts = []
    if changes := teaching.changes:
        doubts.append(f"It was taught before a change to {listed(changes)}. Teach it again in step 5.")
    for product, result in teaching.results.items():  # each alone, or a rare one could be rejected unnoticed
        taught = expected_yield(job.config, {product: result}, teaching.diameters_px)
        if taught and taught.passed < MIN_YIELD * taught.tried:
            parts = f"taught parts of {product}" if product else "taught parts"
            doubts.append(f"Only {taught.passed:,} of the {taught.tried:,} {parts} would pass. See step 6.")
    totals, noun = (trial.pictures, "pictures") if trial.pictures else (trial.parts, "parts")
    passed = totals.verdicts.get(Verdict.PASS, 0) if totals.verdicts else totals.counted
    if not totals.counted:
        doubts.append("No part was counted when it was tried.")
    elif passed < MIN_YIELD * totals.counted:
        doubts.append(
            f"Only {passed:,} of {totals.counted:,} {noun} passed when it was tried: {totals.reasons_text()}."
        )
    if job.judges:
        doubts += _doubts_about_escapes(job, teaching)
    return doubts


def _doubts_about_escapes(job: Job, teaching: TeachingState) -> list[str]:
    """Try the bad parts again, as limits may have been widened since they were shown."""
    texts = [escape.text for escape in find_escapes(job, teaching.bad_pictures)]
    if teaching.results:
        struck = [sample for sample in teaching.samples if sample in teaching.struck]
        texts += [f"{sample.name} is struck out, but passes" for sample in passing_samples(job.config, struck)]
    return [f"Bad parts are not rejected ({len(texts):,}): {texts[0]}."] if texts else []


def _tried_parts(
    pipeline: Pipeline, trial: JobTrial, player: Player, teaching: TeachingState, is_brief: bool
) -> Iterator[Part]:
    feed = player.feed
    if player.takes_snapshots or (is_brief and feed.waits_for_input):
        # The nest may be empty just now, and a trigger may never come. So a brief trial uses the taught pictures.
        stills = teaching.stills[:BRIEF_PARTS] if is_brief else ()
        frames = map(frame_of, stills) if stills else [feed.frame(0)]
        for frame in frames:
            yield from pipeline.step(frame).parts
        return
    started_s = monotonic()
    frame_count = 0

    def is_enough() -> bool:
        nonlocal frame_count
        frame_count += 1
        if not is_brief:
            return feed.is_live and trial.parts.counted >= LIVE_TRIAL_PARTS
        is_out_of_time = feed.is_live and monotonic() > started_s + BRIEF_S
        return is_out_of_time or frame_count >= BRIEF_FRAMES or trial.parts.counted >= BRIEF_PARTS

    yield from player.parts(pipeline, is_enough)
