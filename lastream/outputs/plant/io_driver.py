"""The thread that keeps an I/O module's coils as its signals say, and reads its inputs."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import perf_counter_ns

from lastream.config.links.io import IoSettings
from lastream.outputs.link import LinkContext
from lastream.outputs.output import Event
from lastream.outputs.plant.io_module import IoModule
from lastream.outputs.plant.signals import Signals
from lastream.values.errors import OutputError

WAKE_NS = 20_000_000  # the longest sleep, so that `ready` is never stale
REFRESH_NS = 250_000_000  # all coils are written this often, in case the module is gone or was reset
RETRY_S = 0.1


class IoDriver:
    """Coils are written as levels, so a write that the module carries out late is put right by the next."""

    def __init__(self, settings: IoSettings, signals: Signals, context: LinkContext) -> None:
        self.trouble: str | None = "The I/O module has not answered yet."
        self._settings, self._signals, self._context = settings, signals, context
        self._module = IoModule(settings)
        self._all_off = {signal.coil: False for signal in settings.signals}
        self._written: dict[int, bool] | None = None  # None while the module's coils are not known
        self._refresh_ns = self._poll_ns = self._poll_took_ns = 0
        self._has_inputs = settings.trigger_input is not None or settings.encoder_register is not None
        self._was_triggering = True  # an input that is already on is no edge
        self._triggers = 0
        self._told_of_loss = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, name="io module", daemon=True)

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell
        self._thread.start()

    def stop(self) -> None:
        """End the thread. It first switches every coil off, if the module answers."""
        if self._thread.is_alive():
            self._stop.set()
            self._signals.wake()
            self._thread.join()

    def _work(self) -> None:
        while not self._stop.is_set():
            try:
                self._cycle()
            except Exception as error:  # even a defect must show as a fault, and not end the thread in silence
                self._fail(str(error) if isinstance(error, OutputError) else repr(error))
                self._stop.wait(RETRY_S)
        with suppress(OutputError):
            self._module.write(self._all_off)
        self._module.close()

    def _cycle(self) -> None:
        if self._written is None:
            self._connect()
        now_ns = perf_counter_ns()
        levels, change_ns = self._signals.levels(now_ns, self._context.health.ready)
        self._write(levels, now_ns)
        wake_ns = min(change_ns or now_ns + WAKE_NS, now_ns + WAKE_NS)
        if self._has_inputs:
            now_ns = perf_counter_ns()
            # A poll that would delay the next change of a coil is put off, but by no more than WAKE_NS.
            is_put_off = wake_ns < now_ns + self._poll_took_ns < self._poll_ns + WAKE_NS
            if not is_put_off:
                if now_ns >= self._poll_ns:
                    self._poll()
                    return
                wake_ns = min(wake_ns, self._poll_ns)
        self._signals.wait(wake_ns)

    def _connect(self) -> None:
        """Switch all coils off first, as a killed station may have left some on."""
        self._module.write(self._all_off)
        self._was_triggering = True
        self._poll()
        self._written = dict(self._all_off)
        if self._told_of_loss:
            self._tell(Event("output recovered", f"{self._module.name} answers again."))
        self.trouble = None
        self._told_of_loss = False

    def _write(self, levels: Mapping[int, bool], now_ns: int) -> None:
        assert self._written is not None
        changed = {coil: level for coil, level in levels.items() if level != self._written[coil]}
        if changed:
            self._module.write(changed)
            self._written |= changed
            self._signals.note_write(changed, (perf_counter_ns() - now_ns) / 1e6)
        elif now_ns >= self._refresh_ns:
            self._module.write(levels)
            self._refresh_ns = now_ns + REFRESH_NS

    def _poll(self) -> None:
        settings, begun_ns = self._settings, perf_counter_ns()
        if settings.encoder_register is not None:
            count = self._module.read_count(settings.encoder_register)
            self._signals.add_count(count, (begun_ns + perf_counter_ns()) // 2)
        if settings.trigger_input is not None:
            is_triggering = self._module.read_input(settings.trigger_input)
            if is_triggering and not self._was_triggering and (trigger := self._context.controls.trigger):
                self._triggers += 1
                trigger(self._triggers)
            self._was_triggering = is_triggering
        self._poll_took_ns = perf_counter_ns() - begun_ns
        self._poll_ns = begun_ns + round(settings.poll_ms * 1e6)

    def _fail(self, cause: str) -> None:
        self.trouble = cause
        self._written = None
        self._signals.lose_module(perf_counter_ns())
        if not self._told_of_loss:
            self._told_of_loss = True
            self._tell(Event("io module lost", f"{cause} No signal is given until it works again."))
