"""Tries a taught job on whole pictures of good and of bad parts, as `lastream inspect` or `run` would judge them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.station.challenge import Escape, find_escapes
from lastream.station.stills import Still, inspect_still
from lastream.teaching.products import TeachingResults, recipe_of
from lastream.teaching.samples import Place, Sample
from lastream.values.frame import Frame
from lastream.values.part import Part
from lastream.values.verdict import Verdict

_SAME_PLACE, _BESIDE = 0.35, 0.8  # in diameters: a record this near is of the part itself, or of a piece of it
_SAME_MOMENT = 2  # frames


def try_on_stills(results: TeachingResults, config: Config, bad: Sequence[Still]) -> TeachingResults:
    """On the bad pictures first, as they may lower a limit, and then on any stills that were taught from."""
    return try_good_parts(_try_bad_parts(results, config, bad) if bad else results, config)


def try_good_parts(results: TeachingResults, config: Config, frames: Iterable[Frame] | None = None) -> TeachingResults:
    """Add to each proof the failures that only a whole run shows, such as two records for one part.

    `frames` are those of the stream that was taught from. Stills are read again.
    """
    pipeline = Pipeline(_job(config, results))
    samples = [sample for result in results.values() for sample in result.proof.samples]
    if frames is None:
        stills = {id(sample.place.still): sample.place.still for sample in samples if sample.place.still}
        rows = {key: inspect_still(still, pipeline).parts for key, still in stills.items()}
    else:
        rows = {id(None): _crossings(pipeline, frames, max((sample.place.frame for sample in samples), default=0))}
    tried = {}
    for name, result in results.items():
        proof = result.proof
        fails = [id(s.place.still) in rows and not _passes(s, rows[id(s.place.still)]) for s in proof.samples]
        proof = proof._replace(is_rejected=proof.is_rejected | np.array(fails, bool))
        if frames is not None:
            own = [row for row in rows[id(None)] if not name or row.class_name == name]
            proof = proof._replace(unseen=sum(row.verdict is Verdict.UNKNOWN and _is_new(row, samples) for row in own))
        tried[name] = replace(result, proof=proof)
    return tried


def _crossings(pipeline: Pipeline, frames: Iterable[Frame], last_frame: int) -> list[Part]:
    rows: list[Part] = []
    for frame in frames:
        rows += pipeline.step(frame).parts
        if frame.index >= last_frame + _SAME_MOMENT:
            break
    return [row for row in rows if row.crossed]


def _passes(sample: Sample, rows: Sequence[Part]) -> bool:
    """Whether its record passes, and that of any piece of it. A part that never crossed the line is not tried."""
    near = [row for row in rows if _distance_px(row, sample.place) < _BESIDE * sample.diameter_px]
    own = [row for row in near if _distance_px(row, sample.place) < _SAME_PLACE * sample.diameter_px]
    pieces = [row for row in near if row.outer_diameter_px < _BESIDE * sample.diameter_px]
    if not own:
        return sample.place.still is None
    return all(row.verdict is Verdict.PASS for row in (*own, *pieces))


def _is_new(row: Part, samples: Sequence[Sample]) -> bool:
    return all(_distance_px(row, sample.place) >= _SAME_PLACE * sample.diameter_px for sample in samples)


def _distance_px(row: Part, place: Place) -> float:
    is_same_moment = place.still is not None or abs(row.frame - place.frame) <= _SAME_MOMENT
    return abs(complex(row.x_px, row.y_px) - place.position) if is_same_moment else np.inf


def _try_bad_parts(results: TeachingResults, config: Config, paths: Sequence[Still]) -> TeachingResults:
    """Lower the appearance limit if that rejects more bad parts, and add those that still pass to the proof."""
    escapes = find_escapes(_job(config, results), paths)
    lowered = {name: own.with_score_limit_below(_scores(escapes, name)) for name, own in results.items()}
    if any(lowered[name] is not result for name, result in results.items()):
        again = list({id(escape.still): escape.still for escape in escapes}.values())
        escapes = find_escapes(_job(config, lowered), again)
    texts = list({id(escape.still): escape.text for escape in escapes}.values())
    last = list(lowered)[-1]  # so that the report has them once, at its end
    return lowered | {last: lowered[last].with_bad_parts(len(paths), texts)}


def _scores(escapes: Sequence[Escape], product: str) -> list[float]:
    """The scores of this product's escapes. All belong to the product '', whatever a class model calls them."""
    return [escape.score for escape in escapes if product in ("", escape.product)]


def _job(config: Config, results: TeachingResults) -> Job:
    return Job(config.model_copy(update={"part": recipe_of(results)}))
