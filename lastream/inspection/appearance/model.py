"""The learned appearance of good parts, and the comparison of one part with it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.features import COLUMNS, ROWS, Look
from lastream.inspection.appearance.form import USUAL, Form, Placed, Specimen, Unwrapped, is_mostly_seen
from lastream.inspection.appearance.marks import cell_marks, outline_marks, whole_mark
from lastream.inspection.appearance.memory import MemoryBank
from lastream.inspection.appearance.shapes import Misfit, misfit, with_gaps_filled
from lastream.measurement.outline import STRONG_PULL
from lastream.values.geometry import Circle

_MAX_GAIN = 1.08  # in root levels, so the light may drift by 16 %. More than that may be another material.
_BETTER_TRACE_SHARE = 0.7  # a second trace is tried if its misfit is under this share of the first's
_DOUBTFUL_RESCALING = 0.04  # if matching the rings changes the radius by more, the detector's radius is tried too
_SAME_BELT_LEVELS = 5  # a belt that differs more from the taught one is tried in the taught colour
_MARKED_MISFIT_SHARE = 0.7  # rays beyond this share of an outline's worst distance are marked


class Comparison(NamedTuple):
    """How one part compares with the good ones."""

    score: float  # 1 at the limit
    pose: Circle
    covered: float  # the share of its face that other parts lie over
    marks: list[np.ndarray]  # polygons round what is beyond the limit, the worst first
    shows_outline: bool  # enough of its outline is seen to judge it, or the model does not judge outlines


class _Scores(NamedTuple):
    """Of one attempt at unwrapping a part. Each is 1 at its limit."""

    part: Unwrapped
    of_cells: float
    of_tint: float  # a tint all over may be slight in each cell, so the face's colour has a limit of its own
    of_outline: float
    worst_cells: np.ndarray
    outline_misfit: Misfit | None

    @property
    def worst(self) -> float:
        return max(self.of_cells, self.of_tint, self.of_outline)


class AppearanceModel(NamedTuple):
    """All that `train` learns."""

    form: Form
    spectrum: np.ndarray  # of the usual pattern
    tones: np.ndarray  # the usual luma of each row of cells
    memory: MemoryBank
    limit: float  # the distance that scores 1
    parts: int  # the number that it was learned from
    channels: int  # of their pictures
    colours: np.ndarray  # of their faces, in `colour_units`
    colour_units: np.ndarray  # the difference in each channel that scores 1
    shapes: np.ndarray  # the radii of their outlines, if the form traces those
    shape_limits: np.ndarray  # the distances of a Misfit that score 1

    def features(self, look: Look) -> np.ndarray:
        """Return the features that the memory bank compares."""
        return look.features(self.spectrum, gain_of(look, self.tones))

    def colour(self, look: Look) -> np.ndarray:
        """Return the colour of the face, in `colour_units`."""
        return np.asarray(gain_of(look, self.tones) * look.colour / self.colour_units)

    def compare(self, specimen: Specimen, max_score: float = 1.0) -> Comparison:
        """Score a part. One that exceeds `max_score` is unwrapped in other ways, in case it was only misread."""
        placed = self.form.place(specimen)
        best = self._score(self.form.unwrap_placed(placed), max_score)
        if best.worst > max_score:
            for part in self._other_attempts(placed, best.part):
                best = min(best, self._score(part, max_score), key=lambda scores: scores.worst)
                if best.worst <= max_score:
                    break
        part = best.part
        shows_outline = part.shape is None or best.outline_misfit is not None
        return Comparison(best.worst, part.pose, part.covered, self._marks(best, max_score), shows_outline)

    def with_limits_scaled(self, factor: float) -> "AppearanceModel":
        """Return the model with all its limits multiplied by `factor`."""
        return self._replace(
            limit=factor * self.limit,
            shape_limits=factor * self.shape_limits,
            colours=self.colours / factor,
            colour_units=factor * self.colour_units,
        )

    def _other_attempts(self, placed: Placed, first: Unwrapped) -> Iterator[Unwrapped]:
        """Unwrap the part in each way that may correct an error of the first attempt."""
        form = self.form
        if placed.shape is not None:
            retraced = form.place(placed.specimen, STRONG_PULL)
            if self._is_better_trace(retraced.shape, placed.shape):
                placed = retraced
                yield form.unwrap_placed(placed)
        if first.belt_change > _SAME_BELT_LEVELS:
            yield form.unwrap_placed(placed, USUAL._replace(changes_belt=True))
        if abs(first.pose.radius / placed.specimen.rough.radius - 1) > _DOUBTFUL_RESCALING:
            # One ring may have been taken for the next.
            yield form.unwrap_placed(placed, USUAL._replace(rescales=False))

    def _is_better_trace(self, shape: np.ndarray | None, other: np.ndarray) -> bool:
        """Return whether one outline is much more like the taught ones than the other is."""
        if shape is None or not (is_mostly_seen(shape) and is_mostly_seen(other)):
            return False
        distance, other_distance = (misfit(each, self.shapes).distances[0] for each in (shape, other))
        return bool(distance < _BETTER_TRACE_SHARE * other_distance)

    def _score(self, part: Unwrapped, max_score: float) -> _Scores:
        look = part.look
        gain = gain_of(look, self.tones)
        features = look.features(self.spectrum, gain)
        distance, worst_cells = self.memory.anomaly(features, part.ignored, max_score * self.limit)
        differences = self.colours - gain * look.colour / self.colour_units
        of_tint = math.sqrt(np.einsum("nc,nc->n", differences, differences).min())
        outline_misfit, of_outline = None, 0.0
        if part.shape is not None and is_mostly_seen(part.shape):
            outline_misfit = misfit(part.shape, self.shapes)
            of_outline = float((outline_misfit.distances / self.shape_limits).max())
        return _Scores(part, distance / self.limit, of_tint, of_outline, worst_cells, outline_misfit)

    def _marks(self, scores: _Scores, max_score: float) -> list[np.ndarray]:
        pose, shape, outline_misfit = scores.part.pose, scores.part.shape, scores.outline_misfit
        marks = []
        if scores.of_cells > max_score:
            marks += cell_marks(self.form.spanned(pose), np.column_stack(np.divmod(scores.worst_cells, COLUMNS)))
        if outline_misfit and shape is not None and scores.of_outline > max_score:
            is_off = outline_misfit.rays > _MARKED_MISFIT_SHARE * outline_misfit.distances[0]
            marks += outline_marks(pose, with_gaps_filled(shape), is_off)
        if scores.worst > max_score and not marks:
            marks = [whole_mark(pose)]
        return marks


def gain_of(look: Look, usual_tones: np.ndarray) -> float:
    """Return the gain that undoes a drift of the light. A drift changes every ring alike, which a defect does not."""
    median = sorted((usual_tones / look.tones).tolist())[ROWS // 2]
    return float(min(max(median, 1 / _MAX_GAIN), _MAX_GAIN))
