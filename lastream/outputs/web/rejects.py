"""The latest parts that did not pass."""

from collections import deque
from dataclasses import dataclass
from time import time

from lastream.inspection.verdict import JudgedPart, Verdict
from lastream.outputs.web.pictures import thumbnail
from lastream.tracking import PartRecord

KEPT = 8


@dataclass(slots=True)
class _Reject:
    part: JudgedPart
    unix_s: float
    jpeg: bytes | None = None  # made when a viewer is first told of the part


class Rejects:
    def __init__(self) -> None:
        self._latest: deque[_Reject] = deque(maxlen=KEPT)
        self.pictures: dict[int, bytes] = {}  # by part, as of the last view. Replaced whole, so any thread may read it.

    def add(self, part: PartRecord, age_s: float) -> None:
        if isinstance(part, JudgedPart) and part.verdict not in (None, Verdict.PASS):
            self._latest.appendleft(_Reject(part, time() - age_s))

    def view(self) -> list[dict[str, object]]:
        """Newest first."""
        for reject in self._latest:
            if reject.jpeg is None and reject.part.crop is not None and reject.part.crop.size:
                reject.jpeg = thumbnail(reject.part.crop)
        self.pictures = {reject.part.part_id: reject.jpeg for reject in self._latest if reject.jpeg}
        return [
            {
                "id": reject.part.part_id,
                "verdict": reject.part.verdict,
                "reasons": reject.part.reasons,
                "detail": reject.part.detail,
                "class": reject.part.class_name,
                "unix_s": round(reject.unix_s, 1),
                "has_picture": reject.jpeg is not None,
            }
            for reject in self._latest
        ]
