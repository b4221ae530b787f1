"""What is known of one part on its way to the line, and the verdict that follows from it."""

from collections import deque
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from lastream.imaging.sampling import sample
from lastream.inspection.check import PartCrop, PartView
from lastream.inspection.judge import (
    CHANGED,
    COVERED,
    IN_DOUBT,
    NEVER_WHOLE,
    NOT_CROSSED,
    NOT_ROUND,
    judge_measurement,
    rim_marks,
)
from lastream.inspection.recipe import Criteria, Rules
from lastream.measurement.gauge import combine, is_clear
from lastream.values.frame import Frame, grey_levels
from lastream.values.measurement import Measurement
from lastream.values.part import UNKNOWN_CLASS, Observation, Part, PartInView
from lastream.values.verdict import Finding, Verdict, conclude

MOST_UNSEEN_FRAMES = 3  # lost, or only repeats of the last picture
STANDING_PX = 0.1
RESUMED_PX = 1.0


VIEWS_WANTED = 6
SETTLED_FRAMES = 2  # wholly in view, by which a part's rims and outline have all been found
FRESH_FRAMES = 2  # a measurement this recent is as good as one at the line
DUE_STEPS = 1.5  # frames of travel from the line; more than 1, since belts do not run evenly
URGENT_STEPS = 20  # frames of travel from the line, within which a part may get more than its turn
CHANGED_LEVELS = 24.0  # in one cell of a thumbnail
_ACROSS = np.linspace(-0.7, 0.7, 24)  # in radii
_THUMBNAIL_GRID = _ACROSS + 1j * _ACROSS[:, None]
UNIDENTIFIED = (Observation({"class": UNKNOWN_CLASS}),)  # it was gone before it could be looked at


class Continuity:
    """Whether a track has surely been one part all along.

    The tracker can take one of several like parts for another after a time in which it did not see them. A frozen
    picture is such a time, and looks like a belt that stands and then moves on.
    """

    def __init__(self) -> None:
        self._last: tuple[complex, int] | None = None
        self._still_frames = 0
        self._stands_at: complex | None = None

    def is_broken_by(self, position: complex, index: int) -> bool:
        """Give it each position at which the part is seen, with the source's index of the frame."""
        last, self._last = self._last, (position, index)
        if last is None:
            return False
        last_position, last_index = last
        self._still_frames = self._still_frames + 1 if abs(position - last_position) < STANDING_PX else 0
        resumed = self._stands_at is not None and abs(position - self._stands_at) > RESUMED_PX
        if resumed:
            self._stands_at, self._still_frames = None, 0
        elif self._stands_at is None and self._still_frames > MOST_UNSEEN_FRAMES:
            self._stands_at = position
        return resumed or index - last_index - 1 > MOST_UNSEEN_FRAMES


class PartState:
    def __init__(self, of_job: Rules, recipe_number: int, rules: Rules | None = None) -> None:
        self.of_job, self.recipe_number = of_job, recipe_number  # those in force when it appeared
        self.rules = rules or next(iter(of_job.products), of_job)  # those of its product
        self.is_like_product = False
        self.gaugings = 0  # attempts, including those that found no clear edge
        self.frames_round = self.frames_not_round = 0  # of those in which it was wholly in view
        self.is_round_now = True
        self.is_whole = self.is_measurable = False  # in this frame
        self.crop: PartCrop | None = None
        self.wants_views = True
        self.is_due = False  # it may cross the line in the next frame
        self.is_urgent = True  # it has few frames left before the line, or there is no line yet
        self._views: deque[Measurement] = deque(maxlen=2 * VIEWS_WANTED)
        self._was_clear = False  # at the last attempt
        self.is_seen_at_line = False
        self._thumbnail: np.ndarray | None = None  # as the checks saw it
        self._last_view: int | None = None  # the number of its frame
        self._observations: list[Observation] = []  # in the order of the checks
        self._examined_whole = True
        self._continuity = Continuity()
        self._approach: tuple[float, int] | None = None
        self._prepared: tuple[Measurement, list[Finding]] | None = None

    def add(self, view: Measurement | None, frame: int) -> None:
        self.gaugings += 1
        self._was_clear = view is not None and not view.hidden
        if view:
            self._views.append(view)
            self._last_view, self._prepared = frame, None
            self.wants_views = sum(map(is_clear, self._views)) < VIEWS_WANTED

    @property
    def unexamined(self) -> int:
        """How many checks have yet to see it."""
        return len(self.rules.checks) - len(self._observations)

    @property
    def can_be_examined(self) -> bool:
        return self.is_whole and self.frames_round + self.frames_not_round > SETTLED_FRAMES and self.unexamined > 0

    def examine_next(self, view: PartView) -> None:
        if not self._observations:
            self._thumbnail = _thumbnail(view.frame, view.part)
        seen = self.rules.checks[len(self._observations)].examine(view)
        self._observations.append(_with_marks(seen, view))
        self._examined_whole &= view.whole

    @property
    def can_be_examined_again(self) -> bool:
        return self.is_whole and bool(self._observations)

    def examine_again(self, view: PartView) -> None:
        """A PASS rests on the part as it is at the line, so the checks that have seen it may look again."""
        assert self._thumbnail is not None
        now = _thumbnail(view.frame, view.part)
        gain = now.mean() / (self._thumbnail.mean() + 1e-6)
        has_changed = bool(np.abs(now - gain * self._thumbnail).max() > CHANGED_LEVELS)
        self._observations = [
            _with_marks(check.examine_again(view, before, has_changed), view)
            for check, before in zip(self.rules.checks, self._observations, strict=False)
        ]

    def follow(self, position: complex, index: int) -> None:
        """If the track may have jumped to another part, the checks must look again."""
        if self.rules.checks and self._continuity.is_broken_by(position, index):
            self._observations, self._examined_whole = [], True

    def reach_line(self) -> None:
        is_gauged = self.is_measurable and self.rules.recipe and self.rules.recipe.round
        self.is_seen_at_line = self._was_clear or not is_gauged

    def is_fresh(self, frame: int) -> bool:
        return self._last_view is not None and frame - self._last_view <= FRESH_FRAMES

    def approach(self, distance_px: float, frame: int) -> None:
        """Give its distance from the line."""
        last, self._approach = self._approach, (distance_px, frame)
        if last is None:
            self.is_due, self.is_urgent = False, True  # its speed is not known yet
            return
        step = (last[0] - distance_px) / (frame - last[1])
        self.is_due = distance_px <= DUE_STEPS * step
        self.is_urgent = distance_px <= URGENT_STEPS * abs(step)

    def prepare(self) -> tuple[Measurement, list[Finding]] | None:
        """The measurement and findings from the views so far, if there are any."""
        if self._views and not self._prepared:
            measurement, criteria = combine(self._views), self.rules.criteria
            self._prepared = measurement, self._findings(measurement, criteria) if criteria else []
        return self._prepared

    def judge(self, part: Part) -> Part:
        """The tracker's record, with the measurement and the verdict added."""
        rules, is_round = self.rules, self.frames_round >= self.frames_not_round
        prepared = self.prepare() if is_round else None
        measurement, findings = prepared or (None, [NEVER_WHOLE if is_round else NOT_ROUND])
        if not (findings or self.is_round_now):
            findings = [CHANGED]
        observations = tuple(self._observations) or (UNIDENTIFIED if rules.identify.model else ())
        if rules.product:
            name = rules.product if self.is_like_product else UNKNOWN_CLASS
            observations = (Observation({"class": name}), *observations)
        crop = self.crop.pixels if self.crop and self.crop.pixels.size else None
        kept = crop if rules.identify.keep_pictures else None
        added: dict[str, Any] = {"measurement": measurement, "observations": observations, "crop": kept}
        if measurement:  # in position of the tracker's diameters, so that the record shows the values that were judged
            outer, bore = measurement.px["outer_diameter"], measurement.px.get("inner_diameter")
            added.update(outer_diameter_px=outer.value, inner_diameter_px=bore and bore.value, views=measurement.views)
        if rules.recipe:
            findings = [*(findings if rules.recipe.round else ()), *self._findings_of_checks()]
            findings += [IN_DOUBT] * part.in_doubt
            findings += [COVERED] * (part.crossed and not (findings or self.is_seen_at_line))
            verdict, reasons, detail = conclude(findings if part.crossed else [*findings, NOT_CROSSED])
            added.update(verdict=verdict, reasons=reasons, detail=detail, recipe=self.recipe_number)
            added.update(crop=kept if verdict is Verdict.PASS else crop)
            if self.crop and crop is not None and measurement and (marks := rim_marks(measurement, reasons)):
                added.update(observations=(*observations, Observation({}, marked=self.crop.marked(marks))))
        return replace(part, columns=self.of_job.columns, measured=self.of_job.measured.names, **added)

    def _findings(self, measurement: Measurement, criteria: Criteria) -> list[Finding]:
        """The last view has a veto. After a freeze or a collision, the earlier ones may be of another part."""
        if (findings := judge_measurement(measurement, criteria)) or len(self._views) == 1:
            return findings
        of_last_view = judge_measurement(self._views[-1], criteria)
        return [CHANGED] if any(finding.verdict is Verdict.FAIL for finding in of_last_view) else []

    def _findings_of_checks(self) -> list[Finding]:
        findings = [finding for observation in self._observations for finding in observation.findings]
        # What was found in a part that the border cuts proves nothing either way.
        return findings if self._examined_whole and not self.unexamined else [NEVER_WHOLE]


def _with_marks(seen: Observation, view: PartView) -> Observation:
    if seen.findings and seen.marks and seen.marked is None:
        return seen._replace(marked=view.marked(seen.marks))
    return seen


def _thumbnail(frame: Frame, part: PartInView) -> np.ndarray:
    """Of the square within its circle, in a few cells."""
    pixels = sample(frame.image, complex(part.x, part.y) + part.radius * _THUMBNAIL_GRID)
    return cv2.resize(grey_levels(pixels, frame.white_level), None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA)
