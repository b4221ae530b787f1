"""Any vendor's camera, through its GenTL producer."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from lastream.errors import SourceError
from lastream.sources.industrial.device import BUFFERS, KINDS, Device, Feature, Grab, plain_errors
from lastream.sources.industrial.gentl_description import load_nodes

POLL_S = 0.001
ENDLESS = -1


def optional(gentl: Any, module: Any, name: str) -> Any:
    """GenTL leaves most facts about a device or a buffer to the producer's choice."""
    try:
        return getattr(module, name)
    except gentl.GenericException:
        return None


class GenTLDevice(Device):
    def __init__(self, gentl: Any, genapi: Any, info: Any) -> None:
        self._gentl, self._genapi = gentl, genapi
        self._optional = partial(optional, gentl)
        self._undo = ExitStack()
        self._link: Any = None
        self._held: Any = None  # the last grab's buffer
        try:
            with self._errors():
                self._device = info.create_device()
                self._device.open(gentl.DEVICE_ACCESS_FLAGS_LIST.DEVICE_ACCESS_EXCLUSIVE)
                self._on_close(self._device.close)
                self._nodes, self._link = load_nodes(gentl, genapi, self._device.remote_port)
                self._on_close(self._nodes.disconnect)
        except SourceError:
            self.close()
            raise

    def names(self) -> list[str]:
        with self._errors():
            return [value.node.name for value in self._nodes.nodes if value.node.is_feature()]

    def describe(self, name: str) -> Feature | None:
        genapi = self._genapi
        with self._errors():
            try:
                value = self._nodes.get_node(name)
            except genapi.LogicalErrorException:
                return None
            if not genapi.is_available(value) or not (kind := KINDS.get(value.node.principal_interface_type)):
                return None
            readable, limits = kind != "command" and genapi.is_readable(value), None
            if readable and kind in ("integer", "float"):
                limits = value.min, value.max, value.inc if kind == "integer" or value.has_inc() else 0
            choices = tuple(value.symbolics) if kind == "enumeration" else ()
            return Feature(kind, readable, genapi.is_writable(value), name.endswith("Selector"), limits, choices)

    def get(self, name: str) -> str:
        with self._errors():
            return str(self._nodes.get_node(name).get_value(False, True))

    def set(self, name: str, value: str) -> None:
        with self._errors():
            self._nodes.get_node(name).from_string(value)

    def execute(self, name: str) -> None:
        with self._errors():
            self._nodes.get_node(name).execute()

    def start(self) -> None:
        gentl = self._gentl
        with self._errors():
            self._size = int(self.get("Width")), int(self.get("Height"))
            self._ticks_per_s = self._optional(self._device, "timestamp_frequency")
            self._ticks_per_s = self._ticks_per_s or self.number("GevTimestampTickFrequency")
            self._stream = stream = self._device.create_data_stream()
            stream.open(self._device.data_stream_ids[0])
            self._on_close(stream.close)
            self._announce_buffers()
            self._arrivals = gentl.EventManagerNewBuffer(stream.register_event(gentl.EVENT_TYPE_LIST.EVENT_NEW_BUFFER))
            self._on_close(self._arrivals.unregister_event)
            if self.describe("TLParamsLocked"):
                self.set("TLParamsLocked", "1")
                self._on_close(self.set, "TLParamsLocked", "0")
            stream.start_acquisition(gentl.ACQ_START_FLAGS_LIST.ACQ_START_FLAGS_DEFAULT, ENDLESS)
            self._on_close(stream.stop_acquisition, gentl.ACQ_STOP_FLAGS_LIST.ACQ_STOP_FLAGS_KILL)
            self.execute("AcquisitionStart")
            self._on_close(self.execute, "AcquisitionStop")

    def grab(self, wait_s: float) -> Grab | None:
        until_s = time.perf_counter() + wait_s
        with self._errors():
            if self._held is not None:
                self._stream.queue_buffer(self._held, False)
                self._held = None
            while True:
                try:
                    self._arrivals.update_event_data(0)  # with a timeout it would keep the GIL while it waits
                except self._gentl.TimeoutException:
                    if time.perf_counter() >= until_s:
                        return None
                    time.sleep(POLL_S)
                else:
                    self._held = self._arrivals.buffer
                    return self._contents(self._held)

    def close(self) -> None:
        self._held = None
        self._undo.close()

    def _announce_buffers(self) -> None:
        gentl, stream = self._gentl, self._stream
        size = self._optional(stream, "payload_size") or int(self.get("PayloadSize"))
        for number in range(max(BUFFERS, self._optional(stream, "buffer_announce_min") or 0)):
            buffer = stream.announce_buffer(gentl.BufferToken(bytes(size), number))
            self._on_close(stream.revoke_buffer, buffer)
            stream.queue_buffer(buffer, False)
        self._on_close(stream.flush_buffer_queue, gentl.ACQ_QUEUE_TYPE_LIST.ACQ_QUEUE_ALL_DISCARD)

    def _contents(self, buffer: Any) -> Grab:
        fact = partial(self._optional, buffer)
        width, height = fact("width") or self._size[0], fact("height") or self._size[1]
        if not buffer.is_complete() or 0 < (fact("delivered_image_height") or 0) < height:
            return Grab(None)
        # Beyond what was filled lies an earlier frame.
        data = memoryview(buffer.raw_buffer)[fact("image_offset") or 0 : fact("size_filled") or None]
        stamp_s = (fact("timestamp_ns") or 0) / 1e9
        if not stamp_s and self._ticks_per_s:
            stamp_s = (fact("timestamp") or 0) / self._ticks_per_s
        return Grab(data, width, height, fact("padding_x") or 0, fact("frame_id"), stamp_s)

    def _on_close(self, step: Callable[..., object], *arguments: object) -> None:
        """Steps run last first, and each is tried although the camera may be gone."""

        def attempt() -> None:
            with suppress(SourceError), self._errors():
                step(*arguments)

        self._undo.callback(attempt)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        with plain_errors(self._gentl.GenericException, self._genapi.GenericException):
            try:
                yield
            finally:
                if self._link is not None and self._link.failure:
                    failure, self._link.failure = self._link.failure, None
                    raise failure
