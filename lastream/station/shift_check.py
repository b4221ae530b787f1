"""The start-of-shift check: known bad parts are run, and all of them must be rejected.

The pipeline marks those parts' records. This module reads the marked records, and passes or fails the check.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from time import time

from lastream.config.job import Job
from lastream.outputs.controls import CheckState, CheckStatus, JobState
from lastream.outputs.health import Fault
from lastream.outputs.link import LinkContext
from lastream.outputs.output import Event, LotChange, Message, PartReport, PeriodicTask, RecipeChange, TriggerReport
from lastream.pipeline.decision import counts_towards_check
from lastream.values.part import Part
from lastream.values.trigger import Trigger
from lastream.values.verdict import Verdict

MAX_REMEMBERED_PASSES = 100  # job versions whose last pass is remembered
CLOCK_SLACK_S = 60.0  # a pass further in the future than this was timed by a wrong clock, and does not count
MAX_LISTED_PARTS = 10  # parts that are listed in the event of a passed check

NO_VERDICTS = "The job only counts, so it can reject no part."
NO_COMMANDS = (
    "Nothing can begin one: set outputs.web.allow_commands or outputs.modbus.allow_commands, or run with the window."
)


@dataclass(frozen=True, slots=True)
class CheckRecord:
    """The outcomes of earlier checks, which are kept through a restart."""

    passes: Mapping[str, float] = field(default_factory=dict)  # the Unix time of the last pass, by job_id
    failure: str = ""  # why the last check failed; it stays until a check passes
    is_running: bool = False

    def failed_by(self, name: str) -> "CheckRecord":
        """Return the record after a known bad part passed. All passes are voided, as the light may be the cause."""
        cause = f"The start-of-shift check failed: {name} is known to be bad, but passed."
        return replace(self, passes={}, failure=cause)


@dataclass(slots=True)
class _RunningCheck:
    """A check that is under way."""

    parts: int
    outcomes: list[str] = field(default_factory=list)  # a text for each part so far
    job_ids: set[str] = field(default_factory=set)  # the versions that judged those parts
    escapes: int = 0


class ShiftCheck(PeriodicTask):
    """An output that follows the start-of-shift check, and keeps the station from being ready until it has passed.

    It must be the station's first output, so that its fault is set before another output gets a bad part's PASS.
    The processing thread changes its state, in `pick`. Any thread may call `begin`, `cancel` and `status`.
    """

    name = "the start-of-shift check"
    fault = None

    def __init__(self, context: LinkContext, record: CheckRecord, is_enforced: bool, has_commands: bool) -> None:
        """A replay or a batch does not enforce the check: it only repeats the checks that its run had."""
        self.record = record
        self._job: Job = context.job
        self._health = context.health
        self._controls = context.controls
        self._is_enforced = is_enforced
        self._has_commands = has_commands
        self._running: _RunningCheck | None = None
        self._asked: deque[int] = deque()  # part counts of checks that the processing thread has yet to begin
        self._due_reported_for = ""  # the job_id for which the event "shift check due" was given
        self._mark_next: Callable[[int], None] | None = None
        self._controls.check = self.status
        self._health.watch(Fault.SHIFT_CHECK, lambda: self.record.failure or None)
        self._health.awaits_check = lambda: self.status().state.blocks_ready

    def take_commands(self, mark_next: Callable[[int], None]) -> None:
        """Let the controls begin and cancel checks. `mark_next(n)` marks the next n parts as known to be bad."""
        self._mark_next = mark_next
        self._controls.begin_check = self.begin
        self._controls.cancel_check = self.cancel

    def begin(self) -> str | None:
        """Begin a check, or return why none can begin. A check that is under way starts again."""
        assert self._mark_next
        if not self._gives_verdicts:
            return NO_VERDICTS
        if self._controls.job.state is JobState.CHANGING:
            return "The job is being changed. Begin the check after that."
        parts = self._job.config.shift_check.parts
        self._asked.append(parts)  # RUNNING shows at once, so a PLC cannot mistake the last outcome for this one's
        self._mark_next(parts)
        return None

    def cancel(self) -> None:
        assert self._mark_next
        if self._asked or self._running:
            self._mark_next(0)

    def status(self) -> CheckStatus:
        # Another thread moves a check from asked to running to recorded. Reading in that order cannot miss it.
        is_asked = bool(self._asked)
        running = self._running
        record = self.record
        settings = self._job.config.shift_check
        if is_asked:
            return CheckStatus(CheckState.RUNNING, settings.parts, left=settings.parts)
        if running:
            return CheckStatus(CheckState.RUNNING, running.parts, left=running.parts - len(running.outcomes))
        if record.failure:
            return CheckStatus(CheckState.FAILED, settings.parts)
        passed_s = record.passes.get(self._job.id)
        if passed_s is not None and -CLOCK_SLACK_S <= time() - passed_s <= 3600 * settings.valid_h:
            return CheckStatus(CheckState.PASSED, settings.parts, passed_unix_s=passed_s)
        is_due = settings.required and self._is_enforced
        return CheckStatus(CheckState.DUE if is_due else CheckState.NONE, settings.parts)

    def pick(self, message: Message) -> None:
        if isinstance(message, PartReport) and message.part.shift_check and not self._job.is_triggered:
            self._count_judged(message.part, f"part {message.part.id}")
        elif isinstance(message, TriggerReport) and message.trigger.shift_check:
            self._count_judged(message.trigger, f"trigger {message.trigger.frame}")
        elif isinstance(message, RecipeChange):
            self._job = message.job
            if message.is_changeover:
                self._cancel_running("the job was changed")
        elif isinstance(message, LotChange) and message.shift_check_parts:
            self._start_running(message.shift_check_parts, message.frame)
        elif isinstance(message, LotChange) and message.shift_check_parts == 0:
            self._cancel_running("on request")

    def idle(self) -> None:
        """Report why the station is not ready, once each time that a check becomes due."""
        state = self.status().state
        if not (state.blocks_ready and self._is_enforced):
            self._due_reported_for = ""
        elif state is not CheckState.RUNNING and self._health.running and self._due_reported_for != self._job.id:
            self._due_reported_for = self._job.id
            self._tell(Event("shift check due", self._why_due()))

    def close(self) -> None:
        self._cancel_running("the run ended")

    @property
    def _gives_verdicts(self) -> bool:
        return self._job.judges or self._job.is_triggered

    def _why_due(self) -> str:
        needs = f"The station is not ready until a start-of-shift check passes for {self._job.id}."
        sentences = [self.record.failure, needs]
        if not self._gives_verdicts:
            sentences.append(NO_VERDICTS)
        elif not (self._has_commands or self._controls.has_window):
            sentences.append(NO_COMMANDS)
        return " ".join(filter(None, sentences))

    def _start_running(self, parts: int, frame: int) -> None:
        self._cancel_running("it was begun again")
        self._running = _RunningCheck(parts)
        self.record = replace(self.record, is_running=True)
        if self._asked:
            self._asked.popleft()
        what = f"known bad {'pictures' if self._job.is_triggered else 'parts'}"
        begun = f"A start-of-shift check of {self._job.id} begins at frame {frame}, with {parts:,} {what}."
        self._tell(Event("shift check begun", begun))

    def _count_judged(self, judged: Part | Trigger, name: str) -> None:
        """Add a known bad part or picture to the running check."""
        running = self._running
        if running is None:
            return
        if judged.verdict is Verdict.PASS:
            running.escapes += 1
            self.record = self.record.failed_by(name)
            self._tell(Event("shift check failed", self.record.failure))
        if counts_towards_check(judged):
            running.outcomes.append(" ".join([name, str(judged.verdict), *judged.reasons]))
            running.job_ids.add(judged.job_id)
        if len(running.outcomes) == running.parts:
            self._conclude(running)

    def _conclude(self, running: _RunningCheck) -> None:
        job_id = self._job.id
        if running.escapes:
            passed = f"{running.escapes:,} of its {running.parts:,} known bad parts passed"
            self._end(Event("shift check ended", f"The start-of-shift check of {job_id} has failed: {passed}."))
        elif running.job_ids != {job_id}:
            self._cancel_running(f"{job_id} came into force meanwhile, and did not judge all of its parts")
        else:
            passes = [(other_id, at_s) for other_id, at_s in self.record.passes.items() if other_id != job_id]
            passes.append((job_id, time()))
            self.record = CheckRecord(dict(passes[-MAX_REMEMBERED_PASSES:]))
            outcomes = "; ".join(running.outcomes[:MAX_LISTED_PARTS])
            more = "; more are in the tables" if running.parts > MAX_LISTED_PARTS else ""
            self._end(Event("shift check passed", f"The start-of-shift check of {job_id} passed: {outcomes}{more}."))

    def _cancel_running(self, cause: str) -> None:
        if running := self._running:
            after = f"after {len(running.outcomes):,} of {running.parts:,}"
            self._end(Event("shift check cancelled", f"The start-of-shift check was cancelled {after}: {cause}."))

    def _end(self, outcome: Event) -> None:
        self.record = replace(self.record, is_running=False)
        self._running = None
        self._tell(outcome)
