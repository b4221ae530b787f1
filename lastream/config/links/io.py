"""The keys of `outputs.io`, which docs/ejector.md describes."""

from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lastream.config.links.link import LinkSettings, MaxAgeMs, bare_host
from lastream.values.settings import Settings

Unit = Literal["ms", "px", "mm", "counts"]
When = Literal["reject", "accept", "grade", "lane", "batch_full", "rejects_in_a_row", "ready", "heartbeat"]

PULSE_MS, HEARTBEAT_MS = 100.0, 25.0

_Address = Annotated[int, Field(ge=0, le=65_534)]
_Delay = Annotated[float | None, Field(default=None, ge=0, le=1e9)]
_Length = Annotated[float | None, Field(default=None, gt=0, le=1e9)]
_IN_LOWER_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Span(NamedTuple):
    """A time, or a distance that the belt goes."""

    amount: float
    unit: Unit


class Signal(Settings):
    """What one coil follows."""

    coil: _Address
    when: Annotated[When, _IN_LOWER_CASE]
    lane: int | None = Field(default=None, ge=1)  # only the parts in this lane
    grade: str | None = None  # only those of this grade
    count: int | None = Field(default=None, ge=1)  # of rejects in a row
    # From the moment that the part's centre was on the counting line, or from the trigger. With none, at once.
    after_ms: _Delay
    after_px: _Delay
    after_mm: _Delay
    after_counts: _Delay
    pulse_ms: _Length
    pulse_px: _Length
    pulse_mm: _Length
    pulse_counts: _Length

    @property
    def delay(self) -> Span | None:
        return next(iter(self._spans("after")), None)

    @property
    def length(self) -> Span:
        """The length of a pulse. A heartbeat is on for this long, and then off for as long."""
        return next(iter(self._spans("pulse")), Span(HEARTBEAT_MS if self.when == "heartbeat" else PULSE_MS, "ms"))

    @property
    def follows_parts(self) -> bool:
        return self.when not in ("ready", "heartbeat")

    def _spans(self, prefix: str) -> list[Span]:
        amounts = {unit: getattr(self, f"{prefix}_{unit}") for unit in get_args(Unit)}
        return [Span(amount, unit) for unit, amount in amounts.items() if amount is not None]

    @model_validator(mode="after")
    def _has_one_delay_and_one_length(self) -> Self:
        for prefix in ("after", "pulse"):
            if len(spans := self._spans(prefix)) > 1:
                raise ValueError(f"give {prefix}_{spans[0].unit} or {prefix}_{spans[1].unit}, not both")
        unit = self.length.unit
        if unit != "ms" and not (self.delay and self.delay.unit == unit):
            raise ValueError(f"pulse_{unit} needs after_{unit}")
        return self

    @model_validator(mode="after")
    def _has_what_it_follows(self) -> Self:
        needed = {"grade": "grade", "lane": "lane", "rejects_in_a_row": "count"}.get(self.when)
        if needed and getattr(self, needed) is None:
            raise ValueError(f"`when: {self.when}` needs the key {needed}")
        allowed = {"ready": {"coil", "when"}, "heartbeat": {"coil", "when", "pulse_ms"}}.get(self.when)
        unused = self.model_dump(exclude_none=True).keys() - (allowed or type(self).model_fields.keys())
        if self.count and self.when != "rejects_in_a_row":
            unused.add("count")
        if unused:
            raise ValueError(f"{min(unused)} has no effect with `when: {self.when}`")
        return self


class IoSettings(LinkSettings):
    output = "lastream.outputs.plant.io:IoOutput"
    extra = "modbus"
    libraries = ("pymodbus", "serial")

    host: str = "127.0.0.1"  # of the module; the station is the client
    port: int = Field(default=502, ge=1, le=65535)
    serial: str | None = Field(default=None, pattern=r"^[^:]+$")  # a port such as /dev/ttyUSB0, in place of TCP
    baud: int = Field(default=9600, ge=300, le=4_000_000)
    parity: Annotated[Literal["none", "even", "odd"], _IN_LOWER_CASE] = "none"
    unit: int = Field(default=1, ge=0, le=255)
    signals: tuple[Signal, ...] = Field(default=(), max_length=64)
    trigger_input: _Address | None = None  # a discrete input whose rising edge triggers a picture
    encoder_register: _Address | None = None  # the first of two input registers with a 32-bit count
    word_order: Literal["high_first", "low_first"] = "high_first"
    poll_ms: float = Field(default=5.0, ge=1, le=1000)  # how often the trigger input and the encoder are read
    timeout_ms: float = Field(default=200.0, ge=10, le=5000)
    max_late_ms: float = Field(default=30.0, gt=0, le=60_000)  # a pulse that would start later is a fault
    max_age_ms: MaxAgeMs

    @field_validator("host")
    @classmethod
    def _is_a_bare_host(cls, host: str) -> str:
        return bare_host(host, "give only the module's name or IP address, with no port")

    @property
    def takes_commands(self) -> bool:
        return self.trigger_input is not None

    @property
    def units(self) -> set[Unit]:
        """The units of its signals' delays."""
        return {signal.delay.unit for signal in self.signals if signal.delay}

    @model_validator(mode="after")
    def _can_be_wired(self) -> Self:
        if not (self.signals or self.takes_commands):
            raise ValueError("give signals, such as [{coil: 0, when: reject}], or a trigger_input")
        if self.serial and (self.host, self.port) != ("127.0.0.1", 502):
            raise ValueError("give serial, or host and port, not both")
        if "counts" in self.units and self.encoder_register is None:
            raise ValueError("after_counts needs encoder_register")
        for coil in {signal.coil for signal in self.signals}:
            kinds = [signal.when for signal in self.signals if signal.coil == coil]
            if len(kinds) > 1 and not {"accept", "ready", "heartbeat"}.isdisjoint(kinds):
                raise ValueError(f"coil {coil} follows both {kinds[0]} and {kinds[1]}. Give each a coil of its own")
        return self
