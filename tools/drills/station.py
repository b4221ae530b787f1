"""The `lastream` command for the fault drill. Its simulated camera fails in the way that the file `camera` names."""

import time
from dataclasses import replace
from pathlib import Path

from lastream.cli import main
from lastream.sources.simulated import SimulatedSource
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

STATE = Path("camera")


class FaultyRead:
    """Replaces `SimulatedSource.read`. The camera is "well", "stalled", "lost", "dark" or "frozen"."""

    def __init__(self) -> None:
        self._read = SimulatedSource.read
        self._last: Frame | None = None

    def __call__(self, source: SimulatedSource) -> Frame:
        state = STATE.read_text()
        while state == "stalled":
            time.sleep(0.05)
            state = STATE.read_text()
        if state == "lost":
            raise SourceError("The camera was unplugged.")
        frame = self._read(source)
        # After a reconnection the station numbers frames by their capture times, and the audit finds the truth by that
        # number. So a frame has the time of its exposure, as from a driver, however late a busy computer renders it.
        exposed_s = source._start_s + frame.time_s
        frame = replace(frame, captured_ns=round(exposed_s * 1e9))
        if state == "dark":
            return replace(frame, image=frame.image // 64)
        if state == "frozen":
            return replace(frame, image=self._last.image)
        self._last = frame
        return frame


if __name__ == "__main__":
    faulty_read = FaultyRead()
    SimulatedSource.read = lambda source: faulty_read(source)
    SimulatedSource.noisy = True  # like a real sensor, so that equal frames count as a frozen camera
    main()
