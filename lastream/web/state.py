"""What the page and the metrics know of a run, in fixed memory: totals, charts and rejects."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Collection
from time import monotonic, perf_counter_ns, time
from typing import Literal

from lastream.outputs.controls import CheckState, CheckStatus
from lastream.outputs.health import BLINDING_FAULTS, Fault, Health
from lastream.outputs.link import LinkContext
from lastream.outputs.output import Event, FrameReport, LotChange, Message, PartReport, RecipeChange, TriggerReport
from lastream.outputs.totals import JobLot, LotTotals, Totals
from lastream.values.batch import Batch
from lastream.values.part import Part, PartKind, Tally
from lastream.values.trigger import Trigger
from lastream.web.charts import Charts
from lastream.web.rejects import Rejects

LATENCY_BOUNDS_MS = (1, 2, 3, 4, 5, 7.5, 10, 15, 25, 50, 100, 250, 1000)
EARLIER_LOTS_SHOWN = 4
MAX_JOB_NAMES = 1000  # of past recipes, kept because a part that is in view finishes on the recipe it began with
# Events that nothing else on the page would show. Each is shown for NOTICE_S.
NOTICES = ("set-up refused", "recipe refused", "shift check cancelled", "state not restored", "state not saved")
NOTICE_S = 20.0

PageStatus = Literal[
    "starting", "running", "fault", "blind", "changing", "checking", "check-due", "check-failed", "stopping", "ended"
]
_STATUS_BY_CHECK_STATE: dict[CheckState, PageStatus] = {
    CheckState.RUNNING: "checking",
    CheckState.DUE: "check-due",
    CheckState.FAILED: "check-failed",
}


class PageState:
    """The totals, charts and rejects of a run.

    The processing thread calls `note`, and the output's thread calls `apply_queued`. Any thread may read the tallies.
    """

    def __init__(self, context: LinkContext) -> None:
        job = context.job
        self.job = job
        self.latest_report: FrameReport | None = None
        self.missed_trigger: Trigger | None = None  # the latest trigger, if it had no picture
        self.notice: Event | None = None
        self.last_frame_s: float | None = None  # when the latest frame came, by `monotonic`
        self.last_part_s: float | None = None  # when the latest part crossed the line
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_MS) + 1)
        self.latency_sum_ms = 0.0
        self.recipe_number = 1 if job.judges else None
        # The metrics count the whole run.
        self.tally = job.empty_tally
        self.triggers = Tally.empty(judging=True) if job.is_triggered else None
        # The page shows one version of a job and one lot.
        self.totals = Totals(context.totals)
        self.charts: dict[JobLot, Charts] = {}
        self.rejects = Rejects()
        self._job_names = {1: job.name}  # by the recipe's number
        self._queued: deque[PartReport | TriggerReport | RecipeChange | LotChange] = deque()
        self._enter_lot(context.controls.lot)

    def note(self, message: Message) -> None:
        """Take note of a message, quickly and without waking a thread. Parts, triggers and changes are only queued."""
        if isinstance(message, FrameReport):
            self.last_frame_s = monotonic()
            self.latest_report = message
            self.missed_trigger = None
            self.latency_counts[bisect_left(LATENCY_BOUNDS_MS, message.latency_ms)] += 1
            self.latency_sum_ms += message.latency_ms
        elif isinstance(message, PartReport | TriggerReport | RecipeChange | LotChange):
            self._queued.append(message)
            if isinstance(message, TriggerReport) and message.trigger.parts is None:
                self.missed_trigger = message.trigger
        elif isinstance(message, Event) and message.kind in (*NOTICES, "shift check begun"):
            # Good news, such as a check that has begun, clears the last notice.
            self.notice = None if message.is_good_news else message

    def apply_queued(self) -> None:
        """Add what `note` has queued to the totals, the charts and the rejects."""
        for _ in range(len(self._queued)):
            message = self._queued.popleft()
            if isinstance(message, RecipeChange):
                self._change_job(message)
            elif isinstance(message, PartReport):
                self._add_part(message)
            elif isinstance(message, TriggerReport):
                self._add_trigger(message)
            elif message.lot is not None:
                self._enter_lot(message.lot)

    def _change_job(self, change: RecipeChange) -> None:
        self.job = change.job
        self.recipe_number = change.number
        self.tally = self.tally.continued_for(change.job.empty_tally)
        self._job_names[change.number] = change.job.name
        self._job_names.pop(change.number - MAX_JOB_NAMES, None)
        self._enter_lot(self.in_force.lot)

    def _enter_lot(self, lot: str) -> None:
        """Show the figures of this lot under the current job, and drop the charts of lots whose totals have gone."""
        key = JobLot(self.job.name, self.job.id, lot)
        self.in_force = key
        self.totals.enter(key, time())
        self.charts = {other: charts for other, charts in self.charts.items() if other in self.totals.by_lot}
        self.charts.setdefault(key, Charts(self.job.config.part))
        self.rejects.show_only(key)

    def _add_part(self, report: PartReport) -> None:
        part = report.part
        if part.crossed:
            self.last_part_s = monotonic() - _report_age_s(report)
        if part.shift_check:
            return
        key = self._lot_of(part)
        self.tally = self.tally.plus([part])
        self.totals.add_part(key, PartKind.of(part), time())
        if part.batch and part.batch_place:
            self.totals.set_batch(key, Batch.after(part.batch, part.batch_place, part.fills_batch), time())
        if part.crossed:
            self.rejects.add(key, report, time() - _report_age_s(report))
        if part.crossed and key in self.charts:
            self.charts[key].add(part)

    def _add_trigger(self, report: TriggerReport) -> None:
        trigger = report.trigger
        if trigger.shift_check:
            return
        key = self._lot_of(trigger)
        if self.triggers:
            self.triggers = self.triggers.plus_kinds({trigger.kind: 1})
        self.totals.add_trigger(key, trigger.kind, time())
        self.rejects.add(key, report, time() - _report_age_s(report))

    def _lot_of(self, judged: Part | Trigger) -> JobLot:
        return JobLot(self._job_names.get(judged.recipe, ""), judged.job_id, judged.lot)


def _report_age_s(report: PartReport | TriggerReport) -> float:
    return (perf_counter_ns() - report.made_ns) / 1e9


def figures(state: PageState, health: Health, check: CheckStatus, ended: bool) -> dict[str, object]:
    """Return the JSON of one update. The totals are always there, but the live figures only while frames come."""
    faults = {} if ended else health.faults()
    status = "ended" if ended else _status(health, faults, check)
    is_live = status in ("running", "fault", *_STATUS_BY_CHECK_STATE.values())
    report = state.latest_report
    notice = None if ended else state.notice
    return {
        "error": health.error,
        "triggered": state.job.is_triggered,
        "state": status,
        "faults": faults,
        "notice": notice.message if notice and abs(time() - notice.at.timestamp()) < NOTICE_S else "",
        "check": check._asdict() | {"state": check.state.name.lower()},
        **_totals(state),
        "recipe": state.recipe_number,
        "dropped": report.dropped if report else 0,
        "frame_age_s": _age_s(state.last_frame_s),
        "part_age_s": _age_s(state.last_part_s),
        "now": _live_figures(report) if report and is_live else None,
        "parts": state.charts[state.in_force].as_json(),
        "rejects": state.rejects.latest(),
    }


def _totals(state: PageState) -> dict[str, object]:
    current = state.totals.by_lot[state.in_force]
    parts = current.parts.continued_for(state.job.empty_tally)
    judged = current.triggers.continued_for(Tally.empty(judging=True)) if state.job.is_triggered else parts
    earlier = [(key, totals) for key, totals in reversed(state.totals.by_lot.items()) if key != state.in_force]
    return {
        **_summary(state.in_force, current),
        "counted": judged.counted,
        "uncrossed": parts.uncrossed,
        "verdicts": judged.verdicts,
        "reasons": list(judged.reasons.items()),  # pairs, as JavaScript would reorder names that are numbers
        "classes": list(parts.classes.items()),
        "lanes": list(parts.lanes.items()),
        "grades": list(parts.grades.items()),
        "batch": _batch(state),
        "earlier": [_summary(key, totals) for key, totals in earlier[:EARLIER_LOTS_SHOWN]],
    }


def _batch(state: PageState) -> dict[str, int] | None:
    size = state.job.config.counting.batch
    if not size:
        return None
    batch = state.totals.batch_of(state.in_force) or Batch()
    return batch._asdict() | {"size": size}


def _summary(key: JobLot, totals: LotTotals) -> dict[str, object]:
    return {
        **key._asdict(),
        "since_unix_s": totals.since_unix_s,
        "is_partial": totals.is_partial,
        "counted": totals.judged.counted,
        "yield": totals.judged.yield_share,
    }


def _status(health: Health, faults: Collection[Fault], check: CheckStatus) -> PageStatus:
    if not BLINDING_FAULTS.isdisjoint(faults):
        return "blind"
    if health.changing:
        return "changing"
    if not health.running:
        return "stopping" if health.frames > 1 else "starting"  # `running` is set only after the first frame
    return _STATUS_BY_CHECK_STATE.get(check.state, "fault" if faults else "running")


def _live_figures(report: FrameReport) -> dict[str, float]:
    latencies_ms = sorted(report.recent_latencies_ms)
    live: dict[str, float] = {"fps": round(report.fps, 1), "in_view": len(report.result.in_view)}
    for percentile in (50, 99):
        rank = math.ceil(len(latencies_ms) * percentile / 100)
        live[f"p{percentile}_ms"] = round(latencies_ms[rank - 1], 2)
    return live


def _age_s(then_s: float | None) -> float | None:
    return None if then_s is None else round(monotonic() - then_s, 1)
