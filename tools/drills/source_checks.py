"""What the drills share: a count of failed checks, and a capture whose frames and events can be waited for."""

import time
from collections.abc import Callable
from typing import Self

from lastream.sources import SourceEvent, SourceSettings, open_source
from lastream.station.capture import Capture
from lastream.values.errors import SourceError
from lastream.values.frame import Frame


class Checks:
    """Prints the outcome of each check, and counts those that fail."""

    def __init__(self) -> None:
        self.failed = 0

    def expect(self, met: object, what: str) -> None:
        if not met:
            self.failed += 1
        print("ok  " if met else "FAIL", what, flush=True)

    def refused(self, spec: str, cause: str) -> None:
        """Check that opening a source fails with an error that contains `cause`."""
        try:
            open_source(spec).close()
            self.expect(False, f"opened, where '{cause}' was expected")
        except SourceError as error:
            self.expect(cause in str(error), f"refused: {error}")

    def recovers(self, watch: "Watch", kind: str, damage: Callable[[], object], repair: Callable[[], object]) -> None:
        """Check that the damage is reported as this kind of fault, and that frames flow again after the repair."""
        watch.events.clear()
        damage()
        watch.until(lambda: kind in watch.kinds)
        self.expect(kind in watch.kinds and watch.capture.fault, f"{kind}: {watch.capture.fault}")
        watch.wait(2)
        self.expect("recovered" not in watch.kinds, "no recovery is claimed while the fault lasts")
        before = watch.last
        repair()
        watch.until(lambda: "recovered" in watch.kinds)
        frames = watch.frames(10)
        flows = len(frames) == 10 and before and frames[0].index > before.index and not watch.capture.fault
        blind_s = [event.blind_s or 0 for event in watch.events if event.kind == "recovered"]
        self.expect(flows and blind_s and blind_s[0] >= 2, " / ".join(event.message for event in watch.events[1:]))


class Watch:
    """Captures from a source, and keeps its events and its last frame."""

    TIMEOUT_S = 40.0

    def __init__(self, spec: str, settings: SourceSettings) -> None:
        self.events: list[SourceEvent] = []
        self.last: Frame | None = None
        self.source = open_source(spec, settings)
        self.capture = Capture(self.source, False, self.events.append)

    @property
    def kinds(self) -> list[str]:
        return [event.kind for event in self.events]

    def until(self, condition: Callable[[], object], timeout_s: float = TIMEOUT_S) -> None:
        """Take frames until the condition holds, the time is up, or the capture ends."""
        end = time.monotonic() + timeout_s
        while not condition() and time.monotonic() < end and not self.capture.finished:
            self.last = self.capture.get(0.05) or self.last

    def wait(self, seconds: float) -> None:
        self.until(lambda: False, seconds)

    def frames(self, count: int) -> list[Frame]:
        frames: list[Frame] = []
        while len(frames) < count:
            frame = self.capture.get(10)
            if not frame:
                break
            frames.append(frame)
            self.last = frame
        return frames

    def stop(self) -> float:
        """Stop the capture, and return the seconds that this took."""
        start = time.monotonic()
        self.capture.stop()
        return time.monotonic() - start

    def __enter__(self) -> Self:
        self.capture.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
