"""Trying a job on pictures of parts that are known to be good or bad."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.sources.images import ImageFile, pictures_in
from lastream.station.stills import Snapshot, Still, frame_of, inspect_still, parts_to_prove
from lastream.values.errors import InputError, SourceError
from lastream.values.part import Part
from lastream.values.verdict import Verdict
from lastream.values.wording import counted

MAX_LISTED_ESCAPES = 5  # escapes that are listed in the message that refuses a change


class Escape(NamedTuple):
    """A bad picture, or one part in it, that is not rejected."""

    still: Still
    text: str
    score: float = 0.0  # the part's appearance score
    product: str = ""
    part: Part | None = None  # None if the escape is the whole picture's

    def is_same_as(self, other: "Escape") -> bool:
        """Whether two escapes in one picture are the same. Two versions may locate a part slightly differently."""
        return _covers(self.part, other.part) if self.part and other.part else True


def challenge_pictures(path: Path, kind: str) -> list[ImageFile]:
    """List a folder of pictures, or one picture. `kind` is "good" or "bad". Raises InputError if there is none."""
    try:
        if not path.exists():
            raise SourceError(f"There is no {path}.")
        return list(pictures_in(path))
    except (SourceError, OSError) as error:
        raise InputError(f"The pictures of {kind} parts cannot be read. {error}") from None


def find_escapes(job: Job, bad: Iterable[Still]) -> list[Escape]:
    """Judge pictures of bad parts, and return the escapes in all of them."""
    pipeline = Pipeline(job)
    return [escape for still in bad for escape in escapes_in(still, inspect_still(still, pipeline))]


def escapes_in(still: Still, result: Result) -> list[Escape]:
    """Return each part that passes in a picture of bad parts. A picture in which nothing is found is an escape too.

    A triggered picture is judged as a whole, so it gives at most one escape.
    """
    if result.trigger and result.trigger.verdict is not Verdict.PASS:
        return []
    if not result.parts:
        return [Escape(still, f"no part was found in {still.name}, so none is rejected")]
    escapes = []
    for part in result.parts:
        if part.verdict in (Verdict.PASS, None):
            score = part.values.get("appearance_score")
            text = f"the part at x {part.x_px:.0f}, y {part.y_px:.0f} of {still.name} passes"
            if score is not None:
                text += f", with a score of {score:.2f}"
            escapes.append(Escape(still, text, score or 0.0, part.class_name or "", part))
    if result.trigger:
        return [max(escapes, key=lambda escape: escape.score)._replace(part=None)]
    return escapes


def why_rejected(result: Result) -> str:
    """Return why a picture of good parts was rejected, or "" if it passes."""
    if result.trigger:
        return "" if result.trigger.verdict is Verdict.PASS else f"{result.trigger.verdict}, {result.trigger.detail}"
    if not result.parts:
        return "no part was found"
    for part in parts_to_prove(result):
        if part.verdict is not Verdict.PASS:
            return f"{part.verdict} at x {part.x_px:.0f}, y {part.y_px:.0f}, {part.detail}"
    return ""


def new_escapes(old: Job, new: Job, bad: Sequence[Still]) -> list[Escape]:
    """Return the escapes of the new job that the old job did not have."""
    old_pipeline = Pipeline(old)
    new_pipeline = Pipeline(new)
    escapes = []
    for still in bad:
        decoded = Snapshot(str(still), frame_of(still))  # read once, for both jobs
        now = inspect_still(decoded, new_pipeline)
        escapes_now = escapes_in(still, now)
        if now.trigger and not escapes_now:  # the whole picture is rejected, so the old job's verdict cannot matter
            continue
        try:
            before = inspect_still(decoded, old_pipeline)
        except InputError:  # the old job could not take this picture at all, so it did not pass it
            escapes += escapes_now
            continue
        known = escapes_in(still, before)
        escapes += [escape for escape in escapes_now if not any(map(escape.is_same_as, known))]
        escapes += _no_longer_found(still, before, now)
    return escapes


def _no_longer_found(still: Still, before: Result, now: Result) -> list[Escape]:
    """Return the gauged rejects that the new job does not find, because a part with no record is not ejected.

    A reject that was never gauged is left out, as it may have been a piece of the background.
    """
    if now.trigger or not now.parts:  # `escapes_in` has judged the picture as a whole
        return []
    rejects = (part for part in before.parts if part.measurement and part.verdict is not Verdict.PASS)
    return [
        Escape(still, f"the part at x {part.x_px:.0f}, y {part.y_px:.0f} of {still.name} is no longer found", part=part)
        for part in rejects
        if not any(_covers(other, part) for other in now.parts)
    ]


def _covers(part: Part, other: Part) -> bool:
    """Whether the centre of `other` lies on `part`."""
    return math.hypot(part.x_px - other.x_px, part.y_px - other.y_px) < part.outer_diameter_px / 2


def describe_new_escapes(escapes: Sequence[Escape]) -> str:
    parts = counted(len(escapes), "known bad part")
    return f"With this change {parts} would pass that did not before.\n{list_escapes(escapes)}"


def list_escapes(escapes: Sequence[Escape]) -> str:
    """Return a line for each of the first few escapes, for a message."""
    listed = [f"ESCAPE: {escape.text}." for escape in escapes[:MAX_LISTED_ESCAPES]]
    if len(escapes) > MAX_LISTED_ESCAPES:
        listed.append(f"And {len(escapes) - MAX_LISTED_ESCAPES:,} more.")
    return "\n".join(listed)
