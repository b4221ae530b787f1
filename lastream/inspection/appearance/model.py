"""The learned look of a good part, and its verdict on one part."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lastream.inspection.appearance.features import COLUMNS, ROWS, Look
from lastream.inspection.appearance.form import USUAL, Attempt, Form, Specimen, Unwrapped, is_mostly_seen
from lastream.inspection.appearance.marks import cell_marks, outline_marks, whole_mark
from lastream.inspection.appearance.memory import Memory
from lastream.inspection.appearance.shapes import completed, misfit
from lastream.measurement.outline import STRONG_PULL
from lastream.values.geometry import Circle

_MOST_GAIN = 1.08  # in root levels, so the light may drift by 16 %. More than that may be another material.
_BETTER = 0.7  # of a misfit
_DOUBTFUL_SCALE = 0.04
_SAME_BELT = 5  # levels


class Likeness(NamedTuple):
    score: float  # 1 at the limit
    pose: Circle
    covered: float
    marks: list[np.ndarray]  # polygons round what is beyond the limit, the worst first
    shows_outline: bool  # enough of it to be judged, if it is to be


class AppearanceModel(NamedTuple):
    form: Form
    spectrum: np.ndarray  # of the usual pattern
    tones: np.ndarray  # the usual luma of each row of cells
    memory: Memory
    limit: float  # the distance that scores 1
    parts: int  # that it was learned from
    channels: int  # of their pictures
    colours: np.ndarray  # of their faces, in units that make the limit 1
    colour_units: np.ndarray
    shapes: np.ndarray  # the radii of their outlines, if the form traces those
    shape_limits: np.ndarray  # the distances of a Misfit that score 1

    def features(self, look: Look) -> np.ndarray:
        return look.features(self.spectrum, gain_of(look, self.tones))

    def compare(self, specimen: Specimen, max_score: float = 1.0) -> Likeness:
        part = self.form.unwrap(specimen)
        found = self._compare(part, max_score)
        attempts = self._other_attempts(specimen, part)
        while found.score > max_score and (attempt := next(attempts, None)):
            other = self._compare(self.form.unwrap(specimen, attempt), max_score)
            found = min(found, other, key=lambda each: each.score)
        return found

    def stricter(self, factor: float) -> "AppearanceModel":
        """With its limits times this."""
        colours = {"colours": self.colours / factor, "colour_units": factor * self.colour_units}
        return self._replace(limit=factor * self.limit, shape_limits=factor * self.shape_limits, **colours)

    def colour(self, look: Look) -> np.ndarray:
        return np.asarray(gain_of(look, self.tones) * look.colour / self.colour_units)

    def _other_attempts(self, specimen: Specimen, part: Unwrapped) -> Iterator[Attempt]:
        """Those that may mend something in the usual attempt."""
        attempt = USUAL
        if self._is_trace_astray(specimen, part.shape):
            yield (attempt := attempt._replace(pull=STRONG_PULL))
        if part.belt_change > _SAME_BELT:
            yield attempt._replace(changes_belt=True)
        if abs(part.pose.radius / specimen.rough.radius - 1) > _DOUBTFUL_SCALE:  # one ring was taken for the next
            yield attempt._replace(rescales=False)

    def _is_trace_astray(self, specimen: Specimen, shape: np.ndarray | None) -> bool:
        """Whether a stronger pull gives an outline that is much more like the taught ones."""
        if shape is None or (own := self.form.place(specimen, STRONG_PULL).shape) is None:
            return False
        if not (is_mostly_seen(shape) and is_mostly_seen(own)):
            return False
        return bool(misfit(own, self.shapes).distances[0] < _BETTER * misfit(shape, self.shapes).distances[0])

    def _compare(self, part: Unwrapped, max_score: float) -> Likeness:
        """A tint all over may be slight in each cell, so the colour of the whole face has a limit of its own."""
        pose, look = part.pose, part.look
        distance, cells = self.memory.departure(self.features(look), part.ignored, max_score * self.limit)
        apart = self.colours - self.colour(look)
        score, tint = distance / self.limit, math.sqrt(np.einsum("nc,nc->n", apart, apart).min())
        off_shape = misfit(part.shape, self.shapes) if part.shape is not None and is_mostly_seen(part.shape) else None
        shape_score = float((off_shape.distances / self.shape_limits).max()) if off_shape else 0.0
        worst, marks = max(score, tint, shape_score), []
        spanned = pose._replace(radius=self.form.span * pose.radius, oval=self.form.span * pose.oval)
        if score > max_score:
            marks += cell_marks(spanned, np.column_stack(np.divmod(cells, COLUMNS)))
        if off_shape and part.shape is not None and shape_score > max_score:
            marks += outline_marks(pose, completed(part.shape), off_shape.rays > 0.7 * off_shape.distances[0])
        if worst > max_score and not marks:
            marks = [whole_mark(pose)]
        return Likeness(worst, pose, part.covered, marks, part.shape is None or off_shape is not None)


def gain_of(look: Look, usual_tones: np.ndarray) -> float:
    """What undoes a drift of the light. That changes every ring alike, which a defect does not."""
    return min(max(float(np.sort(usual_tones / look.tones)[ROWS // 2]), 1 / _MOST_GAIN), _MOST_GAIN)
