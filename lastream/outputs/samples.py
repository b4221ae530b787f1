"""The parts that `teach` watches, kept in memory. The queue has no bound, as teaching ends at a number of parts."""

import math
from collections import deque

from lastream.inspection.teaching import Sample
from lastream.inspection.verdict import JudgedPart
from lastream.runtime.messages import Message, PartReport
from lastream.runtime.worker import Destination


class Samples(Destination[JudgedPart]):
    name = "taught parts"
    unit = "parts"
    capacity = math.inf

    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._crossed: list[Sample] = []
        self._uncrossed: deque[Sample] = deque(maxlen=wanted)

    @property
    def enough(self) -> bool:
        return len(self._crossed) >= self._wanted

    @property
    def samples(self) -> list[Sample]:
        """Where a belt runs, what never crosses the line may be a bolt of the machine. Without a belt it is all."""
        return self._crossed or list(self._uncrossed)

    def pick(self, message: Message) -> JudgedPart | None:
        part = message.record if isinstance(message, PartReport) else None
        return part if isinstance(part, JudgedPart) else None

    def write(self, item: JudgedPart) -> None:
        if item.measurement and not self.enough:
            sample = Sample(f"part {item.part_id} (frame {item.frame})", item.measurement)
            (self._crossed if item.crossed else self._uncrossed).append(sample)

    def close(self) -> None:
        """Nothing is open."""
