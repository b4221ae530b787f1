"""The settings as writes to GenICam's standard features, and the camera's state in the settings' names."""

from lastream.sources.industrial.device import Device
from lastream.sources.industrial.features import Group, Write
from lastream.sources.source import SourceSettings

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
# What would lock, limit or override a setting.
CLEARING = {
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
PLAIN_STREAM = {"AcquisitionMode": "Continuous", "ImageCompressionMode": "Off", "GenDCStreamingMode": "Off"}
FRAME_TRIGGERS = ("FrameStart", "ExposureStart", "FrameBurstStart", "AcquisitionStart")


def plan(device: Device, settings: SourceSettings) -> list[Group]:
    """Named features first, as they may load a user set or bin the sensor. The rate last, as all else limits it."""
    named = [
        [Write((name,), value, f"{name}: {value}") for name, value in group.items()] for group in settings.features
    ]
    users = {name for group in settings.features for name in group}
    writes = [Write((name,), value) for name, value in PLAIN_STREAM.items() if name not in users]
    if wanted := settings.pixel_format:
        writes.append(Write(("PixelFormat",), wanted, f"pixel_format: {wanted}"))
    writes += _trigger_writes(device, settings.trigger)
    for key, (names, scale) in NUMBERS.items():
        if (number := getattr(settings, key)) is not None:
            writes += [Write((name,), value) for name, value in CLEARING.get(key, {}).items() if name not in users]
            writes.append(Write(names, repr(number * scale), f"{key}: {number:g}", scale))
    # So that TriggerActivation and its like mean the frame's trigger, unless they select another.
    selection = [Write(("TriggerSelector",), name) for name in _frame_triggers(device)[:1]]
    return [selection, *named, writes]


def read_back(device: Device) -> dict[str, float | str]:
    state: dict[str, float | str] = {"pixel_format": device.get("PixelFormat"), "trigger": _trigger_source(device)}
    for key, (names, scale) in NUMBERS.items():
        if (number := device.number(*(RESULTING_RATE if key == "fps" else ()), *names)) is not None:
            state[key] = int(number) if key.endswith("_px") else round(number / scale, 4)
    return state


def _frame_triggers(device: Device) -> list[str]:
    """Those of the camera's triggers that hold back frames."""
    selector = device.describe("TriggerSelector")
    return [name for name in FRAME_TRIGGERS if selector and name in selector.choices]


def _trigger_writes(device: Device, source: str | None) -> list[Write]:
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
        return [choice]  # for its complaint; the camera must not be left waiting on some other input
    return [*writes, choice, Write(("TriggerMode",), "On", choice.asked)]


def _trigger_source(device: Device) -> str:
    """The input that frames wait for, or "off". That trigger is left selected."""
    for name in _frame_triggers(device) or [""]:
        if name and device.get("TriggerSelector") != name:
            device.set("TriggerSelector", name)
        if device.describe("TriggerMode") and device.get("TriggerMode") == "On":
            return device.get("TriggerSource") if device.describe("TriggerSource") else "on"
    return "off"
