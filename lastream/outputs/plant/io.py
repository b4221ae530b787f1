"""`outputs.io`: turns results and the belt's travel into the signals of an I/O module."""

import math
from collections.abc import Callable
from pathlib import Path
from time import monotonic, perf_counter_ns

from lastream.calibration.model import Calibration
from lastream.config.job import Job
from lastream.config.links.io import IoSettings, Signal
from lastream.outputs.health import Fault
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import Event, FrameReport, Message, PartReport, RecipeChange, TriggerReport
from lastream.outputs.plant.io_driver import IoDriver
from lastream.outputs.plant.odometer import Odometer
from lastream.outputs.plant.plc import store_wait_s
from lastream.outputs.plant.pulses import Passage
from lastream.outputs.plant.results import may_accept, result_of
from lastream.outputs.plant.signals import Place, Signals
from lastream.outputs.plant.travel import ExposureTimes
from lastream.values.errors import ConfigError
from lastream.values.trigger import EMPTY, NO_PICTURE, PART_COUNT

LOG_EVERY_S = 1.0

_Item = FrameReport | PartReport | TriggerReport | RecipeChange


class IoOutput(Link[_Item]):
    name = "io"
    unit = "results"
    capacity = math.inf  # a lost result would be a part with no pulse
    holds_source = False
    fault = None

    def __init__(self, settings: IoSettings, context: LinkContext) -> None:
        for number, signal in enumerate(settings.signals):
            if why_not := _why_unusable(signal, context.job):
                raise ConfigError(f"In outputs.io.signals.{number}, {why_not}.")
        if settings.trigger_input is not None and not context.job.is_triggered:
            raise ConfigError("outputs.io.trigger_input needs `counting: {mode: triggered}`.")
        self._settings, self._health = settings, context.health
        self._is_triggered = context.job.is_triggered
        self._has_delays = bool(settings.units)
        self._kinds: tuple[type[_Item], ...] = (TriggerReport,)
        if not self._is_triggered:
            self._kinds = (PartReport, RecipeChange, FrameReport) if self._has_delays else (PartReport,)
        self._odometer = Odometer(self._calibration_of(context.job))
        self._exposures = ExposureTimes()
        self._signals = Signals(settings)
        self._driver = IoDriver(settings, self._signals, context)
        self._unplaced: list[tuple[Passage, PartReport]] = []  # parts that wait for their frame's travel
        self._next_log_s = 0.0
        context.health.watch(Fault.IO, lambda: self._driver.trouble or self._signals.fault("late"))
        context.health.watch(Fault.TRAVEL, lambda: self._signals.fault("travel"))

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def begin(self, folder: Path) -> None:
        self._driver.start(self._tell)

    def pick(self, message: Message) -> _Item | None:
        return message if isinstance(message, self._kinds) else None

    def write(self, item: _Item) -> None:
        if isinstance(item, FrameReport):
            self._follow_belt(item)
        elif isinstance(item, RecipeChange):
            self._odometer.calibration = self._calibration_of(item.job)
        else:
            self._announce(item)
        self.idle()

    def idle(self) -> None:
        if monotonic() >= self._next_log_s and (events := self._signals.take_events()):
            self._next_log_s = monotonic() + LOG_EVERY_S
            for event in events:
                self._tell(event)

    def close(self) -> None:
        self._driver.stop()
        for event in self._signals.take_events(is_last=True):
            self._tell(event)

    def _calibration_of(self, job: Job) -> Calibration | None:
        """None unless a signal waits in millimetres, which spares converting each step."""
        return job.calibration if "mm" in self._settings.units else None

    def _announce(self, report: PartReport | TriggerReport) -> None:
        """Each result is accepted or rejected once, by the rule of every link, so that its coils cannot disagree."""
        max_age_ms = self._settings.max_age_ms
        report.wait_until_stored(store_wait_s(max_age_ms))
        result = result_of(report, encoder=0)
        now_ns = perf_counter_ns()
        age_ms = (now_ns - report.captured_ns) / 1e6
        is_accepted = may_accept(result, self._health.ready, is_late=age_ms > max_age_ms)
        is_rejected = result.verdict is not None and not is_accepted
        if isinstance(report, TriggerReport):
            name, parts = f"trigger {result.frame}", [each.part for each in report.parts]
        else:
            name, parts = f"part {result.part_id}", [report.part]
        may_lack_parts = not {EMPTY, PART_COUNT, NO_PICTURE}.isdisjoint(result.reasons)
        passage = Passage(name, is_accepted, is_rejected, parts, result.crossed, result.shift_check, may_lack_parts)
        self._signals.add_at_once(passage, now_ns, age_ms)
        if isinstance(report, TriggerReport):
            self._signals.add_delayed(passage, Place(report.request.at_ns if report.request else report.captured_ns))
        elif self._has_delays:
            self._unplaced.append((passage, report))

    def _follow_belt(self, report: FrameReport) -> None:
        """Add this frame's travel, and then plan the delayed pulses of the parts that it recorded."""
        result = report.result
        captured_ns = self._exposures.add(report.stamp.captured_ns, result.frame.time_s)
        odometer, signals = self._odometer, self._signals
        is_needed = signals.waits_for_pictures
        step = odometer.see(result, captured_ns, needs_texture=is_needed)
        if step and Fault.TRACKING not in result.alarms:
            signals.add_step(step, captured_ns)
        elif step is None and (is_needed or self._unplaced) and signals.can_bridge_to(captured_ns):
            return  # a later frame may still show the travel
        else:
            signals.lose_pictures()
            odometer.restart(captured_ns)
        for passage, recorded in self._unplaced:
            taken_ns = self._exposures.of(recorded.captured_ns)
            place = Place(taken_ns, odometer.past_line_px(recorded.part), odometer.past_line_mm(recorded.part))
            signals.add_delayed(passage, place)
        self._unplaced.clear()


def _why_unusable(signal: Signal, job: Job) -> str:
    """Empty if the job can give that signal."""
    counting, grades = job.config.counting, job.config.grades
    unit = signal.delay.unit if signal.delay else "ms"
    if signal.when in ("reject", "accept", "rejects_in_a_row") and not (job.judges or job.is_triggered):
        return f"`when: {signal.when}` needs verdicts, but the job has no part section"
    if unit in ("px", "mm") and job.is_triggered:
        return f"after_{unit} needs a stream, as single pictures do not show the belt's travel. Give after_counts"
    if unit == "mm" and not job.calibration:
        return "after_mm needs a calibration. Add that section, or give after_px"
    if job.number:  # another job in its folder may have the lanes, grades or batches
        return ""
    if signal.when == "batch_full" and not counting.batch:
        return "`when: batch_full` needs counting.batch"
    if signal.lane and signal.lane > counting.lane_count:
        return f"there is no lane {signal.lane}. See counting.lanes"
    if signal.grade is not None and signal.grade not in (grades.names if grades else ()):
        return f"there is no grade {signal.grade}. See the section grades"
    return ""
