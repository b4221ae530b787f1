"""The station's faults, and whether it is ready. Faults are polled and not stored, so none can be out of date."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from time import monotonic

STUCK_S = 1.0  # processing is stuck if it shows no sign of life for this long


class Fault(StrEnum):
    """The kinds of fault. Their names are published, so never change one. `fields.FAULT_BITS` has their PLC bits."""

    CAMERA = "camera"  # lost, stalled, frozen or dark
    STUCK = "stuck"  # processing does not return
    DISK = "disk"  # full, failing or stalled
    OVERFLOW = "overflow"  # the PLC has left too many results unacknowledged
    BROKER = "broker"  # the MQTT broker or a PLC cannot be reached, or is silent
    FIDUCIAL = "fiducial"  # the fiducial mark stays lost, so a bump to the camera would go unnoticed
    LIGHTING = "lighting"  # the brightness has drifted from its reference
    TRACKING = "tracking"  # parts pass that cannot be followed or counted
    SHIFT_CHECK = "shift_check"  # a known bad part has passed, and no check has passed since
    IO = "io"  # the I/O module does not answer, or a pulse was late
    TRAVEL = "travel"  # a pulse was lost, as the belt's travel was unknown


# With one of these faults, parts may pass unseen. With any other, they still get verdicts.
BLINDING_FAULTS = frozenset({Fault.CAMERA, Fault.STUCK, Fault.TRACKING})
# With one of these, the station is not ready: either it is blind, or the ejector may not act on its verdicts.
DISABLING_FAULTS = BLINDING_FAULTS | {Fault.IO, Fault.TRAVEL}

Probe = Callable[[], str | None]  # returns the cause of a fault, or None. Any thread may call it, so it must not block.


class Health:
    """The station's state and fault probes. The processing thread writes it, and any thread may read it."""

    def __init__(self) -> None:
        self.running = False  # frames are coming, or a triggered camera is armed
        self.changing = False  # the job is being changed, so no frame is judged for a moment
        self.awaits_check: Callable[[], bool] = lambda: False  # a start-of-shift check is running, due or failed
        self.error = ""  # the message of the error that ended the run
        self.frames = 0  # processed so far
        self._awake_s = monotonic()
        self._probes: list[tuple[Fault, Probe]] = [(Fault.STUCK, self._why_stuck)]

    def watch(self, fault: Fault, probe: Probe) -> None:
        """Report `fault` whenever `probe` returns a cause."""
        self._probes.append((fault, probe))

    def awake(self) -> None:
        """Note that the processing thread is alive."""
        self._awake_s = monotonic()

    @property
    def is_awake(self) -> bool:
        """Whether the processing thread has shown a sign of life in the last STUCK_S, with or without frames."""
        return monotonic() - self._awake_s <= STUCK_S

    def faults(self) -> dict[Fault, str]:
        """Each present fault, with its cause. If several probes report one fault, the earliest gives the cause."""
        causes = {}
        for fault, probe in reversed(self._probes):
            if cause := probe():
                causes[fault] = cause
        return causes

    @property
    def ready(self) -> bool:
        """Whether a part that crosses the line now will be seen, and its verdict can be trusted."""
        return self.is_ready_with(self.faults())

    def is_ready_with(self, faults: Iterable[Fault]) -> bool:
        """Like `ready`, for a caller that has already polled the faults."""
        return self.running and not self.changing and DISABLING_FAULTS.isdisjoint(faults) and not self.awaits_check()

    def _why_stuck(self) -> str | None:
        stuck = self.running and not self.is_awake
        return f"Processing has not moved for over {STUCK_S:g} s." if stuck else None
