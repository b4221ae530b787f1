"""Tries a taught job on whole pictures of good and of bad parts, as `lastream inspect` or `run` would judge them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.station.challenge import Escape, find_escapes
from lastream.station.stills import Still, inspect_still
from lastream.teaching.learning import TeachingResult
from lastream.teaching.products import TeachingResults, recipe_of
from lastream.teaching.samples import SAME_MOMENT_FRAMES, SAME_PLACE_DIAMETERS, Place, Sample
from lastream.values.frame import Frame
from lastream.values.part import Part
from lastream.values.verdict import Verdict

# In a part's diameters: a record that is nearer to its centre than this, and smaller than this, is a piece of it.
_PIECE_DIAMETERS = 0.8


def try_on_stills(results: TeachingResults, config: Config, bad: Sequence[Still]) -> TeachingResults:
    """Try the job on the bad pictures, which may lower a limit, and then on any stills that it was taught from."""
    if bad:
        results = _try_bad_parts(results, config, bad)
    pipeline = Pipeline(_job(config, results))
    stills = {id(sample.place.still): sample.place.still for sample in _tried_samples(results) if sample.place.still}
    records_by_still = {key: inspect_still(still, pipeline).parts for key, still in stills.items()}

    def is_rejected(sample: Sample) -> bool:
        return sample.place.still is not None and not _passes(sample, records_by_still[id(sample.place.still)])

    return {name: _with_rejects(result, is_rejected) for name, result in results.items()}


def try_on_stream(results: TeachingResults, config: Config, frames: Iterable[Frame]) -> TeachingResults:
    """Run the job on the stream that it was taught from, and add its rejects to each proof.

    Only a whole run shows some failures, such as two records for one part, or a part that is never seen whole.
    """
    samples = _tried_samples(results)
    last_frame = max((sample.place.frame for sample in samples), default=0)
    records = _crossings(Pipeline(_job(config, results)), frames, last_frame)
    never_whole = [
        record
        for record in records
        if record.verdict is Verdict.UNKNOWN and not any(_is_record_of(record, sample) for sample in samples)
    ]
    tried = {}
    for name, result in results.items():
        count = sum(not name or record.class_name == name for record in never_whole)
        counted = replace(result, proof=result.proof._replace(never_whole=count))
        tried[name] = _with_rejects(counted, lambda sample: not _passes(sample, records))
    return tried


def _tried_samples(results: TeachingResults) -> list[Sample]:
    return [sample for result in results.values() for sample in result.proof.samples]


def _with_rejects(result: TeachingResult, is_rejected: Callable[[Sample], bool]) -> TeachingResult:
    """Mark more of the good parts in the proof as rejected."""
    proof = result.proof
    rejected = np.array([is_rejected(sample) for sample in proof.samples], bool)
    return replace(result, proof=proof._replace(is_rejected=proof.is_rejected | rejected))


def _crossings(pipeline: Pipeline, frames: Iterable[Frame], last_frame: int) -> list[Part]:
    """Return the records of the parts that cross the line, until just after `last_frame`."""
    records: list[Part] = []
    for frame in frames:
        records += pipeline.step(frame).parts
        if frame.index >= last_frame + SAME_MOMENT_FRAMES:
            break
    return [record for record in records if record.crossed]


def _passes(sample: Sample, records: Sequence[Part]) -> bool:
    """Return whether the sample's own record passes, and also the record of any piece of it."""
    own = [record for record in records if _is_record_of(record, sample)]
    if not own:
        # A still must give a record of it. In a stream, a part that never crossed the line is not tried.
        return sample.place.still is None
    piece_px = _PIECE_DIAMETERS * sample.diameter_px
    near = [record for record in records if _distance_px(record, sample.place) < piece_px]
    pieces = [record for record in near if record.outer_diameter_px < piece_px]
    return all(record.verdict is Verdict.PASS for record in (*own, *pieces))


def _is_record_of(record: Part, sample: Sample) -> bool:
    return _distance_px(record, sample.place) < SAME_PLACE_DIAMETERS * sample.diameter_px


def _distance_px(record: Part, place: Place) -> float:
    """Return how far a record lies from a place. That is infinite if it is from another moment of a stream."""
    is_same_moment = place.still is not None or abs(record.frame - place.frame) <= SAME_MOMENT_FRAMES
    return abs(complex(record.x_px, record.y_px) - place.position) if is_same_moment else np.inf


def _try_bad_parts(results: TeachingResults, config: Config, bad: Sequence[Still]) -> TeachingResults:
    """Lower the appearance limit if that rejects more bad parts, and add those that still pass to the proof."""
    escapes = find_escapes(_job(config, results), bad)
    lowered = {name: result.with_score_limit_below(_scores(escapes, name)) for name, result in results.items()}
    if any(lowered[name] is not result for name, result in results.items()):
        escapes = find_escapes(_job(config, lowered), [escape.still for escape in _one_per_still(escapes)])
    last = list(lowered)[-1]  # only this product gets them, so that the report has them once, at its end
    lowered[last] = lowered[last].with_bad_parts(len(bad), [escape.text for escape in _one_per_still(escapes)])
    return lowered


def _one_per_still(escapes: Sequence[Escape]) -> list[Escape]:
    return list({id(escape.still): escape for escape in escapes}.values())


def _scores(escapes: Sequence[Escape], product: str) -> list[float]:
    """Return the scores of this product's escapes. A job's only product has them all, whatever their class is."""
    return [escape.score for escape in escapes if product in ("", escape.product)]


def _job(config: Config, results: TeachingResults) -> Job:
    return Job(config.model_copy(update={"part": recipe_of(results)}))
