"""The thread that writes an I/O module's coils to match its signals, and polls its inputs."""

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

MAX_SLEEP_NS = 20_000_000  # so that the `ready` coil is never long out of date
REFRESH_NS = 250_000_000  # all coils are written this often, in case the module is gone or was reset
RETRY_S = 0.1


class IoDriver:
    """Drives the module. Coils are written as levels, so a write that takes effect late is corrected by the next."""

    def __init__(self, settings: IoSettings, signals: Signals, context: LinkContext) -> None:
        self.connection_error: str | None = "The I/O module has not answered yet."
        self._settings, self._signals, self._context = settings, signals, context
        self._module = IoModule(settings)
        self._all_off = {signal.coil: False for signal in settings.signals}
        self._written: dict[int, bool] | None = None  # None while the module's coils are not known
        self._next_refresh_ns = self._next_poll_ns = self._poll_took_ns = 0
        self._has_inputs = settings.trigger_input is not None or settings.encoder_register is not None
        self._trigger_was_on = True  # so that an input which is on from the start is not taken for a rising edge
        self._trigger_count = 0
        self._logged_loss = False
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
        """Write the coils, and then either poll the inputs or sleep until the next thing is due."""
        if self._written is None:
            self._connect()
        now_ns = perf_counter_ns()
        levels, change_ns = self._signals.levels(now_ns, self._context.health.ready)
        self._write(levels, now_ns)
        wake_ns = now_ns + MAX_SLEEP_NS
        if change_ns:
            wake_ns = min(wake_ns, change_ns)
        now_ns = perf_counter_ns()
        if self._has_inputs and not self._should_put_off_poll(now_ns, wake_ns):
            if now_ns >= self._next_poll_ns:
                self._poll()
                return
            wake_ns = min(wake_ns, self._next_poll_ns)
        self._signals.wait(wake_ns)

    def _should_put_off_poll(self, now_ns: int, next_write_ns: int) -> bool:
        """Whether a poll would delay the next write of a coil. A poll is put off by no more than MAX_SLEEP_NS."""
        poll_end_ns = now_ns + self._poll_took_ns
        return next_write_ns < poll_end_ns < self._next_poll_ns + MAX_SLEEP_NS

    def _connect(self) -> None:
        """Switch all coils off first, as a killed station may have left some on."""
        self._module.write(self._all_off)
        self._trigger_was_on = True
        self._poll()
        self._written = dict(self._all_off)
        if self._logged_loss:
            self._tell(Event("output recovered", f"{self._module.name} answers again."))
        self.connection_error = None
        self._logged_loss = False

    def _write(self, levels: Mapping[int, bool], now_ns: int) -> None:
        assert self._written is not None
        changed = {coil: level for coil, level in levels.items() if level != self._written[coil]}
        if changed:
            self._module.write(changed)
            self._written |= changed
            self._signals.note_write(changed, (perf_counter_ns() - now_ns) / 1e6)
        elif now_ns >= self._next_refresh_ns:
            self._module.write(levels)
            self._next_refresh_ns = now_ns + REFRESH_NS

    def _poll(self) -> None:
        settings = self._settings
        begun_ns = perf_counter_ns()
        if settings.encoder_register is not None:
            count = self._module.read_count(settings.encoder_register)
            read_at_ns = (begun_ns + perf_counter_ns()) // 2  # midway between the request and its answer
            self._signals.add_count(count, read_at_ns)
        if settings.trigger_input is not None:
            trigger_is_on = self._module.read_input(settings.trigger_input)
            is_rising_edge = trigger_is_on and not self._trigger_was_on
            trigger = self._context.controls.trigger
            if is_rising_edge and trigger:
                self._trigger_count += 1
                trigger(self._trigger_count)
            self._trigger_was_on = trigger_is_on
        self._poll_took_ns = perf_counter_ns() - begun_ns
        self._next_poll_ns = begun_ns + round(settings.poll_ms * 1e6)

    def _fail(self, cause: str) -> None:
        self.connection_error = cause
        self._written = None
        self._signals.lose_module(perf_counter_ns())
        if not self._logged_loss:
            self._logged_loss = True
            self._tell(Event("io module lost", f"{cause} No signal is given until it works again."))
