"""Basler's cameras, through pypylon."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

from lastream.sources.industrial.device import (
    BUFFERS,
    KINDS,
    Device,
    Discovery,
    Feature,
    FoundCamera,
    Grab,
    NodeMap,
    plain_errors,
)
from lastream.values.errors import SourceError, require

READY_MS = 500
NO_ID = 2**64 - 1
USUAL_TICKS_PER_S = 1e9  # only GigE cameras have another rate, and they report it


def discover() -> Discovery:
    pylon, genicam = require("pypylon.pylon", "pylon"), require("pypylon.genicam", "pylon")
    with plain_errors(genicam.GenericException):
        infos = pylon.TlFactory.GetInstance().EnumerateDevices()
    discovery = Discovery()
    for info in infos:
        serial, model = info.GetSerialNumber(), f"{info.GetVendorName()} {info.GetModelName()}"
        discovery.cameras.append(FoundCamera(serial, model, partial(_PylonDevice, pylon, genicam, info)))
    return discovery


class _PylonNodes(NodeMap):
    def __init__(self, genicam: Any, nodes: Any) -> None:
        self._genicam, self._nodes = genicam, nodes
        self._errors = partial(plain_errors, genicam.GenericException)

    def names(self) -> list[str]:
        with self._errors():
            return [value.GetNode().GetName() for value in self._nodes.GetNodes() if value.GetNode().IsFeature()]

    def describe(self, name: str) -> Feature | None:
        genicam = self._genicam
        with self._errors():
            value = self._nodes.GetNode(name)
            if not genicam.IsAvailable(value) or not (kind := KINDS.get(value.GetNode().GetPrincipalInterfaceType())):
                return None
            readable = kind != "command" and genicam.IsReadable(value)
            limits = None
            if readable and kind in ("integer", "float"):
                limits = value.GetMin(), value.GetMax(), value.GetInc() if kind == "integer" or value.HasInc() else 0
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
        with plain_errors(genicam.GenericException):
            self._camera = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateDevice(info))
            # pylon's default configuration would turn off a trigger that is stored in the camera.
            self._camera.RegisterConfiguration(None, pylon.RegistrationMode_ReplaceAll, pylon.Cleanup_None)
            self._camera.Open()
            super().__init__(genicam, self._camera.GetNodeMap())
            self.stream = _PylonNodes(genicam, self._camera.GetStreamGrabberNodeMap())

    def start(self) -> None:
        self._ticks_per_s = self.number("GevTimestampTickFrequency") or USUAL_TICKS_PER_S
        with self._errors():
            self._camera.MaxNumBuffer.SetValue(BUFFERS)
            self._camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)

    def grab(self, wait_s: float) -> Grab | None:
        with self._errors():
            self._release()
            self._raise_if_removed()
            result = self._camera.RetrieveResult(max(0, math.ceil(1e3 * wait_s)), self._pylon.TimeoutHandling_Return)
            if not result.IsValid():
                return None
            self._result = result
            if not result.GrabSucceeded():
                return Grab(None)
            frame_id = None if result.GetBlockID() == NO_ID else result.GetBlockID()
            shape = result.GetWidth(), result.GetHeight(), result.GetPaddingX()
            return Grab(
                result.GetImageMemoryView().cast("B"), *shape, frame_id, result.GetTimeStamp() / self._ticks_per_s
            )

    def trigger(self) -> None:
        """A camera that has just given a picture may not be ready for the next, and would ignore the trigger."""
        with self._errors():
            if self._camera.CanWaitForFrameTriggerReady():
                self._camera.WaitForFrameTriggerReady(READY_MS, self._pylon.TimeoutHandling_Return)
        super().trigger()

    def check_present(self) -> None:
        self._raise_if_removed()
        super().check_present()

    def close(self) -> None:
        with suppress(self._genicam.GenericException):
            self._release()
            self._camera.DestroyDevice()

    def _raise_if_removed(self) -> None:
        if self._camera.IsCameraDeviceRemoved() or not self._camera.IsGrabbing():
            raise SourceError("it was unplugged, or lost its power")

    def _release(self) -> None:
        result, self._result = self._result, None
        if result is not None:
            result.Release()
