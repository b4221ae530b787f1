"""Writes the source's settings to a camera's GenICam features, and reads back what the camera made of them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from lastream.sources.industrial.device import Feature, NodeMap
from lastream.sources.source import EXPOSURE_KEYS, SourceSettings
from lastream.values.errors import SourceError

TOLERANCE = 0.005  # relative; a sensor rounds an exposure to whole lines
BOOLEANS = {"true": "1", "on": "1", "yes": "1", "1": "1", "false": "0", "off": "0", "no": "0", "0": "0"}

RATE = ("AcquisitionFrameRate", "AcquisitionFrameRateAbs")
RESULTING_RATE = (
    "BslResultingAcquisitionFrameRate",
    "ResultingFrameRate",
    "ResultingFrameRateAbs",
    "AcquisitionResultingFrameRate",
)
# A setting's features, and the camera's units in one of the setting's.
NUMBERS: dict[str, tuple[tuple[str, ...], float]] = {
    "width_px": (("Width",), 1),
    "height_px": (("Height",), 1),
    "offset_x_px": (("OffsetX",), 1),
    "offset_y_px": (("OffsetY",), 1),
    "exposure_ms": (("ExposureTime", "ExposureTimeAbs"), 1000),
    "gain_db": (("Gain", "GainAbs"), 1),
    "fps": (RATE, 1),
}
# What is written before a setting, since it could otherwise lock, limit or override it.
PREREQUISITES = {
    "width_px": {"OffsetX": "0"},
    "height_px": {"OffsetY": "0"},
    "exposure_ms": {"ExposureMode": "Timed", "ExposureAuto": "Off"},
    "gain_db": {"GainSelector": "All", "GainAuto": "Off"},
    "fps": {
        "AcquisitionFrameRateAuto": "Off",
        "AcquisitionFrameRateMode": "On",
        "AcquisitionFrameRateEnable": "true",
        "AcquisitionFrameRateEnabled": "true",
    },
}
NO_RATE = {
    "AcquisitionFrameRateMode": "Off",
    "AcquisitionFrameRateEnable": "false",
    "AcquisitionFrameRateEnabled": "false",
}
NEGOTIATION = ("AutoPacketSize", "GVSPAdjustPacketSize")  # Basler's and Allied Vision's
PACKET_SIZES = ("GevSCPSPacketSize", "GVSPPacketSize", "DeviceStreamChannelPacketSize")
PLAIN_STREAM = {"AcquisitionMode": "Continuous", "ImageCompressionMode": "Off", "GenDCStreamingMode": "Off"}
FRAME_TRIGGERS = ("FrameStart", "ExposureStart", "FrameBurstStart", "AcquisitionStart")
# The triggers that start a series of frames, and the feature that says how many. Hikrobot has only the first.
BURST_COUNTS = {"FrameBurstStart": "AcquisitionBurstFrameCount", "AcquisitionStart": "AcquisitionFrameCount"}


class Write(NamedTuple):
    """One value for one feature, as text."""

    names: tuple[str, ...]  # the first that the camera has is written
    value: str
    asked: str | None = None  # as the user wrote it; None for a prerequisite of another write, which may fail
    scale: float = 1.0  # the camera's units in one of the user's


Group = Sequence[Write]  # a selector applies to the rest of its group


def plan(device: NodeMap, settings: SourceSettings) -> list[Group]:
    """The writes for all settings except the rate. `source.features` come first, as they may load a user set."""
    writes = _default_writes(PLAIN_STREAM, settings)
    if wanted := settings.pixel_format:
        writes.append(Write(("PixelFormat",), wanted, f"pixel_format: {wanted}"))
    writes += _trigger_writes(device, settings.trigger)
    writes += _number_writes(settings, [key for key in NUMBERS if key != "fps"])
    # So that TriggerActivation and its like mean the frame's trigger, unless they select another.
    selection = [Write(("TriggerSelector",), name) for name in _frame_triggers(device)[:1]]
    return [selection, *_named(settings.features), writes]


def plan_rate(device: NodeMap, settings: SourceSettings) -> list[Group]:
    """The writes for the frame rate. They come last, as all else limits the rate.

    With a trigger the rate limit is switched off, as it would drop triggers in silence, and a burst gets one frame.
    """
    if _trigger_source(device) == "off":
        return [_number_writes(settings, ["fps"])]
    burst_count = BURST_COUNTS.get(device.get("TriggerSelector")) if device.describe("TriggerSelector") else None
    values = NO_RATE | ({burst_count: "1"} if burst_count else {})
    return [_default_writes(values, settings)]


def plan_exposure(settings: SourceSettings) -> list[Group]:
    return [_number_writes(settings, EXPOSURE_KEYS)]


def plan_stream(settings: SourceSettings) -> list[Group]:
    """A GigE camera's packets are made as large as the link carries, unless their size is given."""
    given = {name for group in (*settings.features, *settings.stream_features) for name in group}
    negotiation = [] if given & {*PACKET_SIZES, *NEGOTIATION} else [Write((name,), "true") for name in NEGOTIATION]
    return [negotiation, *_named(settings.stream_features)]


def _default_writes(values: dict[str, str], settings: SourceSettings) -> list[Write]:
    """The writes of these values, except to the features that the user has set in `source.features`."""
    given = {name for group in settings.features for name in group}
    return [Write((name,), value) for name, value in values.items() if name not in given]


def _named(groups: Sequence[dict[str, str]]) -> list[Group]:
    return [[Write((name,), value, f"{name}: {value}") for name, value in group.items()] for group in groups]


def _number_writes(settings: SourceSettings, keys: Sequence[str]) -> list[Write]:
    writes = []
    for key in keys:
        if (number := getattr(settings, key)) is not None:
            names, scale = NUMBERS[key]
            writes += _default_writes(PREREQUISITES.get(key, {}), settings)
            writes.append(Write(names, repr(number * scale), f"{key}: {number:g}", scale))
    return writes


def apply(device: NodeMap, groups: Sequence[Group]) -> list[str]:
    """Make the writes. Gives a complaint, to follow the camera's name, for each that did not have its effect.

    Features lock and limit each other in ways that differ by vendor, so a second pass follows if the first falls short.
    """
    refusals: dict[Write, str] = {}
    for first_pass in (True, False):
        for group in groups:
            _write_group(device, group, refusals, first_pass)
        complaints = [complaint for group in groups for complaint in _check_group(device, group, refusals)]
        if not complaints:
            break
    return complaints


def read_back(device: NodeMap) -> dict[str, float | str]:
    """The camera's state, under the names of the settings."""
    state: dict[str, float | str] = {"pixel_format": device.get("PixelFormat"), "trigger": _trigger_source(device)}
    for key, (names, scale) in NUMBERS.items():
        if (number := device.number(*(RESULTING_RATE if key == "fps" else ()), *names)) is not None:
            state[key] = int(number) if key.endswith("_px") else round(number / scale, 4)
    return state


def _write_group(device: NodeMap, group: Group, refusals: dict[Write, str], first_pass: bool) -> None:
    for write in group:
        name, feature = _look_up(device, write)
        if feature and feature.kind == "command" and not first_pass and write not in refusals:
            continue
        refusals.pop(write, None)
        try:
            _write(device, name, feature, write.value)
        except SourceError as error:
            refusals[write] = str(error)
            if _selects(write, feature):  # the rest would go to whichever line or channel was selected before
                return


def _check_group(device: NodeMap, group: Group, refusals: dict[Write, str]) -> list[str]:
    complaints: list[str] = []
    for write in group:
        name, feature = _look_up(device, write)
        refusal = refusals.get(write)
        actual = None
        if _selects(write, feature) and refusal:
            return [*complaints, f"ignored {write.asked} and the features after it: {refusal}."]
        with suppress(SourceError):
            if feature and feature.selector:
                _write(device, name, feature, write.value)
            actual = device.get(name) if feature and feature.readable else None
        if write.asked is None:
            continue
        if feature is None or actual is None:
            if refusal:
                complaints.append(f"ignored {write.asked}: {refusal}.")
        elif not _agrees(feature, write.value, actual):
            shown = f"{float(actual) / write.scale:g}" if feature.kind == "float" else actual
            verb, why = ("ignored", f": {refusal}") if refusal else ("adjusted", "")
            complaints.append(f"{verb} {write.asked}{why}; it uses {shown}.")
    return complaints


def _look_up(device: NodeMap, write: Write) -> tuple[str, Feature | None]:
    name = device.first_of(*write.names) or write.names[0]
    return name, device.describe(name)


def _selects(write: Write, feature: Feature | None) -> bool:
    return write.asked is not None and (feature.selector if feature else write.names[0].lower().endswith("selector"))


def _write(device: NodeMap, name: str, feature: Feature | None, value: str) -> None:
    if feature is None:
        raise SourceError(_why_missing(device, name))
    text = _parse(feature, value)
    if feature.kind == "command":
        if text == "1":
            device.execute(name)
    elif feature.writable:
        device.set(name, _nearest(feature, text))
    elif not _agrees(feature, value, device.get(name)):
        raise SourceError(f"{name} is read-only, or locked by another feature")


def _why_missing(device: NodeMap, name: str) -> str:
    known = {known.lower(): known for known in device.names()}
    if name in known.values():
        return f"{name} is not available with its other settings"
    close = get_close_matches(name.lower(), known, n=1, cutoff=0.7)
    return f"it has no feature {name}" + (f" (the nearest is {known[close[0]]})" if close else "")


def _parse(feature: Feature, value: str) -> str:
    """The value as GenICam spells it."""
    if feature.kind == "string":
        return value
    if feature.kind in ("integer", "float"):
        return repr(_number(value))
    spellings = {choice.lower(): choice for choice in feature.choices} if feature.kind == "enumeration" else BOOLEANS
    if value.lower() not in spellings:
        raise SourceError(f"the choices are {', '.join(feature.choices or ('true', 'false'))}")
    return spellings[value.lower()]


def _number(text: str) -> float:
    with suppress(ValueError):
        return int(text, 16 if text.lower().startswith("0x") else 10)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise SourceError("it takes a number, with a decimal point and no commas or unit")


def _nearest(feature: Feature, text: str) -> str:
    """A camera refuses a number that is out of range or between its steps."""
    if feature.limits is None:
        return text
    least, most, step = feature.limits
    number = min(max(_number(text), least), most)
    if step:
        number = least + step * min(round((number - least) / step), (most - least) // step)
    return repr(int(number) if feature.kind == "integer" else float(number))


def _agrees(feature: Feature, wanted: str, actual: str) -> bool:
    try:
        if feature.kind == "float":
            return math.isclose(_number(wanted), _number(actual), rel_tol=TOLERANCE, abs_tol=1e-4)
        if feature.kind == "integer":
            return _number(wanted) == _number(actual)
        return _parse(feature, wanted) == _parse(feature, actual)
    except SourceError:
        return False


def _frame_triggers(device: NodeMap) -> list[str]:
    """Those of the camera's triggers that hold back frames."""
    selector = device.describe("TriggerSelector")
    return [name for name in FRAME_TRIGGERS if selector and name in selector.choices]


def _trigger_writes(device: NodeMap, source: str | None) -> list[Write]:
    if source is None:
        return []
    writes = []
    for name in reversed(_frame_triggers(device)):  # which leaves the frame's own trigger selected
        writes += [Write(("TriggerSelector",), name), Write(("TriggerMode",), "Off")]
    if source.lower() == "off":
        return [*writes, Write(("TriggerMode",), "Off", "trigger: off")] if device.describe("TriggerMode") else []
    choice = Write(("TriggerSource",), source, f"trigger: {source}")
    sources = device.describe("TriggerSource")
    if not sources or source.lower() not in map(str.lower, sources.choices):
        return [choice]  # only to report the error: the camera must not be left waiting on another input
    return [*writes, choice, Write(("TriggerMode",), "On", choice.asked)]


def _trigger_source(device: NodeMap) -> str:
    """The input that frames wait for, or "off". That trigger is left selected."""
    for name in _frame_triggers(device) or [""]:
        if name and device.get("TriggerSelector") != name:
            device.set("TriggerSelector", name)
        if device.describe("TriggerMode") and device.get("TriggerMode") == "On":
            return device.get("TriggerSource") if device.describe("TriggerSource") else "on"
    return "off"
