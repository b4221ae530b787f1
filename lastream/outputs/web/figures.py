"""What the page is told in each update."""

import math
from collections.abc import Collection
from time import monotonic
from typing import Literal

from lastream.outputs.web.ledger import Ledger
from lastream.runtime.health import BLINDING, Fault, Health
from lastream.runtime.messages import FrameReport

State = Literal["starting", "running", "fault", "blind", "stopping", "ended"]


def figures(ledger: Ledger, health: Health, ended: bool) -> dict[str, object]:
    """The counts always stand. What describes the present is left out unless the station sees."""
    faults = {} if ended else health.faults()
    state = "ended" if ended else _state(health, faults)
    report = ledger.latest
    return {
        "state": state,
        "faults": faults,
        "counted": ledger.counted,
        "uncrossed": ledger.uncrossed,
        "verdicts": ledger.tally.verdicts,
        "reasons": list(ledger.tally.reasons.items()),  # pairs, as JavaScript would reorder names that are numbers
        "classes": list(ledger.tally.classes.items()),
        "recipe": ledger.recipe,
        "dropped": report.dropped if report else 0,
        "frame_age_s": _age_s(ledger.frame_s),
        "part_age_s": _age_s(ledger.part_s),
        "now": _present(report) if report and state in ("running", "fault") else None,
        "parts": ledger.charts.view(),
        "rejects": ledger.rejects.view(),
    }


def _state(health: Health, faults: Collection[Fault]) -> State:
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
