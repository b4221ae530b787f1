"""The link `outputs.io`. It passes results and the belt's travel on to the signals of an I/O module."""

import math
from pathlib import Path
from time import monotonic, perf_counter_ns

from lastream.calibration.model import Calibration
from lastream.config.job import Job
from lastream.config.links.io import IoSettings, Signal
from lastream.outputs.health import Fault
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import FrameReport, Message, PartReport, RecipeChange, TriggerReport
from lastream.outputs.plant.io_driver import IoDriver
from lastream.outputs.plant.odometer import Odometer
from lastream.outputs.plant.plc import store_wait_s
from lastream.outputs.plant.pulses import BeltItem
from lastream.outputs.plant.results import may_accept, result_of
from lastream.outputs.plant.signals import Sighting, Signals
from lastream.outputs.plant.travel import ExposureTimes
from lastream.values.errors import ConfigError
from lastream.values.trigger import EMPTY, NO_PICTURE, PART_COUNT

LOG_EVERY_S = 1.0

_IoMessage = FrameReport | PartReport | TriggerReport | RecipeChange


class IoOutput(Link[_IoMessage]):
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
        self._has_delays = bool(settings.delay_units)
        self._message_types: tuple[type[_IoMessage], ...]
        if context.job.is_triggered:
            self._message_types = (TriggerReport,)
        elif self._has_delays:
            self._message_types = (PartReport, RecipeChange, FrameReport)  # the frames show the belt's travel
        else:
            self._message_types = (PartReport,)
        self._odometer = Odometer(self._calibration_of(context.job))
        self._exposures = ExposureTimes()
        self._signals = Signals(settings)
        self._driver = IoDriver(settings, self._signals, context)
        self._awaiting_travel: list[tuple[BeltItem, PartReport]] = []  # until the travel up to their frame is known
        self._next_log_s = 0.0
        context.health.watch(Fault.IO, lambda: self._driver.connection_error or self._signals.fault("late"))
        context.health.watch(Fault.TRAVEL, lambda: self._signals.fault("travel"))

    def begin(self, folder: Path) -> None:
        self._driver.start(self._tell)

    def pick(self, message: Message) -> _IoMessage | None:
        return message if isinstance(message, self._message_types) else None

    def write(self, item: _IoMessage) -> None:
        if isinstance(item, FrameReport):
            self._measure_travel(item)
        elif isinstance(item, RecipeChange):
            self._odometer.calibration = self._calibration_of(item.job)
        else:
            self._announce(item)
        self.idle()

    def idle(self) -> None:
        if monotonic() < self._next_log_s:
            return
        events = self._signals.take_events()
        if events:
            self._next_log_s = monotonic() + LOG_EVERY_S
        for event in events:
            self._tell(event)

    def close(self) -> None:
        self._driver.stop()
        for event in self._signals.take_events(is_last=True):
            self._tell(event)

    def _calibration_of(self, job: Job) -> Calibration | None:
        """The job's calibration if a delay is in millimetres. Otherwise None, which saves converting each step."""
        return job.calibration if "mm" in self._settings.delay_units else None

    def _announce(self, report: PartReport | TriggerReport) -> None:
        """Plan a result's pulses. It is accepted or rejected once for all signals, so the coils cannot disagree."""
        max_age_ms = self._settings.max_age_ms
        report.wait_until_stored(store_wait_s(max_age_ms))
        result = result_of(report, encoder=0)
        now_ns = perf_counter_ns()
        age_ms = (now_ns - report.captured_ns) / 1e6
        is_accepted = may_accept(result, self._health.ready, is_late=age_ms > max_age_ms)
        is_rejected = result.verdict is not None and not is_accepted
        if isinstance(report, TriggerReport):
            name = f"trigger {result.frame}"
            parts = [part_report.part for part_report in report.parts]
        else:
            name = f"part {result.part_id}"
            parts = [report.part]
        may_lack_parts = any(reason in (EMPTY, PART_COUNT, NO_PICTURE) for reason in result.reasons)
        belt_item = BeltItem(name, is_accepted, is_rejected, parts, result.crossed, result.shift_check, may_lack_parts)
        self._signals.add_immediate(belt_item, now_ns, age_ms)
        if isinstance(report, TriggerReport):
            self._signals.add_delayed(belt_item, Sighting(report.triggered_ns))
        elif self._has_delays:
            self._awaiting_travel.append((belt_item, report))

    def _measure_travel(self, report: FrameReport) -> None:
        """Add this frame's travel, and then plan the delayed pulses of the parts that were recorded in it."""
        result = report.result
        odometer, signals = self._odometer, self._signals
        taken_ns = self._exposures.add(report.stamp.captured_ns, result.frame.time_s)
        pulses_need_travel = signals.needs_camera_travel
        step = odometer.measure(result, taken_ns, needs_texture=pulses_need_travel)
        if step and Fault.TRACKING not in result.alarms:
            signals.add_step(step, taken_ns)
        elif step is None and (pulses_need_travel or self._awaiting_travel) and signals.can_bridge_to(taken_ns):
            return  # a later frame may still show the travel
        else:
            signals.lose_camera_travel()
            odometer.restart(taken_ns)
        self._plan_delayed_pulses()

    def _plan_delayed_pulses(self) -> None:
        for belt_item, report in self._awaiting_travel:
            sighting = Sighting(
                self._exposures.taken_ns(report.captured_ns),
                self._odometer.past_line_px(report.part),
                self._odometer.past_line_mm(report.part),
            )
            self._signals.add_delayed(belt_item, sighting)
        self._awaiting_travel.clear()


def _why_unusable(signal: Signal, job: Job) -> str:
    """Why the job cannot give this signal, or an empty string if it can."""
    counting = job.config.counting
    grade_names = job.config.grades.names if job.config.grades else ()
    unit = signal.delay.unit if signal.delay else "ms"
    if signal.when in ("reject", "accept", "rejects_in_a_row") and not (job.judges or job.is_triggered):
        return f"`when: {signal.when}` needs verdicts, but the job has no part section"
    if unit in ("px", "mm") and job.is_triggered:
        return f"after_{unit} needs a stream, as single pictures do not show the belt's travel. Give after_counts"
    if unit == "mm" and not job.calibration:
        return "after_mm needs a calibration. Add that section, or give after_px"
    if job.number:  # in a folder of jobs, another job may have the lanes, grades or batches
        return ""
    if signal.when == "batch_full" and not counting.batch:
        return "`when: batch_full` needs counting.batch"
    if signal.lane and signal.lane > counting.lane_count:
        return f"there is no lane {signal.lane}. See counting.lanes"
    if signal.grade is not None and signal.grade not in grade_names:
        return f"there is no grade {signal.grade}. See the section grades"
    return ""
