"""Basler's cameras, through pypylon."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

from lastream.sources.industrial.device import (
    BUFFER_COUNT,
    FEATURE_KINDS,
    Device,
    Discovery,
    Feature,
    FoundCamera,
    Grab,
    NodeMap,
    translating_errors,
)
from lastream.values.errors import SourceError, require

TRIGGER_READY_MS = 500
NO_ID = 2**64 - 1  # the block ID of a frame from a camera that does not number them
USUAL_TICKS_PER_S = 1e9  # only GigE cameras have another rate, and they report it


def discover() -> Discovery:
    """Search for Basler's cameras."""
    pylon = require("pypylon.pylon", "pylon")
    genicam = require("pypylon.genicam", "pylon")
    with translating_errors(genicam.GenericException):
        infos = pylon.TlFactory.GetInstance().EnumerateDevices()
    discovery = Discovery()
    for info in infos:
        model = f"{info.GetVendorName()} {info.GetModelName()}"
        open_camera = partial(_PylonDevice, pylon, genicam, info)
        discovery.cameras.append(FoundCamera(info.GetSerialNumber(), model, open_camera))
    return discovery


class _PylonNodes(NodeMap):
    def __init__(self, genicam: Any, nodes: Any) -> None:
        self._genicam = genicam
        self._nodes = nodes
        self._errors = partial(translating_errors, genicam.GenericException)

    def names(self) -> list[str]:
        with self._errors():
            return [value.GetNode().GetName() for value in self._nodes.GetNodes() if value.GetNode().IsFeature()]

    def describe(self, name: str) -> Feature | None:
        genicam = self._genicam
        with self._errors():
            value = self._nodes.GetNode(name)
            if not genicam.IsAvailable(value):
                return None
            kind = FEATURE_KINDS.get(value.GetNode().GetPrincipalInterfaceType())
            if kind is None:
                return None
            readable = kind != "command" and genicam.IsReadable(value)
            limits = None
            if readable and kind in ("integer", "float"):
                step = value.GetInc() if kind == "integer" or value.HasInc() else 0
                limits = value.GetMin(), value.GetMax(), step
            choices = tuple(value.GetSymbolics()) if kind == "enumeration" else ()
            return Feature(kind, readable, genicam.IsWritable(value), name.endswith("Selector"), limits, choices)

    def get(self, name: str) -> str:
        with self._errors():
            value = self._nodes.GetNode(name)
            value.ToString(False, True)  # refreshes the cache; the text itself is rounded for display
            return str(value.GetValue())

    def set(self, name: str, value: str) -> None:
        with self._errors():
            self._nodes.GetNode(name).FromString(value)

    def execute(self, name: str) -> None:
        with self._errors():
            self._nodes.GetNode(name).Execute()


class _PylonDevice(_PylonNodes, Device):
    def __init__(self, pylon: Any, genicam: Any, info: Any) -> None:
        self._pylon = pylon
        self._result: Any = None  # holds the last grab's buffer
        self._ticks_per_s = USUAL_TICKS_PER_S
        with translating_errors(genicam.GenericException):
            self._camera = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateDevice(info))
            # pylon's default configuration would turn off a trigger that is stored in the camera.
            self._camera.RegisterConfiguration(None, pylon.RegistrationMode_ReplaceAll, pylon.Cleanup_None)
            self._camera.Open()
            super().__init__(genicam, self._camera.GetNodeMap())
            self.stream = _PylonNodes(genicam, self._camera.GetStreamGrabberNodeMap())

    def start(self) -> None:
        self._ticks_per_s = self.number("GevTimestampTickFrequency") or USUAL_TICKS_PER_S
        with self._errors():
            self._camera.MaxNumBuffer.SetValue(BUFFER_COUNT)
            self._camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)

    def grab(self, wait_s: float) -> Grab | None:
        with self._errors():
            self._release_buffer()
            self._raise_if_removed()
            result = self._camera.RetrieveResult(max(0, math.ceil(1e3 * wait_s)), self._pylon.TimeoutHandling_Return)
            if not result.IsValid():
                return None
            self._result = result
            if not result.GrabSucceeded():
                return Grab(None)
            return Grab(
                result.GetImageMemoryView().cast("B"),
                result.GetWidth(),
                result.GetHeight(),
                padding_bytes=result.GetPaddingX(),
                frame_id=None if result.GetBlockID() == NO_ID else result.GetBlockID(),
                stamp_s=result.GetTimeStamp() / self._ticks_per_s,
            )

    def trigger(self) -> None:
        """Send a trigger once the camera is ready. Just after a picture, it might ignore one."""
        with self._errors():
            if self._camera.CanWaitForFrameTriggerReady():
                self._camera.WaitForFrameTriggerReady(TRIGGER_READY_MS, self._pylon.TimeoutHandling_Return)
        super().trigger()

    def check_present(self) -> None:
        self._raise_if_removed()
        super().check_present()

    def close(self) -> None:
        with suppress(self._genicam.GenericException):
            self._release_buffer()
            self._camera.DestroyDevice()

    def _raise_if_removed(self) -> None:
        if self._camera.IsCameraDeviceRemoved() or not self._camera.IsGrabbing():
            raise SourceError("it was unplugged, or lost its power")

    def _release_buffer(self) -> None:
        result = self._result
        self._result = None
        if result is not None:
            result.Release()
