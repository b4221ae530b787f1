"""Trying the job as it would be saved, and the reasons to doubt it."""

import math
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
from lastream.web.setup.limits import expected_yield, passing
from lastream.web.setup.player import Player
from lastream.web.setup.preview import card_of
from lastream.web.setup.teaching import Teaching, listed

LIVE_TRIED = 50  # parts
# Save's own trial is a short one: of so many parts or frames or, from a camera, seconds.
BRIEF_PARTS, BRIEF_FRAMES, BRIEF_S = 20, 900, 5.0
LEAST_YIELD = 0.8  # a job that passes fewer is saved only after a question
SHOWN_REJECTS = 24


@dataclass(slots=True)
class Trial:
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
        return (self.job_id, self.is_stills) == (job.id, player.is_stills)


def try_job(job: Job, player: Player, teaching: Teaching, is_brief: bool) -> Trial:
    """Raises LastreamError if the job cannot start on these pictures, or the camera fails."""
    trial = Trial(job.id, player.is_stills, job.tally)
    try:
        if not (job.is_triggered or player.is_stills):
            job.require_streams()
        pipeline = Pipeline(job)
        player.warnings = []
        for part in _parts(pipeline, trial, player, teaching, is_brief):
            trial.parts = trial.parts.plus([part])
            if part.crossed and part.reasons and len(trial.rejects) < SHOWN_REJECTS:
                picture = card_of(part.crop if part.marked is None else part.marked)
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


def doubts_of(job: Job, trial: Trial, teaching: Teaching) -> list[str]:
    """Why a person should think again before the job is saved."""
    doubts = []
    if changes := teaching.changes:
        doubts.append(f"It was taught before a change to {listed(changes)}. Teach it again in step 5.")
    for product, result in teaching.results.items():  # each alone, or a rare one could be rejected unnoticed
        taught = expected_yield(job.config, {product: result}, teaching.diameters_px)
        if taught and taught.passed < LEAST_YIELD * taught.of:
            parts = f"taught parts of {product}" if product else "taught parts"
            doubts.append(f"Only {taught.passed:,} of the {taught.of:,} {parts} would pass. See step 6.")
    totals, noun = (trial.pictures, "pictures") if trial.pictures else (trial.parts, "parts")
    passed = totals.verdicts.get(Verdict.PASS, 0) if totals.verdicts else totals.counted
    if not totals.counted:
        doubts.append("No part was counted when it was tried.")
    elif passed < LEAST_YIELD * totals.counted:
        doubts.append(
            f"Only {passed:,} of {totals.counted:,} {noun} passed when it was tried: {totals.reasons_text()}."
        )
    return doubts + _escapes(job, teaching) if job.judges else doubts


def _escapes(job: Job, teaching: Teaching) -> list[str]:
    """Limits may have been widened since the bad parts were shown."""
    texts = [escape.text for escape in find_escapes(job, teaching.bad_pictures)]
    if teaching.results:
        struck = [sample for sample in teaching.samples if sample in teaching.struck]
        texts += [f"{sample.name} is struck out, but passes" for sample in passing(job.config, struck)]
    return [f"Bad parts are not rejected ({len(texts):,}): {texts[0]}."] if texts else []


def _parts(pipeline: Pipeline, trial: Trial, player: Player, teaching: Teaching, is_brief: bool) -> Iterator[Part]:
    feed = player.feed
    if player.takes_snapshots or (is_brief and feed.waits_for_input):
        # The nest may be empty just now, and a trigger may never come.
        stills = teaching.stills[:BRIEF_PARTS] if is_brief else ()
        for frame in map(frame_of, stills) if stills else [feed.frame(0)]:
            yield from pipeline.step(frame).parts
        return
    most_parts = BRIEF_PARTS if is_brief else LIVE_TRIED if feed.is_live else math.inf
    frames = 0

    def is_enough() -> bool:
        nonlocal frames
        frames += 1
        if is_brief and (frames >= BRIEF_FRAMES or (feed.is_live and monotonic() > started_s + BRIEF_S)):
            return True
        return trial.parts.counted >= most_parts

    started_s = monotonic()
    yield from player.parts(pipeline, is_enough)
