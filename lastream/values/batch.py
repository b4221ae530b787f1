"""A batch: a set number of good parts, which go into one box."""

from typing import Any, NamedTuple

from lastream.values.part import Part
from lastream.values.verdict import Verdict


class Batch(NamedTuple):
    """The batch that is being filled."""

    number: int = 1
    parts: int = 0  # how many parts it holds so far

    @classmethod
    def after(cls, number: int, place: int, is_full: bool) -> "Batch":
        """Return the batch that the next part joins, given the last part's `batch`, `batch_place` and `fills_batch`."""
        return cls(number + 1) if is_full else cls(number, place)

    def take(self, part: Part, size: int) -> tuple[dict[str, Any], "Batch"]:
        """Return the `Part` fields that put the part in this batch, and the batch as it is afterwards.

        A reject joins no batch, so it gets no fields.
        """
        if not part.crossed or part.verdict not in (None, Verdict.PASS) or part.piece_of:
            return {}, self
        place = self.parts + 1
        is_full = place >= size  # the size may have been lowered since this batch was begun
        fields = {"batch": self.number, "batch_place": place, "fills_batch": is_full}
        return fields, Batch.after(self.number, place, is_full)
