"""What the page and the metrics know of a run, in fixed memory: totals, charts and the latest rejects."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic, perf_counter_ns, time
from typing import Literal, NamedTuple

from lastream.inspection.recipe import QuantityLimits, Recipe
from lastream.outputs.crops import thumbnail
from lastream.outputs.health import BLINDING, Fault, Health
from lastream.outputs.output import FrameReport, Message, PartReport, RecipeChange
from lastream.outputs.run_tables import DECIMALS
from lastream.part import COUNTED_COLUMNS, Part, Tally
from lastream.verdict import Verdict

CHARTED_PARTS = 100
OUTER, INNER = "outer_diameter", "inner_diameter"

THUMBNAIL_PX, THUMBNAIL_QUALITY = 320, 90

KEPT_REJECTS = 8

LATENCY_BOUNDS_MS = (1, 2, 3, 4, 5, 7.5, 10, 15, 25, 50, 100, 250, 1000)

PageStatus = Literal["starting", "running", "fault", "blind", "stopping", "ended"]


class PageState:
    """The processing thread calls `note`, and the output's thread `settle`. Any thread may read the totals."""

    def __init__(self, tally: Tally, recipe: Recipe | None) -> None:
        self.latest: FrameReport | None = None
        self.frame_s: float | None = None  # when the latest frame came, by `monotonic`
        self.part_s: float | None = None
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_MS) + 1)
        self.latency_sum_ms = 0.0
        self.tally = tally
        self.recipe = 1 if tally.verdicts else None
        self.charts, self.rejects = _Charts(recipe), _Rejects()
        self._unsettled: deque[PartReport | RecipeChange] = deque()

    def note(self, message: Message) -> None:
        """Quick, and wakes no thread: it leaves all that can wait to `settle`."""
        if isinstance(message, FrameReport):
            self.frame_s, self.latest = monotonic(), message
            self.latency_counts[bisect_left(LATENCY_BOUNDS_MS, message.latency_ms)] += 1
            self.latency_sum_ms += message.latency_ms
        elif isinstance(message, PartReport | RecipeChange):
            self._unsettled.append(message)

    def settle(self) -> None:
        parts = []
        for _ in range(len(self._unsettled)):
            message = self._unsettled.popleft()
            if isinstance(message, RecipeChange):
                self.recipe = message.number
                self.charts.change_recipe(message.number, message.recipe)
                continue
            parts.append(message.part)
            if message.part.crossed:
                age_s = (perf_counter_ns() - message.made_ns) / 1e9
                self.part_s = monotonic() - age_s
                self.charts.add(message.part)
                self.rejects.add(message.part, age_s)
        self.tally = self.tally.plus(parts)


def figures(state: PageState, health: Health, ended: bool) -> dict[str, object]:
    """The JSON of one update. The totals are always there, but the live figures only while frames come."""
    faults = {} if ended else health.faults()
    status = "ended" if ended else _status(health, faults)
    report = state.latest
    return {
        "state": status,
        "faults": faults,
        "counted": state.tally.counted,
        "uncrossed": state.tally.uncrossed,
        "verdicts": state.tally.verdicts,
        "reasons": list(state.tally.reasons.items()),  # pairs, as JavaScript would reorder names that are numbers
        "classes": list(state.tally.classes.items()),
        "recipe": state.recipe,
        "dropped": report.dropped if report else 0,
        "frame_age_s": _age_s(state.frame_s),
        "part_age_s": _age_s(state.part_s),
        "now": _present(report) if report and status in ("running", "fault") else None,
        "parts": state.charts.as_json(),
        "rejects": state.rejects.as_json(),
    }


def _status(health: Health, faults: Collection[Fault]) -> PageStatus:
    if not BLINDING.isdisjoint(faults):
        return "blind"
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
    sizes: dict[tuple[str, str], float]  # by quantity and unit, as in parts.csv


class _Charts:
    """The latest parts' diameters, and the limits by which each was judged."""

    def __init__(self, recipe: Recipe | None) -> None:
        self._points: deque[_Point] = deque(maxlen=CHARTED_PARTS)
        self._limits: dict[int, dict[str, QuantityLimits]] = {}  # by recipe, the newest last
        self.change_recipe(1, recipe)

    def change_recipe(self, number: int, recipe: Recipe | None) -> None:
        self._limits[number] = {each.quantity.name: each for each in recipe.quantity_limits()} if recipe else {}
        if len(self._limits) > CHARTED_PARTS:
            del self._limits[min(self._limits)]

    def add(self, part: Part) -> None:
        self._points.append(_Point(part.id, part.verdict, part.recipe, _sizes(part)))

    def as_json(self) -> dict[str, object]:
        """In columns, oldest first. The bore has a chart only while the recipe limits it."""
        newest = self._limits[max(self._limits)]
        return {
            "ids": [point.part_id for point in self._points],
            "verdicts": [point.verdict for point in self._points],
            "recipes": [point.recipe for point in self._points],
            "charts": [self._chart(name, newest.get(name)) for name in (OUTER, *[INNER] * (INNER in newest))],
        }

    def _chart(self, quantity: str, newest: QuantityLimits | None) -> dict[str, object]:
        unit = newest.unit if newest else "mm" if any((quantity, "mm") in p.sizes for p in self._points) else "px"
        by_recipe = ((number, of_recipe.get(quantity)) for number, of_recipe in self._limits.items())
        return {
            "quantity": quantity,
            "unit": unit,
            "values": [point.sizes.get((quantity, unit)) for point in self._points],
            "limits": {n: (each.limits.min, each.limits.max) for n, each in by_recipe if each and each.unit == unit},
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


@dataclass(slots=True)
class _RecentReject:
    part: Part
    unix_s: float
    jpeg: bytes | None = None  # made when a viewer is first told of the part


class _Rejects:
    """The latest parts that did not pass."""

    def __init__(self) -> None:
        self._latest: deque[_RecentReject] = deque(maxlen=KEPT_REJECTS)
        self.pictures: dict[int, bytes] = {}  # by part, as of `as_json`; replaced whole, so any thread may read it

    def add(self, part: Part, age_s: float) -> None:
        if part.verdict not in (None, Verdict.PASS):
            self._latest.appendleft(_RecentReject(part, time() - age_s))

    def as_json(self) -> list[dict[str, object]]:
        """Newest first."""
        for reject in self._latest:
            if reject.jpeg is None and reject.part.crop is not None and reject.part.crop.size:
                marked = reject.part.marked
                reject.jpeg = thumbnail(reject.part.crop if marked is None else marked, THUMBNAIL_PX, THUMBNAIL_QUALITY)
        self.pictures = {reject.part.id: reject.jpeg for reject in self._latest if reject.jpeg}
        return [
            {
                "id": reject.part.id,
                "verdict": reject.part.verdict,
                "reasons": reject.part.reasons,
                "detail": reject.part.detail,
                "class": reject.part.class_name,
                "unix_s": round(reject.unix_s, 1),
                "has_picture": reject.jpeg is not None,
            }
            for reject in self._latest
        ]
