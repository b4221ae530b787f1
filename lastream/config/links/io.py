"""The keys of `outputs.io`, which docs/ejector.md describes."""

from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lastream.config.links.link import LinkSettings, MaxAgeMs, check_host
from lastream.values.settings import Settings

Unit = Literal["ms", "px", "mm", "counts"]
When = Literal["reject", "accept", "grade", "lane", "batch_full", "rejects_in_a_row", "ready", "heartbeat"]

DEFAULT_PULSE_MS = 100.0
DEFAULT_HEARTBEAT_MS = 25.0

_Address = Annotated[int, Field(ge=0, le=65_534)]
_Delay = Annotated[float | None, Field(default=None, ge=0, le=1e9)]
_Length = Annotated[float | None, Field(default=None, gt=0, le=1e9)]
_TO_LOWER_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Span(NamedTuple):
    """A delay or a pulse length: either a time, or a distance that the belt travels."""

    amount: float
    unit: Unit


class Signal(Settings):
    """One entry of `signals`: the condition that switches a coil on, with its delay and its pulse length."""

    coil: _Address
    when: Annotated[When, _TO_LOWER_CASE]
    lane: int | None = Field(default=None, ge=1)  # pulse only for the parts in this lane
    grade: str | None = None  # pulse only for the parts of this grade
    count: int | None = Field(default=None, ge=1)  # for `rejects_in_a_row`: how many it takes
    # The delay counts from when the part's centre was on the counting line, or from the trigger.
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
        """The delay before a pulse, or None if the pulse starts at once."""
        return next(iter(self._spans("after")), None)

    @property
    def length(self) -> Span:
        """The length of a pulse. A heartbeat is on for this long, and then off for as long."""
        if spans := self._spans("pulse"):
            return spans[0]
        return Span(DEFAULT_HEARTBEAT_MS if self.when == "heartbeat" else DEFAULT_PULSE_MS, "ms")

    @property
    def follows_parts(self) -> bool:
        """Whether the coil pulses for parts, as opposed to showing the station's state."""
        return self.when not in ("ready", "heartbeat")

    def _spans(self, prefix: str) -> list[Span]:
        """The values that are given among the keys PREFIX_ms, PREFIX_px, PREFIX_mm and PREFIX_counts."""
        amounts = {unit: getattr(self, f"{prefix}_{unit}") for unit in get_args(Unit)}
        return [Span(amount, unit) for unit, amount in amounts.items() if amount is not None]

    @model_validator(mode="after")
    def _has_one_delay_and_one_length(self) -> Self:
        for prefix in ("after", "pulse"):
            spans = self._spans(prefix)
            if len(spans) > 1:
                raise ValueError(f"give {prefix}_{spans[0].unit} or {prefix}_{spans[1].unit}, not both")
        unit = self.length.unit
        if unit != "ms" and not (self.delay and self.delay.unit == unit):
            raise ValueError(f"pulse_{unit} needs after_{unit}")
        return self

    @model_validator(mode="after")
    def _keys_suit_when(self) -> Self:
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

    host: str = "127.0.0.1"  # the module's address; the station is the Modbus client
    port: int = Field(default=502, ge=1, le=65535)
    serial: str | None = Field(default=None, pattern=r"^[^:]+$")  # a port such as /dev/ttyUSB0, in place of TCP
    baud: int = Field(default=9600, ge=300, le=4_000_000)
    parity: Annotated[Literal["none", "even", "odd"], _TO_LOWER_CASE] = "none"
    unit: int = Field(default=1, ge=0, le=255)  # the module's Modbus unit id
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
        return check_host(host, "give only the module's name or IP address, with no port")

    @property
    def takes_commands(self) -> bool:
        return self.trigger_input is not None

    @property
    def delay_units(self) -> set[Unit]:
        """The units in which the signals' delays are given. It is empty if no signal has a delay."""
        return {signal.delay.unit for signal in self.signals if signal.delay}

    @model_validator(mode="after")
    def _can_be_wired(self) -> Self:
        if not (self.signals or self.takes_commands):
            raise ValueError("give signals, such as [{coil: 0, when: reject}], or a trigger_input")
        if self.serial and (self.host, self.port) != ("127.0.0.1", 502):
            raise ValueError("give serial, or host and port, not both")
        if "counts" in self.delay_units and self.encoder_register is None:
            raise ValueError("after_counts needs encoder_register")
        for coil in {signal.coil for signal in self.signals}:
            conditions = [signal.when for signal in self.signals if signal.coil == coil]
            needs_own_coil = any(when in ("accept", "ready", "heartbeat") for when in conditions)
            if len(conditions) > 1 and needs_own_coil:
                first, second = conditions[:2]
                raise ValueError(f"coil {coil} follows both {first} and {second}. Give each a coil of its own")
        return self
