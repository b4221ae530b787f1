"""What the page and the metrics know of a run, in fixed memory: totals and charts."""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Collection
from time import monotonic, perf_counter_ns, time
from typing import Literal, NamedTuple

from lastream.config.job import Job
from lastream.inspection.recipe import QuantityLimits, Recipe
from lastream.outputs.health import BLINDING, Fault, Health
from lastream.outputs.output import FrameReport, Message, PartReport, RecipeChange, TriggerReport
from lastream.outputs.run_tables import DECIMALS
from lastream.values.part import COUNTED_COLUMNS, UNKNOWN_CLASS, Part, Tally
from lastream.web.rejects import Rejects

CHARTED_PARTS, CHARTED_CLASSES = 100, 4
OUTER, INNER = "outer_diameter", "inner_diameter"

LATENCY_BOUNDS_MS = (1, 2, 3, 4, 5, 7.5, 10, 15, 25, 50, 100, 250, 1000)

PageStatus = Literal["starting", "running", "fault", "blind", "changing", "stopping", "ended"]


class PageState:
    """The processing thread calls `note`, and the output's thread `settle`. Any thread may read the totals."""

    def __init__(self, job: Job) -> None:
        self.triggers = Tally.empty(judging=True) if job.is_triggered else None
        self.latest: FrameReport | None = None
        self.frame_s: float | None = None  # when the latest frame came, by `monotonic`
        self.part_s: float | None = None
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_MS) + 1)
        self.latency_sum_ms = 0.0
        self.tally = job.tally
        self.recipe = 1 if job.judges else None
        self.charts, self.rejects = _Charts(job.config.part), Rejects()
        self._unsettled: deque[PartReport | TriggerReport | RecipeChange] = deque()

    def note(self, message: Message) -> None:
        """Quick, and wakes no thread: it leaves all that can wait to `settle`."""
        if isinstance(message, FrameReport):
            self.frame_s, self.latest = monotonic(), message
            self.latency_counts[bisect_left(LATENCY_BOUNDS_MS, message.latency_ms)] += 1
            self.latency_sum_ms += message.latency_ms
        elif isinstance(message, PartReport | TriggerReport | RecipeChange):
            self._unsettled.append(message)

    def settle(self) -> None:
        parts = []
        for _ in range(len(self._unsettled)):
            message = self._unsettled.popleft()
            if isinstance(message, RecipeChange):
                self.recipe = message.number
                self.charts.change_recipe(message.number, message.job.config.part)
                self.tally = self.tally.going_on_as(message.job.tally)
                continue
            age_s = (perf_counter_ns() - message.made_ns) / 1e9
            if isinstance(message, TriggerReport):
                self.triggers = self.triggers and self.triggers.plus_kinds({message.trigger.kind: 1})
            else:
                parts.append(message.part)
                if not message.part.crossed:
                    continue
                self.part_s = monotonic() - age_s
                self.charts.add(message.part)
            self.rejects.add(message, time() - age_s)
        self.tally = self.tally.plus(parts)


def figures(state: PageState, health: Health, ended: bool) -> dict[str, object]:
    """The JSON of one update. The totals are always there, but the live figures only while frames come."""
    faults = {} if ended else health.faults()
    status = "ended" if ended else _status(health, faults)
    report, tally = state.latest, state.triggers or state.tally
    return {
        "error": health.error,
        "triggered": state.triggers is not None,
        "state": status,
        "faults": faults,
        "counted": tally.counted,
        "uncrossed": state.tally.uncrossed,
        "verdicts": tally.verdicts,
        "reasons": list(tally.reasons.items()),  # pairs, as JavaScript would reorder names that are numbers
        "classes": list(state.tally.classes.items()),
        "recipe": state.recipe,
        "dropped": report.dropped if report else 0,
        "frame_age_s": _age_s(state.frame_s),
        "part_age_s": _age_s(state.part_s),
        "now": _present(report) if report and status in ("running", "fault") else None,
        "parts": state.charts.as_json(),
        "rejects": state.rejects.latest(),
    }


def _status(health: Health, faults: Collection[Fault]) -> PageStatus:
    if not BLINDING.isdisjoint(faults):
        return "blind"
    if health.changing:
        return "changing"
    if not health.running:
        return "stopping" if health.frames > 1 else "starting"  # `running` is set only after the first frame
    return "fault" if faults else "running"


def _present(report: FrameReport) -> dict[str, float]:
    trace_ms = sorted(report.trace_ms)
    ranked = {f"p{rank}_ms": round(trace_ms[math.ceil(len(trace_ms) * rank / 100) - 1], 2) for rank in (50, 99)}
    return {"fps": round(report.fps, 1), "in_view": len(report.result.in_view), **ranked}


def _age_s(then_s: float | None) -> float | None:
    return None if then_s is None else round(monotonic() - then_s, 1)


class _Point(NamedTuple):
    part_id: int
    verdict: str | None
    recipe: int
    class_name: str
    sizes: dict[tuple[str, str], float]  # by quantity and unit, as in parts.csv


class _Charts:
    """The latest parts' diameters, and the limits by which each was judged."""

    def __init__(self, recipe: Recipe | None) -> None:
        self._points: deque[_Point] = deque(maxlen=CHARTED_PARTS)
        self._limits: dict[int, dict[tuple[str, str], QuantityLimits]] = {}  # by recipe, then product and quantity
        self.change_recipe(1, recipe)

    def change_recipe(self, number: int, recipe: Recipe | None) -> None:
        products = recipe.by_product if recipe else {}
        self._limits[number] = {(name, key): each for name, own in products.items() for key, each in own.sizes.items()}
        if len(self._limits) > CHARTED_PARTS:
            del self._limits[min(self._limits)]

    def add(self, part: Part) -> None:
        self._points.append(_Point(part.id, part.verdict, part.recipe, part.class_name or "", _sizes(part)))

    def as_json(self) -> dict[str, object]:
        """Each of the commonest classes has its charts. The bore has one only while the recipe limits it."""
        counts = Counter(point.class_name for point in self._points if point.class_name != UNKNOWN_CLASS)
        names = sorted(name for name, _ in counts.most_common(CHARTED_CLASSES)) or [""]
        charts = [self._chart(name, OUTER) for name in names]
        charts += [self._chart(name, INNER) for name in names if self._limits_of(max(self._limits), name, INNER)]
        return {"verdicts": [point.verdict for point in self._points], "charts": charts[:CHARTED_CLASSES]}

    def _limits_of(self, recipe: int, class_name: str, quantity: str) -> QuantityLimits | None:
        return self._limits[recipe].get((class_name, quantity)) or self._limits[recipe].get(("", quantity))

    def _chart(self, class_name: str, quantity: str) -> dict[str, object]:
        """In columns, oldest first."""
        points = [point for point in self._points if point.class_name == class_name]
        by_recipe = {number: self._limits_of(number, class_name, quantity) for number in self._limits}
        newest = by_recipe[max(by_recipe)]
        unit = newest.unit if newest else "mm" if any((quantity, "mm") in point.sizes for point in points) else "px"
        return {
            "quantity": quantity,
            "class": class_name,
            "unit": unit,
            "ids": [point.part_id for point in points],
            "verdicts": [point.verdict for point in points],
            "recipes": [point.recipe for point in points],
            "values": [point.sizes.get((quantity, unit)) for point in points],
            "limits": {n: (own.limits.min, own.limits.max) for n, own in by_recipe.items() if own and own.unit == unit},
        }


def _sizes(part: Part) -> dict[tuple[str, str], float]:
    if part.columns == COUNTED_COLUMNS:  # it was not gauged
        return {(OUTER, "px"): round(part.outer_diameter_px, DECIMALS["px"])}
    measured = {"px": part.measurement.px, "mm": part.measurement.mm} if part.measurement else {}
    return {
        (name, unit): round(float(sizes[name].value), DECIMALS[unit])
        for unit, sizes in measured.items()
        for name in (OUTER, INNER)
        if name in sizes and math.isfinite(sizes[name].value)
    }
