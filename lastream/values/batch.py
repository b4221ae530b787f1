"""A batch: so many good parts, which go into one box."""

from typing import NamedTuple

from lastream.values.part import Part
from lastream.values.verdict import Verdict


class Batch(NamedTuple):
    """The batch that is being filled."""

    size: int
    number: int = 1
    parts: int = 0  # that it holds so far

    def __str__(self) -> str:
        return f"batch {self.number:,}: {self.parts:,} of {self.size:,}"

    def take(self, part: Part) -> tuple[dict[str, int | bool], "Batch"]:
        """The fields that put the part in this batch, and the batch after it. It takes no reject."""
        if not part.crossed or part.verdict not in (None, Verdict.PASS) or part.piece_of:
            return {}, self
        place = self.parts + 1
        is_full = place >= self.size  # a restart may have made batches smaller
        after = Batch(self.size, self.number + 1) if is_full else Batch(self.size, self.number, place)
        return {"batch": self.number, "batch_place": place, "fills_batch": is_full}, after
