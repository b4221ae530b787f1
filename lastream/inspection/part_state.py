"""What is known of one part on its way to the line, and the verdict that follows from it."""

import math
from collections import deque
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
from lastream.measurement.gauge import combine_views, is_clear
from lastream.values.frame import Frame, grey_levels
from lastream.values.measurement import Measurement
from lastream.values.part import UNKNOWN_CLASS, Observation, Part, PartInView
from lastream.values.verdict import Finding, Verdict, conclude

MOST_UNSEEN_FRAMES = 3  # after more frames that were lost or frozen, a track may have jumped to another part
STANDING_PX = 0.1  # a part that moves less in a frame is standing
RESUMED_PX = 1.0  # and once it has moved this far it is moving again

VIEWS_WANTED = 6  # clear views, over which a part's sizes are pooled
LEAST_VIEWS = 2  # parts with fewer are gauged first, and a part whose sizes are only recorded gets no more
SETTLED_FRAMES = 2  # after so many frames wholly in view, a part's rims and outline have all been found
FRESH_FRAMES = 2  # a view this recent is as good as one at the line
DUE_FRAMES = 1.5  # a part this near to the line may cross in the next frame, since belts do not run evenly
URGENT_FRAMES = 20  # a part this near to the line is gauged even in a busy frame
CHANGED_LEVELS = 24.0  # a part has changed if one cell of its thumbnail has, by this much
_ACROSS = np.linspace(-0.7, 0.7, 24)  # in radii
_THUMBNAIL_GRID = _ACROSS + 1j * _ACROSS[:, None]
UNIDENTIFIED = (Observation({"class": UNKNOWN_CLASS}),)  # for a part that was gone before it could be classified


class Continuity:
    """Notices when a track may have jumped from one part to another.

    The tracker can take one of several like parts for another after a time in which it did not see them. A frozen
    picture is such a time, and looks like a belt that stands and then moves on.
    """

    def __init__(self) -> None:
        self._last: tuple[complex, int] | None = None
        self._still_frames = 0
        self._stands_at: complex | None = None

    def is_broken_by(self, position: complex, index: int) -> bool:
        """Return whether a gap or a freeze has just ended.

        Call it with each position at which the part is seen, and the source's index of that frame.
        """
        last = self._last
        self._last = position, index
        if last is None:
            return False
        last_position, last_index = last
        self._still_frames = self._still_frames + 1 if abs(position - last_position) < STANDING_PX else 0
        resumed = self._stands_at is not None and abs(position - self._stands_at) > RESUMED_PX
        if resumed:
            self._stands_at = None
            self._still_frames = 0
        elif self._stands_at is None and self._still_frames > MOST_UNSEEN_FRAMES:
            self._stands_at = position
        return resumed or index - last_index - 1 > MOST_UNSEEN_FRAMES


class PartState:
    """The views and observations of one part so far, and how soon it will reach the line.

    Args:
        of_job: The rules that were in force when the part appeared.
        recipe_number: Their number.
        rules: Those of its product, if the job has products.
        is_graded: The job has grades, which may go by a size that no limit judges.
    """

    def __init__(self, of_job: Rules, recipe_number: int, rules: Rules | None = None, is_graded: bool = False) -> None:
        self.of_job = of_job
        self.recipe_number = recipe_number
        self.rules = rules = rules or next(iter(of_job.products), of_job)
        self.is_like_product = False
        self.crop: PartCrop | None = None
        self.is_crop_whole = False

        # How it shows.
        self.frames_round = self.frames_not_round = 0  # of those in which it was wholly in view
        self.is_round_now = True
        self.is_whole = self.is_measurable = False  # in this frame
        self.is_seen_at_line = False

        # Its approach. Until there is a line and its speed is known, it is taken to be urgent.
        self.frames_to_line = float(URGENT_FRAMES)
        self.is_due = False  # it may cross the line in the next frame
        self.is_urgent = True
        self._last_distance: tuple[float, int] | None = None  # from the line, and the frame of that

        # The gauge. With `round: false` no verdict depends on it.
        self._is_judged_by_gauge = bool(rules.recipe and rules.recipe.round)
        self.sizes_matter = self._is_judged_by_gauge or is_graded or rules.recipe is None
        self.gaugings = 0  # attempts, including those that found no clear edge
        self.wants_views = True
        self._views: deque[Measurement] = deque(maxlen=2 * VIEWS_WANTED)
        self._was_clear = False  # no rim was hidden at the last attempt
        self._gauged_in: int | None = None  # the frame of the last view
        self._pooled: tuple[Measurement, list[Finding]] | None = None

        # The checks.
        self.unexamined = len(rules.checks)  # how many have yet to see it
        self._observations: list[Observation] = []  # in the order of the checks
        self._examined_whole = True
        self._thumbnail: np.ndarray | None = None  # as the checks last saw it
        self._examined_again_in: int | None = None  # the frame of their second look
        self._continuity = Continuity() if rules.checks else None

    def approach(self, distance_px: float, frame: int) -> None:
        """Note its distance from the line in this frame, and work out how soon it will get there."""
        last = self._last_distance
        self._last_distance = distance_px, frame
        if last is None:
            return
        step_px = (last[0] - distance_px) / (frame - last[1])
        self.frames_to_line = distance_px / step_px if step_px > 0 else math.inf
        self.is_due = distance_px <= DUE_FRAMES * step_px
        self.is_urgent = distance_px <= URGENT_FRAMES * abs(step_px)

    def follow(self, part: PartInView, index: int) -> None:
        """Note where it is seen. If the track may have jumped to another part, the checks must start again."""
        if self._continuity and self._continuity.is_broken_by(complex(part.x, part.y), index):
            self.unexamined = len(self.rules.checks)
            self._observations = []
            self._examined_whole = True
            self._examined_again_in = None

    def reach_line(self) -> None:
        """Note whether it shows well enough at the line to pass. If the border cuts it there, its last view must do."""
        must_be_gauged = self.is_whole and self.is_measurable and self._is_judged_by_gauge
        self.is_seen_at_line = self._was_clear or not must_be_gauged

    def needs_view_for(self, frame: int) -> bool:
        """Return whether it should be gauged now, if it is to be judged in that frame."""
        if not self.is_measurable:
            return False
        return not _is_fresh(self._gauged_in, frame) if self.sizes_matter else not self._views

    def add_view(self, view: Measurement | None, frame: int) -> None:
        """Add the result of an attempt to gauge it."""
        self.gaugings += 1
        self._was_clear = view is not None and not view.hidden
        if view:
            self._views.append(view)
            self._gauged_in = frame
            self._pooled = None
        if self.sizes_matter:
            self.wants_views = len(self._views) < VIEWS_WANTED or sum(map(is_clear, self._views)) < VIEWS_WANTED
        else:
            self.wants_views = self.gaugings < LEAST_VIEWS

    def pool_views(self) -> tuple[Measurement, list[Finding]] | None:
        """Return the measurement and the findings from its views so far, or None if it has none."""
        if self._views and not self._pooled:
            measurement = combine_views(self._views)
            criteria = self.rules.criteria if self._is_judged_by_gauge else None
            self._pooled = measurement, self._findings_of_gauge(measurement, criteria) if criteria else []
        return self._pooled

    @property
    def can_be_examined(self) -> bool:
        return self.unexamined > 0 and self.is_whole and self.frames_round + self.frames_not_round > SETTLED_FRAMES

    def examine_next(self, view: PartView) -> None:
        """Run the next check that has not seen it."""
        if not self._observations and not self.is_seen_at_line:  # at the line, nothing will be compared with it
            self._thumbnail = _thumbnail(view.frame, view.part)
        seen = self.rules.checks[len(self._observations)].examine(view)
        self._observations.append(_with_marks(seen, view))
        self._examined_whole &= view.whole
        self.unexamined -= 1

    @property
    def can_be_examined_again(self) -> bool:
        return self.is_whole and bool(self._observations)

    def was_just_examined_again(self, frame: int) -> bool:
        return _is_fresh(self._examined_again_in, frame)

    def is_settled(self, frame: Frame, part: PartInView, number: int) -> bool:
        """Return whether the checks' second look is recent, left no doubt, and saw the part as it is now."""
        if not self.was_just_examined_again(number):
            return False
        if any(finding.verdict is Verdict.UNKNOWN for seen in self._observations for finding in seen.findings):
            return False
        return not self._has_changed(_thumbnail(frame, part))

    def examine_again(self, view: PartView, frame: int) -> None:
        """Let the checks that have seen it look again, as a PASS rests on the part as it is at the line."""
        thumbnail = _thumbnail(view.frame, view.part)
        has_changed = self._has_changed(thumbnail)
        self._observations = [
            _with_marks(check.examine_again(view, before, has_changed), view)
            for check, before in zip(self.rules.checks, self._observations, strict=False)
        ]
        self._examined_again_in = frame
        if has_changed:  # otherwise a check may not have looked, and slow changes must add up
            self._thumbnail = thumbnail

    def judge(self, part: Part) -> Part:
        """Return the tracker's record with the measurement, the observations and the verdict added."""
        rules = self.rules
        measurement, findings = self._measurement_and_findings()
        observations = self._all_observations()
        crop = self.crop.pixels if self.crop and self.crop.pixels.size else None
        fields: dict[str, Any] = {
            "measurement": measurement,
            "observations": observations,
            "crop": crop if rules.identify.keep_pictures else None,
            "columns": self.of_job.columns,
            "measured": self.of_job.measured.names,
        }
        if measurement:  # these replace the tracker's diameters, so that the record shows the values that were judged
            bore = measurement.px.get("inner_diameter")
            fields["outer_diameter_px"] = measurement.px["outer_diameter"].value
            fields["inner_diameter_px"] = bore.value if bore else None
            fields["views"] = measurement.views
        if rules.recipe:
            verdict, reasons, detail = conclude(self._all_findings(part, findings if self._is_judged_by_gauge else []))
            fields.update(verdict=verdict, reasons=reasons, detail=detail, recipe=self.recipe_number)
            if verdict is not Verdict.PASS and self.crop and crop is not None:
                fields["crop"] = crop
                if measurement and (marks := rim_marks(measurement, reasons)):
                    fields["observations"] = (*observations, Observation({}, marked=self.crop.marked(marks)))
        return part.with_fields(fields)

    def _measurement_and_findings(self) -> tuple[Measurement | None, list[Finding]]:
        if self.frames_round < self.frames_not_round:
            measurement, findings = None, [NOT_ROUND]
        else:
            measurement, findings = self.pool_views() or (None, [NEVER_WHOLE])
        if not (findings or self.is_round_now):
            findings = [CHANGED]
        return measurement, findings

    def _findings_of_gauge(self, measurement: Measurement, criteria: Criteria) -> list[Finding]:
        """Judge the pooled views. The last has a veto: after a freeze or a collision the rest may show another part."""
        findings = judge_measurement(measurement, criteria)
        if findings or len(self._views) == 1:
            return findings
        of_last_view = judge_measurement(self._views[-1], criteria)
        return [CHANGED] if any(finding.verdict is Verdict.FAIL for finding in of_last_view) else []

    def _all_findings(self, part: Part, of_gauge: list[Finding]) -> list[Finding]:
        findings = list(of_gauge)
        if self._examined_whole and not self.unexamined:
            for observation in self._observations:
                findings += observation.findings
        else:  # what the checks found in a part that the border cuts proves nothing either way
            findings.append(NEVER_WHOLE)
        if part.in_doubt:
            findings.append(IN_DOUBT)
        if not part.crossed:
            findings.append(NOT_CROSSED)
        elif not (findings or self.is_seen_at_line):
            findings.append(COVERED)
        return findings

    def _all_observations(self) -> tuple[Observation, ...]:
        """Return the checks' observations, after one that names its product if the job has products."""
        observations = tuple(self._observations)
        if self.rules.product:
            name = self.rules.product if self.is_like_product else UNKNOWN_CLASS
            return Observation({"class": name}), *observations
        return UNIDENTIFIED if self.rules.identify.model and not observations else observations

    def _has_changed(self, thumbnail: np.ndarray) -> bool:
        """Compare a thumbnail with the one that the checks saw, allowing for a change of brightness."""
        if self._thumbnail is None:
            return True
        gain = cv2.mean(thumbnail)[0] / (cv2.mean(self._thumbnail)[0] + 1e-6)
        return cv2.norm(thumbnail, gain * self._thumbnail, cv2.NORM_INF) > CHANGED_LEVELS


def _is_fresh(then: int | None, now: int) -> bool:
    return then is not None and now - then <= FRESH_FRAMES


def _with_marks(seen: Observation, view: PartView) -> Observation:
    """Add a crop with the marks drawn on it to an observation that found fault."""
    if seen.findings and seen.marks and seen.marked is None:
        return seen._replace(marked=view.marked(seen.marks))
    return seen


def _thumbnail(frame: Frame, part: PartInView) -> np.ndarray:
    """Return 8 by 8 grey levels of the square within the part's circle."""
    pixels = sample(frame.image, complex(part.x, part.y) + part.radius * _THUMBNAIL_GRID)
    return cv2.resize(grey_levels(pixels, frame.white_level), None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA)
