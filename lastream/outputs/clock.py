"""Keeps a run's date right when the computer's clock is set while it runs, as by NTP after a boot."""

import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from lastream.outputs.output import Event, PeriodicTask
from lastream.outputs.run_folder import write_manifest

CLOCK_SET = "clock set"
MIN_STEP_S = 1.0


class ClockWatch(PeriodicTask):
    """Moves the start time in run.json by each step of the wall clock.

    Parts are dated from the run's start, so this corrects the dates of all of them.
    """

    name = "the run's date"
    fault = None

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        """`manifest` is changed in place, because the run writes it again at its end, with the totals."""
        self._folder, self._manifest = folder, manifest
        self._offset_s = time.time() - time.monotonic()
        self._is_saved = True

    def idle(self) -> None:
        self._correct_start_time()
        if not self._is_saved:  # if the write fails, as on a full disk, the next call tries again
            write_manifest(self._folder, self._manifest, replace=True)
            self._is_saved = True

    def close(self) -> None:
        self._correct_start_time()

    def _correct_start_time(self) -> None:
        before_s = time.monotonic()
        wall_s = time.time()
        after_s = time.monotonic()
        reading_took_s = after_s - before_s  # this thread may be held up between the readings, which is no step
        step_s = wall_s - after_s - self._offset_s
        if abs(step_s) < MIN_STEP_S + reading_took_s:
            return
        self._offset_s += step_s
        self._is_saved = False
        started = datetime.fromisoformat(self._manifest["started_utc"]) + timedelta(seconds=step_s)
        self._manifest["started_utc"] = started.isoformat(timespec="milliseconds")
        self._manifest.setdefault("clock_steps_s", []).append(round(step_s, 3))
        moved = f"{'forward' if step_s > 0 else 'back'} by {timedelta(seconds=round(abs(step_s)))}"
        self._tell(Event(CLOCK_SET, f"The clock was set {moved}. The whole run is now dated by the new time."))
