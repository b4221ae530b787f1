"""Verdicts, and the reasons why a part does not pass."""

from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

MOST_CODES = 64  # the PLC gets a part's reasons as the bits of two double words


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    UNKNOWN = "UNKNOWN"


class Reason(str):
    """Why a part does not pass: a string with a numeric code for the PLC. Users store both, so neither ever changes.

    A check or a quantity declares its reasons in its own file. docs/plc.md lists them all.
    """

    declared: ClassVar[dict[str, "Reason"]] = {}
    code: int

    def __new__(cls, text: str, code: int) -> Self:
        reason = super().__new__(cls, text)
        reason.code = code
        return reason

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Reason, (str(self), self.code)

    @classmethod
    def declare(cls, text: str, code: int) -> "Reason":
        """Register and return a new reason. Raises ValueError if its text or its code is taken."""
        if not 0 < code <= MOST_CODES or any(text == each or code == each.code for each in cls.declared.values()):
            raise ValueError(f"the reason {text} needs a name of its own, and a free code from 1 to {MOST_CODES}")
        return cls.declared.setdefault(text, cls(text, code))


class Finding(NamedTuple):
    """One reason why a part cannot pass."""

    verdict: Verdict  # FAIL or UNKNOWN
    reason: Reason
    detail: str  # for a person, with the value and the limit


def conclude(findings: list[Finding]) -> tuple[Verdict, tuple[Reason, ...], str]:
    """Return the verdict, its reasons and their detail. If any finding is a FAIL, the UNKNOWN ones are left out."""
    if not findings:
        return Verdict.PASS, (), ""
    deciding = [finding for finding in findings if finding.verdict is Verdict.FAIL] or findings
    details = dict.fromkeys(finding.detail for finding in deciding)
    reasons = tuple(dict.fromkeys(finding.reason for finding in deciding))
    return deciding[0].verdict, reasons, "; ".join(details)


# Any check may give these, with UNKNOWN.
NEAR_LIMIT = Reason.declare("near_limit", 11)
HIDDEN = Reason.declare("hidden", 12)
CLIPPED = Reason.declare("clipped", 15)
