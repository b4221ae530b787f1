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

RATE_FEATURES = ("AcquisitionFrameRate", "AcquisitionFrameRateAbs")
RESULTING_RATE_FEATURES = (
    "BslResultingAcquisitionFrameRate",
    "ResultingFrameRate",
    "ResultingFrameRateAbs",
    "AcquisitionResultingFrameRate",
)
# For each setting: the names that its feature may have, and the factor from the setting's unit to the camera's.
NUMERIC_SETTINGS: dict[str, tuple[tuple[str, ...], float]] = {
    "width_px": (("Width",), 1),
    "height_px": (("Height",), 1),
    "offset_x_px": (("OffsetX",), 1),
    "offset_y_px": (("OffsetY",), 1),
    "exposure_ms": (("ExposureTime", "ExposureTimeAbs"), 1000),
    "gain_db": (("Gain", "GainAbs"), 1),
    "fps": (RATE_FEATURES, 1),
}
# The features that are written before a setting, since they could otherwise lock, limit or override it.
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
RATE_LIMIT_OFF = {
    "AcquisitionFrameRateMode": "Off",
    "AcquisitionFrameRateEnable": "false",
    "AcquisitionFrameRateEnabled": "false",
}
PACKET_NEGOTIATION = ("AutoPacketSize", "GVSPAdjustPacketSize")  # Basler's and Allied Vision's
PACKET_SIZES = ("GevSCPSPacketSize", "GVSPPacketSize", "DeviceStreamChannelPacketSize")
PLAIN_STREAM = {"AcquisitionMode": "Continuous", "ImageCompressionMode": "Off", "GenDCStreamingMode": "Off"}
FRAME_TRIGGERS = ("FrameStart", "ExposureStart", "FrameBurstStart", "AcquisitionStart")
# The triggers that start a series of frames, and the feature that says how many. Hikrobot has only the first.
BURST_COUNTS = {"FrameBurstStart": "AcquisitionBurstFrameCount", "AcquisitionStart": "AcquisitionFrameCount"}


class Write(NamedTuple):
    """One value for one feature, as text."""

    names: tuple[str, ...]  # the first that the camera has is written
    value: str
    asked: str | None = None  # the setting as the user wrote it; None for a write of our own, which may fail silently
    scale: float = 1.0  # the factor from the user's unit to the camera's


Group = Sequence[Write]  # a selector applies to the rest of its group


def plan(device: NodeMap, settings: SourceSettings) -> list[Group]:
    """Plan the writes for all settings except the rate. `source.features` come first, as they may load a user set."""
    writes = _default_writes(PLAIN_STREAM, settings)
    if settings.pixel_format:
        writes.append(Write(("PixelFormat",), settings.pixel_format, f"pixel_format: {settings.pixel_format}"))
    writes += _trigger_writes(device, settings.trigger)
    writes += _number_writes(settings, [key for key in NUMERIC_SETTINGS if key != "fps"])
    # Select the frame trigger first, so that the user's TriggerActivation and the like apply to it by default.
    selection = [Write(("TriggerSelector",), name) for name in _frame_triggers(device)[:1]]
    return [selection, *_user_writes(settings.features), writes]


def plan_rate(device: NodeMap, settings: SourceSettings) -> list[Group]:
    """Plan the writes for the frame rate. They come last, as every other setting limits the rate.

    With a trigger the rate limit is switched off, as it would drop triggers in silence, and a burst gets one frame.
    """
    if _trigger_source(device) == "off":
        return [_number_writes(settings, ["fps"])]
    values = dict(RATE_LIMIT_OFF)
    trigger = device.get("TriggerSelector") if device.describe("TriggerSelector") else None
    if trigger in BURST_COUNTS:
        values[BURST_COUNTS[trigger]] = "1"
    return [_default_writes(values, settings)]


def plan_exposure(settings: SourceSettings) -> list[Group]:
    return [_number_writes(settings, EXPOSURE_KEYS)]


def plan_stream(settings: SourceSettings) -> list[Group]:
    """Plan the writes to the driver. Unless the user sets it, the largest packet size for the link is negotiated."""
    given = {name for group in (*settings.features, *settings.stream_features) for name in group}
    negotiation = []
    if given.isdisjoint((*PACKET_SIZES, *PACKET_NEGOTIATION)):
        negotiation = [Write((name,), "true") for name in PACKET_NEGOTIATION]
    return [negotiation, *_user_writes(settings.stream_features)]


def _default_writes(values: dict[str, str], settings: SourceSettings) -> list[Write]:
    """Return writes of these values, except to the features that the user has set in `source.features`."""
    given = {name for group in settings.features for name in group}
    return [Write((name,), value) for name, value in values.items() if name not in given]


def _user_writes(groups: Sequence[dict[str, str]]) -> list[Group]:
    return [[Write((name,), value, f"{name}: {value}") for name, value in group.items()] for group in groups]


def _number_writes(settings: SourceSettings, keys: Sequence[str]) -> list[Write]:
    writes = []
    for key in keys:
        number = getattr(settings, key)
        if number is not None:
            names, scale = NUMERIC_SETTINGS[key]
            writes += _default_writes(PREREQUISITES.get(key, {}), settings)
            writes.append(Write(names, repr(number * scale), f"{key}: {number:g}", scale))
    return writes


def apply(device: NodeMap, groups: Sequence[Group]) -> list[str]:
    """Make the writes, and return a complaint for each that did not take effect, worded to follow the camera's name.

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
    """Read the camera's state, under the names and in the units of the settings."""
    state: dict[str, float | str] = {"pixel_format": device.get("PixelFormat"), "trigger": _trigger_source(device)}
    for key, (names, scale) in NUMERIC_SETTINGS.items():
        preferred = RESULTING_RATE_FEATURES if key == "fps" else ()
        number = device.number(*preferred, *names)
        if number is not None:
            state[key] = int(number) if key.endswith("_px") else round(number / scale, 4)
    return state


def _write_group(device: NodeMap, group: Group, refusals: dict[Write, str], first_pass: bool) -> None:
    """Make a group's writes, and keep the camera's reason for each one that it refuses in `refusals`."""
    for write in group:
        name, feature = _look_up(device, write)
        if feature and feature.kind == "command" and not first_pass and write not in refusals:
            continue  # a command that has run must not run twice
        refusals.pop(write, None)
        try:
            _write(device, name, feature, write.value)
        except SourceError as error:
            refusals[write] = str(error)
            if _is_users_selector(write, feature):  # the rest would go to whichever line or channel was selected before
                return


def _check_group(device: NodeMap, group: Group, refusals: dict[Write, str]) -> list[str]:
    """Read a group's features back, and return a complaint for each of the user's that has another value."""
    complaints: list[str] = []
    for write in group:
        name, feature = _look_up(device, write)
        refusal = refusals.get(write)
        actual = None
        if _is_users_selector(write, feature) and refusal:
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
            outcome = f"ignored {write.asked}: {refusal}" if refusal else f"adjusted {write.asked}"
            complaints.append(f"{outcome}; it uses {shown}.")
    return complaints


def _look_up(device: NodeMap, write: Write) -> tuple[str, Feature | None]:
    name = device.first_of(*write.names) or write.names[0]
    return name, device.describe(name)


def _is_users_selector(write: Write, feature: Feature | None) -> bool:
    """Return whether the user asked to set a selector. One that the camera lacks is known by its name."""
    if write.asked is None:
        return False
    return feature.selector if feature else write.names[0].lower().endswith("selector")


def _write(device: NodeMap, name: str, feature: Feature | None, value: str) -> None:
    if feature is None:
        raise SourceError(_why_missing(device, name))
    text = _parse(feature, value)
    if feature.kind == "command":
        if text == "1":
            device.execute(name)
    elif feature.writable:
        device.set(name, _nearest_allowed(feature, text))
    elif not _agrees(feature, value, device.get(name)):
        raise SourceError(f"{name} is read-only, or locked by another feature")


def _why_missing(device: NodeMap, name: str) -> str:
    known = {known.lower(): known for known in device.names()}
    if name in known.values():
        return f"{name} is not available with its other settings"
    close = get_close_matches(name.lower(), known, n=1, cutoff=0.7)
    return f"it has no feature {name}" + (f" (the nearest is {known[close[0]]})" if close else "")


def _parse(feature: Feature, value: str) -> str:
    """Return the value as GenICam spells it. Raises SourceError if the feature cannot take it."""
    if feature.kind == "string":
        return value
    if feature.kind in ("integer", "float"):
        return repr(_parse_number(value))
    spellings = {choice.lower(): choice for choice in feature.choices} if feature.kind == "enumeration" else BOOLEANS
    if value.lower() not in spellings:
        raise SourceError(f"the choices are {', '.join(feature.choices or ('true', 'false'))}")
    return spellings[value.lower()]


def _parse_number(text: str) -> float:
    with suppress(ValueError):
        return int(text, 16 if text.lower().startswith("0x") else 10)
    with suppress(ValueError):
        number = float(text)
        if math.isfinite(number):
            return number
    raise SourceError("it takes a number, with a decimal point and no commas or unit")


def _nearest_allowed(feature: Feature, text: str) -> str:
    """Return the nearest number that the feature allows. A camera refuses one out of range or between its steps."""
    if feature.limits is None:
        return text
    low, high, step = feature.limits
    number = min(max(_parse_number(text), low), high)
    if step:
        steps = min(round((number - low) / step), (high - low) // step)
        number = low + step * steps
    return repr(int(number) if feature.kind == "integer" else float(number))


def _agrees(feature: Feature, wanted: str, actual: str) -> bool:
    try:
        if feature.kind == "float":
            return math.isclose(_parse_number(wanted), _parse_number(actual), rel_tol=TOLERANCE, abs_tol=1e-4)
        if feature.kind == "integer":
            return _parse_number(wanted) == _parse_number(actual)
        return _parse(feature, wanted) == _parse(feature, actual)
    except SourceError:
        return False


def _frame_triggers(device: NodeMap) -> list[str]:
    """Return those of the camera's triggers that a frame has to wait for, the most specific first."""
    selector = device.describe("TriggerSelector")
    return [name for name in FRAME_TRIGGERS if selector and name in selector.choices]


def _trigger_writes(device: NodeMap, source: str | None) -> list[Write]:
    """Return the writes that turn every frame trigger off and then, unless `source` is "off", one on."""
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
    """Return the input that frames wait for, or "off". The trigger that is on is left selected."""
    for name in _frame_triggers(device) or [""]:
        if name and device.get("TriggerSelector") != name:
            device.set("TriggerSelector", name)
        if device.describe("TriggerMode") and device.get("TriggerMode") == "On":
            return device.get("TriggerSource") if device.describe("TriggerSource") else "on"
    return "off"
