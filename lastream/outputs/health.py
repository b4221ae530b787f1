"""Whether the station can be trusted just now. Faults are polled, not stored, so none can go stale."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from time import monotonic

STUCK_S = 1.0


class Fault(StrEnum):
    """These names are published, so they never change. `fields.FAULT_BITS` gives each one's bit for the PLC."""

    CAMERA = "camera"  # lost, stalled, frozen or dark
    STUCK = "stuck"  # processing does not return
    DISK = "disk"  # full, failing or stalled
    OVERFLOW = "overflow"  # the PLC has left too many results unacknowledged
    BROKER = "broker"
    FIDUCIAL = "fiducial"  # it stays lost, so a bump would go unnoticed
    LIGHTING = "lighting"  # it has drifted from its reference
    TRACKING = "tracking"  # parts pass that cannot be followed or counted
    SHIFT_CHECK = "shift_check"  # a known bad part has passed, and no check has passed since
    IO = "io"  # the I/O module does not answer, or a pulse was late
    TRAVEL = "travel"  # a pulse was lost, as the belt's travel was unknown


BLINDING = frozenset({Fault.CAMERA, Fault.STUCK, Fault.TRACKING})  # with any other fault, parts still get verdicts
DISABLING = BLINDING | {Fault.IO, Fault.TRAVEL}  # with these, a verdict may not be acted on

Probe = Callable[[], str | None]  # what is wrong, or None. Any thread may call it, so it must not block.


class Health:
    """The processing thread writes; any thread reads."""

    def __init__(self) -> None:
        self.running = False  # frames are coming, or a triggered camera is armed
        self.changing = False  # the job is being changed, so no frame is judged for a moment
        self.awaits_check: Callable[[], bool] = lambda: False  # a start-of-shift check is running, due or failed
        self.error = ""  # the message of the error that ended the run
        self.frames = 0  # processed so far
        self._awake_s = monotonic()
        self._probes: list[tuple[Fault, Probe]] = [(Fault.STUCK, self._stuck)]

    def watch(self, fault: Fault, probe: Probe) -> None:
        self._probes.append((fault, probe))

    def awake(self) -> None:
        self._awake_s = monotonic()

    @property
    def is_awake(self) -> bool:
        """Processing has moved of late, with or without frames."""
        return monotonic() - self._awake_s <= STUCK_S

    def faults(self) -> dict[Fault, str]:
        """Each present fault, with its cause."""
        return {fault: cause for fault, probe in reversed(self._probes) if (cause := probe())}

    @property
    def ready(self) -> bool:
        """A part that crosses the line now will be seen, and its verdict can be trusted."""
        return self.is_ready_with(self.faults())

    def is_ready_with(self, faults: Iterable[Fault]) -> bool:
        return self.running and not self.changing and DISABLING.isdisjoint(faults) and not self.awaits_check()

    def _stuck(self) -> str | None:
        stuck = self.running and not self.is_awake
        return f"Processing has not moved for over {STUCK_S:g} s." if stuck else None
