"""The totals of a station, kept apart for each job version and lot."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from lastream.values.batch import Batch
from lastream.values.part import PartKind, Tally

MAX_KEPT_LOTS = 100  # the pairs of job and lot whose totals are kept; an older pair starts from 0 if it is used again


class JobLot(NamedTuple):
    """A version of a job together with a lot: the key by which totals are kept."""

    job_name: str
    job_id: str
    lot: str


@dataclass(frozen=True, slots=True)
class LotTotals:
    since_unix_s: float
    parts: Tally = Tally()  # noqa: RUF009 - it never changes
    triggers: Tally = Tally()  # noqa: RUF009
    is_partial: bool = False  # some of its rows could not be read after a restart
    batch: Batch | None = None  # the batch that is being filled; only the latest totals have one

    @property
    def judged(self) -> Tally:
        """The tally that the yield is taken from: the triggers in triggered mode, and otherwise the parts."""
        return self.triggers if self.triggers.counted else self.parts

    @property
    def is_empty(self) -> bool:
        return not (self.judged.counted or self.parts.uncrossed or self.is_partial)


class Totals:
    """The totals of each job and lot, in the order in which they were last in force. Not thread-safe."""

    def __init__(self, earlier: Mapping[JobLot, LotTotals]) -> None:
        self.by_lot = dict(earlier)
        self._batch_key = next((key for key, totals in self.by_lot.items() if totals.batch), None)

    def batch_of(self, key: JobLot) -> Batch | None:
        """The unfinished batch that this job and lot would continue. A new version of the same job keeps the batch."""
        batch_key = self._batch_key
        if batch_key and (batch_key.job_name, batch_key.lot) == (key.job_name, key.lot):
            return self.by_lot[batch_key].batch
        return None

    def set_batch(self, key: JobLot, batch: Batch | None, now_unix_s: float) -> None:
        """Make `batch` the one unfinished batch, under this job and lot."""
        if self._batch_key and self._batch_key != key:
            self.by_lot[self._batch_key] = replace(self.by_lot[self._batch_key], batch=None)
        self.by_lot[key] = replace(self._get_or_new(key, now_unix_s), batch=batch)
        self._batch_key = key if batch else None

    def enter(self, key: JobLot, now_unix_s: float) -> None:
        """Note that this job and lot have come into force. They continue from any totals that they already have."""
        self.set_batch(key, self.batch_of(key), now_unix_s)
        entered = self.by_lot.pop(key)
        others = [(other, totals) for other, totals in self.by_lot.items() if not totals.is_empty]
        self.by_lot = dict([*others, (key, entered)][-MAX_KEPT_LOTS:])

    def add_part(self, key: JobLot, kind: PartKind, now_unix_s: float) -> None:
        totals = self._get_or_new(key, now_unix_s)
        self.by_lot[key] = replace(totals, parts=totals.parts.plus_kinds({kind: 1}))

    def add_trigger(self, key: JobLot, kind: PartKind, now_unix_s: float) -> None:
        totals = self._get_or_new(key, now_unix_s)
        self.by_lot[key] = replace(totals, triggers=totals.triggers.plus_kinds({kind: 1}))

    def mark_partial(self, key: JobLot, now_unix_s: float) -> None:
        self.by_lot[key] = replace(self._get_or_new(key, now_unix_s), is_partial=True)

    def _get_or_new(self, key: JobLot, now_unix_s: float) -> LotTotals:
        return self.by_lot.get(key) or LotTotals(now_unix_s)
